"""Metrics that are Euclidean distance after a linear map."""

from typing import Any, Self

import numpy as np

from openknn import archive
from openknn.checks import as_matrix, as_vector
from openknn.errors import InputError
from openknn.metric.base import Metric
from openknn.search.embedding import Embedding


class _Mapped(Metric):
    """A metric given by arrays. A store takes over its `embedding`, with an origin of its own."""

    def __init__(self, embedding: Embedding, **given: Any) -> None:
        self.embedding, self.width, self.out_width = embedding, embedding.width, embedding.out_width
        self._given = given

    def transform(self, X: Any) -> np.ndarray:
        return self.embedding.many(as_matrix(X, self.width))

    def state(self) -> archive.State:
        return dict(self._given)

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> Self:
        return cls(**state)


class Linear(_Mapped):
    """The distance |(x - y) A|.

    Parameters
    ----------
    matrix : array of shape (n_features, n_components)
    origin : array of shape (n_features,)
        Subtracted first. It changes no distance, but keeps the precision of data that lies far from zero.

    Examples
    --------
    >>> Linear([[1], [1]]).transform([[2, 3]])
    array([[5.]], dtype=float32)
    """

    def __init__(self, matrix: Any, origin: Any = None) -> None:
        self.matrix = as_matrix(matrix, None).astype(np.float32)
        embedding = Embedding(len(self.matrix), origin=origin, matrix=self.matrix)
        super().__init__(embedding, matrix=self.matrix, origin=embedding.origin)


class Weighted(_Mapped):
    """The distance sqrt(sum(w (x - y)**2)), as in scipy and scikit-learn.

    Parameters
    ----------
    weights : array of shape (n_features,)
        None is negative. A weight of zero ignores its feature.

    Examples
    --------
    >>> Weighted([4, 0]).transform([[1, 7]])
    array([[2., 0.]], dtype=float32)
    """

    def __init__(self, weights: Any) -> None:
        self.weights = as_vector(weights, None).astype(np.float64)
        if self.weights.min() < 0:
            raise InputError(f"weight {self.weights.argmin()} is {self.weights.min():g}; use zero or more")
        if not self.weights.any():
            raise InputError("all weights are zero; give at least one feature a positive weight")
        super().__init__(Embedding(len(self.weights), scale=np.sqrt(self.weights)), weights=self.weights)


class Mahalanobis(_Mapped):
    """The distance sqrt((x - y)' M (x - y)).

    Parameters
    ----------
    matrix : array of shape (n_features, n_features)
        Symmetric and positive semi-definite. For the classical distance, the *inverse* of the covariance.

    Examples
    --------
    >>> a, b = Mahalanobis([[2, 1], [1, 2]]).transform([[1, 1], [0, 0]])
    >>> round(float(np.sum((a - b) ** 2)), 4)
    6.0
    """

    def __init__(self, matrix: Any) -> None:
        self.matrix = as_matrix(matrix, None).astype(np.float64)
        if not self.matrix.size or self.matrix.shape != self.matrix.T.shape:
            raise InputError(f"a Mahalanobis matrix must be square, got shape {self.matrix.shape}")
        # Factor at a unit diagonal, so that features in very different units all keep their precision.
        scale = np.sqrt(np.abs(self.matrix.diagonal()))
        scale[scale == 0] = 1
        balanced = self.matrix / np.outer(scale, scale)
        if not np.allclose(balanced, balanced.T, atol=1e-4):
            raise InputError("a Mahalanobis matrix must be symmetric; for a map A, use Linear(A)")
        values, vectors = np.linalg.eigh((balanced + balanced.T) / 2)
        if values[-1] <= 0 or values[0] < -1e-5 * values[-1]:
            raise InputError(
                "a Mahalanobis matrix must be positive semi-definite and not zero; pass an inverse covariance"
            )
        root = vectors[:, values > 0] * np.sqrt(values[values > 0])
        super().__init__(Embedding(len(scale), scale=scale, matrix=root), matrix=self.matrix)
