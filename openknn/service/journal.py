"""An append-only file of numbered, checksummed records. See docs/file-format.md."""

import logging
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from openknn import archive
from openknn.errors import DamagedFileError, StorageError

_HEAD = struct.Struct("<QQI")  # the record's number, and its payload's size and checksum
_CHECKSUM = struct.Struct("<I")  # of the head, so that an altered size is not taken for a cut
_PENDING, _DONE = b"\x00", b"\x01"  # a record's last byte

log = logging.getLogger(__name__)


class Journal:
    """The records from number `count` on. Read them all with `replay` before adding any."""

    def __init__(self, path: Path, count: int) -> None:
        self.path, self.count = path, count
        self.size = self._synced = 0
        self._failure: OSError | None = None
        self._file = open(path, "r+b", buffering=0, opener=_creating)  # noqa: SIM115
        archive.sync_folder(path.parent)

    def replay(self, *, newest: bool) -> Iterator[memoryview]:
        """Each payload. Only the newest journal of a model can have been cut by a crash."""
        content = self._file.read()
        # Zeros at the end are a record still pending, or blocks that a power cut left unwritten.
        data = memoryview(content.rstrip(b"\0"))
        while (start := self.size + _HEAD.size + _CHECKSUM.size) <= len(data):
            head = data[self.size : self.size + _HEAD.size]
            number, size, checksum = _HEAD.unpack(head)
            if data[start - _CHECKSUM.size : start] != _CHECKSUM.pack(zlib.crc32(head)):
                raise self.damage("is altered")
            if start + size >= len(data):
                break
            if number != self.count or zlib.crc32(data[start : start + size]) != checksum:
                raise self.damage("is altered")
            yield data[start : start + size]
            self.size, self.count = start + size + len(_DONE), self.count + 1
        if self.size < len(content):
            if not newest:
                raise self.damage("is cut")
            log.warning("%s: dropped %d bytes of an unfinished write", self.path, len(content) - self.size)
            self._file.truncate(self.size)
        # A killed process leaves records that were never synced, and retries will be answered from them.
        os.fsync(self._file.fileno())
        self._synced = self.size

    def damage(self, fault: str, cure: str = "Restore the folder from a backup") -> DamagedFileError:
        return DamagedFileError(
            f"{self.path} {fault} at byte {self.size}. {cure}; or, to give up the writes from there on, "
            f"cut the file to {self.size} bytes and delete any higher journal"
        )

    @contextmanager
    def recording(self, payload: bytes) -> Iterator[None]:
        """Add a record that counts only if the block succeeds.

        The bytes go first, so a full disk is met before the model changes. The mark goes last, so a call
        that fails, or that kills the process, is never replayed.
        """
        head = _HEAD.pack(self.count, len(payload), zlib.crc32(payload))
        record = b"".join([head, _CHECKSUM.pack(zlib.crc32(head)), payload, _PENDING])
        try:
            self._write(record, self.size)
            yield
            self._write(_DONE, self.size + len(record) - len(_DONE))
        except BaseException:
            self._cut(self.size)
            raise
        self.size, self.count = self.size + len(record), self.count + 1

    def sync(self) -> None:
        """Put the records on disk. A failure is final: the system may have dropped the unwritten pages."""
        if self._synced < self.size and not self._failure:
            try:
                os.fsync(self._file.fileno())
                self._synced = self.size
            except OSError as error:
                self._failure = error
                self._cut(self._synced)
        if self._failure:
            raise StorageError(f"cannot sync {self.path} ({self._failure}); check the disk and start again")

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes, offset: int) -> None:
        if self._failure:
            self.sync()
        try:
            self._file.seek(offset)
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise refusal(error) from error

    def _cut(self, size: int) -> None:
        try:
            self._file.truncate(size)
        except OSError as error:
            self._failure = error


def refusal(error: OSError) -> StorageError:
    """What a caller is told when the disk does not take a write."""
    log.warning("refused a write: %s", error)
    return StorageError(
        f"the write was refused: {error.strerror}; make room in the data folder and try again"
    )


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)
