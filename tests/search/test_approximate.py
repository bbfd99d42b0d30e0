import copy

import numpy as np
import pytest

from openknn import Recognizer, Store
from openknn.errors import DamagedFileError
from openknn.search.index import Index
from tests.search import naive

each_kind = pytest.mark.parametrize("kind", ["anchors", "lsh"])


def manifold(rng, count, shift=0.0, width=160, dimensions=10):
    """Points on a curved surface, as embeddings are. `shift` slides a patch along it."""
    latent = rng.normal(size=(count, dimensions))
    latent[:, 0] += shift
    waves = np.random.default_rng(1).normal(size=(dimensions, width)) / dimensions**0.5
    return np.sin(latent @ waves + np.arange(width)).astype("f4")


def filled(X, kind, recall=0.9):
    store = Store(recall=recall, index=kind)
    store.add_many(X)
    return store


@each_kind
@pytest.mark.parametrize(("recall", "k"), [(0.8, 10), (0.9, 1), (0.9, 10), (0.97, 10)])
def test_the_recall_asked_for_is_delivered(rng, kind, recall, k):
    X, Q = manifold(rng, 16_000) + 1000, manifold(rng, 300) + 1000
    store = filled(X, kind, recall)
    found = store.search_many(Q, k)
    assert recall - 0.015 <= naive.recall(found.distances, Q, X) < 1
    assert recall <= store.stats.recall < 1
    assert store.stats.index == kind
    np.testing.assert_allclose(found.distances, np.linalg.norm(X[found.ids] - Q[:, None], axis=2), rtol=1e-5)


@each_kind
def test_recall_holds_for_queries_unlike_the_stored_points(rng, kind):
    X = np.repeat(manifold(rng, 1000), 12, axis=0)  # a stored point's neighbours are just its own burst
    X += rng.normal(scale=0.01, size=X.shape).astype("f4")
    Q = rng.normal(size=(400, X.shape[1])).astype("f4")
    store = filled(X, kind)
    assert naive.recall(np.array([store.search(q, 10).distances for q in Q]), Q, X) >= 0.885


@each_kind
def test_data_without_structure_is_still_served(rng, kind):
    X, Q = rng.normal(size=(2, 3000, 64)).astype("f4")
    assert naive.recall(filled(X, kind, 0.99).search_many(Q[:200], 10).distances, Q[:200], X) >= 0.985


