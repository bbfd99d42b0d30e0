"""Choose the transform and the vote settings by validation that hides whole classes."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from openknn.errors import InputError
from openknn.recognition.calibration import folds
from openknn.recognition.calibration.holdout import Holdout, without_class
from openknn.recognition.calibration.oddness import Oddness
from openknn.recognition.calibration.sample import Probes, Sample
from openknn.recognition.calibration.weighting import usual_rule
from openknn.recognition.options import VOTES, Options
from openknn.recognition.points.examples import Examples
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.scorer import Neighbourhood, decide, score
from openknn.recognition.scoring.transform import GivenTransform, Transform, TunedTransform
from openknn.recognition.scoring.transform_fitting import FeatureStatistics
from openknn.recognition.scoring.vote import DISTANCE, LOCAL, VoteSettings

_POINTS, _QUERIES, _CLASSES = 2_000, 400, 200  # the most that a validation uses, which bounds its cost
_FULL_EFFORT_WIDTH = 800  # wider vectors get fewer, so that no call stalls
_FEWEST_QUERIES = 12
_HARMLESS = 0.01  # the share of odd examples, for each class: among many they lie too thin to vote together
_CURVE = (1, 3, 5, 8, 12, 20, 32, 48)


class Setting(msgspec.Struct, frozen=True):
    """A view (a transform's name), a vote and a K, with their open-set error in validation, if there was one.

    The error is the chance that a known point is misnamed, or scored stranger than an unseen one.
    """

    view: str
    vote: str
    k: int
    error: float | None = None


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

    def losses(self, count: int) -> np.ndarray:
        """Each of the first queries' part in the open-set error, as a known point and as a stranger."""
        known, hidden = np.where(self.right, self.known, np.inf)[:count], self.hidden[:count]
        as_known = np.searchsorted(np.sort(hidden), known, "right") / count
        as_stranger = 1 - np.searchsorted(np.sort(known), hidden) / count
        return as_known + as_stranger - as_stranger.mean()

    def beats(self, other: "_Outcome", doubt: float) -> bool:
        """Whether it is better by `doubt` standard errors, on the queries that both have seen."""
        count = min(len(self.right), len(other.right))
        gains = other.losses(count) - self.losses(count)
        return gains.mean() > doubt * gains.std() / np.sqrt(count) + 0.001

    @property
    def setting(self) -> Setting:
        error = float(self.losses(len(self.right)).mean())
        return Setting(self.transform.name, VOTES[self.voting.vote], self.voting.k, error)


class _Validation:
    """Tries settings on one sample of examples, and keeps the best."""

    def __init__(
        self, transform: Transform, examples: Examples, n_queries: int, depth: int, drift: bool
    ) -> None:
        self._gallery, self._depth = Gallery(transform, examples), depth
        # Wrong labels favour a transform that blurs the classes. Under drift, they may be the new truth.
        is_odd = Oddness(self._gallery, self._gallery.rows("points"), examples.codes).in_sample
        if not drift and is_odd.mean() > _HARMLESS * self._gallery.n_classes:
            examples = examples.take(~is_odd)
            self._gallery = Gallery(transform, examples)
        # Transforms that could overfit are fitted to every other fold, and tried on the queries of the rest.
        probes, came_sorted = Probes(examples, examples.ids), folds.came_sorted(examples)
        self.examples = examples
        self.is_for_fitting = Holdout(self._gallery, probes, came_sorted).folds.numbers % 2 == 1
        rows = _rows_with_kin(examples)[:n_queries]
        self.query_rows = rows[np.argsort(self.is_for_fitting[rows], kind="stable")]
        self._queries = probes.take(self.query_rows)
        self._holdout = Holdout(self._gallery, self._queries, came_sorted)
        self.outcomes: list[_Outcome] = []

    def try_transform(
        self, transform: Transform, voting: VoteSettings, n_queries: int = _QUERIES, doubt: float = 1
    ) -> None:
        gallery = self._gallery if transform is self._gallery.transform else self._gallery.under(transform)
        queries = self._queries.examples.take(slice(n_queries))
        near = self._holdout.without_fold(gallery, transform.project(queries.vectors), self._depth)
        others = without_class(gallery, near.points, queries.codes, self._depth)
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
        right = known["candidate"] == self._queries.examples.codes[: len(known)]
        outcome = _Outcome(gallery.transform, voting, right, known["novelty"], hidden["novelty"])
        self.outcomes.append(outcome)
        is_best = len(self.outcomes) == 1 or outcome.beats(self.best, doubt)
        if is_best:
            self.best: _Outcome = outcome
        return is_best

    def report(self) -> Tuning:
        chosen, tried = self.best.setting, [outcome.setting for outcome in self.outcomes]
        curve = [
            (each.k, each.error or 0.0)
            for each in tried
            if (each.view, each.vote) == (chosen.view, chosen.vote)
        ]
        return Tuning(chosen, tried, sorted(curve))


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
    spent = np.empty(0, np.int64)
    report = Tuning(Setting(transform.name, VOTES[voting.vote], voting.k), [], [])
    untried = Choice(transform, voting, np.unique(examples.codes), spent, report)
    if len(_rows_with_kin(examples)) < _FEWEST_QUERIES or not (features or rivals or thorough):
        return untried
    depth = max(each.depth for each in [voting, *rivals])
    validation = _Validation(transform, examples, int(effort * _QUERIES), depth, options.drift)
    if len(validation.query_rows) < _FEWEST_QUERIES:
        return untried

    validation.try_transform(transform, voting)
    if features:
        for other in features.other_transforms():
            if other.name != transform.name:
                validation.try_transform(other, voting)
        spent = _try_fitted_transforms(validation)
        assert isinstance(validation.best.transform, TunedTransform)
        if levelled := features.levelled(validation.best.transform):
            validation.try_transform(levelled, voting, len(validation.best.right))
    for rival in rivals:
        validation.try_voting(rival)
    best = validation.best
    return Choice(best.transform, best.voting, untried.codes, spent, validation.report())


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


def _try_fitted_transforms(validation: _Validation) -> np.ndarray:
    """Fit transforms that could overfit to one half, and try them on the other. Return the ids spent."""
    examples, before = validation.examples, validation.best
    n_queries = int(np.count_nonzero(~validation.is_for_fitting[validation.query_rows]))
    if n_queries >= 2 * _FEWEST_QUERIES:
        features = FeatureStatistics(examples.take(validation.is_for_fitting))
        if selective := features.selective():
            validation.try_transform(selective, before.voting, n_queries)
        assert isinstance(validation.best.transform, TunedTransform)
        # Whitening usually helps if there are rows enough to estimate it, so then any gain will do.
        whitened, doubt = features.whitened(validation.best.transform), features.rows_per_feature < 2
        validation.try_transform(whitened, before.voting, n_queries, doubt)
    return examples.ids[validation.is_for_fitting & (validation.best is not before)]


def _rival_votings(options: Options, thorough: bool) -> Iterator[VoteSettings]:
    usual = usual_voting(options)
    likeliest = [VoteSettings(LOCAL, k) for k in ((12, 5) if options.drift else (12,))]
    everything = [VoteSettings(vote, k) for vote in range(len(VOTES)) for k in _CURVE]
    if not thorough and usual.vote != LOCAL:
        likeliest = [VoteSettings(usual.vote, k) for k in (1, 12, 32)]
    seen = {usual}
    for vote, k, _ in everything if thorough else likeliest:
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
