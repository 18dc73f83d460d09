"""Finished fits, under statsmodels' names."""

from __future__ import annotations

from functools import cached_property
from typing import Unpack

import numpy as np
import pandas as pd

from . import _options
from ._answer import Answer
from ._data import Data, Index
from .engine import Engine, _chosen
from .errors import InputError
from .models import Model, _of_type
from .shown import Summary


class Fit(Model):
    """A fitted model. `info` has the keys of the command line's `--json`.

    The coefficients are in mgcv's order, with its names. Those of a factor with many levels are only in
    `random_effects`.
    """

    def __init__(self, answer: Answer, engine: Engine, index: Index | None) -> None:
        super().__init__(answer.model, engine)
        self._answer, self._index, self.info = answer, index, answer.json
        self.converged: bool = self.info["converged"]
        self.nobs: int = self.info["n"]
        self.llf, self.aic, self.deviance = map(self._number, ["loglik", "aic", "deviance"])
        self.reml, self.scale, self.df_resid = map(self._number, ["reml", "scale", "residual_df"])

    def _number(self, key: str) -> float:
        return np.nan if self.info[key] is None else float(self.info[key])

    @cached_property
    def _coefficients(self) -> pd.DataFrame:
        return self._answer.by_term("coefficients")

    @property
    def params(self) -> pd.Series[float]:
        return self._coefficients["estimate"]

    @property
    def bse(self) -> pd.Series[float]:
        return self._coefficients["se"]

    @property
    def tvalues(self) -> pd.Series[float]:
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series[float]:
        """Those of a smooth's own coefficients are NaN: its test is in `smooths`."""
        return self._coefficients["p"]

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The lower ends are in column 0, and the upper in column 1."""
        interval = {"level": 1 - alpha, "df": self.info["t_df"]}
        reach = self.bse * np.squeeze(_chosen(self._engine)._ask("reach", interval).json["reach"])
        return pd.DataFrame({0: self.params - reach, 1: self.params + reach})

    def cov_params(self) -> pd.DataFrame:
        names = self.params.index
        [(_, values)] = self._answer.frames["covariance"]
        return pd.DataFrame(np.asarray(values).reshape(len(names), -1), names, names)

    @property
    def smooths(self) -> pd.DataFrame:
        """Each smooth's effective degrees of freedom, and its test."""
        return self._answer.by_term("smooths")

    @property
    def term_tests(self) -> pd.DataFrame:
        """The tests of whole factors and interactions, and of each smooth against a line."""
        return pd.DataFrame.from_dict(self.info["term_tests"], orient="index")

    @cached_property
    def fitted(self) -> pd.DataFrame:
        """All the columns of the command line's `--fitted`, in each row that was used."""
        if "fitted" not in self._answer.frames:
            raise InputError("this fit has no fitted values, since it was made with `fitted=False`")
        return self._answer.frame("fitted", self._answer.index(self._index))

    @property
    def fittedvalues(self) -> pd.Series[float] | pd.DataFrame:
        return _of_type(self.fitted, "response")

    def _residuals(self, name: str) -> pd.Series[float]:
        if name not in self.fitted.columns:
            raise InputError(f"the family {self.info['family']} has no `{name}`")
        return self.fitted[name]

    @property
    def resid(self) -> pd.Series[float]:
        """The response less its mean or, for Cox's model, the martingale residual."""
        return self._residuals("residual")

    @property
    def resid_pearson(self) -> pd.Series[float]:
        return self._residuals("residual_pearson")

    @property
    def resid_deviance(self) -> pd.Series[float]:
        return self._residuals("residual_deviance")

    def predict(
        self, data: Data | None = None, type: str = "response", **options: Unpack[_options.Predicting]
    ) -> pd.Series[float] | pd.DataFrame:
        """As `Model.predict`. With no data, it gives the fitted values."""
        if data is not None:
            return super().predict(data, type, **options)
        if options or type == "terms":
            raise InputError("a fit keeps only its fitted values: pass the data for anything else")
        return _of_type(self.fitted, type)

    def summary(self) -> Summary:
        parametric = {
            name: {key: value["estimate"] if isinstance(value, dict) else value for key, value in own.items()}
            for name, own in self.info["parametric"].items()
        }
        deviations = {
            f"{group}: {name}": sd for group, own in self.info["random"].items() for name, sd in own["sd"].items()
        }
        tables = {
            "Parametric coefficients": pd.DataFrame.from_dict(parametric, orient="index"),
            "Smooth terms": self.smooths,
            "Tests of whole terms": self.term_tests,
            "Random effects": pd.DataFrame({"sd": deviations}),
        }
        return Summary(self.info["text"], f"{self.info['family']}: {self.info['formula'] or 'matrices'}", tables)

    def __repr__(self) -> str:
        return f"<Fit of {self.info['formula'] or 'matrices'}, {self.info['family']}, to {self.nobs} rows>"
