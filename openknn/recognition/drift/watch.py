"""Notice when something starts to happen more often than expected."""

import math
from typing import Any

import msgspec

from openknn.transactions import UndoLog

_BLOCK = 16  # outcomes make one score, whose standard deviation is about one
_SLACK, _LIMIT = 0.5, 8.0  # of the Page-Hinkley test: a false alarm in some 20,000 blocks
_MEMORY = 256  # blocks after which the detector starts afresh
_SETTLED = 24  # blocks for which an alarm stands
_FURTHER = 4.0  # a score this far above those of a rise that is known is a new rise
_FORGETTING = 1 / 64


class Readings(msgspec.Struct):
    count: int = 0
    hits: int = 0  # in the present block
    usual: float = 0.0  # the rate in the long run
    calm: int = _SETTLED  # blocks since the last alarm
    level: float = 0.0  # the usual score since the last report, or zero once the rate is back
    relief: float = 0.0  # a CUSUM of how far the scores have been below half of that
    scores: list[float] = []  # all that the detector has seen, from which a saved one is made again


class Watch:
    """Feeds river's Page-Hinkley detector with how far a rate lies above its target."""

    def __init__(self, undo: UndoLog) -> None:
        self._undo = undo
        self.restore(Readings())

    def restore(self, readings: Readings) -> None:
        self.readings = readings
        self._detector: Any = None

    @property
    def is_alarmed(self) -> bool:
        return self.readings.calm < _SETTLED

    def note(self, hit: bool, target: float | None = None) -> tuple[float, float] | None:
        """Count one outcome. When the rate rises, return the recent rate and the expected one.

        With no target, the rate is expected to stay as it has been.
        """
        self._undo.append((self.restore, self.readings))
        readings = self.readings = msgspec.structs.replace(self.readings)
        readings.count += 1
        readings.hits += hit
        if readings.count % _BLOCK:
            return None
        rate, readings.hits, n_blocks = readings.hits / _BLOCK, 0, readings.count // _BLOCK
        expected = target if target is not None else readings.usual if n_blocks > 1 else rate
        readings.usual += (rate - readings.usual) * max(1 / n_blocks, _FORGETTING)
        readings.calm += 1
        score = _steadied(rate) - _steadied(expected)
        if not self._detects(score):
            self._rearm(score)
            return None
        is_news = not readings.level or score > readings.level + _FURTHER
        readings.level = max(score if is_news else (readings.level + score) / 2, _SLACK)
        readings.calm, readings.relief = 0, 0.0
        return (rate, expected) if is_news else None

    def _rearm(self, score: float) -> None:
        """Once the rate is back, the next rise is news again."""
        readings = self.readings
        readings.relief = max(readings.relief + readings.level / 2 - score, 0.0)
        if readings.level and (readings.relief >= _LIMIT or not self.is_alarmed):
            readings.level, readings.scores, self._detector = 0.0, [], None

    def _detects(self, score: float) -> bool:
        scores = self.readings.scores
        if self._detector is None:
            from river.drift import PageHinkley  # takes a second, which only drift=True should pay

            self._detector = PageHinkley(delta=_SLACK, threshold=_LIMIT, mode="up")
            for earlier in [0.0] * _MEMORY + scores:  # it tests against its mean, so start that on target
                self._detector.update(earlier)
        self._detector.update(score)
        scores = self.readings.scores = [*scores, score]
        has_detected = self._detector.drift_detected
        if has_detected or len(scores) >= _MEMORY:
            self._detector, self.readings.scores = None, []
        return has_detected


def _steadied(rate: float) -> float:
    """Anscombe's transform, under which a block's rate varies alike whether it is high or low."""
    return 2 * math.sqrt(_BLOCK) * math.asin(math.sqrt((rate * _BLOCK + 3 / 8) / (_BLOCK + 3 / 4)))
