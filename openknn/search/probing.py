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


def remoteness(distances: np.ndarray) -> np.ndarray:
    """For rows of sorted distances to anchors, the `reach` at which `scan` probes each.

    It is the relative gap to the nearest anchor, times the root of the rank. So a query deep inside a
    cell probes few others, and one between many cells probes many, but not without end.
    """
    squares = distances * distances
    with np.errstate(over="ignore"):
        gaps = np.minimum((squares - squares[:, :1]) / (squares[:, :1] + np.float32(1e-37)), _WIDEST_GAP)
    return gaps * np.sqrt(np.arange(1, distances.shape[1] + 1, dtype=np.float32))


@helper(strict=True, inline=True)
def _count_probes(route: Pointer, counts: Pointer, reach: float, wanted: int) -> int:
    """How many of the nearest cells to probe: those within `reach`, and more until they hold enough."""
    nearest, held = route.lower[0] * route.lower[0], 0
    for rank in range(route.count):
        gap = (route.lower[rank] * route.lower[rank] - nearest) / (nearest + np.float32(1e-37))
        if (
            held >= wanted
            and (gap if gap < _WIDEST_GAP else _WIDEST_GAP) * np.sqrt(np.float32(rank + 1)) > reach
        ):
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
def _is_anchor(pages: Pointer, seat: int) -> bool:
    return cells.column(pages, seat)[signs.SIZES * BLOCK] == 0


@kernel(allocates=False)
def follow_removal(address: int, slot: int) -> tuple[int, bool]:
    """Return the cell that lost a point, and whether that was the last point equal to its anchor."""
    pages = open_pages(address)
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


@kernel(allocates=False)
def release_strays(
    address: int, anchors_address: int, near: np.ndarray, rivals: np.ndarray, strays: np.ndarray
) -> int:
    """Evict and list the points of the `near` cells that are nearer to a rival's anchor than to their own."""
    pages, anchors, found = open_pages(address), open_table(anchors_address), 0
    table, width = open_table(pages.table), anchors.width
    room = floats_on_stack(table.room)
    for i in range(len(near)):
        cell = near[i]
        page, count = first_page(pages, cell)
        while page >= 0:
            slots = pages.slot_at + page * PAGE
            for lane in range(count):
                if lane + 6 < count:
                    prefetch_point(table, int64(slots[lane + 6]))
                point = point_at(table, int64(slots[lane]), room)
                own, is_stray = measure_euclidean(point, row_at(anchors, cell), width), False
                for j in range(len(rivals)):
                    is_stray |= measure_euclidean(point, row_at(anchors, rivals[j]), width) < own
                strays[found] = slots[lane]
                found += is_stray
            page, count = pages.next_pages[page], PAGE
    for i in range(found):
        cells.evict(pages, strays[i])
    return found


@kernel(allocates=False)
def add_rows(points: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(points)):
        for j in range(points.shape[1]):
            sums[groups[i], j] += points[i, j]
