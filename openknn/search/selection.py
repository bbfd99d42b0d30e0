"""Picking the smallest of many floats, with few branches: which values are small cannot be predicted.

These functions read whole blocks, so the values must have room behind them, and NaN stands for none.
"""

from typing import Any

import numpy as np

from openknn.jit import helper
from openknn.search import lanes
from openknn.search.lanes import BLOCK, STRIP, load_block, ones_where_at_most
from openknn.search.native import Pointer, as_floats, as_ints, int64, on_stack

NAN: Any = np.float32(np.nan)  # it fails every comparison
FAR = np.float32(3e38)

_RAMP = np.arange(STRIP, dtype=np.float32) / STRIP
_FIRSTS = 256
_FIRSTS_BYTES = 4 * _FIRSTS


@helper(strict=True)
def kth_bound(values: Pointer, count: int, k: int) -> float:
    """A number that at least k, and not many more, of `count` >= k values do not exceed.

    Each round counts the values below a strip of marks, and narrows the range to one of their gaps.
    """
    lanes.store(values + count, lanes.block_of(NAN))
    lows, highs = lanes.block_of(FAR), lanes.block_of(-FAR)
    for i in range(0, count, BLOCK):
        lows, highs = lanes.lesser(load_block(values + i), lows), lanes.greater(load_block(values + i), highs)
    low, high, within = lanes.least(lows), lanes.greatest(highs), count
    marks, counts = as_floats(on_stack(64)), as_ints(on_stack(64))
    for _ in range(70):  # enough for all of float32's range; two rounds are usual
        if within - k <= k >> 3 or not high - low > high * np.float32(2**-10):
            break
        strip = lanes.load_strip(as_floats(_RAMP)) * (high - low) + low
        a = b = c = d = lanes.strip_of(0)
        for i in range(0, count, 4):
            a, b = a + ones_where_at_most(values[i], strip), b + ones_where_at_most(values[i + 1], strip)
            c, d = c + ones_where_at_most(values[i + 2], strip), d + ones_where_at_most(values[i + 3], strip)
        lanes.store(marks, strip)
        lanes.store(counts, a + b + (c + d))
        short = lanes.count_lanes(a + b + (c + d) < k)
        if not short:
            return low
        low = marks[short - 1]
        if short < STRIP:
            high, within = marks[short], counts[short]
    return high


@helper(strict=True)
def rough_kth(lower: Pointer, count: int, errors: Pointer, words: int, k: int, room: Pointer) -> float:
    """A number that at least k upper bounds of a run do not exceed, found without listing anything.

    The run is dealt into about 4 k hands. Each hand's best is a different point, so the k-th of them will do.
    """
    hands = (4 * k + 63) & -64
    for hand in range(0, hands, BLOCK):
        least = lanes.block_of(FAR)
        for first in range(hand, count, hands):
            upper = lanes.multiply_add(load_block(errors + first * words), 2.0, load_block(lower + first))
            least = lanes.lesser(upper, least)
        lanes.store(room + hand, least)
    return kth_bound(room, hands if hands < count else count, k)


@helper(inline=True)
def _list_block(values: Pointer, first: int, reach: float, places: Pointer) -> int:
    passed = load_block(values + first) <= reach
    count = lanes.count_lanes(passed)
    while True:
        for j in range(4):
            places[j] = first + lanes.first_lane(passed)
            passed &= passed - 1
        if not passed:
            return count
        places = places + 4


@helper(strict=True)
def list_within(values: Pointer, count: int, reach: float, expected: int, places: Pointer) -> int:
    """List the places of the values up to `reach`, and return their number. It may write four too many.

    If few are `expected`, a quicker test first finds the blocks that hold any.
    """
    listed, firsts = 0, as_ints(on_stack(_FIRSTS_BYTES))
    if 2 * BLOCK * expected > count:
        for first in range(0, count, BLOCK):
            listed += _list_block(values, first, reach, places + listed)
        return listed
    for start in range(0, count, _FIRSTS * BLOCK):
        n_firsts, stop = 0, start + _FIRSTS * BLOCK
        for first in range(start, stop if stop < count else count, BLOCK):
            least = lanes.strip_of(np.inf)
            for lane in range(0, BLOCK, STRIP):
                least = lanes.lesser(lanes.load_strip(values + (first + lane)), least)
            firsts[n_firsts] = first
            n_firsts += (least <= reach) != 0
        for i in range(n_firsts):
            listed += _list_block(values, int64(firsts[i]), reach, places + listed)
    return listed
