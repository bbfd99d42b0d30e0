"""From the case for each class to a verdict."""

from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.jit import helper, kernel
from openknn.recognition.verdict import KNOWN, NONE, NOVEL, OOD

# A class's merit is a weighted sum of its traits, and a verdict's novelty one of the best class's signs.
# Both begin with logs of: the rebuilt distance, less the handicap; the nearest, the second and the centre
# distance over that; and the support. Traits end with the handicap. Signs end with the margin (the rebuilt
# distance over that of the other classes), the reach over the rebuilt distance, and the handicap if large.
N_TRAITS, N_SIGNS = 6, 8
REBUILT, NEAREST, SECOND, CENTRE, SUPPORT, HANDICAP = range(N_TRAITS)
MARGIN, REACH, SMALLNESS = 5, 6, 7

HANDICAP_SHARE = 0.5  # all of it would let strangers into small classes, unless classes lie well apart
_SLIGHT_HANDICAP = 0.05
_RIVAL_SHARPNESS = 8.0  # several close rivals count for a little more than one
DIRECTION_NEIGHBOURS = 8
_TOO_CLOSE = 0.5  # of the best class's probability


class Rule(NamedTuple):
    """All that calibration has measured, as kernels read it."""

    merit_weights: np.ndarray
    novelty_weights: np.ndarray
    known_novelties: np.ndarray  # of held-out examples, sorted
    grain: float = 1e-30  # distances far below it are as good as zero
    slope: float = 0.0  # how fast the log of the rebuilt distance falls with the log of a class's size
    usual_size: float = 1.0
    usual_rebuilt: float = -np.inf
    usual_novelty: float = 0.0
    threshold: float = np.inf  # on novelty
    radius: float = np.inf  # on the distance to the best class's nearest point
    ood_rebuilt: float = np.inf
    ood_radius: float = np.inf
    ood_angle: float = np.inf
    calibrated: bool = False

    @classmethod
    def from_state(cls, state: archive.State) -> "Rule":
        lengths = {"merit_weights": N_TRAITS, "novelty_weights": N_SIGNS, "known_novelties": None}
        arrays: dict[str, Any] = {
            name: archive.checked(state[name], "f8", length) for name, length in lengths.items()
        }
        return cls(
            **arrays, **{name: type(usual)(state[name]) for name, usual in cls._field_defaults.items()}
        )


@helper(inline=True)
def handicap(size: float, rule: Rule) -> float:
    """A share of what a class's size adds to the log of its rebuilt distance."""
    noisy_mean = (1 + 1 / size) / (1 + 1 / rule.usual_size)
    return (np.log(noisy_mean) / 2 + rule.slope * np.log(rule.usual_size / size)) * HANDICAP_SHARE


@kernel(allocates=False)
def judge(
    rule: Rule,
    cases: np.ndarray,
    traits: np.ndarray,
    signs: np.ndarray,
    summary: np.ndarray,
    evidence: np.ndarray,
) -> int:
    """Fill each query's `summary` and the probabilities in its `evidence`. Return how many are rejected.

    `traits` and `signs` are left filled too. After a class's traits comes its probability.
    """
    n_rejected = len(cases)
    for i in range(len(cases)):
        verdict = summary[i]
        verdict.id, verdict.group, verdict.calibrated = NONE, NONE, rule.calibrated
        best, second = _compare_classes(rule, cases[i], traits[i])
        for j in range(evidence.shape[1]):
            evidence[i, j].probability = 0
        for c in range(cases.shape[1]):
            for j in range(evidence.shape[1] if cases[i, c].code != NONE else 0):
                if evidence[i, j].code == cases[i, c].code:
                    evidence[i, j].probability = traits[i, c, N_TRAITS]
        if best == NONE:
            verdict.status, verdict.candidate, verdict.ambiguous = NOVEL, NONE, False
            verdict.probability, verdict.novelty, verdict.p_value = (
                0,
                np.inf,
                1 / (len(rule.known_novelties) + 1),
            )
            continue
        case, probability = cases[i, best], traits[i, best, N_TRAITS]
        verdict.candidate, verdict.probability = case.code, probability
        verdict.ambiguous = second >= _TOO_CLOSE * probability

        novelty = _novelty(rule, cases[i], traits[i], best, signs[i])
        if verdict.ambiguous and signs[i, REBUILT] <= rule.usual_rebuilt:
            novelty = min(novelty, rule.usual_novelty)  # close to two classes is not far from all
        if case.nearest == 0:
            novelty = min(novelty, rule.threshold)
        verdict.novelty, verdict.p_value = novelty, _p_value(rule.known_novelties, novelty)
        if novelty <= rule.threshold and case.nearest <= min(rule.radius, rule.ood_radius):
            verdict.status, n_rejected = KNOWN, n_rejected - 1
        else:
            verdict.status = (
                OOD if case.rebuilt > rule.ood_rebuilt or case.nearest > rule.ood_radius else NOVEL
            )
    return n_rejected


