"""Cut a weighted graph into clusters, without knowing how many there are."""

from typing import NamedTuple

import numpy as np

from openknn.jit import helper, kernel
from openknn.recognition.discovery.graph import Edges
from openknn.recognition.verdict import NONE

_FINE = 32  # up to this size clusters are still taking shape, and grow by smaller steps


class _Clusters(NamedTuple):
    """Each cluster is a chain of points, and has the number of one point that was once in it."""

    labels: np.ndarray
    heads: np.ndarray
    nexts: np.ndarray
    sizes: np.ndarray
    touched: np.ndarray  # the clusters that have a tally
    volumes: np.ndarray  # the weight of all their edges
    tallies: np.ndarray
    degrees: np.ndarray  # the same as `volumes`, for each point


def cluster(graph: Edges, bond: float) -> np.ndarray:
    """Each point's cluster.

    Small clusters first, each joins a neighbour to which it has edges of `bond` times the weight of those
    within itself. The test has no scale, so a cloud becomes one cluster whatever its size.
    """
    count = len(graph.starts) - 1
    clusters = _Clusters(np.arange(count), *np.empty((4, count), np.int64), *np.zeros((3, count)))
    _grow(graph, clusters, bond)
    return clusters.labels


def leaks(graph: Edges, labels: np.ndarray) -> np.ndarray:
    """For each cluster, the share of its edges' weight that leaves it."""
    origins, count = np.repeat(labels, np.diff(graph.starts)), labels.max() + 1
    weights, targets = graph.weights[: len(origins)], labels[graph.targets[: len(origins)]]
    leaving = np.bincount(origins, weights * (origins != targets), count)
    return leaving / np.maximum(np.bincount(origins, weights, count), 1e-30)


@kernel(allocates=False)
def _grow(graph: Edges, clusters: _Clusters, bond: float) -> None:
    labels, sizes, count, largest = clusters.labels, clusters.sizes, len(clusters.labels), 1
    for i in range(count):
        for edge in range(graph.starts[i], graph.starts[i + 1]):
            clusters.degrees[i] += graph.weights[edge]
    while largest:
        for c in range(count):
            clusters.heads[c], sizes[c], clusters.volumes[c] = NONE, 0, 0
        for i in range(count):
            clusters.nexts[i], clusters.heads[labels[i]] = clusters.heads[labels[i]], i
            sizes[labels[i]] += 1
            clusters.volumes[labels[i]] += clusters.degrees[i]
        for c in range(count):
            if 0 < sizes[c] <= largest:
                _join_neighbour(graph, clusters, c, bond)
        if 1 < largest <= _FINE or largest >= count:
            _move_points(graph, clusters)
        largest = 0 if largest >= count else largest * (2 if largest < _FINE else 4)


@helper(inline=True)
def _tally(graph: Edges, clusters: _Clusters, point: int, n_touched: int) -> int:
    """Add a point's edges to the tallies of the clusters that they lead to."""
    for edge in range(graph.starts[point], graph.starts[point + 1]):
        other = clusters.labels[graph.targets[edge]]
        if not clusters.tallies[other]:
            clusters.touched[n_touched] = other
            n_touched += 1
        clusters.tallies[other] += graph.weights[edge]
    return n_touched


@helper(inline=True)
def _join_neighbour(graph: Edges, clusters: _Clusters, own: int, bond: float) -> None:
    """Merge a cluster into its best neighbour, if any is good enough."""
    n_touched, point = 0, clusters.heads[own]
    while point != NONE:
        n_touched, point = _tally(graph, clusters, point, n_touched), clusters.nexts[point]
    best, most, within = NONE, 0.0, clusters.tallies[own]
    for t in range(n_touched):
        other = clusters.touched[t]
        between, clusters.tallies[other] = clusters.tallies[other], 0
        if other != own and between >= bond * within and between**2 > most * clusters.volumes[other]:
            best, most = other, between**2 / clusters.volumes[other]
    if best != NONE:
        for _ in range(clusters.sizes[own]):
            moved = clusters.heads[own]
            clusters.heads[own], clusters.labels[moved] = clusters.nexts[moved], best
            clusters.nexts[moved], clusters.heads[best] = clusters.heads[best], moved
        clusters.sizes[best] += clusters.sizes[own]
        clusters.volumes[best] += clusters.volumes[own]


@helper(inline=True)
def _move_points(graph: Edges, clusters: _Clusters) -> None:
    """Put each point into the cluster that has most of its edges, which mends early mistakes."""
    for point in range(len(clusters.labels)):
        most = 0.0
        for t in range(_tally(graph, clusters, point, np.int64(0))):
            other = clusters.touched[t]
            if clusters.tallies[other] > most:
                clusters.labels[point], most = other, clusters.tallies[other]
            clusters.tallies[other] = 0
