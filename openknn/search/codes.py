"""For each distance: how points are coded, how distances are guessed from codes, and the true distance.

A code is a row of 4-byte words. A block holds the codes of `BLOCK` points word by word, so that one load
gives the same word of them all. Word 0 of a code, and of a prepared query, is its error: a guess is
never further from the true distance than the sum of the two errors. Guesses are written less the code's
error, so that one comparison with a query's limit and error rules a point out.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from openknn.jit import helper
from openknn.search import lanes
from openknn.search.lanes import BLOCK, STRIP, load_block, load_rest, load_strip
from openknn.search.native import Floats, FunctionType, Pointer, as_bytes, as_ints
from openknn.search.processor import BYTE_BIAS, QUERY_LEVELS, ROOT_ERROR

ERROR, NORM, VALUES = range(3)  # the words of a code; its values take all the rest
STEP = NORM  # a Manhattan code's spacing; a Euclidean one keeps it in the low half of its error
OFFSET, SCALE = -1, -2  # a prepared Euclidean query has two more words, in front

_LOW_HALF = 0xFFFF

ENCODE = FunctionType(types.void, Floats, Floats, types.int64, Floats)  # point, centre, width, code
GUESS = FunctionType(types.void, Floats, types.int64, types.int64, Floats, Floats)  # see `_guess_euclidean`
MEASURE = FunctionType(types.float32, Floats, Floats, types.int64)  # point, point, width

NARROW = 12  # up to this width, a distance is summed value by value, which is quicker than by strips
NO_ERRORS = np.zeros(BLOCK, np.float32)
UNDERFLOW = np.float32(1e-18)  # below this, float32 cannot hold a distance's square


class Codec(NamedTuple):
    """The helpers behind one distance, which kernels call through pointers."""

    words: Callable[[int], int]  # the length of a code, given the width
    encode: Any  # codes a stored point
    prepare: Any  # codes a query
    guess: Any  # guesses one query's distances to a run of points
    guess_four: Any  # the same for four queries, or None if that would gain little
    measure: Any  # the true distance, or None if guesses have no error
    bounded: bool = True  # if not, codes have no error word and guesses are taken as they are


@helper(inline=True)
def query_words(width: int) -> int:
    """Words to set aside for a code or a prepared query, with room to rotate a vector behind it."""
    return (9 * width // 4 + 24 * STRIP) & -STRIP


@helper(strict=True, inline=True)
def _step(point: Pointer, centre: Pointer, width: int, levels: float) -> float:
    """The spacing of a grid with `levels` steps from the centre to the point's furthest value."""
    top = lanes.strip_of(1e-30)
    for j in range(0, width, STRIP):
        top = lanes.greater(
            lanes.magnitude(load_rest(point + j, width - j) - load_rest(centre + j, width - j)), top
        )
    return lanes.greatest(top) / levels


# Euclidean distance: both sides are rounded to bytes, and |q - x| is within e_q + e_x of |q' - x'|.


@helper(strict=True, inline=True)
def add_error(code: Pointer, error: float) -> None:
    """Widen a Euclidean code's error, and keep the step that lies in its low half."""
    step = as_ints(code)[ERROR] & _LOW_HALF
    code[ERROR] += error
    as_ints(code)[ERROR] = (as_ints(code)[ERROR] + _LOW_HALF & ~_LOW_HALF) | step


