"""The options, which are the command line's with underscores, and the request that they make."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np

from ._data import Path, as_text
from .errors import OptionError

Codes: TypeAlias = Mapping[str, object] | Sequence[object] | str | float


class Reading(TypedDict, total=False):
    na: Codes
    keep: Codes
    case: Mapping[str, object]
    text: str | Sequence[str]
    decimal: Literal[".", ","]
    encoding: str | Sequence[str]
    sheet: str | int | Sequence[str]
    id: str | Sequence[str]
    join: Path | Sequence[Path]
    loose_ids: bool
    repeated_ids: bool


class Family(TypedDict, total=False):
    likelihood: Path
    link: str
    theta: float
    power: float
    ties: Literal["efron", "breslow"]
    levels: Sequence[object]
    warp: int
    link_warp: int


class Specification(Reading, Family, total=False):
    subset: str
    reference: Mapping[str, object]
    knots: Mapping[str, Sequence[float]]
    select: bool
    cluster: str
    integrate: Literal["laplace", "quadrature"]
    score: str


class Search(TypedDict, total=False):
    method: Literal["REML", "ML"]
    robust: bool
    firth: bool
    unconditional: bool
    level: float
    exponentiate: bool
    sp: Mapping[str, float]
    max_iterations: int


class Many(Search, total=False):
    min_cases: int
    test_terms: bool
    batch: int


class Single(Specification, Search, total=False):
    pass


class Traits(Specification, Many, total=False):
    pass


class Matrices(Family, Search, total=False):
    pass


class Predicting(Reading, total=False):
    level: float
    exponentiate: bool
    exclude: str | Sequence[str]
    quantiles: Sequence[float]
    times: float | Sequence[float]
    from_: float


def listed(values: Any) -> list[Any]:  # noqa: ANN401
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _texts(values: object) -> list[str]:
    return [as_text(value) for value in listed(values)]


def _by_column(name: str, values: object) -> Iterable[tuple[str, Any]]:
    if not isinstance(values, Mapping):
        raise OptionError(f"`{name}` must be a dict, by column")
    return values.items()


def _option(name: str, value: object) -> tuple[str, object]:
    match name:
        case "formula" | "text" | "encoding" | "sheet" | "id" | "join" | "levels" | "exclude" | "traits":
            return name, _texts(value)
        case "devices" | "shares" | "times" | "quantiles":
            return name, listed(value)
        case "na" | "keep":
            by_column = value if isinstance(value, Mapping) else {None: value}
            return name, [{"column": column, "codes": _texts(codes)} for column, codes in by_column.items()]
        case "case":
            return name, [{"column": column, "value": as_text(case)} for column, case in _by_column(name, value)]
        case "reference":
            return name, [[column, as_text(level)] for column, level in _by_column(name, value)]
        case "knots":
            return name, [[column, listed(knots)] for column, knots in _by_column(name, value)]
        case "at" | "against":
            return name, [[column, _texts(values)] for column, values in _by_column(name, value)]
        case "likelihood" if isinstance(value, str) and "\n" in value:
            return "likelihood_text", value
        case "memory_limit":
            return name, str(value)
    return name.removesuffix("_"), value


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise OptionError(f"no option takes a {type(value).__name__}")


def request(options: Mapping[str, object]) -> str:
    """None stands for an option's default."""
    return json.dumps(dict(_option(*option) for option in options.items() if option[1] is not None), default=_plain)
