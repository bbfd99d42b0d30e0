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
from openknn.search.native import Pointer, as_bytes, as_floats
from openknn.search.packing import FLOAT64
from openknn.search.plan import search
from openknn.search.table import open_table
from openknn.search.views import call_view

UNDECIDED = 255  # the status of a query whose voters may lie beyond one search: past a tie, or a denial
NO_POINTS = np.empty((0, 0), np.float32)


@functools.cache
def direct_judge() -> Callable:
    rule, rows = Rule(np.empty(0), np.empty(0), np.empty(0)), np.empty(0, np.uint8)
    results = np.empty(0, SUMMARY), np.empty((0, 0), EVIDENCE)
    return direct(_judge, 0, VoteSettings(), rule, 0, 0, 0, 0, rows, 0, NO_POINTS, *results)


@kernel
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
    row_bytes = len(vectors) // count
    width = row_bytes // (8 if form == FLOAT64 else 4)
    if not len(points):
        points = np.empty((count, width), np.float32)
        for i in range(count):
            call_view(view, (context, as_bytes(vectors) + i * row_bytes, form, width, as_floats(points[i])))

    slots, distances = np.empty((count, depth), np.int64), np.empty((count, depth), np.float32)
    search(
        plan,
        points.ravel(),
        slots.ravel(),
        distances.ravel(),
        count,
        np.inf,
        np.bool_(0),
        np.int64(0),
        np.int64(0),
    )

    scores = np.empty((count, N_CANDIDATES if voting.vote == LOCAL else depth), CLASS_SCORE)
    no_remains, no_rests = np.empty((0, 0), np.float32), np.empty((0, 0))
    score_classes(
        address, voting, rule.slope, points, slots, distances, no_remains, no_rests, scores, evidence
    )
    class_features = np.empty((count, scores.shape[1], N_CLASS_FEATURES + 1))
    apply_rule(rule, scores, class_features, np.empty((count, N_NOVELTY_FEATURES)), summary, evidence)

    stored, n_undecided = (table.vectors, table.vector_bytes, table.vector_form), 0
    for i in range(count):
        query = as_bytes(vectors) + i * row_bytes, form, width
        flag_foreign(stored, query, slots[i], rule.ood_stretch, rule.ood_angle, summary[i])
        if _may_lack_voters(gallery.codes, voting, slots[i], distances[i]):
            summary[i].status = UNDECIDED
            n_undecided += 1
    return n_undecided


@helper(inline=True)
def _may_lack_voters(codes: Pointer, voting: VoteSettings, slots: np.ndarray, distances: np.ndarray) -> bool:
    if slots[-1] == NONE:
        return False
    for slot in slots:
        if codes[slot] < 0:
            return True
    return voting.vote != LOCAL and distances[-1] == distances[voting.k - 1]
