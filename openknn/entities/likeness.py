"""Kernels that say how alike two records are."""

import numpy as np

from openknn.entities import typos
from openknn.entities.grams import TRIGRAMS, find, tabulate
from openknn.jit import helper

LEAST_TRUST = 0.05  # in a field, unless it looks like an id

_LEAST_CLASH = 3  # a trusted field that differs weighs at least as much as this many rare grams
_ONE_SIDED = np.float32(0.5)  # a field that one record lacks counts half against the match
_START, _STOP, _LETTERS = range(3)  # columns of the unmatched words


@helper(inline=True)
def _weight(count: int, founders: int) -> np.float32:
    """The squared inverse frequency of a gram that `count` of `founders` entities have.

    A shared gram has been seen twice, so a misspelling, seen once, must not outweigh it.
    """
    rarity = np.log(max(np.float32(founders + 4) / np.float32(max(count, 2)), np.float32(1.05)))
    return rarity * rarity


@helper(allocates=True)
def prepare(grams: np.ndarray, counts: np.ndarray, founders: int, fields: int) -> tuple:
    """What `likeness` needs of the record that it compares with many others."""
    table = tabulate(grams)
    rows = np.empty(len(grams), np.int32)
    weights = np.empty(len(grams), np.float32)
    for place in range(len(grams)):
        rows[place] = find(table, grams[place] >> 8)
        weights[place] = _weight(counts[grams[place] >> 8], founders)
    words, shares = np.empty((2, typos.MOST_WORDS, 3), np.int64), np.empty((2, typos.MOST_WORDS, 2))
    room = words, shares, np.empty((3, typos.LONGEST + 1), np.int64)
    return grams, table, rows, weights, room, np.empty((fields, 4), np.float32)


@helper
def likeness(query: tuple, other: np.ndarray, counts: np.ndarray, founders: int, trust: np.ndarray) -> float:
    """The geometric mean of how much of each record is found in the other, in any of its fields.

    For one field without typos this is the TF-IDF cosine. Afterwards the last array of `query` holds, for
    each field, the query's weight, the part of it that was found, and the same two for the other record.
    """
    grams, table, rows, weights, room, sums = query
    for field in range(len(sums)):
        sums[field, 0] = sums[field, 1] = sums[field, 2] = sums[field, 3] = 0
    ours = theirs = (0, 0, 0, 0.0, False)
    for place in range(len(other)):
        gram = other[place]
        row = find(table, gram >> 8)
        table[row, 1] = 1
        theirs = _tally(
            theirs, gram, place, _weight(counts[gram >> 8], founders), table[row, 0] != 0, 1, room, sums
        )
    for place in range(len(grams)):
        ours = _tally(ours, grams[place], place, weights[place], table[rows[place], 1] != 0, 0, room, sums)
    _forgive(grams, ours[0], other, theirs[0], room, sums)
    for row in rows:
        table[row, 1] = 0
    least = _LEAST_CLASH * _weight(0, founders)
    return np.sqrt(_share_found(sums, 0, trust, least) * _share_found(sums, 2, trust, least))


@helper(inline=True)
def _tally(
    word: tuple, gram: int, place: int, weight: float, found: bool, side: int, room: tuple, sums: np.ndarray
) -> tuple:
    """Add a gram to its field's sums and to `word`, and note each word that is only partly found.

    `word` is the number noted so far, and the present one's start, letters, lacking weight and any find.
    """
    noted, start, letters, lacking, begun = word
    sums[gram & 255, 2 * side] += weight
    sums[gram & 255, 2 * side + 1] += weight * np.float32(found)
    lacking += weight * np.float32(not found)
    if gram >> 8 < TRIGRAMS:
        return noted, start, letters | typos.letters_of(gram), lacking, begun | found
    # A number that differs in one digit is another number.
    spelt = letters >> 32 == 0 and typos.SHORTEST <= place - start <= typos.LONGEST
    if not found and begun and spelt and noted < typos.MOST_WORDS:
        words, shares, _ = room
        words[side, noted, _START], words[side, noted, _STOP] = start, place
        words[side, noted, _LETTERS] = letters
        shares[side, noted, 0], shares[side, noted, 1] = lacking, 0
        noted += 1
    return noted, place + 1, 0, 0.0, False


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
                    sums[gram & 255, 2 * side + 1] += more * shares[side, word, 0]
                    shares[side, word, 1] += more


@helper(inline=True)
def _share_found(sums: np.ndarray, side: int, trust: np.ndarray, least: float) -> float:
    found = lacking = 0.0
    for field in range(len(sums)):
        weight = sums[field, side]
        if weight > 0:
            share, in_both = sums[field, side + 1] / weight, sums[field, 2 - side] > 0
            factor = trust[field] * (1 if in_both else _ONE_SIDED)
            # Ids differ between true duplicates, but a long one that is the same is no accident.
            if trust[field] < LEAST_TRUST and share == 1 and weight == sums[field, 2 - side] > 1.5 * least:
                factor = 1
            found += factor * _say(weight) * share
            # Sharing a common value, such as a year, proves little. Differing on it is telling, if the
            # field is one on which matches seldom differ.
            lacking += factor * _say(max(weight, in_both * least * trust[field] ** 4)) * (1 - share)
    return found / (found + lacking) if found else 0.0


@helper(inline=True)
def _say(weight: float) -> float:
    """The power 3/4, so that a long field does not drown the rest."""
    return np.sqrt(weight * np.sqrt(weight))
