"""The data folder, through `Recognizer.open`. A copy of a live folder is what a crash would leave."""

import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

from openknn import Recognizer, archive
from openknn.errors import DamagedFileError, InputError, LimitError, StorageError
from openknn.service import catalog, durable, snapshots, stored
from openknn.service.operations import Effect
from tests.service.test_client import comparable


@pytest.fixture(autouse=True)
def _no_snapshot_by_the_clock(monkeypatch):
    monkeypatch.setattr(stored, "WAIT_SECONDS", dict.fromkeys(stored.WAIT_SECONDS, 600))


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def model(data):
    with Recognizer.open(data) as model:
        yield model


@pytest.fixture
def crash(data):
    numbers = itertools.count()
    return lambda: shutil.copytree(data, data.with_name(f"crash-{next(numbers)}"))


def size_of(folder):
    with Recognizer.open(folder) as model:
        return len(model)


def files_of(folder):
    return sorted(path.name for path in (folder / "default.model").iterdir())


def learn_three(model, data):
    """Returns where each record ends."""
    ends = []
    for i in range(3):
        model.learn([i, 1.0], "ada")
        ends.append((data / "default.model/0.journal").stat().st_size)
    return ends


@contextmanager
def files_limited_to(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_crash_changes_no_id_class_group_or_verdict(model, crash, blobs, rng):
    X, y = blobs
    strangers = rng.normal(size=(60, 6)) + 8 * np.eye(6)[4]
    twin, events, twin_events = Recognizer(), [], []
    model.subscribe(events.append)
    twin.subscribe(twin_events.append)
    for each in (model, twin):
        each.learn_many(X[:90], y[:90])
        each.observe_many(strangers[:20])
        if each is model:
            model.snapshot()
        each.remove(5)
        each.rename("ada", "bo")
        for x, label, stranger in zip(X[90:], y[90:], strangers[20:], strict=False):
            each.learn(x, label)
            each.observe(stranger)
    assert events == twin_events != []
    with Recognizer.open(crash()) as reopened:
        for step in (
            lambda m: (m.classes, m.groups(), m.rates),
            lambda m: m.observe_many(strangers[50:]),
            lambda m: m.name(m.groups()[0].id, "cy"),
            lambda m: m.learn(X[0], "ada"),
            lambda m: m.recognize_many(X + 0.5),
        ):
            assert comparable(step(reopened)) == comparable(step(twin))


def test_a_removed_point_leaves_the_files_of_an_idle_program(data, blobs, monkeypatch):
    monkeypatch.setitem(stored.WAIT_SECONDS, Effect.DELETE, 0.05)
    monkeypatch.setattr(durable, "_UPKEEP_SECONDS", 0.02)
    with Recognizer.open(data) as model:
        model.learn_many(*blobs)
        model.remove(7)
        deadline = time.monotonic() + 60
        while files_of(data) != ["2.journal", "2.recognizer"] and time.monotonic() < deadline:
            time.sleep(0.01)
        files = b"".join(path.read_bytes() for path in data.rglob("*") if path.is_file())
        assert [x.tobytes() in files for x in blobs[0][6:9]] == [True, False, True]


def test_a_program_that_never_closes_leaves_no_journal(data):
    Recognizer.open(data).learn([1.0], "ada")
    assert files_of(data) == ["1.journal", "1.recognizer"]
    program = "import openknn, sys; model = openknn.Recognizer.open(sys.argv[1]); model.learn([2.0], 'bo')"
    subprocess.run([sys.executable, "-c", program, data], check=True)
    assert files_of(data) == ["2.journal", "2.recognizer"]


def test_the_folder_is_private_and_locked(model, data):
    model.learn([1.0], "ada")
    model.snapshot()
    assert all(path.stat().st_mode & 0o077 == 0 for path in [data, *data.rglob("*")])
    with pytest.raises(StorageError, match="in use"):
        Recognizer.open(data)
    model.close()
    with pytest.raises(StorageError, match="closed"):
        model.learn([2.0], "ada")
    assert size_of(data) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_write_can_read_and_leaves_the_lock_alone(model, data):
    model.learn([1.0], "ada")
    writing, forked = threading.Event(), threading.Event()
    model.subscribe(lambda event: (writing.set(), forked.wait(60)))
    (writer := threading.Thread(target=model.learn, args=([2.0], "bo"))).start()
    writing.wait(60)
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(20)
            with pytest.raises(StorageError, match="another process"):
                model.learn([3.0], "cy")
            model.close()
            status = len(model)
        finally:
            os._exit(status)
    forked.set()
    writer.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    with pytest.raises(StorageError, match="in use"):
        Recognizer.open(data)


def test_a_forked_child_that_exits_leaves_the_folder_locked(data):
    program = """
import openknn, os, sys
model = openknn.Recognizer.open(sys.argv[1])
if not os.fork():
    del model
    sys.exit()
os.wait()
openknn.Recognizer.open(sys.argv[1])
"""
    assert (
        "is in use"
        in subprocess.run([sys.executable, "-c", program, data], capture_output=True, text=True).stderr
    )


def test_options_are_kept_and_never_silently_replaced(data):
    Recognizer.open(data).close()  # with neither options nor points, it has nothing to lose
    Recognizer.open(data, k=3).close()
    with pytest.raises(InputError, match="has k=3, not 5"):
        Recognizer.open(data, k=5)
    for options in ({}, {"k": 3}, {"k": 3, "seed": 0}):
        with Recognizer.open(data, **options) as model:
            assert model.options["k"] == 3


def test_a_model_with_points_is_never_replaced(model, data):
    model.learn([1.0], "ada")
    model.close()
    with pytest.raises(InputError, match="has the default k, not 5"):
        Recognizer.open(data, k=5)
    assert size_of(data) == 1


def test_an_encoder_function_runs_once_and_the_journal_keeps_its_vectors(data, crash):
    calls = []

    def encoder(word):
        calls.append(word)
        return [len(word), word.count("a")]

    with Recognizer.open(data, encoder=encoder) as model:
        model.enroll("fruit", ["banana", "papaya"])
        assert model.recognize(x="banana").label == "fruit"
        assert calls == ["banana", "papaya", "banana"]
        with Recognizer.open(crash()) as reopened:
            assert reopened.recognize([6, 3]).label == "fruit"


def test_a_cut_journal_opens_and_an_altered_one_does_not(model, data, crash, caplog):
    ends = learn_three(model, data)
    journal = crash() / "default.model/0.journal"
    whole = journal.read_bytes()
    journal.write_bytes(whole.replace(b"ada", b"eve"))
    with pytest.raises(DamagedFileError, match="is altered"):
        Recognizer.open(journal.parents[1])
    journal.write_bytes(whole[: ends[1] + 9])
    assert size_of(journal.parents[1]) == 2
    assert "dropped 9 bytes" in caplog.text


def test_every_stage_of_a_snapshot_opens_and_no_missing_piece_passes(model, data, crash):
    ends = learn_three(model, data)
    before = crash() / "default.model"
    model.snapshot()
    model.learn([5.0, 1.0], "ada")
    assert files_of(data) == ["3.journal", "3.recognizer"]

    def folder_with(*names, cut=None):
        folder = crash() / "default.model"
        shutil.copytree(before, folder, dirs_exist_ok=True)
        for path in folder.iterdir():
            if path.name not in names:
                path.unlink()
        if cut:
            os.truncate(folder / cut[0], cut[1])
        (folder / ".0123.partial").write_bytes(b"half a snapshot")
        return folder.parent

    early = ("0.recognizer", "0.journal", "3.journal")
    for names in (early, (*early, "3.recognizer"), ("0.journal", "3.journal", "3.recognizer")):
        folder = folder_with(*names)
        assert size_of(folder) == 4
        assert files_of(folder) == ["4.journal", "4.recognizer"]
    for folder in (
        folder_with("3.recognizer"),
        folder_with("0.journal", "3.journal"),
        folder_with("0.recognizer", "3.journal"),
        folder_with(*early, cut=("0.journal", ends[1])),
        folder_with(*early, cut=("0.journal", ends[1] + 9)),
        folder_with(*early, "3.recognizer", cut=("3.recognizer", 100)),
    ):
        with pytest.raises(DamagedFileError, match="backup"):
            Recognizer.open(folder)


def test_snapshots_keep_the_journal_short(model, data, crash, monkeypatch):
    monkeypatch.setattr(stored, "REPLAY_SECONDS", 0)
    model.learn([1.0], "ada")
    assert "1.journal" in files_of(data)
    for i in range(50):
        model.learn([float(i)], "ada")
    model.close()
    assert files_of(data) == ["51.journal", "51.recognizer"]
    assert size_of(data) == 51


def test_a_full_disk_refuses_writes_and_changes_nothing(model, crash, blobs):
    X, y = blobs
    model.learn_many(X, y)
    before = comparable(model.recognize_many(X))
    with files_limited_to(1_000):
        for write in (
            lambda: model.learn(X[0], "bo"),
            lambda: model.forget("ada"),
            lambda: model.learn_many(X, y),
        ):
            with pytest.raises(StorageError, match="make room"):
                write()
            assert comparable(model.recognize_many(X)) == before
    assert model.learn(X[0], "bo") == 120
    assert size_of(crash()) == 121


def test_a_failed_background_snapshot_loses_nothing(model, data, crash, monkeypatch, caplog):
    def no_room(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(stored, "REPLAY_SECONDS", 0)
        patch.setattr(archive, "pieces", no_room)
        for i in range(5):
            model.learn([float(i)], "ada")
        model.close()
    assert "no snapshot" in caplog.text
    assert size_of(data) == 5


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("writer", [snapshots.copied, snapshots.forked])
def test_a_snapshot_is_of_its_moment_and_whole_or_absent(tmp_path, writer):
    points = np.zeros(1_000)
    finish = writer(tmp_path / "good", "thing", lambda: {"points": points.copy()})
    points += 1
    finish()
    assert not archive.read(tmp_path / "good", "thing")["points"].any()
    with files_limited_to(1_000), pytest.raises(OSError, match="too large"):
        writer(tmp_path / "bad", "thing", lambda: {"points": points})()
    assert [path.name for path in tmp_path.iterdir()] == ["good"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_writer_that_is_stuck_ends_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "STUCK_SECONDS", 1)
    with (held := threading.Lock()), pytest.raises(OSError, match="killed"):
        snapshots.forked(tmp_path / "stuck", "thing", held.acquire)()
    assert not any(tmp_path.iterdir())


def test_after_a_failed_sync_nothing_more_is_acknowledged(model, data, monkeypatch):
    def broken(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    model.learn([1.0], "ada")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", broken)
        with pytest.raises(StorageError, match="check the disk"):
            model.learn([2.0], "ada")
    for call in (lambda: model.learn([3.0], "ada"), lambda: model.classes):
        with pytest.raises(StorageError, match="check the disk"):
            call()
    model.close()
    assert size_of(data) == 1


@pytest.mark.parametrize("closing", [False, True])
def test_a_write_that_is_interrupted_leaves_no_half_change(model, data, crash, monkeypatch, closing):
    learn, crashed = Recognizer.learn, []

    def interrupted(self, x, label):
        learn(self, x, label)
        crashed.append(crash())
        raise KeyboardInterrupt

    model.learn([1.0], "ada")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Recognizer, "learn", interrupted)
        model.learn([2.0], "bo")
    if closing:
        model.close()
        assert files_of(data) == ["1.journal", "1.recognizer"]
    assert model.classes == {"ada": 1}
    assert size_of(crashed[0]) == 1


def test_the_number_of_models_is_limited(monkeypatch):
    monkeypatch.setattr(catalog, "MAX_MODELS", 1)
    models = catalog.Catalog(None)
    models.create("a", "recognizer", {})
    with pytest.raises(LimitError, match="at most 1 models"):
        models.create("b", "recognizer", {})
