"""From a query's neighbours to the scores of each class that they belong to."""

from typing import NamedTuple

import numpy as np

from openknn.jit import helper, kernel
from openknn.recognition.points.totals import open_arrays
from openknn.recognition.scoring import local
from openknn.recognition.scoring.local import CODE, N_CANDIDATES, SIZE
from openknn.recognition.verdict import NONE
from openknn.search.native import Pointer, release
from openknn.search.scratch import after, array_at, reserve

LOCAL, UNIFORM, DISTANCE, KERNEL = range(4)  # in the order of options.VOTES

CLASS_SCORE = np.dtype(
    [
        ("hyperplane", "f8"),  # the distance to the best mix of the class's neighbours and its centre
        ("nearest", "f8"),  # to its nearest point
        ("second", "f8"),  # to its next nearest, which one wrong label cannot shorten much
        ("centre", "f8"),  # to its mean
        ("reach", "f8"),  # to the farthest voter of any class
        ("support", "f8"),  # its share of the votes
        ("regression", "f8"),  # its output in a regression on all classes: near 1 among its points
        ("spread", "f8"),  # the usual distance between its voters
        ("size", "f4"),  # its number of stored points
        ("code", "i4"),  # NONE in unused records
    ]
)
_TALLY = np.dtype(
    [(name, "f8") for name in ("nearest", "second", "votes", "rank", "size")]
    + [("code", "i4"), ("denied", "i4")]
)

_TALLY_BYTES = _TALLY.itemsize
_TIE_ROOM = 8


class VoteSettings(NamedTuple):
    """Who votes, and how."""

    vote: int = LOCAL
    k: int = 32
    power: int = 1  # of the index's distance that the metric reports: 2 for cosine
    regresses: int = 1  # whether the local vote asks for its second opinion

    @property
    def depth(self) -> int:
        """How many neighbours to fetch. A plain vote looks past the k-th for points that tie with it."""
        return self.k if self.vote == LOCAL else self.k + _TIE_ROOM

    @property
    def n_candidates(self) -> int:
        return N_CANDIDATES if self.vote == LOCAL else self.depth


