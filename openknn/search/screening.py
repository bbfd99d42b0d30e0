"""The scan of the projected layout: rule most points out by their sketches, and read the rows of the rest."""

from numba import types

from openknn.jit import helper
from openknn.search import rows, sketches
from openknn.search import shortlist as shortlists
from openknn.search.codes import ENCODE, ERROR, EUCLIDEAN, GUESS, NO_ERRORS, VALUES, query_words
from openknn.search.flat import guess_in_pieces, write_code
from openknn.search.lanes import BLOCK, STRIP
from openknn.search.native import (
    Floats,
    Ints,
    Pointer,
    Struct,
    as_floats,
    as_ints,
    clear,
    copy,
    int64,
    on_stack,
)
from openknn.search.plan import open_plan
from openknn.search.selection import FAR, NAN, list_within, rough_kth
from openknn.search.shortlist import open_shortlist
from openknn.search.sketches import open_sketcher
from openknn.search.table import open_table

GROUP = 16  # points that are sketched together; those of a group that is not yet full have only rows
TILE = 512  # queries that share one pass

_RUN = 4096  # points whose sketches and rows stay in the level-2 cache while a tile's queries take turns
_STRETCH = 16 * _RUN  # lower bounds that are worked out before any row is read
_SCATTER = 2**31 - 1  # a prime, so its multiples visit all runs
_ROWS_BYTES = 4 * (rows.MOST + 64)
_DENSE = 5  # rows are slower than blocks for a query that needs over one in this many
_TURNING = 3  # turning a row into a block's column takes as long as reading this many rows
_TURNED_WORDS = 1 << 15

PROJECTED = Struct(
    table=types.int64,
    sketcher=types.int64,
    blocks=Floats,
    words=types.int64,
    rows=Floats,
    row_words=types.int64,
    encode=types.int64,
    prepare=types.int64,
    guess=types.int64,
    guess_four=types.int64,
    backwards=types.int64,
)
open_projected = PROJECTED.opener

# What one scan works with. Each of the prepared `sketches` and `wholes` takes `query_words`.
_WORK = Struct(
    lists=types.int64,
    list_bytes=types.int64,
    lower=Floats,
    places=Ints,
    usual=Ints,  # for each query, how many rows it last needed of `_RUN` points
    dense=Ints,  # the queries that have left the present points to blocks
    turned=Floats,  # rows turned into blocks; at first, room to sketch in
    sketches=Floats,
    wholes=Floats,
)
_open_work = _WORK.opener
_call_encode, _call_guess = ENCODE.caller, GUESS.caller


def scan_bytes(width: int, depth: int) -> int:
    turned = _turned_words.py_func(EUCLIDEAN.words(width), query_words.py_func(width))
    return 4 * (4 * STRIP + 2 * (_STRETCH + 64 + TILE) + turned + sketches.room_words.py_func(width, depth))


@helper(inline=True)
def _turned_words(row_words: int, prepared_words: int) -> int:
    """Room for four prepared queries, and behind them a run of blocks."""
    return STRIP + 4 * prepared_words + _TURNED_WORDS + 64 * row_words


@helper(inline=True)
def _start(layout: Pointer, lists: int, list_bytes: int, n_queries: int, memory: int) -> Pointer:
    """Lay out the working memory, and prepare each query and its sketch."""
    work, sketcher = _open_work(memory), open_sketcher(layout.sketcher)
    width, depth = sketcher.width, sketcher.depth
    work.lists, work.list_bytes, work.lower = lists, list_bytes, as_floats(memory) + 2 * STRIP
    work.places = as_ints(work.lower + (_STRETCH + 64))
    work.usual = work.places + (_STRETCH + 64)
    work.dense = work.usual + TILE
    room = work.turned = as_floats(work.dense + TILE)
    turned_words = _turned_words(layout.row_words, query_words(width)) + sketches.room_words(width, depth)
    work.sketches = room + (turned_words + STRIP)
    work.wholes = work.sketches + n_queries * query_words(depth)
    clear(work.usual, n_queries)
    for first in range(0, n_queries, 4):
        count = 4 if first + 4 < n_queries else n_queries - first
        for i in range(first, first + count):
            query, whole = open_shortlist(lists + i * list_bytes).query, work.wholes + i * query_words(width)
            clear(whole + VALUES, layout.row_words + STRIP)  # so that what lies behind a row does not count
            _call_encode(layout.prepare, (query, sketcher.origin, width, whole))
            sketches.put(sketcher, query, room, i - first)
        sketches.project(sketcher, room, count)
        for i in range(count):
            sketches.encode(
                sketcher, room, i, layout.prepare, work.sketches + (first + i) * query_words(depth)
            )
    return work


@helper
def _offer_rows(layout: Pointer, work: Pointer, query: int, slots: Pointer, count: int) -> None:
    """Offer some points to a query by their rows."""
    guesses, errors = as_floats(on_stack(_ROWS_BYTES)), as_floats(on_stack(_ROWS_BYTES))
    shortlist = open_shortlist(work.lists + query * work.list_bytes)
    whole = work.wholes + query * query_words(shortlist.width)
    for first in range(0, count, rows.MOST):
        size = rows.MOST if first + rows.MOST < count else count - first
        rows.guess(layout.rows, layout.row_words, slots + first, size, whole, guesses, errors)
        shortlists.sift(shortlist, guesses, size, errors, int64(1), whole[ERROR], slots + first, int64(-1))
        if shortlist.count > shortlist.kept + (shortlist.k >> 2):
            shortlists.tighten(shortlist)


