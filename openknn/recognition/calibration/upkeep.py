"""When to tune and to calibrate. Counts decide, never the clock, so the same calls give the same model."""

import copy

import msgspec
import numpy as np

from openknn import archive
from openknn.recognition.calibration import holdout, tuning
from openknn.recognition.calibration.fitting import HeldOutScores, Rates, fit_rule, score_sample
from openknn.recognition.calibration.sample import Probes, Sample
from openknn.recognition.calibration.weighting import SUPPORT_ALONE, USUAL_NOVELTY
from openknn.recognition.options import Options
from openknn.recognition.points import changes
from openknn.recognition.points.examples import TAUGHT, Examples
from openknn.recognition.points.gallery import Gallery, new_gallery
from openknn.recognition.scoring.rule import Rule
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.scoring.vote import CLASS_SCORE

# A validation uses at most 2,000 points, so beyond that only new classes or a large batch could sway it.
_MILESTONES = (200, 2_000)
_SMALLEST_SAMPLE, _SAMPLE, _LARGEST_SAMPLE = 200, 1_000, 20_000
_LARGE = 500  # from this size on, a gallery can double before its rates move by half a point
_HIDDEN_SHARE = 0.5  # of the sample is also scored as strangers, unless the user set their rate

# What one call may spend, for each `_ROWS_A_CALL` rows that it brought: some tens of milliseconds each.
_SEARCH_WORK = 1.5e10  # stored values that queries pass over
_REBUILD_WORK = 8e6  # stored values taken into a new transform
_ROWS_A_CALL = 256
_POINT_OVERHEAD = 64  # what a point costs beside its values, in values
_QUERY_OVERHEAD = 3_000  # what a query costs beside its scan, in points


class _Counts(msgspec.Struct):
    due: int = 0  # the number of changes at which to calibrate
    changes_calibrated: int = 0
    size_calibrated: int = 0
    classes_calibrated: int = 0
    changes_tuned: int = 0
    classes_tuned: int = 0
    changes_at_drift: int = 0


