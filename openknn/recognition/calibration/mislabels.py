"""Keep wrong labels from spoiling a trial that hides whole classes.

A class is not hidden while some of its members go under other labels: they make every stranger look
familiar. Only blatant class scores are sought, and only where there are enough to matter.
"""

import numpy as np

from openknn.recognition.calibration.holdout import Neighbourhood
from openknn.recognition.calibration.thresholds import chance_spread
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.verdict import NONE

_RADII = 64  # examples that show how far from its class's mean a point usually lies
_NEARER = 1.25
# Shares of wrong labels that do little harm, for each class: among many they lie too thin to vote together.
_FEW_TO_CALIBRATE, _FEW_TO_TUNE = 0.003, 0.01
_SCOUTS, _WITNESSES = 256, 8


class _Means:
    """Finds points that lie far from their label's mean, and clearly nearer to another class's."""

    def __init__(self, gallery: Gallery, points: np.ndarray, codes: np.ndarray) -> None:
        self._gallery = gallery
        radius = np.sort(self._distances(points[:_RADII], codes[:_RADII]))[_RADII // 2]
        self._far = radius * max(_NEARER, 1 + 3 * chance_spread(points.shape[1]))

    def are_far(self, points: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self._distances(points, codes) > self._far

    def are_wrong(self, points: np.ndarray, codes: np.ndarray, rather: np.ndarray) -> np.ndarray:
        limits = np.maximum(self._far, _NEARER * self._distances(points, rather))
        return self._distances(points, codes) > limits

    def _distances(self, points: np.ndarray, codes: np.ndarray) -> np.ndarray:
        offsets = points - self._gallery.sums[codes] / self._gallery.masses[codes, None]
        return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))


def in_sample(gallery: Gallery) -> np.ndarray:
    """The slots of the wrongly labelled examples in a gallery without denials."""
    points, codes = gallery.rows("points"), gallery.column("codes")
    wrong = np.empty(0, np.int64)
    if len(codes) < _RADII:
        return wrong
    means = _Means(gallery, points, codes)
    for count in min(_SCOUTS, len(codes)), len(codes):
        harmless = _FEW_TO_TUNE * gallery.n_classes * count
        far = np.flatnonzero(means.are_far(points[:count], codes[:count]))
        if len(far) > harmless:
            witnesses = codes[gallery.index.nearest_many(points[far], _WITNESSES)[0]]
            rather = np.sort(witnesses, axis=1)[:, _WITNESSES // 2]  # the majority, if there is one
            wrong = far[means.are_wrong(points[far], codes[far], rather)]
        if len(wrong) <= harmless:
            return wrong[:0]
    return wrong


def left_out(gallery: Gallery, others: Neighbourhood, codes: np.ndarray, rather: np.ndarray) -> Neighbourhood:
    """Each point's neighbours among the other classes, less those that belong to its own.

    `rather` are the classes that the points were taken for when held out.
    """
    points, doubted = others.points, np.flatnonzero((rather != codes) & (rather != NONE))
    harmless = _FEW_TO_CALIBRATE * gallery.n_classes * len(codes)
    if len(codes) < _RADII or len(doubted) <= harmless:
        return others
    means = _Means(gallery, points, codes)
    if np.count_nonzero(means.are_wrong(points[doubted], codes[doubted], rather[doubted])) <= harmless:
        return others
    slots = others.slots.copy()
    labels = np.where(slots == NONE, NONE, gallery.arrays.codes[slots])
    for column, labelled in zip(slots.T, labels.T, strict=True):
        rows = np.flatnonzero(labelled >= 0)
        column[rows[means.are_wrong(gallery.rows("points", column[rows]), labelled[rows], codes[rows])]] = (
            NONE
        )
    for labelled in labels.T[:3]:  # a point whose own label is wrong has not had its true class hidden
        rows = np.flatnonzero(labelled >= 0)
        slots[rows[means.are_wrong(points[rows], codes[rows], labelled[rows])]] = NONE
    order = np.argsort(slots == NONE, axis=1, kind="stable")
    slots, distances = (np.take_along_axis(each, order, 1) for each in (slots, others.distances))
    return others._replace(slots=slots, distances=distances)
