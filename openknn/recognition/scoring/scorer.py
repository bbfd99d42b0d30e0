"""The way from a vector to a verdict: transform, neighbours, class scores, rule."""

from typing import NamedTuple

import numpy as np

from openknn import archive
from openknn.recognition.options import MAX_K, VOTES, Options
from openknn.recognition.points.examples import Examples
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.points.neighbours import neighbours
from openknn.recognition.scoring.ood import compare_vectors
from openknn.recognition.scoring.rule import N_CLASS_FEATURES, N_NOVELTY_FEATURES, Rule, apply_rule
from openknn.recognition.scoring.transform import GivenTransform, TunedTransform
from openknn.recognition.scoring.vote import CLASS_SCORE, LOCAL, VoteSettings, score_classes
from openknn.recognition.scoring.whole import NO_POINTS, UNDECIDED, direct_judge
from openknn.recognition.verdict import EVIDENCE, KNOWN, NONE, SUMMARY
from openknn.search.packing import FORM_OF
from openknn.search.parallel import in_parallel

_MOST_TIES = 4_096
_GRAIN = 200  # queries whose scores are worth a thread
_ROWS_A_CALL = 512
_BYTE = np.dtype(np.uint8)


class Neighbourhood(NamedTuple):
    """Some queries, with their neighbours. Only held-out examples need the last two arrays."""

    points: np.ndarray
    slots: np.ndarray  # nearest first; a row may end in NONE
    distances: np.ndarray
    remains: np.ndarray = np.empty((0, 0), np.float32)  # the share of each neighbour that counts
    rests: np.ndarray = np.empty((0, 0))  # the code, size, mass and mean of its class without its fold


class Scored(NamedTuple):
    """The class scores for a batch of queries, ready for any rule to judge."""

    scores: np.ndarray
    evidence: np.ndarray


class Decisions(NamedTuple):
    """What `apply_rule` makes of the class scores."""

    class_features: np.ndarray
    novelty_features: np.ndarray
    summary: np.ndarray


def score(
    gallery: Gallery, voting: VoteSettings, slope: float, near: Neighbourhood, with_evidence: bool = False
) -> Scored:
    """Run `score_classes` on all cores."""
    scores = np.zeros((len(near.points), voting.n_candidates), CLASS_SCORE)
    evidence = np.empty((len(scores), voting.depth * with_evidence), EVIDENCE)
    arrays, slots = gallery.excerpt(near.slots)
    by_query = (*near._replace(slots=slots), scores, evidence)

    def work(start: int, stop: int) -> None:
        score_classes(arrays.address, voting, slope, *(array[start:stop] for array in by_query))

    in_parallel(work, len(scores), grain=_GRAIN)
    return Scored(scores, evidence)


def decide(scores: np.ndarray, rule: Rule, evidence: np.ndarray | None = None) -> Decisions:
    """Run `apply_rule`."""
    class_features = np.zeros((*scores.shape, N_CLASS_FEATURES + 1))
    decisions = Decisions(
        class_features, np.zeros((len(scores), N_NOVELTY_FEATURES)), np.zeros(len(scores), SUMMARY)
    )
    apply_rule(
        rule, scores, *decisions, np.empty((len(scores), 0), EVIDENCE) if evidence is None else evidence
    )
    return decisions


