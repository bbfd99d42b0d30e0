"""One shard, which runs as a Ray actor: its part of each index, kept on disk as the server keeps a model."""

import io
import operator
import shutil
from functools import reduce
from pathlib import Path
from typing import Any

import filelock
import msgspec
import numpy as np

from openknn import archive
from openknn.errors import StorageError
from openknn.search.compact import CompactIndex
from openknn.search.index import Index, Stats
from openknn.service import snapshots
from openknn.service.forms import NOTHING, Form
from openknn.service.journal import refusal
from openknn.service.operations import WRITE, Operation
from openknn.service.stored import Reader, Stored, founding

Rows = dict[str, np.ndarray]  # "ids", and any of "points" and the index's columns

_KIND = "shard"
_HANDOVER_SECONDS = 30
_ROWS = Form(
    bytes,
    lambda rows: b"".join(archive.pieces("rows", rows)),
    lambda data: archive.parse(io.BytesIO(data), "rows"),
)
_WRITES = {
    verb: Operation(f"{_KIND}.{verb}", WRITE, NOTHING, rows=_ROWS) for verb in ("add", "assign", "discard")
}


class _Part:
    """The writes that a journal can repeat."""

    def __init__(self, index: Index) -> None:
        self.index, self.state = index, index.state

    def __len__(self) -> int:
        return len(self.index)

    def add(self, rows: Rows) -> None:
        self.index.extend(rows["points"], rows["ids"])
        self.assign(rows)

    def assign(self, rows: Rows) -> None:
        slots = self.index.slots_of(rows["ids"])
        for name in rows.keys() & self.index.columns.keys():
            self.index.columns[name][slots] = rows[name]

    def discard(self, rows: Rows) -> None:
        """Remove those of the ids that are here."""
        self.index.discard(rows["ids"])


_REQUEST: Any = reduce(operator.or_, (operation.request for operation in _WRITES.values()))
_READER = Reader(
    (_KIND,),
    msgspec.msgpack.Decoder(list[_REQUEST]).decode,
    lambda _, state: _Part(CompactIndex.from_state(state)),
)


class Shard:
    """Parts by number. Ray makes a new Shard when one dies, and it reads each part again on first use.

    Ray repeats a call that got no answer, so every method can come twice.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._parts = folder, dict[int, Stored]()
        self._lock = filelock.FileLock(folder / "lock", mode=0o600, thread_local=False)

    def ping(self) -> None:
        """Answers beside the other calls, which tells a busy shard from a missing one."""

    def open(self, parts: list[int]) -> int:
        """Be ready to serve these parts, and return the number of their points."""
        self._claim()
        return sum(len(self._index(part)) for part in parts)

    def create(self, part: int, arguments: tuple) -> None:
        self._claim()
        if not (folder := self._folder / str(part)).exists():
            shutil.rmtree(f"{folder}.partial", ignore_errors=True)
            try:
                with founding(folder, _KIND) as snapshot:
                    archive.write(snapshot, _KIND, Index(*arguments).state(), private=True)
            except OSError as error:
                raise refusal(error) from error

    def drop(self, parts: list[int]) -> None:
        for part in parts:
            self._close(part)
            shutil.rmtree(self._folder / str(part), ignore_errors=True)

    def write(self, part: int, seq: int, verb: str, rows: Rows) -> None:
        """Apply a write unless its `seq` has come before, and answer once it is on disk."""
        stored = self._stored(part)
        try:
            stored.call(_WRITES[verb].pack((rows,), {}, client="driver", seq=seq, ack=seq))
            stored.commit()
        except StorageError:
            self._close(part)  # after a failed sync, memory is ahead of the disk
            raise

    def snapshot(self, part: int) -> None:
        self._stored(part).snapshot()

    def nearest(self, part: int, points: np.ndarray, k: int, radius: float, skip: Any, exact: bool) -> tuple:
        # Ray lends arrays read-only, and kernels are compiled for writable ones.
        return self._index(part).nearest_many(points.copy(), k, radius, as_ids=True, skip=skip, exact=exact)

    def watch(self, part: int, points: np.ndarray) -> None:
        self._index(part).watch(points.copy())

    def rows(self, part: int, name: str, ids: np.ndarray) -> np.ndarray:
        index = self._index(part)
        return index.rows(name, index.slots_of(ids))

    def stats(self, part: int, k: int) -> Stats:
        return self._index(part).stats(k)

    def _index(self, part: int) -> Index:
        return self._stored(part).sound_model().index

    def _stored(self, part: int) -> Stored:
        if part not in self._parts:
            self._claim()
            if not (folder := self._folder / str(part)).is_dir():
                raise StorageError(f"{folder} is gone, and its points with it; load the model again")
            self._parts[part] = Stored(folder, snapshots.copied, _READER)
        return self._parts[part]

    def _close(self, part: int) -> None:
        if stored := self._parts.pop(part, None):
            stored.close(snapshot=False)

    def _claim(self) -> None:
        """A process that Ray has given up for dead may still be writing."""
        if self._lock.is_locked:
            return
        if not self._folder.is_dir():
            raise StorageError(f"a node cannot see {self._folder}; give a folder that all the nodes share")
        try:
            self._lock.acquire(timeout=_HANDOVER_SECONDS)
        except filelock.Timeout:
            raise StorageError(f"{self._folder} is held by the shard's former process; stop that") from None
