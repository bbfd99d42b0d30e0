"""The local hyperplane distance: how near a mix of a few points comes to a query.

After Vincent and Bengio (2001), "K-Local Hyperplane and Convex Distance Nearest Neighbor Algorithms".
"""

import numpy as np

from openknn.jit import helper
from openknn.search import lanes
from openknn.search.lanes import STRIP, load_rest, load_strip, strip_of
from openknn.search.native import Pointer

MOST_POINTS = STRIP  # a row of their Gram matrix is one strip
SPARE_ROWS = 3  # `fill_gram` works on four rows at once, and reads this far past the last


@helper(inline=True)
def set_offset(offset: Pointer, point: Pointer, query: Pointer, width: int, stretch: float) -> None:
    """offset = (point - query) * stretch, padded with zeros to whole strips."""
    whole = width - width % STRIP
    for j in range(0, whole, STRIP):
        lanes.store(offset + j, (load_strip(point + j) - load_strip(query + j)) * stretch)
    if whole < width:
        rest = load_rest(point + whole, width - whole) - load_rest(query + whole, width - whole)
        lanes.store(offset + whole, rest * stretch)


@helper(inline=True)
def fill_gram(gram: Pointer, offsets: Pointer, count: int, stride: int) -> None:
    """The upper triangle of the offsets' dot products, in rows of one strip."""
    for i in range(count):
        row = offsets + i * stride
        for first in range(i, count, 4):
            others = offsets + first * stride
            a = b = c = d = strip_of(0.0)
            for j in range(0, stride, STRIP):
                values = load_strip(row + j)
                a = lanes.multiply_add(values, load_strip(others + j), a)
                b = lanes.multiply_add(values, load_strip(others + (j + stride)), b)
                c = lanes.multiply_add(values, load_strip(others + (j + 2 * stride)), c)
                d = lanes.multiply_add(values, load_strip(others + (j + 3 * stride)), d)
            out = gram + (i * STRIP + first)
            out[0], out[1], out[2], out[3] = lanes.total(a), lanes.total(b), lanes.total(c), lanes.total(d)


@helper(inline=True)
def hyperplane_distance(gram: Pointer, ridges: Pointer, count: int) -> float:
    """(1' (G + diag(ridges * G))^-1 1)^-1/2, by elimination. It uses up `gram` and `ridges`.

    That is the least length of a mix of the offsets whose weights sum to one, where leaning on
    any single offset is penalised.
    """
    for i in range(count):
        if gram[i * (STRIP + 1)] < 1e-36:
            return 0.0
        gram[i * (STRIP + 1)] *= 1 + ridges[i]
    ones, precision = ridges, 0.0
    lanes.store(ones, strip_of(1.0))
    for i in range(count):
        pivot_row = gram + i * STRIP
        inverse, one = np.float32(1) / pivot_row[i], ones[i]
        precision += np.float64(one) * one * inverse
        factors = load_strip(pivot_row) * inverse
        lanes.store(ones, load_strip(ones) - factors * one)
        for j in range(i + 1, count):
            lanes.store(gram + j * STRIP, load_strip(gram + j * STRIP) - factors * pivot_row[j])
    return 1 / np.sqrt(precision) if precision > 0 else 0.0
