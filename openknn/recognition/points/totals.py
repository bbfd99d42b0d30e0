"""Each class's size, mass and weighted sum of points.

A sum is a row of float64, which would outweigh a small class's own vectors. So of very many classes, the
small ones only list their points, and those are added up when a verdict asks for them.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types

from openknn.jit import direct, helper, kernel
from openknn.search.native import (
    Doubles,
    Floats,
    Ints,
    Longs,
    Pointer,
    Struct,
    as_doubles,
    clear,
    floats_on_stack,
)
from openknn.search.table import open_table, point_at, slot_of

ALWAYS_SUMMED = 2**18  # values: the first classes have a row of sums, whatever their size
MOST_LISTED = 16  # points of a class
_END = -1  # of a list. Any other link is -2 less an id.


_ARRAYS = Struct(
    table=types.int64,  # the index's, or 0 if the `points` are here; read them by `point_of`
    width=types.int64,
    points=Floats,  # by slot, as are the next four
    ids=Longs,
    codes=Ints,
    weights=Floats,
    links=Longs,  # to the next point of a listed class
    sums=Doubles,  # read them by `sums_of`
    homes=Longs,  # by code: the class's row of sums or, if negative, the link to its first point
    masses=Doubles,
    sizes=Longs,
)
open_arrays = _ARRAYS.opener


class Arrays:
    """What kernels read of a gallery. They take its `address`, and `open_arrays`."""

    def __init__(self, table: int, totals: "Totals", **by_slot: np.ndarray) -> None:
        self.capacity = len(by_slot["codes"])
        self._keeps_alive = by_slot | {name: getattr(totals, name) for name in Totals._fields[:4]}
        addresses = {name: array.ctypes.data for name, array in self._keeps_alive.items()}
        self._fields = _ARRAYS.new(table=table, width=totals.sums.shape[1], **addresses)
        self.address = ctypes.addressof(self._fields)


class Totals(NamedTuple):
    """Kernels change the arrays in place. More room makes new `Totals`."""

    sums: np.ndarray
    homes: np.ndarray
    masses: np.ndarray
    sizes: np.ndarray
    n_rows: int  # of `sums` that are in use
    n_summed: float  # codes below this always have a row, which is their own number

    @classmethod
    def none(cls, width: int, can_list: bool = True) -> "Totals":
        codes = np.zeros(0, np.int64)
        return cls(
            np.zeros((0, width)), codes, np.zeros(0), codes, 0, _n_summed(width) if can_list else np.inf
        )

    def grown(self, n_codes: int) -> "Totals":
        """With room for so many classes."""
        summed = int(min(n_codes, self.n_summed))
        homes, n_rows = _padded(self.homes, n_codes, _END), max(self.n_rows, summed)
        homes[:summed] = np.arange(summed)
        sums = self.sums if n_rows <= len(self.sums) else _padded(self.sums, n_rows)
        masses, sizes = _padded(self.masses, n_codes), _padded(self.sizes, n_codes)
        return Totals(sums, homes, masses, sizes, n_rows, self.n_summed)

    def emptied(self) -> "Totals":
        return Totals.none(self.sums.shape[1], self.n_summed < np.inf).grown(len(self.sizes))

    def outgrowing(self, codes: np.ndarray) -> np.ndarray:
        """The listed classes that would be too long with new points of these codes."""
        if len(self.sizes) <= self.n_summed:
            return codes[:0]
        classes, counts = np.unique(codes[codes >= self.n_summed], return_counts=True)
        return classes[(self.homes[classes] < 0) & (self.sizes[classes] + counts > MOST_LISTED)]

    def with_rows(self, classes: np.ndarray, sums: np.ndarray) -> "Totals":
        """With these listed classes summed from now on."""
        n_rows, rows = self.n_rows + len(classes), self.sums
        if n_rows > len(rows):
            rows = _padded(rows, n_rows + len(rows) // 4)
        rows[self.n_rows : n_rows], self.homes[classes] = sums, np.arange(self.n_rows, n_rows)
        return self._replace(sums=rows, n_rows=n_rows)

    def saved_rows(self) -> np.ndarray:
        """The rows of the classes that have one in any gallery with these points."""
        is_first = np.arange(len(self.sizes)) < _n_summed(self.sums.shape[1])
        return self.homes[is_first | (self.sizes > MOST_LISTED)]


def _n_summed(width: int) -> int:
    return ALWAYS_SUMMED // max(width, 1)


def _padded(array: np.ndarray, rows: int, filler: int = 0) -> np.ndarray:
    longer = np.zeros((rows, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    if filler:
        longer[len(array) :] = filler
    return longer


@helper(inline=True)
def point_of(gallery: Pointer, slot: int, room: Pointer) -> Pointer:
    """A slot's point, which may have been written to the floats at `room`."""
    if gallery.table:
        return point_at(open_table(gallery.table), slot, room)
    return gallery.points + slot * gallery.width


