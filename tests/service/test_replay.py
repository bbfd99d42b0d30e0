"""A crashed folder, opened by a build that keeps, merges, ages and groups otherwise."""

import shutil
import struct
import zlib

import msgspec
import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import DamagedFileError, InputError, NotFoundError
from openknn.recognition.discovery import held, observations
from openknn.recognition.discovery.discoverer import Discoverer
from openknn.recognition.drift.ageing import Ageing
from openknn.recognition.pruning import cap
from openknn.service import stored


@pytest.fixture(autouse=True)
def _everything_stays_in_the_journal(monkeypatch):
    monkeypatch.setattr(stored, "WAIT_SECONDS", dict.fromkeys(stored.WAIT_SECONDS, 600))
    monkeypatch.setattr(stored, "REPLAY_SECONDS", 600)


@pytest.fixture
def reopened(tmp_path, monkeypatch):
    """Opens a copy of the live folder `tmp_path / "data"` as another build."""

    def reopened():
        copy = shutil.copytree(tmp_path / "data", tmp_path / "crashed")
        monkeypatch.setattr(stored, "this_build", lambda: b"a later release")
        return Recognizer.open(copy)

    return reopened


def around(kind, count, rng):
    return (9 * np.eye(8)[kind] + rng.normal(size=(count, 8))).astype("f4")


def taught(model):
    return {
        each.id: (each.label, each.ref, each.meta, each.vector.tolist())
        for each in model.examples(origin="taught")
    }


def test_late_labels_reach_observations_that_the_later_build_lets_go(tmp_path, reopened, rng, monkeypatch):
    with Recognizer.open(tmp_path / "data") as model:
        for kind in range(3):
            model.enroll(kind, around(kind, 20, rng))
        early = model.observe(around(0, 1, rng)[0], meta="before the snapshot")
        model.snapshot()
        X = np.r_[around(1, 100, rng), around(5, 100, rng)]
        seen = model.observe_many(X, refs=[f"frame {row}" for row in range(200)])
        model.observe_many(np.r_[around(2, 100, rng), around(6, 100, rng)])
        model.relabel(early.id, 0)
        model.relabel([seen.id[0], "frame 101"], "late")
        model.remove(["frame 2", seen.id[102]])
        assert model.learn(X[3], 1, ref="frame 3") == seen.id[3]
        model.rename("late", "later")
        model.deny(X[5], "later")
        model.learn(X[6], 1)
        expected, next_id = taught(model), model.observe(X[0]).id + 1

        monkeypatch.setattr(held, "CAPACITY", 32)
        monkeypatch.setattr(observations, "CAPACITY", 32)
        with reopened() as later:
            assert len(later.examples(origin="observed")) <= 64
            assert taught(later) == expected
            assert later.learn(X[0], 1) == next_id
            later.check()


