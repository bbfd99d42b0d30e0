import itertools

import numpy as np
import pytest

from openknn.recognition.discovery import graph
from openknn.recognition.discovery.clustering import cluster, leaks
from openknn.recognition.discovery.held import Held
from openknn.recognition.pruning.ward import MERGE, list_merges
from openknn.recognition.scoring.transform import GivenTransform


def naive_ward(points, weights):
    clusters = {(row,): (points[row].astype(float), float(weights[row])) for row in range(len(points))}

    def cost(pair):
        (a, u), (b, v) = (clusters[each] for each in pair)
        return u * v / (u + v) * np.sum((a - b) ** 2)

    while len(clusters) > 1:
        pair = min(itertools.combinations(clusters, 2), key=cost)
        yield sorted(pair[0] + pair[1]), cost(pair)
        (a, u), (b, v) = (clusters.pop(each) for each in pair)
        clusters[pair[0] + pair[1]] = (u * a + v * b) / (u + v), u + v


def merges_of(points, weights, bounds, block):
    merges = np.empty(len(points), MERGE)
    return merges[
        : list_merges(points, weights, np.arange(len(points)), np.array(bounds), block, 1.0, merges)
    ]


@pytest.mark.parametrize("width", [1, 5, 16, 37])
def test_ward_merges_as_its_naive_twin_does(rng, width):
    points, weights = rng.normal(size=(25, width)).astype("f4"), rng.uniform(0.5, 4, 25).astype("f4")
    members = {row: [row] for row in range(25)}
    merges = merges_of(points, weights, [0, 25], 32).tolist()
    for (kept, absorbed, cost), (expected, naive_cost) in zip(
        merges, naive_ward(points, weights), strict=True
    ):
        members[kept] += members.pop(absorbed)
        assert (sorted(members[kept]), cost) == (expected, pytest.approx(naive_cost, rel=1e-3, abs=1e-5))


def test_ward_stays_within_bounds_and_splits_even_equal_points():
    merges = merges_of(np.ones((1_024, 3), "f4"), np.ones(1_024, "f4"), [0, 1, 500, 1_024], 16)
    assert len(np.unique(merges["absorbed"])) == len(merges) > 800
    assert ((merges["kept"] < 500) == (merges["absorbed"] < 500)).all()
    assert 0 not in merges["kept"]
    assert not merges["cost"].any()


def holding(points):
    held = Held(points.shape[1], points.dtype)
    held.relink(GivenTransform("euclidean", points))
    for id, point in enumerate(points):
        held.add(point, (id, id, -1, 0, np.inf, -1, 0), graph.Scale(100.0))
    return held


def test_links_that_are_returned_are_those_of_a_full_search(rng):
    points = rng.normal(size=(200, 4)).astype("f4")
    links = holding(points).links[:200]
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    nearest = np.argsort(distances, axis=1)[:, 1 : graph.N_LINKS + 1]
    assert (np.diff(links["distance"], axis=1) >= 0).all()
    np.testing.assert_allclose(
        links["distance"], np.take_along_axis(distances, links["serial"], 1), rtol=1e-5
    )
    for own, others in enumerate(nearest):
        assert {other for other in others if own in nearest[other]} <= set(links["serial"][own])


def test_edges_are_the_links_both_ways_round(rng):
    held = holding(rng.normal(size=(60, 4)).astype("f4"))
    links, weights = held.links[:60], np.zeros((60, 60))
    for own, rank in np.ndindex(links.shape):
        other, distance = links[own, rank].tolist()
        weights[own, other] = (distance <= 1.5 * links["distance"][other, -1]) / (1 + rank / 4)
    returned = np.minimum(weights, weights.T)
    edges, is_core = graph.edges(held.marks, held.links, np.arange(60), graph.Scale(100.0))
    found, count = np.zeros((60, 60)), edges.starts[-1]
    np.add.at(
        found, (np.repeat(np.arange(60), np.diff(edges.starts)), edges.targets[:count]), edges.weights[:count]
    )
    np.testing.assert_allclose(found, 0.3 * (weights + weights.T) + 1.4 * returned, atol=1e-5)
    assert (is_core == (np.count_nonzero(returned, axis=1) >= 3)).all()


@pytest.mark.parametrize(("bond", "n_clusters"), [(0.1, 4), (0.001, 3)])
def test_cliques_join_only_across_a_strong_enough_bridge(bond, n_clusters):
    kinds = np.repeat([0, 1, 2, 3], [9, 6, 12, 1])
    matrix = (kinds[:, None] == kinds) - np.eye(len(kinds))
    matrix[0, 9] = matrix[9, 0] = 0.5
    origins, targets = np.nonzero(matrix)
    starts = np.searchsorted(origins, np.arange(len(kinds) + 1))
    edges = graph.Edges(starts, targets.astype("i4"), matrix[origins, targets].astype("f4"))
    labels = cluster(edges, bond)
    assert len(set(labels)) == n_clusters
    assert len(set(zip(kinds, labels, strict=True))) == 4
    for label in set(labels[:-1]):
        own = labels == label
        assert leaks(edges, labels)[label] == pytest.approx(matrix[own][:, ~own].sum() / matrix[own].sum())
