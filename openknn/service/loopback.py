"""What stands in for a socket file on a system that has none, such as Windows.

The server listens on a loopback port, with keys made for this run. The file holds that port and those keys,
so whoever can read it can connect, and nobody else.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock
import msgspec
import zmq

from openknn import archive
from openknn.errors import InputError, ServiceError


class Pointer(NamedTuple):
    """The content of the file."""

    endpoint: str
    public: str
    secret: str
    server: str


def is_needed() -> bool:
    return os.name != "posix" or not zmq.has("ipc")


def read(path: Path) -> Pointer | None:
    """None unless a server has written it."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Pointer)
    except (OSError, msgspec.DecodeError):
        return None


@contextmanager
def published(path: Path, pointer: Pointer) -> Iterator[None]:
    lock = filelock.FileLock(path.with_name(f"{path.name}.lock"), mode=0o600)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ServiceError(
            f"another server is listening on {path}; stop it, or choose another path"
        ) from None
    try:
        if path.exists() and not path.is_socket() and not read(path):
            raise InputError(f"{path} exists and is not a server's; choose another path")
        with archive.replacing(path, private=True) as file:
            file.write(msgspec.json.encode(pointer))
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
    finally:
        lock.release()
