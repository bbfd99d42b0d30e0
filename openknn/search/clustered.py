"""The clustered scan: code each point around the centre of its own cluster, and pass over far clusters.

A code's error grows with the point's distance from its centre. Around one centre for all, it would
exceed the size of a tight cluster, and every point of the query's cluster would have to be measured.
"""

import ctypes

import numpy as np
from numba import types

from openknn.jit import direct, helper, kernel
from openknn.search import lanes
from openknn.search import pages as cells
from openknn.search import shortlist as shortlists
from openknn.search.codes import (
    ENCODE,
    ERROR,
    EUCLIDEAN,
    GUESS,
    MEASURE,
    UNDERFLOW,
    measure_euclidean,
    query_words,
    sharpen,
)
from openknn.search.flat import grain_for
from openknn.search.lanes import BLOCK, STRIP, load_block
from openknn.search.native import Floats, Pointer, Struct, as_floats, as_ints, clear, floats_on_stack, int64
from openknn.search.pages import PAGE, Pages, first_page, open_pages
from openknn.search.plan import Plan, open_plan
from openknn.search.shortlist import open_shortlist
from openknn.search.table import Table, open_table, point_at

_RUN = 4096  # the most points that are sifted together
_RUN_WORDS = 1 << 16  # codes that stay in the level-2 cache while a tile's queries take turns
# Where the parts of a scan's working memory start, in words. A run's guesses come first.
_ERRORS, _SLOTS, _PAGES = (part * (_RUN + 2 * PAGE) for part in (1, 2, 3))
_QUERIES = _PAGES + _RUN // PAGE + 2 * STRIP
_MARGIN = np.float32(1e-3)  # for what float32 loses in a distance

_CLUSTERED = Struct(
    pages=types.int64,
    centres=Floats,
    reaches=Floats,  # how far from its centre a cell takes points in
    radii=Floats,  # how far the furthest that it has taken lies
    n_cells=types.int64,
    covered=types.int64,  # the slots below this are in cells
    prepare=types.int64,
    guess=types.int64,
)
_open_clustered = _CLUSTERED.opener
_call_encode, _call_guess = ENCODE.caller, GUESS.caller