@helper(inline=True)
def _compare_classes(rule: Rule, cases: np.ndarray, traits: np.ndarray) -> tuple[int, float]:
    """Fill in each class's traits and probability. Return the best class, and the runner-up's probability."""
    best, most = NONE, -np.inf
    for c in range(len(cases)):
        case, own, merit = cases[c], traits[c], -np.inf
        if case.code != NONE:
            rebuilt = np.log(case.rebuilt + rule.grain)
            own[HANDICAP] = handicap(np.float64(case.size), rule)
            own[REBUILT] = rebuilt - own[HANDICAP]
            own[NEAREST] = np.log(case.nearest + rule.grain) - rebuilt
            own[SECOND] = np.log(case.second + rule.grain) - rebuilt
            own[CENTRE] = np.log(case.centre + rule.grain) - own[REBUILT]
            own[SUPPORT] = np.log(case.support)
            merit = 0.0
            for t in range(N_TRAITS):
                merit += rule.merit_weights[t] * own[t]
            if merit > most + 1e-6:  # within rounding, the earlier case wins
                best, most = c, merit
        own[N_TRAITS] = merit
    total = second = 0.0
    for c in range(len(cases)):
        traits[c, N_TRAITS] = 0.0 if cases[c].code == NONE else np.exp(min(traits[c, N_TRAITS] - most, 0.0))
        total += traits[c, N_TRAITS]
    for c in range(len(cases) if total else 0):
        traits[c, N_TRAITS] /= total
        if c != best:
            second = max(second, traits[c, N_TRAITS])
    return best, second


@helper(inline=True)
def _novelty(rule: Rule, cases: np.ndarray, traits: np.ndarray, best: int, signs: np.ndarray) -> float:
    for t in range(MARGIN):
        signs[t] = traits[best, t]
    signs[REACH] = np.log(cases[best].reach + rule.grain) - signs[REBUILT]
    signs[SMALLNESS] = max(traits[best, HANDICAP] - _SLIGHT_HANDICAP, 0.0)
    closest = signs[REACH]  # a class that has no voter is at least this far
    for c in range(len(cases)):
        if c != best and cases[c].code != NONE:
            closest = min(closest, traits[c, REBUILT] - signs[REBUILT])
    rivals = np.exp(_RIVAL_SHARPNESS * (closest - signs[REACH]))
    for c in range(len(cases)):
        if c != best and cases[c].code != NONE:
            rivals += np.exp(_RIVAL_SHARPNESS * (closest - traits[c, REBUILT] + signs[REBUILT]))
    signs[MARGIN] = np.log(rivals) / _RIVAL_SHARPNESS - closest
    novelty = 0.0
    for s in range(N_SIGNS):
        novelty += rule.novelty_weights[s] * signs[s]
    return novelty


@helper(inline=True)
def _p_value(known: np.ndarray, novelty: float) -> float:
    low, high = 0, len(known)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if known[middle] < novelty else (low, middle)
    return (1 + len(known) - low) / (1 + len(known))


@kernel(allocates=False)
def judge_direction(
    vectors: np.ndarray,
    queries: np.ndarray,
    slots: np.ndarray,
    limit: float,
    summary: np.ndarray,
    angles: np.ndarray,
) -> None:
    """Call a novel query out of distribution if it points away from its nearest neighbours.

    `angles` gets, for each novel query, their root mean square distance from it, all at unit length.
    """
    for i in range(len(queries)):
        if summary[i].status == NOVEL and slots[i, 0] != NONE:
            query, squares, count = queries[i], 0.0, 0
            while count < min(DIRECTION_NEIGHBOURS, slots.shape[1]) and slots[i, count] != NONE:
                neighbour, count = vectors[slots[i, count]], count + 1
                product = query_square = neighbour_square = 0.0
                for j in range(np.uint64(len(query))):
                    a, b = np.float64(query[j]), np.float64(neighbour[j])
                    product += a * b
                    query_square += a * a
                    neighbour_square += b * b
                lengths = np.sqrt(query_square * neighbour_square)
                squares += max(2 - 2 * product / lengths, 0.0) if lengths else 0.0
            angles[i] = np.sqrt(squares / count)
            if angles[i] > limit:
                summary[i].status = OOD
