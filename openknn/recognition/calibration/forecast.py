"""Forecast tomorrow's error rates at any threshold, from the novelties of today's held-out examples.

With many examples, classes and sittings, the held-out rates are the answer. With few they mislead, in ways
that a small network has learned from simulated galleries: amortised inference (Cranmer et al. 2020).
`benchmarks/fit_forecast.py` makes its weights. Run it again after any change to the score or to `features`.
"""

import functools
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from openknn import archive
from openknn.recognition.calibration.statistics import class_medians, quantiles

WEIGHTS = Path(__file__).with_name("forecast.npz")
MEAN, LOW, HIGH = range(3)  # of a rate, over the galleries that look like this one
LEVELS = (0.07, 0.93)  # of the two quantiles
FLOOR = 0.002  # quantiles are fitted to rates that are drawn in by this much, so that none is 0 or 1
PLENTY = 100  # held-out novelties, from which their own rates can be trusted

_OVERLAP = 0.01  # an equal error rate
_PULL = 0.2  # of the mean toward the held-out rate, in logs
_BELIEVED = (0.7, 3)  # times the held-out rate, which the two ends of the range then do not exceed
_RANKS = 1 / (1 + np.exp(-np.sinh(np.linspace(-3, 3, 40))))
_STEPS = np.linspace(0, 1, 64)
_KNOWN_MARKS, _STRANGER_MARKS = (0.1, 0.5, 0.75, 0.9, 0.97, 1), (0, 0.03, 0.1, 0.25, 0.5, 0.9)


class Novelties(NamedTuple):
    """Those of some examples, sorted, with the class of each."""

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, codes: np.ndarray, is_kept: np.ndarray) -> "Novelties":
        rows = np.flatnonzero(is_kept)[np.argsort(values[is_kept], kind="stable")]
        return cls(values[rows], codes[rows])

    def share_below(self, thresholds: np.ndarray, balanced: bool = False) -> np.ndarray:
        """If `balanced`, a class counts by the root of its size, so a huge one does not speak for all."""
        weights = np.bincount(self.codes)[self.codes] ** (-0.5 * balanced)
        return np.interp(thresholds, self.values, (weights.cumsum() - weights / 2) / weights.sum())


class Measurements(NamedTuple):
    """All that the forecast reads. Novelties are on the scale of a log distance."""

    known: Novelties  # of examples without their fold
    strangers: Novelties  # of examples without their class, unless that is another's double or they are odd
    hidden: Novelties  # of all the examples without their class
    scrambled: np.ndarray  # sorted, of examples whose values were shuffled
    facts: np.ndarray  # about the gallery, each of the order of one


class Forecast(NamedTuple):
    """Both rates at each of some rising thresholds, in the columns `MEAN`, `LOW` and `HIGH`."""

    thresholds: np.ndarray
    false_reject: np.ndarray
    false_accept: np.ndarray
    n_known: int = 0  # held-out novelties that it rests on
    n_strangers: int = 0
    is_normal: bool = False  # whether one class has examples enough, and nearly all, to be what is normal

    @classmethod
    def from_state(cls, state: archive.State) -> "Forecast":
        thresholds = archive.checked(state["thresholds"], "f8", None)
        if not len(thresholds):
            raise ValueError("its forecast is empty")
        rates = (archive.checked(state[name], "f8", len(thresholds), 3) for name in cls._fields[1:3])
        counts = int(state["n_known"]), int(state["n_strangers"])
        return cls(thresholds, next(rates), next(rates), *counts, bool(state["is_normal"]))


def predict(measured: Measurements, is_monitor: bool = False, plenty: int = PLENTY) -> Forecast:
    """`is_monitor` says that a lone class is all that is normal, and so no mere burst.

    From `plenty` held-out examples on, their own false rejections are believed.
    """
    thresholds = candidates(measured)
    rates = _network(features(measured, thresholds)).reshape(-1, 2, 3)
    rates[:, :, LOW:] = np.sort((rates[:, :, LOW:] - FLOOR) / (1 - 2 * FLOOR)).clip(0, 1)
    rejects, accepts = rates[:, 0], rates[:, 1]
    held_out = np.column_stack(
        [_false_rejects(measured.known, thresholds, plenty), _false_accepts(measured.strangers, thresholds)]
    )
    # Where plenty of examples overlap with the strangers, they are none either, and can be nearly believed.
    if held_out.min(axis=1).max() > _OVERLAP or (is_monitor and held_out.any()):
        rejects[:, MEAN] = rejects[:, MEAN] ** (1 - _PULL) * held_out[:, 0] ** _PULL
        rejects[:, LOW:] = np.minimum(rejects[:, LOW:], held_out[:, :1] * _BELIEVED)
    rates[:, :, [MEAN, HIGH]] = np.maximum(rates[:, :, [MEAN, HIGH]], held_out[:, :, None])
    rejects, accepts = np.minimum.accumulate(rejects), np.minimum.accumulate(accepts[::-1])[::-1]
    return Forecast(thresholds, rejects, accepts, len(measured.known.values), len(measured.strangers.values))


