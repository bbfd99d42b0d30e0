"""Read the threshold off a forecast of the error rates, and say what to expect of it."""

import msgspec
import numpy as np

from openknn.recognition.calibration.forecast import HIGH, LOW, MEAN, PLENTY, Forecast
from openknn.recognition.options import Options

_STRANGER_COST = 1.6  # of letting one in, where turning a known point away costs 1
_MOST_FALSE_ACCEPTS = 0.09  # which leaves room under the promised 10% for the forecast's own error
_LONE_CLASS_REJECTS = 0.05
_MOST_NORMAL_REJECTS = 0.1  # beside named faults that are hard to tell from normal rows
_NEGLIGIBLE = 0.005

Range = tuple[float, float]


class Rates(msgspec.Struct, frozen=True):
    """The error rates to expect at the present threshold, and what has happened lately.

    Attributes
    ----------
    false_reject : float or None
        The share of later points of known classes that will not be called known. None while no class has
        two different examples.
    false_accept : float or None
        The share of points of unseen classes that will be called known. None with only one class.
    calibrated : bool
        Whether there were enough examples and sittings to measure the threshold. If not, it rests on what
        galleries like this one usually need. True of any `threshold` that you set.
    false_reject_range, false_accept_range : (float, float) or None
        Each rate falls in its range for about four in five galleries like this one. None without examples.
    recent_rejected : float or None
        The share of the latest observations that were not called known.
    recent_false_reject, recent_false_accept : float or None
        The two rates on the latest examples and late labels, judged before they were learned.
    """

    false_reject: float | None = None
    false_accept: float | None = None
    calibrated: bool = False
    false_reject_range: Range | None = None
    false_accept_range: Range | None = None
    recent_rejected: float | None = None
    recent_false_reject: float | None = None
    recent_false_accept: float | None = None


UNKNOWN = Rates(false_reject_range=(0.0, 1.0), false_accept_range=(0.0, 1.0))


def choose(forecast: Forecast, options: Options) -> float:
    """The highest novelty that is still known.

    A rate that the user asks for is a ceiling: it is undercut for as long as the other stays negligible.
    """
    thresholds, false_reject, false_accept, _, n_strangers, is_normal = forecast

    def accepting(rates: np.ndarray, rate: float) -> float:
        return float(np.interp(rate, rates, thresholds))

    cheapest = thresholds[np.argmin(false_reject[:, MEAN] + _STRANGER_COST * false_accept[:, MEAN])]
    usual = min(float(cheapest), accepting(false_accept[:, MEAN], _MOST_FALSE_ACCEPTS if n_strangers else 1))
    if not n_strangers and not options.false_accept and (options.false_reject or is_normal):
        # A lone class may be all that is normal, and nothing says how slight the next fault will be.
        return rejecting(forecast, options.false_reject or _LONE_CLASS_REJECTS)
    if options.false_reject:
        harmless = min(accepting(false_accept[:, HIGH], _NEGLIGIBLE), usual)
        return max(rejecting(forecast, options.false_reject), harmless)
    if options.false_accept:
        harmless = max(float(np.interp(-_NEGLIGIBLE, -false_reject[:, HIGH], thresholds)), usual)
        return min(accepting(_estimates(false_accept), options.false_accept), harmless)
    return max(usual, rejecting(forecast, _MOST_NORMAL_REJECTS)) if is_normal else usual


def rejecting(forecast: Forecast, rate: float) -> float:
    """The threshold at which this share of known points is turned away."""
    return float(np.interp(-rate, -_estimates(forecast.false_reject), forecast.thresholds))


def is_calibrated(forecast: Forecast, options: Options) -> bool:
    """Whether there were enough held-out novelties to measure the threshold."""
    needed = max(PLENTY, 1 / (options.false_reject or options.false_accept or 1) - 1)
    return (forecast.n_strangers if options.false_accept else forecast.n_known) >= needed


def chances(forecast: Forecast, threshold: float) -> tuple[float, float]:
    """Of a false rejection, and of a false accept."""
    reject, accept = (np.interp(threshold, forecast.thresholds, _estimates(rates)) for rates in forecast[1:3])
    return round(float(reject), 6), round(float(accept), 6)


def expected(forecast: Forecast, threshold: float, calibrated: bool) -> Rates:
    reject, accept = chances(forecast, threshold)
    return Rates(
        reject if forecast.n_known else None,
        accept if forecast.n_strangers else None,
        calibrated,
        _range(forecast.thresholds, forecast.false_reject, threshold),
        _range(forecast.thresholds, forecast.false_accept, threshold),
    )


def _range(thresholds: np.ndarray, rates: np.ndarray, threshold: float) -> Range:
    low, high = (round(float(np.interp(threshold, thresholds, rates[:, end])), 6) for end in (LOW, HIGH))
    return low, high


def _estimates(rates: np.ndarray) -> np.ndarray:
    """The means, kept within their ranges: no threshold helps against a rare disaster, such as a twin."""
    return np.minimum(np.maximum(rates[:, MEAN], rates[:, LOW]), rates[:, HIGH])
