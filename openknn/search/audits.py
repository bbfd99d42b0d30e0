"""From audited queries to the least effort that delivers a recall.

An audit finds a query's true neighbours, and notes for each what effort would have found it. So one
sample serves every k and every recall, and nothing has to be searched twice.
"""

from typing import NamedTuple

import numpy as np

from openknn.jit import kernel

MAX_K = 100  # true neighbours that an audit looks at; a search for more is exact

_MARGIN = 2.0  # standard errors by which the sample's recall must clear the target
_DOUBT = 2.5  # and those by which it must fall short to show that an effort is too low


class Effort(NamedTuple):
    """How hard a search tries. A sample holds the same three, for each neighbour of each query."""

    probes: float  # the most cells to scan
    reach: float  # how remote a cell may be
    depth: float  # how many candidates to measure


def no_needs() -> np.ndarray:
    return np.empty((0, MAX_K, len(Effort._fields)), np.float32)


def recall_at(needs: np.ndarray, k: int, effort: Effort) -> tuple[float, float]:
    """The recall of a sample's queries at an effort, and its standard error."""
    return _mean_and_error(np.logical_and.reduce(needs[:, :k] <= np.array(effort, np.float32), axis=2))


def falls_short(needs: np.ndarray, k: int, effort: Effort, target: float) -> bool:
    """Whether a sample shows, beyond chance, that an effort misses the target."""
    if not len(needs):
        return False
    recall, error = recall_at(needs, k, effort)
    return recall + _DOUBT * max(error, (target * (1 - target) / (k * len(needs))) ** 0.5) < target


def least_effort(needs: np.ndarray, k: int, target: float) -> Effort | None:
    """An effort at which the sample's recall safely meets the target, or None if it shows none."""
    probes, reaches, depths = np.moveaxis(needs[:, :k], 2, 0).copy()
    errors = [_mean_and_error(need <= _quantile(need, target))[1] for need in (reaches, depths)]
    error = max(*errors, (target * (1 - target) / probes.size) ** 0.5)
    allowed = 1 - target - _MARGIN * error
    if allowed <= 0:
        return None
    # Part of the misses may be the codes' fault, and part may lie in cells beyond the last probe.
    has_cells = probes.max() > 1
    depth = max(_quantile(depths, 1 - allowed * (0.25 if has_cells else 1)), k)
    most_probes = _quantile(probes, 1 - allowed * 0.35)
    reach = _quantile(np.where((depths <= depth) & (probes <= most_probes), reaches, np.inf), 1 - allowed)
    effort = Effort(most_probes, reach, depth)
    return effort if np.isfinite(effort).all() else None


def covering(a: Effort | None, b: Effort | None) -> Effort | None:
    """The least effort that is enough for both. None stands for exact search."""
    return Effort(*map(max, a, b)) if a and b else None


def generous(need: np.ndarray, target: float) -> float:
    """An effort that meets far more of these needs than the target asks, leaving aside the infinite ones."""
    return _quantile(np.where(np.isinf(need), 0, need), (3 + target) / 4)


@kernel(allocates=False)
def find_ranks(wanted: np.ndarray, ranked: np.ndarray, ranks: np.ndarray) -> None:
    """Note in `ranks` where each wanted slot stands in its row, from 1. Leave those that are not there."""
    for i in range(len(wanted)):
        for j in range(wanted.shape[1]):
            for rank in range(ranked.shape[1]):
                if ranked[i, rank] == wanted[i, j]:
                    ranks[i, j] = rank + 1
                    break


def _quantile(values: np.ndarray, share: float) -> float:
    place = min(int(share * values.size), values.size - 1)
    return float(np.sort(values, axis=None)[place])  # partitioning is slower, with so many ties


def _mean_and_error(found: np.ndarray) -> tuple[float, float]:
    by_query = found.mean(axis=1)  # one query's neighbours are found or missed together
    return float(by_query.mean()), float(by_query.std() / len(by_query) ** 0.5)
