"""CURVE key files, and the list of who may read and who may write."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import zmq
import zmq.auth
from zmq.utils import z85

from openknn.archive import FilePath
from openknn.errors import InputError

log = logging.getLogger(__name__)


def generate(name: FilePath) -> tuple[Path, Path]:
    """Write NAME.key, to hand out, and NAME.key_secret, which only its owner can read."""
    public, secret = Path(f"{name}.key"), Path(f"{name}.key_secret")
    if public.exists() or secret.exists():
        raise InputError(f"{public} or {secret} exists; choose another name, or delete them first")
    os.close(os.open(secret, os.O_CREAT | os.O_EXCL, 0o600))
    zmq.auth.create_certificates(public.parent, public.stem)
    return public, secret


def public_key(path: FilePath) -> bytes:
    return _read(path)[0]


def key_pair(path: FilePath) -> tuple[bytes, bytes]:
    public, secret = _read(path)
    if secret is None:
        raise InputError(f"{path} holds no secret key; give the .key_secret file")
    return public, secret


def _read(path: FilePath) -> tuple[bytes, bytes | None]:
    try:
        pair = zmq.auth.load_certificate(Path(path))
        if all(len(z85.decode(key)) == 32 for key in pair if key is not None):
            return pair
    except (OSError, ValueError, KeyError):
        pass
    raise InputError(f"{path} is not a key file that can be read; `openknn keygen` makes them")


class Access:
    """A server's own key pair, and its clients' public keys: files, or folders of .key files."""

    def __init__(self, key: FilePath, readers: Iterable[FilePath], writers: Iterable[FilePath]) -> None:
        self.public, self.secret = key_pair(key)
        self.writers = _public_keys(writers)
        self.allowed = _public_keys(readers) | self.writers
        if not self.allowed:
            raise InputError("no client could connect; list public keys with --allow-read or --allow-write")

    def callback(self, domain: Any, key: bytes) -> bool:
        """What pyzmq's authenticator asks about each client that connects."""
        if key.decode() not in self.allowed:
            log.warning("turned away the unlisted key %r", key.decode())
        return key.decode() in self.allowed


def _public_keys(paths: Iterable[FilePath]) -> set[str]:
    files = [file for path in map(Path, paths) for file in (path.glob("*.key") if path.is_dir() else [path])]
    return {public_key(file).decode() for file in files}
