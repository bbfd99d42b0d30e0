"""The Regressor as a river regressor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

from openknn.regression.regressor import Estimate, Regressor, as_target, as_targets
from openknn.river.features import Features
from openknn.settings import as_count


class KernelRegressor(base.Regressor):
    """Regression by neighbours and kernels, which tunes itself. It predicts 0 before any example.

    Parameters
    ----------
    method, kernel, bandwidth, k
        Those of `openknn.Regressor`, which is kept as `regressor`.
    window_size : int
        Keep only this many of the latest examples. By default all are kept.

    Examples
    --------
    >>> model = KernelRegressor()
    >>> for rooms in range(1, 9):
    ...     model.learn_one({"rooms": rooms}, 50 * rooms)
    >>> round(model.predict_one({"rooms": 2.5}))
    125
    """

    def __init__(
        self,
        method: str | None = None,
        kernel: str | None = None,
        bandwidth: float | None = None,
        k: int | None = None,
        window_size: int | None = None,
    ) -> None:
        self.method, self.kernel, self.bandwidth, self.k = method, kernel, bandwidth, k
        self.window_size = None if window_size is None else as_count(window_size, "window_size")
        self.regressor = Regressor(method, kernel, bandwidth, k)
        self._features = Features(self.regressor)

    def learn_one(self, x: dict, y: Any) -> None:
        target = as_target(y)  # first, since admitting a dict may add columns
        self._slide(self.regressor.learn(self._features.admit(x), target))

    def predict_one(self, x: dict) -> float:
        vector = self._features.read(x)
        return self.regressor.predict(vector) if len(self.regressor) else 0.0

    def estimate_one(self, x: Mapping[Any, Any]) -> Estimate:
        """The prediction with its spread, and whether `x` is outside the data."""
        return self.regressor.estimate(self._features.read(x))

    def learn_many(self, X: Any, y: Any) -> None:
        targets = as_targets(y, len(X))
        if len(ids := self.regressor.learn_many(self._features.admit_many(X), targets)):
            self._slide(int(ids[-1]))

    def predict_many(self, X: Any) -> Any:
        values = np.nan_to_num(self.regressor.predict_many(self._features.read_many(X)))
        return dataframe.to_native_series(values, name=None, like=dataframe.into_frame(X))

    def _slide(self, newest: int) -> None:
        if self.window_size:
            self.regressor.remove_many(range(newest + 1 - len(self.regressor), newest + 1 - self.window_size))
