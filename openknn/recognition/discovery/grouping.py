"""From the held points' graph to groups whose ids last."""

from typing import NamedTuple

import numpy as np

from openknn.recognition.discovery import appraisal, graph
from openknn.recognition.discovery.clustering import cluster, leaks
from openknn.recognition.discovery.held import Held
from openknn.recognition.discovery.joining import joined, with_copies_joined
from openknn.recognition.discovery.observations import Counts
from openknn.recognition.discovery.valleys import wholes
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.verdict import NONE
from openknn.records import NO_SESSION

# With no class to go by, only the graph keeps two kinds apart, so it takes more to join clusters.
_BOND, _BLIND_BOND = 0.06, 0.25
_BOND_SLOPE = 0.003  # times the cube of the dimension, where that is less
_GAP_IN_RADII, _GAP_IN_LINKS = 1.25, 2.0  # the widest gap between two parts of one thing
_RECENT = 256
_FEWEST_CORES, _FEWEST_FRINGE_CORES = 5, 12
_CORE_SHARE = 0.5
_FEWEST_TO_LAST = 3

_RIPE_CORES, _TELLING = 15, 4
_BLIND_START, _BLIND_WAIT = 200, 1_024
_MOST_OF_ALL, _MUCH_OF_ALL = 2 / 3, 1 / 2
_ISOLATED = 0.01  # of a cluster's edges leave it
_OF_USUAL = 0.25  # of the sightings of an average class


class Grouping(NamedTuple):
    """The groups that are new, with their sizes, and those that are sure enough to become classes."""

    found: list[tuple[int, int]]
    ripe: list[int]


def regroup(held: Held, scorer: Scorer, counts: Counts, is_blind: bool) -> Grouping:
    """Cluster the held points afresh, and write their groups into their marks.

    A cluster takes over the id of the group that it has most of. Others that qualify get new ids.
    A model `is_blind` while no user's examples show what a class is like.
    """
    positions, (span, radius) = held.positions(), counts.scale
    edges, is_core = graph.edges(held.marks, held.links, positions, counts.scale)
    clusters = cluster(edges, _bond(held.links["distance"][positions[-_RECENT:]], is_blind))
    clusters = with_copies_joined(held, positions, clusters)
    if is_blind:
        usual_link = float(np.median(held.links["distance"][positions, 0]))
        clusters = joined(
            held.points(positions), clusters, min(_GAP_IN_RADII * radius, _GAP_IN_LINKS * usual_link)
        )
    marks, sizes, cores = held.marks[positions], np.bincount(clusters), np.bincount(clusters, is_core)
    groups = _inherited(clusters, marks["group"], sizes)
    is_far = appraisal.are_far(scorer.rule, marks["novelty"], clusters)
    qualifies = (groups == NONE) & (cores >= np.where(is_far, _FEWEST_CORES, _FEWEST_FRINGE_CORES))
    if radius < np.inf:  # by chance alone, many strays gather round the few that lie near the middle
        qualifies &= cores >= _CORE_SHARE * sizes
    if counts.has_sessions:  # a stream with only one says nothing by it
        qualifies &= _recur(clusters, marks["session"])
    is_compact = appraisal.are_compact(held, positions, clusters, qualifies | (groups != NONE), span, scorer)
    groups[~is_compact] = NONE
    founders = np.flatnonzero(qualifies & is_compact)
    groups[founders] = counts.next_group + np.arange(len(founders))
    found = list(zip(groups[founders].tolist(), sizes[founders].tolist(), strict=True))
    held.marks["group"][positions] = groups[clusters]

    is_ripe = cores >= _RIPE_CORES
    if is_blind:
        is_ripe = _ripe_unaided(is_ripe, groups != NONE, leaks(edges, clusters), sizes, scorer, counts)
    else:
        # Were a cluster a rare part of the known classes, about this many of their examples would lie in it.
        missing = sizes * scorer.gallery.n_examples / (counts.clock + 1 - marks["clock"][0])
        is_ripe &= (groups != NONE) & (is_far | (missing >= _TELLING))
    return Grouping(found, sorted(groups[is_ripe].tolist()))


def _ripe_unaided(
    is_large: np.ndarray,
    is_group: np.ndarray,
    leaks: np.ndarray,
    sizes: np.ndarray,
    scorer: Scorer,
    counts: Counts,
) -> np.ndarray:
    """Few points of many kinds look like one cloud, so early on only isolated groups are ripe.

    A small one is too, unless the classes have been seen so much more often that it may be an odd day of one.
    """
    n_classes, is_early = scorer.gallery.n_classes, counts.clock < _BLIND_WAIT
    is_isolated = leaks <= np.maximum(_ISOLATED, 1 / np.maximum(sizes, 1))  # or as much as one stray point
    is_usual = sizes * n_classes >= _OF_USUAL * counts.clock if n_classes else True
    is_ripe = is_group & ((is_isolated & (is_large | is_usual)) | (is_large & (not is_early)))
    if is_early and not n_classes:  # a few classes alone would accept other things, and so hide them
        is_ripe &= counts.clock >= _BLIND_START and sizes[is_ripe].sum() >= _MUCH_OF_ALL * sizes.sum()
    return is_ripe


def ripe_wholes(held: Held, ripe: list[int], has_classes: bool) -> list[int]:
    """Without examples, one cloud may come in pieces. Join those, and return the ones with a ripe piece."""
    positions = np.flatnonzero(held.marks["group"] != NONE)
    groups, pieces = np.unique(held.marks["group"][positions], return_inverse=True)
    firsts = wholes(held.points(positions), pieces)
    held.marks["group"][positions] = groups[firsts[pieces]]
    is_everything = np.bincount(firsts[pieces], minlength=len(groups)) >= _MOST_OF_ALL * len(held)
    is_ripe = np.isin(groups, ripe) & ~(
        is_everything[firsts] & (held.arrivals < _BLIND_WAIT and not has_classes)
    )
    return np.unique(groups[firsts[is_ripe]]).tolist()


def _recur(clusters: np.ndarray, sessions: np.ndarray) -> np.ndarray:
    """For each cluster, whether it is more than one session. A point without a session is one of its own."""
    some = np.zeros(clusters.max() + 1, sessions.dtype)
    some[clusters] = sessions
    return np.bincount(clusters, (sessions != some[clusters]) | (sessions == NO_SESSION)) > 0


def _bond(distances: np.ndarray, is_blind: bool) -> float:
    """What it takes to join two clusters. In few dimensions, few links cross even the middle of a cloud.

    The dimension is Levina and Bickel's estimate, from how the links' lengths grow with their rank.
    """
    usable = distances[(distances[:, 0] > 0) & (distances[:, -1] < np.inf)]
    growth = np.log(usable[:, -1:] / usable[:, :-1]).sum() / max(usable[:, :-1].size, 1)
    return min(_BOND_SLOPE / max(float(growth), 1e-3) ** 3, _BLIND_BOND if is_blind else _BOND)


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
