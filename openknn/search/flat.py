"""The flat index: scan the codes of all points.

Slots are cut into segments, and each codes its points around a centre of its own. So codes stay fine
when the data lies far from zero or drifts, and no upkeep ever touches more than one segment.
"""

import ctypes

import numpy as np
from numba import types

from openknn.jit import direct, helper, kernel
from openknn.search import shortlist as shortlists
from openknn.search.buffer import Buffer
from openknn.search.codes import ENCODE, ERROR, GUESS, MEASURE, NO_ERRORS, Codec, query_words
from openknn.search.lanes import BLOCK, STRIP
from openknn.search.native import Floats, Pointer, Struct, as_floats, as_ints, floats_on_stack, release
from openknn.search.plan import Plan, open_plan
from openknn.search.scratch import reserve
from openknn.search.shortlist import open_shortlist
from openknn.search.table import Table, open_table, point_at

SEGMENT = 4096
_SAMPLE = 32  # points that place a segment's centre
_TILE = 128  # queries that share one pass over the codes
_RUN_WORDS = 1 << 16  # codes that stay in the level-2 cache while a tile's queries take turns
_PIECE_WORDS = 1 << 15  # codes that one query reads before it may turn back
_GUESS_ROOM = 2 * SEGMENT + 64 + STRIP  # with padding, and the words in front of the first prepared query

_FLAT = Struct(
    table=types.int64,
    blocks=Floats,
    centres=Floats,
    words=types.int64,
    encode=types.int64,
    prepare=types.int64,
    guess=types.int64,
    guess_four=types.int64,
    bounded=types.int64,
    backwards=types.int64,
)
_open_flat = _FLAT.opener
_call_encode, _call_guess = ENCODE.caller, GUESS.caller


