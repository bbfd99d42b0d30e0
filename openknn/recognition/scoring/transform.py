"""Transforms: how a user's vectors become the points between which neighbours are sought."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.checks import MAX_MAGNITUDE
from openknn.jit import direct, kernel
from openknn.search.embedding import Embedding
from openknn.search.space import Space

_FLOAT = np.dtype(np.float32)


class TunedTransform(NamedTuple):
    """A transform chosen from the data. Each step can be undone, so none hides that a point is strange.

    A vector is centred, its tails are drawn in beyond a knee, and its features are scaled. It is then
    shrunk along a few axes, and last divided by its length to the power of `levelling`. That is below
    one, so a point a hundred times too long stays far away.
    """

    name: str
    features: np.ndarray  # float64 rows: the centre, one over the knee (or zero), and the scale
    axes: np.ndarray  # float32 orthogonal rows; a length of sqrt(s) takes the share s off its direction
    levelling: float

    @property
    def distance(self) -> str:
        return "euclidean"

    @property
    def out_width(self) -> int:
        return self.features.shape[1]

    def project(self, rows: np.ndarray) -> np.ndarray:
        points = np.empty(rows.shape, np.float32)
        _projector(rows.dtype)(rows.ravel(), self.features, self.axes, self.levelling, points.ravel())
        return points

    def project_one(self, vector: np.ndarray) -> np.ndarray:
        point = np.empty(len(vector), _FLOAT)
        _projector(vector.dtype)(vector, self.features, self.axes, self.levelling, point)
        return point

    def takes(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows), bool)

    def reported(self, evidence: np.ndarray) -> np.ndarray:
        return evidence

    def state(self) -> archive.State:
        return self._asdict()

    @classmethod
    def from_state(cls, state: archive.State, width: int) -> "TunedTransform":
        features = archive.checked(state["features"], "f8", 3, width)
        axes = archive.checked(state["axes"], "f4", None, width)
        levelling = float(state["levelling"])
        is_sound = np.isfinite(features).all() and (features[1] >= 0).all() and (np.abs(axes) <= 1).all()
        if not (is_sound and 0 <= levelling < 1):
            raise ValueError("its transform is out of range")
        return cls(str(state["name"]), features, axes, levelling)


class GivenTransform:
    """The transform that the user's `metric` defines. `rows` are typical vectors, which settle its origin."""

    def __init__(self, metric: Any, rows: np.ndarray) -> None:
        self.name = metric if isinstance(metric, str) else type(metric).__name__
        self.space = Space(metric)
        self.distance = self.space.distance
        self._embedding = self.space.embedding_for(self.space.rows(rows))

    @property
    def out_width(self) -> int:
        return self._embedding.out_width

    def project(self, rows: np.ndarray) -> np.ndarray:
        return self._embedding.many(self.space.rows(rows))

    def project_one(self, vector: np.ndarray) -> np.ndarray:
        return self._embedding.one(self.space.rows(vector[None])[0])

    def takes(self, rows: np.ndarray) -> np.ndarray:
        """Mark the rows that `project` would not refuse."""
        return np.logical_or(rows.any(axis=1), not self.space.is_cosine)

    def reported(self, evidence: np.ndarray) -> np.ndarray:
        """The evidence, with its distances as the metric defines them."""
        if self.space.is_cosine:
            evidence["distance"] = self.space.reported(evidence["distance"])
        return evidence

    def state(self) -> archive.State:
        return self._embedding.state()

    @classmethod
    def from_state(cls, state: archive.State, width: int, metric: Any) -> "GivenTransform":
        transform = cls(metric, np.ones((1, width)))
        expected, transform._embedding = transform._embedding, Embedding.from_state(state)
        if (transform._embedding.width, transform.out_width) != (expected.width, expected.out_width):
            raise ValueError("its transform does not fit its metric")
        return transform


Transform = TunedTransform | GivenTransform


@functools.cache
def _projector(dtype: np.dtype) -> Callable:
    points = np.empty(0, _FLOAT)
    return direct(_project, np.empty(0, dtype), np.empty((0, 0)), points[None], 0.0, points)


@kernel(allocates=False)
def _project(
    rows: np.ndarray, features: np.ndarray, axes: np.ndarray, levelling: float, points: np.ndarray
) -> None:
    """Project rows that are laid end to end."""
    width = np.uint64(features.shape[1])  # unsigned indices let the loops vectorise
    for first in range(0, len(rows), features.shape[1]):
        row, point = rows[first:], points[first:]
        has_knee = features[1, 0] > 0
        for j in range(width):
            offset = row[j] - features[0, j]
            if has_knee:
                offset /= np.sqrt(1 + abs(offset) * features[1, j])
            point[j] = min(max(offset * features[2, j], -MAX_MAGNITUDE), MAX_MAGNITUDE)
        for a in range(len(axes)):
            axis, along = axes[a], np.float32(0)
            for j in range(width):
                along += axis[j] * point[j]
            for j in range(width):
                point[j] -= along * axis[j]
        if levelling:
            square = np.float32(0)
            for j in range(width):
                square += point[j] * point[j]
            factor = np.float32(square ** (-levelling / 2) if square > 0 else 1)
            for j in range(width):
                point[j] *= factor
