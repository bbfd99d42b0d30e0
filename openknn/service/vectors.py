"""Vectors and batches in a message: lists, packed floats, values under column names, or text to encode."""

import datetime
import math
import struct
import typing
from collections.abc import Collection
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from openknn.checks import MAX_WIDTH, as_matrix, as_vector
from openknn.errors import InputError, ProtocolError
from openknn.inputs.cells import is_blank, is_number
from openknn.inputs.columns import Named, as_named

MAX_BATCH_ROWS = 250_000

_DTYPES: dict[str, np.dtype] = {"float32": np.dtype("<f4"), "float64": np.dtype("<f8")}
_NAMES: dict[np.dtype, Any] = {dtype: name for name, dtype in _DTYPES.items()}
_MSGPACK_FLOATS: dict[int, np.dtype] = {0xCA: np.dtype(">f4"), 0xCB: np.dtype(">f8")}  # by their first byte
_LIST_HEAD = 3  # bytes, for a msgpack list of 16 to 65,535 items
_Length = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Number = int | float | bool  # bools are for features that are present or absent
_Cell = _Number | str | None  # a category, or a blank
_PLAIN_CELLS = set(typing.get_args(_Cell))
_ROW = msgspec.Meta(min_length=1, max_length=MAX_WIDTH)
BATCH = msgspec.Meta(max_length=MAX_BATCH_ROWS)