class Upkeep:
    """Keeps a scorer's transform, vote settings and rule in step with its gallery.

    The methods that take a scorer return the one to use from then on. On a large gallery, a calibration is
    spread over several calls, so that none of them stalls. The model changes only a `copy`, so nothing here
    needs an undo step; in return, no attribute that `copy` shares may be changed in place.
    """

    def __init__(self, seed: int) -> None:
        self.sample, self.rates = Sample(seed), Rates()
        self.changes = 0  # how many points have ever come, gone or changed class
        self._counts = _Counts()
        self._spent = np.empty(0, np.int64)
        # The codes of the classes whose examples shaped the transform, and the rule.
        self._tuned_on = self._calibrated_on = frozenset[int]()
        self._parts: list[HeldOutScores] = []  # of the calibration under way
        self._bursts = holdout.Bursts()

    def copy(self) -> "Upkeep":
        twin = copy.copy(self)
        twin.sample, twin._counts = copy.copy(self.sample), copy.copy(self._counts)
        return twin

    def follow(self, change: changes.Change) -> None:
        self.sample.follow(change)
        match change:
            case changes.ClassesJoined(code, target):
                self._parts = []
                self._tuned_on |= {target} if code in self._tuned_on else set()
                self._calibrated_on |= {target} if code in self._calibrated_on else set()
            case changes.ClassesDropped():
                self._parts = []

    def is_due(self, count: int, size: int, n_classes: int) -> bool:
        """Whether to `catch_up`, after a call that made the latest `count` changes."""
        counts = self._counts
        was = counts.size_calibrated
        is_fresh = (
            self.changes < counts.due
            and 0.7 * was < size < (2 if was >= _LARGE else 1.5 if was > 64 else 1.2) * was
            and 0.8 * counts.classes_calibrated < n_classes < 1.25 * counts.classes_calibrated
            and (count == 1 or 10 * count < self.changes)
        )
        return not is_fresh and count > 0 and self.changes > counts.changes_calibrated

    def catch_up(self, scorer: Scorer, options: Options, count: int, n_classes: int) -> Scorer:
        """Tune or calibrate, as far as a call that made `count` changes can afford."""
        calls = -(-count // _ROWS_A_CALL)
        if self._is_tuning_due(count, n_classes) and _size(scorer.gallery) <= calls * _REBUILD_WORK:
            return self.tune(scorer, options)
        return self._go_on_calibrating(scorer, options, calls * _SEARCH_WORK)

    def tune(self, scorer: Scorer, options: Options) -> Scorer:
        """Choose the transform and the vote settings afresh, and calibrate them."""
        gallery = scorer.gallery
        if len(gallery):
            return self.take_up(scorer, options, tuning.choose(gallery, self.sample, options, thorough=False))
        self._counts = _Counts(changes_calibrated=self.changes, changes_tuned=self.changes)
        self.rates, self._spent, self._parts = Rates(), np.empty(0, np.int64), []
        self._tuned_on = self._calibrated_on = frozenset()
        return blank_scorer(np.ones((1, gallery.width), gallery.dtype), options)

    def take_up(self, scorer: Scorer, options: Options, choice: tuning.Choice) -> Scorer:
        """Go over to what tuning has chosen."""
        self._counts.changes_tuned, self._counts.classes_tuned = self.changes, scorer.gallery.n_classes
        self._tuned_on, self._spent = frozenset(choice.codes.tolist()), choice.spent
        gallery = scorer.gallery.under(choice.transform, options.recall)
        return self.calibrate(Scorer(gallery, choice.voting, scorer.rule), options)

    def calibrate(self, scorer: Scorer, options: Options) -> Scorer:
        """Calibrate from the start, and to the end."""
        self._parts = []
        return self._go_on_calibrating(scorer, options, np.inf)

    def without(self, scorer: Scorer, options: Options, codes: list[int]) -> Scorer:
        """Measure again all that was measured on some classes, whose examples have just been erased.

        Of very many classes few are in a sample, so on average this costs no more in a larger gallery.
        """
        if self._tuned_on.intersection(codes) or len(scorer.gallery) < _MILESTONES[-1]:
            return self.tune(scorer, options)
        self._parts = []
        return self.calibrate(scorer, options) if self._calibrated_on.intersection(codes) else scorer

    def after_joining(self, scorer: Scorer, options: Options, code: int) -> Scorer:
        """Two classes that were taken for each other's strangers are now one."""
        is_measured = code in self._calibrated_on or len(scorer.gallery) < _MILESTONES[-1]
        return self.calibrate(scorer, options) if is_measured else scorer

    def expect_news(self) -> None:
        """Note that the stream has changed, so that the milestones for tuning count from here."""
        counts = self._counts
        counts.changes_at_drift, counts.due = self.changes, min(counts.due, self.changes + _MILESTONES[0])

    def set_sample_aside(self, gallery: Gallery, options: Options, budget: int) -> None:
        """Keep what later calibrations need from a gallery that is about to be pruned to `budget` points."""
        self.sample.set_aside(gallery, _sample_size(options, min(max(2 * budget, _SMALLEST_SAMPLE), _SAMPLE)))

    def _is_tuning_due(self, count: int, n_classes: int) -> bool:
        counts, now = self._counts, self.changes
        growth = now / max(counts.changes_tuned, 1)
        has_news = n_classes >= 1.5 * counts.classes_tuned or 2 * count >= counts.changes_tuned
        has_passed_milestone = any(counts.changes_tuned < each <= now for each in _MILESTONES)
        since, tuned = (each - counts.changes_at_drift for each in (now, counts.changes_tuned))
        if counts.changes_at_drift and any(tuned < each <= since for each in _MILESTONES):
            return True
        return now < 16 or not counts.classes_tuned or (growth >= 1.5 and (has_news or has_passed_milestone))

    def _go_on_calibrating(self, scorer: Scorer, options: Options, work: float) -> Scorer:
        gallery, counts = scorer.gallery, self._counts
        probes = self._draw(gallery, options)
        total, done = len(probes.hosts), sum(len(part.codes) for part in self._parts)
        if not total:  # nothing to measure, so the rule stands
            self._parts = []
            return self._calibrated(scorer, scorer.rule)
        if not done:
            self._bursts = holdout.find_bursts(gallery, probes)
        n_hidden = total if options.false_accept else max(int(total * _HIDDEN_SHARE), _SAMPLE // 2)
        stop = int(min(done + max(work / (2 * _size(gallery, _QUERY_OVERHEAD)), 4), total))
        if stop > done:
            part, rest = probes.take(slice(done, stop)), max(n_hidden - done, 0)
            scores = score_sample(gallery, part, rest, scorer.voting, scorer.rule.slope, self._bursts)
            self._parts = [*self._parts, scores]
        if stop < total:
            counts.due = 0
            return scorer
        held_out, self._parts = HeldOutScores(*map(np.concatenate, zip(*self._parts, strict=True))), []
        rule, self.rates = fit_rule(held_out, gallery, scorer.voting, options)
        self._calibrated_on = frozenset(held_out.codes.tolist())
        if options.threshold is None and (probes.examples.origins != TAUGHT).any():
            # Self-labelled points give a working threshold, but no rates, nor the bounds of the world.
            rule = rule._replace(calibrated=False, ood_hyperplane=np.inf, ood_angle=np.inf)
            self.rates = Rates()
        return self._calibrated(scorer, rule)

    def _draw(self, gallery: Gallery, options: Options) -> Probes:
        """The calibration sample. Examples that the transform or metric was fitted to would flatter it."""
        count = _sample_size(options, _SAMPLE)
        has_seen = getattr(options.metric, "has_seen", None)
        probes = self.sample.draw(gallery, count * (6 if has_seen else 1))  # a learner leaves a sixth unseen
        if has_seen or len(self._spent):
            used = (
                has_seen(probes.examples.vectors) if has_seen else np.isin(probes.examples.ids, self._spent)
            )
            probes = probes.take(slice(count) if used.all() else np.flatnonzero(~used)[:count])
        return probes

    def _calibrated(self, scorer: Scorer, rule: Rule) -> Scorer:
        counts, gallery, now = self._counts, scorer.gallery, self.changes
        # Under a cap the gallery stops growing, but it keeps changing.
        wait = max(len(gallery), min(now, 10_000))
        counts.due, counts.changes_calibrated = now + (wait if len(gallery) >= _LARGE else wait // 2), now
        if counts.changes_at_drift:  # the gallery is young again, and changes as fast as a young one
            counts.due = min(counts.due, now + max(now - counts.changes_at_drift, _MILESTONES[0]))
        counts.size_calibrated, counts.classes_calibrated = len(gallery), gallery.n_classes
        return Scorer(gallery, scorer.voting, rule)

    def state(self) -> archive.State:
        """All but the sample, whose reserve is no fitted thing."""
        return {
            "changes": self.changes,
            "counts": msgspec.to_builtins(self._counts),
            "rates": msgspec.to_builtins(self.rates),
            "tuned_on": sorted(self._tuned_on),
            "calibrated_on": sorted(self._calibrated_on),
            "spent": self._spent,
            "parts": [part._asdict() for part in self._parts],
            "bursts": list(map(int, self._bursts)),
        }

    @classmethod
    def from_state(cls, state: archive.State, sample: Sample) -> "Upkeep":
        upkeep = cls(0)
        upkeep.sample, upkeep.changes = sample, int(state["changes"])
        upkeep._counts = msgspec.convert(state["counts"], _Counts)
        upkeep.rates = msgspec.convert(state["rates"], Rates)
        upkeep._tuned_on = msgspec.convert(state["tuned_on"], frozenset[int])
        upkeep._calibrated_on = msgspec.convert(state["calibrated_on"], frozenset[int])
        upkeep._spent = archive.checked(state["spent"], "i8", None)
        upkeep._bursts = holdout.Bursts(*(max(int(value), 0) for value in state["bursts"]))
        for part in state["parts"]:
            known, hidden = (
                archive.checked(part[name], CLASS_SCORE, None, None) for name in ("known", "hidden")
            )
            codes, angles = archive.checked(part["codes"], "i4", len(known)), part["angles"]
            upkeep._parts.append(
                HeldOutScores(codes, known, hidden, archive.checked(angles, "f8", len(hidden)))
            )
        return upkeep


def blank_scorer(vectors: np.ndarray, options: Options) -> Scorer:
    """A scorer that knows nothing, for vectors like these."""
    examples = Examples.of(np.arange(len(vectors)), vectors)
    gallery = new_gallery(
        tuning.usual_transform(examples, options), examples.take(slice(0)), options.recall, options.store
    )
    rule = Rule(SUPPORT_ALONE, USUAL_NOVELTY, np.empty(0), threshold=-np.inf)
    return Scorer(gallery, tuning.usual_voting(options), rule)


def unfitted_scorer(examples: Examples, options: Options) -> Scorer:
    """A scorer that holds these examples, and serves until `Upkeep.tune` has chosen for them."""
    vectors = examples.vectors
    blank = blank_scorer(
        vectors[:64] if len(vectors) else np.ones((1, vectors.shape[1]), vectors.dtype), options
    )
    return Scorer(
        new_gallery(blank.gallery.transform, examples, options.recall, options.store),
        blank.voting,
        blank.rule,
    )


def _sample_size(options: Options, least: int) -> int:
    rate = options.false_reject or options.false_accept or 1
    return int(np.clip(10 / rate, least, _LARGEST_SAMPLE))


def _size(gallery: Gallery, extra_points: int = 0) -> int:
    return max(len(gallery) + extra_points, 1) * (gallery.width + _POINT_OVERHEAD)
