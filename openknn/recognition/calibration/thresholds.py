"""Where to draw the lines, given the novelties of held-out examples and of examples whose class is hidden."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from openknn.recognition.options import Options

_USUAL_RATE = 0.05  # false rejections with one class; false accepts while there are few scores
_MOST_FALSE_ACCEPTS = 0.10
_TINY = 50  # with no more scores than this, two rates cannot be told apart well enough to balance them
_PRIOR_SPREAD, _PRIOR_WEIGHT = 0.2, 3  # novelty is the log of a distance, so this holds in any unit
_STRAY = 4  # spreads beyond the usual score
_WIDEST_OOD_MARGIN = math.log(4)


def novelty_threshold(
    known: np.ndarray, typical: np.ndarray, hidden: np.ndarray, width: int, options: Options
) -> tuple[float, bool]:
    """The highest novelty that is still known, and whether the scores sufficed to measure it.

    The arrays are sorted, and `known` or `hidden` may be empty. `typical` is `known` without its strays.

    Examples
    --------
    >>> known = np.arange(99.0)
    >>> novelty_threshold(known, known, np.empty(0), 16, Options(false_reject=0.1))
    (89.0, True)
    """
    if options.false_reject and _suffice(known, options.false_reject):
        return _upper(known, options.false_reject), True
    plenty, prior = len(known) > _TINY, _prior_spread(width)
    if not plenty and len(hidden):  # one class far from the rest would widen a normal curve at both ends
        near = hidden[int(max(options.false_accept or 0, 0.25) * len(hidden))]
        hidden = np.minimum(hidden, near + _STRAY * _PRIOR_SPREAD)
    known = known if plenty else typical

    if not len(known):
        return _lower(hidden, min(options.false_accept or 1, _USUAL_RATE / 2), prior), False
    if not len(hidden):
        is_measured = plenty and not (options.false_reject or options.false_accept)
        return _upper(known, options.false_reject or _USUAL_RATE, prior), is_measured
    if options.false_reject:
        return min(_upper(known, options.false_reject), _lower(hidden, _USUAL_RATE)), False

    # Known classes may lie far apart, yet the next stranger need not: stay close to the known scores.
    spread = _spread(typical, prior)
    edge = max(known[int(0.98 * len(known))] + 1.5 * spread, typical.mean() + 3 * spread)
    if options.false_accept:
        return min(_lower(hidden, options.false_accept), edge), _suffice(hidden, options.false_accept)
    most = _lower(hidden, _MOST_FALSE_ACCEPTS if plenty else _USUAL_RATE)
    return min(_equal_rates(known, hidden, plenty), most, edge), plenty


def without_strays(novelties: np.ndarray, codes: np.ndarray, width: int) -> np.ndarray:
    """The novelties, sorted, less the few that lie far beyond those of their own class.

    One wrong photo among five would otherwise stretch the threshold until it let everybody in.

    Examples
    --------
    >>> without_strays(np.array([0.1, 0.0, 0.2, 3.0, 3.1, 3.2]), np.array([0, 0, 0, 0, 1, 1]), 16)
    array([0. , 0.1, 0.2, 3.1, 3.2])
    """
    count = len(codes)
    if count < 4:
        return np.sort(novelties)
    order = np.lexsort((novelties, codes))
    novelties, codes = novelties[order], codes[order]
    excess = novelties - novelties[(codes.searchsorted(codes) + codes.searchsorted(codes, "right")) // 2]
    deviation = 1.5 * np.sort(np.abs(excess))[count // 2]  # the standard deviation, were there no strays
    variance = (count * deviation**2 + _PRIOR_WEIGHT * _prior_spread(width) ** 2) / (count + _PRIOR_WEIGHT)
    is_stray = excess > _STRAY * math.sqrt(variance)
    return np.sort(novelties[~is_stray] if 4 * np.count_nonzero(is_stray) <= count else novelties)


def unflattered(known: np.ndarray, hidden: np.ndarray, metric: Any) -> np.ndarray:
    """The sorted novelties of strangers, which under a learned metric are not those of hidden classes.

    The metric was trained to set those classes apart. So no stranger is put farther beyond the known
    points than real strangers lay in the metric's own trial; without a trial, nothing is known of them.
    """
    ranks = getattr(metric, "stranger_ranks", None)
    if ranks is None or not len(known) or not len(hidden):
        return hidden
    if not len(ranks):
        return hidden[:0]
    ranks = ranks[np.arange(len(hidden)) * len(ranks) // len(hidden)]
    return np.minimum(hidden, np.append(known, np.inf)[(ranks * len(known)).astype(int)])


def ood_limit(distances: np.ndarray, share: float, width: int, n_classes: int) -> float:
    """The distance beyond which a point is farther from all classes than they are from each other.

    `distances` are those of hidden classes, of which at least this `share` stays within the limit.
    Few classes say little about how far the next may lie, and the less so the fewer the dimensions.
    """
    ordered = np.sort(distances)
    usual, far = ordered[len(ordered) // 2], ordered[int(share * len(ordered))]
    if len(ordered) > 4:  # one wild example must not put the limit out of reach
        far = min(far, ordered[-2] * math.exp(_WIDEST_OOD_MARGIN))
    margin = min(3 * (1 + 2 / n_classes) * chance_spread(width), _WIDEST_OOD_MARGIN)
    return float(max(far, usual * math.exp(margin))) or math.inf


def chance_spread(width: int) -> float:
    """How much the log of the distance between two random points varies."""
    return 1 / math.sqrt(2 * width)


def _prior_spread(width: int) -> float:
    return max(_PRIOR_SPREAD, chance_spread(width))


def _suffice(scores: np.ndarray, rate: float) -> bool:
    return (len(scores) + 1) * rate >= 1


def _spread(scores: np.ndarray, prior: float = _PRIOR_SPREAD) -> float:
    """How far a new score may lie from the mean of these."""
    squares = scores.var() * len(scores) + _PRIOR_WEIGHT * prior**2
    return math.sqrt(squares / (len(scores) - 1 + _PRIOR_WEIGHT) * (1 + 1 / len(scores)))


def _upper(scores: np.ndarray, rate: float, prior: float = _PRIOR_SPREAD) -> float:
    """What a new score exceeds at this rate: by rank if there are enough, and else by a normal curve."""
    if _suffice(scores, rate):
        return float(scores[max(len(scores) - int((len(scores) + 1) * rate + 1e-9), 0)])
    normal = float(scores.mean()) - NormalDist().inv_cdf(rate) * _spread(scores, prior)
    return max(normal, float(scores[-1])) if len(scores) > _TINY else normal


def _lower(scores: np.ndarray, rate: float, prior: float = _PRIOR_SPREAD) -> float:
    return -_upper(-scores[::-1], rate, prior)


def _equal_rates(known: np.ndarray, hidden: np.ndarray, by_rank: bool) -> float:
    if by_rank and known[-1] >= hidden[0]:
        rejected = 1 - np.arange(1, len(known) + 1) / len(known)
        accepted = np.searchsorted(hidden, known, "right") / len(hidden)
        crossing = int(np.argmax(accepted >= rejected))
        # The rates may meet in a gap between two known scores, where only the accepted ones change.
        in_gap = hidden[min(int(rejected[crossing - 1] * len(hidden)), len(hidden) - 1)]
        return float(min(known[crossing], in_gap) if crossing else known[0])
    low, high = (known[-1], hidden[0]) if by_rank else (known.mean(), hidden.mean())
    return float(low + (high - low) * _spread(known) / (_spread(known) + _spread(hidden)))