@helper(strict=True)
def _round_to_bytes(
    point: Pointer, centre: Pointer, width: int, code: Pointer, levels: float, bias: int
) -> int:
    code[ERROR] = _step(point, centre, width, levels)
    half = as_ints(code)[ERROR] + _LOW_HALF >> 16  # rounded up to the 16 bits of a bfloat16
    as_ints(code)[ERROR] = half << 16
    step = code[ERROR]
    inverse = np.float32(1) / step
    errors, squares, sums = lanes.strip_of(0.0), lanes.strip_of(0), lanes.strip_of(0)
    for j in range(0, width, STRIP):
        scaled = (load_rest(point + j, width - j) - load_rest(centre + j, width - j)) * inverse
        rounded = lanes.to_ints(scaled)
        lanes.store_bytes(as_bytes(code + VALUES) + j, rounded + bias)
        lost = scaled - lanes.to_floats(rounded)
        errors = lanes.multiply_add(lost, lost, errors)
        squares += rounded * rounded
        sums += rounded
    square = np.float32(lanes.total(squares))
    # Float32 rounding moves a guess by under 5.5e-4 (|q'| + |x'|), and the rough root by under 4e-4 of it.
    code[ERROR] = step * (np.sqrt(lanes.total(errors)) + np.float32(1e-3) * np.sqrt(square)) + UNDERFLOW
    as_ints(code)[ERROR] = (as_ints(code)[ERROR] + _LOW_HALF & ~_LOW_HALF) | half
    code[NORM] = square * step * step
    return lanes.total(sums)


@helper
def _encode_euclidean(point: Pointer, centre: Pointer, width: int, code: Pointer) -> None:
    _round_to_bytes(point, centre, width, code, np.float32(127), np.int64(BYTE_BIAS))


@helper
def _prepare_euclidean(point: Pointer, centre: Pointer, width: int, query: Pointer) -> None:
    # Stored bytes are `BYTE_BIAS` too high; a dot product that starts from this offset undoes that.
    total = _round_to_bytes(point, centre, width, query, np.float32(QUERY_LEVELS), np.int64(0))
    as_ints(query)[OFFSET] = -BYTE_BIAS * total
    query[SCALE] = np.float32(-2) * np.int32(as_ints(query)[ERROR] << 16).view(np.float32)


@helper(strict=True, inline=True)
def sharpen(query: Pointer, width: int, distance: float, radius: float) -> None:
    """Narrow the error of a query that lies at `distance` from a centre, far from the points around it.

    With its true length, the query's rounding enters a square only through its product with a point's code.
    """
    radius *= np.float32(1.001) + np.sqrt(np.float32(width)) * np.float32(1 / 250)  # of the rounded points
    doubt = np.float32(2) * query[ERROR] * radius
    least = (distance - radius) * (distance - radius) - doubt  # of the squares, guessed or true
    rounding = (distance + radius) * (np.float32(ROOT_ERROR + 3e-6) + np.float32(width) * np.float32(2e-8))
    error = doubt / (np.float32(2) * np.sqrt(least)) + rounding + UNDERFLOW
    if distance > np.float32(4) * radius and error < query[ERROR]:
        query[ERROR], query[NORM] = error, distance * distance


@helper(inline=True)
def guesses_from(products: Any, errors: Any, norms: Any, query: Pointer) -> Any:
    """Guesses from lanes of dot products, and of the codes' first two words, the first as integers."""
    steps = lanes.as_float_bits(errors << 16)
    squares = lanes.multiply_add(lanes.to_floats(products) * steps, query[SCALE], norms + query[NORM])
    return lanes.rough_root(lanes.greater(squares, 1e-37)) - lanes.as_float_bits(errors)


@helper(inline=True)
def _store_euclidean(products: Any, block: Pointer, query: Pointer, guesses: Pointer) -> None:
    errors, norms = load_block(as_ints(block)), load_block(block + NORM * BLOCK)
    lanes.store(guesses, guesses_from(products, errors, norms, query))


@helper
def _guess_euclidean(blocks: Pointer, count: int, width: int, query: Pointer, guesses: Pointer) -> None:
    """Guess the distance from a prepared query to each of the first `count` points in `blocks`."""
    words, values = VALUES + (width + 3 >> 2), as_ints(query)
    for first in range(0, count, BLOCK):
        block = blocks + first * words
        products = lanes.block_of(values[OFFSET])
        for word in range(VALUES, words):
            products = lanes.add_byte_products(
                products, load_block(as_ints(block) + word * BLOCK), values[word]
            )
        _store_euclidean(products, block, query, guesses + first)


