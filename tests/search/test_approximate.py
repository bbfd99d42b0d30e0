import copy

import numpy as np
import pytest
from scipy.spatial.distance import cdist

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


def bursts(rng, count):
    """Twelve frames of each scene, one after another."""
    X = np.repeat(manifold(rng, count), 12, axis=0)
    return X + rng.normal(scale=0.01, size=X.shape).astype("f4")


def unwatched(X, recall=0.9):
    """An index that audits its own points only, as the Recognizer's does."""
    index = Index(X.shape[1], recall=recall, kind="anchors")
    index.add_many(X, np.arange(len(X)))
    return index


def replace(index, X):
    """Slide the window over the rows of X, and return how many rounds of audits that took."""
    size, first, before = len(index), index.ids.max() + 1, index.layout_state()["counters"][1]
    for id, x in enumerate(X, first):
        index.add(x, id)
        index.remove(id - size)
    return index.layout_state()["counters"][1] - before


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
    X = rng.permutation(bursts(rng, 1000))  # a stored point's neighbours are just its own burst
    Q = rng.normal(size=(400, X.shape[1])).astype("f4")
    store = filled(X, kind)
    assert naive.recall(np.array([store.search(q, 10).distances for q in Q]), Q, X) >= 0.885


def test_points_stored_in_bursts_serve_later_queries_and_their_own(rng):
    X = bursts(rng, 1000)
    index = unwatched(X)
    later, own = manifold(rng, 300), X[::40].copy()
    assert 0.885 <= naive.recall(index.nearest_many(later, 10)[1], later, X) < 1
    assert naive.recall(index.nearest_many(own, 10)[1], own, X) >= 0.885


def test_words_of_one_sentence_do_not_raise_the_effort_for_later_sentences(rng):
    vocabulary = rng.normal(scale=0.25, size=(40, 160)).astype("f4")
    words = vocabulary[rng.integers(40, size=12_400)] + np.repeat(0.6 * manifold(rng, 1550), 8, axis=0)
    X, Q = np.split(words, [12_000])
    stores = [filled(rows, "anchors") for rows in (X, rng.permutation(X))]
    ordered, shuffled = (naive.recall(store.search_many(Q, 10).distances, Q, X) for store in stores)
    assert 0.885 <= ordered < shuffled - 0.015
    assert stores[0].stats.recall >= 0.9


def test_a_gallery_stored_class_by_class_is_searched_as_cheaply_as_a_shuffled_one(rng):
    centres = rng.normal(size=(600, 160))
    X, Q = (
        (rows + rng.normal(scale=0.3, size=rows.shape)).astype("f4")
        for rows in (np.repeat(centres, 20, axis=0), centres[:300])
    )
    stores = [filled(rows, "anchors") for rows in (X, rng.permutation(X))]
    assert all(naive.recall(store.search_many(Q, 10).distances, Q, X) >= 0.885 for store in stores)
    ordered, shuffled = (store._index._layout._effort(10) for store in stores)
    assert ordered.probes * ordered.depth <= 2 * shuffled.probes * shuffled.depth


def test_audits_are_rare_while_the_data_stays_alike_and_follow_when_it_gets_harder(rng):
    index = unwatched(manifold(rng, 6000, dimensions=6))
    steady = replace(index, manifold(rng, 3000, dimensions=6))
    changing = replace(index, manifold(rng, 3000, dimensions=14))
    assert 0 < 2 * steady < changing
    X = index.rows("points", np.arange(6000))
    Q = np.vstack([manifold(rng, 200, dimensions=dimensions) for dimensions in (6, 14)])
    assert 0.885 <= naive.recall(index.nearest_many(Q, 10)[1], Q, X) < 1


def test_needs_and_strays_agree_with_plain_distances_after_anchors_have_moved(rng):
    index = unwatched(manifold(rng, 3000))
    replace(index, manifold(rng, 4000, shift=1))
    cells = index.layout_state()["filter"]
    distances = cdist(index.rows("points", np.arange(3000)), cells["anchors"])
    assert np.mean(distances.argmin(axis=1) == cells["cells"]) >= 0.99

    slots = rng.integers(3000, size=(20, 30))
    probes, reaches = index._layout.filter.needs(index.rows("points", np.arange(20)), slots, most=10)
    wanted = np.take_along_axis(distances[:20], cells["cells"][slots], axis=1)
    ranks = (distances[:20, None] <= wanted[:, :, None]).sum(axis=2)
    gaps = np.minimum((wanted / distances[:20].min(axis=1, keepdims=True)) ** 2 - 1, 2)
    assert np.array_equal(probes, np.where(ranks > 10, np.inf, ranks))
    np.testing.assert_allclose(reaches, np.where(ranks > 10, np.inf, gaps * ranks**0.5), atol=1e-4)


@pytest.mark.parametrize("reach", [0.0, 0.5, 1.5, 5.0])
def test_a_query_probes_just_the_cells_within_reach(rng, reach):
    cells, Q = unwatched(manifold(rng, 6000))._layout.filter, manifold(rng, 20)
    probes, reaches = cells.needs(Q, np.tile(np.arange(6000), (20, 1)), most=30)
    for query, wanted in zip(Q, (probes <= 30) & (reaches <= reach), strict=True):
        found = cells.candidates(30, reach).search_many(query[None], int(wanted.sum()))[0]
        assert sorted(found[0]) == np.flatnonzero(wanted).tolist()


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


def test_a_file_without_the_later_records_is_searched_and_audited(rng):
    X, Q = manifold(rng, 3000), manifold(rng, 100)
    state = unwatched(X).state()
    layout = state["layout"]
    del layout["apart"], layout["weighing"], layout["filter"]["flow"]
    index = Index.from_state(state)
    assert 0.885 <= naive.recall(index.nearest_many(Q, 10)[1], Q, X) < 1
    assert replace(index, manifold(rng, 400)) > 0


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
