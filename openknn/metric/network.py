"""A trained neural network as a metric. It needs only numpy and numba."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from openknn import archive
from openknn.checks import as_matrix, as_vector
from openknn.errors import InputError
from openknn.metric.base import Metric
from openknn.search.embedding import Embedding

_ROWS = 2_048  # at a time, which bounds the memory of the hidden layers


class Network(Metric):
    """Dense layers with ReLUs between them, beside a linear shortcut. Outputs have unit length.

    The last layer's output is scaled to unit length, and joined with the shortcut's. So a point that is
    unlike the training data stays far away, even where the layers confidently mistake it.

    Parameters
    ----------
    origin, scale : arrays of shape (n_features,)
        Subtracted from the input, and multiplied.
    layers : sequence of (matrix, bias)
    shortcut : array of shape (n_features, n_kept)

    Examples
    --------
    >>> network = Network([0, 0], [1, 1], layers=[([[1], [1]], [0])], shortcut=[[0.25], [0]])
    >>> network.transform([[3, 4]])
    array([[0.8, 0.6]], dtype=float32)
    """

    def __init__(self, origin: Any, scale: Any, layers: Sequence[tuple[Any, Any]], shortcut: Any) -> None:
        self.width = width = len(origin)
        self._entry = Embedding(width, origin=origin, scale=scale)
        self._shortcut = Embedding(width, matrix=shortcut)
        self._layers = []
        for matrix, bias in layers:
            layer = Embedding(width, matrix=matrix)
            width = layer.out_width
            self._layers.append((layer, as_vector(bias, width).astype(np.float32)))
        if not self._layers:
            raise InputError("a network needs at least one layer; for a plain map, use Linear")
        self.out_width = width + self._shortcut.out_width
        self._level, self._exit = Embedding(width, unit=True), Embedding(self.out_width, unit=True)

    def transform(self, X: Any) -> np.ndarray:
        X = as_matrix(X, self.width)
        points = np.empty((len(X), self.out_width), np.float32)
        for start in range(0, len(X), _ROWS):
            points[start : start + _ROWS] = self._forward(X[start : start + _ROWS])
        return points

    def state(self) -> archive.State:
        return {
            "origin": self._entry.origin,
            "scale": self._entry.scale,
            "layers": [(layer.matrix, bias) for layer, bias in self._layers],
            "shortcut": self._shortcut.matrix,
        }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> Self:
        return cls(**state)

    def _forward(self, X: np.ndarray) -> np.ndarray:
        values = inputs = _apply(self._entry, X)
        for depth, (layer, bias) in enumerate(self._layers):
            values = _apply(layer, np.maximum(values, 0) if depth else values) + bias
        joined = np.concatenate([_apply(self._level, values), _apply(self._shortcut, inputs)], axis=1)
        return _apply(self._exit, joined)


def _apply(embedding: Embedding, X: np.ndarray) -> np.ndarray:
    """Unlike a matrix product, this gives a row the same bits alone and in a batch."""
    return embedding.one(X[0])[None] if len(X) == 1 else embedding.many(X)
