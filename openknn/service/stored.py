"""A model's folder: a snapshot, and a journal of the writes since. See docs/file-format.md.

Both kinds of file are named by the number of writes that came before them. A new journal is always begun
before the snapshot of its number is written, and older files are deleted only after that.
"""

import logging
import math
import random
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from openknn import archive
from openknn.errors import DamagedFileError, OpenKNNError, StorageError
from openknn.service import replay, snapshots
from openknn.service.build import this_build
from openknn.service.footprint import array_bytes
from openknn.service.hosted import Hosted
from openknn.service.journal import Journal, Record, refusal
from openknn.service.operations import KINDS, Effect, Request, model_class
from openknn.service.protocol import AnyRequest, write_request
from openknn.service.receipts import Receipts
from openknn.service.scrubbing import scrubbed

# A snapshot is due when the journal would take this long to replay, or is this large.
REPLAY_SECONDS = 2.0
JOURNAL_BYTES = 64 * 2**20  # or the snapshot's size, if that is more
# It is also due a while after any write, so that what has left the model leaves the files. These are the
# waits for the smallest models. Larger ones wait longer in proportion, which bounds the load on the disk.
WAIT_SECONDS = {Effect.WRITE: 60.0, Effect.DELETE: 1.0}
_SMALL_BYTES, _LONGEST_WAIT_SECONDS = 50e6, 600.0
# Copying a model that lies on shards can take long. Beyond a short pause, it gets a tenth of the time.
_SHORT_PAUSE_SECONDS, _PAUSE_SHARE = 0.5, 0.1
QUICK_COPY_BYTES = 16e6  # a smaller model is copied sooner than the process is forked

log = logging.getLogger(__name__)


class Reader(NamedTuple):
    """How a folder's files become a model again. The defaults suit the server's own kinds of model."""

    kinds: tuple[str, ...] = tuple(KINDS)
    read_record: Callable[[memoryview], Any] = msgspec.msgpack.Decoder(list[AnyRequest]).decode
    restore: Callable[[str, archive.State], Any] = lambda kind, state: model_class(kind).from_state(state)
    allocate: archive.Allocator = np.empty