@helper
def _guess_four_euclidean(blocks: Pointer, count: int, width: int, query: Pointer, guesses: Pointer) -> None:
    """The queries lie `query_words` apart, and their guesses `count` apart, rounded up to whole blocks."""
    words, values, pitch = VALUES + (width + 3 >> 2), as_ints(query), query_words(width)
    span = (count + BLOCK - 1) & -BLOCK
    for first in range(0, count, BLOCK):
        block = blocks + first * words
        a, b = lanes.block_of(values[OFFSET]), lanes.block_of(values[OFFSET + pitch])
        c, d = lanes.block_of(values[OFFSET + 2 * pitch]), lanes.block_of(values[OFFSET + 3 * pitch])
        for word in range(VALUES, words):
            stored = load_block(as_ints(block) + word * BLOCK)
            a = lanes.add_byte_products(a, stored, values[word])
            b = lanes.add_byte_products(b, stored, values[word + pitch])
            c = lanes.add_byte_products(c, stored, values[word + 2 * pitch])
            d = lanes.add_byte_products(d, stored, values[word + 3 * pitch])
        _store_euclidean(a, block, query, guesses + first)
        _store_euclidean(b, block, query + pitch, guesses + (first + span))
        _store_euclidean(c, block, query + 2 * pitch, guesses + (first + 2 * span))
        _store_euclidean(d, block, query + 3 * pitch, guesses + (first + 3 * span))


@helper(strict=True)
def measure_euclidean(a: Pointer, b: Pointer, width: int) -> float:
    square = np.float32(0)
    if width <= NARROW:
        for j in range(width):
            square += (a[j] - b[j]) * (a[j] - b[j])
    else:
        whole = width - 1 & -STRIP
        gaps = load_rest(a + whole, width - whole) - load_rest(b + whole, width - whole)
        squares = gaps * gaps
        for j in range(0, whole, STRIP):
            gaps = load_strip(a + j) - load_strip(b + j)
            squares += gaps * gaps
        square = lanes.total(squares)
    if square > np.float32(1e-28):
        return np.sqrt(square)
    squares = lanes.strip_of(0.0)  # the squares may have underflowed: magnify the gaps and sum again
    for j in range(0, width, STRIP):
        gaps = (load_rest(a + j, width - j) - load_rest(b + j, width - j)) * 2.0**90
        squares += gaps * gaps
    return np.sqrt(lanes.total(squares)) * np.float32(2.0**-90)


# Manhattan distance: stored points are rounded to bytes, and the query keeps its floats.


@helper(strict=True, inline=True)
def _summing_error(sizes: Any, width: int) -> float:
    return lanes.total(sizes) * np.float32(width + 8) * np.float32(1.2e-7) + UNDERFLOW


@helper(strict=True)
def _encode_manhattan(point: Pointer, centre: Pointer, width: int, code: Pointer) -> None:
    step = _step(point, centre, width, np.float32(127))
    errors, sizes = lanes.strip_of(0.0), lanes.strip_of(0.0)
    for j in range(0, width, STRIP):
        gaps = load_rest(point + j, width - j) - load_rest(centre + j, width - j)
        rounded = lanes.to_ints(gaps * (np.float32(1) / step))
        lanes.store_bytes(as_bytes(code + VALUES) + j, rounded)
        errors += lanes.magnitude(gaps - lanes.to_floats(rounded) * step)
        sizes += lanes.magnitude(gaps)
    code[ERROR], code[STEP] = lanes.total(errors) + _summing_error(sizes + errors, width), step


@helper(strict=True)
def _prepare_manhattan(point: Pointer, centre: Pointer, width: int, query: Pointer) -> None:
    sizes = lanes.strip_of(0.0)
    for j in range(0, width, STRIP):
        negated = load_rest(centre + j, width - j) - load_rest(point + j, width - j)
        lanes.store(query + (VALUES + j), negated)
        sizes += lanes.magnitude(negated)
    query[ERROR] = _summing_error(sizes, width)


@helper(inline=True)
def _gap(top_bytes: Any, scales: Any, negated: float) -> Any:
    return lanes.magnitude(lanes.multiply_add(lanes.to_floats(top_bytes >> 24), scales, negated))


