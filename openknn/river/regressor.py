"""The Regressor as a river regressor."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

from openknn.inputs.dicts import DictStream
from openknn.inputs.gaps import filled
from openknn.inputs.rows import Gappy
from openknn.regression.regressor import Estimate, Regressor, as_target, as_targets
from openknn.settings import as_count

_DONORS = 256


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
        self._stream = DictStream(self.regressor)
        self._donors: deque[np.ndarray] = deque(maxlen=_DONORS)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if features := vars(self).pop("_features", None):  # pickled by 0.1.0
            self._stream, self._donors = features.stream(), deque(features.donors(), _DONORS)

    def learn_one(self, x: dict, y: Any) -> None:
        target = as_target(y)  # first, since admitting a dict may add columns
        vector = self._filled(self._stream.admit(x))
        self._slide(self.regressor.learn(vector, target))
        self._donors.append(vector)

    def predict_one(self, x: dict) -> float:
        vector = self._filled(self._stream.read(x))
        return self.regressor.predict(vector) if len(self.regressor) else 0.0

    def estimate_one(self, x: Mapping[Any, Any]) -> Estimate:
        """The prediction with its spread, and whether `x` is outside the data."""
        return self.regressor.estimate(self._filled(self._stream.read(x)))

    def learn_many(self, X: Any, y: Any) -> None:
        targets = as_targets(y, len(X))
        vectors = self._filled(self._stream.admit_many(X))
        if len(ids := self.regressor.learn_many(vectors, targets)):
            self._donors.extend(vectors[-_DONORS:].copy())
            self._slide(int(ids[-1]))

    def predict_many(self, X: Any) -> Any:
        values = np.nan_to_num(self.regressor.predict_many(self._filled(self._stream.read_many(X))))
        return dataframe.to_native_series(values, name=None, like=dataframe.into_frame(X))

    def _filled(self, rows: np.ndarray | Gappy) -> np.ndarray:
        """Gaps are filled from the latest examples."""
        if not isinstance(rows, Gappy):
            return rows
        count, vectors = len(rows.names), np.atleast_2d(rows.values)
        donors = np.array([each[:count] for each in (*self._donors, *vectors[:_DONORS])])
        vectors[:, :count] = np.nan_to_num(filled(vectors[:, :count], donors, np.arange(count)))
        return vectors.reshape(rows.values.shape)

    def _slide(self, newest: int) -> None:
        if self.window_size:
            self.regressor.remove_many(range(newest + 1 - len(self.regressor), newest + 1 - self.window_size))
