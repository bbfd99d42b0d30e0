"""Choose the transform and the vote settings by validation that hides whole classes."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from openknn.errors import InputError
from openknn.recognition.calibration import folds
from openknn.recognition.calibration.forecast import PLENTY
from openknn.recognition.calibration.holdout import Holdout, without_class
from openknn.recognition.calibration.oddness import Oddness
from openknn.recognition.calibration.sample import Probes, Sample
from openknn.recognition.calibration.weighting import usual_rule
from openknn.recognition.options import VOTES, Options
from openknn.recognition.points.examples import Examples, fingerprints
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.adaptation import MOST_ROWS, adapted, is_adapted
from openknn.recognition.scoring.scorer import Neighbourhood, decide, score
from openknn.recognition.scoring.transform import GivenTransform, Transform
from openknn.recognition.scoring.transform_fitting import FeatureStatistics
from openknn.recognition.scoring.vote import DISTANCE, LOCAL, VoteSettings

_POINTS, _QUERIES, _CLASSES = 2_000, 250, 200  # the most that a validation uses, which bounds its cost
_FULL_EFFORT_WIDTH = 800  # wider vectors get fewer, so that no call stalls
_FEWEST_QUERIES = 12
_HARMLESS = 0.01  # the share of odd examples, for each class: among many they lie too thin to vote together
_NO_IDS = np.empty(0, np.int64)
_CURVE = (1, 3, 5, 8, 12, 20, 32, 48)


class Setting(msgspec.Struct, frozen=True):
    """A view (a transform's name), a vote and a K, with their open-set error in validation, if there was one.

    The error is the chance that a known point is misnamed, or scored stranger than an unseen one.
    `second_opinion` says whether the local vote is joined by a regression on all classes.
    """

    view: str
    vote: str
    k: int
    error: float | None = None
    second_opinion: bool = False


class Tuning(msgspec.Struct, frozen=True):
    """What `Recognizer.tune` chose, all that it tried, and each K's error under the chosen view and vote."""

    chosen: Setting
    tried: list[Setting]
    curve: list[tuple[int, float]]


class Choice(NamedTuple):
    transform: Transform
    voting: VoteSettings
    codes: np.ndarray  # of the classes that the choice was measured on
    spent: np.ndarray  # ids of examples that the transform fits too closely for them to calibrate it
    report: Tuning


class _Outcome(NamedTuple):
    """How each query fared under one setting."""

    transform: Transform
    voting: VoteSettings
    right: np.ndarray
    known: np.ndarray
    hidden: np.ndarray

    def losses(self) -> np.ndarray:
        """Each query's part in the open-set error, as a known point and as a stranger."""
        known, hidden = np.where(self.right, self.known, np.inf), self.hidden
        as_known = np.searchsorted(np.sort(hidden), known, "right") / len(known)
        as_stranger = 1 - np.searchsorted(np.sort(known), hidden) / len(known)
        return as_known + as_stranger - as_stranger.mean()

    def beats(self, other: "_Outcome", doubt: float) -> bool:
        """Whether it is better by `doubt` standard errors."""
        gains = other.losses() - self.losses()
        return gains.mean() > doubt * gains.std() / np.sqrt(len(gains)) + 0.001

    @property
    def setting(self) -> Setting:
        return _setting(self.transform, self.voting, float(self.losses().mean()))


class _Validation:
    """Tries settings on one sample of examples, and keeps the best.

    A transform that could overfit is fitted to `spare`, the examples of every other fold. So where there are
    enough of those, only the other folds give queries.
    """

    def __init__(
        self, transform: Transform, examples: Examples, n_queries: int, depth: int, drift: bool
    ) -> None:
        self._gallery, self._depth = Gallery(transform, examples), depth
        # Wrong labels favour a transform that blurs the classes. Under drift, they may be the new truth.
        is_odd = Oddness(self._gallery, self._gallery.rows("points"), examples.codes).in_sample
        if not drift and is_odd.mean() > _HARMLESS * self._gallery.n_classes:
            examples = examples.take(~is_odd)
            self._gallery = Gallery(transform, examples)
        came_sorted, rows = folds.came_sorted(examples), _rows_with_kin(examples)
        is_spare = _mark_spare(examples, came_sorted, rows)
        self.spare = _to_fit(examples, is_spare)
        self.queries = examples.take(rows[~is_spare[rows]][:n_queries])
        self._holdout = Holdout(self._gallery, Probes(self.queries, self.queries.ids), came_sorted)
        self.outcomes: list[_Outcome] = []

    def try_transform(self, transform: Transform, voting: VoteSettings, doubt: float = 0) -> None:
        gallery = self._gallery if transform is self._gallery.transform else self._gallery.under(transform)
        near = self._holdout.without_fold(gallery, transform.project(self.queries.vectors), self._depth)
        others = without_class(gallery, near.points, self.queries.codes, self._depth)
        if self._enter(gallery, voting, doubt, near, others):
            self._searched = gallery, near, others

    def try_voting(self, voting: VoteSettings) -> None:
        """Try other vote settings under the best transform."""
        gallery, near, others = self._searched
        # The sample is sparser than the gallery, which flatters a small K: ask more of another vote.
        self._enter(gallery, voting, 2, near, others)

    def _enter(
        self, gallery: Gallery, voting: VoteSettings, doubt: float, *neighbourhoods: Neighbourhood
    ) -> bool:
        scores = [score(gallery, voting, 0.0, neighbours).scores for neighbours in neighbourhoods]
        rule = usual_rule(scores[0], scores[1], voting)
        known, hidden = (decide(each, rule).summary for each in scores)
        right = known["candidate"] == self.queries.codes
        outcome = _Outcome(gallery.transform, voting, right, known["novelty"], hidden["novelty"])
        self.outcomes.append(outcome)
        is_best = len(self.outcomes) == 1 or outcome.beats(self.best, doubt)
        if is_best:
            self.best: _Outcome = outcome
        return is_best

    def report(self) -> Tuning:
        chosen, tried = self.best.setting, [outcome.setting for outcome in self.outcomes]
        curve = {
            each.k: each.error or 0.0
            for each in tried
            if (each.view, each.vote) == (chosen.view, chosen.vote)
        } | {chosen.k: chosen.error or 0.0}
        return Tuning(chosen, tried, sorted(curve.items()))


def usual_voting(options: Options) -> VoteSettings:
    """The local vote mixes points, which makes sense only where distance is Euclidean."""
    mixes = options.metric not in ("manhattan", "hamming", "jaccard")
    vote = VOTES.index(options.vote) if options.vote else LOCAL if mixes else DISTANCE
    return VoteSettings(
        vote, options.k or (VoteSettings().k if vote == LOCAL else 5), 2 if options.metric == "cosine" else 1
    )


def usual_transform(examples: Examples, options: Options) -> Transform:
    if options.fixed_metric is None:
        return FeatureStatistics(examples).usual_transform()
    return GivenTransform(options.fixed_metric, examples.vectors)


def choose(gallery: Gallery, sample: Sample, options: Options, thorough: bool) -> Choice:
    """The best setting that the options leave open, for a gallery that is not empty.

    `thorough` tries every vote at every K, and not only the likeliest rivals.
    """
    if options.metric == "cosine" and gallery.transform.name != "cosine":
        _check_directions(gallery)
    effort = 1 if thorough else min(max(_FULL_EFFORT_WIDTH / gallery.width, 0.1), 1)
    classes = _some_classes(gallery, sample, int(effort * _CLASSES))
    examples = sample.draw(gallery, int(effort * _POINTS), classes).examples
    features = FeatureStatistics(examples) if options.fixed_metric is None else None
    transform = features.usual_transform() if features else usual_transform(examples, options)
    voting, rivals = usual_voting(options), list(_rival_votings(options, thorough))
    report = Tuning(_setting(transform, voting), [], [])
    untried = Choice(transform, voting, np.unique(examples.codes), _NO_IDS, report)
    if len(untried.codes) == 1:
        return _for_one_class(untried, examples, features)
    has_choice = features or rivals or thorough or voting.vote == LOCAL
    if not has_choice or len(_rows_with_kin(examples)) < _FEWEST_QUERIES:
        return untried
    depth = max(each.depth for each in [voting, *rivals])
    validation = _Validation(transform, examples, int(effort * _QUERIES), depth, options.drift)
    if len(validation.queries.ids) < _FEWEST_QUERIES:
        return untried

    validation.try_transform(transform, voting)
    for other, doubt in _rival_transforms(features, transform.name, validation.spare) if features else ():
        validation.try_transform(other, voting, doubt)
    for rival in rivals:
        validation.try_voting(rival)
    if validation.best.voting.vote == LOCAL:
        validation.try_voting(validation.best.voting._replace(regresses=0))
    best = validation.best
    spent = validation.spare.ids if is_adapted(best.transform) else _NO_IDS
    return Choice(best.transform, best.voting, untried.codes, spent, validation.report())


def _for_one_class(untried: Choice, examples: Examples, features: FeatureStatistics | None) -> Choice:
    """No validation can choose for it. A table gets the transform that suits most."""
    transform, voting, spent = untried.transform, untried.voting._replace(regresses=0), _NO_IDS
    if features and features.is_table:
        is_spare = _mark_spare(examples, folds.came_sorted(examples), np.arange(len(examples.ids)))
        if is_spare.any() and np.count_nonzero(~is_spare) >= PLENTY:  # or the threshold needs them more
            spare = _to_fit(examples, is_spare)
            transform, spent = adapted(features.scaled(), spare), spare.ids
    return Choice(transform, voting, untried.codes, spent, Tuning(_setting(transform, voting), [], []))


def _setting(transform: Transform, voting: VoteSettings, error: float | None = None) -> Setting:
    regresses = voting.vote == LOCAL and bool(voting.regresses)
    return Setting(transform.name, VOTES[voting.vote], voting.k, error, regresses)


def _check_directions(gallery: Gallery) -> None:
    if len(zeros := gallery.column("ids")[~gallery.rows("vectors").any(axis=1)]):
        raise InputError(
            f"the point with id {zeros.min()} is all zeros, so it has no cosine distance;"
            " remove it or use another metric"
        )


def _rows_with_kin(examples: Examples) -> np.ndarray:
    """The examples that can be queries: their class has others, and is not the only one."""
    sizes = np.bincount(examples.codes)[examples.codes]
    return np.flatnonzero((sizes > 1) & (sizes < len(sizes)))


def _mark_spare(examples: Examples, came_sorted: bool, queries: np.ndarray) -> np.ndarray:
    """Mark the examples of every other fold, or none if that would leave too few of the rows `queries`."""
    marks = fingerprints(examples.vectors)
    order = marks if came_sorted else examples.ids
    is_spare = folds.assign(examples.codes, order, examples.sessions, marks).numbers % 2 == 1
    return is_spare & (np.count_nonzero(~is_spare[queries]) >= 2 * _FEWEST_QUERIES)


def _to_fit(examples: Examples, is_spare: np.ndarray) -> Examples:
    return examples.take(np.flatnonzero(is_spare)[:MOST_ROWS])


def _rival_transforms(
    features: FeatureStatistics, usual: str, spare: Examples
) -> Iterator[tuple[Transform, int]]:
    """Each with the standard errors by which it must beat the best before it."""
    if len(spare.ids):  # later rows of a table mostly gain by this, even where validation is in two minds
        yield adapted(features.scaled(), spare), -1 if features.is_table else 1
    yield from ((each, 1) for each in features.other_transforms() if each.name != usual)
    if len(spare.ids) and (selective := FeatureStatistics(spare).selective()):
        yield adapted(selective, spare), 1


def _rival_votings(options: Options, thorough: bool) -> Iterator[VoteSettings]:
    usual = usual_voting(options)
    likeliest = [VoteSettings(LOCAL, k) for k in ((12, 5) if options.drift else (12,))]
    everything = [VoteSettings(vote, k) for vote in range(len(VOTES)) for k in _CURVE]
    if not thorough and usual.vote != LOCAL:
        likeliest = [VoteSettings(usual.vote, k) for k in (1, 12, 32)]
    seen = {usual}
    for vote, k, *_ in everything if thorough else likeliest:
        voting = VoteSettings(usual.vote if options.vote else vote, options.k or k, usual.power)
        if voting not in seen:
            seen.add(voting)
            yield voting


def _some_classes(gallery: Gallery, sample: Sample, count: int) -> np.ndarray | None:
    """Of very many classes, mark a few, so that a sample still holds several examples of each."""
    if gallery.n_classes <= count:
        return None
    priorities = sample.priority(np.arange(len(gallery.sizes))) + (gallery.sizes < 2) + (gallery.sizes < 1)
    return priorities <= np.partition(priorities, count)[count - 1]
