"""From the held points' graph to groups whose ids last."""

from typing import NamedTuple

import numpy as np

from openknn.recognition.discovery import appraisal, graph
from openknn.recognition.discovery.clustering import cluster
from openknn.recognition.discovery.held import Held
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.verdict import NONE

# With no class to go by, only the graph keeps two kinds apart, so it takes more to join clusters.
_BOND, _BLIND_BOND = 0.06, 0.25
_BOND_SLOPE = 0.003  # times the cube of the dimension, where that is less
_RECENT = 256
_FEWEST_CORES, _FEWEST_FRINGE_CORES = 5, 12
_FEWEST_TO_LAST = 3

_RIPE_CORES = 15
_BLIND_RIPE_CORES, _BLIND_START, _BLIND_WAIT = 30, 200, 1_024
_ISOLATED = 0.01  # of a cluster's edges leave it


class Grouping(NamedTuple):
    """The groups that are new, with their sizes, and those that are sure enough to become classes."""

    found: list[tuple[int, int]]
    ripe: list[int]


def regroup(held: Held, scorer: Scorer, traffic: np.ndarray, span: float, next_group: int) -> Grouping:
    """Cluster the held points afresh, and write their groups into their marks.

    A cluster takes over the id of the group that it has most of. Others that qualify get new ids.
    """
    positions = held.positions()
    edges, is_core = graph.edges(held.marks, held.links, positions, span)
    clusters, leaks = cluster(edges, _bond(held.links["distance"][positions[-_RECENT:]], span))
    marks, sizes, cores = held.marks[positions], np.bincount(clusters), np.bincount(clusters, is_core)
    groups = _inherited(clusters, marks["group"], sizes)
    stands_out = appraisal.stand_out(scorer, traffic, marks, clusters)
    qualifies = (groups == NONE) & (cores >= np.where(stands_out, _FEWEST_CORES, _FEWEST_FRINGE_CORES))
    is_compact = appraisal.are_compact(held, positions, clusters, qualifies | (groups != NONE), span)
    groups[~is_compact] = NONE
    founders = np.flatnonzero(qualifies & is_compact)
    groups[founders] = next_group + np.arange(len(founders))
    found = list(zip(groups[founders].tolist(), sizes[founders].tolist(), strict=True))
    held.marks["group"][positions] = groups[clusters]

    is_ripe = (groups != NONE) & stands_out & (cores >= _RIPE_CORES)
    if span == np.inf and held.arrivals < _BLIND_WAIT:  # so few points of many kinds look like one cloud
        is_ripe &= (leaks[: len(sizes)] <= _ISOLATED) & (cores >= _BLIND_RIPE_CORES)
        is_ripe &= held.arrivals >= _BLIND_START
    return Grouping(found, sorted(groups[is_ripe].tolist()))


def _bond(distances: np.ndarray, span: float) -> float:
    """What it takes to join two clusters. In few dimensions, few links cross even the middle of a cloud.

    The dimension is Levina and Bickel's estimate, from how the links' lengths grow with their rank.
    """
    usable = distances[(distances[:, 0] > 0) & (distances[:, -1] < np.inf)]
    growth = np.log(usable[:, -1:] / usable[:, :-1]).sum() / max(usable[:, :-1].size, 1)
    return min(_BOND_SLOPE / max(float(growth), 1e-3) ** 3, _BLIND_BOND if span == np.inf else _BOND)


def _inherited(clusters: np.ndarray, before: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each cluster, the id that it takes over, or NONE."""
    was_grouped = (before != NONE) & (sizes[clusters] >= _FEWEST_TO_LAST)
    pairs, overlaps = np.unique(before[was_grouped] * len(sizes) + clusters[was_grouped], return_counts=True)
    groups, taken = np.full(len(sizes), NONE), set()
    for pair in pairs[np.argsort(-overlaps, kind="stable")].tolist():
        group, each = divmod(pair, len(sizes))
        if group not in taken and groups[each] == NONE:
            groups[each] = group
        taken.add(group)  # a splinter does not keep alive a group that has mostly gone into another
    return groups
