"""Every model is whole after Ctrl-C, a lack of memory or a fork."""

import copy
import itertools
import os
import signal
import threading

import numpy as np
import pytest

from openknn import Density, Regressor, Store
from openknn.density import DensityClassifier
from openknn.errors import OpenKNNError
from openknn.search import buffer
from tests.interrupts import broken_off
from tests.recognition.data import World, trained


def in_a_child(work):
    """Whether `work` returns something true in a forked process, within some seconds."""
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        status = 1
        try:
            status = int(not work())
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def assert_all_or_nothing(model, call, view, turns=40):
    """Break the call off all along its way, every other time during its rollback too."""
    done = copy.deepcopy(model)
    n_lines = broken_off(lambda: call(done))
    before, after = view(model), view(done)
    assert before != after
    for turn, line in enumerate(np.unique(np.linspace(1, n_lines, turns, dtype=int)).tolist()):
        twin = copy.deepcopy(model)
        broken_off(lambda: call(twin), *(line, 1 + turn)[: 1 + turn % 2])  # noqa: B023
        if view(twin) == before:
            call(twin)
        assert view(twin) == after


@pytest.mark.parametrize(
    ("size", "options"),
    [(0, {}), (31, {}), (64, {}), (600, {"index": "kdtree"}), (600, {"metric": "cosine"})],
)
@pytest.mark.parametrize("verb", ["add", "add_many", "remove", "remove_many"])
def test_a_store(rng, size, options, verb):
    store, X = Store(**options), 1e4 + rng.normal(size=(700, 5))
    store.add_many(X[: size + ("remove" in verb)])
    argument = {"add": X[-1], "add_many": X[-80:], "remove": 0, "remove_many": range(size * 3 // 4 + 1)}[verb]

    def view(store):
        return len(store), store.state()["next_id"], store.search_many(X[::100], 700).ids.tolist()

    assert_all_or_nothing(store, lambda store: getattr(store, verb)(argument), view, 25)


@pytest.mark.parametrize("kind", [Density, DensityClassifier, Regressor])
@pytest.mark.parametrize("removes", [False, True])
def test_a_density_or_a_regression(rng, kind, removes):
    model, X, y = kind(), rng.normal(size=(90, 2)), np.arange(90) // 30
    model.learn_many(*(X[:50], y[:50])[: 1 + (kind is not Density)])

    def call(model):
        model.remove_many(range(35)) if removes else model.learn_many(
            *(X[50:], y[50:])[: 1 + (kind is not Density)]
        )

    def view(model):
        answers = model.predict_many(X[:5]) if kind is Regressor else model.log_density_many(X[:5])
        return len(model), getattr(model, "classes", None), answers.round(3).tolist()

    assert_all_or_nothing(model, call, view, 15)


@pytest.mark.parametrize("size", [0, 64])
def test_a_recognizer_that_grows_at_every_line(size):
    world = World()
    model, x = trained(*world.draw(size, range(3))), world.rows([5])[0]

    def view(model):
        model.check()
        return model.examples(), model.state()["next_id"], model.recognize(x).label

    assert_all_or_nothing(model, lambda model: model.learn(x, "new", ref="new"), view, 150)


def test_a_long_batch_on_a_stream_is_undone_from_a_checkpoint():
    world, events, longest = World(), [], []
    model, (X, y) = trained(*world.draw(60, range(3)), half_life=200, drift=True), world.draw(1_100, range(5))
    model.subscribe(events.append)
    before, twin = model.examples(), copy.deepcopy(model)
    n_lines = broken_off(lambda: twin.learn_many(X, y))
    assert broken_off(lambda: model.learn_many(X, y), n_lines * 3 // 4) is None
    assert (model.examples(), events) == (before, [])
    model._model.undo.trim = lambda trim=model._model.undo.trim: (longest.append(len(model._undo)), trim())
    model.learn_many(X, y)
    assert (model.examples(), {3, 4} <= {getattr(each, "label", None) for each in events}) == (
        twin.examples(),
        True,
    )
    assert max(longest) < 300


def test_memory_that_runs_out_while_arrays_grow(monkeypatch):
    world, allocate = World(), buffer._allocate
    for failing in range(1, 9):
        model, turns = trained(*world.draw(64, range(3))), itertools.count(1)

        def scarce(size):
            if next(turns) == failing:  # noqa: B023
                raise MemoryError
            return allocate(size)

        with monkeypatch.context() as patch, pytest.raises(MemoryError):  # noqa: PT012
            patch.setattr(buffer, "_allocate", scarce)
            model.learn(world.centres[0], 0)
        assert [model.learn(x, label) for x, label in zip(*world.draw(9, range(3)), strict=True)] == [
            *range(64, 73)
        ]
        model.check()


def test_a_call_that_is_broken_off_sends_no_event():
    model, events = trained(*World().draw(20)), []
    model.subscribe(events.append)
    n_lines = broken_off(lambda: model.learn_many(np.eye(24), ["first"] * 24))
    assert broken_off(lambda: model.learn_many(-np.eye(24), ["second"] * 24), n_lines // 4) is None
    model.learn(np.ones(24), "third")
    assert [event.label for event in events] == ["first", "third"]


class Stalling:
    """A metric that calls back in the middle of a change."""

    def __init__(self):
        self.during = None

    def transform(self, X):
        during, self.during = self.during, None
        if during and len(X) < 20:
            self.during = during  # the new rows come first, and the stored ones once those are stored too
        elif during:
            during()
        return X


def test_a_child_forked_while_a_thread_learns_has_the_model_as_it_was():
    world, metric, inside, forked = World(), Stalling(), threading.Event(), threading.Event()
    model = trained(*world.each(10, range(3)), metric=metric)
    metric.during = lambda: (inside.set(), forked.wait(60))
    thread = threading.Thread(target=model.learn_many, args=world.each(15, [7]))
    thread.start()

    def use():
        return (
            model.classes == {0: 10, 1: 10, 2: 10}
            and model.learn(world.centres[8], 8) == 30
            and not model.check()
        )

    try:
        assert inside.wait(60)
        assert in_a_child(use)
    finally:
        forked.set()
        thread.join()
    assert model.classes[7] == 15


def test_a_signal_handler_cannot_use_half_a_change(tmp_path):
    world, metric, refusals = World(), Stalling(), []
    model = trained(*world.each(10, range(3)), metric=metric)

    def handler():
        for call in (
            lambda: model.save(tmp_path / "model"),
            lambda: model.remove(0),
            lambda: model.recognize(world.centres[0]),
        ):
            with pytest.raises(OpenKNNError, match="signal handler") as refusal:
                call()
            refusals.append(refusal)

    metric.during = handler
    model.learn_many(*world.each(15, [7]))
    assert (len(refusals), len(model), list(tmp_path.iterdir())) == (3, 45, [])