@contextmanager
def founding(folder: Path, kind: str) -> Iterator[Path]:
    """Where to write the first snapshot of a model, whose folder then appears whole."""
    draft = folder.with_name(f"{folder.name}.partial")
    try:
        draft.mkdir(mode=0o700)
        (draft / "0.journal").touch(mode=0o600)
        yield draft / f"0.{kind}"
        draft.rename(folder)
        archive.sync_folder(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def is_settled(folder: Path) -> bool:
    """Whether a model's folder is as a clean stop leaves it: one snapshot, and an empty journal."""
    files = list(folder.iterdir())
    return len(files) == 2 and any(path.suffix == ".journal" and not path.stat().st_size for path in files)


class Stored(Hosted):
    """A model whose committed writes outlive the process."""

    def __init__(self, folder: Path, background: snapshots.Writer, reader: Reader | None = None) -> None:
        self.folder, self._background, self._reader = folder, background, reader or Reader()
        self._events = []
        self._stagger = random.SystemRandom().uniform(0, 0.5)
        self._saver: threading.Thread | None = None
        self._work = 0.0  # the seconds that the journal's writes took
        self._due_at, self._rest_until = math.inf, 0.0  # when a snapshot should begin, and when it may
        self._outruns_journal = False  # whether the model holds what another build might not replay
        started = time.thread_time()
        self._recover()
        self._array_bytes, self._commits = array_bytes(self.model), 0
        self.opening_seconds = time.thread_time() - started

    def sound_model(self) -> Any:
        """The model, read again from disk if a write broke off half way."""
        if self._unsound:
            self._journal.sync()
            self._journal.close()
            self._recover()
        return self.model

    def commit(self) -> list[tuple[int, Any]]:
        try:
            self._journal.sync()
        except StorageError:
            self._unsound = True  # it is ahead of the disk for good, and must answer no more
            raise
        self._commits += 1
        if (is_due := self.is_snapshot_due()) or self._commits.bit_count() == 1:  # ever more seldom
            self._array_bytes = array_bytes(self.model)
        if is_due:
            self._snapshot_in_background()
        return super().commit()

    def keep_up(self) -> None:
        """Begin the snapshot that is due. A small one is waited for, so that many models take turns."""
        self.commit()
        if self.disk_bytes < QUICK_COPY_BYTES:
            self._wait_for_saver()

    def is_snapshot_due(self) -> bool:
        if self._due_at == math.inf or self._unsound or self.is_saving():
            return False
        return time.monotonic() > self._rest_until and (
            self._work > REPLAY_SECONDS
            or self._journal.size > max(JOURNAL_BYTES, self._saved_bytes)
            or time.monotonic() > self._due_at
        )

    def is_saving(self) -> bool:
        return bool((saver := self._saver) and saver.is_alive())

    @property
    def memory_bytes(self) -> int:
        """An estimate. The files' size stands for what is not in arrays, and for the latest writes."""
        return self._array_bytes + self.disk_bytes

    @property
    def disk_bytes(self) -> int:
        return self._saved_bytes + self._journal.size

    def stats(self) -> dict[str, Any]:
        return super().stats() | {"writes": self._journal.count, "journal_bytes": self._journal.size}

    def snapshot(self) -> None:
        self._wait_for_saver()
        self.sound_model()
        try:
            self._begin_snapshot(snapshots.copied)()
            self._outruns_journal = False
        except StorageError:
            raise
        except OSError as error:
            self._schedule(Effect.WRITE)
            raise refusal(error) from error

    def close(self, *, snapshot: bool = True) -> None:
        """A last snapshot spares the next start, which may be of a newer release, a replay."""
        try:
            self._wait_for_saver()
            if snapshot and self._saved_count < self._journal.count:
                self.snapshot()
        except (OpenKNNError, OSError, MemoryError) as error:
            log.warning("%s keeps its journal: %s", self.folder, error)
        finally:
            self._journal.close()
            super().close()

    def _write(self, requests: list[Request]) -> Any:
        operation = requests[0].operation
        as_snapshot = self._outruns_journal or not replay.can_repeat(operation)
        if not as_snapshot and isinstance(getattr(self.model, "encoder", None), str):
            requests = self._reader.read_record(
                memoryview(write_request(replay.encoded(self.model, requests)))
            )
        recording = (
            nullcontext(bytearray()) if as_snapshot else self._journal.recording(write_request(requests))
        )
        started, known_events, applied = time.monotonic(), len(self._events), False
        try:
            with recording as outcome:
                result = self._run(requests)
                applied = True
                self._keep_receipts(requests, result)
                outcome += replay.outcome(requests, result)
            if as_snapshot:
                self.snapshot()
        except BaseException as error:
            # A refused call has changed nothing. Any other failure may have left half a change.
            self._unsound = applied or not isinstance(error, OpenKNNError)
            del self._events[known_events:]
            raise
        if not as_snapshot:
            self._work += time.monotonic() - started
            self._schedule(operation.effect)
            if any(replay.is_self_enrolment(event) for _, event in self._events[known_events:]):
                self._catch_up()
        return result

    def _catch_up(self) -> None:
        """Save what the journal cannot vouch for. Until that succeeds, each write takes a snapshot."""
        self._outruns_journal = True
        try:
            self.snapshot()
        except StorageError as error:
            log.warning("no snapshot of %s for now: %s", self.folder, error)

    def _schedule(self, effect: Effect) -> None:
        wait = min(WAIT_SECONDS[effect] * max(self._saved_bytes / _SMALL_BYTES, 1), _LONGEST_WAIT_SECONDS)
        # Models that are written together must not all fall due together.
        self._due_at = min(self._due_at, time.monotonic() + wait * (1 - self._stagger))

    def _recover(self) -> None:
        self._wait_for_saver()
        count, snapshot = max(self._files(*self._reader.kinds), default=(0, None))
        journals = [(first, path) for first, path in self._files("journal") if first >= count]
        if snapshot is None or not journals:
            raise DamagedFileError(f"{self.folder} lacks its snapshot or journal; restore it from a backup")
        self._saved_count, self._saved_bytes = count, snapshot.stat().st_size
        records: list[tuple[Journal, Record]] = []
        for first, path in journals:
            if first != count:
                raise DamagedFileError(
                    f"{self.folder} has writes up to {count}, and {path.name} does not follow on. Restore it "
                    "from a backup; or, to give up the later writes, delete that journal and any higher one"
                )
            journal = Journal(path, first, this_build())
            records += [(journal, record) for record in journal.read()]
            count = journal.count
        started, known_events = time.monotonic(), len(self._events)
        is_exact = self._repeat_exactly(snapshot, records)
        if not is_exact:
            self._repeat_carefully(snapshot, records)
        del self._events[known_events:]  # these were sent when they first happened
        journal.resume()
        self._journal, self._unsound, self._size = journal, False, len(self.model)
        if records:
            self._work = time.monotonic() - started
            self._schedule(Effect.DELETE)
        self._tidy()
        if not is_exact:
            self._catch_up()

    def _load(self, snapshot: Path) -> None:
        self.kind = snapshot.suffix[1:]
        state = archive.read(snapshot, self.kind, self._reader.allocate)
        with archive.restoring(str(snapshot)):
            receipts, event_count, *build = state.pop("service", (None, 0))
            self._adopt(self._reader.restore(self.kind, state), Receipts(receipts), int(event_count))
        if build != [this_build()]:
            self._receipts.give_up_reports()  # their layout may have changed

    def _state(self) -> archive.State:
        return self.model.state() | {"service": [self._receipts.state(), self._event_count, this_build()]}

    def _repeat_exactly(self, snapshot: Path, records: list[tuple[Journal, Record]]) -> bool:
        """Make the calls again as they were made, if that is sure to give the same model."""
        if any(journal.build != this_build() for journal, _ in records):
            return False
        self._load(snapshot)
        try:
            for _, record in records:
                requests = self._reader.read_record(record.payload)
                if replay.outcome(requests, super()._write(requests)) != record.outcome:
                    return False
        except StorageError:  # a shard is missing, through no fault of the journal
            raise
        except (OpenKNNError, msgspec.DecodeError):
            return False
        return True

    def _repeat_carefully(self, snapshot: Path, records: list[tuple[Journal, Record]]) -> None:
        log.info("%s: replaying %d writes of another release or processor", self.folder, len(records))
        self._load(snapshot)
        calls = []
        for journal, record in records:
            with _naming_the_record(journal, record):
                calls.append(self._reader.read_record(record.payload))
        with replay.Careful(self.model, calls, self._run, self._keep_receipts) as careful:
            for requests, (journal, record) in zip(calls, records, strict=True):
                with _naming_the_record(journal, record):
                    careful.repeat(requests, record.outcome)

    def _snapshot_in_background(self) -> None:
        """After a failure the journals still hold everything."""

        def postpone(error: Exception) -> None:
            log.warning("no snapshot of %s for now: %s", self.folder, error)
            self._work, self._due_at = 0.0, math.inf
            self._schedule(Effect.WRITE)

        def save(finish: snapshots.Job) -> None:
            try:
                finish()
            except OSError as error:
                postpone(error)

        writer = snapshots.copied if self.disk_bytes < QUICK_COPY_BYTES else self._background
        try:
            finish = self._begin_snapshot(writer)
        except (OSError, MemoryError, RuntimeError) as error:
            postpone(error)
            return
        try:
            (saver := threading.Thread(target=save, args=(finish,))).start()
            self._saver = saver
        except RuntimeError:  # the system allows no more threads
            save(finish)

    def _begin_snapshot(self, writer: snapshots.Writer) -> snapshots.Job:
        self._begin_journal()
        self._receipts.rewrite(partial(scrubbed, self.kind, self.model))
        count = self._journal.count
        path = self.folder / f"{count}.{self.kind}"
        started, write = time.monotonic(), writer(path, self.kind, self._state)
        self._rest_until = started + (time.monotonic() - started - _SHORT_PAUSE_SECONDS) / _PAUSE_SHARE

        def finish() -> None:
            write()
            self._saved_count, self._saved_bytes = count, path.stat().st_size
            self._tidy()

        return finish

    def _begin_journal(self) -> None:
        old = self._journal
        old.sync()
        if old.size:
            path = self.folder / f"{old.count}.journal"
            try:
                path.touch(mode=0o600)
                archive.sync_folder(self.folder)
            except BaseException:
                path.unlink(missing_ok=True)  # the old journal goes on, past this one's number
                raise
            self._journal = Journal(path, old.count, this_build())
        self._work, self._due_at = 0.0, math.inf

    def _tidy(self) -> None:
        outdated = [
            path for count, path in self._files("journal", *self._reader.kinds) if count < self._saved_count
        ]
        if outdated := [*outdated, *self.folder.glob(".*.partial")]:
            archive.sync_folder(self.folder)  # a killed process may have left its snapshot's name unsynced
            for path in outdated:
                path.unlink()
            archive.sync_folder(self.folder)

    def _files(self, *suffixes: str) -> list[tuple[int, Path]]:
        paths = [path for path in self.folder.iterdir() if path.suffix[1:] in suffixes]
        return sorted((int(path.stem), path) for path in paths if path.stem.isdecimal())

    def _wait_for_saver(self) -> None:
        if self._saver:
            self._saver.join()
            self._saver = None


@contextmanager
def _naming_the_record(journal: Journal, record: Record) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except (OpenKNNError, msgspec.DecodeError) as error:
        fault = f"holds a write that cannot be repeated here ({error})"
        raise journal.damage(fault, record.offset, "Mend that, or use the release that wrote it") from error
