"""The projected and the clustered scan answer as the flat one does, and a store finds its way to them."""

import numpy as np
import pytest

from openknn import Recognizer
from openknn.search.clustered import Clustered
from openknn.search.codes import EUCLIDEAN
from openknn.search.flat import Flat
from openknn.search.index import Index
from openknn.search.projected import Projected
from tests.search import naive
from tests.search.test_contract import HARD


def true_axes(table, X, rng):
    origin = X.mean(axis=0)
    return Projected(table, origin, np.linalg.svd(X[:200] - origin, full_matrices=False)[2][:11].T, 0)


def wild_axes(table, X, rng):
    """Neither square to each other nor of length one, around a point that is no centre."""
    return Projected(table, X[0], rng.normal(size=(X.shape[1], 66)), 3)


def wild_centres(table, X, rng):
    return Clustered(table, X[:9], np.abs(X).mean() * rng.uniform(0, 20, 9))


each_layout = pytest.mark.parametrize("make", [true_axes, wild_axes, wild_centres])


def thin(rng, count, width=256):
    """Points near a subspace of 12 dimensions."""
    X = rng.normal(size=(count, 12)) @ rng.normal(size=(12, width))
    return (X + 0.1 * rng.standard_normal(X.shape, "f4")).astype("f4")


def tight(rng, count, width=24, size=1):
    centres = 1000 * rng.normal(size=(7, width))
    return (centres[rng.integers(7, size=count)] + size * rng.normal(size=(count, width))).astype("f4")


def plain(rng, count, width=256):
    return rng.standard_normal((count, width), "f4")


def indexed(X, make=None, rng=None):
    index = Index(X.shape[1], kind="flat", columns={"group": ("i4", ())})
    index.add_many(X, np.arange(len(X)))
    index.columns["group"][: len(X)] = np.arange(len(X)) % 3
    if make:
        index._layout._use(make(index._table, X, rng))
        index._layout.layout.cover(0, len(X))
        index._layout._changes_left = 10**9
    return index


def assert_as_flat(index, Q, k, radius=np.inf):
    flat = Flat(index._table, EUCLIDEAN)
    ids, distances = flat.plan().search_many(Q, k, radius, as_ids=True)
    assert np.array_equal(index.nearest_many(Q, k, radius, as_ids=True), (ids, distances))
    assert np.array_equal(index.nearest_many(Q[:1], k, radius, as_ids=True), (ids[:1], distances[:1]))


@each_layout
@pytest.mark.parametrize("shape", [*HARD, "whole numbers"])
def test_any_axes_and_centres_give_the_flat_answers(rng, make, shape):
    X = HARD.get(shape, lambda X: np.round(X / 4))(thin(rng, 2037, 37)).astype("f4")
    X = np.clip(X, -1e15, 1e15)
    index, Q = indexed(X, make, rng), np.concatenate([X[::300], X[-3:], (X[:4] + X[-4:]) / 2])
    for k in 1, 12, 700:
        assert_as_flat(index, Q, k)
    assert_as_flat(index, Q, 50, radius=float(np.median(index.nearest_many(Q, 50)[1])))


@each_layout
def test_many_points_and_queries_with_a_skipped_group(rng, make):
    X = thin(rng, 20_000, 20)
    index, Q, groups = indexed(X, make, rng), X[:131] + np.float32(0.1), np.arange(131) % 3
    truth = naive.distances(Q, X)
    truth[groups[:, None] == np.arange(len(X)) % 3] = np.inf
    found = index.nearest_many(Q, 9, skip=("group", groups))[1]
    np.testing.assert_allclose(found, np.sort(np.partition(truth, 9)[:, :9]), rtol=1e-5)


