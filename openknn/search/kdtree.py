"""The k-d tree: exact search in few dimensions, with a page of points in each leaf.

Splits go by position, not by value, so repeated coordinates cannot stall them. A subtree is rebuilt when
one side holds over four fifths of it, which bounds the depth under any order of inserts and removals.
A leaf codes each coordinate as a byte: its place between the sides of the leaf's box.
"""

import ctypes
from typing import Any

import numpy as np
from numba import types

from openknn.jit import direct, helper, kernel
from openknn.search import lanes
from openknn.search import pages as cells
from openknn.search import shortlist as shortlists
from openknn.search.buffer import Buffer
from openknn.search.codes import CODECS, MEASURE, NO_ERRORS, UNDERFLOW
from openknn.search.lanes import BLOCK, STRIP, load_block, load_rest
from openknn.search.native import (
    Floats,
    Ints,
    Pointer,
    Struct,
    as_bytes,
    as_floats,
    as_ints,
    floats_on_stack,
    int64,
    on_stack,
    prefetch,
)
from openknn.search.pages import PAGE, Pages, open_pages
from openknn.search.plan import Plan, open_plan
from openknn.search.shortlist import open_shortlist
from openknn.search.table import Table, open_table, point_at, prefetch_point

_BUILT_LEAF, _SMALLEST_FORK = 58, 40  # points
_STEP = np.float32(1 / 255)  # of a box's side
_DEPTH = 128  # more than the balance rule allows
_STACK_BYTES = 3 * 4 * _DEPTH
_COUNT, _PARENT, _AXIS, _SPLIT, _FACTS = range(5)

# Node 0 is the root; the others come in pairs of siblings. A node is also the number of its cell.
_TREE = Struct(
    pages=types.int64,
    nodes=Floats,  # what a search reads: the first child or 0, then the low and high corners of a box
    facts=Ints,  # what only changes need
    n_nodes=types.int64,
    free=types.int64,  # unused pairs form a chain through their parent fields
    width=types.int64,
    manhattan=types.int64,
)
_open_tree = _TREE.opener


