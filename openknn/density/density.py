"""The density of all points."""

from typing import Any

import numpy as np

from openknn.density.parzen import Parzen
from openknn.smoothing.cloud import Cloud
from openknn.smoothing.frames import Spread, log_stretch
from openknn.smoothing.leave_one_out import Trials, best_width
from openknn.transactions import changing, reading


class Density(Parzen):
    """A Parzen-window estimate of the density of points that come and go.

    Parameters
    ----------
    kernel : {"gaussian", "boxcar", "epanechnikov", "tricube"}
    bandwidth : float, one float for each feature, or {"scott", "silverman", "loo"}
        A number is the Gaussian's standard deviation, or the radius of the other kernels. The two rules
        of thumb shape the kernel like the data's covariance, as scipy does; "scott" is the default.
        "loo" takes the shape and the width with the greatest leave-one-out likelihood.
    k : int
        In place of a bandwidth, stretch the kernel to each query's k-th nearest point.

    Examples
    --------
    >>> density = Density("boxcar", bandwidth=1)
    >>> ids = density.learn_many([[0], [0.5], [4], [9]])
    >>> round(float(np.exp(density.log_density([0.2]))), 6)
    0.25
    >>> density.remove(ids[2])
    >>> density.log_density([4])
    -inf
    """

    _KIND = "density"

    def __init__(self, kernel: str = "gaussian", bandwidth: Any = None, k: int | None = None) -> None:
        super().__init__(kernel, bandwidth, k, "scott")

    @changing
    def learn(self, x: Any) -> int:
        """Store one point and return its id."""
        return int(self._learn(self._one(x, learning=True), np.zeros(1, self._VALUE))[0])

    @changing
    def learn_many(self, X: Any) -> np.ndarray:
        """Store every row and return their ids. If one row is refused, none is stored."""
        vectors = self._many(X, learning=True)
        return self._learn(vectors, np.zeros(len(vectors), self._VALUE))

    @reading
    def log_density(self, x: Any) -> float:
        """The natural log of the density at one point; minus infinity where no kernel reaches."""
        return float(self._log_density(self._one(x))[0])

    @reading
    def log_density_many(self, X: Any) -> np.ndarray:
        """`log_density` for each row, on all cores."""
        return self._log_density(self._many(X))

    @reading
    def sample(self, count: int = 1, seed: int | None = None) -> np.ndarray:
        """Draw `count` rows from the density."""
        return self._sample(count, seed)

    def _spread(self, cloud: Cloud) -> tuple[Spread, float]:
        return Spread(cloud.vectors), len(cloud)

    def _leave_one_out(self, cloud: Cloud, probes: np.ndarray) -> tuple[float, float]:
        def surprise(trials: Trials) -> np.ndarray:
            return cloud.frame.width * np.log(trials.widths) - trials.log_sums.mean(axis=1)

        loss, width = best_width(cloud, self._options["kernel"], probes, surprise)
        return loss - log_stretch(cloud.frame), width
