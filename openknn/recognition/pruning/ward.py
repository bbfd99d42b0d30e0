"""Ward's clustering of weighted points, in blocks of near points, which makes its cost linear."""

import numpy as np

from openknn.jit import helper, kernel
from openknn.search import lanes
from openknn.search.lanes import STRIP, load_rest, load_strip, strip_of
from openknn.search.native import Pointer, as_floats

# The `absorbed` row joins the `kept` one. Within a block, no merge costs less than those before it.
MERGE = np.dtype([("kept", "i8"), ("absorbed", "i8"), ("cost", "f8")])


@kernel
def list_merges(
    points: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
    block: int,
    share: float,
    merges: np.ndarray,
) -> int:
    """List the cheapest merges that take `share` of each block's points away, and return their number.

    Only rows that lie between the same two `bounds` may merge. They are reordered, and cut into blocks of
    at most `block`. A merge costs the squared error that it adds.
    """
    squares, state = np.empty((block, block), np.float32), np.empty((3, block), np.float32)
    partners, keys = np.empty(block, np.int64), np.empty(len(rows), np.float32)
    ends, count = np.empty(256, np.int64), 0
    for group in range(len(bounds) - 1):
        start, ends[0], depth = bounds[group], bounds[group + 1], 1
        while depth:
            members = rows[start : ends[depth - 1]]
            if len(members) > block:
                ends[depth] = start + _split(points, members, keys)
                depth += 1
            else:
                for i in range(len(members)):
                    state[0, i] = 1 / weights[members[i]]
                wanted = min(int(np.ceil(share * len(members))), len(members) - 1)
                _measure(points, members, squares)
                _agglomerate(members, squares, state, partners, merges[count : count + wanted])
                start, depth, count = ends[depth - 1], depth - 1, count + wanted
    return count


@helper(inline=True)
def _square(a: Pointer, b: Pointer, width: int) -> float:
    whole, total = width - width % STRIP, strip_of(0.0)
    for j in range(0, whole, STRIP):
        gap = load_strip(a + j) - load_strip(b + j)
        total = lanes.multiply_add(gap, gap, total)
    if whole < width:
        gap = load_rest(a + whole, width - whole) - load_rest(b + whole, width - whole)
        total = lanes.multiply_add(gap, gap, total)
    return lanes.total(total)


@helper(allocates=True)
def _split(points: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> int:
    """Part the rows by a few steps of 2-means, and return how many come first: a fifth at least."""
    width, count = points.shape[1], len(rows)
    poles, sums = np.empty((2, width), np.float32), np.empty((2, width), np.float32)
    for j in range(width):
        poles[0, j], poles[1, j] = points[rows[0], j], points[rows[count // 2], j]
    for step in range(4):
        sums[:] = 0
        n_seen = n_far = 0
        for i in range(0, count, 1 if step == 3 else max(count // 64, 1)):
            point = points[rows[i]]
            keys[i] = _square(as_floats(point), as_floats(poles), width)
            keys[i] -= _square(as_floats(point), as_floats(poles) + width, width)
            side = sums[1 if keys[i] > 0 else 0]
            n_seen, n_far = n_seen + 1, n_far + (keys[i] > 0)
            for j in range(np.uint64(width if step < 3 else 0)):
                side[j] += point[j]
        for j in range(width):
            poles[0, j], poles[1, j] = sums[0, j] / max(n_seen - n_far, 1), sums[1, j] / max(n_far, 1)
    first = 0
    for i in range(count):
        if keys[i] <= 0:
            rows[i], rows[first] = rows[first], rows[i]
            first += 1
    return min(max(first, count // 5), count - count // 5)


@helper
def _measure(points: np.ndarray, rows: np.ndarray, squares: np.ndarray) -> None:
    base, width = as_floats(points), points.shape[1]
    for i in range(len(rows)):
        squares[i, i] = np.inf
        for j in range(i):
            squares[i, j] = squares[j, i] = _square(base + rows[i] * width, base + rows[j] * width, width)


@helper
def _agglomerate(
    rows: np.ndarray, squares: np.ndarray, state: np.ndarray, partners: np.ndarray, merges: np.ndarray
) -> None:
    """Fill `merges`, cheapest first. The first row of `state` holds each point's inverse weight."""
    count, inverses, costs, options = len(rows), state[0], state[1], state[2]
    for i in range(count):
        partners[i], costs[i] = -1, 0  # unknown, and no more than the true cost
    highest = 0.0
    for m in range(len(merges)):
        a = _lowest(costs, count)
        while partners[a] < 0:
            for j in range(np.uint64(count)):
                options[j] = squares[a, j] / (inverses[a] + inverses[j])
            partners[a] = _lowest(options, count)
            costs[a] = options[partners[a]]
            a = _lowest(costs, count)
        b, highest = partners[a], max(highest, np.float64(costs[a]))
        merges[m].kept, merges[m].absorbed, merges[m].cost = rows[a], rows[b], highest
        own, other = inverses[b] / (inverses[a] + inverses[b]), inverses[a] / (inverses[a] + inverses[b])
        within = own * other * squares[a, b]
        for j in range(count):
            squares[a, j] = squares[j, a] = max(own * squares[a, j] + other * squares[b, j] - within, 0)
            squares[j, b] = np.inf
            if partners[j] == a or partners[j] == b:
                partners[j] = -1
        inverses[a], partners[a], costs[b] = inverses[a] * own, -1, np.inf


@helper(inline=True)
def _lowest(values: np.ndarray, count: int) -> int:
    """The position of the least value. None is negative, so their bits order them, and integers vectorise."""
    bits, least = values.view(np.int32), np.int64(2**63 - 1)
    for j in range(np.uint64(count)):
        least = min(least, np.int64(bits[j]) << 32 | np.int64(j))
    return int(least & 0xFFFFFFFF)


@kernel(allocates=False)
def average(
    vectors: np.ndarray,
    rows: np.ndarray,
    shares: np.ndarray,
    into: np.ndarray,
    is_binary: bool,
    means: np.ndarray,
) -> None:
    """Add each of these rows, times its share, to the mean that it goes into."""
    for i in range(len(rows)):
        mean, vector = means[into[i]], vectors[rows[i]]
        for j in range(np.uint64(len(mean))):
            mean[j] += shares[i] * (np.float64(vector[j] != 0) if is_binary else vector[j])
