"""From the scores of each class to a verdict."""

from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.jit import helper, kernel
from openknn.recognition.verdict import KNOWN, NONE, NOVEL, OOD

# A class's logit is a weighted sum of its class features, and a verdict's novelty one of the best class's
# novelty features. Both begin with the logs of: the hyperplane distance, less the size correction; the
# nearest, the second and the centre distance and the spread, each over that; and the support. Then comes the
# regression's output. Class features end with the size correction. Novelty features end with the margin (the
# hyperplane distance over that of the other classes) and the reach over the hyperplane distance.
N_CLASS_FEATURES, N_NOVELTY_FEATURES = 8, 9
HYPERPLANE, NEAREST, SECOND, CENTRE, SPREAD, SUPPORT, REGRESSION, SIZE_CORRECTION = range(N_CLASS_FEATURES)
MARGIN, REACH = range(SIZE_CORRECTION, N_NOVELTY_FEATURES)

_CORRECTION_SHARE = 0.5  # all of it would let small classes take their neighbours' points
_RIVAL_SHARPNESS = 8.0  # several close rivals count for a little more than one
_REMOTE_RISE = 0.2  # enough to rank remote points, and too little to drag a threshold far after them
_VOID_STEEPNESS = 24
_LIFT, _MOST_LIFT = 3.0, 0.55  # of the regression's output: for each unit of size correction, and at most
_SLIGHT = 0.05  # a size correction that holding out a fold could cause earns no lift
_TOO_CLOSE = 0.5  # of the best class's probability


class Rule(NamedTuple):
    """All that calibration has measured, as kernels read it."""

    logit_weights: np.ndarray
    novelty_weights: np.ndarray
    known_novelties: np.ndarray  # of held-out examples, sorted
    grain: float = 1e-30  # distances far below it are as good as zero
    slope: float = 0.0  # how fast the log of the hyperplane distance falls with the log of a class's size
    usual_size: float = 1.0
    far_nearest: float = np.inf  # few known points lie farther from their nearest example
    least_ratio: float = 0.0  # and few have a smaller hyperplane distance beside that one
    remote_centre: float = np.inf  # beyond this distance from the best class's centre...
    remote_novelty: float = 0.0  # ...the novelty is at least this
    threshold: float = np.inf  # on novelty
    radius: float = np.inf  # on the distance to the best class's nearest point
    ood_hyperplane: float = np.inf
    ood_radius: float = np.inf
    ood_angle: float = np.inf
    ood_stretch: float = np.inf
    calibrated: bool = False

    @classmethod
    def from_state(cls, state: archive.State) -> "Rule":
        lengths = {
            "logit_weights": N_CLASS_FEATURES,
            "novelty_weights": N_NOVELTY_FEATURES,
            "known_novelties": None,
        }
        arrays: dict[str, Any] = {
            name: archive.checked(state[name], "f8", length) for name, length in lengths.items()
        }
        return cls(
            **arrays, **{name: type(usual)(state[name]) for name, usual in cls._field_defaults.items()}
        )


@helper(inline=True)
def size_correction(size: float, rule: Rule) -> float:
    """A share of what a class's size adds to the log of its hyperplane distance."""
    noisy_mean = (1 + 1 / size) / (1 + 1 / rule.usual_size)
    return (np.log(noisy_mean) / 2 + rule.slope * np.log(rule.usual_size / size)) * _CORRECTION_SHARE


