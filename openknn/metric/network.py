"""A trained neural network as a metric. It needs only numpy and numba."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from openknn import archive
from openknn.checks import as_matrix, as_vector
from openknn.metric.base import Metric
from openknn.migration.network import upgraded
from openknn.search.embedding import Embedding

Layers = Sequence[tuple[Any, Any]]

_ROWS = 2_048  # at a time, which bounds the memory of the hidden layers


class Network(Metric):
    """A few stacks of dense layers with ReLUs between them, beside a linear shortcut.

    The stacks' outputs are joined with equal lengths and a total length of 1, then with the shortcut's,
    and the whole is scaled to unit length. So a point that is unlike the training data stays far away
    unless all of them mistake it alike.

    Parameters
    ----------
    origin, scale : arrays of shape (n_features,)
        Subtracted from the input, and multiplied.
    stacks : sequence of sequences of (matrix, bias)
    shortcut : array of shape (n_features, n_kept)
    lift : float
        Added to the first output before the whole is scaled. Scaling alone would merge all the points of
        one direction, however far out. A large lift keeps their distances in proportion.

    Examples
    --------
    >>> network = Network([0, 0], [1, 1], stacks=[[([[1], [1]], [0])]], shortcut=[[0.25], [0]])
    >>> network.transform([[3, 4]])
    array([[0.8, 0.6]], dtype=float32)
    """

    def __init__(
        self, origin: Any, scale: Any, stacks: Sequence[Layers], shortcut: Any, lift: float = 0
    ) -> None:
        self.width = len(origin)
        self._lift = float(as_vector([lift], 1)[0])
        self._entry = Embedding(self.width, origin=origin, scale=scale)
        self._shortcut = Embedding(self.width, matrix=shortcut)
        self._stacks = [_Stack(self.width, layers, len(stacks) ** -0.5) for layers in stacks]
        self.out_width = sum(stack.out_width for stack in self._stacks) + self._shortcut.out_width
        self._exit = Embedding(self.out_width, unit=True)

    def transform(self, X: Any) -> np.ndarray:
        X = as_matrix(X, self.width)
        points = np.empty((len(X), self.out_width), np.float32)
        for start in range(0, len(X), _ROWS):
            points[start : start + _ROWS] = self._forward(X[start : start + _ROWS])
        return points

    def state(self) -> archive.State:
        return {
            "format": 2,
            "origin": self._entry.origin,
            "scale": self._entry.scale,
            "stacks": [[(layer.matrix, bias) for layer, bias in stack.layers] for stack in self._stacks],
            "shortcut": self._shortcut.matrix,
            "lift": self._lift,
        }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> Self:
        state = state if "format" in state else upgraded(state)
        return cls(*(state[name] for name in ("origin", "scale", "stacks", "shortcut", "lift")))

    def _forward(self, X: np.ndarray) -> np.ndarray:
        inputs = _apply(self._entry, X)
        parts = [*(stack.forward(inputs) for stack in self._stacks), _apply(self._shortcut, inputs)]
        joined = np.concatenate(parts, axis=1)
        joined[:, 0] += self._lift
        return _apply(self._exit, joined)


class _Stack:
    """Dense layers, whose output is scaled to a fixed length."""

    def __init__(self, width: int, layers: Layers, length: float) -> None:
        self.layers = []
        for matrix, bias in layers:
            layer = Embedding(width, matrix=matrix)
            width = layer.out_width
            self.layers.append((layer, as_vector(bias, width).astype(np.float32)))
        self.out_width, self._level = width, Embedding(width, unit=True, scale=np.full(width, length))

    def forward(self, values: np.ndarray) -> np.ndarray:
        for depth, (layer, bias) in enumerate(self.layers):
            values = _apply(layer, np.maximum(values, 0) if depth else values) + bias
        return _apply(self._level, values)


def _apply(embedding: Embedding, X: np.ndarray) -> np.ndarray:
    """Unlike a matrix product, this gives a row the same bits alone and in a batch."""
    return embedding.one(X[0])[None] if len(X) == 1 else embedding.many(X)
