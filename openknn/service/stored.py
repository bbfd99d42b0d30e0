"""A model's folder: a snapshot, and a journal of the writes since. See docs/file-format.md.

Both kinds of file are named by the number of writes that came before them. A new journal is always begun
before the snapshot of its number is written, and older files are deleted only after that.
"""

import logging
import math
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from openknn import archive
from openknn.errors import DamagedFileError, OpenKNNError, StorageError
from openknn.service import snapshots
from openknn.service.hosted import Hosted
from openknn.service.journal import Journal, refusal
from openknn.service.operations import KINDS, Effect, Operation, Request, model_class
from openknn.service.protocol import AnyRequest, write_request
from openknn.service.receipts import Receipts

# A snapshot is due when the journal would take this long to replay, or is this large.
REPLAY_SECONDS = 2.0
JOURNAL_BYTES = 64 * 2**20  # or the snapshot's size, if that is more
# It is also due a while after any write, so that what has left the model leaves the files. These are the
# waits for the smallest models. Larger ones wait longer in proportion, which bounds the load on the disk.
WAIT_SECONDS = {Effect.WRITE: 60.0, Effect.DELETE: 1.0}
_SMALL_BYTES, _LONGEST_WAIT_SECONDS = 50e6, 600.0
# Copying a model that lies on shards can take long. Beyond a short pause, it gets a tenth of the time.
_SHORT_PAUSE_SECONDS, _PAUSE_SHARE = 0.5, 0.1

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
        Journal(draft / "0.journal", 0).close()
        yield draft / f"0.{kind}"
        draft.rename(folder)
        archive.sync_folder(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


class Stored(Hosted):
    """A model whose committed writes outlive the process."""

    def __init__(self, folder: Path, background: snapshots.Writer, reader: Reader | None = None) -> None:
        self.folder, self._background, self._reader = folder, background, reader or Reader()
        self._events = []
        self._saver: threading.Thread | None = None
        self._work = 0.0  # the seconds that the journal's writes took
        self._due_at, self._rest_until = math.inf, 0.0  # when a snapshot should begin, and when it may
        self._observed = 0  # the number of records up to the latest observation
        self._recover()

    def sound_model(self) -> Any:
        """The model, read again from disk if a write broke off half way."""
        if self._unsound:
            self._journal.sync()
            self._journal.close()
            self._recover()
        return self._model

    def commit(self) -> list[tuple[int, Any]]:
        try:
            self._journal.sync()
        except StorageError:
            self._unsound = True  # it is ahead of the disk for good, and must answer no more
            raise
        if self._snapshot_is_due():
            self._snapshot_in_background()
        return super().commit()

    def stats(self) -> dict[str, Any]:
        return super().stats() | {"writes": self._journal.count, "journal_bytes": self._journal.size}

    def snapshot(self) -> None:
        self._wait_for_saver()
        self.sound_model()
        try:
            self._begin_snapshot(snapshots.copied)()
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
        except StorageError as error:
            log.warning("%s keeps its journal: %s", self.folder, error)
        finally:
            self._journal.close()

    def _write(self, requests: list[Request]) -> Any:
        # An erasure's only record is a snapshot, which replaces every file that held the erased bytes.
        operation = requests[0].operation
        as_snapshot = operation.effect is Effect.ERASE or self._rests_on_grouping(operation)
        started, known_events, applied = time.monotonic(), len(self._events), False
        try:
            with nullcontext() if as_snapshot else self._journal.recording(write_request(requests)):
                result = self._run(requests)
                applied = True
                self._keep_receipts(requests, result)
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
            if operation.name in ("observe", "observe_many"):
                self._observed = self._journal.count
        return result

    def _rests_on_grouping(self, operation: Operation) -> bool:
        """Whether the call may mean a group, or the class made of one, that no snapshot holds yet.

        Another release or processor may group the journal's observations otherwise, and a replay would then
        label the wrong points.
        """
        return operation.name in ("name", "rename", "retract") and self._observed > self._saved_count

    def _schedule(self, effect: Effect) -> None:
        wait = min(WAIT_SECONDS[effect] * max(self._saved_bytes / _SMALL_BYTES, 1), _LONGEST_WAIT_SECONDS)
        self._due_at = min(self._due_at, time.monotonic() + wait)

    def _recover(self) -> None:
        self._wait_for_saver()
        count, snapshot = max(self._files(*self._reader.kinds), default=(0, None))
        journals = [(first, path) for first, path in self._files("journal") if first >= count]
        if snapshot is None or not journals:
            raise DamagedFileError(f"{self.folder} lacks its snapshot or journal; restore it from a backup")
        self._load(snapshot, count)
        started, known_events = time.monotonic(), len(self._events)
        for first, path in journals:
            if first != count:
                raise DamagedFileError(
                    f"{self.folder} has writes up to {count}, and {path.name} does not follow on. Restore it "
                    "from a backup; or, to give up the later writes, delete that journal and any higher one"
                )
            count = self._replay(path, first, newest=path == journals[-1][1])
        del self._events[known_events:]  # these were sent when they first happened
        self._work = time.monotonic() - started
        self._observed = count  # for all that is known
        if count > self._saved_count:
            self._schedule(Effect.DELETE)
        self._unsound, self._size = False, len(self._model)
        self._tidy()

    def _load(self, snapshot: Path, count: int) -> None:
        self.kind = snapshot.suffix[1:]
        state = archive.read(snapshot, self.kind, self._reader.allocate)
        with archive.restoring(str(snapshot)):
            receipts, event_count = state.pop("service", (None, 0))
            self._adopt(self._reader.restore(self.kind, state), Receipts(receipts), int(event_count))
        self._saved_count, self._saved_bytes = count, snapshot.stat().st_size

    def _replay(self, path: Path, first: int, *, newest: bool) -> int:
        journal = Journal(path, first)
        try:
            for payload in journal.replay(newest=newest):
                try:
                    super()._write(self._reader.read_record(payload))
                except StorageError:  # a shard is missing, through no fault of the journal
                    raise
                except (OpenKNNError, msgspec.DecodeError) as error:
                    raise journal.damage(
                        f"holds a write that cannot be repeated here ({error})",
                        "Open the folder once with the release and on the machine that wrote it, and stop "
                        "cleanly",
                    ) from error
        except BaseException:
            journal.close()
            raise
        if newest:
            self._journal = journal
        else:
            journal.close()
        return journal.count

    def _snapshot_is_due(self) -> bool:
        if self._due_at == math.inf or self._unsound or (self._saver and self._saver.is_alive()):
            return False
        return time.monotonic() > self._rest_until and (
            self._work > REPLAY_SECONDS
            or self._journal.size > max(JOURNAL_BYTES, self._saved_bytes)
            or time.monotonic() > self._due_at
        )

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

        try:
            self._saver = threading.Thread(target=save, args=(self._begin_snapshot(self._background),))
            self._saver.start()
        except (OSError, MemoryError) as error:
            postpone(error)

    def _begin_snapshot(self, writer: snapshots.Writer) -> snapshots.Job:
        self._begin_journal()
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
                self._journal = Journal(path, old.count)
            except BaseException:
                path.unlink(missing_ok=True)  # the old journal goes on, past this one's number
                raise
            old.close()
        self._work, self._due_at = 0.0, math.inf

    def _tidy(self) -> None:
        outdated = [
            path for count, path in self._files("journal", *self._reader.kinds) if count < self._saved_count
        ]
        for path in [*outdated, *self.folder.glob(".*.partial")]:
            path.unlink()
        archive.sync_folder(self.folder)

    def _files(self, *suffixes: str) -> list[tuple[int, Path]]:
        paths = [path for path in self.folder.iterdir() if path.suffix[1:] in suffixes]
        return sorted((int(path.stem), path) for path in paths if path.stem.isdecimal())

    def _wait_for_saver(self) -> None:
        if self._saver:
            self._saver.join()
            self._saver = None
