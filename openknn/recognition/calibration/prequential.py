"""Errors on new examples, judged before they are learned (Dawid 1984), and the correction that follows."""

import math

import msgspec
import numpy as np

from openknn.recognition.calibration.forecast import Forecast

MEMORY = 256  # the latest this many trials make up "lately"
_DOUBT = 1.5  # standard deviations of a count of errors, which are put down to chance
_MOST_EXCESS = (
    4.0  # users label what went wrong more readily than what went well, which must not open the gate
)


class Tally(msgspec.Struct, frozen=True):
    """Fading sums over the trials of one kind of error."""

    trials: float = 0.0
    errors: float = 0.0
    expected: float = 0.0  # errors, by the uncorrected forecast of the time

    def faded(self, share: float) -> "Tally":
        return Tally(share * self.trials, share * self.errors, share * self.expected)

    def after(self, errors: list[bool], chance: float = 0.0) -> "Tally":
        """With more trials, each of which had this chance of an error."""
        count = len(errors)
        share = (1 - 1 / MEMORY) ** count
        return Tally(
            share * self.trials + count,
            share * self.errors + sum(errors),
            share * self.expected + count * chance,
        )

    @property
    def rate(self) -> float | None:
        return self.errors / self.trials if self.trials else None

    @property
    def excess(self) -> float:
        """How many times too low the forecast has been, beyond doubt. It is never taken to be too high.

        A fresh example is often of the same sitting as the last, so few errors prove nothing.

        Examples
        --------
        >>> Tally(100, 7, 5).excess, round(Tally(100, 25, 5).excess, 1)
        (1.0, 3.1)
        """
        ratio = (self.errors - _DOUBT * math.sqrt(self.errors) + 1) / (self.expected + 1)
        return min(max(ratio, 1.0), _MOST_EXCESS)


def corrected(forecast: Forecast, rejects: Tally, accepts: Tally) -> Forecast:
    return forecast._replace(
        false_reject=np.minimum(rejects.excess * forecast.false_reject, 1),
        false_accept=np.minimum(accepts.excess * forecast.false_accept, 1),
    )
