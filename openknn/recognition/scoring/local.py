"""The local vote: measure each candidate class alone, and then all of them against each other."""

from typing import Any

import numpy as np

from openknn.jit import helper
from openknn.recognition.points.totals import point_of, sums_of
from openknn.recognition.scoring import gram, hyperplane, ridge
from openknn.recognition.scoring.gram import GRAM_SIZE, MOST_POINTS, SPARE_ROWS
from openknn.recognition.verdict import NONE
from openknn.search.lanes import STRIP
from openknn.search.native import Pointer, as_doubles, as_floats, floats_on_stack

N_CANDIDATES = 4
CODE, SIZE, MASS, MEAN = range(4)  # in a row of a neighbourhood's `rests`

_POINT_RIDGE, _CENTRE_RIDGE = 0.2, 0.05  # a mean is less noisy than a point, so leaning on it costs less
_LABEL_NOISE, _LEAST_NOISE = 0.1, 0.02  # the regression's ridge: over the number of examples, and beside that
_FAINTEST = 1e-3  # of the usual vote


@helper(inline=True)
def work_size(width: int) -> int:
    """How many floats `measure` needs."""
    n_rows = 1 + N_CANDIDATES + MOST_POINTS + SPARE_ROWS
    return STRIP + 2 * MOST_POINTS + GRAM_SIZE + n_rows * gram.stride_for(width)


@helper
def measure(
    gallery: Pointer,
    query: np.ndarray,
    slots: np.ndarray,
    kept: np.ndarray,
    votes: np.ndarray,
    usual_vote: float,
    rest: np.ndarray,
    regresses: int,
    scores: np.ndarray,
    work: np.ndarray,
) -> None:
    """Fill in the candidates' `centre`, `hyperplane`, `spread` and `regression`. There is at least one."""
    width, stride = len(query), gram.stride_for(len(query))
    # No strip then straddles two cache lines.
    ridges = as_floats(work) + -np.int64(work.ctypes.data // 4) % STRIP
    weights = ridges + MOST_POINTS
    matrix = weights + MOST_POINTS
    variation = matrix + GRAM_SIZE
    centres = variation + stride
    gram.clear(variation, stride)

    n_centres = n_pairs = 0
    while n_centres < len(scores) and scores[n_centres].code != NONE:
        # A class's rows begin with its centre, which the next class's rows leave in place.
        scored_class, offsets = scores[n_centres], centres + n_centres * stride
        _set_centre(offsets, gallery, query, slots, kept, rest, scored_class.code)
        count = _add_voters(offsets, ridges, 1, gallery, query, slots, kept, votes, scored_class.code)
        _measure_class(scored_class, offsets, ridges, count, stride, usual_vote, matrix)
        if regresses:
            ridge.add_variation(variation, offsets + stride, count - 1, stride)
        n_centres += 1
        n_pairs += count - 2
    if not regresses:
        return

    count = _add_voters(centres, ridges, n_centres, gallery, query, slots, kept, votes, NONE)
    for i in range(count):
        n_examples = max(scores[i].size, 1) if i < n_centres else max(ridges[i] / usual_vote, _FAINTEST)
        ridges[i] = _LEAST_NOISE + _LABEL_NOISE / n_examples
    ridge.standardise(centres, count, width, variation, n_pairs)
    ridge.regression_weights(centres, ridges, count, n_centres, stride, matrix, weights)
    for c in range(n_centres):
        scores[c].regression = weights[c]
    row = n_centres
    for j in range(len(slots)):
        if row < count and votes[j] > 0:
            for c in range(n_centres):
                scores[c].regression += weights[row] * (gallery.codes[slots[j]] == scores[c].code)
            row += 1


@helper(inline=True)
def _set_centre(
    offset: Pointer,
    gallery: Pointer,
    query: np.ndarray,
    slots: np.ndarray,
    kept: np.ndarray,
    rest: np.ndarray,
    code: int,
) -> None:
    """The offset to a class's mean, which moves straight away from a query that is taken out of it."""
    if code == rest[CODE]:
        mass, sums, share = rest[MASS], as_doubles(rest) + MEAN, 1.0
    else:
        mass, sums = gallery.masses[code], sums_of(gallery, code, as_doubles(floats_on_stack(2 * len(query))))
        share = 1 / mass
    remaining = mass
    for j in range(len(slots)):
        if kept[j] < 1 and slots[j] != NONE and gallery.codes[slots[j]] == code:
            remaining -= gallery.weights[slots[j]] * (1 - np.float64(kept[j]))
    for j in range(np.uint64(len(query))):
        offset[j] = sums[j] * share
    gram.set_offset(offset, offset, as_floats(query), len(query), mass / remaining)


@helper(inline=True)
def _add_voters(
    offsets: Pointer,
    their_votes: Pointer,
    count: int,
    gallery: Pointer,
    query: np.ndarray,
    slots: np.ndarray,
    kept: np.ndarray,
    votes: np.ndarray,
    code: int,
) -> int:
    """After `count` rows, add the offsets to the nearest voters of a class, or of any. Return the total.

    A merged point that holds the query moves straight away from it when the query is taken out.
    """
    width, stride = len(query), gram.stride_for(len(query))
    for j in range(len(slots)):
        if count < MOST_POINTS and votes[j] > 0 and (code == NONE or gallery.codes[slots[j]] == code):
            offset = offsets + count * stride
            gram.set_offset(offset, point_of(gallery, slots[j], offset), as_floats(query), width, 1 / kept[j])
            their_votes[count] = votes[j]
            count += 1
    return count


@helper(inline=True)
def _measure_class(
    scored_class: Any,
    offsets: Pointer,
    votes: Pointer,
    count: int,
    stride: int,
    usual_vote: float,
    matrix: Pointer,
) -> None:
    """Read a class's distances off the offsets to its centre and its voters. It uses up `votes`."""
    gram.fill_gram(matrix, offsets, count, stride)
    scored_class.centre = np.sqrt(matrix[0])
    scored_class.spread = hyperplane.spread(matrix, count)
    ridges = votes
    ridges[0] = _CENTRE_RIDGE
    for i in range(1, count):
        ridges[i] = _POINT_RIDGE / max(votes[i] / usual_vote, _FAINTEST)
    scored_class.hyperplane = hyperplane.hyperplane_distance(matrix, ridges, count)
