"""Order statistics for the short arrays of a young model, on which numpy's own spend ten times as long."""

import math
from typing import Any

import numpy as np


def quantiles(ordered: np.ndarray, levels: Any) -> Any:
    """The values that are nearest in rank to each level."""
    return ordered[np.rint(np.multiply(levels, len(ordered) - 1)).astype(int)]


def median(values: np.ndarray) -> float:
    return float(np.sort(values)[len(values) // 2])


def class_medians(values: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct codes, with the number and the lower median of each one's values.

    Examples
    --------
    >>> class_medians(np.array([5.0, 1, 9, 2]), np.array([3, 3, 3, 0]))
    (array([0, 3]), array([1, 3]), array([2., 5.]))
    """
    counts = np.bincount(codes)
    classes = counts.nonzero()[0]
    counts = counts[classes]
    return classes, counts, values[np.lexsort((values, codes))[counts.cumsum() - counts // 2 - 1]]


def chance_spread(width: int) -> float:
    """How much the log of the distance between two random points varies."""
    return 1 / math.sqrt(2 * width)