class Flat:
    """Codes for every slot of a table, which reports its changes through `added` and `removed`.

    With a `stop`, the slots from there on are left for `cover`.
    """

    name = "flat"

    def __init__(self, table: Table, codec: Codec, stop: int | None = None) -> None:
        self._table = table
        self._words = codec.words(table.width)
        self._blocks = Buffer(np.float32, (self._words, BLOCK))
        self._centres = Buffer(np.float32, (table.width,))
        self._capacity = 0
        self._writes_left: list[int] = []  # for each segment, until its centre is looked at again
        self._fields = _FLAT.new(
            table=table.address,
            words=self._words,
            encode=ENCODE.address(codec.encode),
            prepare=ENCODE.address(codec.prepare),
            guess=GUESS.address(codec.guess),
            guess_four=GUESS.address(codec.guess_four) if codec.guess_four else 0,
            bounded=codec.bounded,
        )
        self.address = ctypes.addressof(self._fields)
        self._encode = direct(_encode, 0, 0, 0, 0)
        self._plan = Plan(
            _scan,
            grain=1,
            layout=self.address,
            table=table.address,
            measure=MEASURE.address(codec.measure) if codec.measure else 0,
            tile=_TILE,
            fixed_bytes=4 * (_GUESS_ROOM + 3 * STRIP),
            query_bytes=4 * query_words.py_func(table.width),
        )
        self.cover(0, table.size if stop is None else stop)

    def plan(self, k: int = 1, exact: bool = True) -> Plan:
        return self._plan

    def added(self, slot: int, vacated: int = -1) -> None:
        """`slot` holds another point than before, which may have come from a slot now `vacated`."""
        if slot >= self._capacity:
            self.fit()
        segment, stop = slot // SEGMENT, slot + 1
        self._writes_left[segment] -= 1
        if self._writes_left[segment] < 0 and self._recentre(segment):
            slot, stop = segment * SEGMENT, min((segment + 1) * SEGMENT, self._table.size)
        self._encode(self.address, slot, stop, vacated)

    def added_many(self, start: int) -> None:
        self.cover(start, self._table.size)

    def cover(self, start: int, stop: int) -> None:
        """Take in the points of a range of slots."""
        self.fit()
        for segment in range(start // SEGMENT, -(-stop // SEGMENT)):
            first, end = max(start, segment * SEGMENT), min(stop, (segment + 1) * SEGMENT)
            self._writes_left[segment] -= end - first
            if self._writes_left[segment] < 0 and self._recentre(segment):
                first, end = segment * SEGMENT, min(self._table.size, (segment + 1) * SEGMENT)
            self._encode(self.address, first, end, -1)

    def removed(self, slot: int) -> None:
        """The point in `slot` is gone, and the table's last point has taken its place."""
        last = self._table.size
        if slot < last:
            self.added(slot, last)
        else:
            self._encode(self.address, 0, 0, last)

    def fit(self) -> None:
        """Follow the table's capacity."""
        if (capacity := self._table.capacity) == self._capacity:
            return
        segments = -(-capacity // SEGMENT)
        self._blocks.resize(-(-capacity // BLOCK))
        self._fields.blocks = self._blocks.address
        self._centres.resize(segments)
        self._fields.centres = self._centres.address
        self._writes_left = (self._writes_left + [0] * segments)[:segments]
        self._capacity = capacity
        self._plan.grain = grain_for(capacity * self._words)
        self._plan.fields.tile = _TILE if capacity * self._words > 2 * _RUN_WORDS else 4

    def _recentre(self, segment: int) -> bool:
        """Move a segment's centre if its points have wandered off, and say whether it moved."""
        stop = min((segment + 1) * SEGMENT, self._table.size)
        start = max(min(segment * SEGMENT, stop - _SAMPLE), 0)
        self._writes_left[segment] = min(max(stop - start, 64), SEGMENT // 4)
        sample = np.sort(self._table.points_in(slice(start, stop, (stop - start) // _SAMPLE | 1)), axis=0)
        if (sample[0] == sample[-1]).all():  # the centre would be a copy, which outlasts the point's removal
            return False
        count, quarter = len(sample), len(sample) // 4
        centre = (sample[count // 2] + sample[(count - 1) // 2]) / 2  # the median: outliers have no say
        shift, spread = centre - self._centres.array[segment], sample[-1 - quarter] - sample[quarter]
        if np.vdot(shift, shift) <= np.vdot(spread, spread) / 6:
            return False
        self._centres.array[segment] = centre
        return True


def grain_for(words: int) -> int:
    """The fewest queries that are worth a thread, if each reads so many words."""
    return max(16, 30_000_000 // (words + 100_000))


@helper(inline=True)
def write_code(blocks: Pointer, seat: int, code: Pointer, words: int) -> None:
    column = as_ints(blocks) + ((seat & -BLOCK) * words + (seat & BLOCK - 1))
    for word in range(words):
        column[word * BLOCK] = as_ints(code)[word]


@kernel(allocates=False)
def _encode(address: int, start: int, stop: int, vacated: int) -> None:
    """Code the points in a range of slots, and wipe the code of the `vacated` slot unless that is -1."""
    flat = _open_flat(address)
    table = open_table(flat.table)
    width, words = table.width, flat.words
    memory = reserve(4 * query_words(width))
    code, room = as_floats(memory), floats_on_stack(table.room)
    for slot in range(start, stop):
        point = point_at(table, slot, room)
        _call_encode(flat.encode, (point, flat.centres + slot // SEGMENT * width, width, code))
        write_code(flat.blocks, slot, code, words)
    if vacated >= 0:
        for word in range(words):
            code[word] = 0
        write_code(flat.blocks, vacated, code, words)
    release(memory)


@helper(inline=True)
def guess_in_pieces(
    flat: Pointer, blocks: Pointer, count: int, width: int, query: Pointer, guesses: Pointer
) -> None:
    """Guess for one query, in the direction of this scan."""
    backwards, piece = flat.backwards, (_PIECE_WORDS // flat.words + 64) & -64
    pieces = (count + piece - 1) // piece
    for turn in range(pieces):
        first = (pieces - 1 - turn if backwards else turn) * piece
        size = piece if first + piece < count else count - first
        _call_guess(flat.guess, (blocks + first * flat.words, size, width, query, guesses + first))


@helper(inline=True)
def _scan_run(
    flat: Pointer, first: int, count: int, lists: int, list_bytes: int, n_queries: int, guesses: Pointer
) -> None:
    """Offer `count` points of one segment to queries that are prepared for it."""
    width, blocks = open_table(flat.table).width, flat.blocks + first * flat.words
    prepared, pitch, span = guesses + _GUESS_ROOM, query_words(width), (count + BLOCK - 1) & -BLOCK
    errors, stride = (blocks, flat.words) if flat.bounded else (as_floats(NO_ERRORS), 0)
    i = 0
    while i < n_queries:
        group = 4 if flat.guess_four and i + 4 <= n_queries else 1
        if group == 4:
            _call_guess(flat.guess_four, (blocks, count, width, prepared + i * pitch, guesses))
        else:
            guess_in_pieces(flat, blocks, count, width, prepared + i * pitch, guesses)
        for j in range(group - 1, -1, -1):  # last first: sifting pads its guesses at the next ones' cost
            shortlist, slack = open_shortlist(lists + (i + j) * list_bytes), prepared[(i + j) * pitch + ERROR]
            shortlists.sift(
                shortlist, guesses + j * span, count, errors, stride, slack, as_ints(blocks), first
            )
            if shortlist.count > 2 * shortlist.kept + 16:
                shortlists.tighten(shortlist)
        i += group


@helper
def _scan(address: int, lists: int, list_bytes: int, n_queries: int, memory: int) -> None:
    """Offer every point to every query."""
    flat, guesses = _open_flat(open_plan(address).layout), as_floats(memory)
    size, width = open_table(flat.table).size, open_table(flat.table).width
    run = SEGMENT if n_queries == 1 else SEGMENT // 2
    while n_queries > 1 and run > 64 and run * flat.words > _RUN_WORDS:
        run >>= 1
    # Each scan starts where the last one ended, on codes that are still in the cache.
    backwards = flat.backwards = 1 - flat.backwards
    segments = (size + SEGMENT - 1) // SEGMENT
    for turn in range(segments):
        segment = segments - 1 - turn if backwards else turn
        for i in range(n_queries):
            query, prepared = (
                open_shortlist(lists + i * list_bytes).query,
                guesses + (_GUESS_ROOM + i * query_words(width)),
            )
            _call_encode(flat.prepare, (query, flat.centres + segment * width, width, prepared))
        stop = size if segment == segments - 1 else (segment + 1) * SEGMENT
        for first in range(segment * SEGMENT, stop, run):
            _scan_run(
                flat,
                first,
                run if first + run < stop else stop - first,
                lists,
                list_bytes,
                n_queries,
                guesses,
            )
