"""When to tune and to calibrate. Counts decide, never the clock, so the same calls give the same model."""

import msgspec
import numpy as np

from openknn import archive
from openknn.recognition.calibration import holdout, tuning
from openknn.recognition.calibration.fitting import HeldOutScores, Rates, fit_rule, score_sample
from openknn.recognition.calibration.sample import Probes, Sample
from openknn.recognition.calibration.tuning import Tuning
from openknn.recognition.calibration.weighting import SUPPORT_ALONE, USUAL_NOVELTY
from openknn.recognition.options import Options
from openknn.recognition.points.gallery import INFERRED, Examples, Gallery, new_gallery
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
    changes: int = 0  # ever made to the gallery
    due: int = 0  # the number of changes at which to calibrate
    size_calibrated: int = 0
    classes_calibrated: int = 0
    changes_tuned: int = 0
    classes_tuned: int = 0
    changes_at_drift: int = 0


class Upkeep:
    """Keeps a scorer's transform, vote settings and rule in step with its gallery.

    Each method returns the scorer to use from then on. On a large gallery, a
    calibration is spread over several calls, so that none of them stalls.
    """

    def __init__(self, options: Options) -> None:
        self.options, self.sample, self.rates = options, Sample(options.seed), Rates()
        self._counts = _Counts()
        self._spent = np.empty(0, np.int64)
        self.tuned_on: set[int] = set()  # the codes of the classes that shaped the transform
        self._parts: list[HeldOutScores] = []  # of the calibration under way
        self._bursts = holdout.Bursts()

    @property
    def changes(self) -> int:
        """How many points have ever come, gone or changed class."""
        return self._counts.changes

    def with_options(self, options: Options) -> "Upkeep":
        """A copy that works under other options."""
        return Upkeep.from_state(self.state(), options)

    def after(self, scorer: Scorer, changes: int, n_classes: int) -> Scorer:
        """Note that one call has added, removed or relabelled some points, and do what is due."""
        counts = self._counts
        counts.changes += changes
        size, was = len(scorer.gallery), counts.size_calibrated
        if (
            counts.changes < counts.due
            and 0.7 * was < size < (2 if was >= _LARGE else 1.5 if was > 64 else 1.2) * was
            and 0.8 * counts.classes_calibrated < n_classes < 1.25 * counts.classes_calibrated
            and (changes == 1 or 10 * changes < counts.changes)
        ):
            return scorer
        calls = -(-changes // _ROWS_A_CALL)
        if self._is_tuning_due(changes, n_classes) and _size(scorer.gallery) <= calls * _REBUILD_WORK:
            return self.tune(scorer)[0]
        return self._go_on_calibrating(scorer, calls * _SEARCH_WORK)

    def tune(self, scorer: Scorer, thorough: bool = False) -> tuple[Scorer, Tuning | None]:
        """Choose the transform and the vote settings afresh, and calibrate them."""
        gallery = scorer.gallery
        self._counts.changes_tuned, self._counts.classes_tuned = self._counts.changes, gallery.n_classes
        if not len(gallery):
            self.rates, self._spent, self._parts = Rates(), np.empty(0, np.int64), []
            return blank_scorer(np.ones((1, gallery.width), gallery.dtype), self.options), None
        choice = tuning.choose(gallery, self.sample, self.options, thorough)
        if choice is None:
            return self.calibrate(scorer), None
        self.tuned_on = set(choice.codes.tolist())
        self._spent, gallery = choice.spent, gallery.under(choice.transform)
        return self.calibrate(Scorer(gallery, choice.voting, scorer.rule)), choice.report

    def calibrate(self, scorer: Scorer) -> Scorer:
        """Calibrate from the start, and to the end."""
        self._parts = []
        return self._go_on_calibrating(scorer, np.inf)

    def without(self, scorer: Scorer, codes: list[int]) -> Scorer:
        """Measure again all that was measured on some classes, which have just left the gallery."""
        self.sample.discard("codes", codes)
        if self.tuned_on.intersection(codes) or len(scorer.gallery) < _MILESTONES[-1]:
            return self.tune(scorer)[0]
        return self.calibrate(scorer)

    def expect_news(self) -> None:
        """Note that the stream has changed, so that the milestones for tuning count from here."""
        counts = self._counts
        counts.changes_at_drift, counts.due = counts.changes, min(counts.due, counts.changes + _MILESTONES[0])

    def set_sample_aside(self, gallery: Gallery, budget: int) -> None:
        """Keep what later calibrations need from a gallery that is about to be pruned to `budget` points."""
        self.sample.set_aside(gallery, self._sample_size(min(max(2 * budget, _SMALLEST_SAMPLE), _SAMPLE)))

    def _is_tuning_due(self, changes: int, n_classes: int) -> bool:
        counts = self._counts
        growth = counts.changes / max(counts.changes_tuned, 1)
        has_news = n_classes >= 1.5 * counts.classes_tuned or 2 * changes >= counts.changes_tuned
        has_passed_milestone = any(counts.changes_tuned < each <= counts.changes for each in _MILESTONES)
        since, tuned = (each - counts.changes_at_drift for each in (counts.changes, counts.changes_tuned))
        if counts.changes_at_drift and any(tuned < each <= since for each in _MILESTONES):
            return True
        return counts.changes < 16 or (growth >= 1.5 and (has_news or has_passed_milestone))

    def _go_on_calibrating(self, scorer: Scorer, work: float) -> Scorer:
        gallery, options, counts = scorer.gallery, self.options, self._counts
        probes = self._draw(gallery)
        total, done = len(probes.hosts), sum(len(held_out.codes) for held_out in self._parts)
        if not total:  # nothing to measure, so the rule stands
            self._parts = []
            return self._calibrated(scorer, scorer.rule)
        if not done:
            self._bursts = holdout.find_bursts(gallery, probes)
        n_hidden = total if options.false_accept else max(int(total * _HIDDEN_SHARE), _SAMPLE // 2)
        stop = int(min(done + max(work / (2 * _size(gallery, _QUERY_OVERHEAD)), 4), total))
        if stop > done:
            part, rest = probes.take(slice(done, stop)), max(n_hidden - done, 0)
            self._parts.append(
                score_sample(gallery, part, rest, scorer.voting, scorer.rule.slope, self._bursts)
            )
        if stop < total:
            counts.due = 0
            return scorer
        held_out, self._parts = HeldOutScores(*map(np.concatenate, zip(*self._parts, strict=True))), []
        rule, self.rates = fit_rule(held_out, gallery, scorer.voting, options)
        if options.threshold is None and (probes.examples.origins == INFERRED).any():
            # Self-labelled points give a working threshold, but no rates, nor the bounds of the world.
            rule, self.rates = (
                rule._replace(calibrated=False, ood_hyperplane=np.inf, ood_angle=np.inf),
                Rates(),
            )
        return self._calibrated(scorer, rule)

    def _draw(self, gallery: Gallery) -> Probes:
        """The calibration sample. Examples that the transform or metric was fitted to would flatter it."""
        count = self._sample_size(_SAMPLE)
        has_seen = getattr(self.options.metric, "has_seen", None)
        probes = self.sample.draw(gallery, count * (6 if has_seen else 1))  # a learner leaves a sixth unseen
        if has_seen or len(self._spent):
            used = (
                has_seen(probes.examples.vectors) if has_seen else np.isin(probes.examples.ids, self._spent)
            )
            probes = probes.take(slice(count) if used.all() else np.flatnonzero(~used)[:count])
        return probes

    def _sample_size(self, least: int) -> int:
        rate = self.options.false_reject or self.options.false_accept or 1
        return int(np.clip(10 / rate, least, _LARGEST_SAMPLE))

    def _calibrated(self, scorer: Scorer, rule: Rule) -> Scorer:
        counts, gallery = self._counts, scorer.gallery
        # Under a cap the gallery stops growing, but it keeps changing.
        wait = max(len(gallery), min(counts.changes, 10_000))
        counts.due = counts.changes + (wait if len(gallery) >= _LARGE else wait // 2)
        if counts.changes_at_drift:  # the gallery is young again, and changes as fast as a young one
            age = max(counts.changes - counts.changes_at_drift, _MILESTONES[0])
            counts.due = min(counts.due, counts.changes + age)
        counts.size_calibrated, counts.classes_calibrated = len(gallery), gallery.n_classes
        return Scorer(gallery, scorer.voting, rule)

    def state(self) -> archive.State:
        return {
            "counts": msgspec.to_builtins(self._counts),
            "rates": msgspec.to_builtins(self.rates),
            "sample": self.sample.state(),
            "tuned_on": sorted(self.tuned_on),
            "spent": self._spent,
            "trials": [held_out._asdict() for held_out in self._parts],
            "bursts": list(map(int, self._bursts)),
        }

    @classmethod
    def from_state(cls, state: archive.State, options: Options) -> "Upkeep":
        upkeep = cls(options)
        upkeep._counts, upkeep.rates = (
            msgspec.convert(state["counts"], _Counts),
            msgspec.convert(state["rates"], Rates),
        )
        upkeep.sample.restore(state["sample"])
        upkeep.tuned_on = msgspec.convert(state["tuned_on"], set[int])
        upkeep._spent = archive.checked(state["spent"], "i8", None)
        upkeep._bursts = holdout.Bursts(*(max(int(value), 0) for value in state["bursts"]))
        for held_out in state["trials"]:
            known, hidden = (
                archive.checked(held_out[name], CLASS_SCORE, None, None) for name in ("known", "hidden")
            )
            codes, angles = archive.checked(held_out["codes"], "i4", len(known)), held_out["angles"]
            upkeep._parts.append(
                HeldOutScores(codes, known, hidden, archive.checked(angles, "f8", len(hidden)))
            )
        return upkeep


def blank_scorer(vectors: np.ndarray, options: Options) -> Scorer:
    """A scorer that knows nothing, for vectors like these."""
    examples = Examples.taught(np.arange(len(vectors)), vectors, 0, 1)
    gallery = new_gallery(
        tuning.usual_transform(examples, options), examples.take(slice(0)), options.recall, options.store
    )
    rule = Rule(SUPPORT_ALONE, USUAL_NOVELTY, np.empty(0), threshold=-np.inf)
    return Scorer(gallery, tuning.usual_voting(options), rule)


def _size(gallery: Gallery, extra_points: int = 0) -> int:
    return max(len(gallery) + extra_points, 1) * (gallery.width + _POINT_OVERHEAD)
