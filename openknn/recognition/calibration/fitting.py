"""Score a sample of examples as known points and as strangers, and fit a rule to what that shows."""

import math
from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.recognition.calibration import weighting
from openknn.recognition.calibration.forecast import PLENTY, Measurements, Novelties
from openknn.recognition.calibration.holdout import Holdout, without_class
from openknn.recognition.calibration.oddness import Oddness
from openknn.recognition.calibration.sample import Probes
from openknn.recognition.calibration.statistics import chance_spread, class_medians, median, quantiles
from openknn.recognition.options import Options
from openknn.recognition.points.examples import fingerprints
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.points.neighbours import neighbours
from openknn.recognition.scoring.ood import compare_vectors
from openknn.recognition.scoring.rule import Rule
from openknn.recognition.scoring.scorer import Neighbourhood, Scorer, decide, score
from openknn.recognition.scoring.vote import CLASS_SCORE
from openknn.recognition.verdict import NONE
from openknn.search.space import Space

_SCRAMBLED = 16
_STRAYS = 0.04  # so few examples that are both odd and nearest to another class may all be hard cases
# The shares of strangers that are taken for `ood`. Foreign data mostly gives itself away by its direction.
_OOD_BY_ANGLE, _OOD_BY_DISTANCE = 0.07, 0.005
_OOD_DOUBT, _WIDEST_OOD_MARGIN = 24, math.log(4)
_LONE_CLASS_OOD = 50  # in distances to its centre: one class says nothing of where others may lie

PROBE = np.dtype(
    [
        ("code", "i4"),
        ("distinct", "i4"),  # as in `Folds`
        ("sessions", "i4"),
        ("is_odd", "?"),
        ("stretch", "f8"),  # as in `compare_vectors`, without its fold
        ("angle", "f8"),  # the same, without its class
    ]
)


class HeldOut(NamedTuple):
    """A record of each probe, and class scores: of all without their fold, of some without their class."""

    probes: np.ndarray
    known: np.ndarray
    hidden: np.ndarray
    scrambled: np.ndarray

    @classmethod
    def joined(cls, parts: list["HeldOut"]) -> "HeldOut":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def from_state(cls, state: archive.State) -> "HeldOut":
        known, *others = (archive.checked(state[name], CLASS_SCORE, None, None) for name in cls._fields[1:])
        return cls(archive.checked(state["probes"], PROBE, len(known)), known, *others)


def score_sample(scorer: Scorer, sample: Probes, part: slice, n_hidden: int, came_sorted: bool) -> HeldOut:
    """Score a part of the sample. The sample's first `n_hidden` are also scored as strangers."""
    gallery, voting, probes = scorer.gallery, scorer.voting, sample.take(part)
    all_points = gallery.transform.project(sample.examples.vectors)
    oddness = Oddness(gallery, all_points, sample.examples.codes)
    holdout = Holdout(gallery, probes, came_sorted)
    vectors, codes, points = probes.examples.vectors, probes.examples.codes, all_points[part]
    first = slice(max(n_hidden - part.start, 0))
    near = holdout.without_fold(gallery, points, voting.depth)
    others = without_class(gallery, points[first], codes[first], voting.depth, oddness)
    shams = gallery.transform.project(scrambled(sample.examples.vectors, 0 if part.start else _SCRAMBLED))
    sham_neighbours = Neighbourhood(shams, *neighbours(gallery, shams, voting.depth, exact=True))

    records = np.zeros(len(codes), PROBE)
    records["code"], records["is_odd"] = codes, oddness.in_sample[part]
    records["distinct"], records["sessions"] = holdout.folds.distinct, holdout.folds.sessions
    records["stretch"] = compare_vectors(gallery, vectors, near.slots[:, :1])[0]
    records["angle"][first] = compare_vectors(gallery, vectors[first], others.slots)[1]
    searches = near, others, sham_neighbours
    return HeldOut(records, *(score(gallery, voting, scorer.rule.slope, each).scores for each in searches))


