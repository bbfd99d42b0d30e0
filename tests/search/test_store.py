import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from openknn import Store
from openknn.errors import DamagedFileError, InputError, NotFoundError
from openknn.metric import Linear, Mahalanobis, Weighted
from tests.search import naive

MAP = np.random.default_rng(1).normal(size=(6, 6))


class Squashed:
    def transform(self, X):
        return np.tanh(X[:, :4])


METRICS = {
    **{
        name: (name, lambda Q, X, name=name: naive.distances(Q, X, name))
        for name in ("euclidean", "cosine", "manhattan", "hamming", "jaccard")
    },
    "weighted": (Weighted(np.arange(6)), lambda Q, X: cdist(Q, X, w=np.arange(6))),
    "mahalanobis": (Mahalanobis(MAP @ MAP.T), lambda Q, X: cdist(Q, X, "mahalanobis", VI=MAP @ MAP.T)),
    "linear": (Linear(MAP[:, :2]), lambda Q, X: cdist(Q @ MAP[:, :2], X @ MAP[:, :2])),
    "custom": (Squashed(), lambda Q, X: cdist(np.tanh(Q[:, :4]), np.tanh(X[:, :4]))),
}


def filled(X, *arguments, **options):
    store = Store(*arguments, **options)
    for x in X[:80]:
        store.add(x)
    store.add_many(X[80:])
    return store


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_matches_scipy_before_and_after_saving(rng, tmp_path, name):
    metric, twin = METRICS[name]
    X = rng.normal(size=(909, 6)) * (rng.random((909, 6)) < 0.7)
    X[:, 0] += 0.5
    Q, X = X[:9], X[9:]
    store, truth = filled(X, metric), twin(Q, X)
    found = store.search_many(Q, 5)
    np.testing.assert_allclose(found.distances, np.sort(truth)[:, :5], atol=1e-5)
    np.testing.assert_allclose(found.distances, np.take_along_axis(truth, found.ids, 1), atol=1e-5)

    radius = np.median(truth[0]) + 1e-4
    assert sorted(store.within(Q[0], radius).ids) == np.flatnonzero(truth[0] <= radius).tolist()
    assert found.ids[0, -1] in store.within(Q[0], found.distances[0, -1]).ids

    store.save(tmp_path / "store")
    loaded = Store.load(tmp_path / "store", metric if name == "custom" else None)
    for twin_store in store, loaded, pickle.loads(pickle.dumps(store)):
        alone = [twin_store.search(q, 5) for q in Q]
        assert np.array_equal([each.ids for each in alone], found.ids)
        assert np.array_equal([each.distances for each in alone], found.distances)
    assert loaded.add(Q[0]) == len(X)


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "weighted", "mahalanobis"])
@pytest.mark.parametrize(("shift", "first"), [(1e6, 1e6), (1e6, 0), (0, 1e9 + 0.1)])
def test_neither_a_shift_nor_an_odd_first_vector_costs_precision(rng, name, shift, first):
    metric, twin = METRICS[name]
    X, Q = rng.normal(size=(500, 6)) + shift, rng.normal(size=(9, 6)) + shift
    X[0] = first
    found = filled(X, metric).search_many(Q, 5)
    assert np.array_equal(found.ids, np.argsort(twin(Q, X))[:, :5])
    np.testing.assert_allclose(found.distances, np.sort(twin(Q, X))[:, :5], rtol=1e-5)


def test_close_long_vectors_keep_their_distance():
    store = Store()
    store.add(np.full(1000, 1.0))
    assert store.search(np.full(1000, 1.001), 1).distances[0] == pytest.approx(0.001 * 1000**0.5, rel=1e-4)


def test_a_bad_row_stores_nothing():
    store, X = Store("cosine"), np.ones((1000, 3))
    X[900] = np.nan
    with pytest.raises(InputError, match="row 900"):
        store.add_many(X)
    X[900] = 0
    with pytest.raises(InputError, match="row 900 is all zeros"):
        store.add_many(X)
    assert (len(store), store.width, store.add([1, 2])) == (0, None, 0)
    with pytest.raises(InputError, match="all zeros"):
        store.search([0, 0])


def test_fewer_points_than_k():
    store = Store()
    assert store.search([1, 2], 3).ids.shape == store.within([1, 2], 9).ids.shape == (0,)
    assert store.search_many([[1, 2]], 3).ids.shape == (1, 0)
    store.add_many([[0, 0], [5, 5]])
    assert store.search([4, 4], 10**30).ids.tolist() == [1, 0]
    assert store.search_many([], 3).ids.shape == (0, 2)
    store.remove_many([0, 1])
    assert not len(store.search([1, 2]).ids)
    assert not len(store.within([1, 2], np.inf).ids)
    assert store.add([1, 1]) == 2