@pytest.mark.parametrize(
    "options", [{"max_points": 60}, {"half_life": 10}, {"drift": True, "max_points": 60}]
)
def test_edits_and_refs_hit_the_same_points_under_other_merging_and_ageing(
    tmp_path, reopened, rng, monkeypatch, options
):
    with Recognizer.open(tmp_path / "data", **options) as model:
        for step in range(300):
            model.learn(around(step % 3, 1, rng)[0], step % 3, ref=f"item {rng.integers(150)}")
            if step % 7 == 6:
                id = int(rng.choice(list(taught(model))))
                model.relabel(id, "moved") if step % 2 else model.remove(id)
        expected, last = taught(model), model.learn(around(0, 1, rng)[0], 0)

        monkeypatch.setattr(cap, "target", lambda most: most // 3)
        count = Ageing.count
        monkeypatch.setattr(Ageing, "count", lambda self, half_life, id: count(self, half_life // 3, id))
        before_the_cap, set_options = {}, Recognizer.set_options
        monkeypatch.setattr(
            Recognizer,
            "set_options",
            lambda self, **new: (before_the_cap.update(taught(self)), set_options(self, **new)),
        )
        with reopened() as later:
            assert before_the_cap.items() >= expected.items()
            assert later.options == model.options
            assert len(later) <= options.get("max_points", 300)
            assert later.learn(around(0, 1, rng)[0], 0) == last + 1
            later.check()


@pytest.mark.parametrize("auto_enroll", [False, True])
def test_classes_made_of_groups_last_when_no_group_is_found(
    tmp_path, reopened, rng, monkeypatch, auto_enroll
):
    with Recognizer.open(tmp_path / "data", auto_enroll=auto_enroll) as model:
        for kind in range(3):
            model.enroll(kind, around(kind, 40, rng))
        model.observe_many(around(4, 200, rng))
        if not auto_enroll:
            model.name(model.groups()[0].id, "new")
        found = list(model.classes)[3]
        model.deny(around(4, 1, rng)[0] + 3, found)
        model.rename(found, "cy")
        monkeypatch.setattr(Discoverer, "_regroup", lambda self, newest: -1)
        with reopened() as later:
            assert later.classes == model.classes


def test_what_prune_removed_is_in_no_file_and_stays_removed(tmp_path, reopened, rng):
    X = np.r_[around(0, 300, rng), around(1, 300, rng)]
    with Recognizer.open(tmp_path / "data") as model:
        model.learn_many(X, [0] * 300 + [1] * 300)
        removed = model.prune(keep=20).removed
        files = b"".join(path.read_bytes() for path in (tmp_path / "data").rglob("*.*") if path.is_file())
        on_disk = [id for id in removed if X[id].tobytes() in files]
        assert len(on_disk) < len(removed) - 200  # the rest are kept to calibrate on
        with reopened() as later:
            assert len(later) == len(model)
            later.remove(on_disk)  # each can still be removed


def test_a_journal_of_format_1_names_the_same_points_and_prunes_nothing(tmp_path, rng, monkeypatch, caplog):
    with Recognizer.open(tmp_path) as model:
        for kind in range(3):
            model.enroll(kind, around(kind, 40, rng))
        model.observe_many(around(4, 60, rng))
        (group,) = model.groups()
    (path,) = tmp_path.glob("*/*.journal")
    calls = [
        {"op": "name", "group": group.id, "label": "cy"},
        {"op": "prune", "keep": 9},
        {"op": "remove", "id": 5},
    ]
    with path.open("wb") as journal:
        for number, call in enumerate(calls, int(path.stem)):
            payload = msgspec.msgpack.encode([call])
            head = struct.pack("<QQI", number, len(payload), zlib.crc32(payload))
            journal.write(head + struct.pack("<I", zlib.crc32(head)) + payload + b"\1")

    def regrouped(self, group, label):
        raise NotFoundError("no such group")

    monkeypatch.setattr(Recognizer, "name", regrouped)
    with Recognizer.open(tmp_path) as later:
        assert later.classes == {0: 39, 1: 40, 2: 40, "cy": group.size}
    assert "prune again" in caplog.text


def test_the_replay_ends_in_a_snapshot_of_the_later_build(tmp_path, reopened):
    with Recognizer.open(tmp_path / "data") as model:
        model.learn([1.0], "ada")
        with reopened():
            assert sorted(path.name for path in tmp_path.glob("crashed/*/*")) == ["1.journal", "1.recognizer"]


def test_the_same_build_falls_back_when_a_call_fails(tmp_path, monkeypatch, caplog):
    def gone(self, id):
        raise NotFoundError("no such point")

    with Recognizer.open(tmp_path / "data") as model:
        model.remove(model.learn([1.0], "ada"))
        model.learn([2.0], "bo")
        monkeypatch.setattr(Recognizer, "remove", gone)
        with Recognizer.open(shutil.copytree(tmp_path / "data", tmp_path / "crashed")) as later:
            assert later.classes == {"ada": 1, "bo": 1}
    assert "passed over" in caplog.text


def test_an_example_that_cannot_be_learned_here_is_never_passed_over(tmp_path, reopened, monkeypatch):
    def no_encoder(self, x, label):
        raise InputError("cannot load encoder")

    with Recognizer.open(tmp_path / "data") as model:
        model.learn([1.0], "ada")
        monkeypatch.setattr(Recognizer, "learn", no_encoder)
        with pytest.raises(DamagedFileError, match=r"cannot load encoder.*Mend that"):
            reopened()
