"""Fitting one model, or many to one design."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, TypeAlias, Unpack, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from tqdm.auto import tqdm

from . import _native, _options
from ._answer import Answer
from ._data import Data, Index, Lender
from ._options import request
from .engine import Engine, GpuMode, _chosen
from .errors import InputError, _warn
from .models import Model
from .results import Fit

Formula: TypeAlias = str | Sequence[str]
Column: TypeAlias = str | ArrayLike
Residual: TypeAlias = Literal["response", "pearson", "deviance"]


def gam(
    formula: Formula,
    data: Data,
    family: str | None = None,
    *,
    weights: Column | None = None,
    start: Model | None = None,
    fitted: bool = True,
    gpu: GpuMode | None = None,
    engine: Engine | None = None,
    **options: Unpack[_options.Single],
) -> Fit:
    """Fits a model, with smoothing parameters chosen by REML.

    A formula means what it does in mgcv or lme4, and a list has one for each of the family's predictors. The default
    family is "gaussian". `likelihood` takes a likelihood file's path or its text instead. The other options are those
    of the command `fitgraph fit`, with underscores.
    """
    engine = _chosen(engine, gpu)
    lender, weights = _weighted(Lender(data), weights)
    model = {"formula": formula, "family": family, "weights": weights, "fitted": fitted}
    return Fit(engine._ask("fit", {**model, **options}, _models(start), lender), engine, lender.index)


def fit_matrices(
    x: ArrayLike,
    y: ArrayLike,
    penalties: Sequence[ArrayLike] = (),
    family: str | None = None,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fitted: bool = True,
    gpu: GpuMode | None = None,
    engine: Engine | None = None,
    **options: Unpack[_options.Matrices],
) -> Fit:
    """Fits any n by p design with any p by p penalties, which are labelled S0, S1 and so on."""
    engine = _chosen(engine, gpu)
    columns = (
        _array("y", y, 1),
        None if weights is None else _array("weights", weights, 1),
        None if offset is None else _array("offset", offset, 1),
    )
    each = [_array("a penalty", penalty, 2) for penalty in penalties]
    text = request({"family": family, "fitted": fitted, **options})
    return Fit(Answer(engine._session.fit_matrices(_array("x", x, 2), columns, each, text, Lender())), engine, None)


def fit_traits(
    formula: Formula,
    data: Data,
    traits: str | Sequence[str],
    family: str | None = None,
    *,
    weights: Column | None = None,
    progress: bool = True,
    gpu: GpuMode | None = None,
    engine: Engine | None = None,
    **options: Unpack[_options.Traits],
) -> pd.DataFrame:
    """Fits each of some columns, which are names or patterns such as "icd_*", and gives a row for each.

    The formula's left side is empty, or stands for each trait. A trait that fails has its reason in `message`.
    """
    lender, weights = _weighted(Lender(data), weights)
    model = {"formula": formula, "family": family, "weights": weights, "traits": traits}
    with _bar(progress) as tick:
        return _table(_chosen(engine, gpu)._ask("traits", {**model, **options}, [], lender.beside(None, tick)))


class Design:
    """Covariates that move to their device once, for any number of responses, weights, folds or traits.

    The formula's left side is empty, or stands for each response, as in "log(y) ~ s(age)". Knots and levels come from
    all the rows whose covariates are complete, and `index` lists those.
    """

    def __init__(
        self,
        formula: Formula,
        data: Data,
        family: str | None = None,
        *,
        weights: Column | None = None,
        gpu: GpuMode | None = None,
        engine: Engine | None = None,
        **options: Unpack[_options.Specification],
    ) -> None:
        self._engine = _chosen(engine, gpu)
        self._lender, weights = _weighted(Lender(data), weights)
        model = {"path": self._lender.path, "formula": formula, "family": family, "weights": weights}
        self._native, reply = self._engine._session.design(request({**model, **options}), self._lender)
        self.index: Index = Answer(reply).index(self._lender.index)

    def fit(
        self,
        y: Column,
        *,
        weights: Column | None = None,
        start: Model | None = None,
        fitted: bool = True,
        **options: Unpack[_options.Search],
    ) -> Fit:
        """Fits a column of the data, or an array with a value for each of its rows.

        Rows where it is NaN, or whose weight is 0, are left out but still get fitted values, so those can be a held-out
        fold. `weights` multiply any that the design has.
        """
        lender, response = _named(self._lender, y, "(response)")
        lender, weights = _named(lender, weights, "(own weights)")
        text = request({"response": response, "weights": weights, "fitted": fitted, **options})
        return Fit(Answer(self._native.ask("fit", text, _models(start), lender)), self._engine, lender.index)

    @overload
    def fit_traits(
        self, traits: Sequence[str] | Data, *, progress: bool = True, **options: Unpack[_options.Many]
    ) -> pd.DataFrame: ...

    @overload
    def fit_traits(
        self,
        traits: Sequence[str] | Data,
        *,
        residuals: Residual,
        progress: bool = True,
        **options: Unpack[_options.Many],
    ) -> tuple[pd.DataFrame, pd.DataFrame]: ...

    def fit_traits(
        self,
        traits: Sequence[str] | Data,
        *,
        residuals: Residual | None = None,
        progress: bool = True,
        **options: Unpack[_options.Many],
    ) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
        """Fits the data's columns of some names or patterns, or each column of a table of the same rows.

        It gives a row for each trait. With `residuals` it also gives a table of those, with a column for each.
        """
        more = None if isinstance(traits, str | list | tuple | pd.Index) else traits
        with _bar(progress) as tick:
            lender = self._lender.beside(more, tick)  # type: ignore[arg-type]
            text = request({"traits": traits if more is None else lender.added, "residuals": residuals, **options})
            answer = Answer(self._native.ask("traits", text, [], lender))
        return (_table(answer), answer.frame("residuals", self.index)) if residuals else _table(answer)


def _models(start: Model | None) -> list[_native.Model]:
    return [] if start is None else [start._model()]


def _named(lender: Lender, column: Column | None, name: str) -> tuple[Lender, str | None]:
    """Gives an array a name among the lender's columns."""
    if column is None or isinstance(column, str):
        return lender, column
    return lender.beside({name: column}), name


def _weighted(lender: Lender, weights: Column | None) -> tuple[Lender, str | None]:
    if lender.path is not None and not isinstance(weights, str | None):
        raise InputError("with a path, `weights` must be the name of one of its columns")
    return _named(lender, weights, "(weights)")


def _array(name: str, values: ArrayLike, dimensions: int) -> NDArray[np.float64]:
    array = np.asarray(values, np.float64)
    if array.ndim != dimensions:
        raise InputError(f"{name} must have {dimensions} dimensions, and has {array.ndim}")
    return array


@contextmanager
def _bar(is_shown: bool) -> Iterator[Callable[[int, int], None]]:
    with tqdm(unit=" traits", delay=1, disable=not is_shown, leave=False) as bar:

        def tick(done: int, total: int) -> None:
            bar.total = total or None
            bar.update(done - bar.n)

        yield tick


def _table(answer: Answer) -> pd.DataFrame:
    table = answer.frame("traits").set_index("trait")
    table.attrs["execution"] = answer.json["execution"]
    if count := table["status"].isin(["failed", "not_converged"]).sum():
        message = f"{count} of the {len(table)} traits failed or did not converge: see `status` and `message`"
        _warn([{"concern": "not_converged", "message": message}])
    return table