@helper
def _guess_manhattan(blocks: Pointer, count: int, width: int, query: Pointer, guesses: Pointer) -> None:
    words = VALUES + (width + 3 >> 2)
    for first in range(0, count, BLOCK):
        block = blocks + first * words
        scales, sums = load_block(block + STEP * BLOCK), lanes.block_of(0.0)
        for word in range(VALUES, words):
            stored, values = load_block(as_ints(block) + word * BLOCK), query + (4 * word - 3 * VALUES)
            sums += _gap(stored << 24, scales, values[0]) + _gap(stored << 16, scales, values[1])
            sums += _gap(stored << 8, scales, values[2]) + _gap(stored, scales, values[3])
        lanes.store(guesses + first, sums - load_block(block))


@helper(strict=True)
def measure_manhattan(a: Pointer, b: Pointer, width: int) -> float:
    if width <= NARROW:
        distance: Any = np.float32(0)
        for j in range(width):
            distance += abs(a[j] - b[j])
        return distance
    sums = lanes.strip_of(0.0)
    for j in range(0, width, STRIP):
        sums += lanes.magnitude(load_rest(a + j, width - j) - load_rest(b + j, width - j))
    return lanes.total(sums)


# Hamming and Jaccard distance: a bit says whether a feature is present, so guesses have no error.


@helper(inline=True)
def _present(point: Pointer, count: int) -> int:
    return lanes.strip_of(0.0) < lanes.magnitude(load_rest(point, count))


@helper
def _encode_bits(point: Pointer, centre: Pointer, width: int, code: Pointer) -> None:
    present = 0
    for j in range(0, width, 2 * STRIP):
        bits = _present(point + j, width - j) | _present(point + (j + STRIP), width - j - STRIP) << STRIP
        as_ints(code)[VALUES + (j >> 5)] = bits
        present += lanes.count_lanes(bits)
    code[ERROR], code[NORM] = 0, present


@helper(inline=True)
def _compare_bits(blocks: Pointer, first: int, width: int, query: Pointer) -> tuple[Any, Any]:
    """For one block, how many features just one side has, and how many either has."""
    words = VALUES + (width + 31 >> 5)
    block, counts = blocks + first * words, lanes.block_of(0)
    for word in range(VALUES, words):
        counts += lanes.count_ones(load_block(as_ints(block) + word * BLOCK) & as_ints(query)[word])
    shared = lanes.to_floats(counts)
    either = load_block(block + NORM * BLOCK) + query[NORM] - shared
    return either - shared, either


@helper
def _guess_hamming(blocks: Pointer, count: int, width: int, query: Pointer, guesses: Pointer) -> None:
    for first in range(0, count, BLOCK):
        lanes.store(guesses + first, _compare_bits(blocks, first, width, query)[0])


@helper(strict=True)
def _guess_jaccard(blocks: Pointer, count: int, width: int, query: Pointer, guesses: Pointer) -> None:
    for first in range(0, count, BLOCK):
        differing, either = _compare_bits(blocks, first, width, query)
        lanes.store(guesses + first, differing / lanes.greater(either, 1.0))


def _byte_words(width: int) -> int:
    return VALUES + -(-width // 4)


def _bit_words(width: int) -> int:
    return VALUES + -(-width // 32)


EUCLIDEAN = Codec(
    _byte_words,
    _encode_euclidean,
    _prepare_euclidean,
    _guess_euclidean,
    _guess_four_euclidean,
    measure_euclidean,
)
CODECS = {
    "euclidean": EUCLIDEAN,
    "manhattan": Codec(
        _byte_words, _encode_manhattan, _prepare_manhattan, _guess_manhattan, None, measure_manhattan
    ),
    "hamming": Codec(_bit_words, _encode_bits, _encode_bits, _guess_hamming, None, None),
    "jaccard": Codec(_bit_words, _encode_bits, _encode_bits, _guess_jaccard, None, None),
}
