"""The one search loop. An index supplies a plan: a function that offers points to shortlists.

Plans nest. An approximate one measures the candidates that an inner plan finds in sign codes, and that
plan in turn learns which cells to read from a flat plan over the anchors.
"""

import ctypes
from typing import Any

import numpy as np
from numba import types

from openknn.jit import direct, helper, kernel
from openknn.search import shortlist as shortlists
from openknn.search.native import (
    CACHE_LINE,
    FunctionType,
    Pointer,
    Struct,
    as_floats,
    as_ints,
    as_longs,
    release,
)
from openknn.search.parallel import in_parallel
from openknn.search.scratch import reserve
from openknn.search.shortlist import open_shortlist, shortlist_bytes
from openknn.search.table import open_table

# Arguments: the plan, the first shortlist, the bytes from one to the next, their number, working memory.
SCAN = FunctionType(types.void, types.int64, types.int64, types.int64, types.int64, types.int64)

_PLAN = Struct(
    scan=types.int64,
    layout=types.int64,  # the index's own struct
    table=types.int64,
    measure=types.int64,
    tile=types.int64,  # the most queries to scan for at once
    fixed_bytes=types.int64,  # working memory: this much, and `query_bytes` for each query
    query_bytes=types.int64,
    inner=types.int64,
    inner_k=types.int64,
    fallback=types.int64,
    reach=types.float64,
)
open_plan = _PLAN.opener
_call_scan = SCAN.caller
_FLOATS, _LONGS = np.empty(0, np.float32), np.empty(0, np.int64)


class Plan:
    """How to search one index. `grain` is the number of queries that are worth a thread.

    With an `inner` plan, the working memory starts with its shortlists, for `inner_k` points each.
    """

    def __init__(
        self,
        scan: Any,
        grain: int,
        inner: "Plan | None" = None,
        fallback: "Plan | None" = None,
        **fields: Any,
    ) -> None:
        self.grain, self._keeps_alive = grain, (inner, fallback)
        self.fields = own = _PLAN.new(scan=SCAN.address(scan), **fields)
        self.address = ctypes.addressof(own)
        if inner:
            own.inner = inner.address
            own.fixed_bytes += inner.fields.fixed_bytes
            own.query_bytes += inner.fields.query_bytes + shortlist_bytes.py_func(own.inner_k)
        if fallback:
            own.fallback = fallback.address
            own.fixed_bytes += fallback.fields.fixed_bytes + fallback.fields.query_bytes
        self.search = direct(search, 0, _FLOATS, _LONGS, _FLOATS, 0, 0.0, False, 0, 0)

    def search_many(
        self,
        points: np.ndarray,
        k: int,
        radius: float = np.inf,
        as_ids: bool = False,
        groups: int = 0,
        skipped: int = 0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Slots or ids, and distances, of shape (len(points), k). See `search` for the rest."""
        found, distances = np.empty((len(points), k), np.int64), np.empty((len(points), k), np.float32)

        def work(start: int, stop: int) -> None:
            part = (array[start:stop].ravel() for array in (points, found, distances))
            self.search(self.address, *part, stop - start, radius, as_ids, groups, skipped + 4 * start)

        if found.size:
            in_parallel(work, len(points), self.grain)
        return found, distances


@helper(inline=True)
def run(address: int, lists: int, list_bytes: int, n_queries: int, memory: int) -> None:
    """Run a plan's scan."""
    _call_scan(open_plan(address).scan, (address, lists, list_bytes, n_queries, memory))


@helper(inline=True)
def run_inner(plan: Pointer, lists: int, list_bytes: int, n_queries: int, memory: int) -> int:
    """Put the same queries to the inner plan. Its shortlists start at `memory`; return their spacing."""
    inner, inner_bytes = open_plan(plan.inner), shortlist_bytes(plan.inner_k)
    for i in range(n_queries):
        query = open_shortlist(lists + i * list_bytes).query
        shortlists.start(memory + i * inner_bytes, inner.table, inner.measure, query, plan.inner_k, np.inf)
    run(plan.inner, memory, inner_bytes, n_queries, memory + n_queries * inner_bytes)
    return inner_bytes


@kernel(allocates=False)
def search(
    address: int,
    queries: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
    n_queries: int,
    radius: float,
    as_ids: bool,
    groups: int,
    skipped: int,
) -> int:
    """Search for queries laid end to end, and return how many points the last one found.

    `groups` is 0, or the address of an int32 a slot; each query then passes over the group in `skipped`.
    """
    plan = open_plan(address)
    width, k = open_table(plan.table).width, len(found) // n_queries
    tile = plan.tile if k <= 256 or plan.tile < 4 else 4
    tile, list_bytes = tile if tile < n_queries else n_queries, shortlist_bytes(k)
    memory = reserve(CACHE_LINE + plan.fixed_bytes + tile * (list_bytes + plan.query_bytes))
    lists, count = (memory + CACHE_LINE) & -CACHE_LINE, 0
    for first in range(0, n_queries, tile):
        size = tile if first + tile < n_queries else n_queries - first
        for i in range(size):
            query = as_floats(queries) + (first + i) * width
            shortlist = shortlists.start(lists + i * list_bytes, plan.table, plan.measure, query, k, radius)
            if groups:
                shortlist.groups, shortlist.skipped = groups, as_ints(skipped)[first + i]
        run(address, lists, list_bytes, size, lists + tile * list_bytes)
        for i in range(size):
            shortlist, row = open_shortlist(lists + i * list_bytes), (first + i) * k
            count = shortlists.report(shortlist, as_longs(found) + row, as_floats(distances) + row, as_ids)
    release(memory)
    return count
