"""Anchor cells: each point lies, as a sign code, in the cell of its nearest anchor.

There is no training step to repeat. A cell splits when it is too full, moves its anchor when its points
have been replaced, and dissolves when half of them are gone; each time, boundary points change hands.
"""

import math

import numpy as np

from openknn import archive
from openknn.jit import direct
from openknn.search import probing
from openknn.search.buffer import Buffer
from openknn.search.codes import CODECS, MEASURE
from openknn.search.embedding import checked_points
from openknn.search.flat import Flat
from openknn.search.pages import PAGE, Pages
from openknn.search.plan import Plan
from openknn.search.signs import SIGNS
from openknn.search.table import Table

_NEIGHBOURS = 32  # cells that may hand points to a new anchor
_SAMPLE, _ROUNDS = 64, 6  # points for each anchor, and rounds of k-means, in a bulk load
_VALUES_AT_A_TIME = 2**20

# For each cell: its size when its anchor was placed, the arrivals since, and a size up to which it need
# not try to split again, because its points are too alike.
_BORN, _ARRIVALS, _PATIENCE = range(3)


class Anchors:
    """Cells over every slot of a table, which reports its changes as it does to `Flat`."""

    name = "anchors"

    def __init__(self, table: Table, state: archive.State | None = None) -> None:
        self._table = table
        self._found, self._distance = np.empty(1, np.int64), np.empty(1, np.float32)
        self._admit = direct(probing.admit, 0, 0, 0, 0, 0)
        self._follow_removal = direct(probing.follow_removal, 0, 0, 0)
        self._renumber = direct(probing.renumber, 0, 0, 0)  # compiled now, so that no removal stalls for it
        self._flow = Buffer(np.int32, rows=probing.BINS)  # arrivals less departures, by distance to anchor
        if state is None:
            self._start_afresh()
        else:
            self._restore(state)

    def __len__(self) -> int:
        return self._anchors.size

    def candidates(self, probes: int, reach: float) -> Plan:
        """The plan that ranks the points of at most `probes` cells by their codes."""
        return Plan(
            probing.scan,
            grain=16,
            inner=self._router.plan(),
            inner_k=probes,
            reach=reach,
            layout=self._pages.address,
            table=self._table.address,
            measure=MEASURE.address(SIGNS.measure),
            tile=16,
            fixed_bytes=probing.scan_bytes(self._table.width),
        )

    def needs(self, queries: np.ndarray, slots: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The probes and the reach that take each query to each of its `slots`; infinite past `most`."""
        needs = probing.find_needs(self._anchors.address, queries, self._pages.cells_of(slots))
        probes, reaches = np.where(needs[0] > most, np.inf, needs)
        return probes, reaches

    def take_shift(self) -> float:
        """How many of the changes since the last call surely did not swap a point for its like.

        Points are compared by their distance to their anchor, as in Kolmogorov and Smirnov's test.
        """
        nearer = self._flow.array.cumsum()
        self._flow.array[:] = 0
        return float((np.abs(nearer) + np.abs(nearer[-1] - nearer)).max())

    def added(self, slot: int) -> None:
        router, point = self._router.plan(), self._table.points_in(slot)
        router.search(router.address, point, self._found, self._distance, 1, np.inf, False, 0, 0)
        self._pages.reserve(1)
        cell = self._found.item()
        self._admit(self._pages.address, self._anchors.address, slot, cell, self._flow.address)
        self._history[cell, _ARRIVALS] += 1
        self._tend(cell)

    def added_many(self, start: int) -> None:
        if self._table.size >= 2 * start:
            self._start_afresh()
            return
        targets = self._route_range(start)
        self._seat(np.arange(start, self._table.size), targets)
        probing.note_arrivals(self._pages.address, start, self._flow.address)
        np.add.at(self._history[:, _ARRIVALS], targets, 1)
        self._tend_all(np.unique(targets))

    def removed(self, slot: int) -> None:
        cell, was_anchor = self._follow_removal(self._pages.address, slot, self._flow.address)
        if was_anchor and self._pages.counts[cell]:  # a removed point must not live on as an anchor
            self._move_anchor(cell, split=False)
        else:
            self._dissolve_if_shrunken(cell)

    def fit(self) -> None:
        self._pages.reserve(1)

    def state(self) -> archive.State:
        return {
            "anchors": self._anchors.rows.array[: len(self)].copy(),
            "history": self._history[: len(self)].copy(),
            "cells": self._pages.cells_of(slice(self._table.size)),
            "flow": self._flow.array.copy(),
        }

    def _restore(self, state: archive.State) -> None:
        anchors = checked_points(state["anchors"], None, self._table.width)
        targets = archive.checked(state["cells"], "i4", self._table.size)
        if not (len(anchors) and ((targets >= 0) & (targets < len(anchors))).all()):
            raise ValueError("its cells do not fit its anchors")
        self._set_anchors(anchors)
        self._seat(np.arange(self._table.size), targets.astype(np.int64))
        self._history[: len(self)] = archive.checked(state["history"], "i4", len(self), 3)
        if "flow" in state:
            self._flow.array[:] = archive.checked(state["flow"], "i4", probing.BINS)

    @property
    def _history(self) -> np.ndarray:
        return self._anchors.columns["history"].array

    @property
    def _usual_size(self) -> int:
        """Cells grow with the store, which balances routing against scanning."""
        return max(160, math.isqrt(self._table.size) // 2)

    def _set_anchors(self, anchors: np.ndarray) -> None:
        """Start over with empty cells. An anchor's id, its slot and its cell are one number."""
        self._anchors = Table(self._table.width, {"history": (np.int32, 3)})
        self._anchors.extend(anchors, np.arange(len(anchors)))
        self._router = Flat(self._anchors, CODECS["euclidean"])
        self._pages = Pages(self._table, SIGNS.words(self._table.width), SIGNS.encode)
        self._pages.reserve_cells(len(anchors))

    def _start_afresh(self) -> None:
        size, count = self._table.size, max(1, self._table.size // self._usual_size)
        chosen = np.random.default_rng(size).choice(size, min(size, count * _SAMPLE), replace=False)
        sample = self._table.points_in(chosen)
        self._set_anchors(sample[:count])
        for _ in range(_ROUNDS):
            self._set_anchors(_means(sample, self._route(sample)))
        self._seat(np.arange(size), self._route_range(0))
        probing.note_arrivals(self._pages.address, 0, self._flow.address)
        self._history[: len(self), _BORN] = self._pages.counts[: len(self)]
        self._tend_all(np.arange(len(self)))

    def _route(self, points: np.ndarray, k: int = 1) -> np.ndarray:
        return self._router.plan().search_many(points, min(k, len(self)))[0].ravel()

    def _route_range(self, start: int) -> np.ndarray:
        stop, step = self._table.size, _VALUES_AT_A_TIME // self._table.width + 1
        runs = (slice(first, min(first + step, stop)) for first in range(start, stop, step))
        return np.concatenate([self._route(self._table.points_in(run)) for run in runs])

    def _seat(self, slots: np.ndarray, targets: np.ndarray) -> None:
        order = np.argsort(targets, kind="stable")  # so that a cell's pages lie together
        self._pages.reserve(len(slots) // PAGE + min(len(slots), len(self)))
        probing.seat(self._pages.address, self._anchors.address, slots[order], targets[order])

    def _reseat(self, slots: np.ndarray) -> None:
        self._seat(slots, self._route(self._table.points_in(slots)))

    def _empty(self, cell: int) -> np.ndarray:
        slots = np.empty(self._pages.counts[cell], np.int32)
        probing.empty(self._pages.address, cell, slots)
        return np.sort(slots).astype(np.int64)

    def _tend_all(self, cells: np.ndarray) -> None:
        for _ in range(32):  # each round halves the cells that are too full
            for cell in cells.tolist():
                if cell < len(self):
                    self._tend(cell)
            patience = self._history[: len(self), _PATIENCE]
            cells = np.flatnonzero(
                self._pages.counts[: len(self)] > np.maximum(2 * self._usual_size, patience)
            )

    def _tend(self, cell: int) -> None:
        born, arrivals, patience = self._history[cell].tolist()
        count = self._pages.counts.item(cell)
        is_full = count > max(2 * self._usual_size, patience)
        if is_full or (count and arrivals > max(born, PAGE)):
            self._move_anchor(cell, is_full)

    def _move_anchor(self, cell: int, split: bool) -> None:
        """Put a cell's anchor at the mean of its points, or two anchors at the means of their halves."""
        slots = self._empty(cell)
        points = self._table.points_in(slots)
        centres = _two_means(points) if split else _means(points, np.zeros(len(points), int))
        rivals = np.array([cell, len(self)][: len(centres)])
        self._anchors.rows.array[cell] = centres[0]
        self._router.added(cell)
        if len(centres) == 2:
            self._pages.reserve_cells(len(self) + 1)
            self._anchors.append(centres[1], len(self))
            self._router.added(len(self) - 1)

        near = np.unique(self._route(centres, _NEIGHBOURS))
        strays = np.empty(self._pages.counts[near].sum(), np.int32)
        count = probing.release_strays(self._pages.address, self._anchors.address, near, rivals, strays)
        self._reseat(np.concatenate([slots, strays[:count]]))
        for rival, size in zip(rivals, self._pages.counts[rivals], strict=True):
            self._history[rival] = size, 0, size * 1.25 if split and size > len(slots) - 8 else 0
        for other in near[::-1].tolist():  # from the top, because dissolving renumbers the last cell
            self._dissolve_if_shrunken(other)

    def _dissolve_if_shrunken(self, cell: int) -> None:
        count = self._pages.counts.item(cell)
        if 2 * count > min(self._history.item(cell, _BORN), self._usual_size) or len(self) == 1:
            return
        slots, last = self._empty(cell), len(self) - 1
        self._anchors.rows.array[cell], self._history[cell] = (
            self._anchors.rows.array[last],
            self._history[last],
        )
        self._router.added(cell)
        self._router.removed(self._anchors.remove(last))
        self._renumber(self._pages.address, last, cell)
        self._reseat(slots)


def _means(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The mean of each group that has points."""
    sums, counts = np.zeros((groups.max() + 1, points.shape[1])), np.bincount(groups)
    probing.add_rows(points, groups, sums)
    return (sums[counts > 0] / counts[counts > 0, None]).astype(np.float32)


def _two_means(points: np.ndarray) -> np.ndarray:
    """Two centres, or one if the points are all the same."""
    centred = points - points.mean(axis=0)
    centred /= np.abs(centred).max() or 1
    axis = centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(3):  # toward the principal axis
        axis = centred @ axis @ centred
        axis /= np.abs(axis).max() or 1
    sides = centred @ axis > 0
    for _ in range(4):
        if sides.all() or not sides.any():
            break
        a, b = _means(centred, sides.astype(int))
        sides = centred @ (b - a) > (b @ b - a @ a) / 2
    return _means(points, sides.astype(int))
