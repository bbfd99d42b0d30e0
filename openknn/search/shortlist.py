"""The shortlist: the points that may still be among a query's k nearest. Every index feeds one.

Each entry has a lower and an upper bound on its distance. The k-th smallest upper bound is the `limit`,
and a point whose lower bound lies beyond it is out. True distances are measured last, for the few left.
"""

from typing import Any

import numpy as np
from numba import types

from openknn.jit import helper
from openknn.search import lanes
from openknn.search.codes import MEASURE, NO_ERRORS
from openknn.search.lanes import BLOCK, STRIP, load_block
from openknn.search.native import (
    CACHE_LINE,
    Floats,
    Ints,
    Longs,
    Pointer,
    Struct,
    as_floats,
    as_ints,
    clear,
    copy,
    floats_on_stack,
)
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
_NAN: Any = np.float32(np.nan)  # pads vectors: it fails every comparison
_FAR = np.float32(3e38)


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
def kth_bound(values: Pointer, count: int, k: int) -> float:
    """A number that at least k, and not many more, of `count` >= k values do not exceed."""
    lanes.store(values + count, lanes.block_of(_NAN))
    lows, highs = lanes.block_of(_FAR), lanes.block_of(-_FAR)
    for i in range(0, count, BLOCK):
        lows, highs = lanes.lesser(load_block(values + i), lows), lanes.greater(load_block(values + i), highs)
    low, high = lanes.least(lows), lanes.greatest(highs)
    if k == 1:
        return low
    for _ in range(14):
        middle, within = low + (high - low) * np.float32(0.4), 0
        for i in range(0, count, BLOCK):
            within += lanes.count_lanes(load_block(values + i) <= middle)
        low, high = (middle, high) if within < k else (low, middle)
        if np.uint64(within - k) <= np.uint64(k >> 3):
            break
    return high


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
def _true_distance(shortlist: Pointer, slot: int) -> float:
    table = open_table(shortlist.table)
    point = point_at(table, slot, floats_on_stack(table.room))
    return _call_measure(shortlist.measure, (point, shortlist.query, table.width))


@helper(strict=True)
def measure(shortlist: Pointer, cutoff: float) -> None:
    """Replace bounds by true distances, for the entries whose upper bound is at most `cutoff`."""
    lower, upper, slots, width = shortlist.lower, shortlist.upper, shortlist.slots, shortlist.width
    chosen, count = as_ints(shortlist.spare), 0
    for i in range(shortlist.count):
        chosen[count] = i
        count += (lower[i] < upper[i]) & (upper[i] <= cutoff)
    ahead = 2 + 1024 // (width + 64)
    for turn in range(-ahead, count):
        if turn + ahead < count:
            prefetch_point(open_table(shortlist.table), np.int64(slots[chosen[turn + ahead]]))
        if turn >= 0:
            i = chosen[turn]
            lower[i] = upper[i] = _true_distance(shortlist, np.int64(slots[i]))


@helper(strict=True)
def _sort(shortlist: Pointer) -> None:
    """Order measured entries by distance and then by id."""
    distances, slots, ids, count = shortlist.lower, shortlist.slots, shortlist.ids, shortlist.count
    gap = count * 4 // 9
    if count <= _FEW:  # place each entry by how many are nearer, which leaves only ties to the loop below
        unsorted, old_slots = shortlist.upper, as_ints(shortlist.spare)
        ties = old_slots + count
        lanes.store(unsorted + count, lanes.block_of(_NAN))
        copy(old_slots, slots, count)
        clear(ties, count)
        for i in range(count):
            nearer = 0
            for j in range(0, count, BLOCK):
                nearer += lanes.count_lanes(load_block(unsorted + j) < unsorted[i])
            place = nearer + ties[nearer]
            ties[nearer] += 1
            distances[place], slots[place] = unsorted[i], old_slots[i]
        gap = 1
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
    if shortlist.count > shortlist.k + 4 + (shortlist.k >> 2):
        tighten(shortlist)
    if shortlist.width > 4 * STRIP:  # the surest entries' true distances often rule out the doubtful ones
        measure(shortlist, shortlist.limit)
        tighten(shortlist)
    measure(shortlist, _FAR)
    _sort(shortlist)
    count = shortlist.k if shortlist.k < shortlist.count else shortlist.count
    while count and shortlist.lower[count - 1] > shortlist.limit:
        count -= 1
    shortlist.count = shortlist.kept = count
    if count == shortlist.k:
        shortlist.limit = shortlist.last_distance = shortlist.lower[count - 1]
        shortlist.last_id = shortlist.ids[shortlist.slots[count - 1]]


