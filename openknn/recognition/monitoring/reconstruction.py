"""What some features of a point should be, given the others, under a transform that whitens.

Where sensors move together, a value can be usual in itself and still not fit the rest. This is the
reconstruction of Dunia and Qin (1998): the values that bring the point nearest to a reference.
"""

import numpy as np

from openknn.checks import MAX_MAGNITUDE
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.transform import Transform, TunedTransform

_NEIGHBOURS = 4  # among which one is no denial
_RIDGE = 1e-6


class Whitening:
    """Between scaled vectors, the square of a step `r` is `r @ r - |axes @ r|²`, but for the levelling."""

    def __init__(self, transform: TunedTransform) -> None:
        self._centre, self._knee, self.scale = transform.features
        axes = transform.axes.astype(float)
        self.axes = axes * np.sqrt(2 - np.einsum("ij,ij->i", axes, axes))[:, None]

    @classmethod
    def of(cls, transform: Transform) -> "Whitening | None":
        """None where the features are taken one by one."""
        return cls(transform) if isinstance(transform, TunedTransform) and len(transform.axes) else None

    def scaled(self, vectors: np.ndarray) -> np.ndarray:
        offsets = vectors - self._centre
        return self.scale * offsets / np.sqrt(1 + np.abs(offsets) * self._knee)

    def unscaled(self, values: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
        drawn_in = values / self.scale[columns]
        reach = np.abs(drawn_in) * self._knee[columns] / 2
        return self._centre[columns] + drawn_in * (reach + np.hypot(reach, 1))

    def pulls(self, steps: np.ndarray) -> np.ndarray:
        """Half the gradient of each step's square."""
        return steps - steps @ self.axes.T @ self.axes

    def stiffness(self, columns: np.ndarray) -> np.ndarray:
        """Half its second derivatives in these columns."""
        own = self.axes[:, columns]
        return (1 + _RIDGE) * np.eye(len(columns)) - own.T @ own

    def lone_stiffness(self) -> np.ndarray:
        """The diagonal of `stiffness`, for all columns."""
        return 1 + _RIDGE - np.einsum("ij,ij->j", self.axes, self.axes)


def refilled(gallery: Gallery, vectors: np.ndarray, is_blank: np.ndarray) -> np.ndarray:
    """Make the numbers that were filled in fit their rows, in place: a donor's may break a close correlation.

    They move until they add no more to the distance than as many other cells do (Dixon 1979). The best fit
    would add nothing, and so make a strange row look nearer for having blanks.
    """
    if (whitening := Whitening.of(gallery.transform)) is None:
        return vectors
    n_columns = is_blank.shape[1]
    is_blank = is_blank & (whitening.scale[:n_columns] != 0)
    if not len(rows := np.flatnonzero(is_blank.any(axis=1))):
        return vectors
    near = gallery.index.nearest_many(gallery.transform.project(vectors[rows]), _NEIGHBOURS)[0]
    is_example = (near >= 0) & (gallery.column("codes")[near] >= 0)
    nearest = near[np.arange(len(near)), is_example.argmax(axis=1)]
    scaled = whitening.scaled(vectors[rows])
    steps = scaled - whitening.scaled(gallery.rows("vectors", nearest))
    pulls = whitening.pulls(steps)
    for at in np.flatnonzero(is_example.any(axis=1)):
        columns = np.flatnonzero(is_blank[rows[at]])
        excess = np.linalg.solve(whitening.stiffness(columns), pulls[at, columns])
        added = excess @ pulls[at, columns]
        fair = max(steps[at] @ pulls[at] - added, 0) * len(columns) / max(n_columns - len(columns), 1)
        if added > fair:
            values = whitening.unscaled(scaled[at, columns] - excess * (1 - np.sqrt(fair / added)), columns)
            vectors[rows[at], columns] = values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    return vectors