class Scorer:
    """Gives verdicts by fixed vote settings and one rule, on a gallery that may change between calls.

    Both `one` and `many` take checked vectors of the gallery's dtype, and return a row of summary
    and a row of evidence for each. Threads may call them side by side.
    """

    def __init__(self, gallery: Gallery, voting: VoteSettings, rule: Rule) -> None:
        self.gallery, self.voting, self.rule = gallery, voting, rule
        self._depth, self._judge = voting.depth, direct_judge()

    def state(self) -> archive.State:
        """All but the examples."""
        return {
            "transform": self.gallery.transform.state(),
            "gallery": self.gallery.state(),
            "voting": list(self.voting),
            "rule": self.rule._asdict(),
        }

    @classmethod
    def from_state(cls, state: archive.State, examples: Examples, options: Options) -> "Scorer":
        width, metric, saved = examples.vectors.shape[1], options.fixed_metric, state["transform"]
        voting, rule = VoteSettings(*map(int, state["voting"])), Rule.from_state(state["rule"])
        if not (0 <= voting.vote < len(VOTES) and 1 <= voting.k <= MAX_K):
            raise ValueError("its vote is unknown")
        transform = (
            TunedTransform.from_state(saved, width)
            if metric is None
            else GivenTransform.from_state(saved, width, metric)
        )
        gallery = Gallery.from_state(state["gallery"], transform, examples, options.recall, options.store)
        return cls(gallery, voting, rule)

    def one(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gallery = self.gallery
        if gallery.is_local:
            transform = gallery.transform
            points = transform.project_one(vector)[None] if transform.can_refuse else NO_POINTS
            summary, evidence = np.zeros(1, SUMMARY), np.empty((1, self._depth), EVIDENCE)
            if not self._fill(vector, points, summary, evidence):
                return summary, transform.reported(evidence)
        return self._step_by_step(vector[None])

    def many(self, vectors: np.ndarray, distinct: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """With `distinct`, no two rows are known as the same class."""
        gallery, transform = self.gallery, self.gallery.transform
        if distinct or not gallery.is_local:
            return self._step_by_step(vectors, distinct)
        points = transform.project(vectors) if transform.can_refuse else NO_POINTS
        summary, evidence = np.zeros(len(vectors), SUMMARY), np.empty((len(vectors), self._depth), EVIDENCE)

        def work(start: int, stop: int) -> None:
            for first in range(start, stop, _ROWS_A_CALL):
                rows = slice(first, min(first + _ROWS_A_CALL, stop))
                self._fill(vectors[rows].ravel(), points[rows], summary[rows], evidence[rows])

        in_parallel(work, len(vectors), min(gallery.index.plan(self._depth).grain, _GRAIN))
        evidence = transform.reported(evidence)
        if len(rest := np.flatnonzero(summary["status"] == UNDECIDED)):
            summary[rest], evidence[rest] = self._step_by_step(vectors[rest])
        return summary, evidence

    def _fill(self, values: np.ndarray, points: np.ndarray, summary: np.ndarray, evidence: np.ndarray) -> int:
        """Judge vectors that are laid end to end. Return how many are left `UNDECIDED`."""
        gallery, depth = self.gallery, self._depth
        view = gallery.transform.view if not len(points) else None
        return self._judge(
            gallery.arrays.address,
            self.voting,
            self.rule,
            gallery.index.plan(depth).address,
            depth,
            view.address if view else 0,
            view.context if view else 0,
            values.view(_BYTE),
            FORM_OF[values.dtype],
            points,
            summary,
            evidence,
        )

    def _step_by_step(self, vectors: np.ndarray, distinct: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """`many`, where a search may have to be widened, or the points fetched."""
        rule, summary = self.rule, np.empty(len(vectors), SUMMARY)
        evidence = np.empty((len(vectors), self.voting.depth), EVIDENCE)
        step = max(len(vectors) if distinct else self.gallery.batch_neighbours // self.voting.depth, 1)
        for start in range(0, len(vectors), step):
            rows = slice(start, start + step)
            scored, slots = self._score(self.gallery.transform.project(vectors[rows]))
            summary[rows] = decide(scored.scores, rule, scored.evidence).summary
            while distinct and _withdraw_rival_claims(scored.scores, summary):
                summary[rows] = decide(scored.scores, rule, scored.evidence).summary
            compare_vectors(
                self.gallery, vectors[rows], slots, summary[rows], rule.ood_stretch, rule.ood_angle
            )
            evidence[rows] = scored.evidence
        return summary, self.gallery.transform.reported(evidence)

    def _score(self, points: np.ndarray, depth: int | None = None) -> tuple[Scored, np.ndarray]:
        gallery, voting, depth = self.gallery, self.voting, depth or self.voting.depth
        if not len(gallery):
            slots, distances = np.full((len(points), 1), NONE), np.zeros((len(points), 1), np.float32)
        else:
            slots, distances = neighbours(gallery, points, depth)
        scored = score(
            gallery, voting, self.rule.slope, Neighbourhood(points, slots, distances), with_evidence=True
        )
        if voting.vote != LOCAL and depth < min(len(gallery), _MOST_TIES):
            tied = np.flatnonzero(distances[:, depth - 1] == distances[:, voting.k - 1])
            for start in range(0, len(tied), 256):
                rows = tied[start : start + 256]
                scored.scores[rows], scored.evidence[rows] = self._score(points[rows], 8 * depth)[0]
        return scored, slots


def _withdraw_rival_claims(scores: np.ndarray, summary: np.ndarray) -> bool:
    """Where rows are known as one class, leave it to the least novel. Say whether any row lost one."""
    claims = np.flatnonzero(summary["status"] == KNOWN)
    claims = claims[np.argsort(summary["novelty"][claims], kind="stable")]
    losers = np.delete(claims, np.unique(summary["candidate"][claims], return_index=True)[1])
    rows, lost = np.nonzero(scores["code"][losers] == summary["candidate"][losers, None])
    scores["code"][losers[rows], lost] = NONE
    return len(losers) > 0
