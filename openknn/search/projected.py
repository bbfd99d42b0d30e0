"""The projected layout: blocks of coded sketches, and beside them each point's whole code as a row."""

import ctypes

import numpy as np

from openknn.jit import direct, kernel
from openknn.search import screening, sketches
from openknn.search.buffer import Buffer
from openknn.search.codes import ENCODE, EUCLIDEAN, GUESS, MEASURE, query_words
from openknn.search.flat import grain_for, write_code
from openknn.search.lanes import BLOCK, STRIP
from openknn.search.native import as_floats, clear, copy, floats_on_stack, release
from openknn.search.plan import Plan
from openknn.search.scratch import reserve
from openknn.search.screening import GROUP, PROJECTED, open_projected
from openknn.search.sketches import Sketcher, open_sketcher
from openknn.search.table import Table, open_table, point_at

_call_encode = ENCODE.caller


class Projected:
    """Sketches and rows for the slots of a table that it has been told to `cover`."""

    def __init__(self, table: Table, origin: np.ndarray, axes: np.ndarray, usual_rest: float) -> None:
        self.sketcher = Sketcher(origin, axes, usual_rest)
        self._table, self._capacity = table, 0
        width, depth = table.width, self.sketcher.depth
        self._blocks = Buffer(np.float32, (EUCLIDEAN.words(depth), BLOCK))
        self._rows = Buffer(np.float32, (EUCLIDEAN.words(width),))
        self._fields = PROJECTED.new(
            table=table.address,
            sketcher=self.sketcher.address,
            words=EUCLIDEAN.words(depth),
            row_words=EUCLIDEAN.words(width),
            encode=ENCODE.address(EUCLIDEAN.encode),
            prepare=ENCODE.address(EUCLIDEAN.prepare),
            guess=GUESS.address(EUCLIDEAN.guess),
            guess_four=GUESS.address(EUCLIDEAN.guess_four),
        )
        self._address = ctypes.addressof(self._fields)
        self._encode = direct(_encode, 0, 0, 0, 0)
        self._plan = Plan(
            screening.scan,
            grain=1,
            layout=self._address,
            table=table.address,
            measure=MEASURE.address(EUCLIDEAN.measure),
            tile=min(screening.TILE, 2**19 // width),
            fixed_bytes=screening.scan_bytes(width, depth),
            query_bytes=4 * (query_words.py_func(depth) + query_words.py_func(width)),
        )
        self.fit()

    def plan(self, k: int = 1, exact: bool = True) -> Plan:
        return self._plan

    def cover(self, start: int, stop: int) -> None:
        if stop > self._capacity:
            self.fit()
        completes_a_group = stop & -GROUP > start
        self._encode(self._address, start & -GROUP if completes_a_group else start, stop, -1)

    def added(self, slot: int) -> None:
        self.cover(slot, slot + 1)

    def removed(self, slot: int) -> None:
        last = self._table.size
        self._encode(self._address, slot, min(slot + 1, last), last)

    def fit(self) -> None:
        if (capacity := self._table.capacity) == self._capacity:
            return
        self._blocks.resize(-(-capacity // BLOCK))
        self._rows.resize(capacity + STRIP)  # rows are read in whole strips
        self._fields.blocks, self._fields.rows = self._blocks.address, self._rows.address
        self._capacity, self._plan.grain = capacity, grain_for(2 * capacity * self._fields.words)


@kernel(allocates=False)
def _encode(address: int, start: int, stop: int, vacated: int) -> None:
    """Code the points in a range of slots, and wipe the codes of the `vacated` slot unless that is -1."""
    layout = open_projected(address)
    table, sketcher = open_table(layout.table), open_sketcher(layout.sketcher)
    width, row_words, room_words = (
        table.width,
        layout.row_words,
        sketches.room_words(table.width, sketcher.depth),
    )
    memory = reserve(4 * (room_words + query_words(width + sketcher.depth)))
    room, code, point_room = as_floats(memory), as_floats(memory) + room_words, floats_on_stack(table.room)
    for first in range(start, stop, 4):
        count = 4 if first + 4 < stop else stop - first
        for i in range(count):
            point = point_at(table, first + i, point_room)
            _call_encode(layout.encode, (point, sketcher.origin, width, code))
            copy(layout.rows + (first + i) * row_words, code, row_words)
            sketches.put(sketcher, point, room, i)
        is_sketched = first < table.size & -GROUP
        if is_sketched:
            sketches.project(sketcher, room, count)
        clear(code, layout.words)
        for i in range(count):
            if is_sketched:
                sketches.encode(sketcher, room, i, layout.encode, code)
            write_code(layout.blocks, first + i, code, layout.words)
    if vacated >= 0:
        clear(code, layout.words)
        write_code(layout.blocks, vacated, code, layout.words)
        clear(layout.rows + vacated * row_words, row_words)
    release(memory)
