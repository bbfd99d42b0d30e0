"""A whole verdict in one compiled call, so that threads which ask at once seldom want the GIL."""

import functools
from collections.abc import Callable

import numpy as np

from openknn.jit import direct, helper, kernel
from openknn.recognition.points.totals import open_arrays
from openknn.recognition.scoring.local import N_CANDIDATES
from openknn.recognition.scoring.ood import flag_foreign
from openknn.recognition.scoring.rule import N_CLASS_FEATURES, N_NOVELTY_FEATURES, Rule, apply_rule
from openknn.recognition.scoring.vote import CLASS_SCORE, LOCAL, VoteSettings, score_classes
from openknn.recognition.verdict import EVIDENCE, NONE, SUMMARY
from openknn.search.native import Pointer, as_bytes, as_floats, release
from openknn.search.packing import FLOAT64
from openknn.search.plan import search
from openknn.search.scratch import after, array_at, reserve
from openknn.search.table import open_table
from openknn.search.views import call_view

UNDECIDED = 255  # the status of a query whose voters may lie beyond one search: past a tie, or a denial
NO_POINTS = np.empty((0, 0), np.float32)

_CANDIDATE_BYTES = CLASS_SCORE.itemsize + 8 * (N_CLASS_FEATURES + 1)
_QUERY_BYTES = 8 * N_NOVELTY_FEATURES + 16  # with room to align the arrays


@functools.cache
def direct_judge() -> Callable:
    rule, rows = Rule(np.empty(0), np.empty(0), np.empty(0)), np.empty(0, np.uint8)
    results = np.empty(0, SUMMARY), np.empty((0, 0), EVIDENCE)
    return direct(_judge, 0, VoteSettings(), rule, 0, 0, 0, 0, rows, 0, NO_POINTS, *results)


@kernel(allocates=False)
def _judge(
    address: int,
    voting: VoteSettings,
    rule: Rule,
    plan: int,
    depth: int,
    view: int,
    context: int,
    vectors: np.ndarray,
    form: int,
    points: np.ndarray,
    summary: np.ndarray,
    evidence: np.ndarray,
) -> int:
    """Fill in a row of `summary` and of `evidence` for each query. Return how many are `UNDECIDED`.

    `vectors` are the bytes of the queries, end to end. If there are no `points`, the view makes them.
    """
    gallery = open_arrays(address)
    count, table = len(summary), open_table(gallery.table)
    row_bytes, n_candidates = len(vectors) // count, N_CANDIDATES if voting.vote == LOCAL else depth
    width = row_bytes // (8 if form == FLOAT64 else 4)
    memory = reserve(count * (4 * width + 12 * depth + _CANDIDATE_BYTES * n_candidates + _QUERY_BYTES))
    slots = array_at(memory, (count, depth), np.int64)
    distances = array_at(after(slots), (count, depth), np.float32)
    scores = array_at(after(distances), (count, n_candidates), CLASS_SCORE)
    class_features = array_at(after(scores), (count, n_candidates, N_CLASS_FEATURES + 1), np.float64)
    novelty_features = array_at(after(class_features), (count, N_NOVELTY_FEATURES), np.float64)
    no_remains, no_rests = array_at(0, (0, 0), np.float32), array_at(0, (0, 0), np.float64)
    if not len(points):
        points = array_at(after(novelty_features), (count, width), np.float32)
        for i in range(count):
            call_view(view, (context, as_bytes(vectors) + i * row_bytes, form, width, as_floats(points[i])))

    queries = array_at(points.ctypes.data, (points.size,), np.float32)
    found, lengths = (
        array_at(memory, (slots.size,), np.int64),
        array_at(after(slots), (slots.size,), np.float32),
    )
    search(plan, queries, found, lengths, count, np.inf, np.bool_(0), np.int64(0), np.int64(0))
    score_classes(
        address, voting, rule.slope, points, slots, distances, no_remains, no_rests, scores, evidence
    )
    apply_rule(rule, scores, class_features, novelty_features, summary, evidence)

    stored, n_undecided = (table.vectors, table.vector_bytes, table.vector_form), 0
    for i in range(count):
        query = as_bytes(vectors) + i * row_bytes, form, width
        flag_foreign(stored, query, slots[i], rule.ood_stretch, rule.ood_angle, summary[i])
        if _may_lack_voters(gallery.codes, voting, slots[i], distances[i]):
            summary[i].status = UNDECIDED
            n_undecided += 1
    release(memory)
    return n_undecided


@helper(inline=True)
def _may_lack_voters(codes: Pointer, voting: VoteSettings, slots: np.ndarray, distances: np.ndarray) -> bool:
    if slots[-1] == NONE:
        return False
    for slot in slots:
        if codes[slot] < 0:
            return True
    return voting.vote != LOCAL and distances[-1] == distances[voting.k - 1]
