"""Kernels that cut a text into grams and keys.

Grams are what is compared: each word, and each run of three letters in a word with a space at both ends.
Keys are what is looked up: they are fewer and rarer, so that a few short lists hold the likely matches.
"""

import numpy as np

from openknn.jit import helper, kernel

TRIGRAMS = 1 << 18
WORDS = 1 << 20  # words share this many counters, by their hash, and so do words with digits
NUMBERS = TRIGRAMS + WORDS  # the first gram of a word with digits
COUNTERS = 1 << 22
_STRIDE = 1_602_083  # COUNTERS over the golden ratio squared, which spreads any number of fields evenly
JOINED = 1 << 30  # marks two neighbouring words read as one, which the other record may write as one

_SPACE, _FIELD_END, _PIECES, _POINT, _COMMA, _ZERO, _NINE = b" \x1f\x1d.,09"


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
def gram_of(item: int) -> int:
    return (item & ~JOINED) >> 8


@helper(inline=True)
def counter_of(item: int) -> int:
    """Where a gram of a field is counted. Each field's counters start at another place."""
    return (gram_of(item) + (item & 255) * _STRIDE) % COUNTERS


@helper(inline=True)
def _byte_at(text: np.ndarray, place: int) -> int:
    """A byte of `text`, or a space for a comma and after the last word."""
    return np.int64(text[place]) if place < len(text) and text[place] != _COMMA else _SPACE  # type: ignore[return-value]


@helper(inline=True)
def _keep(items: np.ndarray, count: int, item: int, seen: np.ndarray) -> int:
    """Append `item` unless it has been seen, and return the new count."""
    row = find(seen, item)
    items[count] = item
    count += seen[row, 0] == 0
    seen[row, 0] = item
    return count


@helper(inline=True)
def _word_gram(word: int, has_digits: bool) -> int:
    return (NUMBERS if has_digits else TRIGRAMS) + _mix(word) % WORDS


@kernel
def cut_grams(text: np.ndarray) -> np.ndarray:
    """Each field's distinct grams in the order of the fields, as gram << 8 | field.

    A word's triples come first, then the word, and then the word JOINED to the one before it.
    A piece of a word adds no triples, since the word has them already.
    """
    grams = np.empty(2 * len(text) + 2, np.int32)
    seen = new_table(len(text))
    count = field = length = word = joined = 0
    window = _SPACE
    digits = digits_before = is_piece = False
    for place in range(len(text) + 1):
        byte = _byte_at(text, place)
        if byte == _POINT:
            continue
        letter = byte > _SPACE
        # Six bits tell the 26 letters, the ten digits and the space apart.
        window = (window << 6 | ((byte & 31 if byte > 96 else byte & 63) if letter else _SPACE)) % TRIGRAMS
        if length and not is_piece:
            count = _keep(grams, count, max(window, 1) << 8 | field, seen)
        if letter:
            word, length = word * 257 + byte, length + 1
            joined = joined * 257 + byte if joined else 0
            digits |= _ZERO <= byte <= _NINE
        elif length:
            before, count = count, _keep(grams, count, _word_gram(word, digits) << 8 | field, seen)
            is_new = count > before
            if joined and is_new and not is_piece:
                grams[count] = _word_gram(joined, digits or digits_before) << 8 | field | JOINED
                count += 1
            joined, digits_before = word * is_new, digits
            word, length, digits = 0, 0, False
        is_piece |= byte == _PIECES
        if byte == _FIELD_END:
            field, joined, is_piece = field + 1, 0, False
    return grams[:count]


@kernel
def cut_keys(text: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A text's distinct keys, whatever their fields, and where the keys that each field added end.

    They are its words, its pairs of neighbouring words in either order, all its words together and, so
    that a misspelt word is still found, each word's two ends and a third of its runs of five letters.
    A field of `ids` is a single key, or records from about the same time would crowd out the true matches.
    """
    keys = np.empty(2 * len(text) + 4, np.int32)
    seen = new_table(len(text))
    ends = np.zeros(len(ids) + 1, np.int64)
    count = length = word = window = previous = whole = field = 0
    for place in range(len(text) + 1):
        byte = _byte_at(text, place)
        if byte == _POINT:
            continue
        if field < len(ids) and ids[field]:
            if byte > _SPACE:
                word = word * 257 + byte
            elif word and (byte == _FIELD_END or place == len(text)):
                count, word = _keep(keys, count, _mix(word) | 1, seen), 0
        elif byte > _SPACE:
            word, length = word * 257 + byte, length + 1
            window = (window << 8 | byte) & 0xFF_FFFF_FFFF
            if length == 4 or (length > 4 and _mix(window) % 3 == 0):
                count = _keep(keys, count, _mix(word if length == 4 else window) | 1, seen)
        elif length:
            stirred = _mix(word)
            count = _keep(keys, count, stirred | 1, seen)
            if length >= 4:
                count = _keep(keys, count, _mix(~(window & 0xFFFF_FFFF)) | 1, seen)
            if previous:
                count = _keep(keys, count, _mix(previous + stirred) | 1, seen)
            previous, whole = stirred, whole + stirred
            length = word = window = 0
        ends[field] = count
        field += byte == _FIELD_END
    if whole:
        count = _keep(keys, count, _mix(whole) | 1, seen)
    return keys[:count], ends[: field + 1]


@helper(allocates=True)
def tabulate(grams: np.ndarray) -> np.ndarray:
    """A hash table of a record's grams, whatever their fields."""
    table = new_table(len(grams))
    for gram in grams:
        table[find(table, gram_of(gram)), 0] = gram_of(gram)
    return table