def fit_rule(held_out: HeldOut, scorer: Scorer, options: Options) -> tuple[Rule, Measurements]:
    """The rule that held-out scores support, as yet without a threshold, and what to choose that by."""
    gallery, probes, first = scorer.gallery, held_out.probes, slice(len(held_out.hidden))
    codes, is_odd = probes["code"], probes["is_odd"]
    has_kin = (probes["distinct"] > 1) & (held_out.known["code"][:, 0] != NONE)
    # A class that grew from a group was picked for lying far out, so hiding the only other shows nothing.
    has_others = (held_out.hidden["code"][:, 0] != NONE) & (codes != codes[0]).any()
    is_stranger = has_others & ~is_odd[first]
    known, hidden = held_out.known[has_kin], held_out.hidden[is_stranger]
    rule = weighting.usual_rule(known, hidden, scorer.voting)
    if options.vote in (None, "local"):  # a plain vote that the user asked for stays as in the textbook
        rule = weighting.with_logit_weights(rule, known, codes[has_kin], is_odd[has_kin], gallery.sizes)
    is_stray = (is_odd & (held_out.known["code"][:, 0] != codes))[has_kin]
    has_strays = options.drift or (len(known) >= PLENTY and is_stray.mean() > _STRAYS)
    rule = weighting.with_novelty_weights(rule, known, codes[has_kin], hidden, gallery.n_classes, has_strays)
    if options.contaminated and gallery.n_classes == 1:
        rule = weighting.with_remote_limit(rule, known)
    if options.ood_threshold is not None:
        rule = rule._replace(ood_radius=_measured(options.ood_threshold, options))
    else:
        rule = _with_ood_limits(rule, known, hidden, probes["angle"][first][is_stranger], gallery)
        if options.fixed_metric is None:  # a user's metric decides for itself what length means
            rule = rule._replace(ood_stretch=_stretch_limit(probes["stretch"], gallery.width))

    summaries = [decide(scores, rule).summary for scores in held_out[1:]]
    as_known, as_hidden, scrambled = (summary["novelty"] for summary in summaries)
    rule = rule._replace(known_novelties=np.sort(as_known[has_kin]))
    if options.threshold is not None:
        rule = rule._replace(radius=_measured(options.threshold, options))
        as_known, as_hidden, scrambled = (np.log(each["nearest"][:, 0] + rule.grain) for each in held_out[1:])
    is_stranger &= _stand_alone(as_hidden > np.where(has_kin, as_known, -np.inf)[first], codes[first])
    is_misnamed, best = (summaries[0]["candidate"] != codes)[has_kin], known[:, 0]
    clumping = np.log((best["centre"] + rule.grain) / (best["nearest"] + rule.grain))
    habits = [is_misnamed.mean(), np.arcsinh(median(clumping))] if len(known) else [0, 0]
    measured = Measurements(
        Novelties.of(as_known, codes, has_kin),
        Novelties.of(as_hidden, codes[first], is_stranger),
        Novelties.of(as_hidden, codes[first], has_others),
        np.sort(np.nan_to_num(scrambled, posinf=0)),  # infinite only if a denial is nearest
        np.array(
            [*_facts(gallery, probes), np.mean(has_others & ~is_stranger), *habits, is_odd.mean() ** 0.5]
        ),
    )
    return rule, _unflattered(measured, options.metric if options.threshold is None else None)


def scrambled(vectors: np.ndarray, count: int) -> np.ndarray:
    """Examples with their values shuffled. They are the only hint of strangers that a lone class gives."""
    rows = np.argsort(fingerprints(vectors[:256]))[np.arange(count) % min(len(vectors), 256)]
    return np.random.default_rng(0).permuted(vectors[rows], axis=1)


def _stand_alone(is_stranger_when_hidden: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Mark the examples of classes that have no double, such as a second name, to take their place."""
    return 2 * np.bincount(codes, is_stranger_when_hidden)[codes] > np.bincount(codes)[codes]


def _facts(gallery: Gallery, probes: np.ndarray) -> list[Any]:
    classes, _, sizes = class_medians(np.log(probes["distinct"]), probes["code"])
    copies = max(np.mean(np.log(gallery.sizes[classes]) - sizes), 0)
    # A class counts by the root of its size, so one that was just enrolled adds little to the spread.
    shares = np.exp(sizes / 2) / np.exp(sizes / 2).sum()
    spread = np.sqrt(shares @ (sizes - shares @ sizes) ** 2)
    return [
        *(np.log(len(classes)) / 2, len(classes) == 1, len(classes) == 2, np.log(gallery.width) / 2 - 2),
        *(np.log(probes["distinct"]).mean() / 3, sizes.min() / 3, spread, copies),
        *(np.mean(probes["sessions"] == 1), np.mean(probes["sessions"] > 1)),
    ]


def _unflattered(measured: Measurements, metric: Any) -> Measurements:
    """A learned metric was trained to set the known classes apart, so hidden ones are no true strangers.

    None is put farther beyond the known points than real strangers lay in the metric's own test. Without
    such a test, nothing is known of them.
    """
    ranks, known = getattr(metric, "stranger_ranks", None), measured.known.values
    if ranks is None or not len(known):
        return measured

    def nearer(novelties: Novelties) -> Novelties:
        values, codes = (column[: None if len(ranks) else 0] for column in novelties)
        places = (quantiles(ranks, np.linspace(0, 1, len(values))) * len(known)).astype(int)
        return Novelties(np.minimum(values, np.append(known, np.inf)[places]), codes)

    return measured._replace(strangers=nearer(measured.strangers), hidden=nearer(measured.hidden))


def _with_ood_limits(
    rule: Rule, known: np.ndarray, hidden: np.ndarray, angles: np.ndarray, gallery: Gallery
) -> Rule:
    if not len(hidden):
        spread = median(known["centre"][:, 0]) if len(known) else 0
        return rule._replace(ood_hyperplane=_LONE_CLASS_OOD * spread or math.inf)
    # Few classes say little about how far the next may lie, and the less so the fewer the dimensions.
    margin = min(_OOD_DOUBT * chance_spread(gallery.width) / gallery.n_classes, _WIDEST_OOD_MARGIN)

    def limit(distances: np.ndarray, rate: float) -> float:
        usual, far = quantiles(np.sort(distances), (0.5, 1 - rate))
        return float(max(far, usual * math.exp(margin))) or math.inf

    return rule._replace(
        ood_hyperplane=limit(hidden["hyperplane"][:, 0], _OOD_BY_DISTANCE),
        ood_angle=limit(angles, _OOD_BY_ANGLE),
    )


def _stretch_limit(stretches: np.ndarray, width: int) -> float:
    """Twice or half the length of its nearest example, and as much again as lengths vary or could vary."""
    return math.log(2) + 6 * (float(quantiles(np.sort(stretches), 0.7)) + chance_spread(width))


def _measured(distance: float, options: Options) -> float:
    """A user's distance as the index measures it, rounded as the index rounds."""
    return float(np.float32(min(Space(options.fixed_metric).measured(distance), 1e38)))
