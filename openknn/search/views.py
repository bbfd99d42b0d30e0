"""Views: how a table turns a row, kept in whatever form is smallest, into its float32 point."""

from typing import Any

import numpy as np
from numba import types

from openknn.jit import direct, kernel
from openknn.search.native import Bytes, Floats, FunctionType, as_bytes, as_floats

VIEW = FunctionType(types.void, types.int64, Bytes, types.int64, Floats)  # context, row, width, point
call_view = VIEW.caller


class View:
    """A helper of the type `VIEW`, for rows of one `dtype`. The caller keeps its `context` alive."""

    def __init__(self, function: Any, dtype: Any, width: int, context: int = 0) -> None:
        self.address, self.context = VIEW.address(function), context
        self.dtype, self.width = np.dtype(dtype), width
        self._apply = direct(_apply, 0, 0, 0, 0, 0, np.empty(0, np.float32))

    def points(self, rows: np.ndarray) -> np.ndarray:
        """The point of a row, or of each row."""
        rows, points = np.ascontiguousarray(rows, self.dtype), np.empty(rows.shape, np.float32)
        row_bytes = self.width * rows.itemsize
        self._apply(self.address, self.context, rows.ctypes.data, row_bytes, self.width, points.ravel())
        return points


@kernel(allocates=False)
def _apply(view: int, context: int, rows: int, row_bytes: int, width: int, points: np.ndarray) -> None:
    for i in range(len(points) // width):
        call_view(view, (context, as_bytes(rows + i * row_bytes), width, as_floats(points) + i * width))