@kernel(allocates=False)
def apply_rule(
    rule: Rule,
    scores: np.ndarray,
    class_features: np.ndarray,
    novelty_features: np.ndarray,
    summary: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Fill each query's `summary` and the probabilities in its `evidence`.

    Both arrays of features are left filled too. After a class's features comes its probability.
    """
    for i in range(len(scores)):
        verdict = summary[i]
        verdict.id, verdict.group, verdict.calibrated = NONE, NONE, rule.calibrated
        best, second = _compare_classes(rule, scores[i], class_features[i])
        for j in range(evidence.shape[1]):
            evidence[i, j].probability = 0
        for c in range(scores.shape[1]):
            for j in range(evidence.shape[1] if scores[i, c].code != NONE else 0):
                if evidence[i, j].code == scores[i, c].code:
                    evidence[i, j].probability = class_features[i, c, N_CLASS_FEATURES]
        if best == NONE:
            verdict.status, verdict.candidate, verdict.ambiguous = NOVEL, NONE, False
            verdict.probability, verdict.novelty = 0, np.inf
            verdict.p_value = _p_value(rule.known_novelties, np.inf)
            continue
        scored_class, probability = scores[i, best], class_features[i, best, N_CLASS_FEATURES]
        verdict.candidate, verdict.probability = scored_class.code, probability
        verdict.ambiguous = second >= _TOO_CLOSE * probability

        novelty = _novelty(rule, scores[i], class_features[i], best, novelty_features[i])
        if scored_class.centre > rule.remote_centre:
            remoteness = 1 - rule.remote_centre / scored_class.centre
            novelty = max(novelty, rule.remote_novelty + _REMOTE_RISE * remoteness)
        elif scored_class.nearest == 0:
            novelty = min(novelty, rule.threshold)
        verdict.novelty, verdict.p_value = novelty, _p_value(rule.known_novelties, novelty)
        if novelty <= rule.threshold and scored_class.nearest <= min(rule.radius, rule.ood_radius):
            verdict.status = KNOWN
        elif scored_class.hyperplane > rule.ood_hyperplane or scored_class.nearest > rule.ood_radius:
            verdict.status = OOD
        else:
            verdict.status = NOVEL


@helper(inline=True)
def _compare_classes(rule: Rule, scores: np.ndarray, class_features: np.ndarray) -> tuple[int, float]:
    """Fill in each class's features and probability. Return the best, and the runner-up's probability."""
    best, most = NONE, -np.inf
    for c in range(len(scores)):
        scored_class, own, logit = scores[c], class_features[c], -np.inf
        if scored_class.code != NONE:
            trust = _trust(rule, scored_class)
            distance = trust * scored_class.hyperplane + (1 - trust) * scored_class.nearest
            hyperplane = np.log(distance + rule.grain)
            own[SIZE_CORRECTION] = size_correction(np.float64(scored_class.size), rule)
            own[HYPERPLANE] = hyperplane - own[SIZE_CORRECTION]
            own[NEAREST] = np.log(scored_class.nearest + rule.grain) - hyperplane
            own[SECOND] = np.log(scored_class.second + rule.grain) - hyperplane
            own[CENTRE] = np.log(scored_class.centre + rule.grain) - own[HYPERPLANE]
            own[SPREAD] = np.log(scored_class.spread + rule.grain) - hyperplane
            own[SUPPORT] = np.log(scored_class.support)
            # A small class lacks points to lift its output, just as it lacks them to shorten its distance.
            lift = min(_LIFT * max(own[SIZE_CORRECTION] - _SLIGHT, 0.0), _MOST_LIFT)
            own[REGRESSION] = trust * scored_class.regression + lift
            logit = 0.0
            for t in range(N_CLASS_FEATURES):
                logit += rule.logit_weights[t] * own[t]
            if logit > most + 1e-6:  # within rounding, the earlier class wins
                best, most = c, logit
        own[N_CLASS_FEATURES] = logit
    total = second = 0.0
    for c in range(len(scores)):
        class_features[c, N_CLASS_FEATURES] = (
            0.0 if scores[c].code == NONE else np.exp(min(class_features[c, N_CLASS_FEATURES] - most, 0.0))
        )
        total += class_features[c, N_CLASS_FEATURES]
    for c in range(len(scores) if total else 0):
        class_features[c, N_CLASS_FEATURES] /= total
        if c != best:
            second = max(second, class_features[c, N_CLASS_FEATURES])
    return best, second


@helper(inline=True)
def _trust(rule: Rule, scored_class: Any) -> float:
    """One, or near zero where a mix of points bridges a void: a gap between clusters, or a ring's middle.

    There the query is far from every example, and yet better explained by them than known points are.
    """
    if scored_class.nearest <= rule.far_nearest or not rule.least_ratio:
        return 1.0
    shortfall = max(rule.far_nearest, scored_class.hyperplane / rule.least_ratio) / scored_class.nearest
    return min(shortfall, 1.0) ** _VOID_STEEPNESS


@helper(inline=True)
def _novelty(
    rule: Rule, scores: np.ndarray, class_features: np.ndarray, best: int, novelty_features: np.ndarray
) -> float:
    for t in range(MARGIN):
        novelty_features[t] = class_features[best, t]
    novelty_features[REACH] = np.log(scores[best].reach + rule.grain) - novelty_features[HYPERPLANE]
    closest = novelty_features[REACH]  # a class that has no voter is at least this far
    for c in range(len(scores)):
        if c != best and scores[c].code != NONE:
            closest = min(closest, class_features[c, HYPERPLANE] - novelty_features[HYPERPLANE])
    rivals = np.exp(_RIVAL_SHARPNESS * (closest - novelty_features[REACH]))
    for c in range(len(scores)):
        if c != best and scores[c].code != NONE:
            rivals += np.exp(
                _RIVAL_SHARPNESS * (closest - class_features[c, HYPERPLANE] + novelty_features[HYPERPLANE])
            )
    novelty_features[MARGIN] = np.log(rivals) / _RIVAL_SHARPNESS - closest
    novelty = 0.0
    for s in range(N_NOVELTY_FEATURES):
        novelty += rule.novelty_weights[s] * novelty_features[s]
    return novelty


def p_values(rule: Rule, novelties: np.ndarray) -> list[float]:
    """For novelties that have been amended since the rule was applied."""
    return [_p_value.py_func(rule.known_novelties, novelty) for novelty in novelties.tolist()]


@helper(inline=True)
def _p_value(known: np.ndarray, novelty: float) -> float:
    """The conformal p-value (Vovk et al. 2005)."""
    low, high = 0, len(known)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if known[middle] < novelty else (low, middle)
    return (1 + len(known) - low) / (1 + len(known))
