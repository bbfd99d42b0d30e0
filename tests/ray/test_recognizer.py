"""A Recognizer on shards is the single-process one, to the last bit."""

import os
import pickle
import signal
import threading

import numpy as np
import pytest

from openknn import Client, Recognizer, Store
from openknn.errors import InputError, StorageError
from openknn.ray import scratch
from openknn.recognition.calibration.upkeep import Upkeep
from openknn.service.process import ServerProcess
from tests.ray.conftest import frozen, process_of

CENTRES = np.random.default_rng(1).normal(size=(9, 14)) * 2


def draw(rng, count, classes=range(6)):
    y = rng.choice(classes, count)
    return CENTRES[y] + rng.normal(size=(count, 14)), y


def assert_same(one, other):
    np.testing.assert_equal(one.state(), other.state())


def twins(rng, store, count=300, **options):
    models, (X, y) = (Recognizer(**options), Recognizer(store=store, **options)), draw(rng, count)
    for model in models:
        model.learn_many(X, y)
    return models


def files(store):
    return b"".join(path.read_bytes() for path in store.shards.folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine", "vote": "uniform", "k": 3, "max_points": 250, "drift": True, "half_life": 40}],
    ids=["defaults", "capped"],
)
def test_every_verb_gives_what_one_process_gives(rng, new_store, monkeypatch, options):
    monkeypatch.setattr(scratch, "PIECE_BYTES", 12_000)  # so that batches are cut
    monkeypatch.setattr(scratch, "MEMORY_BYTES", 12_000)
    (X, y), Q, strangers = draw(rng, 320), draw(rng, 60, range(9))[0], draw(rng, 80, [7, 8])[0]
    local, sharded = Recognizer(**options), Recognizer(store=new_store(), **options)
    for call in (
        lambda model: model.recognize(Q[0]),
        lambda model: [model.learn(X[i], y[i]) for i in range(5)],
        lambda model: model.learn_many(X[5:30], y[5:30]).tolist(),
        lambda model: model.forget(int(y[0])),
        lambda model: [
            model.enroll(label, X[30:][y[30:] == label]) for label in range(6 if not options else 1)
        ],
        lambda model: list(model.observe_many(strangers)),
        lambda model: [model.observe(x) for x in Q[:5]],
        lambda model: [model.name(group.id, 100 + group.id) for group in model.groups()],
        lambda model: model.remove(model.deny(Q[1], 0)),
        lambda model: model.relabel(model.learn(Q[2], 0, weight=2), 50),
        lambda model: model.rename(50, 0),
        lambda model: model.enroll(60, Q[3:6], ["a", "b", "c"], [1, 2, 3], "monday"),
        lambda model: (
            model.learn(Q[6], 0, ref="b"),
            model.recognize(Q[6]).neighbors.refs,
            model.examples(0),
        ),
        lambda model: (model.forget(session="monday"), model.set_options(false_reject=0.1), model.check()),
        lambda model: model.reembed(lambda example: example.vector * 2),
        lambda model: model.reembed(lambda example: example.vector / 2),
        lambda model: (model.suspects(), model.tune()),
        lambda model: model.prune(rule="wilson"),
        lambda model: model.prune(0.6),
        lambda model: model.set_metric("manhattan"),
        lambda model: model.prune(rule="hart"),
    ):
        assert call(sharded) == call(local)
        assert list(sharded.recognize_many(Q)) == list(local.recognize_many(Q))
        assert_same(sharded, local)
    for model in local, sharded:
        model.widen(20)
    assert_same(sharded, local)


def test_the_points_lie_on_the_shards_and_go_with_the_model(rng, new_store):
    store = new_store()
    before = sum(store.shards.sizes())
    model = twins(rng, store)[1]
    model.prune(100)
    model.widen(15)
    assert sum(store.shards.sizes()) - before <= len(model) == 100
    assert min(store.shards.sizes()) > 30


def test_a_file_opens_with_shards_or_without(rng, new_store, tmp_path):
    (local, sharded), Q = twins(rng, new_store()), draw(rng, 50, range(9))[0]
    sharded.save(tmp_path / "model")
    for model in (
        Recognizer.load(tmp_path / "model"),
        Recognizer.load(tmp_path / "model", store=new_store()),
        pickle.loads(pickle.dumps(sharded)),
    ):
        assert list(model.recognize_many(Q)) == list(local.recognize_many(Q))
        assert model.learn(Q[0], 0) == len(local)


