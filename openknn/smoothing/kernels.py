"""The kernels: round bumps of probability, each of unit volume."""

import math
from typing import NamedTuple

import numpy as np

from openknn.smoothing.weighing import BOXCAR, EPANECHNIKOV, GAUSSIAN, TRICUBE


class Kernel(NamedTuple):
    """exp(-r**2 / 2) if Gaussian, and otherwise (1 - r**inner)**outer up to r = 1."""

    shape: int
    inner: int = 2
    outer: int = 0

    def log_volume(self, dimensions: int) -> float:
        """The log of its integral, before that is scaled to 1."""
        if self.shape == GAUSSIAN:
            return dimensions / 2 * math.log(2 * math.pi)
        sphere = math.log(2) + dimensions / 2 * math.log(math.pi) - math.lgamma(dimensions / 2)
        return sphere + self._log_moment(dimensions)

    def deviation(self, dimensions: int) -> float:
        """Its standard deviation along one axis."""
        if self.shape == GAUSSIAN:
            return 1.0
        return math.sqrt(
            math.exp(self._log_moment(dimensions + 2) - self._log_moment(dimensions)) / dimensions
        )

    def draw(self, count: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
        offsets = rng.standard_normal((count, dimensions))
        if self.shape != GAUSSIAN:
            radii = rng.beta(dimensions / self.inner, self.outer + 1, (count, 1)) ** (1 / self.inner)
            offsets *= radii / np.linalg.norm(offsets, axis=1, keepdims=True)
        return offsets

    def _log_moment(self, power: int) -> float:
        """The log of the integral of r**(power - 1) times the kernel, which is a beta function."""
        a, b = power / self.inner, self.outer + 1
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b) - math.log(self.inner)


KERNELS = {
    "gaussian": Kernel(GAUSSIAN),
    "boxcar": Kernel(BOXCAR),
    "epanechnikov": Kernel(EPANECHNIKOV, 2, 1),
    "tricube": Kernel(TRICUBE, 3, 3),
}
