"""The stored points: dense arrays by slot, and a hash table from id to slot."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import types

from openknn.errors import LimitError
from openknn.jit import direct, helper, kernel
from openknn.search.buffer import Buffer, fitted
from openknn.search.native import (
    CACHE_LINE,
    Bytes,
    Ints,
    Longs,
    Pointer,
    Struct,
    as_bytes,
    as_floats,
    clear,
    copy,
    int64,
    prefetch,
)
from openknn.search.packing import FLOAT32, FORM_OF
from openknn.search.views import View, call_view

MAX_POINTS = 2**30  # slots, and the seats of half-empty pages, are int32

# Ids hang in chains: `heads` has each bucket's first slot, and `links` each slot's next, or -1.
# `moved` lists the address and the row size of every array whose rows follow their point.
_TABLE = Struct(
    rows=Bytes,
    row_bytes=types.int64,
    to_point=types.int64,  # the view's function; or 0, where a row is its point
    context=types.int64,
    form=types.int64,
    vectors=Bytes,  # what the points were made from, which may be the rows
    vector_bytes=types.int64,
    vector_form=types.int64,
    room=types.int64,  # how many floats `point_at` needs
    ids=Longs,
    heads=Ints,
    links=Ints,
    moved=Longs,
    n_moved=types.int64,
    width=types.int64,
    size=types.int64,
    capacity=types.int64,
)
open_table = _TABLE.opener


class Table:
    """Points in the slots from 0 to `size`. A removal moves the last point into the gap.

    With a `view`, the `rows` are not the points. So read those by `points_in`, and in kernels by `point_at`.
    The owner may replace the rows, their `form`, the view and the `vectors`, and then `follow_buffers`.
    """

    def __init__(self, width: int, columns: Mapping[str, tuple[Any, Any]]) -> None:
        self.width, self.size, self.capacity = width, 0, 0
        self.rows, self.form, self.ids = Buffer(np.float32, (width,)), FLOAT32, Buffer(np.int64)
        self.view: View | None = None
        self.vectors: Buffer | None = (
            None  # beside the rows, if those are the points that were made from them
        )
        self.columns = {
            name: Buffer(dtype, np.empty(shape, bool).shape) for name, (dtype, shape) in columns.items()
        }
        self._heads, self._links = Buffer(np.int32), Buffer(np.int32)
        self._fields = _TABLE.new(width=width)
        self.address = ctypes.addressof(self._fields)
        self._remove = direct(_remove, 0, 0)
        self._find = direct(_find, 0, 0)
        self.fit(1)

    def points_in(self, slots: Any) -> np.ndarray:
        """The points in a slot, a slice or an array of slots. They may be a copy, so ask for few."""
        rows = self.rows.array[slots]
        return self.view.points(rows, self.form) if self.view else rows

    def append(self, row: np.ndarray, id: int) -> bool:
        """Put a row in the next slot, unless its id is taken."""
        if self.size == self.capacity:
            self.fit(self.size + 1)
        added = self._append(self.address, row, id)
        self.size += added
        return added

    def extend(self, rows: np.ndarray, ids: np.ndarray) -> None:
        """Put rows, whose ids must be new, in the next slots."""
        start, stop = self.size, self.size + len(ids)
        if stop > self.capacity:
            self.fit(stop)
        self.rows.array[start:stop], self.ids.array[start:stop] = rows, ids
        self.size = self._fields.size = stop
        _link_range(self.address, start, stop)

    def remove(self, id: int) -> int:
        """Remove a point and return the slot that it had, or -1 if there is none."""
        slot = self._remove(self.address, id)
        self.size -= slot >= 0
        return slot

    def find(self, id: int) -> int:
        return self._find(self.address, id)

    def find_many(self, ids: np.ndarray) -> np.ndarray:
        slots = np.empty(len(ids), np.int64)
        _find_many(self.address, ids, slots)
        return slots

    def fit(self, size: int) -> None:
        """Make room for `size` points, and give back what is far more than they need."""
        if size > MAX_POINTS:
            raise LimitError(f"a store holds at most {MAX_POINTS:,} points; spread them over several")
        capacity = fitted(self.capacity, size)
        if capacity == self.capacity:
            return
        for buffer in self._buffers():
            buffer.resize(capacity)
        self.follow_buffers()

    def truncate(self, size: int) -> None:
        """Keep at most the first `size` points, wherever a change was broken off."""
        for buffer in self._buffers():
            buffer.mend()
        capacity = min(map(len, self._buffers()))  # some may have been resized, and others not yet
        self.size = self._fields.size = min(size, self._fields.size)
        for buffer in self._buffers():
            buffer.array[self.size :] = 0
            buffer.mend(capacity)
        self.follow_buffers()

    def _buffers(self) -> list[Buffer]:
        vectors = [] if self.vectors is None else [self.vectors]
        return [self._heads, self._links, self.rows, self.ids, *vectors, *self.columns.values()]

    def follow_buffers(self) -> None:
        """Tell the kernels where the arrays lie now, and hash the ids for the new capacity."""
        fields, buffers = self._fields, self._buffers()
        self.capacity = fields.capacity = len(self.ids)
        self._moved = np.array([(buffer.address, buffer.row_bytes) for buffer in buffers[2:]], np.int64)
        fields.moved, fields.n_moved = self._moved.ctypes.data, len(self._moved)
        fields.rows, fields.ids = self.rows.address, self.ids.address
        fields.row_bytes, fields.form = self.rows.row_bytes, self.form
        view, vectors = self.view, self.rows if self.vectors is None else self.vectors
        fields.to_point, fields.context, fields.room = (
            (view.address, view.context, self.width) if view else (0, 0, 0)
        )
        fields.vectors, fields.vector_bytes = vectors.address, vectors.row_bytes
        fields.vector_form = self.form if self.vectors is None else FORM_OF[vectors.array.dtype]
        self._append = direct(_append, 0, np.empty(0, self.rows.array.dtype), 0)
        fields.heads, fields.links = self._heads.address, self._links.address
        self._heads.array[:] = -1
        _link_range(self.address, 0, self.size)


@helper(inline=True)
def row_at(table: Pointer, slot: int) -> Pointer:
    """A slot's row, which is its point only in a table without a view."""
    return as_floats(table.rows + slot * table.row_bytes)