def test_a_forgotten_class_leaves_the_shards_files(rng, new_store):
    store = new_store()
    model, secret = twins(rng, store)[1], np.full(14, 1234.56789)
    model.learn(secret, 99)
    assert secret.tobytes() in files(store)
    model.forget(99)
    assert secret.tobytes() not in files(store)


def test_a_missing_shard_is_an_error_that_changes_nothing(rng, new_store):
    store = new_store()
    (local, sharded), x = twins(rng, store), np.full(14, 9.0)
    with frozen(store, 0):
        for call in (
            lambda: sharded.recognize(x),
            lambda: sharded.observe(x),
            lambda: sharded.learn(x, 77),
            lambda: sharded.forget(1),
            lambda: sharded.prune(0.5),
        ):
            with pytest.raises(StorageError, match="shard 0 of 2 is missing"):
                call()
    assert_same(sharded, local)


def test_a_change_that_has_begun_waits_for_a_lost_shard(rng, new_store, monkeypatch, caplog):
    store = new_store()
    (local, sharded), (X, y) = twins(rng, store), draw(rng, 400, range(8))
    process, ids = process_of(store, 1), local.learn_many(X, y)

    def lose_it_between_storing_and_calibrating(*arguments, after=Upkeep.catch_up):
        store.shards.timeout = 0.4
        os.kill(process, signal.SIGSTOP)
        threading.Timer(1, os.kill, [process, signal.SIGKILL]).start()
        return after(*arguments)

    monkeypatch.setattr(Upkeep, "catch_up", lose_it_between_storing_and_calibrating)
    assert np.array_equal(sharded.learn_many(X, y), ids)
    store.shards.timeout = 30
    assert "is waiting" in caplog.text
    assert_same(sharded, local)


def test_a_change_that_fails_is_taken_off_the_shards(rng, new_store, monkeypatch):
    store = new_store()
    (local, sharded), (X, y) = twins(rng, store), draw(rng, 400, range(8))

    before = sum(store.shards.sizes())

    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(Upkeep, "catch_up", fail)
    for call in (
        lambda: sharded.learn_many(X, y),
        lambda: sharded.remove(range(100)),
        lambda: sharded.relabel(range(100), 0),
    ):
        with pytest.raises(MemoryError):
            call()
        sharded.check()
        assert (sharded.examples(), sum(store.shards.sizes())) == (local.examples(), before)


def test_a_store_that_would_be_misread_is_refused(new_store):
    used = new_store()
    used.add([1, 2])
    for store in Store(), "ray", used, new_store("cosine"), new_store(recall=0.9):
        with pytest.raises(InputError, match="store"):
            Recognizer(store=store)


def test_a_folder_opens_with_shards(rng, new_store, tmp_path):
    store, (X, y) = new_store(), draw(rng, 200)
    with Recognizer.open(tmp_path, store=store) as model:
        model.learn_many(X, y)
        assert X[7].tobytes() in files(store)
        expected = list(model.recognize_many(X))
    with Recognizer.open(tmp_path) as model:
        assert list(model.recognize_many(X)) == expected


def test_a_killed_server_comes_back_with_other_shards(rng, cluster):
    (X, y), Q, local = draw(rng, 300), draw(rng, 50, range(9))[0], Recognizer()
    with ServerProcess("--ray", cluster.address, "--shards", 2) as server, Client(server.address) as client:

        def shard_folders():
            return list(server.folder.glob("data/shards.partial/*/*"))

        for model in client, local:
            model.learn_many(X[:200], y[:200])
            model.forget(0)  # which takes a snapshot
            model.learn_many(X[200:], y[200:])
        assert len(shard_folders()) == 2
        server.kill()
        server.arguments[server.arguments.index("--shards") + 1] = "1"
        server.start()
        assert list(client.recognize_many(Q)) == list(local.recognize_many(Q))
        assert len(shard_folders()) == 1
        assert server.stop() == 0
        assert not shard_folders()
