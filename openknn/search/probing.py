"""The kernels of the anchor cells: probing them for a query, and moving points between them."""

import numpy as np

from openknn.jit import helper, kernel
from openknn.search import lanes, signs
from openknn.search import pages as cells
from openknn.search import shortlist as shortlists
from openknn.search.codes import measure_euclidean, query_words
from openknn.search.lanes import BLOCK
from openknn.search.native import Pointer, as_floats, as_ints, floats_on_stack, int64
from openknn.search.pages import PAGE, first_page, open_pages, prefetch_page
from openknn.search.plan import open_plan, run_inner
from openknn.search.shortlist import open_shortlist
from openknn.search.table import open_table, point_at, prefetch_point, row_at

_RUN = 4096  # guesses that are sifted together
_WORDS_AHEAD = 1600  # how far prefetching runs ahead of the scan
_WIDEST_GAP = np.float32(2)
_STRAY_MARGIN = np.float32(2)  # standard errors by which a guess must show that a point stays

BINS = 4096  # for squared distances: the top bits of a float, which give 16 bins to an octave


@helper(strict=True, inline=True)
def _remoteness(distance: float, nearest: float, rank: int) -> float:
    """The `reach` at which `scan` probes a cell, whose anchor is at this distance and has this rank from 1.

    It is the relative gap to the nearest anchor, times the root of the rank. So a query deep inside a
    cell probes few others, and one between many cells probes many, but not without end.
    """
    gap = (distance * distance - nearest * nearest) / (nearest * nearest + np.float32(1e-37))
    return (gap if gap < _WIDEST_GAP else _WIDEST_GAP) * np.sqrt(np.float32(rank))


