"""Carry checked vectors into the float32 space that an index searches."""

from functools import cached_property
from typing import Any

import numpy as np
from numba import types

from openknn import archive
from openknn.checks import MAX_MAGNITUDE
from openknn.errors import InputError, LimitError
from openknn.jit import helper, kernel
from openknn.search import lanes
from openknn.search.buffer import Buffer
from openknn.search.lanes import BLOCK, load_block
from openknn.search.native import (
    Doubles,
    Pointer,
    Struct,
    as_bytes,
    as_doubles,
    as_floats,
    copy,
    floats_on_stack,
    on_stack,
)
from openknn.search.packing import FORM_OF, unpack
from openknn.search.parallel import in_parallel
from openknn.search.views import View, call_view, plain_view

_LARGEST = 10 * MAX_MAGNITUDE
_FAR_OFF = 16  # an offset of this many spreads costs float32 four bits
_BLOCK_BYTES = 4 * BLOCK
_STEPS = Struct(origin=Doubles, scale=Doubles, unit=types.int64)
_open_steps = _STEPS.opener


class Embedding:
    """Unit length, then an origin, then a scale for each feature, then a matrix; each is optional.

    All but the matrix work in float64. A vector gives the same bits alone and in a batch.

    Parameters
    ----------
    width : int
    unit : bool
        Scale each vector to length 1. A zero vector stays zero.
    origin, scale : arrays of shape (width,)
        Subtracted, and multiplied.
    matrix : array of shape (width, out_width)

    Examples
    --------
    >>> Embedding(2, origin=[1e9, 0], scale=[1, 10]).one(np.array([1e9 + 0.5, 2]))
    array([ 0.5, 20. ], dtype=float32)
    """

    def __init__(
        self, width: int, *, unit: bool = False, origin: Any = None, scale: Any = None, matrix: Any = None
    ) -> None:
        self.width, self.out_width, self.unit = width, width, bool(unit)
        self.origin = None if origin is None else _parameter(origin, "f8", width)
        self.scale = None if scale is None else _parameter(scale, "f8", width)
        self.matrix = None if matrix is None else _parameter(matrix, "f4", width, None)
        self.is_identity = not unit and origin is None and scale is None and matrix is None
        self._steps = np.array([np.zeros(width), np.ones(width)])
        for step, values in zip(self._steps, (self.origin, self.scale), strict=True):
            if values is not None:
                step[:] = values
        if self.matrix is not None:
            self.out_width = self.matrix.shape[1]
            self._panels = _as_panels(self.matrix)

    def __reduce__(self) -> tuple:
        return Embedding.from_state, (self.state(),)

    @property
    def view(self) -> View | None:
        """What lets an index make the points by itself. There is none for a matrix, which costs too much."""
        return plain_view() if self.is_identity else self._first_steps if self.matrix is None else None

    def one(self, x: np.ndarray) -> np.ndarray:
        """The point for a vector from `as_vector`. With nothing to do, that is `x` itself."""
        if self.is_identity:
            return x if x.itemsize == 4 else x.astype(np.float32)
        point = np.empty(self.out_width, np.float32)
        if self._fill(x, point) >= 0:
            raise _too_large("the vector")
        return point

    def many(self, X: np.ndarray) -> np.ndarray:
        """The points for a batch from `as_matrix`, on all cores. With nothing to do, that is `X` itself."""
        if self.is_identity:
            return X.astype(np.float32, copy=False)
        points = np.empty((len(X), self.out_width), np.float32)

        def fill(start: int, stop: int) -> None:
            for first in range(start, stop, 256):  # what a matrix multiplies stays in the cache
                rows = slice(first, min(first + 256, stop))
                if (row := self._fill(X[rows].ravel(), points[rows].ravel())) >= 0:
                    raise _too_large(f"row {first + row}")

        steps = self.width * (1 if self.matrix is None else 1 + self.out_width // 16)
        in_parallel(fill, len(X), 1_000_000 // steps)
        return points

    def state(self) -> archive.State:
        return {name: getattr(self, name) for name in ("width", "unit", "origin", "scale", "matrix")}

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> "Embedding":
        return cls(**state)

    def _fill(self, values: np.ndarray, points: np.ndarray) -> int:
        """Embed rows laid end to end. Return the first that comes out too large, or -1."""
        view, scaled = self._first_steps, points if self.matrix is None else np.empty(len(values), np.float32)
        row = _view_rows(view.address, view.context, values, FORM_OF[values.dtype], self.width, scaled)
        return (
            row
            if row >= 0 or self.matrix is None
            else _multiply(scaled, self._panels, self.out_width, points)
        )

    @cached_property
    def _first_steps(self) -> View:
        origin, scale = (step.ctypes.data for step in self._steps)
        return View(_shift_and_scale, _STEPS.new(origin=origin, scale=scale, unit=self.unit), self._steps)


def choose_origin(X: np.ndarray, mapped: bool = False) -> np.ndarray | None:
    """An origin that keeps the differences between rows like `X` through float32, or None if zero does.

    A column is shifted only if its offset dwarfs its spread and float32 would round it: because it is
    float64, or because it will be `mapped` by a scale or a matrix. A few outliers have no say.

    Examples
    --------
    >>> choose_origin(np.array([[1e6 + 0.1, 0.1], [1e6 + 0.2, 0.5], [1e6 + 0.3, 0.9]])).tolist()
    [1000000.2, 0.0]
    """
    sample = np.sort(X[:: len(X) // 64 | 1].astype(np.float64), axis=0)
    middle, margin = sample[len(sample) // 2], len(sample) // 4
    shifted = np.abs(middle) > _FAR_OFF * (sample[-1 - margin] - sample[margin])
    if not mapped:
        shifted &= (sample != sample.astype(np.float32)).any(axis=0)
    return np.where(shifted, middle, 0.0) if shifted.any() else None


def checked_points(array: Any, rows: int | None = None, width: int | None = None) -> np.ndarray:
    """Points from a saved state. A distance that overflowed would leave a search without a slot to give."""
    points = archive.checked(array, "f4", rows, width)
    largest = 4e18 / points.shape[1] ** 0.5
    if not -largest <= points.min(initial=0) <= points.max(initial=0) <= largest:
        raise ValueError("it holds values that are not finite, or too large")
    return points


def _parameter(values: Any, dtype: str, *shape: int | None) -> np.ndarray:
    array = np.array(values, dtype)
    if array.ndim != len(shape) or len(array) != shape[0] or not array.size or not np.isfinite(array).all():
        raise InputError(f"expected finite numbers for {shape[0]} features, got shape {array.shape}")
    return array


def _as_panels(matrix: np.ndarray) -> np.ndarray:
    """Cut a matrix into panels of `BLOCK` columns, each of which is read from end to end."""
    width, out_width = matrix.shape
    padded = np.pad(matrix, ((0, 0), (0, -out_width % BLOCK)))
    panels = Buffer(np.float32, (width, BLOCK), padded.shape[1] // BLOCK).array
    panels[:] = padded.reshape(width, -1, BLOCK).swapaxes(0, 1)
    return panels


def _too_large(what: str) -> LimitError:
    return LimitError(f"the metric takes {what} beyond {_LARGEST:g}; rescale the data or the metric")


@helper
def _shift_and_scale(context: int, row: Pointer, form: int, width: int, point: Pointer) -> None:
    steps, values, factor = _open_steps(context), as_doubles(floats_on_stack(2 * width)), 1.0
    unpack(row, form, width, values)
    if steps.unit:
        square = 0.0
        for j in range(width):
            square += values[j] * values[j]
        factor = 1 / np.sqrt(square) if square else 0.0
    origin, scale = steps.origin, steps.scale
    for j in range(width):
        point[j] = (values[j] * factor - origin[j]) * scale[j]


@kernel(allocates=False)
def _view_rows(view: int, context: int, values: np.ndarray, form: int, width: int, points: np.ndarray) -> int:
    """Return the first row whose point is too large, or -1."""
    for row in range(len(values) // width):
        point, too_large = as_floats(points) + row * width, False
        call_view(view, (context, as_bytes(values) + row * width * values.itemsize, form, width, point))
        for j in range(width):
            too_large |= not abs(point[j]) <= np.float32(_LARGEST)
        if too_large:
            return row
    return -1


@helper(inline=True)
def _put(sums: Any, target: Pointer, count: int, spare: Pointer) -> bool:
    """Write out the first `count` lanes, and say whether any is too large."""
    lanes.store(target if count >= BLOCK else spare, sums)
    if count < BLOCK:
        copy(target, spare, count)
    return lanes.count_lanes(lanes.magnitude(sums) <= _LARGEST) < BLOCK


@kernel(strict=True, allocates=False)
def _multiply(values: np.ndarray, panels: np.ndarray, out_width: int, points: np.ndarray) -> int:
    """Each sum runs over the features in order, whether its row goes alone or with three others."""
    width, spare = panels.shape[1], as_floats(on_stack(_BLOCK_BYTES))
    rows = bad = len(values) // width
    for column in range(0, out_width, BLOCK):
        panel, row, rest = as_floats(panels) + column * width, 0, out_width - column
        while row < rows:
            x, out = as_floats(values) + row * width, as_floats(points) + (row * out_width + column)
            a = b = c = d = lanes.block_of(0.0)
            group = 4 if row + 4 <= rows else 1
            if group == 4:
                for j in range(width):
                    weights = load_block(panel + j * BLOCK)
                    a, b = lanes.multiply_add(weights, x[j], a), lanes.multiply_add(weights, x[j + width], b)
                    c = lanes.multiply_add(weights, x[j + 2 * width], c)
                    d = lanes.multiply_add(weights, x[j + 3 * width], d)
            else:
                for j in range(width):
                    a = lanes.multiply_add(load_block(panel + j * BLOCK), x[j], a)
            for i in range(group):
                if _put(a, out + i * out_width, rest, spare) and row + i < bad:
                    bad = row + i
                a, b, c = b, c, d
            row += group
    return bad if bad < rows else -1
