"""Measure a rule: score a sample of examples as known and as strangers, then fit weights and thresholds."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from openknn.recognition.calibration import holdout, mislabels, thresholds, weighting
from openknn.recognition.calibration.holdout import Bursts
from openknn.recognition.calibration.sample import Probes
from openknn.recognition.options import Options
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.rule import (
    CORRECTION_SHARE,
    HYPERPLANE,
    MARGIN,
    SIZE_CORRECTION,
    SMALLNESS,
    Rule,
    size_correction,
)
from openknn.recognition.scoring.scorer import Decisions, Scored, decide, score
from openknn.recognition.scoring.vote import LOCAL, VoteSettings
from openknn.recognition.verdict import EVIDENCE, KNOWN, NONE
from openknn.search.space import Space

_FEWEST_TO_FIT = 60  # held-out examples; below this the usual weights are the safer bet
_FEW, _STRANGERS_NEAR = 5, 0.25
_FARTHEST_RIVAL = 2  # in distances to the class's second-nearest point
_NEAR_COPY = 0.1  # of the distance between classes
_MOST_REPEATS = 10  # a class with more copies of one point is taken to be that exact
_LONE_CLASS_OOD = 50  # in distances to its centre: one class says nothing of where others may lie


class Rates(msgspec.Struct, frozen=True):
    """Estimated error rates at the present threshold. None where the examples cannot tell.

    Attributes
    ----------
    false_reject : float or None
        The share of points of known classes that are not called known.
    false_accept : float or None
        The share of points of unseen classes that are called known.
    calibrated : bool
        Whether there were enough examples to measure the threshold.
    """

    false_reject: float | None = None
    false_accept: float | None = None
    calibrated: bool = False


class HeldOutScores(NamedTuple):
    """The class scores of some examples. The first of them were also scored with their class hidden."""

    codes: np.ndarray
    known: np.ndarray
    hidden: np.ndarray
    angles: np.ndarray  # one for each hidden row


def score_sample(
    gallery: Gallery, probes: Probes, n_hidden: int, voting: VoteSettings, slope: float, bursts: Bursts
) -> HeldOutScores:
    examples = probes.examples
    near = holdout.without_themselves(gallery, probes, voting.depth, bursts)
    known, codes = score(gallery, voting, slope, *near).scores, examples.codes[:n_hidden]
    others = holdout.without_their_class(gallery, near.points[:n_hidden], codes, voting.depth)
    others = mislabels.left_out(gallery, others, codes, known["code"][:n_hidden, 0])
    angles = holdout.angles_to_nearest(gallery, examples.vectors[:n_hidden], others.slots)
    return HeldOutScores(examples.codes, known, score(gallery, voting, slope, *others).scores, angles)


def decided(scores: np.ndarray, rule: Rule) -> Decisions:
    return decide(Scored(scores, np.empty((len(scores), 0), EVIDENCE)), rule)


def usual_rule(known: np.ndarray, hidden: np.ndarray, voting: VoteSettings) -> Rule:
    """A rule with the usual weights and no threshold, at the scale of these class scores."""
    logit = (
        weighting.USUAL_LOGIT * weighting.USUAL_SHARPNESS if voting.vote == LOCAL else weighting.SUPPORT_ALONE
    )
    rule = Rule(logit, weighting.USUAL_NOVELTY, np.empty(0))
    for scores, grain_share in (known[:, 0], 0.1), (hidden[:, 0], 0.02):
        apart = scores[(scores["code"] != NONE) & (scores["hyperplane"] > 0)]
        if len(apart):
            log_size = np.log(apart["size"], dtype=float).mean()
            slope = np.log(np.maximum(apart["centre"] / apart["hyperplane"], 1)).mean() / max(log_size, 1)
            grain = grain_share * _median(apart["hyperplane"])
            return rule._replace(grain=grain, slope=min(float(slope), 0.5), usual_size=math.exp(log_size))
    return rule


def fit_rule(
    held_out: HeldOutScores, gallery: Gallery, voting: VoteSettings, options: Options
) -> tuple[Rule, Rates]:
    """The rule that a trial supports, and its error rates there."""
    has_kin = _shows_spread(held_out, gallery)
    has_others = held_out.hidden["code"][:, 0] != NONE
    known, codes = held_out.known[has_kin], held_out.codes[has_kin]
    rule = usual_rule(known, held_out.hidden, voting)
    # Holding out leaves a class smaller than a new point finds it, and the size correction makes up only part
    # of that. Counting the loss a second time makes up the rest, which matters for classes of a few examples.
    sizes = np.maximum(gallery.sizes[known["code"].clip(0)], 1)
    known["size"] *= np.where(known["code"] == codes[:, None], known["size"] / sizes, 1).clip(0.6, 1) ** 1.2
    if len(known) >= _FEWEST_TO_FIT:
        class_features = decided(known, rule).class_features
        # A held-out example's own class is one point smaller, which the fit could learn to spot.
        class_features[:, :, SIZE_CORRECTION] = size_correction.py_func(sizes, rule)
        choice = weighting.ClassChoice(class_features, known["code"] != NONE, known["code"] == codes[:, None])
        if options.vote in (None, "local"):  # a plain vote that the user asked for stays as in the textbook
            rule = rule._replace(logit_weights=choice.logit_weights(rule.logit_weights, gallery.n_classes))
        # A mislabelled example is no stranger with its label's class hidden: its true class is still there.
        mislabelled = np.flatnonzero(has_kin)[choice.mislabelled]
        has_others[mislabelled[mislabelled < len(has_others)]] = False
    hidden = held_out.hidden[has_others]
    if gallery.n_classes == 2:
        # With one class hidden, the farthest voter stands in for a rival. In a small class it may be a stray.
        reach = np.minimum(hidden["reach"], _FARTHEST_RIVAL * hidden["second"])
        hidden["reach"] = np.where(hidden["size"] <= voting.k, reach, hidden["reach"])
    rule = _with_novelty(rule, known, codes, hidden, gallery.n_classes)
    novelties, strangers = (decided(scores, rule).summary["novelty"] for scores in (known, hidden))
    rule = rule._replace(known_novelties=np.sort(novelties))
    strangers = thresholds.unflattered(rule.known_novelties, np.sort(strangers), options.metric)
    typical = thresholds.without_strays(novelties, codes, gallery.width)
    rule = _with_thresholds(rule, typical, strangers, gallery.width, options)
    rule = _with_ood_limits(rule, known, hidden, held_out.angles[has_others], gallery, options)
    false_reject, false_accept = (
        float(np.mean((decided(scores, rule).summary["status"] == KNOWN) == wrong)) if len(scores) else None
        for scores, wrong in ((known, False), (hidden, True))
    )
    if getattr(options.metric, "stranger_ranks", None) is not None and options.threshold is None:
        false_accept = float(np.mean(strangers <= rule.threshold)) if len(strangers) else None
    return rule, Rates(false_reject, false_accept, rule.calibrated)


def _shows_spread(held_out: HeldOutScores, gallery: Gallery) -> np.ndarray:
    """Mark the examples that tell how much a class varies, which one that was given twice does not.

    Where most classes have a single example, a pair of near-copies would set the scale for them all.
    """
    best, sizes = held_out.known[:, 0], gallery.sizes[held_out.codes]
    has_kin, reach = (sizes > 1) & (best["code"] != NONE), 0.0
    if 2 * np.count_nonzero(has_kin) < len(has_kin):
        reach = _NEAR_COPY * _median(best["nearest"])
    return has_kin & ~(
        (best["code"] == held_out.codes) & (best["nearest"] <= reach) & (sizes <= _MOST_REPEATS)
    )


def _with_novelty(
    rule: Rule, known: np.ndarray, codes: np.ndarray, hidden: np.ndarray, n_classes: int
) -> Rule:
    if not len(known):
        return rule
    decisions = decided(known, rule)
    right = decisions.novelty_features[decisions.summary["candidate"] == codes]
    if min(len(right), len(hidden)) >= _FEWEST_TO_FIT and n_classes > 2:
        # Few classes are few kinds of stranger, and a small class changes much when one example is held out.
        caution = 0.3 / n_classes + 1 / len(right) + 3 / rule.usual_size**2
        weights = weighting.novelty_weights(right, decided(hidden, rule).novelty_features, caution)
        rule = rule._replace(novelty_weights=weights)
    if len(hidden):
        weights = rule.novelty_weights.copy()
        weights[SMALLNESS] = -_leniency(rule, known, hidden) * (weights[HYPERPLANE] + weights[MARGIN])
        rule = rule._replace(novelty_weights=weights)
    usual_novelty = _median(decisions.novelty_features @ rule.novelty_weights)
    return rule._replace(
        usual_hyperplane=_median(decisions.novelty_features[:, HYPERPLANE]), usual_novelty=usual_novelty
    )


def _leniency(rule: Rule, known: np.ndarray, hidden: np.ndarray) -> float:
    """By what share a small class's size correction may grow before strangers come in.

    A few examples show little but their class's centre. The whole correction admits the class out to where
    known points lie from their centres, and that is safe as far as strangers lie farther out.
    """
    known_far = np.sort(known["centre"][:, 0])[int(0.95 * len(known))]
    hidden_near = np.sort(hidden["centre"][:, 0])[int(_STRANGERS_NEAR * len(hidden))]
    overlap = math.log((known_far + rule.grain) / (hidden_near + rule.grain))
    whole = max(size_correction.py_func(min(_FEW, rule.usual_size / 2), rule) / CORRECTION_SHARE, 1e-9)
    return float(np.clip(1 - overlap / whole, 0.6, 1)) / CORRECTION_SHARE - 1


def _with_thresholds(
    rule: Rule, typical: np.ndarray, hidden: np.ndarray, width: int, options: Options
) -> Rule:
    if options.threshold is not None:
        return rule._replace(radius=_measured(options.threshold, options), calibrated=True)
    if not len(typical) + len(hidden):  # a lone example gives no scale, so only its copies are known
        return rule._replace(threshold=math.log(rule.grain))
    threshold, calibrated = thresholds.novelty_threshold(
        rule.known_novelties, typical, hidden, width, options
    )
    return rule._replace(threshold=float(threshold), calibrated=calibrated)


def _with_ood_limits(
    rule: Rule, known: np.ndarray, hidden: np.ndarray, angles: np.ndarray, gallery: Gallery, options: Options
) -> Rule:
    if options.ood_threshold is not None:
        return rule._replace(ood_radius=_measured(options.ood_threshold, options))
    if not len(hidden):
        spread = _median(known["centre"][:, 0]) if len(known) else 0
        return rule._replace(ood_hyperplane=_LONE_CLASS_OOD * spread or math.inf)
    # Foreign data mostly gives itself away by direction, so that test gets most of the room for error.
    by_distance = thresholds.ood_limit(hidden["hyperplane"][:, 0], 0.995, gallery.width, gallery.n_classes)
    by_angle = thresholds.ood_limit(angles, 0.93, gallery.width, gallery.n_classes)
    return rule._replace(ood_hyperplane=by_distance, ood_angle=by_angle)


def _measured(distance: float, options: Options) -> float:
    """A user's distance as the index measures it, rounded as the index rounds."""
    return float(np.float32(min(Space(options.fixed_metric).measured(distance), 1e38)))


def _median(values: np.ndarray) -> float:
    return float(np.sort(values)[len(values) // 2])
