"""CURVE key files."""

import os
from pathlib import Path

import zmq
import zmq.auth
from zmq.utils import z85

from openknn.archive import FilePath
from openknn.errors import InputError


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
