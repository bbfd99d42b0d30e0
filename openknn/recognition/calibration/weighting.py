"""Learn the weights of the class and novelty features, leaving the usual ones only on evidence."""

import math

import numpy as np

from openknn.recognition.calibration.statistics import median, quantiles
from openknn.recognition.scoring.rule import (
    CENTRE,
    HYPERPLANE,
    MARGIN,
    N_CLASS_FEATURES,
    N_NOVELTY_FEATURES,
    NEAREST,
    REGRESSION,
    SECOND,
    SIZE_CORRECTION,
    SPREAD,
    SUPPORT,
    Rule,
    size_correction,
)
from openknn.recognition.scoring.scorer import decide
from openknn.recognition.scoring.vote import LOCAL, VoteSettings
from openknn.recognition.verdict import NONE

_CLASS, _NOVELTY = np.eye(N_CLASS_FEATURES), np.eye(N_NOVELTY_FEATURES)  # a row for each feature

USUAL_LOGIT = 12 * (0.8 * _CLASS[REGRESSION] + 0.02 * _CLASS[SUPPORT] - _CLASS[HYPERPLANE])
SUPPORT_ALONE = _CLASS[SUPPORT]  # makes each probability a share of the votes
USUAL_NOVELTY = np.array([0.6, 0.2, -0.2, -0.9]) @ _NOVELTY[[HYPERPLANE, MARGIN, SPREAD, REGRESSION]]
# Without the second opinion, all that is left of its feature is the lift that a small class gets.
_FIRST_NOVELTY = np.array([0.5, 0.5, -0.25, -0.75]) @ _NOVELTY[[HYPERPLANE, MARGIN, SPREAD, REGRESSION]]
_FIRST_LOGIT = USUAL_LOGIT * (1 - 0.6 * _CLASS[REGRESSION])
_PLAIN_NOVELTY = 0.6 * _NOVELTY[HYPERPLANE] + 0.4 * _NOVELTY[MARGIN]  # a plain vote measures no more
_LONE_NOVELTY = _NOVELTY[HYPERPLANE] + 0.3 * _NOVELTY[NEAREST]  # one class has no rival to be compared with

_LOGIT_FREEDOM = np.array([0.0, 0.25, 0.3, 0.15, 0, 0.1, 0.3, 0.3])  # in the order of the class features
# What the logit weights put on each of the four distances, given that three features are ratios to the first.
# None may be positive, or a copy of an example could be taken for another class.
_RATIOS = _CLASS[[NEAREST, SECOND, CENTRE]]
_ON_DISTANCES = np.vstack([_CLASS[HYPERPLANE] - _RATIOS.sum(axis=0), _RATIOS])
_FEWEST_TO_FIT = 60  # held-out examples; below this the usual weights are the safer bet
_MANY_CLASSES = 32  # fewer are too few kinds of stranger: weights that suit them do worse on the next
_REMOTE = 1.8  # times the usual distance to the centre
_MOST_REMOTE, _REMOTE_RANK = 0.07, 0.98  # the share that may be remote, and where it ranks in novelty
_RARE, _VOID_DOUBT = 0.02, 10  # a share of the held-out examples; and how many can roughly place it
_PAIRS = 2_000
_STEPS = 20


def usual_rule(known: np.ndarray, hidden: np.ndarray, voting: VoteSettings) -> Rule:
    """A rule with the usual weights and no threshold, at the scale of these class scores."""
    local = (USUAL_LOGIT, USUAL_NOVELTY) if voting.regresses else (_FIRST_LOGIT, _FIRST_NOVELTY)
    rule = Rule(*(local if voting.vote == LOCAL else (SUPPORT_ALONE, _PLAIN_NOVELTY)), np.empty(0))
    for scores, grain_share in (known[:, 0], 0.1), (hidden[:, 0], 0.02):
        apart = scores[(scores["code"] != NONE) & (scores["hyperplane"] > 0) & (scores["nearest"] > 0)]
        if len(apart):
            log_size = np.log(apart["size"], dtype=float).mean()
            slope = np.log(np.maximum(apart["centre"] / apart["hyperplane"], 1)).mean() / max(log_size, 1)
            # In a class of clusters, the centre is far whatever the size. So the slope is also kept near one
            # over the local dimension, which the two nearest points show (Facco et al. 2017).
            slope = min(slope, 2 * np.log(apart["second"] / apart["nearest"]).mean())
            grain = grain_share * median(apart["hyperplane"])
            rule = rule._replace(grain=grain, slope=min(float(slope), 0.5), usual_size=math.exp(log_size))
            return _with_void_limits(rule, apart)
    return rule


