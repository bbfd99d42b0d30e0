"""The shortlist: the points that may still be among a query's k nearest. Every index feeds one.

Each entry has a lower and an upper bound on its distance. The k-th smallest upper bound is the `limit`,
and a point whose lower bound lies beyond it is out. True distances are measured last, for the few left.
"""

import numpy as np
from numba import types

from openknn.jit import helper
from openknn.search import lanes
from openknn.search.codes import MEASURE, NO_ERRORS
from openknn.search.lanes import BLOCK, load_block
from openknn.search.native import (
    CACHE_LINE,
    Floats,
    Ints,
    Longs,
    Pointer,
    Struct,
    as_floats,
    as_ints,
    copy,
    floats_on_stack,
    on_stack,
)
from openknn.search.selection import FAR, NAN, kth_bound, list_within, rough_kth
from openknn.search.table import open_table, point_at, prefetch_point

_SHORTLIST = Struct(
    lower=Floats,
    upper=Floats,
    slots=Ints,
    spare=Floats,  # working room, three times as long as the others
    count=types.int64,
    kept=types.int64,  # the count after the last tightening
    capacity=types.int64,
    k=types.int64,
    limit=types.float32,
    last_distance=types.float32,  # of the k-th entry when the list was last settled
    last_id=types.int64,
    query=Floats,
    table=types.int64,
    ids=Longs,
    width=types.int64,
    measure=types.int64,
    is_crowded=types.int64,  # bounds have proved of little use, so points are measured as they come
    groups=types.int64,  # the address of an int32 for each slot, or 0
    skipped=types.int64,  # points of this group are passed over
)
open_shortlist = _SHORTLIST.opener
_call_measure = MEASURE.caller

_HEADER = (_SHORTLIST.size + CACHE_LINE - 1) & -CACHE_LINE
_FEW = 192  # up to this many entries, ranking by counting beats sorting
_CACHED_BYTES = 1 << 20  # points that take fewer need no prefetching
_AHEAD = 6  # points that prefetching runs ahead in a crowded list
_PIECE = 4096  # guesses that are held against one limit
_PLACES_BYTES = 4 * (_PIECE + 4)


@helper(inline=True)
def shortlist_bytes(k: int) -> int:
    return _HEADER + 6 * 4 * ((4 * k + 320) & -64)


@helper(inline=True)
def start(address: int, table_address: int, measure: int, query: Pointer, k: int, radius: float) -> Pointer:
    """Lay out an empty shortlist in `shortlist_bytes(k)` bytes."""
    shortlist, table = open_shortlist(address), open_table(table_address)
    capacity = (shortlist_bytes(k) - _HEADER) // (6 * 4) - 64
    shortlist.lower = as_floats(address + _HEADER)
    shortlist.upper = shortlist.lower + (capacity + 64)
    shortlist.slots = as_ints(shortlist.upper + (capacity + 64))
    shortlist.spare = shortlist.upper + 2 * (capacity + 64)
    shortlist.count, shortlist.capacity, shortlist.k, shortlist.limit = 0, capacity, k, radius
    shortlist.kept, shortlist.last_distance = k, np.inf
    shortlist.table, shortlist.ids, shortlist.width = table_address, table.ids, table.width
    shortlist.query, shortlist.measure, shortlist.groups, shortlist.is_crowded = query, measure, 0, 0
    return shortlist


@helper(strict=True)
def tighten(shortlist: Pointer) -> None:
    """Lower the limit as far as the entries' bounds allow, and drop the entries beyond it."""
    lower, upper, slots, limit = shortlist.lower, shortlist.upper, shortlist.slots, shortlist.limit
    if shortlist.count >= shortlist.k:
        bound = kth_bound(upper, shortlist.count, shortlist.k)
        limit = bound if bound < limit else limit
    kept = 0
    for i in range(shortlist.count):
        least = lower[i]
        lower[kept], upper[kept], slots[kept] = least, upper[i], slots[i]
        kept += least <= limit
    shortlist.count, shortlist.kept, shortlist.limit = kept, kept, limit


@helper(inline=True)
def _true_distance(shortlist: Pointer, slot: int, room: Pointer) -> float:
    point = point_at(open_table(shortlist.table), slot, room)
    return _call_measure(shortlist.measure, (point, shortlist.query, shortlist.width))


