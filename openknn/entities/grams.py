"""Kernels that cut a text into grams and keys, and say how alike two records are.

Grams are what is compared: each word, and each run of three letters in a word with a space at both ends.
Keys are what is looked up: they are fewer and rarer, so that a few short lists hold the likely matches.
"""

import numpy as np

from openknn.jit import helper, kernel

TRIGRAMS = 1 << 18
WORDS = 1 << 20  # words share this many counters, by their hash
GRAMS = TRIGRAMS + WORDS

_SPACE, _FIELD_END = 32, 31
_LEAST_CLASH = 3  # a trusted field that differs weighs at least as much as this many rare grams
_ONE_SIDED = np.float32(0.5)  # a field that one record lacks counts half against the match


@helper(inline=True)
def _mix(value: int) -> int:
    """31 well-stirred bits."""
    stirred = np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)
    stirred = (stirred ^ (stirred >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(stirred >> np.uint64(33))  # type: ignore[return-value]


@helper(allocates=True)
def new_table(items: int) -> np.ndarray:
    """A roomy hash table of (key, value) rows. Zero marks a free row, so keys are above zero."""
    size = 64
    while size < 4 * items:
        size *= 2
    return np.zeros((size, 2), np.int32)


@helper(inline=True)
def find(table: np.ndarray, key: int) -> int:
    """The row of a hash table that holds `key`, or the free row where it belongs."""
    mask = len(table) - 1
    row = (key * 0x9E3779B1 >> 29) & mask
    while table[row, 0] != key and table[row, 0] != 0:
        row = (row + 1) & mask
    return row


@helper(inline=True)
def _byte_at(text: np.ndarray, place: int) -> int:
    """A byte of `text`, or the space that ends its last word."""
    return np.int64(text[place]) if place < len(text) else _SPACE  # type: ignore[return-value]


@helper(inline=True)
def _keep(items: np.ndarray, count: int, item: int, seen: np.ndarray) -> int:
    """Append `item` unless it has been seen, and return the new count."""
    row = find(seen, item)
    items[count] = item
    count += seen[row, 0] == 0
    seen[row, 0] = item
    return count


@kernel
def cut_grams(text: np.ndarray) -> np.ndarray:
    """Each field's distinct grams in the order of the fields, as gram << 8 | field."""
    grams = np.empty(2 * len(text) + 2, np.int32)
    seen = new_table(len(text))
    count = field = length = word = 0
    window = _SPACE
    for place in range(len(text) + 1):
        byte = _byte_at(text, place)
        letter = byte > _SPACE
        # Six bits tell the 26 letters, the ten digits and the space apart.
        window = (window << 6 | ((byte & 31 if byte > 96 else byte & 63) if letter else _SPACE)) % TRIGRAMS
        if length:
            count = _keep(grams, count, max(window, 1) << 8 | field, seen)
        if letter:
            word, length = word * 257 + byte, length + 1
        elif length:
            count = _keep(grams, count, (TRIGRAMS + _mix(word) % WORDS) << 8 | field, seen)
            word = length = 0
        field += byte == _FIELD_END
    return grams[:count]


@kernel
def cut_keys(text: np.ndarray) -> np.ndarray:
    """A text's distinct keys, whatever their fields.

    They are its words, its pairs of neighbouring words in either order, all its words together and, so
    that a misspelt word is still found, each word's two ends and a third of its runs of five letters.
    """
    keys = np.empty(2 * len(text) + 4, np.int32)
    seen = new_table(len(text))
    count = length = word = window = previous = whole = 0
    for place in range(len(text) + 1):
        byte = _byte_at(text, place)
        if byte > _SPACE:
            word, length = word * 257 + byte, length + 1
            window = (window << 8 | byte) & 0xFF_FFFF_FFFF
            if length == 4 or (length > 4 and _mix(window) % 3 == 0):
                count = _keep(keys, count, _mix(word if length == 4 else window) | 1, seen)
        elif length:
            stirred = _mix(word)
            count = _keep(keys, count, stirred | 1, seen)
            if length > 4:
                count = _keep(keys, count, _mix(~(window & 0xFFFF_FFFF)) | 1, seen)
            if previous:
                count = _keep(keys, count, _mix(previous + stirred) | 1, seen)
            previous, whole = stirred, whole + stirred
            length = word = window = 0
    if whole:
        count = _keep(keys, count, _mix(whole) | 1, seen)
    return keys[:count]


@helper(allocates=True)
def tabulate(grams: np.ndarray) -> np.ndarray:
    """A hash table of a record's grams, whatever their fields."""
    table = new_table(len(grams))
    for gram in grams:
        table[find(table, gram >> 8), 0] = gram >> 8
    return table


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
    return grams, table, rows, weights, np.empty((fields, 4), np.float32)


@helper
def likeness(query: tuple, other: np.ndarray, counts: np.ndarray, founders: int, trust: np.ndarray) -> float:
    """The geometric mean of how much of each record is found in the other, in any of its fields.

    For records of one field this is the TF-IDF cosine. Afterwards the last array of `query` holds, for
    each field, the query's weight, the part of it that was found, and the same two for the other record.
    """
    grams, table, rows, weights, sums = query
    for field in range(len(sums)):
        sums[field, 0] = sums[field, 1] = sums[field, 2] = sums[field, 3] = 0
    for gram in other:
        row = find(table, gram >> 8)
        weight = _weight(counts[gram >> 8], founders)
        table[row, 1] = 1
        sums[gram & 255, 2] += weight
        sums[gram & 255, 3] += weight * np.float32(table[row, 0] != 0)
    for place in range(len(grams)):
        sums[grams[place] & 255, 0] += weights[place]
        sums[grams[place] & 255, 1] += weights[place] * np.float32(table[rows[place], 1])
    for row in rows:
        table[row, 1] = 0
    least = _LEAST_CLASH * _weight(0, founders)
    return np.sqrt(_share_found(sums, 0, trust, least) * _share_found(sums, 2, trust, least))


@helper(inline=True)
def _share_found(sums: np.ndarray, side: int, trust: np.ndarray, least: float) -> float:
    found = lacking = 0.0
    for field in range(len(sums)):
        weight = sums[field, side]
        if weight > 0:
            share, in_both = sums[field, side + 1] / weight, sums[field, 2 - side] > 0
            factor = trust[field] * (1 if in_both else _ONE_SIDED)
            found += factor * _say(weight) * share
            # Sharing a common value, such as a year, proves little. Differing on it is telling, if the
            # field is one on which matches seldom differ.
            lacking += factor * _say(max(weight, in_both * least * trust[field] ** 4)) * (1 - share)
    return found / (found + lacking) if found else 0.0


@helper(inline=True)
def _say(weight: float) -> float:
    """The power 3/4, so that a long field does not drown the rest."""
    return np.sqrt(weight * np.sqrt(weight))
