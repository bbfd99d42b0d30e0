"""A ShardedStore keeps the Store's promises, and answers as one does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from openknn import Store
from openknn.errors import InputError, StorageError
from openknn.ray import ShardedStore, scratch
from tests.search import test_store as contract

# The Store's own tests, but for those of its memory and of thousands of single calls.
for name in (
    "every_metric_matches_scipy_before_and_after_saving",
    "neither_a_shift_nor_an_odd_first_vector_costs_precision",
    "close_long_vectors_keep_their_distance",
    "a_bad_row_stores_nothing",
    "fewer_points_than_k",
    "the_callers_array_is_neither_changed_nor_kept",
    "bad_options_are_refused",
    "an_unknown_id_is_not_found",
    "a_removed_point_leaves_no_bytes_in_the_file",
    "a_state_that_does_not_fit_together_is_refused",
):
    globals()[f"test_{name}"] = getattr(contract, f"test_{name}")


@pytest.fixture(autouse=True)
def _sharded(new_store, monkeypatch):
    monkeypatch.setattr(contract, "Store", new_store)


def assert_same(one, other, Q, k):
    found, expected = one.search_many(Q, k), other.search_many(Q, k)
    assert np.array_equal(found.ids, expected.ids)
    assert np.array_equal(found.distances, expected.distances)


def test_ties_and_removals_come_out_as_in_one_process(rng, new_store, monkeypatch):
    monkeypatch.setattr(scratch, "PIECE_BYTES", 20_000)
    X, Q = rng.integers(0, 3, (3000, 6)), rng.integers(0, 3, (50, 6))
    sharded, local, gone = new_store(), Store(), rng.permutation(3000)[:1000]
    for store in sharded, local:
        store.add_many(X)
        store.remove_many(gone)
    for k in 1, 48, 1500:
        assert_same(sharded, local, Q, k)
    assert np.array_equal(sharded.within(Q[0], 2).ids, local.within(Q[0], 2).ids)
    assert np.array_equal(sharded.state()["index"]["points"], local.state()["index"]["points"])


def test_a_file_opens_with_any_number_of_shards_or_none(rng, new_store, tmp_path):
    X, first = rng.normal(size=(3000, 20)), new_store("cosine")
    first.add_many(X)
    first.remove_many(range(0, 3000, 2))  # what is left has a stride, which must not unbalance the shards
    first.save(tmp_path / "store")
    local = Store.load(tmp_path / "store")
    assert_same(first, local, X[:50], 10)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("openknn.ray.store.Shards", type(first.shards))
        three = ShardedStore.load(tmp_path / "store", shards=3, folder=tmp_path / "shared")
    with three:
        assert_same(three, local, X[:50], 10)
        assert three.shards.sizes() == pytest.approx([500] * 3, rel=0.15)
        assert three.add(X[0]) == 3000
    assert not list((tmp_path / "shared").iterdir())
    with pytest.raises(StorageError, match="closed"):
        three.search(X[0])


def test_threads_may_share_a_store(rng, new_store):
    store = new_store()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda x: store.add(x) == store.search(x, 1).ids[0], rng.normal(size=(80, 20))))


def test_approximate_search_holds_its_recall(rng, new_store):
    X = rng.normal(size=(6200, 8)) @ rng.normal(size=(8, 32))
    sharded, exact = new_store(recall=0.9, index="anchors"), Store()
    for store in sharded, exact:
        store.add_many(X[200:])
    found, true = (store.search_many(X[:200]).ids for store in (sharded, exact))
    assert (found[:, :, None] == true[:, None, :]).any(axis=2).mean() >= 0.88
    assert (sharded.stats.index, sharded.stats.points) == ("anchors", 6000)


@pytest.mark.parametrize("options", [{"shards": 0}, {"shards": 1.5}, {"shards": 2, "timeout": -1}])
def test_bad_sharding_is_refused(options, monkeypatch):
    monkeypatch.undo()
    with pytest.raises(InputError, match=list(options)[-1]):
        ShardedStore(**options)
