"""Cells of codes, for the k-d tree's leaves and the anchors alike.

A cell is a chain of pages, of which only the first may be part empty. A removal moves the cell's newest
point into the gap, and the last of all pages into an emptied one, so nothing is ever left to compact.
"""

import ctypes
from typing import Any

import numpy as np
from numba import types

from openknn.jit import helper
from openknn.search.buffer import Buffer, fitted
from openknn.search.codes import ENCODE, query_words
from openknn.search.flat import write_code
from openknn.search.lanes import BLOCK, STRIP
from openknn.search.native import (
    Floats,
    Ints,
    Pointer,
    Struct,
    as_ints,
    clear,
    copy,
    floats_on_stack,
    int64,
    prefetch,
)
from openknn.search.table import Table, open_table, point_at, prefetch_point

PAGE = 64  # seats

_PAGES = Struct(
    table=types.int64,
    blocks=Floats,
    slot_at=Ints,  # by seat
    seat_of=Ints,  # by slot
    owners=Ints,  # by page: its cell
    next_pages=Ints,
    heads=Ints,  # by cell: its first page, if it has points
    counts=Ints,
    n_pages=types.int64,
    words=types.int64,
    encode=types.int64,
    code=Floats,  # working room
)
open_pages = _PAGES.opener
_call_encode = ENCODE.caller