def _with_void_limits(rule: Rule, scores: np.ndarray) -> Rule:
    far = quantiles(np.sort(scores["nearest"]), 1 - _RARE)
    ratio = quantiles(np.sort(scores["hyperplane"] / scores["nearest"]), _RARE)
    doubt = math.exp(_VOID_DOUBT / len(scores))
    return rule._replace(far_nearest=float(far), least_ratio=float(ratio) / doubt)


def with_logit_weights(
    rule: Rule, known: np.ndarray, codes: np.ndarray, is_odd: np.ndarray, sizes: np.ndarray
) -> Rule:
    """Weights under which a softmax of the logits gives each class its due probability.

    `known` are the class scores of held-out examples with these `codes`. `sizes` are the gallery's.
    """
    present, is_true, usual = known["code"] != NONE, known["code"] == codes[:, None], rule.logit_weights
    is_listed = is_true.any(axis=1)
    contested, is_sound = is_listed & (present.sum(axis=1) > 1), is_listed | ~is_odd
    if len(known) < _FEWEST_TO_FIT or not contested.any():
        return rule
    features = decide(known, rule).class_features[:, :, :N_CLASS_FEATURES]
    # A held-out example's own class is smaller, which the fit could learn to spot; so use the full sizes.
    features[:, :, SIZE_CORRECTION] = size_correction.py_func(np.maximum(sizes[known["code"]], 1), rule)
    freedom = np.abs(usual).max() * (_LOGIT_FREEDOM + 1e-3)
    precision = np.linalg.inv(np.outer(usual, usual) / 4 + np.diag(freedom**2))
    leads, fluke = features[is_true & contested[:, None]][:, None] - features[contested], np.mean(~is_listed)
    fluke /= np.count_nonzero(sizes)
    weights = _most_likely(leads, present[contested], usual, precision, _ON_DISTANCES, fluke)
    # Bring confidence down to accuracy, counting labels that were not even listed.
    if is_listed.mean() < 0.99:
        logits = np.where(present, features @ weights, -np.inf)[is_sound]
        accuracy = is_true[is_sound][np.arange(len(logits)), logits.argmax(axis=1)].mean()
        behind, factors = (logits - logits.max(axis=1, keepdims=True)).T, (0.1, 0.3, 0.5, 0.75, 1.0)
        confidences = [np.mean(1 / np.exp(factor * behind).sum(axis=0)) for factor in factors]
        weights = weights * np.interp(accuracy, confidences, factors)
    return rule._replace(logit_weights=weights)


def with_novelty_weights(
    rule: Rule, known: np.ndarray, codes: np.ndarray, hidden: np.ndarray, n_classes: int, has_strays: bool
) -> Rule:
    """`has_strays` says that some examples lie amid another class, as wrong or stale labels do."""
    if n_classes == 1:
        return rule._replace(novelty_weights=_LONE_NOVELTY)
    if has_strays:  # a few of them would satisfy the regression, and so let any hidden class in
        rule = rule._replace(novelty_weights=_PLAIN_NOVELTY)
    if min(len(known), len(hidden)) < _FEWEST_TO_FIT or n_classes < (3 if has_strays else _MANY_CLASSES):
        return rule
    _, features, summary = decide(known, rule)
    if len(right := features[summary["candidate"] == codes]) < _FEWEST_TO_FIT:
        return rule
    # Few classes are few kinds of stranger, and a small class changes much when a fold is held out.
    caution = 0.3 / n_classes + 1 / len(right) + 3 / rule.usual_size**2
    weights = _separating_weights(right, decide(hidden, rule).novelty_features, rule.novelty_weights, caution)
    return rule._replace(novelty_weights=weights)


