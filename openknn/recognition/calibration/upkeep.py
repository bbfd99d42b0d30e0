"""Keep the transform, the vote settings and the rule in step with the examples."""

import copy
import math

import msgspec
import numpy as np

from openknn import archive
from openknn.recognition.calibration import folds, forecast, prequential, thresholds, tuning
from openknn.recognition.calibration.fitting import HeldOut, fit_rule, score_sample
from openknn.recognition.calibration.forecast import Forecast, Measurements
from openknn.recognition.calibration.prequential import Tally
from openknn.recognition.calibration.sample import Probes, Sample
from openknn.recognition.calibration.schedule import MILESTONES, Schedule, Stage
from openknn.recognition.calibration.thresholds import Rates
from openknn.recognition.calibration.weighting import SUPPORT_ALONE, USUAL_NOVELTY
from openknn.recognition.options import Options
from openknn.recognition.points import changes
from openknn.recognition.points.examples import TAUGHT, Examples
from openknn.recognition.points.gallery import Gallery, new_gallery
from openknn.recognition.scoring.rule import Rule
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.verdict import KNOWN, NONE

_SMALLEST_SAMPLE, _SAMPLE, _LARGEST_SAMPLE = 200, 1_000, 20_000
_HIDDEN_SHARE = 0.5  # of the sample is also scored as strangers, unless the user set their rate
_EMBEDDING_WIDTH, _SAME_LENGTH = 128, 1e-3
_FEWEST_NORMAL_ROWS = 20  # of a table, which then show where one in twenty lies
_NEARLY_ALL = 0.95
_MOST_SELF_REJECTED = 0.2
_OTHER_KIND = 2  # times the usual distance between examples, or one over that

# What one call may spend, for each `_ROWS_A_CALL` rows that it brought: some tens of milliseconds each.
_SEARCH_WORK = 1.5e10  # stored values that queries pass over
_REBUILD_WORK = 8e6  # stored values taken into a new transform
_ROWS_A_CALL = 256
_POINT_OVERHEAD = 64  # what a point costs beside its values, in values
_QUERY_OVERHEAD = 3_000  # what a query costs beside its scan, in points


class _Findings(msgspec.Struct):
    """What has been measured, apart from arrays."""

    rates: Rates = Rates()
    chances: tuple[float, float] = (0.0, 0.0)  # of the two errors, by the uncorrected forecast
    rejects: Tally = Tally()
    accepts: Tally = Tally()
    came_sorted: bool = False
    is_self_labelled: bool = False
    extent: float = 0.0  # of the examples at the latest tuning; see `_extent`
    # The codes of the classes whose examples shaped the transform, and the rule.
    tuned_on: frozenset[int] = frozenset()
    calibrated_on: frozenset[int] = frozenset()