@each_kind
def test_drift_and_shrinking_keep_recall_and_a_copy_keeps_step(rng, kind):
    size, index = 6000, Index(160, recall=0.9, kind=kind)
    X = manifold(rng, 3 * size, shift=np.linspace(0, 8, 3 * size))
    Q = manifold(rng, 300, shift=6.7)

    def slide(index, ids):
        for id in ids:
            index.add(X[id], id)
            if id >= size:
                index.remove(id - size)

    slide(index, range(len(X) - 1500))
    twin = Index.from_state(index.state())
    for each in index, twin:
        slide(each, range(len(X) - 1500, len(X)))
    ids, distances = index.nearest_many(Q, 10, as_ids=True)
    assert 0.885 <= naive.recall(distances, Q, X[-size:]) < 1
    assert np.array_equal(twin.nearest_many(Q, 10, as_ids=True)[0], ids)
    for query, expected in zip(Q[:20], ids, strict=False):
        alone = np.empty(10, "i8")
        index.nearest(query, alone, np.empty(10, "f4"), as_ids=True)
        assert np.array_equal(alone, expected)

    cells = index.stats().cells
    index.remove_many(range(len(X) - size, len(X) - 600))
    assert naive.recall(index.nearest_many(Q, 10)[1], Q, X[-600:]) >= 0.885
    assert index.stats().cells <= max(1, cells // 3)


@each_kind
def test_copies_are_found_and_do_not_split_forever(rng, kind):
    X = manifold(rng, 5)
    store = filled(X[np.arange(1000) % 5], kind)
    for _ in range(1024):
        store.add(X[0])
    assert store.stats.cells <= 5
    for k in 1, 100, 200:
        found = store.search_many(X, k)
        assert not found.distances.any()
        assert all(len(set(row)) == k for row in found.ids.tolist())


def test_a_batch_that_lands_in_one_cell_is_spread_out(rng):
    store = filled(manifold(rng, 6000), "anchors")
    cells = store.stats.cells
    store.add_many(manifold(rng, 4000) + 50)
    assert store.stats.cells >= cells + 4000 // 320


def test_auto_moves_over_and_back(rng):
    for X, kind in (manifold(rng, 3000, width=800), "anchors"), (rng.random((3000, 2)), "kdtree"):
        store = Store(recall=0.9)
        ids = [store.add(x) for x in X[:100]]
        assert store.stats.index == "flat"
        ids += [store.add(x) for x in X[100:]]
        assert store.stats.index == kind
        store.remove_many(ids[100:])
        assert store.stats.index == "flat"
        assert store.search(X[7], 1).ids[0] == 7


@each_kind
def test_a_saved_store_gives_the_same_answers(rng, kind, tmp_path):
    X, Q = manifold(rng, 6000), manifold(rng, 100)
    store = filled(X, kind, 0.8)
    store.search_many(Q[:11])
    store.save(tmp_path / "store")
    loaded = Store.load(tmp_path / "store")
    assert np.array_equal(loaded.search_many(Q).ids, store.search_many(Q).ids)
    assert loaded.stats == store.stats


def test_a_removed_point_does_not_live_on_as_an_audited_query(rng, tmp_path):
    X = manifold(rng, 3000)
    store = filled(X, "anchors")
    store.remove(store.search(X[7], 1).ids[0])
    store.save(tmp_path / "store")
    saved = (tmp_path / "store").read_bytes()
    assert X[8].tobytes() in saved
    assert X[7].tobytes() not in saved


@pytest.mark.parametrize(("name", "value"), [("cells", 10**6), ("anchors", 3e38), ("anchors", np.nan)])
def test_cells_that_do_not_fit_are_refused(rng, name, value):
    state = copy.deepcopy(filled(manifold(rng, 600), "anchors").state())
    state["index"]["layout"]["filter"][name][1] = value
    with pytest.raises(DamagedFileError):
        Store.from_state(state)


def test_a_removed_point_does_not_live_on_as_an_anchor(rng):
    X = manifold(rng, 1000)
    X[:400] = X[0] + 30
    store = filled(X, "anchors")
    store.add_many(X[0] + manifold(rng, 100))

    def is_an_anchor():
        return (store.state()["index"]["layout"]["filter"]["anchors"] == X[0]).all(axis=1).any()

    assert is_an_anchor()
    store.remove_many(range(400))
    assert not is_an_anchor()


@each_kind
@pytest.mark.parametrize("scale", [1e-25, 1e14])
def test_extreme_scales_keep_their_recall(rng, kind, scale):
    X, Q = manifold(rng, 4000) * np.float32(scale), manifold(rng, 200) * np.float32(scale)
    assert naive.recall(filled(X, kind).search_many(Q, 10).distances, Q, X) >= 0.885


def test_a_recognizer_on_anchors_agrees_with_an_exact_one_and_with_its_file(rng, tmp_path):
    classes = rng.integers(44, size=6600)
    X = manifold(rng, 44, width=400)[classes] + manifold(rng, len(classes), width=400)
    taught = np.flatnonzero(classes[:6000] < 40)
    exact, approximate = Recognizer(metric="euclidean"), Recognizer(metric="euclidean", recall=0.95)
    for model in exact, approximate:
        model.learn_many(X[taught], classes[taught])
    assert approximate._model.gallery.index.stats(32).recall < 1
    approximate.save(tmp_path / "model")
    models = exact, approximate, Recognizer.load(tmp_path / "model")
    first, second, loaded = (list(model.recognize_many(X[6000:])) for model in models)
    assert (
        np.mean([(a.status, a.label) == (b.status, b.label) for a, b in zip(first, second, strict=True)])
        >= 0.99
    )
    assert loaded == second
