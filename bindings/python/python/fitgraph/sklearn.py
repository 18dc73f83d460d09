"""A regressor and a classifier, for scikit-learn's pipelines and searches."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from ._data import Lender
from .errors import ExtrapolationWarning, InputError
from .fitting import gam

RESPONSE = "(response)"


class _Gam(BaseEstimator):  # type: ignore[misc]
    """`formula` is the right side, such as "sex + s(age)". The columns of an array are x0, x1 and so on.

    With no formula, each column is a term, which is a smooth of size `k` if it has enough values for one. `options` are
    those of `gam`, and `fit_` is what that returned.
    """

    formula: str | None
    k: int
    options: Mapping[str, Any] | None

    def _columns(self, X: ArrayLike, reset: bool) -> Any:  # noqa: ANN401
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        array = validate_data(self, X, reset=reset, dtype=np.float64)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(array.shape[1])])
        return dict(zip(names, array.T, strict=True))

    def _term(self, lender: Lender, name: str) -> str:
        values, quoted = lender.column(name), "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
        is_smooth = isinstance(values, np.ndarray) and len(np.unique(values)) >= 2 * self.k
        return f"s({quoted}, bs='cr', k={self.k})" if is_smooth else quoted

    def _fit(self, X: ArrayLike, y: ArrayLike, family: str, sample_weight: ArrayLike | None) -> Self:
        lender = Lender(self._columns(X, reset=True))
        right = self.formula or " + ".join(self._term(lender, name) for name in lender.headings())
        data = {**lender.columns(), RESPONSE: y}
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)
        formula = f"`{RESPONSE}` ~ {right.strip().removeprefix('~')}"
        self.fit_ = gam(formula, data, family, weights=weights, **{"fitted": False, **(self.options or {})})
        return self

    def _predict(self, X: ArrayLike) -> NDArray[np.float64]:
        check_is_fitted(self)
        # Nearly every held-out fold has a row beyond the others.
        with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
            return np.array(self.fit_.predict(self._columns(X, reset=False)))


class GamRegressor(RegressorMixin, _Gam):  # type: ignore[misc]
    """A generalised additive model of a number, in any family that has a mean."""

    def __init__(
        self,
        formula: str | None = None,
        family: str = "gaussian",
        k: int = 10,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.formula, self.family, self.k, self.options = formula, family, k, options

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        return self._fit(X, check_array(column_or_1d(y, warn=True), ensure_2d=False), self.family, sample_weight)

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        return self._predict(X)


class GamClassifier(ClassifierMixin, _Gam):  # type: ignore[misc]
    """A logistic model of two classes, or a multinomial one of more."""

    def __init__(self, formula: str | None = None, k: int = 10, options: Mapping[str, Any] | None = None) -> None:
        self.formula, self.k, self.options = formula, k, options

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        labels = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class")
        return self._fit(X, codes, "binomial" if len(self.classes_) == 2 else "multinom", sample_weight)

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        shares = self._predict(X)
        return np.column_stack([1 - shares, shares]) if shares.ndim == 1 else shares

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        shares = self.predict_proba(X)
        if np.isnan(shares).any():
            raise InputError("some rows have no prediction, and so no class: impute their missing values")
        return np.asarray(self.classes_[shares.argmax(axis=1)])
