"""Shards that die, hang or lose their node."""

import os
import signal
import threading
import time
from contextlib import suppress

import numpy as np
import pytest

from openknn import Store
from openknn.errors import StorageError
from openknn.ray import ShardedStore
from openknn.ray.shard import Shard
from tests.ray.conftest import frozen, inside, process_of
from tests.ray.test_store import assert_same


def write_through(store, rng, disaster):
    """Add and remove until some time after `disaster` is over. Return a Store that had the same calls."""
    twin, thread, after = Store(), threading.Thread(target=disaster), 0
    for step in range(10**6):
        X = rng.normal(size=(20, 8))
        ids = store.add_many(X)
        assert np.array_equal(ids, twin.add_many(X))
        store.remove(ids[3]), twin.remove(ids[3])
        if step == 10:
            thread.start()
        after += step > 10 and not thread.is_alive()
        if after == 10:
            return twin


def assert_holds_the_same(store, twin, rng):
    held, expected = store.state()["index"], twin.state()["index"]
    assert np.array_equal(held["ids"], expected["ids"])
    assert np.array_equal(held["points"], expected["points"])
    assert_same(store, twin, rng.normal(size=(3, 8)), len(twin))


def test_a_shard_killed_during_writes_loses_none(rng, new_store):
    store = new_store()
    process = process_of(store, 1)
    twin = write_through(store, rng, lambda: (time.sleep(0.05), os.kill(process, signal.SIGKILL)))
    assert process_of(store, 1) != process
    assert_holds_the_same(store, twin, rng)


def test_a_write_whose_answer_was_lost_applies_once(rng, new_store):
    def die_after_the_next_commit(shard):
        for stored in shard._parts.values():
            stored.commit = lambda commit=stored.commit: (commit(), os._exit(1))

    store, twin, X = new_store(), Store(), rng.normal(size=(200, 8))
    store.add_many(X[:100]), twin.add_many(X[:100])
    process = process_of(store, 0)
    inside(store, 0, die_after_the_next_commit)
    store.add_many(X[100:]), twin.add_many(X[100:])
    assert process_of(store, 0) != process
    assert_holds_the_same(store, twin, rng)


def test_a_lost_node_loses_no_write(rng, cluster, tmp_path):
    import ray

    node = cluster.add_node(num_cpus=2, resources={"second": 1})
    # A new node is listed a moment before the scheduler knows it.
    ray.get(ray.remote(resources={"second": 1})(lambda: None).remote())
    with ShardedStore(shards=2, folder=tmp_path, timeout=60) as store:

        def nodes():
            return [inside(store, i, lambda _: ray.get_runtime_context().get_node_id()) for i in range(2)]

        def lose_the_node():
            cluster.remove_node(node, allow_graceful=False)
            with suppress(ProcessLookupError):  # a worker outlives its node's daemon by a moment
                os.kill(doomed, signal.SIGKILL)

        assert set(nodes()) == {cluster.head_node.node_id, node.node_id}
        doomed = process_of(store, nodes().index(node.node_id))
        twin = write_through(store, rng, lose_the_node)
        assert_holds_the_same(store, twin, rng)
        assert set(nodes()) == {cluster.head_node.node_id}
        assert sum(store.shards.sizes()) == len(twin)


def test_a_missing_shard_is_an_error_that_changes_nothing(rng, new_store):
    store, twin, X = new_store(), Store(), rng.normal(size=(300, 8))
    store.add_many(X[:100]), twin.add_many(X[:100])
    with frozen(store, 1):
        for call in lambda: store.search(X[0]), lambda: store.remove(5), lambda: store.add_many(X[100:200]):
            with pytest.raises(StorageError, match="shard 1 of 2 is missing"):
                call()
    store.add_many(X[250:]), twin.add_many(X[250:])
    assert_holds_the_same(store, twin, rng)


def test_a_busy_shard_is_not_missing(new_store):
    store = new_store()
    store.add([1, 2])
    store.shards.timeout = 1.0
    store.shards.actors[0].__ray_call__.remote(lambda _: time.sleep(2))
    assert store.search([1, 2]).ids.tolist() == [0]


def test_a_shard_never_starts_empty_in_place_of_its_files(tmp_path):
    with pytest.raises(StorageError, match="all the nodes share"):
        Shard(tmp_path / "unseen").open([])
    with pytest.raises(StorageError, match="is gone"):
        Shard(tmp_path).open([0])