class Unfit(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """Stands for a cell that no model takes. It is refused only if the model uses its column."""

    def __repr__(self) -> str:
        return "a list, a dict or a duration"


class Array(msgspec.Struct, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """Little-endian floats in `data`, row after row; or else `values` in lists. Either may have `columns`."""

    shape: Annotated[tuple[_Length, ...], msgspec.Meta(max_length=2)] = ()
    data: bytearray = bytearray()  # writable, or a model would copy it
    dtype: Literal["float32", "float64"] = "float32"
    columns: Annotated[list[str], _ROW] | None = None
    values: Annotated[list[_Cell | Unfit | Annotated[list[_Cell | Unfit], _ROW]], BATCH] | None = None


Vector = Annotated[list[_Number], _ROW] | Array | str
Matrix = Annotated[list[Vector], BATCH] | Array
_Row = Annotated[dict[str, _Cell], _ROW]
_Columns = Annotated[dict[str, Annotated[list[_Cell], BATCH]], _ROW]
PLAIN_ROWS: dict[str, Any] = {"x": _Row, "X": Annotated[list[_Row], BATCH] | _Columns}


def pack_vector(x: Any) -> Vector:
    if type(x) is np.ndarray and x.ndim == 1 and x.dtype in _NAMES and x.flags.c_contiguous:
        return Array(x.shape, x.data, _NAMES[x.dtype])  # type: ignore[arg-type]  # the model will check it
    if isinstance(x, str):
        return str(x)
    if type(x) is dict and str in (kinds := set(map(type, x.values()))) and kinds <= _PLAIN_CELLS:
        return Array(columns=list(map(str, x)), values=list(x.values()))
    named = as_named(x)
    return _pack_named(named) if named else _pack(as_vector(x, None))


def pack_matrix(X: Any) -> Matrix:
    if hasattr(X, "to_list"):  # one column of a frame, holding texts or vectors
        X = X.to_list()
    if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "OU":
        X = X.tolist()
    if isinstance(X, list | tuple) and X and (any(isinstance(x, str) for x in X) or as_named(X[0])):
        return list(map(pack_vector, X))
    named = as_named(X)
    return _pack_named(named) if named else _pack(as_matrix(X, None))


def _pack(array: np.ndarray, columns: list[str] | None = None) -> Array:
    dtype: Any = "float32" if np.can_cast(array.dtype, np.float32) else "float64"
    data: Any = np.ascontiguousarray(array, _DTYPES[dtype]).data  # the encoder reads the array itself
    return Array(array.shape, data, dtype, columns)


def _pack_named(named: Named) -> Array:
    """Left unchecked, as only the model knows which of the columns it uses."""
    values = named.select()
    if values.dtype.kind in "biuf":
        return _pack(values, named.columns)
    return Array(columns=named.columns, values=np.frompyfunc(_as_cell, 1, 1)(values).tolist())


def _as_cell(cell: Any) -> Any:
    if isinstance(cell, _Cell | np.number | np.bool_):
        return cell
    if isinstance(cell, Collection | datetime.timedelta) and not isinstance(cell, bytes):
        return Unfit()  # as text it would pass for a category or an id
    return None if is_blank(cell) else float(cell) if is_number(cell) else str(cell)


def spell_out_rows(rows: Any) -> Any:
    """One of `PLAIN_ROWS` as columns and values.

    >>> spell_out_rows({"mass": [3, 4], "colour": ["red", None]}).values
    [(3, 'red'), (4, None)]
    """
    if isinstance(rows, list):
        return list(map(spell_out_rows, rows))
    cells = list(rows.values())
    if isinstance(cells[0], list):
        if len(set(map(len, cells))) > 1:
            raise InputError("the columns of a batch differ in length; give each a value for every row")
        cells = list(zip(*cells, strict=True))
    return Array(columns=list(rows), values=cells)


def unpack_vector(x: Vector | msgspec.Raw) -> Any:
    if isinstance(x, msgspec.Raw):
        return stack([x])[0]
    if not isinstance(x, Array):
        return x
    if x.values is not None:
        values: Any = x.values
        row = dict(zip(x.columns or (), values, strict=False))
        if row and len(row) == len(values) == len(x.columns or ()) and list not in map(type, values):
            return row  # which a model reads quickest
    elif math.prod(x.shape) * _DTYPES[x.dtype].itemsize == len(x.data):
        values = np.ndarray(x.shape, _DTYPES[x.dtype], x.data)
    else:
        raise ProtocolError(f"{len(x.data)} bytes of data are not {x.dtype} of shape {list(x.shape)}")
    return Named(x.columns, values) if x.columns else values


def unpack_matrix(X: Matrix) -> Any:
    return unpack_vector(X) if isinstance(X, Array) else list(map(unpack_vector, X))


def compact(x: list) -> Vector:
    """A list of numbers as packed doubles, which cost far less to hold, to stack and to journal."""
    try:
        return Array((len(x),), bytearray(struct.pack(f"<{len(x)}d", *x)), "float64")
    except (struct.error, OverflowError):
        return x  # a huge integer, for the model to refuse


def is_float_list(x: msgspec.Raw) -> bool:
    """Whether this msgpack is a list of floats of one size, which numpy can read where they lie."""
    data = bytes(x)
    if data[0] != 0xDC or len(data) == _LIST_HEAD or data[_LIST_HEAD] not in _MSGPACK_FLOATS:
        return False
    marks = data[_LIST_HEAD :: 1 + _MSGPACK_FLOATS[data[_LIST_HEAD]].itemsize]
    return marks == marks[:1] * len(marks)


def _read_float_lists(lists: list[Any]) -> np.ndarray | None:
    """As doubles, like any other list. None if the lists differ in length or in their kind of float."""
    data, size = b"".join(lists), len(lists[0])
    if len(set(map(len, lists))) > 1 or len(set(data[_LIST_HEAD::size])) > 1:
        return None
    dtype = _MSGPACK_FLOATS[data[_LIST_HEAD]]
    step = 1 + dtype.itemsize
    shape = len(lists), (size - _LIST_HEAD) // step
    return np.ndarray(shape, dtype, data, _LIST_HEAD + 1, (size, step)).astype(np.float64)


def stack(rows: list[Any]) -> Any:
    """The vectors of several requests as one batch."""
    if set(map(type, rows)) == {msgspec.Raw} and (batch := _read_float_lists(rows)) is not None:
        return batch
    layouts = {(x.shape, x.dtype, len(x.data)) if _is_bare(x) else None for x in rows}
    if len(layouts) > 1 or None in layouts:
        return unpack_matrix(rows)
    return unpack_vector(
        Array((len(rows), *rows[0].shape), bytearray().join([x.data for x in rows]), rows[0].dtype)
    )


def _is_bare(x: Vector) -> bool:
    return type(x) is Array and x.columns is None and x.values is None