class KDTree:
    """A tree over every slot of a table, which reports its changes as it does to `Flat`."""

    name = "kdtree"

    def __init__(self, table: Table, distance: str) -> None:
        self._table, self._pages = table, Pages(table, -(-table.width // 4), _encode_in_box)
        self._nodes, self._facts = Buffer(np.float32, (1 + 2 * table.width,)), Buffer(np.int32, (_FACTS,))
        self._fields = _TREE.new(
            pages=self._pages.address, n_nodes=1, width=table.width, manhattan=distance == "manhattan"
        )
        self._address = ctypes.addressof(self._fields)
        self._insert, self._remove = direct(_insert, 0, 0), direct(_remove, 0, 0)
        self._plan = Plan(
            _scan,
            grain=256,
            layout=self._address,
            table=table.address,
            measure=MEASURE.address(CODECS[distance].measure),
            tile=1,
            fixed_bytes=4 * 2 * PAGE + _STACK_BYTES,
        )
        self._reserve(0)
        self._rebuild(0, 0)

    def plan(self, k: int, exact: bool = False) -> Plan:
        return self._plan

    def added(self, slot: int) -> None:
        self._pages.reserve(1)
        if (node := self._insert(self._address, slot)) >= 0:
            self._rebuild(node)

    def added_many(self, start: int) -> None:
        if self._table.size - start > start // 4:
            self._rebuild(0, start)
        else:
            for slot in range(start, self._table.size):
                self.added(slot)

    def removed(self, slot: int) -> None:
        if (node := self._remove(self._address, slot)) >= 0:
            self._rebuild(node)

    def fit(self) -> None:
        self._pages.reserve(1)

    def _rebuild(self, node: int, first_new: int | None = None) -> None:
        """Balance a subtree, and take in the slots from `first_new` on."""
        count = int(self._facts.array[node, _COUNT])
        if first_new is None:
            slots = np.empty(count, np.int32)
        else:
            slots = np.arange(first_new - count, self._table.size, dtype=np.int32)
        keys = np.empty(len(slots), np.float32)
        self._reserve(len(slots) // _BUILT_LEAF + 1)
        _dismantle(self._address, node, slots)
        _build(self._address, node, slots, keys)

    def _reserve(self, leaves: int) -> None:
        self._pages.reserve(leaves)
        if (needed := self._fields.n_nodes + 2 * leaves) > len(self._nodes):
            self._pages.reserve_cells(needed)
            for name, buffer in ("facts", self._facts), ("nodes", self._nodes):
                buffer.resize(len(self._pages.counts))
                setattr(self._fields, name, buffer.address)


@helper(strict=True)
def _encode_in_box(point: Pointer, box: Pointer, width: int, code: Pointer) -> None:
    for j in range(width):
        side = box[width + j] - box[j]
        as_bytes(code)[j] = np.int32((point[j] - box[j]) / side * 255 + 0.5) if side else 0


@helper(inline=True)
def _node(tree: Pointer, node: int) -> Pointer:
    return tree.nodes + node * (1 + 2 * tree.width)


@helper(inline=True)
def _child(tree: Pointer, node: int) -> int:
    return int64(as_ints(_node(tree, node))[0])


@helper(inline=True)
def _cover(box: Pointer, point: Pointer, width: int) -> bool:
    """Stretch a box to hold a point, and say whether that changed it."""
    grew = False
    for j in range(width):
        grew |= (point[j] < box[j]) | (point[j] > box[width + j])
        box[j] = point[j] if point[j] < box[j] else box[j]
        box[width + j] = point[j] if point[j] > box[width + j] else box[width + j]
    return grew


@helper
def _count_upward(tree: Pointer, node: int, change: int) -> int:
    """Change the counts from a leaf to the root. Return the highest node that needs rebuilding, or -1."""
    facts, worst = tree.facts, int64(-1)
    while node >= 0:
        facts[node * _FACTS + _COUNT] += change
        count, child = facts[node * _FACTS + _COUNT], _child(tree, node)
        left = facts[child * _FACTS + _COUNT]
        is_poor_fork = count < _SMALLEST_FORK or 5 * left > 4 * count or 5 * left < count
        if is_poor_fork if child else count > PAGE:
            worst = node
        node = facts[node * _FACTS + _PARENT] if node else -1
    return worst


@kernel(allocates=False)
def _insert(address: int, slot: int) -> int:
    tree = _open_tree(address)
    pages, node = open_pages(tree.pages), int64(0)
    table = open_table(pages.table)
    point = point_at(table, slot, floats_on_stack(table.room))
    grew = _cover(tree.nodes + 1, point, tree.width)
    while _child(tree, node):
        child = _child(tree, node)
        facts = tree.facts + node * _FACTS
        value, split = point[facts[_AXIS]], as_floats(facts)[_SPLIT]
        left_is_fuller = 2 * tree.facts[child * _FACTS + _COUNT] > facts[_COUNT]
        node = child + (left_is_fuller if value == split else value > split)
        grew = _cover(_node(tree, node) + 1, point, tree.width)
    if grew:
        cells.recode(pages, node, _node(tree, node) + 1)
    cells.insert(pages, node, slot, _node(tree, node) + 1)
    return _count_upward(tree, node, int64(1))


@kernel(allocates=False)
def _remove(address: int, slot: int) -> int:
    tree = _open_tree(address)
    return _count_upward(tree, cells.follow_removal(open_pages(tree.pages), slot), int64(-1))


@kernel(allocates=False)
def _dismantle(address: int, node: int, slots: np.ndarray) -> None:
    """Free all that lies below a node, and list its points at the start of `slots`."""
    tree, stack, depth, listed = _open_tree(address), as_ints(on_stack(_STACK_BYTES)), 1, 0
    stack[0] = node
    while depth:
        depth -= 1
        node = int64(stack[depth])
        child = _child(tree, node)
        if child:
            tree.facts[child * _FACTS + _PARENT], tree.free = tree.free, child
            stack[depth], stack[depth + 1] = child + 1, child
            depth += 2
        else:
            listed += cells.empty(open_pages(tree.pages), node, as_ints(slots) + listed)


@helper(strict=True)
def _select(keys: Pointer, slots: Pointer, low: int, high: int, place: int) -> None:
    """Hoare's selection: reorder `low` to `high`, inclusive, around the key that belongs at `place`."""
    while low < high:
        pivot, i, j = keys[low + (high * 0x9E3779B1 + low >> 8) % (high - low + 1)], low, high
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j], slots[i], slots[j] = keys[j], keys[i], slots[j], slots[i]
                i, j = i + 1, j - 1
        low, high = i if j < place else low, j if place < i else high


@helper(strict=True)
def _fit_box(box: Pointer, table: Pointer, slots: Pointer, count: int) -> int:
    """Shrink a box to its points, and return its longest axis."""
    spare, room = as_floats(on_stack(_STACK_BYTES)), floats_on_stack(table.room)
    width, axis = table.width, 0
    for first in range(0, width, STRIP):
        low, high = lanes.strip_of(np.inf), lanes.strip_of(-np.inf)
        for i in range(count):
            values = load_rest(point_at(table, int64(slots[i]), room) + first, width - first)
            low, high = lanes.lesser(values, low), lanes.greater(values, high)
        lanes.store(spare, low)
        lanes.store(spare + STRIP, high)
        for j in range(first, first + STRIP if first + STRIP < width else width):
            box[j], box[width + j] = spare[j - first], spare[STRIP + j - first]
            axis = j if box[width + j] - box[j] > box[width + axis] - box[axis] else axis
    return axis


@kernel(allocates=False)
def _build(address: int, node: int, slot_array: np.ndarray, key_array: np.ndarray) -> None:
    tree, slots, keys = _open_tree(address), as_ints(slot_array), as_floats(key_array)
    pages, stack, depth = open_pages(tree.pages), as_ints(on_stack(_STACK_BYTES)), 3
    table = open_table(pages.table)
    room = floats_on_stack(table.room)
    stack[0], stack[1], stack[2] = node, 0, len(slot_array)
    while depth:
        depth -= 3
        node, start, stop = int64(stack[depth]), int64(stack[depth + 1]), int64(stack[depth + 2])
        facts, leaves, child = tree.facts + node * _FACTS, (stop - start + _BUILT_LEAF - 1) // _BUILT_LEAF, 0
        axis = _fit_box(_node(tree, node) + 1, table, slots + start, stop - start)
        if leaves <= 1:
            for i in range(start, stop):
                cells.insert(pages, node, int64(slots[i]), _node(tree, node) + 1)
        else:
            for i in range(start, stop):
                keys[i] = point_at(table, int64(slots[i]), room)[axis]
            middle = start + (stop - start) * (leaves >> 1) // leaves
            _select(keys, slots, start, stop - 1, middle)
            facts[_AXIS], as_floats(facts)[_SPLIT] = axis, keys[middle]
            child = tree.free
            if child:
                tree.free = tree.facts[child * _FACTS + _PARENT]
            else:
                child, tree.n_nodes = tree.n_nodes, tree.n_nodes + 2
            tree.facts[child * _FACTS + _PARENT] = tree.facts[(child + 1) * _FACTS + _PARENT] = node
            stack[depth], stack[depth + 1], stack[depth + 2] = child + 1, middle, stop
            stack[depth + 3], stack[depth + 4], stack[depth + 5] = child, start, middle
            depth += 6
        as_ints(_node(tree, node))[0], facts[_COUNT] = child, stop - start


@helper(inline=True)
def _gap_to_box(box: Pointer, query: Pointer, width: int, manhattan: int) -> float:
    """The Manhattan distance to a box, or the square of the Euclidean one."""
    if width <= 3:  # quicker than summing across a strip
        total: Any = np.float32(0)
        for j in range(3):
            if j < width:
                below, above = box[j] - query[j], query[j] - box[width + j]
                gap = below if below > above else above
                gap = gap if gap > np.float32(0) else np.float32(0)
                total += gap if manhattan else gap * gap
        return total
    sums = lanes.strip_of(0.0)
    for j in range(0, width, STRIP):
        values = load_rest(query + j, width - j)
        below, above = (
            load_rest(box + j, width - j) - values,
            values - load_rest(box + (width + j), width - j),
        )
        gaps = lanes.greater(lanes.greater(below, above), 0.0)
        sums += gaps if manhattan else gaps * gaps
    return lanes.total(sums)


@helper(strict=True, inline=True)
def _scan_leaf(tree: Pointer, leaf: int, shortlist: Pointer, guesses: Pointer) -> None:
    pages, width, box = open_pages(tree.pages), tree.width, _node(tree, leaf) + 1
    page, count, listed = pages.heads[leaf], int64(pages.counts[leaf]), shortlist.count
    slots, query, error = pages.slot_at + page * PAGE, shortlist.query, np.float32(0)
    for lane in range(0, count, STRIP):
        prefetch(slots + lane)
    for first in range(0, count, BLOCK):
        block, sums = as_ints(pages.blocks) + (page * PAGE + first) * pages.words, lanes.block_of(0.0)
        steps = furthest = np.float32(0)
        for j in range(width):
            step, offset = (box[width + j] - box[j]) * _STEP, box[j] - query[j]
            places = lanes.to_floats(load_block(block + (j >> 2) * BLOCK) >> 8 * (j & 3) & 255)
            gaps = lanes.multiply_add(places, step, offset)
            sums += lanes.magnitude(gaps) if tree.manhattan else gaps * gaps
            steps += step if tree.manhattan else step * step
            furthest += abs(offset) + np.float32(255) * step
        lanes.store(guesses + first, sums if tree.manhattan else lanes.root(sums))
        # Half a step along each side, and what float32 loses in the guess and in the true distance.
        error = np.float32(0.51) * (steps if tree.manhattan else np.sqrt(steps))
        error += furthest * np.float32(2e-7 * (width + 4)) + UNDERFLOW * np.float32(1 + width // 16)
    shortlists.sift(shortlist, guesses, count, as_floats(NO_ERRORS), int64(0), error, slots, int64(-1))
    for i in range(listed, shortlist.count):
        prefetch(shortlist.ids + shortlist.slots[i])
        prefetch_point(open_table(shortlist.table), int64(shortlist.slots[i]))
    if shortlist.count > shortlist.k + 3 + (shortlist.k >> 2) or listed < shortlist.k > count:
        shortlists.tighten(shortlist)


@helper(strict=True)
def _scan(address: int, lists: int, list_bytes: int, n_queries: int, memory: int) -> None:
    """Walk the tree for one query, nearer child first, past every box that lies beyond the limit."""
    tree, shortlist, guesses = _open_tree(open_plan(address).layout), open_shortlist(lists), as_floats(memory)
    waiting, waiting_gaps = as_ints(guesses + 2 * PAGE), guesses + (2 * PAGE + _DEPTH)
    pages, query, width, manhattan = open_pages(tree.pages), shortlist.query, tree.width, tree.manhattan
    waiting[0], waiting_gaps[0], depth = 0, 0, 1
    while depth:
        depth -= 1
        node, gap = int64(waiting[depth]), waiting_gaps[depth]
        limit = shortlist.limit * np.float32(1.001) + UNDERFLOW
        limit = limit if manhattan else limit * limit
        while gap <= limit and _child(tree, node):
            child = _child(tree, node)
            prefetch(_node(tree, _child(tree, child)) + width)
            prefetch(_node(tree, _child(tree, child + 1)) + width)
            left = _gap_to_box(_node(tree, child) + 1, query, width, manhattan)
            right = _gap_to_box(_node(tree, child + 1) + 1, query, width, manhattan)
            node, gap = child + (right < left), right if right < left else left
            waiting[depth], waiting_gaps[depth] = 2 * child + 1 - node, left if right < left else right
            depth += 1
        if gap <= limit:
            if depth and waiting_gaps[depth - 1] <= limit and not _child(tree, int64(waiting[depth - 1])):
                cells.prefetch_page(pages, pages.heads[waiting[depth - 1]])
            _scan_leaf(tree, node, shortlist, guesses)