def count(measured: Measurements) -> Forecast:
    """The held-out rates as they are, for a threshold that the user gave as a plain distance."""
    thresholds, known, strangers = candidates(measured), measured.known, measured.strangers
    let_in = np.searchsorted(known.values, thresholds, "right") / max(len(known.values), 1)
    accepted = np.searchsorted(strangers.values, thresholds, "right") / max(len(strangers.values), 1)
    # Examples of one sitting err together, and so do strangers of one class.
    rejects = _with_range(1 - let_in, min(len(known.values), PLENTY))
    accepts = _with_range(accepted, len(np.unique(strangers.codes)))
    return Forecast(thresholds, rejects, accepts, len(known.values), len(strangers.values))


def _with_range(rates: np.ndarray, n_trials: int) -> np.ndarray:
    """Wilson's (1927) score interval, between the `LEVELS`."""
    square = NormalDist().inv_cdf(LEVELS[1]) ** 2
    middle = rates * n_trials + square / 2
    reach = np.sqrt(square * (rates * (1 - rates) * n_trials + square / 4))
    return np.column_stack([rates, *(np.array([middle - reach, middle + reach]) / (n_trials + square))]).clip(
        0, 1
    )


def _false_rejects(known: Novelties, thresholds: np.ndarray, plenty: int) -> np.ndarray:
    """Those of the held-out examples, if they are plenty. So for `_false_accepts`."""
    if len(known.values) < plenty:
        return np.zeros(len(thresholds))
    below = np.minimum(known.share_below(thresholds), known.share_below(thresholds, balanced=True))
    return (1 - below) * (thresholds <= known.values[-1])


def _false_accepts(strangers: Novelties, thresholds: np.ndarray) -> np.ndarray:
    if len(strangers.values) < PLENTY:
        return np.zeros(len(thresholds))
    return strangers.share_below(thresholds, balanced=True) * (thresholds >= strangers.values[0])


def candidates(measured: Measurements) -> np.ndarray:
    """Thresholds from below the known novelties to beyond the strangers', closest where those are dense."""
    known, hidden, scrambled = (
        measured.known.values,
        measured.hidden.values,
        quantiles(measured.scrambled, 0.5),
    )
    sides = [values for values in (known, hidden) if len(values)]
    nearest = sides[0] if sides else measured.scrambled
    low = quantiles(known, 0.1) - 0.2 if len(known) else quantiles(nearest, 0.5) - 2
    high = max([low + 1, min(scrambled, low + 5), *(quantiles(values, 0.9) for values in sides)]) + 0.3
    ranked = [np.interp(_RANKS * (len(values) - 1), np.arange(len(values)), values) for values in sides]
    return np.sort(np.concatenate([low + _STEPS * (high - low), *ranked]))


def features(measured: Measurements, thresholds: np.ndarray) -> np.ndarray:
    """A row for each threshold: where it lies among each kind of novelty, and the facts."""
    known, strangers, hidden, scrambled, facts = measured
    columns = [
        *_position(known, _KNOWN_MARKS, thresholds),
        *_position(strangers, _STRANGER_MARKS, thresholds),
        *_gaps(quantiles(scrambled, (0.1, 0.5)), thresholds),
        _logit(hidden.share_below(thresholds)) if len(hidden.values) else 0,
        *facts,
    ]
    rows = np.empty((len(columns), len(thresholds)), np.float32)
    for row, column in zip(rows, columns, strict=True):
        row[:] = column
    return rows.T


def _position(novelties: Novelties, levels: tuple[float, ...], thresholds: np.ndarray) -> list:
    values, codes = novelties
    if not len(values):
        return [0] * (len(levels) + 9)
    medians = np.sort(class_medians(values, codes)[2])
    low, middle, high = quantiles(values, (0.15, 0.5, 0.85))
    spread = (high - low) / 2 + 0.01
    return [
        *_gaps(np.concatenate([quantiles(values, levels), quantiles(medians, (0, 0.5, 1))]), thresholds),
        np.arcsinh((thresholds - middle) / spread) / 2,
        _logit(novelties.share_below(thresholds, balanced=True)),
        *(1, np.log(len(values)) / 3, np.log(len(medians)) / 2, np.log(spread) / 2 + 1),
    ]


def _gaps(marks: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Fine near each mark, and coarse far from it."""
    return np.arcsinh(8 * (thresholds - marks[:, None])) / 2


def _logit(shares: np.ndarray) -> np.ndarray:
    return np.log(shares / (1 - shares)) / 3


def _network(rows: np.ndarray) -> np.ndarray:
    """The mean of a few networks, which differ most on galleries that are unlike the simulated ones."""
    *inner, (weights, biases) = _layers()
    for inner_weights, inner_biases in inner:
        rows = rows @ inner_weights + inner_biases
        rows *= (1 + np.tanh(rows / 2)) / 2  # SiLU
    return (1 + np.tanh((rows @ weights + biases).mean(axis=0, dtype=float) / 2)) / 2


@functools.cache
def _layers() -> list[tuple[np.ndarray, np.ndarray]]:
    with np.load(WEIGHTS) as file:
        arrays = list(file.values())
    return list(zip(arrays[::2], arrays[1::2], strict=True))
