"""Sign codes alone: scan those of all points. It suits wide data that does not cluster."""

import numpy as np

from openknn import archive
from openknn.search.embedding import checked_points
from openknn.search.flat import SEGMENT, Flat
from openknn.search.plan import Plan
from openknn.search.signs import SIGNS
from openknn.search.table import Table


class SignScan(Flat):
    """A filter like `Anchors`, with one cell that every query probes."""

    name = "lsh"

    def __init__(self, table: Table, state: archive.State | None = None) -> None:
        super().__init__(table, SIGNS)
        if state is not None:  # the guesses, unlike exact answers, depend on the centres
            used = -(-table.size // SEGMENT)
            self._writes_left[:used] = archive.checked(state["writes_left"], "i8", used).tolist()
            self._centres.array[:used] = checked_points(state["centres"], used, table.width)
            self._encode(self.address, 0, table.size, -1)

    def __len__(self) -> int:
        return 1

    def removed(self, slot: int) -> None:
        super().removed(slot)
        segment, rest = divmod(self._table.size, SEGMENT)
        if not rest:  # an empty segment is not saved, so it must not remember anything
            self._centres.array[segment] = self._writes_left[segment] = 0

    def candidates(self, probes: int, reach: float) -> Plan:
        return self.plan()

    def needs(self, queries: np.ndarray, slots: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(slots.shape), np.zeros(slots.shape)

    def take_shift(self) -> float:
        return np.inf  # it cannot tell like from unlike, so every change counts

    def state(self) -> archive.State:
        used = -(-self._table.size // SEGMENT)
        return {
            "centres": self._centres.array[:used].copy(),
            "writes_left": np.array(self._writes_left[:used], np.int64),
        }
