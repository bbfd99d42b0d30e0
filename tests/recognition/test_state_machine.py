"""Random calls of every verb, checked after each against a plain account of who holds what.

Each call is first broken off on a copy, which must then hold what it held before, or the whole result.
The same calls also go to a data folder, which is now and then recovered as a crash would leave it.
"""

import copy
import os
import pickle
import random
import shutil
from typing import NamedTuple

import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError, NotFoundError
from tests.interrupts import broken_off

SEEDS = range(int(os.environ.get("OPENKNN_TEST_SEEDS", 6)))
LABELS = ["ada", "bo", "cy", 4, 5]
ORIGINS = None, "denied", "observed", "reserve"
OPTIONS = {
    "false_reject": [None, 0.05],
    "false_accept": [None, 0.1],
    "threshold": [None, 4.0],
    "ood_threshold": [None, 30.0],
    "k": [None, 3],
    "vote": [None, "uniform", "kernel"],
    "metric": [None, "cosine", "manhattan"],
    "max_points": [None, None, 3, 40],
    "recall": [None, 0.9],
    "auto_enroll": [None, True],
    "drift": [None, None, True],
    "half_life": [None, None, 20],
    "keep_texts": [None, True],
    "contaminated": [None, True],
    "seed": [None, 1],
}


class Point(NamedTuple):
    label: object
    ref: str | None
    meta: object
    session: object
    origin: str
    vector: tuple


def holdings(model):
    found = [each for origin in ORIGINS for each in model.examples(origin=origin)]
    return {e.id: Point(e.label, e.ref, e.meta, e.session, e.origin, tuple(e.vector.tolist())) for e in found}


def summary(model):
    groups = [(group.id, group.members) for group in model.groups()]
    episodes = [(episode.id, episode.is_open, episode.members) for episode in model.episodes()]
    next_id = model.state()["next_id"]
    return holdings(model), model.classes, model.options, model.rates, next_id, groups, episodes


