"""What a set of trials shows."""

from collections import Counter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from scipy.special import stdtrit

from openknn.cli.evaluation.trials import OURS, Trial
from openknn.recognition.calibration.forecast import LEVELS
from openknn.recognition.calibration.thresholds import Range, Rates

FALSE_ACCEPTS = np.linspace(0, 1, 501)  # where the curves are measured
_PAIRS = 5


class Score(msgspec.Struct, frozen=True):
    """One rule's results. A share is None if there was no row to measure it on.

    Attributes
    ----------
    accuracy
        The share of rows of known classes whose best class is right, were none turned away.
    open_set_error
        The chance that such a row is misnamed, or scored stranger than one of an unseen class.
    named_right
        The share of them that is accepted and named right, with as many strangers let in as openknn lets in.
    curve
        The same share at each of `FALSE_ACCEPTS`.
    """

    rule: str
    accuracy: float | None
    open_set_error: float | None
    named_right: float | None
    curve: list[float]


class Confusion(msgspec.Struct, frozen=True):
    """How many rows of one class were accepted as another, and their share of that class's rows."""

    label: Any
    taken_for: Any
    rows: int
    share: float


class Evaluation(msgspec.Struct, frozen=True):
    """The first four shares are at openknn's own threshold: three of the known rows, one of the strangers.

    `rates` are what a model of all the rows says of itself. The ranges are for later rows.
    """

    method: str
    classes: int
    known_rows: int
    stranger_rows: int
    named_right: float | None
    misnamed: float | None
    false_reject: float | None
    false_accept: float | None
    scores: list[Score]
    confused: list[Confusion]  # known classes
    mistaken: list[Confusion]  # unseen classes
    rates: Rates
    false_reject_range: Range | None = None
    false_accept_range: Range | None = None


def evaluated(
    whole: list[Trial], hiding: list[Trial], labels: list[Any], method: str, rates: Rates
) -> Evaluation:
    """Known rows are counted in the `whole` trials. All that involves strangers comes from the others."""
    known, strangers = _Outcomes.of(whole, strangers=False), _Outcomes.of(hiding, strangers=True)
    return Evaluation(
        method,
        len(labels),
        len(known.truth),
        len(strangers.truth),
        _share(known.is_right),
        _share(known.is_wrong),
        _share(~known.is_accepted),
        _share(strangers.is_accepted),
        [_score(rule, whole, hiding, _share(strangers.is_accepted) or 0) for rule in whole[0].answers],
        known.confusions(labels),
        strangers.confusions(labels),
        rates,
    )


def likely_range(
    errors: list[np.ndarray], forecast: Range | None, of_strangers: bool = False
) -> Range | None:
    """Where a rate of errors will lie on later rows, given each round's errors and the model's own forecast.

    For known rows the rounds give Student's confidence interval. Later strangers are a few other classes, as
    each round's were, so they get his prediction interval for one more round. But rounds teach less than all
    of the data and cannot show how the future will differ, which the forecast allows for. The range has both.
    """
    if not (errors := [each for each in errors if len(each)]) or forecast is None:
        return None
    rate, count, doubt = float(np.concatenate(errors).mean()), len(errors), 0.0
    if count > 1:
        spread = np.std([each.mean() for each in errors], ddof=1)
        doubt = float(stdtrit(count - 1, LEVELS[1]) * spread * (of_strangers + 1 / count) ** 0.5)
    return max(min(rate - doubt, forecast[0]), 0.0), min(max(rate + doubt, forecast[1]), 1.0)


class _Outcomes(NamedTuple):
    """openknn's verdicts on the known rows of some trials, or on their strangers."""

    truth: np.ndarray
    candidates: np.ndarray
    is_accepted: np.ndarray

    @classmethod
    def of(cls, trials: list[Trial], strangers: bool) -> "_Outcomes":
        columns = ((each.is_stranger, each.truth, each.answers[OURS][0], each.is_accepted) for each in trials)
        is_stranger, *joined = map(np.concatenate, zip(*columns, strict=True))
        return cls(*(column[is_stranger == strangers] for column in joined))

    @property
    def is_right(self) -> np.ndarray:
        return self.is_accepted & (self.candidates == self.truth)

    @property
    def is_wrong(self) -> np.ndarray:
        return self.is_accepted & (self.candidates != self.truth)

    def confusions(self, labels: list[Any]) -> list[Confusion]:
        pairs = Counter(zip(self.truth[self.is_wrong], self.candidates[self.is_wrong], strict=True))
        sizes = np.bincount(self.truth)
        return [
            Confusion(labels[a], labels[b], n, float(n / sizes[a])) for (a, b), n in pairs.most_common(_PAIRS)
        ]


def _score(rule: str, whole: list[Trial], hiding: list[Trial], false_accept: float) -> Score:
    """Novelty has no scale across trials, so each known row is ranked among its own trial's strangers."""
    accuracy, is_right = _share(_is_right(rule, whole)), _is_right(rule, hiding)
    prices = []
    for _, is_stranger, _, answers in hiding:
        novelty = answers[rule][1]
        if is_stranger.any():
            strangers = np.sort(novelty[is_stranger])
            # The share of strangers that comes in with each known row.
            prices.append(np.searchsorted(strangers, novelty[~is_stranger], "right") / len(strangers))
    if len(prices) < len(hiding) or not len(is_right):
        return Score(rule, accuracy, None, None, [])
    price = np.where(is_right, np.concatenate(prices), np.inf)
    curve = np.searchsorted(np.sort(price), FALSE_ACCEPTS, "right") / len(price)
    named_right = _share(price <= false_accept)
    return Score(rule, accuracy, float(price.clip(max=1).mean()), named_right, curve.tolist())


def _is_right(rule: str, trials: list[Trial]) -> np.ndarray:
    """For each known row, whether the rule's best class is its own."""
    return np.concatenate([(each.answers[rule][0] == each.truth)[~each.is_stranger] for each in trials])


def _share(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None
