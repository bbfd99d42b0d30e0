"""Threads that only ask run side by side, and never beside a change."""

import copy
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from openknn import Recognizer, Store
from openknn.recognition.points import gallery
from tests.recognition.data import World, trained
from tests.test_transactions import in_a_child


class Query:
    """A vector that runs `during` while the model reads it."""

    def __init__(self, during):
        self.during = during

    def __array__(self, *_, **__):
        during, self.during = self.during, lambda: None
        during()
        return np.ones(24)


@pytest.fixture(params=["recognizer", "store", "approximate store"])
def model(request):
    X, y = World().draw(40)
    if request.param == "recognizer":
        return trained(X, y)
    store = Store(recall=1 if request.param == "store" else 0.9)
    store.add_many(X)
    return store


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def ask(model, x):
    return model.recognize(x) if isinstance(model, Recognizer) else model.search(x)


def teach(model):
    return model.learn(np.ones(24), 0) if isinstance(model, Recognizer) else model.add(np.ones(24))


def wait_for_a_writer(model):
    while model._is_open:
        threading.Event().wait(0.001)


def test_readers_are_inside_at_once(model, pool):
    meeting = threading.Barrier(3, timeout=60)
    assert len(list(pool.map(lambda _: ask(model, Query(meeting.wait)), range(3)))) == 3


def test_a_writer_waits_for_the_reader_inside_and_goes_before_the_next(model, pool):
    calls, sizes = [], []

    def during():
        calls.append(pool.submit(teach, model))
        wait_for_a_writer(model)
        calls.append(pool.submit(len, model))
        threading.Event().wait(0.02)
        sizes.append(len(model))

    ask(model, Query(during))
    assert [*sizes, *(call.result(60) for call in calls)] == [40, 40, 41]


def test_two_readers_may_each_make_a_change(model, pool):
    meeting = threading.Barrier(2, timeout=60)
    list(pool.map(lambda _: ask(model, Query(lambda: (meeting.wait(), teach(model)))), range(2), timeout=60))
    assert len(model) == 42


def test_a_reader_that_is_broken_off_holds_up_no_writer(model, pool):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ask(model, Query(interrupt))
    assert pool.submit(teach, model).result(60) == 40


@pytest.mark.parametrize("is_writer_waiting", [False, True])
def test_a_child_forked_while_a_thread_reads_can_write(model, pool, is_writer_waiting):
    inside, forked = threading.Event(), threading.Event()
    pool.submit(ask, model, Query(lambda: (inside.set(), forked.wait(60))))
    try:
        assert inside.wait(60)
        if is_writer_waiting:
            pool.submit(teach, model)
            wait_for_a_writer(model)
        assert in_a_child(lambda: (len(model), teach(model), len(model)) == (40, 40, 41))
    finally:
        forked.set()


def test_a_thread_that_has_ended_leaves_no_seat_for_writers_to_wait_at(model):
    meeting, before = threading.Barrier(20, timeout=60), len(model._seats)
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda _: ask(model, Query(meeting.wait)), range(20)))
        assert len(model._seats) == before + 20
    assert len(model._seats) == before


def test_the_first_readers_of_a_loaded_model_do_not_free_what_each_other_reads(monkeypatch, pool):
    model, meeting = copy.deepcopy(trained(*World().draw(40))), threading.Barrier(2, timeout=60)

    class Late(gallery.Arrays):
        def __init__(self, *args, **kwargs):
            meeting.wait()
            super().__init__(*args, **kwargs)

    monkeypatch.setattr(gallery, "Arrays", Late)
    first, second = pool.map(lambda _: weakref.ref(model._model.gallery.arrays), range(2))
    assert first() is second() is not None


def test_verdicts_beside_changes_are_those_of_a_whole_model(pool):
    world, done = World(), threading.Event()
    model, (X, y) = trained(*world.each(20, range(4))), world.draw(30, range(4))

    def read():
        labels = []
        while not (done.is_set() and labels):
            labels += [[model.recognize(x).candidate for x in X], model.recognize_many(X).candidate.tolist()]
        return labels

    readers = [pool.submit(read) for _ in range(3)]
    try:
        for _ in range(5):
            model.remove(model.learn_many(*world.each(60, range(4))))
    finally:
        done.set()
    assert all(labels == y.tolist() for reader in readers for labels in reader.result(60))


def test_audits_between_the_searches_of_many_threads(rng, pool):
    store, X = Store(recall=0.9, index="anchors"), rng.normal(size=(1_500, 16))
    store.add_many(X)
    assert list(pool.map(lambda x: store.search(x, 1).ids[0], X[:300])) == list(range(300))
    assert len(store.state()["index"]["layout"]["asked"]) >= 32