@each_layout
def test_changes_are_followed_and_leave_nothing_behind(rng, make):
    X = thin(rng, 1500, 37)
    index, model = indexed(X[:300], make, rng), dict(enumerate(X[:300]))
    for first in range(300, 1500, 60):
        for id in range(first, first + 21):
            index.add(X[id], id)
        index.add_many(X[first + 21 : first + 60], range(first + 21, first + 60))
        model.update(enumerate(X[first : first + 60], first))
        for id in rng.permutation(list(model))[:35].tolist():
            index.remove(id)
            del model[id]
        ids, distances = index.nearest_many(X[first : first + 1], 20, as_ids=True)
        naive.assert_nearest((ids[0], distances[0]), X[first], model, 20)
    index.remove_many(list(model))
    layout = index._layout.layout
    if isinstance(layout, Projected):
        assert not layout._rows.array.any()
        assert not layout._blocks.array.any()
    else:
        was_used = layout._radii[1:] > 0
        assert was_used.any()
        assert not layout.centres[1:][was_used].any()


@pytest.mark.parametrize(("draw", "layout"), [(thin, Projected), (tight, Clustered), (plain, Flat)])
def test_a_bulk_load_takes_the_layout_that_suits_it(rng, draw, layout):
    X = draw(rng, 5000)
    index = indexed(X)
    assert type(index._layout.layout) is layout
    assert_as_flat(index, X[:9], 10)


def test_clusters_are_found_when_they_come_one_after_another(rng):
    X = tight(rng, 6000)
    index = Index(X.shape[1])
    for id, point in enumerate(X[np.argsort(X[:, 0])]):
        index.add(point, id)
    assert (index._layout.layout._radii[1:] < 10).sum() >= 5
    assert_as_flat(index, X[:9], 10)


def test_a_sliding_window_moves_from_layout_to_layout_and_stays_exact(rng):
    X = np.concatenate([draw(rng, 7000, 256) for draw in (thin, tight, plain)])
    index, seen = indexed(X[:4200]), []
    adaptive = index._layout
    for id in range(4200, len(X)):
        index.add(X[id], id)
        index.remove(id - 4200)
        if not seen or adaptive.layout is not seen[-1]:
            seen.append(adaptive.layout)
            assert_as_flat(index, X[id - 4199 : id : 40], 3)
    kinds = [type(layout) for layout in seen]
    assert (kinds[0], kinds[-1]) == (Projected, Flat)
    assert Clustered in kinds


def test_outliers_do_not_crowd_out_the_axes_which_take_little_room(rng):
    X = thin(rng, 5000)
    X[::100] = 1e6 * plain(rng, 50)
    layout = indexed(X)._layout.layout
    usual = X[1::100] - layout.sketcher.origin
    assert np.linalg.norm(usual @ layout.sketcher.axes) > 0.99 * np.linalg.norm(usual)
    assert sum(part.array.nbytes for part in (layout._rows, layout._blocks)) < 0.3 * X.nbytes


@pytest.mark.parametrize("width", [2, 24, 300])
@pytest.mark.parametrize("size", [1e-3, 1, 30])
def test_queries_far_from_every_cluster_are_answered_exactly(rng, width, size):
    X = tight(rng, 3000, width, size)
    centres = np.array([X[np.linalg.norm(X - x, axis=1) < 99 * size].mean(axis=0) for x in X[:30]])
    index = indexed(X, lambda table, *_: Clustered(table, centres, np.full(30, 99 * size)))
    offsets = rng.normal(size=(60, width)) * size * np.geomspace(2, 1e4, 60)[:, None]
    assert_as_flat(index, (X[:60] + offsets).astype("f4"), 10)


def test_a_recognizer_takes_axes_again_under_a_new_transform(rng):
    X, model = thin(rng, 3000), Recognizer()
    model.learn_many(X, X[:, 0] > 0)
    model.set_metric("cosine")
    assert type(model._model.gallery.index._layout.layout) is Projected


@each_layout
@pytest.mark.parametrize("size", [16_700, 16_800, 17_000])
def test_a_query_may_skip_nearly_all_points(rng, make, size):
    X = thin(rng, size, 12)
    index, kept = indexed(X, make, rng), np.r_[0:16_000:500, size - 5 : size]
    index.columns["group"][:] = 0
    index.columns["group"][kept] = 1
    found = index.nearest_many(X[:8], 36, skip=("group", np.zeros(8)))[1]
    np.testing.assert_allclose(found, np.sort(naive.distances(X[:8], X[kept]))[:, :36], rtol=1e-5)
