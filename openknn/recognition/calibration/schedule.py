"""When to tune and to calibrate. Counts decide, never the clock, so the same calls give the same model."""

from typing import Any

import msgspec

# A validation uses at most 2,000 points, so beyond that only news could sway it.
MILESTONES = (200, 2_000)
_YOUNG = 16
_SMALL, _LARGE = 64, 500  # points
_LONGEST_WAIT = 10_000
_BATCH_SHARE = 1 / 32  # a batch that is so much of a small gallery is fitted as if all had come at once
_TESTED = 128  # new examples are tested at the rate of so many for each gallery's worth of them
_GOLDEN = (5**0.5 - 1) / 2


class Stage(msgspec.Struct, frozen=True):
    """A gallery at some time."""

    changes: int = 0  # how many points have ever come, gone or changed class
    size: int = 0
    n_classes: int = 0


class Schedule(msgspec.Struct):
    """The latest tuning and calibration. Methods take the gallery `now`, after a call of `count` changes."""

    tuned: Stage = Stage()
    calibrated: Stage = Stage()
    due: int = 0  # the number of changes at which to calibrate
    drift: int = 0  # the number of changes at the latest drift

    def is_stale(self, changes: int, size: int, n_classes: int, count: int) -> bool:
        was = self.calibrated
        is_fresh = (
            changes < self.due
            and 0.7 * was.size < size < _growth(was.size) * was.size
            and 0.8 * was.n_classes < n_classes < 1.25 * was.n_classes
            and (count == 1 or count < (_BATCH_SHARE * size if size < _LARGE else changes / 10))
        )
        return not is_fresh and count > 0 and changes > was.changes

    def has_turned_over(self, now: Stage) -> bool:
        """Whether half of the points that were tuned on may have gone. That is so before the first tuning."""
        was = self.tuned
        return (now.changes - was.changes) - (now.size - was.size) >= was.size

    def has_outgrown_tuning(self, now: Stage, count: int) -> bool:
        was = self.tuned
        if now.size < _YOUNG or (now.size < _LARGE and count >= max(2, _BATCH_SHARE * now.size)):
            return True
        if self.drift and _has_passed_milestone(was.changes - self.drift, now.changes - self.drift):
            return True
        age = was.size + now.changes - was.changes
        has_news = now.n_classes >= 1.5 * was.n_classes or 2 * count >= was.size
        return age >= 1.5 * was.size and (has_news or _has_passed_milestone(was.size, age))

    def note_calibration(self, now: Stage) -> None:
        wait = (_growth(now.size) - 1) * now.size
        if now.changes > 2 * now.size:  # under a cap, changes go on without growth
            wait = max(wait, min(now.changes, _LONGEST_WAIT) / (1 if now.size >= _LARGE else 2))
        self.calibrated, self.due = now, now.changes + int(wait)
        if self.drift:  # the gallery is young again, and changes as fast as a young one
            self.due = min(self.due, now.changes + max(now.changes - self.drift, MILESTONES[0]))

    def note_drift(self, changes: int) -> None:
        self.drift, self.due = changes, min(self.due, changes + MILESTONES[0])

    def hasten(self) -> None:
        """Calibrate as soon as an eighth of the gallery is new."""
        self.due = min(self.due, self.calibrated.changes + max(self.calibrated.size // 8, _YOUNG))


def is_tested(change: Any, size: int) -> Any:
    """Whether to judge the example that makes this change before it is learned. It also takes an array.

    A search takes longer in a larger gallery, so this keeps the mean cost of learning level.
    """
    return change * _GOLDEN % 1 * size < _TESTED


def _growth(size: int) -> float:
    """How many times a gallery may grow on one calibration. That moves a large one's rates less."""
    return 3 if size >= MILESTONES[-1] else 2 if size >= 2 * _LARGE else 1.5 if size >= _SMALL else 1.3


def _has_passed_milestone(before: int, after: int) -> bool:
    return any(before < milestone <= after for milestone in MILESTONES)