class Pages:
    """The memory behind the cells. Kernels that insert rely on an earlier `reserve`."""

    def __init__(self, table: Table, words: int, encode: Any) -> None:
        self._table = table
        self._by_page = {
            "blocks": Buffer(np.float32, (words, PAGE)),
            "slot_at": Buffer(np.int32, (PAGE,)),
            "owners": Buffer(np.int32),
            "next_pages": Buffer(np.int32),
        }
        self._by_cell = {"heads": Buffer(np.int32), "counts": Buffer(np.int32)}
        self._by_slot = {"seat_of": Buffer(np.int32)}
        self._code = Buffer(np.float32, (), query_words.py_func(table.width))
        self._fields = _PAGES.new(
            table=table.address, words=words, encode=ENCODE.address(encode), code=self._code.address
        )
        self.address = ctypes.addressof(self._fields)
        self._page_capacity = self._slot_capacity = 0

    @property
    def counts(self) -> np.ndarray:
        """The number of points in each cell."""
        return self._by_cell["counts"].array

    def cells_of(self, slots: Any) -> np.ndarray:
        return self._by_page["owners"].array[self._by_slot["seat_of"].array[slots] // PAGE]

    def reserve(self, new_pages: int) -> None:
        """Make room for so many more pages and for the table's slots, or give back what is to spare."""
        capacity = fitted(self._page_capacity, self._fields.n_pages + new_pages)
        if capacity != self._page_capacity:
            self._page_capacity = self._resize(self._by_page, capacity)
        if self._slot_capacity != self._table.capacity:
            self._slot_capacity = self._resize(self._by_slot, self._table.capacity)

    def reserve_cells(self, count: int) -> None:
        if count > len(self.counts):
            self._resize(self._by_cell, fitted(len(self.counts), count))

    def _resize(self, buffers: dict[str, Buffer], rows: int) -> int:
        for name, buffer in buffers.items():
            buffer.resize(rows)
            setattr(self._fields, name, buffer.address)
        return rows


@helper(inline=True)
def _first_count(pages: Pointer, cell: int) -> int:
    """The number of points on the first page of a cell that has any."""
    return (pages.counts[cell] - 1 & PAGE - 1) + 1


@helper(inline=True)
def first_page(pages: Pointer, cell: int) -> tuple[int, int]:
    """A cell's first page, or -1 if it is empty, and the points on it. `next_pages` leads to full ones."""
    return pages.heads[cell] if pages.counts[cell] else -1, _first_count(pages, cell)


@helper(inline=True)
def prefetch_page(pages: Pointer, page: int) -> None:
    slots, blocks = pages.slot_at + page * PAGE, pages.blocks + page * PAGE * pages.words
    for word in range(pages.words):
        for lane in range(0, PAGE, STRIP):
            prefetch(blocks + (word * PAGE + lane))
    for lane in range(0, PAGE, STRIP):
        prefetch(slots + lane)


@helper(inline=True)
def column(pages: Pointer, seat: int) -> Pointer:
    """A seat's code, whose words lie `BLOCK` apart."""
    return as_ints(pages.blocks) + ((seat & -BLOCK) * pages.words + (seat & BLOCK - 1))


@helper(inline=True)
def _encode(pages: Pointer, seat: int, centre: Pointer) -> None:
    table = open_table(pages.table)
    point = point_at(table, int64(pages.slot_at[seat]), floats_on_stack(table.room))
    _call_encode(pages.encode, (point, centre, table.width, pages.code))
    write_code(pages.blocks, seat, pages.code, pages.words)


@helper(inline=True)
def recode(pages: Pointer, cell: int, centre: Pointer) -> None:
    """Code the points of a cell afresh. It must fit one page."""
    table, first = open_table(pages.table), pages.heads[cell] * PAGE
    for seat in range(first, first + pages.counts[cell]):
        prefetch_point(table, int64(pages.slot_at[seat]))
    for seat in range(first, first + pages.counts[cell]):
        _encode(pages, seat, centre)


@helper
def insert(pages: Pointer, cell: int, slot: int, centre: Pointer) -> None:
    count = pages.counts[cell]
    if count % PAGE == 0:
        page = pages.n_pages
        pages.owners[page], pages.next_pages[page] = cell, pages.heads[cell] if count else -1
        pages.heads[cell], pages.n_pages = page, page + 1
    seat = pages.heads[cell] * PAGE + count % PAGE
    pages.slot_at[seat], pages.seat_of[slot], pages.counts[cell] = slot, seat, count + 1
    _encode(pages, seat, centre)


@helper
def _drop_first_page(pages: Pointer, cell: int) -> None:
    page, last, size = pages.heads[cell], pages.n_pages - 1, PAGE * pages.words
    pages.counts[cell] -= _first_count(pages, cell)
    pages.heads[cell], pages.n_pages = pages.next_pages[page], last
    if page != last:
        owner = pages.owners[page] = pages.owners[last]
        link = pages.heads + owner
        used = _first_count(pages, owner) if link[0] == last else PAGE
        while link[0] != last:
            link = pages.next_pages + link[0]
        link[0], pages.next_pages[page] = page, pages.next_pages[last]
        copy(pages.blocks + page * size, pages.blocks + last * size, size)
        for lane in range(used):
            slot = pages.slot_at[page * PAGE + lane] = pages.slot_at[last * PAGE + lane]
            pages.seat_of[slot] = page * PAGE + lane
    clear(pages.blocks + last * size, size)


@helper
def evict(pages: Pointer, slot: int) -> int:
    """Take a point out of its cell, and return that cell."""
    seat = pages.seat_of[slot]
    cell = int64(pages.owners[seat // PAGE])
    newest = pages.heads[cell] * PAGE + _first_count(pages, cell) - 1
    gap, filler = column(pages, seat), column(pages, newest)
    for word in range(pages.words):
        gap[word * BLOCK] = filler[word * BLOCK]
        filler[word * BLOCK] = 0
    pages.slot_at[seat] = pages.slot_at[newest]
    pages.seat_of[pages.slot_at[seat]] = seat
    if newest % PAGE:
        pages.counts[cell] -= 1
    else:
        _drop_first_page(pages, cell)
    return cell


@helper(inline=True)
def follow_removal(pages: Pointer, slot: int) -> int:
    """The table has removed `slot`, and moved its last point there. Return the cell that lost a point."""
    cell, last = evict(pages, slot), open_table(pages.table).size
    if slot != last:
        pages.seat_of[slot] = pages.seat_of[last]
        pages.slot_at[pages.seat_of[slot]] = slot
    return cell


@helper
def empty(pages: Pointer, cell: int, slots: Pointer) -> int:
    """Take all points out of a cell, list their slots, and return their number."""
    total = pages.counts[cell]
    while pages.counts[cell]:
        count = _first_count(pages, cell)
        copy(slots + (pages.counts[cell] - count), pages.slot_at + pages.heads[cell] * PAGE, count)
        _drop_first_page(pages, cell)
    return total
