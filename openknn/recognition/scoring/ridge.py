"""The second opinion: kernel ridge regression on a query's nearest points, of all classes at once.

It is local learning after Bottou and Vapnik (1992), "Local Learning Algorithms". Features are first scaled by
how much they vary within a class around the query, as in Hastie and Tibshirani (1996), "Discriminant Adaptive
Nearest Neighbor Classification". So a feature that is wild somewhere else still counts here.
"""

import numpy as np

from openknn.jit import helper
from openknn.recognition.scoring.gram import STRAY, fill_gram, solve, stride_for
from openknn.search import lanes
from openknn.search.lanes import STRIP, load_strip, strip_of
from openknn.search.native import Pointer

_SHRINKAGE = 0.2  # of the mean variance is added to each feature's, and more if there are few pairs
_BANDWIDTH = 1.2  # in mean squared distances from the query
_TINY = 1e-36


@helper(inline=True)
def add_variation(variation: Pointer, offsets: Pointer, count: int, stride: int) -> None:
    """For each feature, add the squared differences between successive points of one class."""
    for j in range(0, stride, STRIP):
        squares = load_strip(variation + j)
        for i in range(1, count):
            difference = load_strip(offsets + (i * stride + j)) - load_strip(offsets + ((i - 1) * stride + j))
            squares = lanes.multiply_add(difference, difference, squares)
        lanes.store(variation + j, squares)


@helper(inline=True)
def standardise(offsets: Pointer, count: int, width: int, variation: Pointer, n_pairs: int) -> None:
    """Shrink each feature of the offsets by its share of the variation, which is summed over `n_pairs`."""
    stride, mean = stride_for(width), 0.0
    for j in range(np.uint64(width)):
        mean += variation[j]
    floor = mean / width * (_SHRINKAGE + 1 / (n_pairs + 1)) + _TINY
    for j in range(0, stride, STRIP):
        scales = lanes.root(floor / (load_strip(variation + j) + floor))
        for i in range(count):
            lanes.store(offsets + (i * stride + j), load_strip(offsets + (i * stride + j)) * scales)


@helper(inline=True)
def regression_weights(
    offsets: Pointer,
    ridges: Pointer,
    count: int,
    n_centres: int,
    stride: int,
    gram: Pointer,
    weights: Pointer,
) -> None:
    """Fill in (K + diag(ridges))^-1 k, the weight of each offset's label in the prediction at the query.

    The first `n_centres` offsets may be far away, so they have no say in the kernel's width.
    """
    fill_gram(gram, offsets, count, stride)
    total, most = 0.0, STRAY * np.float64(gram[(n_centres + count - 1) // 2 * (STRIP + 1)])
    for i in range(STRIP):
        weights[i] = gram[i * (STRIP + 1)] if i < count else 0
        total += min(weights[i], most) * (i >= n_centres)
    sharpness = 1 / (_BANDWIDTH * total / (count - n_centres) + _TINY)
    squares = load_strip(weights)
    for i in range(count):
        row = gram + i * STRIP
        lanes.store(row, _similarity((squares + weights[i] - load_strip(row) * 2.0) * sharpness))
        row[i] = 1 + ridges[i]
    lanes.store(weights, _similarity(squares * sharpness))
    solve(gram, weights, count)


@helper(inline=True)
def _similarity(squares: lanes.Lanes) -> lanes.Lanes:
    """(1 + x / 8)^-8, the rational quadratic kernel. It is close to exp(-x), and far quicker."""
    value = 8.0 / (8.0 + lanes.lesser(lanes.greater(squares, strip_of(0.0)), strip_of(32.0)))
    value = value * value
    value = value * value
    return value * value