@helper(strict=True, inline=True)
def _first_limit(shortlist: Pointer, guesses: Pointer, count: int, errors: Pointer, words: int) -> float:
    """Bound the k-th distance in a run, without its query's error, and without listing anything.

    The run is dealt into about 4 k hands. Each hand's best is a different point, so the k-th of them will do.
    """
    best, hands = shortlist.spare, (4 * shortlist.k + 63) & -64
    for hand in range(0, hands, BLOCK):
        least = lanes.block_of(_FAR)
        for first in range(hand, count, hands):
            least = lanes.lesser(load_block(guesses + first) + load_block(errors + first * words), least)
        lanes.store(best + hand, least)
    return kth_bound(best, hands if hands < count else count, shortlist.k)


@helper(strict=True, inline=True)
def _measure_at_once(shortlist: Pointer, slot: int, guess: float, error: float) -> float:
    """A point's true distance, or NaN if it loses a tie with the k-th."""
    if error and shortlist.last_distance == 0 and shortlist.ids[slot] > shortlist.last_id:
        return _NAN
    distance = _true_distance(shortlist, slot) if error else guess
    return (
        _NAN if distance == shortlist.last_distance and shortlist.ids[slot] > shortlist.last_id else distance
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

    `errors` points to the first block of their codes, which are `words` long, and `slack` is the query's
    error. Point i has the slot `base + i`, or `slots[i]` if `base` is negative.
    """
    if shortlist.groups:
        groups, skipped = as_ints(shortlist.groups), np.int32(shortlist.skipped)
        for i in range(count):
            guesses[i] = _NAN if groups[slots[i] if base < 0 else base + i] == skipped else guesses[i]
    if count & BLOCK - 1:
        lanes.store(guesses + count, lanes.block_of(_NAN))
    if shortlist.limit >= _FAR and shortlist.k <= count:
        shortlist.limit = _first_limit(shortlist, guesses, count, errors, words) + slack
    lower, upper, listed = shortlist.lower, shortlist.upper, shortlist.slots
    reach = shortlist.limit + slack
    for first in range(0, count, BLOCK):
        block_errors = errors + first * words
        passed = load_block(guesses + first) - load_block(block_errors) <= reach
        if not passed:
            continue
        end = shortlist.count
        while passed:
            lane = lanes.first_lane(passed)
            passed &= passed - 1
            guess, error = guesses[first + lane], block_errors[lane] + slack
            slot = slots[first + lane] if base < 0 else base + first + lane
            if shortlist.is_crowded:
                guess, error = _measure_at_once(shortlist, slot, guess, error), np.float32(0)
                if not guess <= shortlist.limit:
                    continue
            lower[end], upper[end], listed[end] = guess - error, guess + error, slot
            end += 1
        shortlist.count = end
        if end + BLOCK > shortlist.capacity or (shortlist.is_crowded and end > 2 * shortlist.k + 16):
            tighten(shortlist)
            if shortlist.is_crowded or 2 * shortlist.count > shortlist.capacity:  # ties, or loose bounds
                settle(shortlist)
                shortlist.is_crowded = 1
            reach = shortlist.limit + slack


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
