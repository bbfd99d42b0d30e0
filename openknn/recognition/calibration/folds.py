"""Which examples are held out together: those of one sitting, since they would vouch for each other.

This is grouped cross-validation, with contiguous blocks where no groups are given (Roberts et al. 2017).
"""

from typing import NamedTuple

import numpy as np

from openknn.recognition.points.examples import Examples
from openknn.records import NO_SESSION

BLOCKS = 4
ORDER_ROWS = 256  # of an even sample show whether the examples came sorted
_FEWEST_STEPS = 12  # a feature that only rises or only falls this often did not do so by chance


class Folds(NamedTuple):
    """For each example: its fold, and what is known of its class. A fold lies within one class."""

    numbers: np.ndarray  # from 0 up, class by class
    distinct: np.ndarray  # how many different examples its class has
    sessions: np.ndarray  # how many sessions those came from, as far as any were given


def assign(codes: np.ndarray, order: np.ndarray, sessions: np.ndarray, fingerprints: np.ndarray) -> Folds:
    """Split each class by session or, where that would not split it, into blocks that follow `order`.

    Copies, which have one fingerprint, count once and go where the first of them goes.

    Examples
    --------
    >>> codes, untold = np.zeros(9, int), np.full(9, NO_SESSION)
    >>> assign(codes, np.arange(9), untold, np.array([1, 2, 3, 4, 5, 6, 7, 8, 1])).numbers.tolist()
    [0, 0, 1, 1, 2, 2, 3, 3, 0]
    >>> assign(codes, np.arange(9), np.array([5, 5, 5, 5, 5, 5, 5, 7, 7]), np.arange(9)).numbers.tolist()
    [0, 0, 0, 0, 0, 0, 0, 1, 1]
    """
    rows = np.lexsort((order, codes))
    _, first_copies, copy_of = np.unique(
        _pairs(codes[rows], fingerprints[rows]), return_index=True, return_inverse=True
    )
    original = np.empty_like(rows)
    original[rows] = rows[first_copies[copy_of]]
    rows = rows[np.sort(first_copies)]
    codes, sessions = codes[rows], sessions[rows]

    sizes = np.bincount(codes)
    blocks = (np.arange(len(rows)) - codes.searchsorted(codes)) * BLOCKS // sizes[codes]
    is_told = sessions != NO_SESSION
    n_sessions = np.bincount(np.unique(_pairs(codes, sessions)[is_told]) >> 32, minlength=len(sizes))
    is_one_sitting = (n_sessions == 1) & (np.bincount(codes, is_told) == sizes)
    keys = np.where(is_told & ~is_one_sitting[codes], sessions, blocks - BLOCKS)

    columns = np.empty((3, len(original)), np.int32)
    columns[:, rows] = np.unique(_pairs(codes, keys), return_inverse=True)[1], sizes[codes], n_sessions[codes]
    return Folds(*columns[:, original])


def came_sorted(sample: Examples) -> bool:
    """Whether each class came sorted by some feature, so that its order says nothing of sittings."""
    rows = np.lexsort((sample.ids[:ORDER_ROWS], sample.codes[:ORDER_ROWS]))
    steps = np.diff(sample.vectors[rows], axis=0)[np.diff(sample.codes[rows]) == 0]
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    return bool(((rises * falls == 0) & (rises + falls >= _FEWEST_STEPS)).any())


def _pairs(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """One sortable number for each pair of a class and a 32-bit value."""
    return codes.astype(np.int64) << 32 | values.astype(np.uint32)
