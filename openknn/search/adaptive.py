"""The exact Euclidean scan, in the layout that suits the points: flat, projected or clustered.

From time to time a survey looks at the points. If another layout would be quicker, that is built beside
the present one, and then takes over. Each change pays for one short step of this work, so none stalls.
All layouts give the same answers, so a file says nothing of them.
"""

from collections.abc import Iterator

import numpy as np

from openknn.search.codes import EUCLIDEAN
from openknn.search.flat import Flat
from openknn.search.survey import FEWEST_POINTS, Layout, Surveyor
from openknn.search.table import Table

_FEWEST_CHANGES = 3 * FEWEST_POINTS // 4  # between surveys; too few to empty a store that was surveyed
_ROWS_A_STEP = 8  # of a batch; they pay for one step together
_VALUES_A_STEP = 1 << 17  # that a new layout takes in


class Adaptive:
    """Codes for every slot of a table, which reports its changes as it does to `Flat`."""

    name = "flat"

    def __init__(self, table: Table) -> None:
        self._table, self._surveyor = table, Surveyor(table)
        self._use(Flat(table, EUCLIDEAN))
        self._survey: Iterator[Layout | None] | None = None
        self._successor: Layout | None = None
        self._covered = 0  # the slots that the successor has taken in
        self._changes_left = FEWEST_POINTS  # until the next survey
        self._count_batch(table.size)

    def added(self, slot: int) -> None:
        self.layout.added(slot)
        self._changes_left -= 1
        if self._changes_left <= 0:
            self._work(1)

    def added_many(self, start: int) -> None:
        self.layout.cover(start, self._table.size)
        self._count_batch(self._table.size - start)

    def removed(self, slot: int) -> None:
        self.layout.removed(slot)
        self._changes_left -= 1
        if self._changes_left <= 0:
            if self._successor:
                self._successor.fit()
                self._successor.removed(slot)
            self._work(1)

    def fit(self) -> None:
        self.layout.fit()

    def _use(self, layout: Layout) -> None:
        self.layout, self.plan = layout, layout.plan

    def _count_batch(self, count: int) -> None:
        self._changes_left -= count
        if self._changes_left <= 0:
            self._work(1 + count // _ROWS_A_STEP)

    def _work(self, steps: int) -> None:
        while steps and not self._successor:
            self._survey = self._survey or self._surveyor.steps(self.layout)
            with np.errstate(all="ignore"):  # equal or extreme points spoil an estimate, and no more
                chosen = next(self._survey)
            if chosen is self.layout:
                self._rest()
                return
            self._successor, self._covered, steps = chosen, 0, steps - 1
        if successor := self._successor:
            size = self._table.size
            start = min(self._covered, size)
            self._covered = min(start + steps * (_VALUES_A_STEP // self._table.width + 64 & -64), size)
            if self._covered == size:  # first, so that the old codes are freed before the new fill memory
                self._use(successor)
                self._rest()
            successor.cover(start, self._covered)

    def _rest(self) -> None:
        self._survey = self._successor = None
        self._changes_left = max(self._table.size // 3, _FEWEST_CHANGES)