@helper(inline=True)
def sums_of(gallery: Pointer, code: int, room: Pointer) -> Pointer:
    """The weighted sum of a class's points, which may have been written to the doubles at `room`."""
    home = gallery.homes[code]
    if home >= 0:
        return gallery.sums + home * gallery.width
    _add_up(gallery, home, room)
    return room


@helper
def _add_up(gallery: Pointer, link: int, sums: Pointer) -> None:
    table = open_table(gallery.table)
    room = floats_on_stack(table.room)
    clear(sums, table.width)
    while link != _END:
        slot = slot_of(table, -2 - link)
        point, weight, link = (
            point_at(table, slot, room),
            np.float64(gallery.weights[slot]),
            gallery.links[slot],
        )
        for j in range(table.width):
            sums[j] += weight * point[j]


@kernel(allocates=False)
def fill_sums(address: int, codes: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(codes)):
        sums = sums_of(open_arrays(address), codes[i], as_doubles(rows) + i * rows.shape[1])
        for j in range(rows.shape[1]):
            rows[i, j] = sums[j]


@helper
def _count(gallery: Pointer, slot: int, sign: int) -> None:
    code, weight = gallery.codes[slot], sign * np.float64(gallery.weights[slot])
    if code < 0:
        return
    gallery.sizes[code] += sign
    stays = gallery.sizes[code] > 0  # an empty class keeps no trace, not even rounding errors
    gallery.masses[code] = (gallery.masses[code] + weight) * stays
    if gallery.homes[code] >= 0:
        sums = gallery.sums + gallery.homes[code] * gallery.width
        point = point_of(gallery, slot, floats_on_stack(gallery.width))
        for j in range(gallery.width):
            sums[j] = (sums[j] + weight * point[j]) * stays
        return
    # A list goes by id, so that its sum does not depend on the order in which its points came.
    own, link = -2 - gallery.ids[slot], gallery.homes + code
    while link[0] != _END and link[0] < own:
        link = gallery.links + slot_of(open_table(gallery.table), -2 - link[0])
    if sign > 0:
        gallery.links[slot], link[0] = link[0], own
    else:
        link[0] = gallery.links[slot]


def count_slots(arrays: Arrays, slots: np.ndarray, sign: int) -> None:
    """Put points into their classes' totals, or take them out."""
    _count_slots(arrays.address, slots, sign)


@kernel(allocates=False)
def _count_slots(address: int, slots: np.ndarray, sign: int) -> None:
    for slot in slots:
        _count(open_arrays(address), slot, sign)


@kernel(allocates=False)
def _assign(address: int, slot: int, code: int, weight: float) -> None:
    gallery = open_arrays(address)
    gallery.codes[slot], gallery.weights[slot] = code, weight
    _count(gallery, slot, np.int64(1))


@functools.cache
def assign_directly() -> Callable:
    """The kernel that gives a new slot its class and its weight, and counts it."""
    return direct(_assign, 0, 0, 0, 0.0)
