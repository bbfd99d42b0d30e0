"""The one score of how odd an example is under its label."""

import numpy as np

from openknn.jit import kernel
from openknn.recognition.calibration.statistics import chance_spread, class_medians, median
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.points.totals import open_arrays, sums_of
from openknn.search.native import as_doubles, floats_on_stack

_ODD = 2.0
_LEAST_SPREAD = 0.15  # so nothing is odd unless it lies a third farther out than is usual


class Oddness:
    """A robust z-score of the log of a point's distance to a class's mean, among that class's examples.

    `points` and `codes` are a sample of the gallery's examples, and `in_sample` marks the odd ones. The two
    examples of a pair are equally far from their mean, so it takes three for one to be odd.
    """

    def __init__(self, gallery: Gallery, points: np.ndarray, codes: np.ndarray) -> None:
        self._gallery, radii = gallery, _radii(gallery, points, codes)
        self._classes, counts, medians = class_medians(radii, codes)
        self._pooled = median(radii)
        self._usual = np.where(counts >= np.minimum(gallery.sizes[self._classes], 3), medians, self._pooled)
        excess = radii - self._usual_radii(codes)
        spread = max(1.5 * median(np.abs(excess)), chance_spread(points.shape[1]), _LEAST_SPREAD)
        self._limit = _ODD * spread
        self.in_sample = excess > self._limit

    def are_odd(self, points: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Whether each point would be odd in the class of that code."""
        return _radii(self._gallery, points, codes) - self._usual_radii(codes) > self._limit

    def _usual_radii(self, codes: np.ndarray) -> np.ndarray:
        places = np.minimum(self._classes.searchsorted(codes), len(self._classes) - 1)
        return np.where(self._classes[places] == codes, self._usual[places], self._pooled)


def _radii(gallery: Gallery, points: np.ndarray, codes: np.ndarray) -> np.ndarray:
    squares, points = np.empty(len(points)), np.ascontiguousarray(points)
    _fill_squares(gallery.arrays.address, points, codes.astype(np.int64), squares)
    return np.log(squares + 1e-60) / 2


@kernel(allocates=False)
def _fill_squares(address: int, points: np.ndarray, codes: np.ndarray, squares: np.ndarray) -> None:
    """Each point's squared distance to the mean of the class with its code."""
    gallery = open_arrays(address)
    room = as_doubles(floats_on_stack(2 * points.shape[1]))
    for i in range(len(points)):
        total, mass, square = sums_of(gallery, codes[i], room), gallery.masses[codes[i]], 0.0
        for j in range(np.uint64(points.shape[1])):
            square += (points[i, j] * mass - total[j]) ** 2  # so that a copy of a lone point gives exactly 0
        squares[i] = square / mass**2
