"""The neighbours that stored examples would have if they were new: without their fold, or their class."""

import numpy as np

from openknn.jit import kernel
from openknn.recognition.calibration import folds
from openknn.recognition.calibration.folds import Folds
from openknn.recognition.calibration.oddness import Oddness
from openknn.recognition.calibration.sample import Probes
from openknn.recognition.points.examples import fingerprints
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.points.neighbours import neighbours
from openknn.recognition.scoring.local import CODE, MASS, MEAN, SIZE
from openknn.recognition.scoring.scorer import Neighbourhood
from openknn.recognition.verdict import NONE

_MEAN_POINTS = 256  # of a class are enough to place its mean
_VALUES_AT_A_TIME = 2**19


class Holdout:
    """The folds of some probes and of the rest of their classes. It serves until the gallery changes.

    If the examples came sorted, their order says nothing of sittings, and blocks are drawn at random.
    """

    def __init__(self, gallery: Gallery, probes: Probes, came_sorted: bool) -> None:
        self._probes, examples = probes, probes.examples
        is_probed = np.zeros(len(gallery.sizes) + 1, bool)  # the last is for denials
        is_probed[examples.codes] = True
        self._slots = slots = np.flatnonzero(is_probed[np.maximum(gallery.column("codes"), NONE)])
        # Pruning may have merged a probe away. So all join the stored points, if only as their copies.
        codes, ids, sessions = (
            np.concatenate([gallery.column(name)[slots], getattr(examples, name)])
            for name in ("codes", "ids", "sessions")
        )
        marks = np.concatenate([gallery.fingerprints(slots), fingerprints(examples.vectors)])
        both = folds.assign(codes, marks if came_sorted else ids, sessions, marks)
        self._stored = both.numbers[: len(slots)]
        self.folds = Folds(*(column[len(slots) :] for column in both))

    def without_fold(self, gallery: Gallery, points: np.ndarray, depth: int) -> Neighbourhood:
        """The neighbours of the first probes, whose `points` these are, outside their own folds.

        `gallery` may be the original under another transform.
        """
        gallery.mark_folds(self._slots, self._stored)
        slots, distances = neighbours(gallery, points, depth, ("folds", self.folds.numbers[: len(points)]))
        remains, rests = self._remains(gallery, slots), self._rests(gallery, len(points))
        return Neighbourhood(points, slots, distances, remains, rests)

    def _remains(self, gallery: Gallery, slots: np.ndarray) -> np.ndarray:
        """The share of each neighbour that is not the probe itself, which a merged point may hold."""
        hosts, weights = self._probes.hosts[: len(slots), None], self._probes.examples.weights
        rows, places = np.nonzero((gallery.column("ids")[slots] == hosts) & (slots != NONE))
        others = 1 - weights[rows] / gallery.column("weights")[slots[rows, places]]
        remains = np.ones(slots.shape, np.float32)
        remains[rows, places] = others * (others > 1e-3)
        return remains

    def _rests(self, gallery: Gallery, count: int) -> np.ndarray:
        """For each probe, the code, size, mass and mean of its class without its fold."""
        slots, stored = self._slots, self._stored
        own_folds, own_codes = self.folds.numbers[:count], self._probes.examples.codes[:count]
        codes, weights = (gallery.column(name)[slots] for name in ("codes", "weights"))
        n_folds = own_folds.max() + 1
        sizes = gallery.sizes[own_codes] - np.bincount(stored, minlength=n_folds)[own_folds]
        masses = gallery.masses[own_codes] - np.bincount(stored, weights, n_folds)[own_folds]

        rows = np.lexsort((gallery.column("ids")[slots], stored))
        strides = -(-gallery.sizes[codes[rows]] // _MEAN_POINTS)
        turns = np.arange(len(rows)) - codes[rows].searchsorted(codes[rows])
        rows = rows[turns % strides == 0]
        width = gallery.transform.out_width
        rests = np.zeros((count, MEAN + width))
        rests[:, CODE], rests[:, SIZE], rests[:, MASS] = own_codes, sizes, masses
        classes, members = np.unique(np.concatenate([own_codes, codes[rows]]), return_inverse=True)
        fold_numbers = np.concatenate([own_folds, stored[rows]])
        folds_in_use, parts = np.unique(fold_numbers, return_inverse=True)
        by_class, by_fold = (np.zeros((len(each), 1 + width)) for each in (classes, folds_in_use))
        for start in range(0, len(rows), step := _VALUES_AT_A_TIME // width + 1):
            piece, first = rows[start : start + step], count + start
            points = np.ascontiguousarray(gallery.rows("points", slots[piece]))
            _add_points(points, weights[piece], members[first:], parts[first:], by_class, by_fold)
        _fill_means(members, parts, by_class, by_fold, rests)
        return rests


def without_class(
    gallery: Gallery, points: np.ndarray, codes: np.ndarray, depth: int, oddness: Oddness | None = None
) -> Neighbourhood:
    """Each point's neighbours among the other classes: what it would find if its class were new.

    A class is not hidden while some of its members go under other labels. So with `oddness`, a neighbour
    is left out if it is odd under its own label and not under the point's.
    """
    slots, distances = neighbours(gallery, points, depth, ("codes", codes))
    if oddness is None or not oddness.in_sample.any():
        return Neighbourhood(points, slots, distances)
    labels, found = gallery.column("codes"), np.flatnonzero(np.bincount(slots[slots != NONE]))
    found = found[labels[found] >= 0]
    odd = found[oddness.are_odd(gallery.rows("points", found), labels[found])]
    rows, places = np.nonzero(np.isin(slots, odd))
    remains = np.ones(slots.shape, np.float32)
    remains[rows, places] = oddness.are_odd(gallery.rows("points", slots[rows, places]), codes[rows])
    return Neighbourhood(points, slots, distances, remains)


@kernel(allocates=False, strict=True)
def _add_points(
    points: np.ndarray,
    weights: np.ndarray,
    classes: np.ndarray,
    folds: np.ndarray,
    by_class: np.ndarray,
    by_fold: np.ndarray,
) -> None:
    """Add each point to the sums of its class and of its fold, which have the weight last."""
    width = points.shape[1]
    for i in range(len(points)):
        whole, part, weight = by_class[classes[i]], by_fold[folds[i]], np.float64(weights[i])
        for j in range(np.uint64(width)):
            whole[j] += weight * points[i, j]
            part[j] += weight * points[i, j]
        whole[width] += weight
        part[width] += weight


@kernel(allocates=False, strict=True)
def _fill_means(
    classes: np.ndarray, folds: np.ndarray, by_class: np.ndarray, by_fold: np.ndarray, rests: np.ndarray
) -> None:
    """Give each probe in `rests` the mean of the points of its class that are outside its fold."""
    width = by_class.shape[1] - 1
    for i in range(len(rests)):
        whole, part, mean = by_class[classes[i]], by_fold[folds[i]], rests[i, MEAN:]
        share = 1 / max(whole[width] - part[width], 1e-30)
        for j in range(np.uint64(width)):
            mean[j] = (whole[j] - part[j]) * share
