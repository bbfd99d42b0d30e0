"""The way from a vector to a verdict: view, neighbours, cases, judgement."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from openknn import archive
from openknn.jit import direct
from openknn.recognition.gallery import Arrays, Gallery
from openknn.recognition.judge import DIRECTION_NEIGHBOURS, N_SIGNS, N_TRAITS, Rule, judge, judge_direction
from openknn.recognition.options import MAX_K, VOTES, Options
from openknn.recognition.verdict import EVIDENCE, KNOWN, NONE, NOVEL, SUMMARY
from openknn.recognition.view import GivenView, TunedView
from openknn.recognition.vote import CASE, LOCAL, Ballot, make_cases
from openknn.search.parallel import in_parallel

_ALL_REMAIN = np.empty((0, 0), np.float32)
_MOST_TIES = 4_096


class Hearing(NamedTuple):
    """The cases for a batch of queries, ready for any rule to judge."""

    cases: np.ndarray
    evidence: np.ndarray


class Ruling(NamedTuple):
    """What `judge` makes of a hearing."""

    summary: np.ndarray
    traits: np.ndarray
    signs: np.ndarray


def hear(
    gallery: Gallery,
    ballot: Ballot,
    slope: float,
    points: np.ndarray,
    slots: np.ndarray,
    distances: np.ndarray,
    remains: np.ndarray = _ALL_REMAIN,
    with_evidence: bool = False,
) -> Hearing:
    """Run `make_cases` on all cores."""
    cases = np.zeros((len(points), ballot.n_cases), CASE)
    evidence = np.empty((len(points), ballot.depth * with_evidence), EVIDENCE)
    arrays, slots = gallery.excerpt(slots)
    by_query = (points, slots, distances, remains, cases, evidence)

    def work(start: int, stop: int) -> None:
        make_cases(arrays, ballot, slope, *(array[start:stop] for array in by_query))

    in_parallel(work, len(points), grain=200)
    return Hearing(cases, evidence)


def rule_on(hearing: Hearing, rule: Rule) -> Ruling:
    ruling = _blank_ruling(*hearing.cases.shape)
    judge(rule, hearing.cases, ruling.traits, ruling.signs, ruling.summary, hearing.evidence)
    return ruling


def check_direction(
    gallery: Gallery, vectors: np.ndarray, slots: np.ndarray, limit: float, summary: np.ndarray
) -> np.ndarray:
    """Run `judge_direction`, and return its angles."""
    needed = np.where(summary["status"][:, None] == NOVEL, slots[:, :DIRECTION_NEIGHBOURS], NONE)
    (stored, slots), angles = gallery.vectors_in(needed), np.zeros(len(vectors))
    judge_direction(stored, vectors, slots, limit, summary, angles)
    return angles


def _blank_ruling(n_queries: int, n_cases: int) -> Ruling:
    traits = np.zeros((n_queries, n_cases, N_TRAITS + 1))
    return Ruling(np.zeros(n_queries, SUMMARY), traits, np.zeros((n_queries, N_SIGNS)))


@functools.cache
def _direct_kernels() -> tuple[Callable, Callable]:
    """`make_cases` and `judge` without numba's dispatch, which would take longer than they do."""
    floats, slots, cases, evidence = (np.empty((0, 0), dtype) for dtype in ("f4", "i8", CASE, EVIDENCE))
    rule, (summary, traits, signs) = Rule(np.empty(0), np.empty(0), np.empty(0)), _blank_ruling(0, 0)
    return (
        direct(make_cases, Arrays.empty(), Ballot(), 0.0, floats, slots, floats, floats, cases, evidence),
        direct(judge, rule, cases, traits, signs, summary, evidence),
    )


