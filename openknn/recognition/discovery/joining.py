"""Join clusters that are parts of one thing, such as the recordings of one speaker."""

import numpy as np

from openknn.recognition.discovery.held import Held
from openknn.recognition.points.examples import fingerprints

_FEWEST, _SAMPLE = 3, 32  # points of a cluster: to take part, and to measure a gap by


def joined(points: np.ndarray, clusters: np.ndarray, widest_gap: float) -> np.ndarray:
    """Each point's cluster, once those that touch and are better apart from the rest as one have been joined.

    The clusters are the leaves of an average-linkage tree. A node takes the place of its children where that
    raises their silhouette (Rousseeuw 1987), as in the optimal cuts of Campello et al. (2013).
    """
    from scipy.cluster.hierarchy import linkage

    names = np.flatnonzero(np.bincount(clusters) >= _FEWEST)
    if len(names) < 3:
        return clusters
    members = [np.flatnonzero(clusters == name) for name in names]
    sizes, distances = np.array(list(map(len, members))), _mean_distances([points[rows] for rows in members])

    def silhouette(leaves: list[int]) -> float:
        own = distances[leaves]
        inside = own[:, leaves] @ sizes[leaves] / sizes[leaves].sum()
        own[:, leaves] = np.inf
        return float(sizes[leaves] @ (1 - inside / np.maximum(own.min(axis=1), 1e-30)))

    def touch(first: list[int], second: list[int]) -> bool:
        near = np.unravel_index(distances[np.ix_(first, second)].argmin(), (len(first), len(second)))
        a, b = (
            points[members[side[place]][-_SAMPLE:]] for side, place in zip((first, second), near, strict=True)
        )
        gaps = np.sqrt(_squares(a, b))
        return bool(gaps.min(axis=0).mean() + gaps.min(axis=1).mean() <= 2 * widest_gap)

    clusters, nodes = clusters.copy(), [([leaf], silhouette([leaf])) for leaf in range(len(names))]
    for pair in linkage(distances[np.triu_indices(len(names), 1)], "average")[:-1, :2].astype(int).tolist():
        (first, score), (second, other_score) = (nodes[each] for each in pair)
        leaves, best = first + second, score + other_score
        if (whole := silhouette(leaves)) > best and touch(first, second):
            clusters[np.concatenate([members[leaf] for leaf in leaves])], best = names[leaves[0]], whole
        nodes.append((leaves, best))
    return clusters


def with_copies_joined(held: Held, positions: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Put all copies into the cluster of the first. Their links tie, so the graph may have parted them."""
    rows = np.flatnonzero(held.links["distance"][positions, 0] == 0)
    if not len(rows):
        return clusters
    _, firsts, copy_of = np.unique(
        fingerprints(held.vectors[positions[rows]]), return_index=True, return_inverse=True
    )
    clusters = clusters.copy()
    clusters[rows] = clusters[rows[firsts[copy_of]]]
    return clusters


def _mean_distances(clusters: list[np.ndarray]) -> np.ndarray:
    """The root mean square distance between the points of each two clusters, and within each."""
    means = np.array([points.mean(axis=0, dtype=float) for points in clusters])
    variances = np.array([points.var(axis=0, dtype=float).sum() for points in clusters])
    squares = _squares(means, means) + variances[:, None] + variances
    np.fill_diagonal(
        squares,
        [2 * v * len(points) / (len(points) - 1) for v, points in zip(variances, clusters, strict=True)],
    )
    return np.sqrt(squares)


def _squares(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = (points - first.mean(axis=0, dtype=float) for points in (first, second))
    return np.maximum((first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T, 0)