class Upkeep:
    """Keeps a scorer's transform, vote settings and rule in step with its gallery.

    The methods that take a scorer return the one to use from then on. On a large gallery, a calibration is
    spread over several calls, so that none of them stalls. The model changes only a `copy`, so nothing here
    needs an undo step; in return, no attribute that `copy` shares may be changed in place.
    """

    def __init__(self, seed: int) -> None:
        self.sample, self.schedule, self.found = Sample(seed), Schedule(), _Findings()
        self.changes = 0  # how many points have ever come, gone or changed class
        self._spent = np.empty(0, np.int64)
        self._forecast: Forecast | None = None
        self._parts: list[HeldOut] = []  # of the calibration under way

    @property
    def rates(self) -> Rates:
        found = self.found
        return msgspec.structs.replace(
            found.rates, recent_false_reject=found.rejects.rate, recent_false_accept=found.accepts.rate
        )

    def copy(self) -> "Upkeep":
        twin = copy.copy(self)
        twin.sample = copy.copy(self.sample)
        twin.schedule, twin.found = copy.copy(self.schedule), copy.copy(self.found)
        return twin

    def follow(self, change: changes.Change) -> None:
        self.sample.follow(change)
        found = self.found
        match change:
            case changes.ClassesJoined(code, target):
                self._parts, found.accepts = [], Tally()  # it was no error to take one for the other
                found.tuned_on |= {target} if code in found.tuned_on else set()
                found.calibrated_on |= {target} if code in found.calibrated_on else set()
            case changes.ClassesDropped():
                self._parts = []
            case changes.Reembedded():
                found.rejects = found.accepts = Tally()

    def catch_up(self, scorer: Scorer, options: Options, count: int) -> Scorer:
        """Tune or calibrate, as far as a call that made `count` changes can afford.

        A transform that no longer suits the data is replaced whatever that costs.
        """
        gallery, now, calls = scorer.gallery, self._stage(scorer.gallery), -(-count // _ROWS_A_CALL)
        if self.schedule.has_outgrown_tuning(now, count) and _size(gallery) <= calls * _REBUILD_WORK:
            return self.tune(scorer, options)
        if not self._parts and self._has_changed_in_kind(gallery, now):
            return self.tune(scorer, options)
        return self._go_on_calibrating(scorer, options, calls * _SEARCH_WORK)

    def tune(self, scorer: Scorer, options: Options) -> Scorer:
        """Choose the transform and the vote settings afresh, and calibrate them."""
        gallery = scorer.gallery
        if gallery.n_classes:
            return self.take_up(scorer, options, tuning.choose(gallery, self.sample, options, thorough=False))
        self.schedule, self.found = Schedule(Stage(self.changes), Stage(self.changes)), _Findings()
        self._spent, self._forecast, self._parts = np.empty(0, np.int64), None, []
        return blank_scorer(np.ones((1, gallery.width), gallery.dtype), options)

    def take_up(self, scorer: Scorer, options: Options, choice: tuning.Choice) -> Scorer:
        """Go over to what tuning has chosen."""
        gallery = scorer.gallery.given_over_to(choice.transform, options.recall)
        self.schedule.tuned, self._spent = self._stage(gallery), choice.spent
        self.found.tuned_on, self.found.extent = frozenset(choice.codes.tolist()), self._extent(gallery)
        return self.calibrate(Scorer(gallery, choice.voting, scorer.rule), options)

    def calibrate(self, scorer: Scorer, options: Options) -> Scorer:
        """Calibrate from the start, and to the end."""
        self._parts = []
        return self._go_on_calibrating(scorer, options, np.inf)

    def test(self, scorer: Scorer, options: Options, vectors: np.ndarray, codes: np.ndarray) -> Scorer:
        """Judge examples that are about to be learned, and correct the threshold by their errors.

        Those of new classes have the code NONE. A copy says nothing, and nor does a class that is just begun.
        """
        summary, evidence = scorer.one(vectors[0]) if len(vectors) == 1 else scorer.many(vectors)
        found, sizes = self.found, scorer.gallery.sizes
        rejected, accepted = [], []
        for code, status, distance in zip(
            codes.tolist(), summary["status"].tolist(), evidence["distance"][:, 0].tolist(), strict=True
        ):
            if code == NONE and distance:
                accepted.append(status == KNOWN)
            elif distance and 2 * sizes[code] >= scorer.rule.usual_size:
                rejected.append(status != KNOWN)
        before = found.rejects.excess, found.accepts.excess
        found.rejects = found.rejects.after(rejected, found.chances[0])
        found.accepts = found.accepts.after(accepted, found.chances[1])
        if before == (found.rejects.excess, found.accepts.excess):
            return scorer
        if found.rejects.excess > 1:
            self.schedule.hasten()
        return self._with_threshold(scorer, scorer.rule, options)

    def without(self, scorer: Scorer, options: Options, codes: list[int]) -> Scorer:
        """Measure again all that was measured on some classes, whose examples have just been erased.

        Of very many classes few are in a sample, so on average this costs no more in a larger gallery.
        """
        if self.found.tuned_on.intersection(codes) or len(scorer.gallery) < MILESTONES[-1]:
            return self.tune(scorer, options)
        self._parts = []
        return self.calibrate(scorer, options) if self.found.calibrated_on.intersection(codes) else scorer

    def after_joining(self, scorer: Scorer, options: Options, code: int) -> Scorer:
        """Two classes that were taken for each other's strangers are now one."""
        is_measured = code in self.found.calibrated_on or len(scorer.gallery) < MILESTONES[-1]
        return self.calibrate(scorer, options) if is_measured else scorer

    def slack(self, options: Options, share: float) -> float:
        """How far the default threshold can rise where only this share of the false accepts would count."""
        if (
            self._forecast is None
            or options.false_reject
            or options.false_accept
            or options.threshold is not None
        ):
            return 0.0
        fewer = self._forecast._replace(false_accept=share * self._forecast.false_accept)
        return max(thresholds.choose(fewer, options) - thresholds.choose(self._forecast, options), 0.0)

    def set_sample_aside(self, gallery: Gallery, options: Options, budget: int) -> None:
        """Keep what later calibrations need from a gallery that is about to be pruned to `budget` points."""
        self.sample.set_aside(gallery, _sample_size(options, min(max(2 * budget, _SMALLEST_SAMPLE), _SAMPLE)))

    def _stage(self, gallery: Gallery) -> Stage:
        return Stage(self.changes, len(gallery), gallery.n_classes)

    def _extent(self, gallery: Gallery) -> float:
        """How far apart the farthest tenth of pairs of examples are, which a few of another kind can move."""
        points = gallery.transform.project(self.sample.draw(gallery, _SMALLEST_SAMPLE).examples.vectors)
        steps = np.diff(points, axis=0, prepend=points[-1:]).astype(float)
        return math.sqrt(np.sort(np.einsum("ij,ij->i", steps, steps))[9 * len(steps) // 10])

    def _has_changed_in_kind(self, gallery: Gallery, now: Stage) -> bool:
        is_merged = self.sample.reserve is not None  # so that points have gone, but not their examples
        if not self.schedule.tuned.size or (self.schedule.has_turned_over(now) and not is_merged):
            return True
        return not self.found.extent / _OTHER_KIND <= self._extent(gallery) <= self.found.extent * _OTHER_KIND

    def _go_on_calibrating(self, scorer: Scorer, options: Options, work: float) -> Scorer:
        """Score as much more of the sample as `work` pays for. If that is all of it, fit the rule."""
        gallery, found = scorer.gallery, self.found
        probes = self._draw(gallery, options)
        total, done = len(probes.hosts), sum(len(part.probes) for part in self._parts)
        if not total:
            return scorer
        if not done:
            found.came_sorted = folds.came_sorted(probes.examples)
        n_hidden = total if options.false_accept else max(int(total * _HIDDEN_SHARE), _SAMPLE // 2)
        stop = int(min(done + max(work / (2 * _size(gallery, _QUERY_OVERHEAD)), 4), total))
        if stop > done:
            scores = score_sample(scorer, probes, slice(done, stop), n_hidden, found.came_sorted)
            self._parts = [*self._parts, scores]
        if stop < total:
            self.schedule.due = 0
            return scorer
        held_out, self._parts = HeldOut.joined(self._parts), []
        found.is_self_labelled = options.threshold is None and bool((probes.examples.origins != TAUGHT).any())
        return self._fitted(scorer, options, held_out)

    def _fitted(self, scorer: Scorer, options: Options, held_out: HeldOut) -> Scorer:
        gallery, found = scorer.gallery, self.found
        rule, measured = fit_rule(held_out, scorer, options)
        is_varied = bool(np.mean(held_out.probes["sessions"] == 1) <= 0.5)
        self._forecast = _forecast(measured, held_out, gallery.width, options)
        if found.is_self_labelled:  # that gives a working threshold, but no rates, nor the world's bounds
            rule = rule._replace(ood_hyperplane=np.inf, ood_angle=np.inf)
        elif options.threshold is not None or (
            is_varied and thresholds.is_calibrated(self._forecast, options)
        ):
            rule = rule._replace(calibrated=True)
        found.calibrated_on = frozenset(held_out.probes["code"].tolist())
        # The new forecast has seen the examples that those errors were made on.
        found.rejects, found.accepts = found.rejects.faded(0.5), found.accepts.faded(0.5)
        self.schedule.note_calibration(self._stage(gallery))
        return _with_copies_as_known(self._with_threshold(scorer, rule, options))

    def _with_threshold(self, scorer: Scorer, rule: Rule, options: Options) -> Scorer:
        found = self.found
        if self._forecast is None:
            return scorer
        outlook = prequential.corrected(self._forecast, found.rejects, found.accepts)
        if options.threshold is None:
            threshold = thresholds.choose(outlook, options)
            if found.is_self_labelled and not (options.false_reject or options.false_accept):
                # Classes that a model founds may be parts of one, which then pass for each other's strangers.
                threshold = max(threshold, thresholds.rejecting(outlook, _MOST_SELF_REJECTED))
            rule = rule._replace(threshold=threshold)
        else:
            threshold = math.log(rule.radius + rule.grain)
        found.rates = (
            thresholds.UNKNOWN
            if found.is_self_labelled
            else thresholds.expected(outlook, threshold, rule.calibrated)
        )
        found.chances = thresholds.chances(self._forecast, threshold)
        return Scorer(scorer.gallery, scorer.voting, rule)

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

    def state(self) -> archive.State:
        """All but the sample, whose reserve is no fitted thing."""
        return {
            "changes": self.changes,
            "schedule": msgspec.to_builtins(self.schedule),
            "found": msgspec.to_builtins(self.found, order="deterministic"),
            "spent": self._spent,
            "forecast": self._forecast and self._forecast._asdict(),
            "parts": [part._asdict() for part in self._parts],
        }

    @classmethod
    def from_state(cls, state: archive.State, sample: Sample) -> "Upkeep":
        upkeep = cls(0)
        upkeep.sample, upkeep.changes = sample, int(state["changes"])
        upkeep.schedule = msgspec.convert(state["schedule"], Schedule)
        upkeep.found = msgspec.convert(state["found"], _Findings)
        upkeep._spent = archive.checked(state["spent"], "i8", None)
        upkeep._forecast = state["forecast"] and Forecast.from_state(state["forecast"])
        upkeep._parts = [HeldOut.from_state(part) for part in state["parts"]]
        return upkeep


def _forecast(measured: Measurements, held_out: HeldOut, width: int, options: Options) -> Forecast:
    if options.threshold is not None:
        return forecast.count(measured)
    # A lone class is all that is normal, unless it may be one person's video: normalised embeddings.
    may_be_video = width >= _EMBEDDING_WIDTH and held_out.probes["stretch"].max() < _SAME_LENGTH
    is_monitor = not len(measured.hidden.values) and bool(options.false_reject or not may_be_video)
    enough = forecast.PLENTY if width >= _EMBEDDING_WIDTH else _FEWEST_NORMAL_ROWS
    outlook = forecast.predict(measured, is_monitor, enough if is_monitor else forecast.PLENTY)
    if not outlook.n_strangers:
        return outlook._replace(is_normal=outlook.n_known >= enough)
    # A monitor stays one when a few faults get names.
    largest = np.bincount(measured.known.codes).max(initial=0)
    is_nearly_all = largest >= max(forecast.PLENTY, _NEARLY_ALL * outlook.n_known)
    return outlook._replace(is_normal=bool(is_nearly_all and not may_be_video))


def _with_copies_as_known(scorer: Scorer) -> Scorer:
    """Where each class only repeats one point, none can be held out. Yet the repeats make any other rare."""
    gallery, rule = scorer.gallery, scorer.rule
    n_repeats = min(gallery.n_examples - gallery.n_classes, _SAMPLE)
    if len(rule.known_novelties) or not n_repeats or not np.isfinite(rule.threshold):
        return scorer
    return Scorer(gallery, scorer.voting, rule._replace(known_novelties=np.full(n_repeats, rule.threshold)))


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
