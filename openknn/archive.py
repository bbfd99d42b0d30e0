"""The saved file: one versioned, checksummed file of builtins and arrays. See docs/file-format.md."""

import errno
import math
import os
import secrets
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from openknn.errors import DamagedFileError, InputError

FORMAT = 2
PIECE_BYTES = 16 * 2**20
_MAGIC = b"OPENKNN\x00"
_HEADER = struct.Struct("<8sIQI")  # magic, format, the manifest's size and checksum
_TRAILER = struct.Struct("<I")  # the checksum of all the arrays
_ARRAY = 1  # the msgpack extension that stands for an array in the manifest
_NUMBERS = {np.dtype(code).str for code in "?bBhHiIqQefd"}

State = dict[str, Any]
FilePath = str | os.PathLike[str]
Allocator = Callable[[Any, np.dtype], np.ndarray]  # gives an array of a shape and a dtype, to be filled


def write(path: FilePath, kind: str, state: State, *, private: bool = False) -> None:
    """Save `state` under the name `kind`. A crash leaves the old file or the new one, never a mix.

    `state` nests dicts, lists, str, bytes, bool, None, floats, 64-bit ints and numeric arrays.
    Tuples and sets come back as lists. With `private`, only its owner can read the file.
    """
    with replacing(path, private=private) as file:
        file.writelines(pieces(kind, state))


def read(path: FilePath, kind: str, allocate: Allocator = np.empty) -> State:
    """The state that `write` saved as `kind`, with arrays that are the caller's to change."""
    with Path(path).open("rb") as file:
        return parse(file, kind, str(path), allocate)


def pieces(kind: str, state: State) -> Iterator[memoryview | bytes]:
    """The file's bytes in order, without a copy of the arrays."""
    arrays = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise InputError(f"cannot save a {type(value).__name__}: only builtins and arrays are saved")
        arrays.append(value)
        return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode([_describe(value.dtype), value.shape]))

    manifest = msgspec.msgpack.encode([kind, state], enc_hook=set_aside)
    yield _HEADER.pack(_MAGIC, FORMAT, len(manifest), zlib.crc32(manifest))
    yield manifest
    checksum = 0
    for array in arrays:
        data = _bytes_of(np.ascontiguousarray(array))
        checksum = zlib.crc32(data, checksum)
        yield from (data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES))
    yield _TRAILER.pack(checksum)


def parse(file: BinaryIO, kind: str, name: str = "the data", allocate: Allocator = np.empty) -> State:
    """Like `read`, from a seekable binary file. Nothing is allocated that the file could not fill."""

    def damaged(fault: str) -> DamagedFileError:
        return DamagedFileError(f"{name} {fault}; restore it from a backup")

    end = file.seek(0, os.SEEK_END) - _TRAILER.size
    file.seek(0)
    header = file.read(_HEADER.size)
    if not header or not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise DamagedFileError(f"{name} is not a file that openknn saved")
    if end < _HEADER.size:
        raise damaged("is cut short")
    _, version, manifest_size, manifest_checksum = _HEADER.unpack(header)
    if not 1 <= version <= FORMAT:
        raise DamagedFileError(f"{name} has format {version}, not {FORMAT}; a newer openknn may read it")
    if manifest_size > end - _HEADER.size:
        raise damaged("is cut short")
    manifest = file.read(manifest_size)
    if zlib.crc32(manifest) != manifest_checksum:
        raise damaged("has been altered")
    checksum = 0

    def next_array(code: int, layout: memoryview) -> np.ndarray:
        nonlocal checksum
        description, shape = msgspec.msgpack.decode(layout, type=tuple[Any, list[int]])
        dtype = _dtype(description)
        if math.prod(shape) * dtype.itemsize > end - file.tell():
            raise damaged("is cut short")
        array = allocate(shape, dtype)
        file.readinto(_bytes_of(array))  # type: ignore[attr-defined]
        checksum = zlib.crc32(_bytes_of(array), checksum)
        return array

    with restoring(name):
        saved_kind, state = msgspec.msgpack.decode(manifest, ext_hook=next_array)
    if file.read(_TRAILER.size + 1) != _TRAILER.pack(checksum) or not isinstance(state, dict):
        raise damaged("has been altered")
    if saved_kind != kind:
        raise DamagedFileError(f"{name} holds a {saved_kind!r}, not a {kind!r}")
    return state


@contextmanager
def restoring(name: str = "the saved state") -> Iterator[None]:
    """Turn what a malformed state raises into DamagedFileError. Also a decorator for `from_state`."""
    try:
        yield
    except DamagedFileError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise DamagedFileError(f"{name} is malformed ({type(error).__name__}: {error})") from error


def checked(array: Any, dtype: DTypeLike, *shape: int | None) -> np.ndarray:
    """`array` itself, if it has this dtype and shape. None stands for any length.

    >>> checked(np.zeros((2, 3), "f4"), "f4", None, 4)
    Traceback (most recent call last):
    openknn.errors.DamagedFileError: a saved array should be float32 (None, 4), not float32 (2, 3)
    """
    if not isinstance(array, np.ndarray):
        found = type(array).__name__
    elif (
        array.dtype != dtype
        or array.ndim != len(shape)
        or any(wanted not in (None, length) for wanted, length in zip(shape, array.shape, strict=True))
    ):
        found = f"{array.dtype} {array.shape}"
    else:
        return array
    raise DamagedFileError(f"a saved array should be {np.dtype(dtype)} {shape}, not {found}")


@contextmanager
def replacing(path: FilePath, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and its permissions, once it is whole and on disk."""
    target = Path(path).resolve()
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    mode = 0o600 if private else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if not private:
                with suppress(FileNotFoundError):
                    partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            sync(file.fileno())
        partial.replace(target)
    except OSError as error:
        if error.filename == str(partial):  # a name that the caller has never seen
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(target.parent)


def sync(descriptor: int) -> None:
    """Put an open file on disk. On macOS, `fsync` leaves it in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # as on a network share
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Put a folder's list of names on disk. Windows has no call for it."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _describe(dtype: np.dtype) -> Any:
    if dtype.names is None:
        if dtype.str not in _NUMBERS:
            raise InputError(f"cannot save an array of {dtype}: only numbers are saved")
        return dtype.str
    fields = [
        [name, _describe(field.base), field.shape, offset]
        for name, (field, offset, *_) in (dtype.fields or {}).items()
    ]
    return [fields, dtype.itemsize, dtype.isalignedstruct]


def _dtype(description: Any) -> np.dtype:
    if isinstance(description, str):
        if description not in _NUMBERS:
            raise ValueError(f"{description!r} is not a type of number")
        return np.dtype(description)
    fields, itemsize, aligned = description
    names, bases, shapes, offsets = zip(*fields, strict=True)
    formats = [(_dtype(base), tuple(shape)) for base, shape in zip(bases, shapes, strict=True)]
    layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize}
    return np.dtype(layout, align=bool(aligned))