def with_remote_limit(rule: Rule, known: np.ndarray) -> Rule:
    """For a lone class that holds some anomalies.

    Those that recur are each other's neighbours, and so look normal. But they lie far out from the bulk.
    """
    if len(known) < _FEWEST_TO_FIT:
        return rule
    usual, far = quantiles(np.sort(known["centre"][:, 0]), (0.5, 1 - _MOST_REMOTE))
    novelty = quantiles(np.sort(decide(known, rule).summary["novelty"]), _REMOTE_RANK)
    return rule._replace(remote_centre=float(max(_REMOTE * usual, far)), remote_novelty=float(novelty))


def _separating_weights(
    known: np.ndarray, hidden: np.ndarray, usual: np.ndarray, caution: float
) -> np.ndarray:
    """Weights under which examples of a hidden class most often come out stranger than known ones.

    They keep the scale of the usual weights. `caution` is the cost of leaving those, for each feature in
    its own standard deviations.
    """
    both = np.concatenate([known, hidden])
    spreads, usual_spread = both.std(axis=0) + 1e-3, (both @ usual).std() + 1e-3
    turns = np.arange(_PAIRS)
    leads = np.zeros((_PAIRS, 2, both.shape[1]))
    leads[:, 1] = hidden[turns % len(hidden)] - known[(turns * 7 + turns // len(hidden)) % len(known)]
    prior = 2 * usual / usual_spread
    covariance = np.outer(prior, prior) * 4 + np.diag(1 / (_PAIRS * caution * spreads**2))
    weights = _most_likely(
        leads, np.ones((_PAIRS, 2), bool), prior, np.linalg.inv(covariance), np.empty((0, N_NOVELTY_FEATURES))
    )
    if weights[HYPERPLANE] <= 0:  # whatever the hidden classes say, farther must be stranger
        return usual
    return weights * usual_spread / ((both @ weights).std() + 1e-3)


def _most_likely(
    leads: np.ndarray,
    present: np.ndarray,
    usual: np.ndarray,
    precision: np.ndarray,
    limits: np.ndarray,
    fluke: float = 0.0,
) -> np.ndarray:
    """Logistic regression with a normal prior, by Newton's method, keeping `limits @ weights <= 0`.

    `leads[i, c]` is the right option's features less those of option c. A row counts less as the chance
    of its right option falls toward `fluke`.
    """
    n_rows, n_options, n_features = leads.shape
    # Options come first, so that numpy sums over them along whole rows.
    flat, absent = leads.transpose(2, 1, 0).reshape(n_features, -1), ~present.T
    weights, step, height = usual / 4, 0 * usual, -np.inf  # from a start that is too sure, steps overshoot
    for _ in range(_STEPS):
        tried = weights + step
        logits = -(tried @ flat).reshape(n_options, n_rows)
        logits[absent] = -np.inf
        most = logits.max(axis=0)
        chances = np.exp(logits - most)
        totals, pull = chances.sum(axis=0), precision @ (tried - usual)
        right = np.exp(-np.minimum(most, 100)) / totals
        reached = np.log(right + fluke).sum() - pull @ (tried - usual) / 2
        if not reached > height:
            step /= 3
            continue
        weights, height, trust = tried, reached, right / (right + fluke)
        weighted = flat * (chances * (trust / totals)).ravel()
        expected = weighted.reshape(n_features, n_options, n_rows).sum(axis=1)
        gradient = expected.sum(axis=1) - pull
        covariance = np.linalg.inv(weighted @ flat.T - expected / trust @ expected.T + precision)
        step = _within(limits, weights + covariance @ gradient, covariance) - weights
        if step @ gradient < 0.5:
            break
    return weights


def _within(limits: np.ndarray, best: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The likeliest weights near `best` once each limit that they break is held at zero, worst first."""
    weights = best
    held: list[int] = []
    while len(held) < len(limits) and (limits @ weights).max() > 1e-6:
        held.append(int((limits @ weights).argmax()))
        pulls = covariance @ limits[held].T
        weights = best - pulls @ np.linalg.lstsq(limits[held] @ pulls, limits[held] @ best)[0]
    return weights