@helper(strict=True)
def measure(shortlist: Pointer, cutoff: float) -> None:
    """Replace bounds by true distances, for the entries whose upper bound is at most `cutoff`."""
    lower, upper, slots, table = (
        shortlist.lower,
        shortlist.upper,
        shortlist.slots,
        open_table(shortlist.table),
    )
    chosen, count, room = as_ints(shortlist.spare), 0, floats_on_stack(table.room)
    for i in range(shortlist.count):
        chosen[count] = i
        count += (lower[i] < upper[i]) & (upper[i] <= cutoff)
    ahead = 2 + 1024 // (shortlist.width + 64) if table.size * table.row_bytes > _CACHED_BYTES else 0
    for turn in range(ahead if ahead < count else count):
        prefetch_point(table, np.int64(slots[chosen[turn]]))
    for turn in range(count):
        if ahead and turn + ahead < count:
            prefetch_point(table, np.int64(slots[chosen[turn + ahead]]))
        i = chosen[turn]
        lower[i] = upper[i] = _true_distance(shortlist, np.int64(slots[i]), room)


@helper(strict=True)
def _sort(shortlist: Pointer) -> None:
    """Order measured entries by distance and then by id."""
    distances, slots, ids, count = shortlist.lower, shortlist.slots, shortlist.ids, shortlist.count
    gap = count * 4 // 9
    if count <= _FEW:  # place each entry by how many are nearer, which leaves only ties to the loop below
        unsorted, old_slots = shortlist.upper, as_ints(shortlist.spare)
        ties, any_tie = old_slots + _FEW, 0
        lanes.store(unsorted + count, lanes.block_of(NAN))
        for j in range(0, count, BLOCK):
            lanes.store(old_slots + j, load_block(slots + j))
            lanes.store(ties + j, lanes.block_of(0))
        for i in range(count):
            nearer = 0
            for j in range(0, count, BLOCK):
                nearer += lanes.count_lanes(load_block(unsorted + j) < unsorted[i])
            place = nearer + ties[nearer]
            any_tie |= ties[nearer]
            ties[nearer] += 1
            distances[place], slots[place] = unsorted[i], old_slots[i]
        gap = 1 if any_tie else 0
    while gap:  # Shell's sort
        for i in range(gap, count):
            distance, slot, place = distances[i], slots[i], i
            while place >= gap and distances[place - gap] >= distance:
                if distances[place - gap] == distance and ids[slots[place - gap]] < ids[slot]:
                    break
                distances[place], slots[place] = distances[place - gap], slots[place - gap]
                place -= gap
            distances[place], slots[place] = distance, slot
        gap = 1 if gap == 2 else gap * 4 // 9
    copy(shortlist.upper, distances, count)


@helper(strict=True)
def settle(shortlist: Pointer) -> None:
    """Leave just the k nearest entries, in order, with their true distances as both bounds."""
    if shortlist.count > shortlist.kept + 4 + (shortlist.k >> 2):
        tighten(shortlist)
    is_costly = (
        open_table(shortlist.table).to_point or (shortlist.count - shortlist.k) * shortlist.width > 1024
    )
    if is_costly:  # the surest entries' true distances often rule out the doubtful ones
        measure(shortlist, shortlist.limit)
        tighten(shortlist)
    measure(shortlist, FAR)
    _sort(shortlist)
    count = shortlist.k if shortlist.k < shortlist.count else shortlist.count
    while count and shortlist.lower[count - 1] > shortlist.limit:
        count -= 1
    shortlist.count = shortlist.kept = count
    if count == shortlist.k:
        shortlist.limit = shortlist.last_distance = shortlist.lower[count - 1]
        shortlist.last_id = shortlist.ids[shortlist.slots[count - 1]]


@helper(inline=True)
def strike_out(shortlist: Pointer, guesses: Pointer, count: int, slots: Pointer, base: int) -> None:
    """Spoil the guesses for points that the query skips, and for the rest of a run's last block."""
    if shortlist.groups:
        groups, skipped = as_ints(shortlist.groups), np.int32(shortlist.skipped)
        for i in range(count):
            guesses[i] = NAN if groups[slots[i] if base < 0 else base + i] == skipped else guesses[i]
    if count & BLOCK - 1:
        lanes.store(guesses + count, lanes.block_of(NAN))


@helper(inline=True)
def take_back(shortlist: Pointer, start: int, stop: int) -> None:
    """Drop the entries for a range of slots, which is about to be offered again. The limit stands."""
    lower, upper, slots, kept = shortlist.lower, shortlist.upper, shortlist.slots, 0
    for i in range(shortlist.count):
        slot = slots[i]
        lower[kept], upper[kept], slots[kept] = lower[i], upper[i], slot
        kept += not start <= slot < stop
    shortlist.count = kept


