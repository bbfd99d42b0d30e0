"""Kernels that measure how much of each record's fields is found in another record, in any of its fields."""

import numpy as np

from openknn.entities import typos
from openknn.entities.grams import JOINED, NUMBERS, TRIGRAMS, counter_of, find, gram_of, tabulate
from openknn.jit import helper

WHOLE = 16  # counts are kept in these parts of an entity

# What is summed for each field of each record: the number of its grams, their weight and the part that was
# found, the same two for words with digits, and the surprisal of all the words found and of the rarest.
GRAMS, WEIGHT, FOUND, NUMERIC, NUMERIC_FOUND, SURPRISAL, RAREST = range(7)

_NEAR_NUMBER = 0.5  # how far shared letter triples make up for a number that is not found
_LEAST_NUMBER = 25.0  # the weight of a number, however common; 64GB against 256GB is still a conflict
_START, _STOP, _LETTERS = range(3)  # columns of the words that may be misspelt
_NO_LACK = (0.0, 0.0, 0)
_NO_WORDS = (0, 0, 0, 0.0, 0.0, _NO_LACK, _NO_LACK)


@helper(inline=True)
def weight_of(count: int, entities: int) -> np.float32:
    """The squared surprisal of a gram that `count` of the `entities` have in some field.

    A shared gram has been seen twice, so a misspelling, seen once, must not outweigh it.
    """
    ratio = np.float32(entities + 4 * WHOLE) / np.float32(max(count, 2 * WHOLE))
    surprisal = np.log(max(ratio, np.float32(1.05)))
    return surprisal * surprisal


@helper(allocates=True)
def prepare(grams: np.ndarray, counts: np.ndarray, entities: int, fields: int) -> tuple:
    """What `measure` needs of the record that it compares with many others."""
    table = tabulate(grams)
    rows = np.empty(len(grams), np.int32)
    weights = np.empty(len(grams), np.float32)
    for place in range(len(grams)):
        rows[place] = find(table, gram_of(grams[place]))
        weights[place] = weight_of(counts[counter_of(grams[place])], entities)
    words, shares = np.empty((2, typos.MOST_WORDS, 3), np.int64), np.empty((2, typos.MOST_WORDS, 2))
    room = words, shares, np.empty((3, typos.LONGEST + 1), np.int64)
    return grams, table, rows, weights, room, np.empty((fields, 2, RAREST + 1), np.float32)


@helper
def measure(query: tuple, other: np.ndarray, counts: np.ndarray, entities: int) -> None:
    """Fill the last array of `query` with the sums of each field, for the query and for the other record."""
    grams, table, rows, weights, room, sums = query
    for field in range(len(sums)):
        for column in range(RAREST + 1):
            sums[field, 0, column] = sums[field, 1, column] = 0
    ours = theirs = _NO_WORDS
    for place in range(len(other)):
        row = find(table, gram_of(other[place]))
        table[row, 1] = 1
        weight = weight_of(counts[counter_of(other[place])], entities)
        theirs = _tally(theirs, other[place], place, weight, table[row, 0] != 0, 1, room, sums)
    for place in range(len(grams)):
        ours = _tally(ours, grams[place], place, weights[place], table[rows[place], 1] != 0, 0, room, sums)
    _forgive(grams, ours[0], other, theirs[0], room, sums)
    for row in rows:
        table[row, 1] = 0


@helper(inline=True)
def _tally(
    state: tuple, item: int, place: int, weight: float, found: bool, side: int, room: tuple, sums: np.ndarray
) -> tuple:
    """Add a gram to its word, and a finished word to its field's sums. Note each that may be misspelt.

    `state` is the number of words noted; the present word's start, letters, weight and weight found; and for
    the last two words, the weight that they lack, that which they lack as numbers, and 1 if they were noted.
    """
    noted, start, letters, whole, shared, before, last = state
    field = item & 255
    if item & JOINED:
        if found:
            for lacking, lacking_as_number, was_noted in (before, last):
                sums[field, side, FOUND] += lacking
                sums[field, side, NUMERIC_FOUND] += lacking_as_number
                noted -= was_noted
            last = _NO_LACK
        return noted, place + 1, 0, 0.0, 0.0, before, last
    whole += weight
    shared += weight * np.float32(found)
    if item >> 8 < TRIGRAMS:
        return noted, start, letters | typos.letters_of(item), whole, shared, before, last
    if found:
        shared = whole
        sums[field, side, SURPRISAL] += np.sqrt(weight)
        sums[field, side, RAREST] = max(sums[field, side, RAREST], np.sqrt(weight))
    sums[field, side, GRAMS] += place + 1 - start
    sums[field, side, WEIGHT] += whole
    sums[field, side, FOUND] += shared
    lacking_as_number, was_noted = 0.0, 0
    is_spelt = typos.SHORTEST <= place - start <= typos.LONGEST
    if item >> 8 >= NUMBERS:
        numeric = max(whole, _LEAST_NUMBER)
        lacking_as_number = 0.0 if found else numeric - _NEAR_NUMBER * shared
        sums[field, side, NUMERIC] += numeric
        sums[field, side, NUMERIC_FOUND] += numeric - lacking_as_number
    elif not found and shared and is_spelt and noted < typos.MOST_WORDS:
        words, shares, _ = room
        words[side, noted, _START], words[side, noted, _STOP] = start, place
        words[side, noted, _LETTERS] = letters
        shares[side, noted, 0], shares[side, noted, 1] = whole - shared, 0
        was_noted = 1
    return noted + was_noted, place + 1, 0, 0.0, 0.0, last, (whole - shared, lacking_as_number, was_noted)


@helper(inline=True)
def _forgive(
    grams: np.ndarray, ours: int, other: np.ndarray, theirs: int, room: tuple, sums: np.ndarray
) -> None:
    """Count most of a noted word as found if the other record has it with a slip or two."""
    words, shares, rows = room
    for i in range(ours):
        for j in range(theirs):
            if typos.may_be_typo(words[0, i, _LETTERS], words[1, j, _LETTERS]):
                first = grams[words[0, i, _START] : words[0, i, _STOP]]
                second = other[words[1, j, _START] : words[1, j, _STOP]]
                share = typos.forgiveness(first, second, rows)
                for side, word, gram in ((0, i, first[0]), (1, j, second[0])):
                    more = max(share - shares[side, word, 1], 0.0)
                    sums[gram & 255, side, FOUND] += more * shares[side, word, 0]
                    shares[side, word, 1] += more
