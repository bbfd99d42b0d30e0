"""Kernels that forgive a misspelt word. One slip changes most of a short word's grams, but few letters.

A word is a run of a record's grams: a triple centred on each of its letters, and then the word itself.
"""

import numpy as np

from openknn.jit import helper

SHORTEST, LONGEST = 3, 30  # letters
MOST_WORDS = 16  # unmatched words tried on each side, so that long texts stay linear

_LETTERS_A_SLIP = 4


@helper(inline=True)
def _letter(gram: int) -> int:
    return gram >> 14 & 63


@helper(inline=True)
def letters_of(gram: int) -> int:
    """A bit for the middle letter of a triple."""
    return 1 << _letter(gram)


@helper(inline=True)
def may_be_typo(letters: int, others: int) -> bool:
    """A quick test on two words' sets of letters: two slips change at most four of them."""
    changed = letters ^ others
    for _ in range(4):
        changed &= changed - 1
    return changed == 0


@helper
def forgiveness(first: np.ndarray, second: np.ndarray, rows: np.ndarray) -> float:
    """The share of two words' difference to overlook: 1 - 2 slips / letters, or 0 if they are unlike.

    A slip adds, drops or changes a letter, or swaps two. `rows` is room for three rows of their counts.
    """
    letters = max(len(first), len(second))
    allowed = min(letters // _LETTERS_A_SLIP, 2)
    if abs(len(first) - len(second)) > allowed:
        return 0.0
    for j in range(len(second) + 1):
        rows[0, j] = j
    older, old, new = 2, 0, 1
    for i in range(len(first)):
        ours = _letter(first[i])
        fewest = rows[new, 0] = i + 1
        for j in range(len(second)):
            theirs = _letter(second[j])
            slips = min(rows[old, j] + (ours != theirs), rows[old, j + 1] + 1, rows[new, j] + 1)
            if i and j and ours == _letter(second[j - 1]) and theirs == _letter(first[i - 1]):
                slips = min(slips, rows[older, j - 1] + 1)
            rows[new, j + 1], fewest = slips, min(fewest, slips)
        if fewest > allowed:
            return 0.0
        older, old, new = old, new, older
    slips = rows[old, len(second)]
    return 1 - 2 * max(slips, 1) / letters if slips <= allowed else 0.0