@kernel(strict=True)
def find_needs(anchors_address: int, queries: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The probes and the reach that take each query to each of its `wanted` cells."""
    anchors = open_table(anchors_address)
    needs, distances = np.empty((2, *wanted.shape), np.float32), np.empty(anchors.size, np.float32)
    for i in range(len(queries)):
        query, nearest = as_floats(queries) + i * anchors.width, np.float32(np.inf)
        for cell in range(anchors.size):
            distances[cell] = measure_euclidean(row_at(anchors, cell), query, anchors.width)
            nearest = min(nearest, distances[cell])
        for j in range(wanted.shape[1]):
            distance, rank = distances[wanted[i, j]], int64(0)
            for cell in range(anchors.size):  # ties go to the lower number
                rank += (distances[cell] < distance) | (distances[cell] == distance) & (cell <= wanted[i, j])
            needs[0, i, j], needs[1, i, j] = rank, _remoteness(distance, nearest, rank)
    return needs


@helper(inline=True)
def _shorten(route: Pointer, counts: Pointer, reach: float, wanted: int) -> None:
    """Ask for fewer anchors, which spares measuring them, if bounds show that no more will be probed."""
    nearest, rank = route.limit, 4
    for i in range(route.count):
        nearest = min(nearest, route.upper[i])
    while rank < route.k:
        gap = np.float32(reach / np.sqrt(rank) + 1e-3)  # `_remoteness` in reverse, with room for rounding
        edge, within, held = nearest * np.sqrt(np.float32(1) + gap), 0, 0
        for i in range(route.count):
            within += route.lower[i] <= edge
            held += counts[route.slots[i]] * (route.upper[i] <= edge)
        if gap < _WIDEST_GAP and within < rank and held >= wanted:
            route.k = rank
        rank *= 2


@helper(strict=True, inline=True)
def _count_probes(route: Pointer, counts: Pointer, reach: float, wanted: int) -> int:
    """How many of the nearest cells to probe: those within `reach`, and more until they hold enough."""
    held = 0
    for rank in range(route.count):
        if held >= wanted and _remoteness(route.lower[rank], route.lower[0], rank + 1) > reach:
            return rank
        held += counts[route.slots[rank]]
    return route.count


def scan_bytes(width: int) -> int:
    return 4 * (2 * (_RUN + 2 * PAGE) + query_words.py_func(width))


@helper(inline=True)
def _prefetch_next(pages: Pointer, route: Pointer, probes: int, rank: int, page: int) -> tuple[int, int]:
    """Step a cursor to the next page that will be probed, and start to load it."""
    page = pages.next_pages[page] if page >= 0 else -1
    while page < 0 and rank + 1 < probes:
        rank += 1
        page = first_page(pages, route.slots[rank])[0]
    if page >= 0:
        prefetch_page(pages, page)
    return rank, page


@helper(inline=True)
def _probe(pages: Pointer, route: Pointer, probes: int, shortlist: Pointer, guesses: Pointer) -> None:
    slots, prepared = as_ints(guesses + (_RUN + 2 * PAGE)), guesses + 2 * (_RUN + 2 * PAGE)
    width, filled, rank_ahead, page_ahead = route.width, int64(0), int64(-1), int64(-1)
    for _ in range(1 + _WORDS_AHEAD // (PAGE * pages.words)):
        rank_ahead, page_ahead = _prefetch_next(pages, route, probes, rank_ahead, page_ahead)
    for rank in range(probes):
        signs.prepare(route.query, row_at(open_table(route.table), int64(route.slots[rank])), width, prepared)
        page, count = first_page(pages, route.slots[rank])
        while page >= 0:
            rank_ahead, page_ahead = _prefetch_next(pages, route, probes, rank_ahead, page_ahead)
            signs.guess(pages.blocks + page * PAGE * pages.words, count, width, prepared, guesses + filled)
            for lane in range(0, PAGE, BLOCK):
                lanes.store(slots + (filled + lane), lanes.load_block(pages.slot_at + (page * PAGE + lane)))
            filled += count
            page, count = pages.next_pages[page], PAGE
            if filled > _RUN - PAGE:
                shortlists.sift_known(shortlist, guesses, filled, slots)
                filled = 0
    shortlists.sift_known(shortlist, guesses, filled, slots)


@helper
def scan(address: int, lists: int, list_bytes: int, n_queries: int, memory: int) -> None:
    """Offer each query the points of the cells near it, by their sign codes."""
    plan = open_plan(address)
    pages, route_bytes = open_pages(plan.layout), run_inner(plan, lists, list_bytes, n_queries, memory)
    for i in range(n_queries):
        shortlist, route = open_shortlist(lists + i * list_bytes), open_shortlist(memory + i * route_bytes)
        _shorten(route, pages.counts, plan.reach, shortlist.k)
        shortlists.settle(route)
        probes = _count_probes(route, pages.counts, plan.reach, shortlist.k)
        _probe(pages, route, probes, shortlist, as_floats(memory + n_queries * route_bytes))


@kernel(allocates=False)
def seat(address: int, anchors_address: int, slots: np.ndarray, targets: np.ndarray) -> None:
    """Put each slot in its target cell."""
    pages, anchors = open_pages(address), open_table(anchors_address)
    for i in range(len(slots)):
        if i + 4 < len(slots):
            prefetch_point(open_table(pages.table), slots[i + 4])
        cells.insert(pages, targets[i], slots[i], row_at(anchors, targets[i]))


@helper(inline=True)
def _square(pages: Pointer, seat: int) -> float:
    """A point's squared distance to its anchor, to two digits."""
    return as_floats(cells.column(pages, seat))[signs.SIZES * BLOCK]


@helper(inline=True)
def _bin(pages: Pointer, slot: int) -> int:
    return cells.column(pages, int64(pages.seat_of[slot]))[signs.SIZES * BLOCK] >> 19 & BINS - 1


@helper(inline=True)
def _is_anchor(pages: Pointer, seat: int) -> bool:
    return cells.column(pages, seat)[signs.SIZES * BLOCK] == 0


@kernel(allocates=False)
def note_arrivals(address: int, start: int, flow: int) -> None:
    """Count the slots from `start` on into the histogram at `flow`."""
    pages = open_pages(address)
    for slot in range(start, open_table(pages.table).size):
        as_ints(flow)[_bin(pages, slot)] += 1


@kernel(allocates=False)
def admit(address: int, anchors_address: int, slot: int, cell: int, flow: int) -> None:
    """`seat` and `note_arrivals` for one point."""
    pages = open_pages(address)
    cells.insert(pages, cell, slot, row_at(open_table(anchors_address), cell))
    as_ints(flow)[_bin(pages, slot)] += 1


@kernel(allocates=False)
def follow_removal(address: int, slot: int, flow: int) -> tuple[int, bool]:
    """Return the cell that lost a point, and whether that was the last point equal to its anchor."""
    pages = open_pages(address)
    as_ints(flow)[_bin(pages, slot)] -= 1
    was_anchor = _is_anchor(pages, int64(pages.seat_of[slot]))
    cell = cells.follow_removal(pages, slot)
    page, count = first_page(pages, cell)
    while was_anchor and page >= 0:
        for lane in range(count):
            if _is_anchor(pages, page * PAGE + lane):
                return cell, False
        page, count = pages.next_pages[page], PAGE
    return cell, was_anchor


@kernel(allocates=False)
def empty(address: int, cell: int, slots: np.ndarray) -> None:
    cells.empty(open_pages(address), cell, as_ints(slots))


@kernel(allocates=False)
def renumber(address: int, old: int, new: int) -> None:
    """Give a cell the number of an empty one."""
    pages = open_pages(address)
    page = pages.heads[new] = pages.heads[old] if pages.counts[old] else -1
    pages.counts[new], pages.counts[old] = pages.counts[old], 0
    while page >= 0:
        pages.owners[page] = new
        page = pages.next_pages[page]


@helper
def _list_suspects(
    pages: Pointer, cell: int, anchor: Pointer, rival: Pointer, room: Pointer, slots: Pointer
) -> int:
    """List the points of a cell that may be nearer to `rival` than to their anchor, to go by their codes."""
    width, found = open_table(pages.table).width, 0
    guesses, prepared = room, room + PAGE
    signs.prepare(rival, anchor, width, prepared)
    page, count = first_page(pages, cell)
    while page >= 0:
        signs.guess(pages.blocks + page * PAGE * pages.words, count, width, prepared, guesses)
        for lane in range(count):
            own = _square(pages, page * PAGE + lane)
            slots[found] = pages.slot_at[page * PAGE + lane]
            found += guesses[lane] <= own + _STRAY_MARGIN * signs.guess_error(own, width, prepared)
        page, count = pages.next_pages[page], PAGE
    return found


@kernel(allocates=False)
def release_strays(
    address: int, anchors_address: int, near: np.ndarray, rivals: np.ndarray, strays: np.ndarray
) -> int:
    """Evict and list the points of the `near` cells that are nearer to a rival's anchor than to their own.

    Codes pick the points to be measured, so the odd one at a boundary may stay.
    """
    pages, anchors, found = open_pages(address), open_table(anchors_address), 0
    table, width = open_table(pages.table), anchors.width
    room, point_room = floats_on_stack(PAGE + query_words(width)), floats_on_stack(table.room)
    for i in range(len(near)):
        for j in range(len(rivals)):
            anchor, rival = row_at(anchors, near[i]), row_at(anchors, rivals[j])
            suspects = as_ints(strays) + found
            count = _list_suspects(pages, near[i], anchor, rival, room, suspects)
            for turn in range(count):
                if turn + 6 < count:
                    prefetch_point(table, int64(suspects[turn + 6]))
                slot = int64(suspects[turn])
                point = point_at(table, slot, point_room)
                if measure_euclidean(point, rival, width) < measure_euclidean(point, anchor, width):
                    cells.evict(pages, slot)
                    strays[found] = slot
                    found += 1
    return found


@kernel(allocates=False)
def add_rows(points: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(points)):
        for j in range(points.shape[1]):
            sums[groups[i], j] += points[i, j]