class Clustered:
    """Cells of codes for the slots of a table that it has been told to `cover`.

    A point goes to the nearest of the `centres` that has it within its reach. The first takes all the rest.
    """

    def __init__(self, table: Table, centres: np.ndarray, reaches: np.ndarray) -> None:
        self._table, self._words = table, EUCLIDEAN.words(table.width)
        self.centres, self.reaches = np.array(centres, np.float32), np.array(reaches, np.float32)
        self._radii = np.zeros(len(centres), np.float32)
        self._pages = Pages(table, self._words, EUCLIDEAN.encode)
        self._pages.reserve_cells(len(centres))
        self._fields = _CLUSTERED.new(
            pages=self._pages.address,
            centres=self.centres.ctypes.data,
            reaches=self.reaches.ctypes.data,
            radii=self._radii.ctypes.data,
            n_cells=len(centres),
            prepare=ENCODE.address(EUCLIDEAN.prepare),
            guess=GUESS.address(EUCLIDEAN.guess),
        )
        self._address = ctypes.addressof(self._fields)
        self._cover, self._remove = direct(_cover, 0, 0, 0), direct(_remove, 0, 0)
        self._plan = Plan(
            _scan,
            grain=grain_for(table.size * self._words // len(centres)),
            layout=self._address,
            table=table.address,
            measure=MEASURE.address(EUCLIDEAN.measure),
            tile=128,
            fixed_bytes=4 * _QUERIES,
            query_bytes=4 * _query_room.py_func(query_words.py_func(table.width), len(centres)),
        )

    def plan(self, k: int = 1, exact: bool = True) -> Plan:
        return self._plan

    def cover(self, start: int, stop: int) -> None:
        self._pages.reserve((stop - start) // PAGE + min(stop - start, len(self.centres)))
        self._cover(self._address, start, stop)

    def added(self, slot: int) -> None:
        self._pages.reserve(1)
        self._cover(self._address, slot, slot + 1)

    def removed(self, slot: int) -> None:
        self._pages.reserve(1)
        self._remove(self._address, slot)

    def fit(self) -> None:
        self._pages.reserve(1)


@helper
def _insert(layout: Pointer, slot: int) -> None:
    pages = open_pages(layout.pages)
    table = open_table(pages.table)
    point, width = point_at(table, slot, floats_on_stack(table.room)), table.width
    home, least = int64(0), measure_euclidean(point, layout.centres, width)
    for cell in range(1, layout.n_cells):
        distance = measure_euclidean(point, layout.centres + cell * width, width)
        if distance < least and distance <= layout.reaches[cell]:
            home, least = cell, distance
    layout.radii[home] = least if least > layout.radii[home] else layout.radii[home]
    cells.insert(pages, home, slot, layout.centres + home * width)


@kernel(allocates=False)
def _cover(address: int, start: int, stop: int) -> None:
    layout = _open_clustered(address)
    for slot in range(start, stop):
        _insert(layout, slot)
    layout.covered = stop


@kernel(allocates=False)
def _remove(address: int, slot: int) -> None:
    layout = _open_clustered(address)
    pages = open_pages(layout.pages)
    last, width = open_table(pages.table).size, open_table(pages.table).width
    if slot >= layout.covered:
        return
    if last < layout.covered:
        cell = cells.follow_removal(pages, slot)
        layout.covered = last
    else:  # the point that has taken the slot was in no cell yet
        cell = cells.evict(pages, slot)
        _insert(layout, slot)
    if cell and not pages.counts[cell]:  # its centre would tell of points that are all gone
        clear(layout.centres + cell * width, width)
        layout.reaches[cell] = -1


@helper(inline=True)
def _query_room(prepared_words: int, n_cells: int) -> int:
    """The floats that a query has: its prepared form, its nearest cell, and its distance to each centre."""
    return prepared_words + (n_cells + 2 * STRIP & -STRIP)


@helper(inline=True)
def _query_parts(layout: Pointer, memory: int, width: int, i: int) -> tuple[Pointer, Pointer, Pointer]:
    prepared = as_floats(memory) + (_QUERIES + i * _query_room(query_words(width), layout.n_cells))
    return prepared, as_ints(prepared + query_words(width)), prepared + (query_words(width) + 1)


@helper(inline=True)
def _list_run(pages: Pointer, page: int, count: int, memory: int) -> tuple[int, int, int]:
    """List a run's pages, slots and errors. Return how many pages and points it has, and the next page."""
    errors, slots, listed = as_floats(memory) + _ERRORS, as_ints(memory) + _SLOTS, as_ints(memory) + _PAGES
    n_pages = filled = int64(0)
    while page >= 0 and filled <= _RUN - PAGE and filled * pages.words < _RUN_WORDS:
        for lane in range(0, PAGE, BLOCK):
            seat = page * PAGE + lane
            lanes.store(errors + (filled + lane), load_block(pages.blocks + (seat * pages.words + ERROR)))
            lanes.store(slots + (filled + lane), load_block(pages.slot_at + seat))
        listed[n_pages] = page
        n_pages, filled = n_pages + 1, filled + count
        page, count = pages.next_pages[page], PAGE
    return n_pages, filled, page


@helper(inline=True)
def _offer_run(
    layout: Pointer, shortlist: Pointer, prepared: Pointer, n_pages: int, count: int, memory: int
) -> None:
    """Offer a query the points of a listed run, of whose pages only the first may be part empty."""
    pages, guesses, listed = open_pages(layout.pages), as_floats(memory), as_ints(memory) + _PAGES
    for i in range(n_pages):
        codes = pages.blocks + listed[i] * PAGE * pages.words
        place = count - (n_pages - i) * PAGE if i else 0
        _call_guess(layout.guess, (codes, PAGE, shortlist.width, prepared, guesses + place))
    errors, slots = guesses + _ERRORS, as_ints(memory) + _SLOTS
    shortlists.sift(shortlist, guesses, count, errors, int64(1), prepared[ERROR], slots, int64(-1))
    if shortlist.count > shortlist.kept + (shortlist.k >> 1):
        shortlists.tighten(shortlist)


@helper
def _scan_cell(
    layout: Pointer, cell: int, lists: int, list_bytes: int, n_queries: int, memory: int, at_home: int
) -> None:
    """Offer a cell's points to the queries that it is the home of, or else to the others that it may suit."""
    pages, width, radius = open_pages(layout.pages), open_shortlist(lists).width, layout.radii[cell]
    page, on_page = first_page(pages, cell)
    is_first_run = True
    while page >= 0:
        n_pages, count, next_page = int64(0), int64(0), int64(-1)
        for i in range(n_queries):
            shortlist = open_shortlist(lists + i * list_bytes)
            prepared, home, distances = _query_parts(layout, memory, width, i)
            gap = distances[cell] - radius - _MARGIN * (distances[cell] + radius) - UNDERFLOW
            if (home[0] == cell) != at_home or gap > shortlist.limit:
                continue
            if is_first_run:  # limits only fall, so no query joins in later
                _call_encode(
                    layout.prepare, (shortlist.query, layout.centres + cell * width, width, prepared)
                )
                sharpen(prepared, width, distances[cell], radius)
            if not n_pages:
                n_pages, count, next_page = _list_run(pages, int64(page), int64(on_page), memory)
            _offer_run(layout, shortlist, prepared, n_pages, count, memory)
        page, on_page, is_first_run = next_page, PAGE, False


@helper
def _scan(address: int, lists: int, list_bytes: int, n_queries: int, memory: int) -> None:
    """Offer each query its nearest cell, and then every other that may hold a point within its limit."""
    layout, width = _open_clustered(open_plan(address).layout), open_shortlist(lists).width
    for i in range(n_queries):
        query = open_shortlist(lists + i * list_bytes).query
        _, home, distances = _query_parts(layout, memory, width, i)
        home[0] = 0
        for cell in range(layout.n_cells):
            distances[cell] = measure_euclidean(query, layout.centres + cell * width, width)
            home[0] = cell if distances[cell] < distances[home[0]] else home[0]
    for at_home in range(1, -1, -1):
        for cell in range(layout.n_cells):
            _scan_cell(layout, cell, lists, list_bytes, n_queries, memory, at_home)