def test_the_callers_array_is_neither_changed_nor_kept():
    X = np.arange(1, 13, dtype="f4").reshape(3, 4)
    store = Store("cosine")
    store.add(X[0, ::2])
    store.add_many(X[1:, ::2])
    assert X.ravel().tolist() == list(range(1, 13))
    X[:] = -1
    assert store.search([5, 7], 1).ids.tolist() == [1]


@pytest.mark.parametrize(
    "call",
    [
        lambda: Store("chebyshev"),
        lambda: Store(recall=95),
        lambda: Store(index="graph"),
        lambda: Store().search([1], 0),
        lambda: Store().search([1], 2.5),
        lambda: Store().within([1], np.nan),
        lambda: Store(Weighted([1, 2])).add([1, 2, 3]),
        lambda: Weighted([1, -1]),
        lambda: Mahalanobis([[1, 2], [2, 1]]),
        lambda: Mahalanobis([[1, 0.5], [0, 1]]),
    ],
)
def test_bad_options_are_refused(call):
    with pytest.raises(InputError):
        call()


@pytest.mark.parametrize("id", [1, -1, 2**70, "0", 0.5, None])
def test_an_unknown_id_is_not_found(id):
    store = filled(np.ones((1, 2)))
    assert id not in store
    with pytest.raises(NotFoundError):
        store.remove(id)
    with pytest.raises(NotFoundError):
        store.remove_many([0, id])
    assert 0 in store


def test_a_removed_point_leaves_no_bytes_in_the_file(tmp_path):
    store = filled(np.array([[1.0, 2.0], [1234.5, 6789.25], [3.0, 4.0]]))
    store.remove(1)
    store.save(tmp_path / "store")
    saved = (tmp_path / "store").read_bytes()
    assert np.float32(1234.5).tobytes() not in saved
    assert np.float64(1234.5).tobytes() not in saved


@pytest.mark.parametrize("copies", [1, 5])
def test_a_removed_point_does_not_live_on_as_the_centre_of_the_codes(rng, copies):
    X, store = rng.standard_normal((9, 20), "f4"), Store()
    ids = store.add_many([X[0]] * copies)
    store.add_many(X[1:])
    store.remove_many(ids)
    assert X[0].tobytes() not in store._index._layout.layout._centres.array.tobytes()


@pytest.mark.parametrize("others", [0, 2])
def test_a_removed_point_does_not_live_on_as_the_origin(tmp_path, others):
    X, store = 1e9 + np.array([[0.3, 0.7], [0.1, 0.2], [0.9, 0.8]]), Store()
    store.add_many(X[: 1 + others])
    store.remove(0)
    store.save(tmp_path / "store")
    assert not any(value.tobytes() in (tmp_path / "store").read_bytes() for value in X[0])
    store = Store.load(tmp_path / "store")
    store.add_many(X[1 + others :])
    np.testing.assert_allclose(store.search(X[0]).distances, naive.distances(X[0], X[1:])[0], rtol=1e-5)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["index"].update(points=state["index"]["points"][:, :2].copy()),
        lambda state: state["early"].fill(np.nan),
        lambda state: state.update(early_ids=[0, 1, 7]),
        lambda state: state.update(early_ids=[]),
    ],
)
def test_a_state_that_does_not_fit_together_is_refused(damage):
    state = filled(np.eye(3)).state()
    damage(state)
    with pytest.raises(DamagedFileError):
        Store.from_state(state)


def test_saved_points_whose_distances_would_overflow_are_refused():
    state = filled(np.eye(3)).state()
    state["index"]["points"][1] = 3e38
    with pytest.raises(DamagedFileError, match="too large"):
        Store.from_state(state)


def test_threads_may_share_a_store(rng):
    store, X = Store(), rng.normal(size=(4, 500, 40))

    def add_and_find(rows):
        return all(store.add(x) == store.search(x, 1).ids[0] for x in rows)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(add_and_find, X))
    assert len(store) == 2000


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's count of resident pages")
@pytest.mark.parametrize(("count", "width", "index"), [(100_000, 256, "flat"), (600_000, 9, "kdtree")])
def test_memory_follows_the_points(rng, count, width, index):
    # In a new process, as what earlier tests have freed decides whether malloc keeps a temporary array.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(check_memory, rng, count, width, index).result()


def check_memory(rng, count, width, index):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    X = rng.random((count, width), "f4")
    filled(X[:5000], index=index).remove_many(range(4000))
    before, store = resident(), Store()
    store.add_many(X)
    assert store.stats.index == index
    assert resident() - before <= 1.3 * X.nbytes + 32 * len(X)
    if index == "flat":
        store.remove_many(range(90_000))
        assert resident() - before <= 0.3 * X.nbytes
    assert store.search(X[95_000], 1).ids[0] == 95_000
