"""A fitted formula, as a model file holds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import pandas as pd

from . import _native, _options
from ._answer import Answer
from ._data import Data, Lender, Path
from .engine import Engine, _chosen
from .errors import InputError
from .shown import Check, Figure


class Model:
    """It predicts, plots and saves. One that is unpickled uses the default engine."""

    def __init__(self, native: _native.Model | None, engine: Engine | None = None) -> None:
        self._native, self._engine = native, engine

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_engine": None}

    def _model(self) -> _native.Model:
        if self._native is None:
            raise InputError("a fit to matrices has no formula, so it cannot predict, plot or be saved")
        return self._native

    def _ask(self, verb: str, options: Mapping[str, object], lender: Lender | None = None) -> Answer:
        return _chosen(self._engine)._ask(verb, options, [self._model()], lender)

    def save(self, path: Path) -> None:
        """Writes the command line's model file. It holds people's data, unless this is an `export`."""
        self._ask("save", {"path": path})

    def get_prediction(
        self, data: Data, *, terms: bool = False, **options: Unpack[_options.Predicting]
    ) -> pd.DataFrame:
        """All the columns of the command `predict`: each estimate, with its standard error and its interval."""
        lender = Lender(data)
        answer = self._ask("predict", {"terms": terms, **options}, lender)
        return answer.frame("predictions", answer.index(lender.index))

    def predict(
        self, data: Data, type: str = "response", **options: Unpack[_options.Predicting]
    ) -> pd.Series[float] | pd.DataFrame:
        """Predicts the "response", the "link", each of the "terms", or any one column of `get_prediction`.

        For categories, the response is a column of probabilities for each.
        """
        return _of_type(self.get_prediction(data, terms=type == "terms", **options), type)

    def metrics(self, data: Data, **options: Unpack[_options.Predicting]) -> dict[str, Any]:
        """How well it predicts some rows: the deviance, the AUC, the Brier score and the calibration."""
        return self._ask("predict", {"metrics": True, **options}, Lender(data)).json

    def contrast(
        self,
        at: Mapping[str, object] | None = None,
        against: Mapping[str, object] | None = None,
        *,
        slope: str | None = None,
        of: str = "link",
        level: float = 0.95,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """A quantity or its slope, at each combination of some columns' values, or against others."""
        options = {"at": at, "against": against, "slope": slope, "of": of, "level": level, "exponentiate": exponentiate}
        answer = self._ask("contrast", options)
        table = answer.frame("contrasts")
        table.attrs = {name: answer.json[name] for name in ["quantity", "held"]}
        return table

    def compare(self, other: Model) -> dict[str, Any]:
        """The scores of two models of the same rows, and a test if one is a part of the other."""
        return _chosen(self._engine)._ask("compare", {}, [self._model(), other._model()]).json

    def check(self, data: Data, **options: Unpack[_options.Reading]) -> Check:
        """Checks its residuals, its bases and its concurvity, on the table that it was fitted to."""
        answer = self._ask("check", options, Lender(data))
        bases, concurvity = (pd.DataFrame(answer.json[name]) for name in ["bases", "concurvity"])
        return Check(answer.json["text"], answer.json["dispersion"], bases, concurvity, _figure(answer))

    def plot(
        self,
        terms: str | Sequence[str] = (),
        *,
        of: str | None = None,
        at: Mapping[str, object] | None = None,
        level: float = 0.95,
        proportional_hazards: bool = False,
    ) -> Figure:
        """Draws each term's effect or, with `of="response"`, the prediction along each column."""
        options = {"of": of, "at": at, "level": level, "proportional_hazards": proportional_hazards}
        return _figure(self._ask("plot", {"terms": _options.listed(terms), **options}))

    def export(self, min_count: int = 5) -> Model:
        """A copy that holds nothing of any one person, and predicts for the population."""
        return Model(self._ask("export", {"min_count": min_count}).model, self._engine)

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each level's effects, with their standard errors."""
        return self._ask("effects", {}).frame("effects")


def load(path: Path, *, engine: Engine | None = None) -> Model:
    """Reads a model file, from `Model.save` or from the command line."""
    return Model(_chosen(engine)._ask("load", {"path": path}).model, engine)


def _figure(answer: Answer) -> Figure:
    return Figure(answer.json["svg"], answer.frame("points"))


def _of_type(table: pd.DataFrame, kind: str) -> pd.Series[float] | pd.DataFrame:
    prefix = {"terms": "term:", "response": "p:"}.get(kind)
    several = [name for name in table.columns if prefix and name.startswith(prefix)]
    several = [name for name in several if kind == "terms" or f"{name}_se" in table.columns]
    if prefix and several:
        return table[several].rename(columns=lambda name: name.removeprefix(prefix))
    name = {"link": "eta", "response": "mu"}.get(kind, kind)
    if name not in table.columns:
        raise InputError(f'`type` is "{kind}": it can be "response", "link", "terms" or one of {list(table.columns)}')
    return table[name]