class Account:
    """What a model must hold. Each verb draws a call, and returns its name, arguments and effect here."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.points, self.next_id, self.width = {}, 0, 6

    def vectors(self, kinds):
        X = 8 * np.eye(self.width)[kinds] + self.rng.normal(size=(len(kinds), self.width))
        return (X * (self.random.random() > 0.03)).astype(np.float32)

    def rows(self, count, kinds):
        refs = self.random.sample([f"ref {n}" for n in range(60)] + [None] * 120, count)
        metas = [self.random.choice([None, {"n": row}]) for row in range(count)]
        return self.vectors(kinds), refs, metas, [self.random.choice([None, "monday", 2])] * count

    def some_key(self):
        id = self.random.choice([*self.points, self.next_id])
        return id, (id in self.points and self.random.random() < 0.5 and self.points[id].ref) or id

    def id_of(self, ref):
        return next((id for id, point in self.points.items() if ref and point.ref == ref), None)

    def store(self, label, origin, X, refs, metas, sessions):
        for x, *attached in zip(X.tolist(), refs, metas, sessions, strict=True):
            id = self.id_of(attached[0])
            if origin == "observed" and id is not None:
                if self.points[id].origin != "observed":
                    continue
                del self.points[id]
                id = None
            if id is None:
                id, self.next_id = self.next_id, self.next_id + 1
            self.points[id] = Point(label, *attached, origin, tuple(x))

    def change(self, is_meant, **fields):
        self.points = {id: p._replace(**fields) if is_meant(id, p) else p for id, p in self.points.items()}

    def drop(self, is_meant):
        self.points = {id: point for id, point in self.points.items() if not is_meant(id, point)}

    def learn(self, model):
        kind = self.random.randrange(5)
        label, rows = LABELS[kind], self.rows(1, [kind])
        x, *attached = (column[0] for column in rows)
        return "learn", (x, label, 1.0, *attached), lambda _: self.store(label, "taught", *rows)

    def learn_many(self, model):
        kind, count = self.random.randrange(5), self.random.choice([0, 3, 30])
        label, (X, *attached) = LABELS[kind], self.rows(count, [kind] * count)
        arguments = X, [label] * count, None, *attached
        return "learn_many", arguments, lambda _: self.store(label, "taught", X, *attached)

    def enroll(self, model):
        kind = self.random.randrange(5)
        label, (X, refs, metas, sessions) = LABELS[kind], self.rows(4, [kind] * 4)
        arguments = label, X, refs, metas, sessions[0]
        return "enroll", arguments, lambda _: self.store(label, "taught", X, refs, metas, sessions)

    def deny(self, model):
        label, rows = self.random.choice(LABELS), self.rows(1, [5])
        x, *attached = (column[0] for column in rows)
        return "deny", (x, label, *attached), lambda _: self.store(label, "denied", *rows)

    def observe(self, model):
        rows = self.rows(1, [self.random.randrange(6)])
        return "observe", [column[0] for column in rows], lambda _: self.store(None, "observed", *rows)

    def observe_many(self, model):
        rows = self.rows(25, [self.random.randrange(6)] * 25)
        if "auto_enroll" in model.options:  # a ref's observation could become an example within the batch
            rows[1][:] = [None if self.id_of(ref) is not None else ref for ref in rows[1]]
        return "observe_many", rows, lambda _: self.store(None, "observed", *rows)

    def remove(self, model):
        ids, keys = zip(*(self.some_key() for _ in range(self.random.choice([1, 3]))), strict=True)
        return "remove", [keys if len(keys) > 1 else keys[0]], lambda _: self.drop(lambda id, _: id in ids)

    def relabel(self, model):
        label = self.random.choice(LABELS)
        ids, keys = zip(*(self.some_key() for _ in range(self.random.choice([1, 3]))), strict=True)
        return (
            "relabel",
            (keys, label),
            lambda _: self.change(lambda id, _: id in ids, label=label, origin="taught"),
        )

    def rename(self, model):
        old, new = self.random.choices(LABELS, k=2)
        return "rename", (old, new), lambda _: self.change(lambda _, point: point.label == old, label=new)

    def forget(self, model):
        labels, session = self.random.choice([(1, None), (2, None), (0, "monday"), (1, 2)])
        labels = self.random.sample(LABELS, labels)

        def is_meant(point):
            return (not labels or point.label in labels) and session in (None, point.session)

        def apply(report):
            assert report.refs == [self.points[id].ref for id in report.observations]
            self.drop(lambda id, point: is_meant(point) or id in report.observations)

        return "forget", (labels or None, session), apply

    def name(self, model):
        label, (suffix, id, members) = self.random.choice(LABELS), self.some_group_or_episode(model)
        fields = {"label": label, "origin": "self-labelled"}
        return f"name{suffix}", (id, label), lambda _: self.change(lambda id, _: id in members, **fields)

    def dismiss(self, model):
        suffix, id, members = self.some_group_or_episode(model)
        return f"dismiss{suffix}", [id], lambda _: self.drop(lambda id, _: id in members)

    def some_group_or_episode(self, model):
        found = [("", group.id, group.members) for group in model.groups()]
        found += [("_episode", episode.id, episode.members) for episode in model.episodes()]
        return self.random.choice(found or [("", 99, []), ("_episode", 99, [])])

    def retract(self, model):
        return "retract", (), lambda _: self.drop(lambda _, point: point.origin == "self-labelled")

    def prune(self, model):
        return "prune", self.random.choice([[0.5], [None], [None, "hart"], [None, "wilson"]]), None

    def tune(self, model):
        return "tune", (), None

    def set_options(self, model):
        names = self.random.sample(list(OPTIONS), 2)
        return "set_options", {name: self.random.choice(OPTIONS[name]) for name in names}, None

    def widen(self, model):
        def apply(_):
            self.width += model.width is not None
            self.points = {id: p._replace(vector=(*p.vector, 0.0)) for id, p in self.points.items()}

        return "widen", [self.width + 1], apply

    def replace_vectors(self, model):
        kept = {id: point for id, point in self.points.items() if point.origin != "observed"}

        def apply(_):
            self.points = {id: point._replace(vector=point.vector[::-1]) for id, point in kept.items()}

        return "replace_vectors", (list(kept), np.float32([p.vector[::-1] for p in kept.values()])), apply

    def check(self, model, name, options_before):
        """The model may itself merge, drop or name points only where the call or the options say so."""
        held, options = holdings(model), options_before | model.options
        classes = {point.label for point in self.points.values() if point.origin not in ("denied", "reserve")}
        is_pruned = any(
            point.origin in ("merged", "reserve") for point in [*self.points.values(), *held.values()]
        )
        thins = name == "prune" or options.keys() & {"max_points", "drift", "half_life"}
        for id, point in self.points.items():
            found = held.get(id)
            if found is None:
                is_blank = point.origin == "observed" and not any(point.vector)
                assert (
                    thins
                    or point.label not in classes
                    or is_blank
                    or (is_pruned and point.origin in ("merged", "reserve"))
                )
            elif found.origin == "merged" != point.origin or (thins and found.origin == "merged"):
                assert thins
                assert (found.ref, found.meta) == (None, None)
            elif found.origin == "self-labelled" and point.origin == "observed":
                assert "auto_enroll" in options
            elif found.origin == "reserve":
                assert found._replace(origin=point.origin) == point
            elif not (thins and found.ref is not None and found != point):
                assert found == point
        assert thins or held.keys() <= self.points.keys()
        assert thins or model.state()["next_id"] == self.next_id
        assert len(model) == sum(model.classes.values()) == len(model.examples())
        assert len(model) <= model.options.get("max_points", np.inf)
        self.points, self.next_id = held, model.state()["next_id"]


VERBS = {
    **dict.fromkeys([Account.learn, Account.learn_many, Account.observe_many, Account.set_options], 4),
    **dict.fromkeys([Account.enroll, Account.observe, Account.remove, Account.relabel, Account.name], 3),
    **dict.fromkeys([Account.deny, Account.rename, Account.forget], 2),
    **dict.fromkeys(
        [Account.dismiss, Account.retract, Account.prune, Account.widen, Account.replace_vectors], 1
    ),
    Account.tune: 0.3,
}


def outcome(model, name, arguments):
    """The call's result, or its refusal."""
    try:
        method = getattr(model, name)
        return method(**arguments) if isinstance(arguments, dict) else method(*arguments)
    except (InputError, NotFoundError) as refusal:
        return refusal


