"""Sign codes: one bit for each random projection of a point's offset from its centre.

With b the signs of a rotated offset r, the product of r with any v is about |r|^2 / |r|_1 times that of b
with v, whatever the data (the estimator of RaBitQ, by Gao and Long). The guesses are squared distances,
good enough to rank candidates, and carry no bound.
"""

from typing import Any

import numpy as np

from openknn.jit import helper
from openknn.search import lanes
from openknn.search.codes import ERROR, Codec, measure_euclidean
from openknn.search.lanes import BLOCK, STRIP, load_block, load_rest, load_strip
from openknn.search.native import Pointer, as_floats, as_ints, as_shorts

SIZES, _BITS = range(2)  # a code's words: the top halves of two floats, its square and its scale; its signs
_STEP, _SQUARE, _MIDDLE, _PLANES = range(1, 5)  # those of a query, after its error

_LEVEL = 0.4  # of a query's 16 levels, in standard deviations
_BENEFIT = 0.5  # guesses are lowered by this many standard errors, which favours the least certain
_FLIPS = np.where(np.random.RandomState(0).random(4096 + STRIP) < 0.5, -1, 1).astype(np.float32)


@helper(inline=True)
def _n_bits(width: int) -> int:
    return 128 if width < 128 else (width + 31) & -32


@helper(strict=True, inline=True)
def _rotate(point: Pointer, centre: Pointer, width: int, code: Pointer) -> tuple[Pointer, float, float]:
    """Rotate an offset, in the room behind a code. Return where it is, its square, and its magnification.

    Each round flips signs at random and mixes the two halves by sums and differences. After log2(n)
    rounds, every value depends on every other.
    """
    bits, squares = _n_bits(width), lanes.strip_of(0.0)
    values = code + ((bits >> 3) + 2 * STRIP & -STRIP)
    mixed, half, flip, gain = values + bits, bits >> 1, 0, np.float32(1)
    for j in range(0, bits, STRIP):
        gaps = load_rest(point + j, width - j) - load_rest(centre + j, width - j)
        squares += gaps * gaps
        lanes.store(values + j, gaps)
    while gain < 4 * bits:
        for j in range(0, half, STRIP):
            a, b = (
                load_strip(values + j) * load_strip(as_floats(_FLIPS) + flip),
                load_strip(values + (half + j)),
            )
            lanes.store(mixed + 2 * j, lanes.interleave(a + b, a - b))
            flip = flip + STRIP & 4095
        values, mixed, gain = mixed, values, gain + gain
    return values, lanes.total(squares), np.sqrt(gain)


@helper(strict=True)
def _encode(point: Pointer, centre: Pointer, width: int, code: Pointer) -> None:
    values, square, gain = _rotate(point, centre, width, code)
    sizes = lanes.strip_of(1e-30)
    for j in range(0, _n_bits(width), STRIP):
        as_shorts(code + _BITS)[j >> 4] = lanes.strip_of(0.0) < load_strip(values + j)
        sizes += lanes.magnitude(load_strip(values + j))
    values[0], values[1] = square, square / lanes.total(sizes) * gain
    as_ints(code)[SIZES] = as_ints(values)[0] & -0x10000 | as_ints(values)[1] + 0x8000 >> 16


@helper(strict=True)
def prepare(point: Pointer, centre: Pointer, width: int, query: Pointer) -> None:
    """Round to 4 bits a value, and lay them out in four planes for each word of a code."""
    values, square, gain = _rotate(point, centre, width, query)
    bits = _n_bits(width)
    deviation = np.sqrt(square / np.float32(bits)) + np.float32(1e-30)
    inverse = np.float32(1 / _LEVEL) / (deviation * gain)
    for j in range(0, bits, STRIP):
        levels = lanes.to_ints(lanes.lesser(lanes.greater(load_strip(values + j) * inverse + 7.5, 0.0), 15.0))
        planes = as_shorts(query + _PLANES) + (8 * (j >> 5) + (j >> 4 & 1))
        planes[0], planes[2], planes[4], planes[6] = (
            levels << 31 < 0,
            levels << 30 < 0,
            levels << 29 < 0,
            levels << 28 < 0,
        )
    query[ERROR], query[_STEP], query[_SQUARE] = 0, np.float32(2 * _LEVEL) * deviation, square
    query[_MIDDLE] = 7.5 * bits + _BENEFIT * 0.6 / _LEVEL * np.sqrt(bits)


@helper(inline=True)
def _differing(stored: Any, plane: int) -> Any:
    return lanes.count_ones(stored ^ plane)


@helper
def guess(blocks: Pointer, count: int, width: int, query: Pointer, guesses: Pointer) -> None:
    words = _BITS + (_n_bits(width) >> 5)
    for first in range(0, count, BLOCK):
        block = blocks + first * words
        ones = twos = fours = eights = lanes.block_of(0)
        for word in range(_BITS, words):
            stored, planes = (
                load_block(as_ints(block) + word * BLOCK),
                as_ints(query) + (_PLANES + 4 * (word - _BITS)),
            )
            ones += _differing(stored, planes[0])
            twos += _differing(stored, planes[1])
            fours += _differing(stored, planes[2])
            eights += _differing(stored, planes[3])
        against = lanes.to_floats(ones + (twos << 1) + (fours << 2) + (eights << 3)) - query[_MIDDLE]
        squares = load_block(block + SIZES * BLOCK) + query[_SQUARE]  # the scale's bits barely change it
        scales = lanes.as_float_bits(load_block(as_ints(block) + SIZES * BLOCK) << 16)
        lanes.store(guesses + first, against * scales * query[_STEP] + squares)


@helper(inline=True)
def guess_error(square: float, width: int, query: Pointer) -> float:
    """The standard error of a guess for a point at this squared distance from the centre."""
    return np.float32(1.5) * np.sqrt(square / np.float32(_n_bits(width))) * np.sqrt(query[_SQUARE])


SIGNS = Codec(
    lambda width: _BITS + _n_bits.py_func(width) // 32,
    _encode,
    prepare,
    guess,
    None,
    measure_euclidean,
    bounded=False,
)