class Decider:
    """Gives verdicts by one ballot and one rule, on a gallery that may change between calls.

    Both `one` and `many` take checked vectors of the gallery's dtype, and return a row of summary
    and a row of evidence for each. `one` reuses its working memory, so calls must not overlap.
    """

    def __init__(self, gallery: Gallery, ballot: Ballot, rule: Rule) -> None:
        self.gallery, self.ballot, self.rule = gallery, ballot, rule
        self._slots = np.empty((1, ballot.depth), np.int64)
        self._distances = np.empty((1, ballot.depth), np.float32)
        self._found = self._slots[0], self._distances[0]
        self._cases = np.zeros((1, ballot.n_cases), CASE)
        _, self._traits, self._signs = _blank_ruling(1, ballot.n_cases)
        self._angle = np.empty(1)
        self._make_cases, self._judge = _direct_kernels()

    def state(self) -> archive.State:
        gallery = self.gallery
        return {
            "width": gallery.width,
            "view": gallery.view.state(),
            "gallery": gallery.state(),
            "ballot": list(self.ballot),
            "rule": self.rule._asdict(),
        }

    @classmethod
    def from_state(cls, state: archive.State, options: Options, n_codes: int) -> "Decider":
        width, metric, ballot = state["width"], options.fixed_metric, Ballot(*map(int, state["ballot"]))
        vectors = state["gallery"]["examples"]["vectors"]
        archive.checked(vectors, vectors.dtype, None, width)
        if not (0 <= ballot.vote < len(VOTES) and 1 <= ballot.k <= MAX_K):
            raise ValueError("its vote is unknown")
        saved = state["view"]
        view = (
            TunedView.from_state(saved, width)
            if metric is None
            else GivenView.from_state(saved, width, metric)
        )
        gallery = Gallery.from_state(state["gallery"], view, n_codes, options.recall, options.store)
        return cls(gallery, ballot, Rule.from_state(state["rule"]))

    def one(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gallery, ballot, rule, slots = self.gallery, self.ballot, self.rule, self._slots
        if not gallery.is_local:
            return self.many(vector[None])
        point, (found, distances) = gallery.view.project_one(vector), self._found
        count = gallery.index.nearest(point, found, distances)
        if count < len(found):
            found[count:] = NONE
        elif ballot.vote != LOCAL and distances[-1] == distances[ballot.k - 1]:
            return self.many(vector[None])
        summary, evidence, cases = np.zeros(1, SUMMARY), np.empty(slots.shape, EVIDENCE), self._cases
        self._make_cases(
            gallery.arrays,
            ballot,
            rule.slope,
            point[None],
            slots,
            self._distances,
            _ALL_REMAIN,
            cases,
            evidence,
        )
        if self._judge(rule, cases, self._traits, self._signs, summary, evidence):
            judge_direction(
                gallery.vectors_in(slots)[0], vector[None], slots, rule.ood_angle, summary, self._angle
            )
        return summary, gallery.view.reported(evidence)

    def many(self, vectors: np.ndarray, distinct: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """With `distinct`, no two rows are known as the same class."""
        summary, evidence = (
            np.empty(len(vectors), SUMMARY),
            np.empty((len(vectors), self.ballot.depth), EVIDENCE),
        )
        step = max(len(vectors) if distinct else self.gallery.batch_neighbours // self.ballot.depth, 1)
        for start in range(0, len(vectors), step):
            rows = slice(start, start + step)
            hearing, slots = self._hear(self.gallery.view.project(vectors[rows]))
            summary[rows] = rule_on(hearing, self.rule).summary
            while distinct and _withdraw_rival_claims(hearing.cases, summary):
                summary[rows] = rule_on(hearing, self.rule).summary
            check_direction(self.gallery, vectors[rows], slots, self.rule.ood_angle, summary[rows])
            evidence[rows] = hearing.evidence
        return summary, self.gallery.view.reported(evidence)

    def _hear(self, points: np.ndarray, depth: int | None = None) -> tuple[Hearing, np.ndarray]:
        gallery, ballot, depth = self.gallery, self.ballot, depth or self.ballot.depth
        if not len(gallery):
            slots, distances = np.full((len(points), 1), NONE), np.zeros((len(points), 1), np.float32)
        else:
            slots, distances = gallery.index.nearest_many(points, depth)
        hearing = hear(gallery, ballot, self.rule.slope, points, slots, distances, with_evidence=True)
        if ballot.vote != LOCAL and depth < min(len(gallery), _MOST_TIES):
            tied = np.flatnonzero(distances[:, -1] == distances[:, ballot.k - 1])
            for start in range(0, len(tied), 256):
                rows = tied[start : start + 256]
                hearing.cases[rows], hearing.evidence[rows] = self._hear(points[rows], 8 * depth)[0]
        return hearing, slots


def _withdraw_rival_claims(cases: np.ndarray, summary: np.ndarray) -> bool:
    """Where rows are known as one class, leave it to the least novel. Say whether any row lost one."""
    claims = np.flatnonzero(summary["status"] == KNOWN)
    claims = claims[np.argsort(summary["novelty"][claims], kind="stable")]
    losers = np.delete(claims, np.unique(summary["candidate"][claims], return_index=True)[1])
    rows, lost = np.nonzero(cases["code"][losers] == summary["candidate"][losers, None])
    cases["code"][losers[rows], lost] = NONE
    return len(losers) > 0
