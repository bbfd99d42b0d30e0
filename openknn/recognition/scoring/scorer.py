"""The way from a vector to a verdict: transform, neighbours, class scores, rule."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from openknn import archive
from openknn.jit import direct
from openknn.recognition.options import MAX_K, VOTES, Options
from openknn.recognition.points.examples import Examples
from openknn.recognition.points.gallery import Arrays, Gallery
from openknn.recognition.points.neighbours import neighbours
from openknn.recognition.scoring.ood import compare_vectors, direct_flag_foreign
from openknn.recognition.scoring.rule import N_CLASS_FEATURES, N_NOVELTY_FEATURES, Rule, apply_rule
from openknn.recognition.scoring.transform import GivenTransform, TunedTransform
from openknn.recognition.scoring.vote import CLASS_SCORE, LOCAL, VoteSettings, score_classes
from openknn.recognition.verdict import EVIDENCE, KNOWN, NONE, SUMMARY
from openknn.search.parallel import in_parallel

_MOST_TIES = 4_096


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
        score_classes(arrays, voting, slope, *(array[start:stop] for array in by_query))

    in_parallel(work, len(scores), grain=200)
    return Scored(scores, evidence)


def decide(scores: np.ndarray, rule: Rule, evidence: np.ndarray | None = None) -> Decisions:
    """Run `apply_rule`."""
    decisions = _blank_decisions(*scores.shape)
    apply_rule(
        rule, scores, *decisions, np.empty((len(scores), 0), EVIDENCE) if evidence is None else evidence
    )
    return decisions


def _blank_decisions(n_queries: int, n_candidates: int) -> Decisions:
    class_features = np.zeros((n_queries, n_candidates, N_CLASS_FEATURES + 1))
    return Decisions(class_features, np.zeros((n_queries, N_NOVELTY_FEATURES)), np.zeros(n_queries, SUMMARY))


@functools.cache
def _direct_kernels() -> tuple[Callable, Callable]:
    """`score_classes` and `apply_rule` without numba's dispatch, which would take longer than they do."""
    floats, slots, scores, evidence = (np.empty((0, 0), kind) for kind in ("f4", "i8", CLASS_SCORE, EVIDENCE))
    near, rule = Neighbourhood(floats, slots, floats), Rule(np.empty(0), np.empty(0), np.empty(0))
    return (
        direct(score_classes, Arrays.empty(), VoteSettings(), 0.0, *near, scores, evidence),
        direct(apply_rule, rule, scores, *_blank_decisions(0, 0), evidence),
    )


class Scorer:
    """Gives verdicts by fixed vote settings and one rule, on a gallery that may change between calls.

    Both `one` and `many` take checked vectors of the gallery's dtype, and return a row of summary
    and a row of evidence for each. `one` reuses its working memory, so calls must not overlap.
    """

    def __init__(self, gallery: Gallery, voting: VoteSettings, rule: Rule) -> None:
        self.gallery, self.voting, self.rule = gallery, voting, rule
        self._slots = np.empty((1, voting.depth), np.int64)
        distances = np.empty((1, voting.depth), np.float32)
        self._found = self._slots[0], distances[0]
        self._near = Neighbourhood(distances, self._slots, distances)[1:]
        self._scores = np.zeros((1, voting.n_candidates), CLASS_SCORE)
        self._class_features, self._novelty_features, _ = _blank_decisions(1, voting.n_candidates)
        self._measures = np.empty((2, 1))
        self._score_classes, self._apply_rule = _direct_kernels()
        self._flag_foreign = direct_flag_foreign(gallery.dtype)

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
        gallery, voting, rule, slots = self.gallery, self.voting, self.rule, self._slots
        if not gallery.is_local:
            return self.many(vector[None])
        point, (found, distances) = gallery.transform.project_one(vector), self._found
        count = gallery.index.nearest(point, found, distances)
        if count < len(found):
            found[count:] = NONE
        elif (voting.vote != LOCAL and distances[-1] == distances[voting.k - 1]) or (
            gallery.n_denials and gallery.arrays.codes[found].min() < 0
        ):
            return self.many(vector[None])
        summary, evidence, scores = np.zeros(1, SUMMARY), np.empty(slots.shape, EVIDENCE), self._scores
        self._score_classes(gallery.arrays, voting, rule.slope, point[None], *self._near, scores, evidence)
        self._apply_rule(rule, scores, self._class_features, self._novelty_features, summary, evidence)
        stored = gallery.index.columns["vectors"]
        self._flag_foreign(
            stored, vector[None], slots, rule.ood_stretch, rule.ood_angle, summary, self._measures
        )
        return summary, gallery.transform.reported(evidence)

    def many(self, vectors: np.ndarray, distinct: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """With `distinct`, no two rows are known as the same class."""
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
