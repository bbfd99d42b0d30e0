"""The best one-to-one choice among the pairs of a track and a detection."""

import numpy as np
from scipy.optimize import linear_sum_assignment

_DENSE = 40_000  # up to this many cells, a full table is quicker than a sparse one


def assign(pairs: np.ndarray, tracks: int, detections: int) -> np.ndarray:
    """The rows of `motion.gate` with the greatest total gain, in the order of their tracks.

    A pair without a gain is less likely than a missed track beside a stray detection, and is never chosen.
    """
    pairs = pairs[pairs[:, 3] > 0]
    rows, columns = pairs[:, :2].T.astype(np.intp)
    if len(pairs) < 2:
        return pairs
    if tracks * detections <= _DENSE:
        gains = np.zeros((tracks, detections))
        gains[rows, columns] = pairs[:, 3]
        assigned, partners = linear_sum_assignment(gains, maximize=True)
    else:
        assigned, partners = _solve_sparse(rows, columns, pairs[:, 3], tracks, detections)
    partner = np.full(tracks, -1)
    partner[assigned] = partners
    return pairs[partner[rows] == columns]


def _solve_sparse(
    rows: np.ndarray, columns: np.ndarray, gains: np.ndarray, tracks: int, detections: int
) -> tuple:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    # Each track gets a column of its own, which stands for a miss. Weights are whole and above zero,
    # because the solver reads zero as no pair and can loop on rounding errors.
    each = np.arange(tracks)
    weights = np.append(np.round(gains * 2**20), np.zeros(tracks)) + 1
    graph = csr_array((weights, (np.append(rows, each), np.append(columns, detections + each))))
    return min_weight_full_bipartite_matching(graph, maximize=True)
