"""Prune on request, and measure what that did to the verdicts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from openknn.errors import InputError
from openknn.labels import Label
from openknn.recognition.calibration.fitting import score_sample
from openknn.recognition.calibration.sample import Probes
from openknn.recognition.calibration.upkeep import Upkeep
from openknn.recognition.model import Model
from openknn.recognition.points.changes import Merged
from openknn.recognition.pruning import classic
from openknn.recognition.pruning.merging import Cut, cuts_down_to
from openknn.recognition.pruning.rehearsal import BLOCK, harmless_share
from openknn.recognition.scoring.scorer import Scorer, decide
from openknn.recognition.verdict import KNOWN, NONE
from openknn.settings import as_choice, as_number

_DROPPING_RULES = {"hart": classic.condense, "wilson": classic.edit}
RULES = ("merge", *_DROPPING_RULES)

_PROBES = 3_000


class Scores(msgspec.Struct, frozen=True):
    """A model's size, and how it does on held-out examples. None where they cannot tell.

    Attributes
    ----------
    points : int
    accuracy : float or None
        The share whose best class is their own.
    false_reject : float or None
        The share that are not called known.
    false_accept : float or None
        The share that are called known while their class is hidden.
    """

    points: int
    accuracy: float | None = None
    false_reject: float | None = None
    false_accept: float | None = None


class Pruning(msgspec.Struct, frozen=True):
    """What `Recognizer.prune` did.

    Attributes
    ----------
    rule : str
    before, after : Scores
    changed : float
        The share of held-out examples whose label changed, or came or went.
    held_out : int
        How many examples that was measured on.
    removed : list of int
        The ids that are no longer stored. Those in the reserve are still held, and `remove` takes them.
    losses : list of (label, int)
        How many points each class lost, most first.
    """

    rule: str
    before: Scores
    after: Scores
    changed: float
    held_out: int
    removed: list[int]
    losses: list[tuple[Label, int]]

    def __repr__(self) -> str:
        sizes = f"{self.before.points:,} -> {self.after.points:,} points"
        return f"Pruning({sizes}, {self.changed:.1%} of {self.held_out:,} held-out verdicts changed)"


class _Outcome(NamedTuple):
    """A model, and the class as which it knows each probe (or NONE): held out, then with its class hidden."""

    scorer: Scorer
    upkeep: Upkeep
    answers: np.ndarray
    scores: Scores

    @classmethod
    def measured(cls, scorer: Scorer, upkeep: Upkeep, probes: Probes) -> "_Outcome":
        gallery, rule, count = scorer.gallery, scorer.rule, len(probes.hosts)
        if not count:
            return cls(scorer, upkeep, np.empty((2, 0), int), Scores(int(gallery.sizes.sum())))
        held_out = score_sample(scorer, probes, slice(0, count), count, upkeep.found.came_sorted)
        summaries = np.stack([decide(scores, rule).summary for scores in (held_out.known, held_out.hidden)])
        answers = np.where(summaries["status"] == KNOWN, summaries["candidate"], NONE)
        scores = Scores(
            int(gallery.sizes.sum()),
            float(np.mean(summaries["candidate"][0] == probes.examples.codes)),
            float(np.mean(answers[0] == NONE)),
            float(np.mean(answers[1] != NONE)) if gallery.n_classes > 1 else None,
        )
        return cls(scorer, upkeep, answers, scores)


class _Draft:
    """A copy of a model that is being cut, with the probes that will judge it."""

    def __init__(self, model: Model, probes: Probes, budget: int) -> None:
        self.model, self._probes = model.draft(), probes
        self.model.upkeep.set_sample_aside(self.model.gallery, model.options, budget)

    def cut(self, cut: Cut) -> "_Draft":
        self._probes = self._probes.rehosted(Merged(cut.ids, cut.hosts))
        self.model.cut(cut)
        return self

    def finished(self) -> _Outcome:
        self.model.refit(Upkeep.calibrate)
        return _Outcome.measured(self.model.scorer, self.model.upkeep, self._probes)


def prune(model: Model, keep: Any, rule: Any) -> Pruning:
    rule, budget = _checked_rule(rule, keep), _budget(keep, model)
    if not model.size:
        return Pruning(rule, Scores(0), Scores(0), 0.0, 0, [], [])
    gallery = model.gallery
    if keep is None and rule not in _DROPPING_RULES:
        budget = int(harmless_share(model) * model.size)
    probes = model.upkeep.sample.draw(gallery, _PROBES)
    after = before = _Outcome.measured(model.scorer, model.upkeep, probes)
    if rule in _DROPPING_RULES:
        cut = Cut.dropping(gallery, _DROPPING_RULES[rule](gallery))
        after = _Draft(model, probes, model.size).cut(cut).finished()
    elif budget < model.size:
        draft = _Draft(model, probes, budget)
        for cut in cuts_down_to(draft.model.gallery, draft.model.upkeep.sample.ids, budget, BLOCK):
            draft.cut(cut)
        after = draft.finished()
    model.adopt(after.scorer)
    model.assign(upkeep=after.upkeep)
    model.tidy_records()
    return _report(rule, before, after, model.codebook.labels)


def _report(rule: str, before: _Outcome, after: _Outcome, labels: Sequence[Any]) -> Pruning:
    gallery, differs = before.scorer.gallery, before.answers[0] != after.answers[0]
    is_gone = after.scorer.gallery.index.slots_of(gallery.column("ids")) < 0
    losses = Counter(gallery.column("codes")[is_gone].tolist()).most_common()
    return Pruning(
        rule,
        before.scores,
        after.scores,
        float(differs.sum() / max(len(differs), 1)),
        len(differs),
        sorted(gallery.column("ids")[is_gone].tolist()),
        [(labels[code], count) for code, count in losses],
    )


def _checked_rule(rule: Any, keep: Any) -> str:
    if (rule := as_choice(rule, "rule", RULES)) in _DROPPING_RULES and keep is not None:
        raise InputError(f"rule {rule!r} decides for itself how many points stay; leave out `keep`")
    return rule


def _budget(keep: Any, model: Model) -> int:
    def fits(keep: Any) -> bool:
        return 0 < keep <= 1 or (1 < keep < 2**63 and keep == int(keep))

    keep = (
        1
        if keep is None
        else as_number(keep, "keep", fits, "a share up to 1, such as 0.1, or a number of points")
    )
    return int(keep if keep > 1 else keep * model.size + 1e-9)