@pytest.mark.parametrize("seed", SEEDS)
def test_any_calls_leave_a_whole_model_that_holds_what_it_should(seed, tmp_path):
    account, model = Account(seed), Recognizer()
    chance, durable = account.random, Recognizer.open(tmp_path / "0")
    for step in range(1, 61):
        (verb,) = chance.choices(list(VERBS), VERBS.values())
        name, arguments, apply = verb(account, model)
        before, twin, results = summary(model), copy.deepcopy(model), []

        n_lines = broken_off(lambda: results.append(outcome(model, name, arguments)))  # noqa: B023
        model.check()
        if isinstance(results[0], Exception):
            assert summary(model) == before
        else:
            apply and apply(results[0])
            account.check(model, name, before[2])

        lines = [1 + int(chance.random() * n_lines), chance.randint(1, 60)][: chance.choice([1, 2])]
        error = chance.choice([KeyboardInterrupt, MemoryError])
        was_broken = broken_off(lambda: outcome(twin, name, arguments), *lines, error=error) is None  # noqa: B023
        twin.check()
        assert summary(twin) == (before if was_broken else summary(model))
        outcome(twin, name, arguments)
        twin.check()

        assert isinstance(outcome(durable, name, arguments), Exception) == isinstance(results[0], Exception)
        if step % 15 == 0:
            crashed = shutil.copytree(
                tmp_path / str(step - 15), tmp_path / str(step), ignore=lambda *_: ["lock"]
            )
            durable.close()
            durable = Recognizer.open(crashed)
            model.save(tmp_path / "saved")
            expected, model = summary(model), pickle.loads(pickle.dumps(Recognizer.load(tmp_path / "saved")))
            assert summary(model) == summary(durable) == expected
    durable.close()