@helper(inline=True)
def point_at(table: Pointer, slot: int, room: Pointer) -> Pointer:
    """A slot's point. It may lie in `room`, from `floats_on_stack(table.room)`, until that is used again."""
    if not table.to_point:
        return row_at(table, slot)
    call_view(table.to_point, (table.context, as_bytes(row_at(table, slot)), table.form, table.width, room))
    return room


@helper(inline=True)
def prefetch_point(table: Pointer, slot: int) -> None:
    row = table.rows + slot * table.row_bytes
    for byte in range(0, table.row_bytes, CACHE_LINE):
        prefetch(row + byte)


@helper(inline=True)
def _bucket(table: Pointer, id: int) -> Pointer:
    # Runs of ids stay together, for the cache's sake; the runs are scattered, so that no pattern piles up.
    scattered = ((id >> 6) * 0x5851F42D4C957F2D >> 24) & 0xFFFFFFFF
    return table.heads + ((scattered * table.capacity >> 32) + (id & 63)) % table.capacity


@helper(inline=True)
def _link_to(table: Pointer, id: int) -> Pointer:
    """The link that holds an id's slot, or else the -1 that ends its chain."""
    link = _bucket(table, id)
    while link[0] >= 0 and table.ids[link[0]] != id:
        link = table.links + link[0]
    return link


@helper(inline=True)
def slot_of(table: Pointer, id: int) -> int:
    """An id's slot, or -1."""
    return int64(_link_to(table, id)[0])


@kernel(allocates=False)
def _link_range(address: int, start: int, stop: int) -> None:
    table = open_table(address)
    for slot in range(start, stop):
        head = _bucket(table, table.ids[slot])
        table.links[slot], head[0] = head[0], slot


@kernel(allocates=False)
def _find(address: int, id: int) -> int:
    return slot_of(open_table(address), id)


@kernel(allocates=False)
def _find_many(address: int, ids: np.ndarray, slots: np.ndarray) -> None:
    for i in range(len(ids)):
        slots[i] = slot_of(open_table(address), ids[i])


@kernel(allocates=False)
def _append(address: int, row: np.ndarray, id: int) -> bool:
    table = open_table(address)
    link, slot = _link_to(table, id), table.size
    if link[0] >= 0:
        return False
    link[0], table.links[slot], table.ids[slot] = slot, -1, id
    copy(table.rows + slot * table.row_bytes, as_bytes(row), table.row_bytes)
    table.size = slot + 1
    return True


@kernel(allocates=False, holds_gil=True)  # a fork must not find a point half moved
def _remove(address: int, id: int) -> int:
    table = open_table(address)
    link, last = _link_to(table, id), table.size - 1
    slot = link[0]
    if slot < 0:
        return -1
    link[0] = table.links[slot]
    if slot != last:
        _link_to(table, table.ids[last])[0] = slot
        table.links[slot] = table.links[last]
    for i in range(table.n_moved):
        rows, size = as_bytes(table.moved[2 * i]), table.moved[2 * i + 1]
        copy(rows + slot * size, rows + last * size, size)
        clear(rows + last * size, size)
    table.size = last
    return slot
