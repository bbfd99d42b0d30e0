"""What a caller can attach to a point: a ref of their own, small JSON metadata, and a session."""

import math
import os
import reprlib
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import msgspec

from openknn.errors import InputError, LimitError

Session: TypeAlias = str | int

MAX_NAME_LENGTH = 1_000  # characters of a ref or a session
MAX_TEXT_LENGTH = 100_000
MAX_META_BYTES, MAX_META_DEPTH = 4_096, 16
NO_SESSION = 0  # as a code. A column of zeros that is never written to takes no memory.


class Record(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A point's attachments. The metadata is kept as JSON, so no caller can change it in place."""

    ref: str | None = None
    encoded_meta: bytes | None = None
    session: Session | None = None
    text: str | None = None

    @property
    def meta(self) -> Any:
        return None if self.encoded_meta is None else msgspec.json.decode(self.encoded_meta)

    @property
    def session_code(self) -> int:
        """A positive int32 for kernels. Two sessions that share one are merely held out together."""
        return NO_SESSION if self.session is None else zlib.crc32(repr(self.session).encode()) >> 1 or 1


BLANK = Record()


def columns_of(records: Mapping[int, Record], ids: Sequence[int]) -> dict[str, list[Any]]:
    """The "refs", "metas" and "sessions" of these points, with None where there is none."""
    own = [records.get(id, BLANK) for id in ids]
    return {
        "refs": [record.ref for record in own],
        "metas": [record.meta for record in own],
        "sessions": [record.session for record in own],
    }


def as_record(ref: Any, meta: Any, session: Any, text: Any = None) -> Record | None:
    """The checked attachments of one point, or None if it has none."""
    if ref is None and meta is None and session is None and text is None:
        return None
    return Record(
        None if ref is None else as_ref(ref),
        None if meta is None else as_meta(meta),
        None if session is None else as_session(session),
        None if not text else _as_text(text.encode(errors="replace").decode(), "text", MAX_TEXT_LENGTH),
    )


def as_records(count: int, refs: Any, metas: Any, sessions: Any, texts: Any) -> list[Record | None] | None:
    """`as_record` for each of `count` rows, or None if no column is given."""
    given = {"refs": refs, "metas": metas, "sessions": sessions, "texts": texts}
    if all(values is None for values in given.values()):
        return None
    given["metas"] = rows_of(metas)
    columns = [list(map(gap_as_none, as_column(values, name, count))) for name, values in given.items()]
    shared: dict[Record | None, Record | None] = {}  # the rows of a session mostly have one and the same
    return for_each_row(lambda *fields: shared.setdefault(new := as_record(*fields), new), *columns)


def as_column(values: Any, name: str, count: int | None = None) -> list[Any]:
    """A list, array or column of a frame as a list with one entry for each row. None stands for all None."""
    if values is None:
        return [None] * (count or 0)
    if not is_several(values) or isinstance(values, set | frozenset) or hasattr(values, "columns"):
        raise InputError(f"{name} must be a sequence with one for each row, not {reprlib.repr(values)}")
    column = values.tolist() if hasattr(values, "tolist") else list(values)
    if count is not None and len(column) != count:
        raise InputError(f"got {count} rows but {len(column)} {name}; give one for each row")
    return column


def rows_of(values: Any) -> Any:
    """A frame as a dict for each row, as iterating over it would give its columns. Anything else as it is."""
    if not hasattr(values, "columns"):
        return values
    return values.to_dict("records") if hasattr(values, "iloc") else values.to_dicts()


def is_several(values: Any) -> bool:
    """Whether it is a collection of labels, ids or refs, and not one of them."""
    is_one = isinstance(values, str | bytes | Mapping) or getattr(values, "ndim", None) == 0
    return isinstance(values, Iterable) and not is_one


def for_each_row(check: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    """Check each row's values, and name the row that is refused."""
    checked: list[Any] = []
    try:
        for values in zip(*columns, strict=True):
            checked.append(check(*values))
    except InputError as error:
        raise type(error)(f"row {len(checked)}: {error}") from None
    return checked


def as_ref(value: Any) -> str:
    """A caller's own name for a point. It is text, so that no call can take it for an id.

    >>> as_ref(17)
    Traceback (most recent call last):
    openknn.errors.InputError: ref 17 is not text; convert it with str()
    """
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str):
        raise InputError(f"ref {reprlib.repr(value)} is not text; convert it with str()")
    return _as_text(value, "ref", MAX_NAME_LENGTH)


def as_session(value: Any) -> Session:
    value = _python_twin(value)
    if isinstance(value, int) and not isinstance(value, bool) and -(2**63) <= value < 2**63:
        return int(value)
    if not isinstance(value, str):
        raise InputError(f"session {reprlib.repr(value)} is not text or a 64-bit int; convert it with str()")
    return _as_text(value, "session", MAX_NAME_LENGTH)


def as_meta(value: Any) -> bytes:
    """The value as JSON, if it will come back from that as it went in. Tuples and arrays become lists."""
    try:
        encoded = msgspec.json.encode(_plain(value, MAX_META_DEPTH))
    except UnicodeEncodeError:
        raise InputError(f"meta {reprlib.repr(value)} is not valid Unicode; decode it first") from None
    if len(encoded) > MAX_META_BYTES:
        raise _too_much_meta(f"takes {len(encoded):,} bytes")
    return encoded


def _plain(value: Any, depth: int) -> Any:
    value = _python_twin(value)
    if isinstance(value, Mapping | list | tuple):
        if not depth:
            raise LimitError(f"meta is nested over {MAX_META_DEPTH} deep; flatten it")
        if len(value) > MAX_META_BYTES:
            raise _too_much_meta(f"has {len(value):,} entries")
        if not isinstance(value, Mapping):
            return [_plain(each, depth - 1) for each in value]
        if odd := [key for key in value if not isinstance(key, str)]:
            raise InputError(f"meta has the key {reprlib.repr(odd[0])}, but JSON's are text; convert it")
        return {str(key): _plain(each, depth - 1) for key, each in value.items()}
    if value is None or type(value) in (str, bool):
        return value
    if (type(value) is int and -(2**63) <= value < 2**63) or (type(value) is float and math.isfinite(value)):
        return value
    raise InputError(f"meta holds {reprlib.repr(value)}, which JSON cannot; convert it to text or None")


def gap_as_none(value: Any) -> Any:
    """pandas marks a missing cell by NaN."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _python_twin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _too_much_meta(fault: str) -> LimitError:
    return LimitError(
        f"meta {fault}, over the limit of {MAX_META_BYTES:,} bytes of JSON; keep the rest under the ref"
    )


def _as_text(value: str, what: str, longest: int) -> str:
    if not value:
        raise InputError(f"{what} is empty; give some text, or None")
    if len(value) > longest:
        raise LimitError(f"{what} {reprlib.repr(value)} is longer than {longest:,} characters; shorten it")
    try:
        return value.encode().decode()  # also strips a subclass, such as numpy's
    except UnicodeEncodeError:
        raise InputError(f"{what} {reprlib.repr(value)} is not valid Unicode; decode it first") from None