@helper(inline=True)
def _offer_places(layout: Pointer, work: Pointer, query: int, first: int, count: int) -> None:
    places = work.places
    for i in range(count):
        places[i] += first
    _offer_rows(layout, work, query, places, count)


@helper(inline=True)
def _screen(layout: Pointer, work: Pointer, query: int, lower: Pointer, first: int, count: int) -> int:
    """List the places whose sketches lie within a query's limit, and return their number.

    If they are many more than usual, the nearest sketches are offered first, to bring the limit down.
    """
    shortlist, places = open_shortlist(work.lists + query * work.list_bytes), work.places
    slack = work.sketches[query * query_words(open_sketcher(layout.sketcher).depth) + ERROR]
    seeds, usual, left = 2 * shortlist.k + 8, work.usual[query] * count // _RUN, count
    shortlists.strike_out(shortlist, lower, count, places, first)
    many = 4 * seeds + 2 * usual
    if shortlist.limit < FAR or count <= many:
        left = list_within(lower, count, shortlist.limit + slack, usual, places)
    if left > many:
        reach = rough_kth(lower, count, as_floats(NO_ERRORS), int64(0), seeds, shortlist.spare)
        left = list_within(lower, count, reach, seeds, places)
        for i in range(left):
            lower[places[i]] = NAN
        _offer_places(layout, work, query, first, left)
        left = list_within(lower, count, shortlist.limit + slack, usual + 2 * seeds, places)
    work.usual[query] = left * _RUN // count
    return left


@helper
def _offer_as_blocks(layout: Pointer, work: Pointer, n_dense: int, start: int, stop: int) -> None:
    """Offer a range of points to the dense queries as the flat scan would, from rows turned into blocks."""
    width, words = open_table(layout.table).width, layout.row_words
    pitch, run = query_words(width), (_TURNED_WORDS // words + 64) & -64
    four, run = work.turned + STRIP, run if run < _RUN else _RUN
    blocks = four + 4 * pitch
    for i in range(n_dense):
        shortlists.take_back(open_shortlist(work.lists + work.dense[i] * work.list_bytes), start, stop)
    for first in range(start, stop, run):
        count = run if first + run < stop else stop - first
        span = (count + BLOCK - 1) & -BLOCK
        for seat in range(count):
            write_code(blocks, seat, layout.rows + (first + seat) * words, words)
        for i in range(0, n_dense, 4):
            group = 4 if i + 4 < n_dense else n_dense - i
            for j in range(4):
                whole = work.wholes + work.dense[i + j % group] * pitch
                copy(four + (j * pitch - STRIP), whole + -STRIP, STRIP + words)
            _call_guess(layout.guess_four, (blocks, count, width, four, work.lower))
            for j in range(group - 1, -1, -1):  # last first: sifting pads its bounds at the next ones' cost
                shortlist = open_shortlist(work.lists + work.dense[i + j] * work.list_bytes)
                lower, slack = work.lower + j * span, four[j * pitch + ERROR]
                shortlists.sift(shortlist, lower, count, blocks, words, slack, work.places, first)


@helper
def _offer_range(layout: Pointer, work: Pointer, n_queries: int, first: int, count: int) -> None:
    """Offer a range of points to every query.

    Rows suit queries that need few. Once the others have lost more time on rows than it takes to turn
    them all into blocks, that is done for those still to come.
    """
    depth, blocks = open_sketcher(layout.sketcher).depth, layout.blocks + first * layout.words
    span, i, lost, n_dense = (count + BLOCK - 1) & -BLOCK, 0, 0, int64(0)
    while i < n_queries:
        group, prepared = 4 if i + 4 <= n_queries else 1, work.sketches + i * query_words(depth)
        if group == 4:
            _call_guess(layout.guess_four, (blocks, count, depth, prepared, work.lower))
        else:
            guess_in_pieces(layout, blocks, count, depth, prepared, work.lower)
        for query in range(i + group - 1, i - 1, -1):
            left = _screen(layout, work, query, work.lower + (query - i) * span, first, count)
            if _DENSE * left > count and lost > _TURNING * count:
                work.dense[n_dense] = query
                n_dense += 1
            else:
                lost += left - count // _DENSE if _DENSE * left > count else 0
                _offer_places(layout, work, query, first, left)
        i += group
    if n_dense:
        _offer_as_blocks(layout, work, n_dense, first, first + count)


@helper
def scan(address: int, lists: int, list_bytes: int, n_queries: int, memory: int) -> None:
    """Offer every point to every query. A long first stretch gives each a limit that is nearly its last."""
    layout = open_projected(open_plan(address).layout)
    work, size = _start(layout, lists, list_bytes, n_queries, memory), open_table(layout.table).size
    sketched = size & -GROUP
    lead, run = (_STRETCH, _STRETCH) if n_queries < 4 else (_STRETCH // 4, _RUN)
    lead = lead if lead < sketched else sketched
    layout.backwards = 1 - layout.backwards  # as in the flat scan
    if lead:
        _offer_range(layout, work, n_queries, int64(0), lead)
    runs = (sketched - lead + run - 1) // run
    for turn in range(runs):  # out of order, since points that came one after another tend to be alike
        first = lead + turn * _SCATTER % runs * run
        _offer_range(layout, work, n_queries, first, run if first + run < sketched else sketched - first)
    for slot in range(sketched, size):
        work.places[slot - sketched] = slot
    for query in range(n_queries):
        _offer_rows(layout, work, query, work.places, size - sketched)
