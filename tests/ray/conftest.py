"""A Ray cluster for these tests. Only .ci/ray, which gives it a network of its own, lets it start."""

import os
import signal
from contextlib import contextmanager

import pytest

from openknn.ray import ShardedStore

QUICK_TO_GIVE_UP = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}


@pytest.fixture(scope="session")
def cluster():
    if not os.environ.get("OPENKNN_TEST_RAY"):
        pytest.skip("run .ci/ray")
    import ray
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 2, "include_dashboard": False, "_system_config": QUICK_TO_GIVE_UP}
    cluster = Cluster(initialize_head=True, connect=True, head_node_args=head)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture(scope="session")
def _shared(cluster):
    with ShardedStore(shards=2) as store:
        yield store.shards


@pytest.fixture
def new_store(_shared, monkeypatch):
    """ShardedStore, but on two actors that are running already, as each takes seconds to start."""
    monkeypatch.setattr("openknn.ray.store.Shards", lambda *_: _shared)
    monkeypatch.setattr(_shared, "timeout", 30.0)

    class OnSharedActors(ShardedStore):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options, shards=2)

    return OnSharedActors


def inside(store, shard, function):
    """What `function` makes of a Shard, in its own process."""
    import ray

    return ray.get(store.shards.actors[shard].__ray_call__.remote(function))


def process_of(store, shard):
    return inside(store, shard, lambda _: os.getpid())


@contextmanager
def frozen(store, shard):
    """A shard that does not answer, as behind a broken network."""
    process, timeout, store.shards.timeout = process_of(store, shard), store.shards.timeout, 0.4
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        store.shards.timeout = timeout
        os.kill(process, signal.SIGCONT)
        process_of(store, shard)