@helper(strict=True, inline=True)
def _measure_at_once(shortlist: Pointer, slot: int, guess: float, error: float) -> float:
    """A point's true distance, or NaN if it loses a tie with the k-th."""
    if error and shortlist.last_distance == 0 and shortlist.ids[slot] > shortlist.last_id:
        return NAN
    room = floats_on_stack(open_table(shortlist.table).room)
    distance = _true_distance(shortlist, slot, room) if error else guess
    return (
        NAN if distance == shortlist.last_distance and shortlist.ids[slot] > shortlist.last_id else distance
    )


@helper(strict=True)
def sift(
    shortlist: Pointer,
    guesses: Pointer,
    count: int,
    errors: Pointer,
    words: int,
    slack: float,
    slots: Pointer,
    base: int,
) -> None:
    """List those of a run of points that may be near enough. This is the one scan's second half.

    The `guesses` are less their `errors`, which points to the first block of codes that are `words` long.
    `slack` is the query's error. Point i has the slot `base + i`, or `slots[i]` if `base` is negative.
    """
    strike_out(shortlist, guesses, count, slots, base)
    was_empty = shortlist.count == 0
    is_limit_fresh = shortlist.limit >= FAR and shortlist.k <= count
    if is_limit_fresh:
        shortlist.limit = rough_kth(guesses, count, errors, words, shortlist.k, shortlist.spare) + slack
    lower, upper, listed = shortlist.lower, shortlist.upper, shortlist.slots
    table, places = open_table(shortlist.table), as_ints(on_stack(_PLACES_BYTES))
    expected = shortlist.k if is_limit_fresh else shortlist.k >> 2
    for first in range(0, count, _PIECE):
        size, reach = _PIECE if first + _PIECE < count else count - first, shortlist.limit + slack
        n_places = list_within(guesses + first, size, reach, expected, places)
        if n_places > 3 * shortlist.k + 32 and not is_limit_fresh:  # this run is nearer than those before
            bound = rough_kth(guesses, count, errors, words, shortlist.k, shortlist.spare) + slack
            shortlist.limit, is_limit_fresh = bound if bound < shortlist.limit else shortlist.limit, True
            reach = shortlist.limit + slack
            n_places = list_within(guesses + first, size, reach, shortlist.k, places)
        end, is_crowded = shortlist.count, shortlist.is_crowded
        full = 2 * shortlist.k + 16 if is_crowded else shortlist.capacity
        for i in range(n_places):
            place = first + places[i]
            error = errors[(place & -BLOCK) * words + (place & BLOCK - 1)] + slack
            least, slot = guesses[place] - slack, slots[place] if base < 0 else base + place
            if is_crowded:
                if i + _AHEAD < n_places and shortlist.last_distance:  # at zero, ids decide unmeasured
                    ahead = first + places[i + _AHEAD]
                    prefetch_point(table, np.int64(slots[ahead] if base < 0 else base + ahead))
                if least > shortlist.limit:
                    continue
                least, error = _measure_at_once(shortlist, slot, least, error), np.float32(0)
                if not least <= shortlist.limit:
                    continue
            lower[end], upper[end], listed[end] = least, least + (error + error), slot
            end += 1
            if end >= full:
                shortlist.count = end
                tighten(shortlist)
                if is_crowded or 2 * shortlist.count > shortlist.capacity:  # ties, or loose bounds
                    settle(shortlist)
                    is_crowded = shortlist.is_crowded = 1
                    full = 2 * shortlist.k + 16
                end = shortlist.count
        shortlist.count = end
    if was_empty and is_limit_fresh:  # tightening would find much the same limit
        shortlist.kept = shortlist.count


@helper(inline=True)
def sift_known(shortlist: Pointer, distances: Pointer, count: int, slots: Pointer) -> None:
    """`sift` for distances that are taken as they are."""
    sift(shortlist, distances, count, as_floats(NO_ERRORS), np.int64(0), np.float32(0), slots, np.int64(-1))


@helper(inline=True)
def report(shortlist: Pointer, found: Pointer, distances: Pointer, as_ids: bool) -> int:
    """Write out the k nearest, as slots or ids, padded with -1 and infinity. Return how many there are."""
    settle(shortlist)
    for i in range(shortlist.count):
        slot = shortlist.slots[i]
        found[i], distances[i] = shortlist.ids[slot] if as_ids else slot, shortlist.lower[i]
    for i in range(shortlist.count, shortlist.k):
        found[i], distances[i] = -1, np.inf
    return shortlist.count
