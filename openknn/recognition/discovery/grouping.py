"""From the held points' graph to groups whose ids last."""

from typing import NamedTuple

import numpy as np

from openknn.recognition.decider import Decider
from openknn.recognition.discovery import appraisal, graph
from openknn.recognition.discovery.clustering import cluster
from openknn.recognition.discovery.held import Held
from openknn.recognition.verdict import NONE

# With no class to go by, only the graph keeps two kinds apart, so it takes more to join clusters.
_BOND, _BLIND_BOND = 0.06, 0.25
_FEWEST_CORES, _FEWEST_FRINGE_CORES = 5, 12
_FEWEST_TO_LAST = 3
_APPRAISED = 32  # points of a cluster are enough to measure its width

_RIPE_CORES = 15
_BLIND_RIPE_CORES, _BLIND_LONE_CORES, _BLIND_WAIT = 30, 200, 1_024
_ISOLATED = 0.01  # of a cluster's edges leave it


class Grouping(NamedTuple):
    """The groups that are new, with their sizes, and those that are sure enough to become classes."""

    found: list[tuple[int, int]]
    ripe: list[int]


def regroup(held: Held, decider: Decider, traffic: np.ndarray, span: float, next_group: int) -> Grouping:
    """Cluster the held points afresh, and write their groups into their marks.

    A cluster takes over the id of the group that it has most of. Others that qualify get new ids.
    """
    positions = held.positions()
    edges, is_core = graph.edges(held.marks, held.links, positions, span)
    clusters, leaks = cluster(edges, _BLIND_BOND if span == np.inf else _BOND)
    marks, sizes, cores = held.marks[positions], np.bincount(clusters), np.bincount(clusters, is_core)
    groups = _inherited(clusters, marks["group"], sizes)
    stands_out = appraisal.stand_out(decider, traffic, marks, clusters)
    qualifies = (groups == NONE) & (cores >= np.where(stands_out, _FEWEST_CORES, _FEWEST_FRINGE_CORES))
    found: list[tuple[int, int]] = []
    for each in np.flatnonzero(qualifies).tolist():
        if _is_compact(held, positions[clusters == each], span, decider.gallery.view.distance):
            groups[each] = next_group + len(found)
            found.append((int(groups[each]), int(sizes[each])))
    held.marks["group"][positions] = groups[clusters]

    is_ripe = (groups != NONE) & stands_out & (cores >= _RIPE_CORES)
    if span == np.inf and held.arrivals < _BLIND_WAIT:  # so few points of many kinds look like one cloud
        is_alone = np.count_nonzero(groups != NONE) == 1 and not len(decider.gallery)
        is_ripe &= leaks[: len(sizes)] <= _ISOLATED
        is_ripe &= cores >= (_BLIND_LONE_CORES if is_alone else _BLIND_RIPE_CORES)
    return Grouping(found, sorted(groups[is_ripe].tolist()))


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


def _is_compact(held: Held, members: np.ndarray, span: float, distance: str) -> bool:
    some = members[:: -(-len(members) // _APPRAISED)]
    gaps = held.links["distance"][some, graph.N_LINKS // 2]
    return appraisal.is_compact(held.points(some), held.marks["clearance"][some], gaps, span, distance)
