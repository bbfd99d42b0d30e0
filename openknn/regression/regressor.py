"""The Regressor: checks what callers pass, and gives estimates with their spread."""

import numbers
import reprlib
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from openknn.checks import MAX_MAGNITUDE, MAX_WIDTH
from openknn.errors import InputError
from openknn.regression import selection
from openknn.regression.local_fit import VALUE
from openknn.regression.rule import CROWD, KNN, METHODS, Rule
from openknn.settings import as_choice, as_count
from openknn.smoothing.cloud import Cloud
from openknn.smoothing.frames import given_frame, kernel_widths
from openknn.smoothing.smoother import Smoother
from openknn.smoothing.window import checked_options
from openknn.transactions import changing, reading


class Estimate(msgspec.Struct, frozen=True):
    """A predicted `value`, the standard deviation of its error, and whether the query is outside the data.

    Outside the data, neither the value nor the spread is to be trusted.
    """

    value: float
    spread: float
    outside: bool


class Estimates(msgspec.Struct, frozen=True, eq=False):
    """The fields of `Estimate` as columns. Index it for one row."""

    value: np.ndarray
    spread: np.ndarray
    outside: np.ndarray

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, row: int) -> Estimate:
        return Estimate(float(self.value[row]), float(self.spread[row]), bool(self.outside[row]))


class Choice(msgspec.Struct, frozen=True):
    """The settings in use, with `k` or `bandwidth`, and their leave-one-out root mean square error."""

    method: str
    kernel: str
    k: int | None
    bandwidth: list[float] | None
    error: float


class Regressor(Smoother):
    """Predicts a number from the targets of nearby points.

    No option is required: what is left out is chosen by leave-one-out, and chosen again as the points
    change. Without `bandwidth` and `k`, that includes a scale for each feature.

    Parameters
    ----------
    method : {"knn", "nadaraya-watson", "local-linear"}
        The mean of the `k` nearest targets, a kernel-weighted mean, or a kernel-weighted plane.
    kernel : {"gaussian", "boxcar", "epanechnikov", "tricube"}
        By default Gaussian for a fixed width, and tricube for one that is set by `k`.
    bandwidth : float, or one float for each feature
        The Gaussian's standard deviation, or the radius of the other kernels.
    k : int
        In place of a bandwidth, stretch the kernel to each query's k-th nearest point.

    Examples
    --------
    >>> model = Regressor()
    >>> ids = model.learn_many([[x] for x in range(20)], [2 * x + 1 for x in range(20)])
    >>> round(model.predict([4.5]), 3)
    10.0
    >>> model.chosen.method, model.estimate([90]).outside
    ('local-linear', True)
    """

    _KIND, _VALUE, _FIT = "regressor", np.float64, Rule

    def __init__(
        self,
        method: str | None = None,
        kernel: str | None = None,
        bandwidth: Any = None,
        k: int | None = None,
    ) -> None:
        method = None if method is None else as_choice(method, "method", METHODS)
        options = checked_options("boxcar" if kernel is None else kernel, bandwidth, k, ("loo",))
        if options["bandwidth"] == "loo":
            options["bandwidth"] = None
        if method == KNN and (options["bandwidth"] is not None or options["kernel"] != "boxcar"):
            raise InputError("knn is a plain mean and takes only k; for a kernel, use 'nadaraya-watson'")
        super().__init__({"method": method} | options | ({"kernel": None} if kernel is None else {}))

    @property
    @reading
    def chosen(self) -> Choice | None:
        """The settings in use. None without points."""
        if not len(self):
            return None
        rule, window = self._fit, self._fit.window
        bandwidth = None if window.k else kernel_widths(self._cloud.frame, window.width).tolist()
        return Choice(rule.method, window.kernel, window.k, bandwidth, rule.error)

    @changing
    def learn(self, x: Any, y: float) -> int:
        """Store one example and return its id."""
        return int(self._learn(self._one(x, learning=True), np.array([as_target(y)]))[0])

    @changing
    def learn_many(self, X: Any, y: Any) -> np.ndarray:
        """Store an example for each row and return their ids. If one row is refused, none is stored."""
        vectors = self._many(X, learning=True)
        return self._learn(vectors, as_targets(y, len(vectors)))

    @reading
    def predict(self, x: Any) -> float:
        """The estimated target, or NaN before any example."""
        return float(self._predict(self._one(x))[0])

    @reading
    def predict_many(self, X: Any) -> np.ndarray:
        """`predict` for each row, on all cores."""
        return self._predict(self._many(X))

    @reading
    def estimate(self, x: Any) -> Estimate:
        """The prediction with its spread, and whether `x` is outside the data."""
        return self.estimate_many(self._one(x))[0]

    @reading
    def estimate_many(self, X: Any) -> Estimates:
        vectors = self._many(X)
        if not len(self):
            return Estimates(*(np.full(len(vectors), blank) for blank in (np.nan, np.inf, True)))
        points = self._cloud.project(vectors)
        fits = self._fit.answers(self._cloud, points)
        distances = self._cloud.nearest(points, CROWD)[1][:, -1]
        return Estimates(fits[:, VALUE].copy(), self._fit.spreads(fits), distances > self._fit.reach)

    @changing
    def widen(self, width: int) -> None:
        """Take vectors of this greater width from now on. The stored ones get zeros for the new features."""
        self._keep()
        if cloud := self._cloud:
            extra = as_count(width, "width", cloud.frame.width, MAX_WIDTH) - cloud.frame.width
            if self._intake.columns:
                raise InputError("named columns fix this model's width, so it takes no new features")
            vectors = np.pad(cloud.vectors, ((0, 0), (0, extra)))
            self._cloud = Cloud(
                given_frame(vectors, self._options["bandwidth"]), cloud.ids, vectors, cloud.values
            )
            self._tune()
        else:
            self._cloud = self._fit = None

    def _choose(self, cloud: Cloud) -> tuple[Cloud, Rule]:
        return selection.choose(cloud, self._options)

    def _predict(self, vectors: np.ndarray) -> np.ndarray:
        if not len(self):
            return np.full(len(vectors), np.nan)
        return self._fit.answers(self._cloud, self._cloud.project(vectors))[:, VALUE].copy()


def as_target(value: Any, what: str = "the target") -> float:
    if not isinstance(value, float | numbers.Real | np.bool_) or not abs(value) <= MAX_MAGNITUDE:  # type: ignore[operator]
        raise InputError(
            f"{what} is {reprlib.repr(value)}; give a number within {MAX_MAGNITUDE:g} of 0, or drop the row"
        )
    return float(value)


def as_targets(values: Any, count: int) -> np.ndarray:
    """One checked target for each of `count` rows."""
    if isinstance(values, str | bytes | dict | set) or not isinstance(values, Iterable):
        raise InputError(f"targets must be a sequence with one for each row, not {reprlib.repr(values)}")
    values = np.asarray(values) if hasattr(values, "shape") else values
    if isinstance(values, np.ndarray):
        values = (values[:, 0] if values.shape == (count, 1) else values).tolist()
    targets = np.array([as_target(value, f"the target of row {row}") for row, value in enumerate(values)])
    if len(targets) != count:
        raise InputError(f"got {count} rows but {len(targets)} targets; give one target for each row")
    return targets
