"""Fill in missing values from the most alike rows that have them: nearest-neighbour hot-deck imputation.

Unlike a mean, a value from a real row is one that could have been there. See Andridge and Little (2010).
"""

import numpy as np

from openknn.inputs.layout import UNUSED

_DONOR_VALUES, _FEWEST_DONORS, _MOST_DONORS = 2**18, 256, 1_024
_CHUNK = 2**21  # distances at a time
_TRIED = 8  # of the nearest donors


def donor_step(count: int, width: int) -> int:
    """Of so many rows, every how-manieth to take as a donor, which bounds the cost of a row."""
    return 1 + (count - 1) // min(max(_DONOR_VALUES // width, _FEWEST_DONORS), _MOST_DONORS) if count else 1


def gaps_in(vectors: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Mark each position of each blank cell, where `owners` gives the column that a position is of."""
    return np.isnan(vectors)[:, owners] & (owners != UNUSED)


def nearest_donors(vectors: np.ndarray, donors: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """For each row the `count` nearest donors, nearest first.

    It goes by the cells that both have, each position in units of its spread among the donors.
    """
    has = ~gaps_in(donors, owners)
    sizes, values = np.maximum(has.sum(axis=0), 1), np.where(has, donors, 0)
    centre = values.sum(axis=0, dtype=float) / sizes
    offsets = (values - centre) * has
    spread = np.sqrt(np.einsum("ij,ij->j", offsets, offsets) / sizes)
    scale = np.divide(1, spread, np.zeros_like(spread), where=spread > 1e-12 * np.abs(centre) + 1e-30)
    offsets *= scale
    # A cell that a donor lacks costs what a donor drawn at random would: its spread is 1 in these units.
    terms = np.hstack([np.where(has, offsets**2, 1), -2 * offsets]).T
    count, step = min(count, len(donors)), max(_CHUNK // len(donors), 1)
    nearest = np.empty((len(vectors), count), np.int64)
    for start in range(0, len(vectors), step):
        rows = vectors[start : start + step]
        own = ~gaps_in(rows, owners)
        squares = np.hstack([own, np.where(own, (rows - centre) * scale, 0)]) @ terms
        best = np.argpartition(squares, count - 1, axis=1)[:, :count]
        order = np.argsort(np.take_along_axis(squares, best, axis=1), axis=1, kind="stable")
        nearest[start : start + step] = np.take_along_axis(best, order, axis=1)
    return nearest


def filled(vectors: np.ndarray, donors: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each blank cell from the nearest donor that has it. It stays blank if none has.

    >>> rows = np.array([[1, 10], [9, 90], [8, np.nan]])
    >>> filled(rows, rows, np.arange(2)).tolist()
    [[1.0, 10.0], [9.0, 90.0], [8.0, 90.0]]
    """
    vectors, rows = vectors.copy(), np.flatnonzero(np.isnan(vectors).any(axis=1))
    if not (len(rows) and len(donors)):
        return vectors
    part = vectors[rows]
    has, gaps = ~gaps_in(donors, owners), gaps_in(part, owners)
    for chosen in nearest_donors(part, donors, owners, _TRIED).T:
        np.copyto(part, donors[chosen], where=gaps & has[chosen])
        gaps &= ~has[chosen]
    for column in np.unique(owners[gaps.any(axis=0) & has.any(axis=0)]).tolist():  # one that few rows have
        needy, able = np.flatnonzero(gaps[:, column]), donors[has[:, column]]
        chosen = nearest_donors(part[needy], able, owners, 1)[:, 0]
        part[np.ix_(needy, owners == column)] = able[np.ix_(chosen, owners == column)]
    vectors[rows] = part
    return vectors