@kernel(allocates=False)
def score_classes(
    address: int,
    voting: VoteSettings,
    slope: float,
    queries: np.ndarray,
    slots: np.ndarray,
    distances: np.ndarray,
    remains: np.ndarray,
    rests: np.ndarray,
    scores: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Fill each query's row of `scores`, most promising class first, and of `evidence`, nearest first.

    `address` is that of a gallery's `Arrays`, and `slope` that of `rule.size_correction`. The other arrays
    are a `Neighbourhood`.
    """
    gallery, depth = open_arrays(address), slots.shape[1]
    n_floats = 2 * depth + local.work_size(queries.shape[1]) * (voting.vote == LOCAL)
    memory = reserve(8 + depth * _TALLY_BYTES + 4 * n_floats)
    no_rest = array_at(memory, (1,), np.float64)
    tallies = array_at(after(no_rest), (depth,), _TALLY)
    space = array_at(after(tallies), (n_floats,), np.float32)
    kept, votes, work = space[:depth], space[depth : 2 * depth], space[2 * depth :]
    no_rest[CODE] = NONE
    for i in range(len(queries)):
        for j in range(depth):
            kept[j] = 0 if slots[i, j] == NONE else remains[i, j] if len(remains) else 1
        reach, usual_vote = _cast_votes(gallery, voting, slots[i], distances[i], kept, votes)
        rest = rests[i] if len(rests) else no_rest
        n_classes = _tally(
            gallery, voting, slope, slots[i], distances[i], kept, votes, rest, tallies, evidence[i]
        )
        for c in range(scores.shape[1]):
            scored_class, best = scores[i, c], NONE
            for t in range(n_classes):
                if tallies[t].rank < (np.inf if best == NONE else tallies[best].rank):
                    best = t
            scored_class.code = NONE
            if best != NONE:
                tally = tallies[best]
                tally.rank = np.inf
                scored_class.code, scored_class.size, scored_class.reach = tally.code, tally.size, reach
                scored_class.hyperplane = scored_class.centre = scored_class.nearest = tally.nearest
                scored_class.spread, scored_class.regression = tally.nearest, 0
                scored_class.second = (
                    tally.nearest if tally.size < 2 else max(min(tally.second, reach), tally.nearest)
                )
                scored_class.support = tally.votes
                if voting.vote == LOCAL:
                    # A small class has no more votes to offer.
                    scored_class.support *= max(voting.k / tally.size, 1.0)
        if voting.vote == LOCAL and scores[i, 0].code != NONE:
            local.measure(
                gallery,
                queries[i],
                slots[i],
                kept,
                votes,
                usual_vote,
                rest,
                voting.regresses,
                scores[i],
                work,
            )

    release(memory)


@helper(inline=True)
def _cast_votes(
    gallery: Pointer,
    voting: VoteSettings,
    slots: np.ndarray,
    distances: np.ndarray,
    kept: np.ndarray,
    votes: np.ndarray,
) -> tuple[float, float]:
    """Give each neighbour its share of the votes. Return the farthest voter's distance and the mean share.

    In a plain vote, all the points that tie with the k-th share the places that are left.
    """
    reach, n_voters, n_nearer = -1.0, 0, 0
    for j in range(len(slots)):
        votes[j] = 0
        has_place = n_voters < voting.k or (voting.vote != LOCAL and distances[j] == reach)
        if has_place and kept[j] > 0 and gallery.codes[slots[j]] >= 0:
            if distances[j] > reach:
                reach, n_nearer = np.float64(distances[j]), n_voters
            votes[j] = gallery.weights[slots[j]] * kept[j]
            n_voters += 1
    tied_share, nearest, total = (min(voting.k, n_voters) - n_nearer) / (n_voters - n_nearer), -1.0, 0.0
    for j in range(len(slots)):
        if votes[j] > 0:
            distance, vote = np.float64(distances[j]), np.float64(votes[j])
            nearest = distance if nearest < 0 else nearest
            if distance == reach:
                vote *= tied_share
            if voting.vote == DISTANCE and distance > nearest:
                vote *= max(nearest / distance if voting.power == 1 else (nearest / distance) ** 2, 1e-15)
            elif voting.vote == KERNEL and reach > 0:
                vote *= np.exp(-2 * (distance / reach) ** 2)
            votes[j] = vote
            total += votes[j]
    for j in range(len(slots)):
        votes[j] /= total if total else 1
    return reach, 1 / max(n_voters, 1)


@helper(inline=True)
def _tally(
    gallery: Pointer,
    voting: VoteSettings,
    slope: float,
    slots: np.ndarray,
    distances: np.ndarray,
    kept: np.ndarray,
    votes: np.ndarray,
    rest: np.ndarray,
    tallies: np.ndarray,
    evidence: np.ndarray,
) -> int:
    """Sum the votes by class, list the voters as evidence, and rank the classes. Return their number."""
    n_classes = n_listed = 0
    for j in range(len(slots)):
        if slots[j] == NONE:
            break
        signed = gallery.codes[slots[j]]
        code, t = max(signed, -2 - signed), 0
        while t < n_classes and tallies[t].code != code:
            t += 1
        tally = tallies[t]
        if t == n_classes:
            tally.code, tally.votes, tally.denied = code, 0, False
            tally.nearest = tally.second = np.inf
            tally.size = rest[SIZE] if code == rest[CODE] else gallery.sizes[code]
            n_classes += 1
        tally.size -= signed >= 0 and kept[j] == 0
        if kept[j] > 0 and (signed < 0 or votes[j] > 0) and distances[j] / kept[j] <= tally.nearest:
            # The class's nearest mark decides whether it is denied; of equally near ones, the latest.
            tally.nearest, tally.denied = distances[j] / kept[j], signed < 0
        if votes[j] > 0:
            if n_listed < len(evidence) and (n_listed < voting.k or tally.votes == 0):
                entry = evidence[n_listed]
                entry.id, entry.code, entry.distance = gallery.ids[slots[j]], code, distances[j]
                n_listed += 1
            if tally.votes > 0:
                tally.second = min(tally.second, distances[j] / kept[j])
            tally.votes += votes[j]
    for j in range(n_listed, len(evidence)):
        evidence[j].id, evidence[j].code, evidence[j].distance = NONE, NONE, np.inf
    for t in range(n_classes):
        tally = tallies[t]
        if tally.denied or tally.votes == 0:
            tally.rank = np.inf
        elif voting.vote == LOCAL:
            tally.rank = (
                tally.nearest * tally.size ** (slope / 2) if n_classes > N_CANDIDATES else tally.nearest
            )
        else:
            tally.rank = -np.float32(tally.votes)  # classes are in order of distance, which settles a tie
    return n_classes
