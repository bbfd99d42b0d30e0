"""Guesses from Euclidean codes that lie as rows, each in one piece, so that a few can be picked out."""

from openknn.jit import helper
from openknn.search import lanes
from openknn.search.codes import ERROR, NORM, OFFSET, VALUES, guesses_from
from openknn.search.lanes import STRIP, add_byte_products, add_pairs, load_strip
from openknn.search.native import Pointer, as_floats, as_ints, on_stack, prefetch

MOST = 512  # rows in one call

_AHEAD = 8  # rows that prefetching runs ahead
_NORMS_BYTES, _SUMS_BYTES = 4 * MOST, 16 * MOST


@helper(inline=True)
def _four(rows: Pointer, words: int, slots: Pointer, first: int, last: int) -> tuple:
    """Four rows from `first` on. The `last` stands in for those behind it."""
    return (
        rows + slots[min(first, last)] * words,
        rows + slots[min(first + 1, last)] * words,
        rows + slots[min(first + 2, last)] * words,
        rows + slots[min(first + 3, last)] * words,
    )


@helper(inline=True)
def _prefetch(four: tuple, word: int) -> None:
    prefetch(four[0] + word)
    prefetch(four[1] + word)
    prefetch(four[2] + word)
    prefetch(four[3] + word)


@helper
def guess(
    rows: Pointer, words: int, slots: Pointer, count: int, query: Pointer, guesses: Pointer, errors: Pointer
) -> None:
    """Guess for the rows in some slots, and list their errors. The query must end in a strip of zeros."""
    norms, sums = as_floats(on_stack(_NORMS_BYTES)), as_ints(on_stack(_SUMS_BYTES))
    for i in range(0, _AHEAD, 4):
        for word in range(0, words, STRIP):
            _prefetch(_four(rows, words, slots, i, count - 1), word)
    for i in range(0, count, 4):
        w, x, y, z = _four(rows, words, slots, i, count - 1)
        ahead = _four(rows, words, slots, i + _AHEAD, count - 1)
        _prefetch(ahead, words - 1)
        a = b = c = d = lanes.strip_of(0)
        for word in range(VALUES, words, STRIP):
            _prefetch(ahead, word - VALUES)
            values = load_strip(as_ints(query) + word)
            a = add_byte_products(a, load_strip(as_ints(w) + word), values)
            b = add_byte_products(b, load_strip(as_ints(x) + word), values)
            c = add_byte_products(c, load_strip(as_ints(y) + word), values)
            d = add_byte_products(d, load_strip(as_ints(z) + word), values)
        lanes.store(sums + 4 * i, add_pairs(add_pairs(a, b), add_pairs(c, d)))  # four sums for each row
        errors[i], errors[i + 1], errors[i + 2], errors[i + 3] = w[ERROR], x[ERROR], y[ERROR], z[ERROR]
        norms[i], norms[i + 1], norms[i + 2], norms[i + 3] = w[NORM], x[NORM], y[NORM], z[NORM]
    for i in range(0, count, STRIP):
        first, second = sums + 4 * i, sums + (4 * i + 2 * STRIP)
        products = add_pairs(
            add_pairs(load_strip(first), load_strip(first + STRIP)),
            add_pairs(load_strip(second), load_strip(second + STRIP)),
        )
        products += as_ints(query)[OFFSET]
        found = guesses_from(products, load_strip(as_ints(errors) + i), load_strip(norms + i), query)
        lanes.store(guesses + i, found)
