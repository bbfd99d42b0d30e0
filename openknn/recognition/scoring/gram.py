"""Small dense algebra on the offsets from a query to a few points, laid out in whole strips."""

import numpy as np

from openknn.jit import helper
from openknn.search import lanes
from openknn.search.lanes import STRIP, Lanes, load_rest, load_strip, strip_of, total
from openknn.search.native import Pointer

MOST_POINTS = STRIP  # a row of their Gram matrix is one strip
GRAM_SIZE = STRIP * (STRIP + 1)
STRAY = 16  # a squared distance counts as at most this many of the median one, so a stray point sets no scale
SPARE_ROWS = 3  # `fill_gram` works on four rows at once, and reads this far past the last


@helper(inline=True)
def stride_for(width: int) -> int:
    return -(-width // STRIP) * STRIP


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
def clear(values: Pointer, count: int) -> None:
    for j in range(0, count, STRIP):
        lanes.store(values + j, strip_of(0.0))


@helper
def fill_gram(gram: Pointer, offsets: Pointer, count: int, stride: int) -> None:
    """The upper triangle of the offsets' dot products, in rows of one strip."""
    clear(offsets + count * stride, SPARE_ROWS * stride)
    # Two rows against four, so that each strip that is loaded serves several sums.
    for i in range(0, count, 2):
        for first in range(i, count, 4):
            rows, others = offsets + i * stride, offsets + first * stride
            a = b = c = d = e = f = g = h = strip_of(0.0)
            for j in range(0, stride, STRIP):
                upper, lower = load_strip(rows + j), load_strip(rows + (j + stride))
                a, e = _add_products(upper, lower, load_strip(others + j), a, e)
                b, f = _add_products(upper, lower, load_strip(others + (j + stride)), b, f)
                c, g = _add_products(upper, lower, load_strip(others + (j + 2 * stride)), c, g)
                d, h = _add_products(upper, lower, load_strip(others + (j + 3 * stride)), d, h)
            out = gram + (i * STRIP + first)
            out[0], out[1], out[2], out[3] = total(a), total(b), total(c), total(d)
            out = out + STRIP
            out[0], out[1], out[2], out[3] = total(e), total(f), total(g), total(h)


@helper(inline=True)
def _add_products(upper: Lanes, lower: Lanes, other: Lanes, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    return lanes.multiply_add(upper, other, a), lanes.multiply_add(lower, other, b)


@helper(inline=True)
def squared_distance(gram: Pointer, i: int, j: int) -> float:
    """Between the points of two offsets, where i < j."""
    return max(np.float64(gram[i * (STRIP + 1)]) + gram[j * (STRIP + 1)] - 2 * gram[i * STRIP + j], 0.0)


@helper(inline=True)
def eliminate(matrix: Pointer, values: Pointer, count: int) -> float:
    """Return values' matrix^-1 values, and leave in the matrix what `solve` needs. It uses up `values`.

    The matrix is positive definite, and only its upper triangle is read.
    """
    product = 0.0
    for i in range(count):
        pivot_row, value = matrix + i * STRIP, values[i]
        inverse = np.float32(1) / pivot_row[i]
        factors = load_strip(pivot_row) * inverse
        lanes.store(values, load_strip(values) - factors * value)
        for j in range(i + 1, count):
            lanes.store(matrix + j * STRIP, load_strip(matrix + j * STRIP) - factors * pivot_row[j])
        lanes.store(pivot_row, factors)
        pivot_row[i] = value * inverse
        product += np.float64(value) * value * inverse
    return product


@helper(inline=True)
def solve(matrix: Pointer, values: Pointer, count: int) -> None:
    """Turn `values` into matrix^-1 values. It uses up the matrix."""
    eliminate(matrix, values, count)
    for i in range(count):
        values[i] = matrix[i * (STRIP + 1)]
    for j in range(count - 1, 0, -1):
        value = values[j]
        for i in range(j):
            values[i] -= matrix[i * STRIP + j] * value
