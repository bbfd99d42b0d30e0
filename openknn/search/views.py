"""Views: how a table turns a row, kept in whatever form is smallest, into its float32 point."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from openknn.jit import direct, helper, kernel
from openknn.search.native import (
    Bytes,
    Floats,
    FunctionType,
    Pointer,
    as_bytes,
    as_doubles,
    as_floats,
    floats_on_stack,
)
from openknn.search.packing import FORM_OF, unpack

# Arguments: the context, the row, its form, its width, and where to write the point, which is as wide.
VIEW = FunctionType(types.void, types.int64, Bytes, types.int64, types.int64, Floats)
call_view = VIEW.caller

_POINT = np.dtype(np.float32)


class View:
    """A helper of the type `VIEW`, with the `fields` that are its context and the arrays that they point to.

    Equal values give the same point in every form, to the last bit.
    """

    def __init__(self, function: Any, fields: Any = None, *arrays: Any) -> None:
        self.address, self._keeps_alive = VIEW.address(function), (fields, arrays)
        self.context = 0 if fields is None else ctypes.addressof(fields)

    def point(self, vector: np.ndarray) -> np.ndarray:
        """For one contiguous vector of floats."""
        point, dtype = np.empty(len(vector), _POINT), vector.dtype
        _applier(dtype)(self.address, self.context, vector, FORM_OF[dtype], len(vector), point)
        return point

    def points(self, rows: np.ndarray, form: int | None = None) -> np.ndarray:
        """For a row or for each row, of floats unless a `form` is given."""
        points, form = np.empty(rows.shape, _POINT), FORM_OF[rows.dtype] if form is None else form
        _applier(rows.dtype)(self.address, self.context, rows.ravel(), form, rows.shape[-1], points.ravel())
        return points


@functools.cache
def plain_view() -> View:
    """A row's values are its point."""
    return View(_widen)


@functools.cache
def presence_view() -> View:
    """A point is one where its row is not zero."""
    return View(_mark_present)


@helper(strict=True)
def _widen(context: int, row: Pointer, form: int, width: int, point: Pointer) -> None:
    unpack(row, form, width, point)


@helper(strict=True)
def _mark_present(context: int, row: Pointer, form: int, width: int, point: Pointer) -> None:
    values = as_doubles(floats_on_stack(2 * width))
    unpack(row, form, width, values)
    for j in range(width):
        point[j] = values[j] != 0


@functools.cache
def _applier(dtype: np.dtype) -> Callable:
    return direct(_apply, 0, 0, np.empty(0, dtype), 0, 0, np.empty(0, _POINT))


@kernel(allocates=False)
def _apply(view: int, context: int, values: np.ndarray, form: int, width: int, points: np.ndarray) -> None:
    for first in range(0, len(values), width):
        row = as_bytes(values) + first * values.itemsize
        call_view(view, (context, row, form, width, as_floats(points) + first))
