"""An append-only file of numbered, checksummed records. See docs/file-format.md."""

import logging
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from openknn import archive
from openknn.errors import DamagedFileError, StorageError
from openknn.migration import journal as format_1

_HEAD = struct.Struct("<4sQQI")  # a frame's tag and number, and its payload's size and checksum
_CHECKSUM = struct.Struct("<I")  # of the head, so that an altered size is not believed
_HEAD_BYTES = _HEAD.size + _CHECKSUM.size
_BEGIN, _CALL, _DONE, _SYNCED = b"jrn2", b"call", b"done", b"sync"

log = logging.getLogger(__name__)


class Record(NamedTuple):
    """A call that succeeded."""

    offset: int
    payload: memoryview
    outcome: bytes


class Journal:
    """The records from number `count` on. `read` and `resume` one that exists before adding any.

    The file is open only between a write and its sync, so an idle model holds no descriptor.

    Attributes
    ----------
    build : bytes
        What wrote the records. It is empty for format 1.
    """

    def __init__(self, path: Path, count: int, build: bytes) -> None:
        self.path, self.count, self.build = path, count, build
        self.size = self._synced = 0
        self._inherited = 0  # the bytes of an earlier process, which may have acknowledged them
        self._failure: OSError | None = None
        self._file: FileIO | None = None

    def read(self) -> list[Record]:
        """The whole records, up to the first fault. A fault in what has been synced is damage."""
        content = self.path.read_bytes()
        start = content[: _HEAD.size].rstrip(b"\0")  # a power cut may have left zeros
        if not _BEGIN.startswith(start[: len(_BEGIN)]):
            return self._read_format_1(content)
        records, offset, call = [], 0, None
        while frame := _frame_at(content, offset):
            tag, number, payload = frame
            end = offset + _HEAD_BYTES + len(payload)
            if tag == _BEGIN and not offset and number == self.count:
                build = bytes(payload)
            elif tag == _CALL and offset and call is None and number == self.count:
                call = Record(offset, payload, b"")
            elif tag == _DONE and call and number == zlib.crc32(call.payload):
                records.append(call._replace(outcome=bytes(payload)))
                self.size, self.count, self.build, call = end, self.count + 1, build, None
            elif tag == _SYNCED and number == offset == self.size:
                self.size = end
            else:
                break
            offset = end
        if _is_synced_beyond(content, offset):
            raise self.damage("is altered", self.size)
        return records

    def resume(self) -> None:
        """Make ready to go on after `read`."""
        if unfinished := self.path.stat().st_size - self.size:
            log.warning("%s: dropped %d bytes of an unfinished write", self.path, unfinished)
            os.truncate(self.path, self.size)
        self._inherited = self.size
        # A killed process leaves records that were never synced, and retries will be answered from them.
        self.sync()

    def damage(self, fault: str, offset: int, cure: str = "Restore it from a backup") -> DamagedFileError:
        return DamagedFileError(
            f"{self.path} {fault} at byte {offset}. {cure}; or, to give up the writes from there on, "
            f"cut the file to {offset} bytes and delete any higher journal"
        )

    @contextmanager
    def recording(self, payload: bytes) -> Iterator[bytearray]:
        """Add a record that counts only if the block succeeds. The block may fill in its outcome.

        The call goes first, so a full disk is met before the model changes. Its outcome goes last, so a
        call that fails, or that kills the process, is never replayed.
        """
        call = b"" if self.size else _frame(_BEGIN, self.count, self.build)
        call += _frame(_CALL, self.count, payload)
        try:
            self._write(call, self.size)
            yield (outcome := bytearray())
            done = _frame(_DONE, zlib.crc32(payload), bytes(outcome))
            self._write(done, self.size + len(call))
        except BaseException:
            self._cut(self.size)
            raise
        self.size, self.count = self.size + len(call) + len(done), self.count + 1

    def sync(self) -> None:
        """Put the records on disk. A failure is final: the system may have dropped the unwritten pages."""
        if self._synced < self.size and not self._failure:
            try:
                archive.sync(self._opened().fileno())
            except OSError as error:
                self._cut(max(self._synced, self._inherited))
                self._failure = error
            else:
                self._mark_synced()
        self.close()
        if self._failure:
            raise StorageError(f"cannot sync {self.path} ({self._failure}); check the disk and start again")

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _read_format_1(self, content: bytes) -> list[Record]:
        found, self.size, is_altered = format_1.read(content, self.count)
        if is_altered:
            raise self.damage("is altered", self.size)
        if found:
            self.count, self.build = self.count + len(found), b""
        return [Record(offset, payload, b"") for offset, payload in found]

    def _mark_synced(self) -> None:
        """The mark itself need not be synced: whenever it reaches the disk, all before it is there."""
        if self.build:
            mark = _frame(_SYNCED, self.size, b"")
            with suppress(StorageError):  # the next record will be written over what got there
                self._write(mark, self.size)
                self.size += len(mark)
        self._synced = self.size

    def _opened(self) -> FileIO:
        if not self._file:
            self._file = FileIO(self.path, "r+")
        return self._file

    def _write(self, data: bytes, offset: int) -> None:
        if self._failure:
            self.sync()
        try:
            file = self._opened()
            file.seek(offset)
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            raise refusal(error) from error

    def _cut(self, size: int) -> None:
        try:
            if self._file:
                self._file.truncate(size)
        except OSError as error:
            self._failure = error


def refusal(error: OSError) -> StorageError:
    """What a caller is told when the disk does not take a write."""
    log.warning("refused a write: %s", error)
    return StorageError(
        f"the write was refused: {error.strerror}; make room in the data folder and try again"
    )


def _frame(tag: bytes, number: int, payload: bytes) -> bytes:
    head = _HEAD.pack(tag, number, len(payload), zlib.crc32(payload))
    return b"".join([head, _CHECKSUM.pack(zlib.crc32(head)), payload])


def _frame_at(content: bytes, offset: int) -> tuple[bytes, int, memoryview] | None:
    """The tag, number and payload of the frame that begins there, if a whole one does."""
    head, start = content[offset : offset + _HEAD.size], offset + _HEAD_BYTES
    if content[offset + _HEAD.size : start] != _CHECKSUM.pack(zlib.crc32(head)):
        return None
    tag, number, size, checksum = _HEAD.unpack(head)
    payload = memoryview(content)[start : start + size]
    return (tag, number, payload) if len(payload) == size and zlib.crc32(payload) == checksum else None


def _is_synced_beyond(content: bytes, offset: int) -> bool:
    while (offset := content.find(_SYNCED, offset + 1)) >= 0:
        if content.startswith(_frame(_SYNCED, offset, b""), offset):
            return True
    return False
