"""Sketches: a point's place along a few axes, and then the length of what those leave out.

Two sketches are never further apart than their points, whatever the axes, so poor axes cost only time.
This is the bound of Panorama (arXiv:2510.00566).
"""

import ctypes

import numpy as np
from numba import types

from openknn.jit import helper
from openknn.search import lanes
from openknn.search.buffer import Buffer
from openknn.search.codes import ENCODE, add_error
from openknn.search.lanes import BLOCK, STRIP, load_block, load_rest, load_strip
from openknn.search.native import Floats, Pointer, Struct, int64

_SKETCHER = Struct(
    origin=Floats,
    axes=Floats,  # `BLOCK` of them at a time, value by value, and padded with zeros
    width=types.int64,
    depth=types.int64,  # the values in a sketch
    centre=Floats,  # that sketches are coded around
)
open_sketcher = _SKETCHER.opener
_call_encode = ENCODE.caller


class Sketcher:
    """`axes` has an axis in each column, and `usual_rest` is the usual length of what they leave out."""

    def __init__(self, origin: np.ndarray, axes: np.ndarray, usual_rest: float) -> None:
        width, count = axes.shape
        self.origin, self.depth = origin.astype(np.float32), count + 1
        self._centre = np.append(np.zeros(count), usual_rest).astype(np.float32)
        self._axes = Buffer(np.float32, (width, BLOCK), -(-self.depth // BLOCK))
        axes = _contraction(axes) @ _mixing(count)
        for first in range(0, count, BLOCK):
            self._axes.array[first // BLOCK, :, : count - first] = axes[:, first : first + BLOCK]
        self._fields = _SKETCHER.new(
            origin=self.origin.ctypes.data,
            axes=self._axes.address,
            width=width,
            depth=self.depth,
            centre=self._centre.ctypes.data,
        )
        self.address = ctypes.addressof(self._fields)

    @property
    def axes(self) -> np.ndarray:
        return np.hstack(list(self._axes.array))[:, : self.depth - 1]


def _contraction(axes: np.ndarray) -> np.ndarray:
    """Scale axes so that they lengthen no vector, by Gershgorin's bound, even once rounded to float32."""
    axes = axes.astype(np.float64)
    return axes * ((1 - 1e-5) / np.sqrt(max(np.abs(axes.T @ axes).sum(axis=0).max(), 1)))


def _mixing(count: int) -> np.ndarray:
    """A rotation, the cosine transform, that evens out the axes: the longest would set a code's step."""
    middles = np.arange(count) + 0.5
    return np.sqrt(2 / count) * np.cos(np.outer(middles, middles) * (np.pi / count))


@helper(inline=True)
def room_words(width: int, depth: int) -> int:
    """The floats to work in: four sketches, and their points' offsets from the origin."""
    return 4 * (depth + 63 & -64) + 4 * (width + STRIP - 1 & -STRIP)


@helper(inline=True)
def _sketch_in(sketcher: Pointer, room: Pointer, i: int) -> Pointer:
    return room + i * (sketcher.depth + 63 & -64)


@helper(inline=True)
def _offsets_in(sketcher: Pointer, room: Pointer, i: int) -> Pointer:
    return _sketch_in(sketcher, room, int64(4)) + i * (sketcher.width + STRIP - 1 & -STRIP)


@helper(inline=True)
def put(sketcher: Pointer, point: Pointer, room: Pointer, i: int) -> None:
    """Make a point the i-th of the four in the room."""
    width, offsets = sketcher.width, _offsets_in(sketcher, room, i)
    for j in range(0, width, STRIP):
        lanes.store(offsets + j, load_rest(point + j, width - j) - load_rest(sketcher.origin + j, width - j))


@helper(strict=True)
def project(sketcher: Pointer, room: Pointer, count: int) -> None:
    """Place the first `count` points in the room along the axes, which are read once for all."""
    w, x = _offsets_in(sketcher, room, int64(0)), _offsets_in(sketcher, room, 1 % count)
    y, z = _offsets_in(sketcher, room, 2 % count), _offsets_in(sketcher, room, 3 % count)
    for first in range(0, sketcher.depth, BLOCK):
        axes = sketcher.axes + first * sketcher.width
        a = b = c = d = lanes.block_of(0.0)
        for j in range(sketcher.width):
            along = load_block(axes + j * BLOCK)
            a, b = lanes.multiply_add(along, w[j], a), lanes.multiply_add(along, x[j], b)
            c, d = lanes.multiply_add(along, y[j], c), lanes.multiply_add(along, z[j], d)
        lanes.store(_sketch_in(sketcher, room + first, int64(0)), a)
        lanes.store(_sketch_in(sketcher, room + first, int64(1)), b)
        lanes.store(_sketch_in(sketcher, room + first, int64(2)), c)
        lanes.store(_sketch_in(sketcher, room + first, int64(3)), d)


@helper(inline=True)
def _square(values: Pointer, count: int) -> float:
    squares = lanes.strip_of(0.0)
    for j in range(0, count, STRIP):
        squares = lanes.multiply_add(load_strip(values + j), load_strip(values + j), squares)
    return lanes.total(squares)


@helper(strict=True)
def encode(sketcher: Pointer, room: Pointer, i: int, encoder: int, code: Pointer) -> None:
    """Code the sketch of the i-th point that was projected. The code's error covers the sketch's too."""
    width, depth, sketch = sketcher.width, sketcher.depth, _sketch_in(sketcher, room, i)
    whole = _square(_offsets_in(sketcher, room, i), width)
    rest = whole - _square(sketch, depth)
    sketch[depth - 1] = np.sqrt(rest) if rest > 0 else np.float32(0)
    _call_encode(encoder, (sketch, sketcher.centre, depth, code))
    # At worst, float32 moves the places by this share of the offset's length, and `rest` by thrice as much.
    share = np.float32(6e-8) * np.float32(width + 8) * (np.sqrt(np.float32(depth)) + np.float32(1))
    doubt = np.float32(3) * share * whole + np.float32(1e-37)
    add_error(code, share * np.sqrt(whole) + doubt / np.sqrt(rest if rest > doubt else doubt))
