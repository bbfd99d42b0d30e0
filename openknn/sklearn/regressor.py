"""The Regressor as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from openknn.regression.regressor import Estimates, Regressor


class KernelRegressor(RegressorMixin, BaseEstimator):
    """Regression by neighbours and kernels, which tunes itself.

    The parameters are those of `openknn.Regressor`, which `fit` keeps as `regressor_`.

    Examples
    --------
    >>> model = KernelRegressor("knn", k=2).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.predict([[1.5]])
    array([0.5])
    """

    def __init__(
        self,
        method: str | None = None,
        kernel: str | None = None,
        bandwidth: Any = None,
        k: int | None = None,
    ) -> None:
        self.method, self.kernel, self.bandwidth, self.k = method, kernel, bandwidth, k

    def fit(self, X: Any, y: Any) -> Self:
        return self._learn(Regressor(**self.get_params()), X, y)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add examples to those that are there."""
        return self._learn(self.regressor_, X, y) if hasattr(self, "regressor_") else self.fit(X, y)

    def predict(self, X: Any, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The estimated targets, and with `return_std` the standard deviations of their errors."""
        if return_std:
            estimates = self.estimate(X)
            return estimates.value, estimates.spread
        queries = self._queries(X)
        return self.regressor_.predict_many(queries)

    def estimate(self, X: Any) -> Estimates:
        """Each row's prediction and spread, and whether it is outside the data."""
        queries = self._queries(X)
        return self.regressor_.estimate_many(queries)

    def _learn(self, regressor: Regressor, X: Any, y: Any) -> Self:
        regressor.learn_many(*validate_data(self, X, y, reset=not len(regressor), y_numeric=True))
        self.regressor_ = regressor
        return self

    def _queries(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False)
