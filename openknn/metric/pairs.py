"""Distances between listed pairs of points, and their gradient. A partner of -1 is none."""

import numpy as np

from openknn.jit import kernel

_NEGLIGIBLE = 1e-6  # most rivals are too far off to matter, and skipping them saves most of the work


@kernel
def pair_squares(points: np.ndarray, anchors: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """The squared distance from each anchor to each of its partners."""
    squares = np.empty(partners.shape, np.float32)
    for i in range(len(anchors)):
        for k in range(partners.shape[1]):
            a, b, square = np.uint64(anchors[i]), np.uint64(max(partners[i, k], 0)), np.float32(0)
            for j in range(np.uint64(points.shape[1])):  # unsigned indices let the loop vectorise
                square += (points[a, j] - points[b, j]) * (points[a, j] - points[b, j])
            squares[i, k] = square if partners[i, k] >= 0 else np.inf
    return squares


@kernel(allocates=False)
def add_pair_gradient(
    points: np.ndarray, anchors: np.ndarray, partners: np.ndarray, slopes: np.ndarray, gradient: np.ndarray
) -> None:
    """Add the gradient of `sum(slopes * pair_squares(...))` in the points."""
    for i in range(len(anchors)):
        for k in range(partners.shape[1]):
            if partners[i, k] >= 0 and abs(slopes[i, k]) > _NEGLIGIBLE:
                a, b, force = np.uint64(anchors[i]), np.uint64(partners[i, k]), slopes[i, k] + slopes[i, k]
                for j in range(np.uint64(points.shape[1])):
                    gradient[a, j] += force * (points[a, j] - points[b, j])
                for j in range(np.uint64(points.shape[1])):
                    gradient[b, j] -= force * (points[a, j] - points[b, j])
