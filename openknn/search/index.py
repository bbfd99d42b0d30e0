"""The index: points under their caller's ids, and the search for the nearest of them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import msgspec
import numpy as np

from openknn import archive
from openknn.errors import InputError, NotFoundError
from openknn.search.adaptive import Adaptive
from openknn.search.approximate import Approximate
from openknn.search.buffer import Buffer
from openknn.search.codes import CODECS, NARROW
from openknn.search.embedding import checked_points
from openknn.search.flat import Flat
from openknn.search.kdtree import KDTree
from openknn.search.plan import Plan
from openknn.search.table import Table
from openknn.settings import as_number

KINDS = ("auto", "flat", "kdtree", "anchors", "lsh")

_ID, _DISTANCE, _ANY_RADIUS = np.dtype(np.int64), np.dtype(np.float32), math.inf
_FEWEST_TO_FILTER = 512  # points; with fewer, there is nothing to audit


class Stats(msgspec.Struct, frozen=True):
    """The `index` in use, its `points` and `cells`, and the `recall` measured on `audits` exact searches."""

    index: str
    points: int
    recall: float
    audits: int
    cells: int


class Index:
    """Nearest-neighbour search over points that come and go. `Store` is the form for users.

    Points must be checked already: finite, float32, C-contiguous and `width` wide. They lie in the slots
    from 0 to `len(index)`. Any add or removal may change slots and replace the arrays, and is quickest
    if nobody holds on to them. Searches may run side by side, but not beside a change.

    Parameters
    ----------
    width : int
    distance : {"euclidean", "manhattan", "hamming", "jaccard"}
    recall : float
        The share of the true neighbours that a search finds on average.
    kind : {"auto", "flat", "kdtree", "anchors", "lsh"}
    columns : dict of name -> (dtype, shape)
        The caller's own arrays, with a row for each slot. Rows start as zeros and follow their points.

    Examples
    --------
    >>> index = Index(2, columns={"weight": (np.float32, ())})
    >>> slots = index.add_many(np.float32([[0, 0], [3, 4]]), [10, 20])
    >>> index.columns["weight"][slots] = 1, 2
    >>> slots, distances = index.nearest_many(np.float32([[3, 3]]), k=1)
    >>> index.ids[slots].item(), index.columns["weight"][slots].item(), distances.item()
    (20, 2.0, 1.0)
    """

    _layout: Flat | Adaptive | KDTree | Approximate

    def __init__(
        self,
        width: int,
        distance: str = "euclidean",
        recall: float = 1.0,
        kind: str = "auto",
        columns: Mapping[str, tuple[Any, Any]] | None = None,
    ) -> None:
        check_options(distance, recall, kind)
        self.width, self.distance, self.recall, self.kind = width, distance, float(recall), kind
        self._table = Table(width, columns or {})
        self.columns = _Columns(self._table.columns)
        self._goal, self._goal_size = _goal(width, distance, recall, kind)
        self._sound_size: int | None = None  # while a change is under way, the size before it
        self._start_flat()

    def __len__(self) -> int:
        return self._table.size

    def __reduce__(self) -> tuple:
        return self.from_state, (self.state(),)  # a copy must not share this one's addresses

    @property
    def points(self) -> np.ndarray:
        return self._table.rows.array

    @property
    def ids(self) -> np.ndarray:
        return self._table.ids.array

    def rows(self, name: str, slots: Any) -> np.ndarray:
        """A copy of the "points", or of a column, in some slots."""
        return (self.points if name == "points" else self.columns[name]).take(slots, 0)

    def slots(self) -> np.ndarray:
        """The slots in use, in the order of their ids."""
        return np.argsort(self.ids[: len(self)], kind="stable")

    def slot_of(self, id: int) -> int:
        """An id's slot, or -1 if it is not here."""
        return self._table.find(id)

    def slots_of(self, ids: Any) -> np.ndarray:
        return self._table.find_many(np.array(ids, np.int64))

    def add(self, point: np.ndarray, id: int) -> int:
        """Store a copy of a point under a new id, and return its slot."""
        slot = self._sound_size = self._table.size
        try:
            if is_new := self._table.append(point, id):
                self._layout.added(slot)
                if slot + 1 >= self._move_at:
                    self._move_over()
            self._sound_size = None
        except BaseException:
            self.mend()
            raise
        if not is_new:
            raise InputError(f"id {id} is in use; give each point its own")
        return slot

    def add_many(self, points: np.ndarray, ids: Any) -> np.ndarray:
        """`extend`, and return the new slots."""
        self.extend(points, ids)
        return np.arange(len(self) - len(points), len(self))

    def extend(self, points: np.ndarray, ids: Any, layout: archive.State | None = None) -> None:
        """Store copies of points in the next slots.

        To restore an index exactly, give a new one all its points in slot order, and its `layout_state()`.
        """
        ids, start = np.require(ids, np.int64, ["C", "A", "W"]), len(self)
        if _repeats(ids) or (start and (self._table.find_many(ids) >= 0).any()):
            raise InputError("some of the ids are repeated or in use; give each point its own")
        self._sound_size = start
        try:
            if len(ids):
                self._table.extend(points, ids)
                self._layout.added_many(start)
                if layout or len(self) >= self._move_at:
                    self._move_over(len(ids) > 1 and not layout, layout)
            self._sound_size = None
        except BaseException:
            self.mend()
            raise

    def remove(self, id: int) -> None:
        table = self._table
        self._sound_size = table.size
        try:
            if (slot := table.remove(id)) >= 0:
                self._layout.removed(slot)
                if 4 * table.size < self._goal_size and self._layout.name != "flat":
                    self._start_flat()
                if 32 < table.capacity // 2 > table.size:
                    table.fit(table.size)
                    self._layout.fit()
            self._sound_size = None
        except BaseException:
            self.mend()
            raise
        if slot < 0:
            raise NotFoundError(f"no point has id {id}")

    def discard(self, ids: Any) -> None:
        """Remove those of these points that are here, even after a change that was broken off."""
        self.mend()
        ids = np.array(ids, np.int64)
        self.remove_many(ids[self._table.find_many(ids) >= 0])

    def mend(self) -> None:
        """If Ctrl-C, a lack of memory or a fork broke a change off, drop all that it had half built."""
        if self._sound_size is not None:
            self._table.truncate(self._sound_size)
            self._start_flat()
            self._sound_size = None

    def remove_many(self, ids: Any) -> None:
        """Remove all of these points, or none if one of them is not here."""
        if len(ids) == 1:
            self.remove(int(ids[0]))
            return
        ids = np.array(ids, np.int64)
        slots = self._table.find_many(ids)
        if (slots < 0).any():
            raise NotFoundError(f"no point has id {ids[slots.argmin()]}")
        for id in self.ids[np.unique(slots)[::-1]].tolist():  # from the end, so that fewer points move
            self.remove(id)

    def nearest(
        self,
        point: np.ndarray,
        found: np.ndarray,
        distances: np.ndarray,
        radius: float = math.inf,
        as_ids: bool = False,
    ) -> int:
        """Find the `len(found)` nearest points, at least one, and return how many there are.

        Their slots (or ids) go to `found`, an int64 array, and their distances to `distances`, a float32
        array: nearest first, ties to the lower id. Points beyond `radius` are left out.
        """
        plan = self._layout.plan(len(found))
        return plan.search(plan.address, point, found, distances, 1, radius, as_ids, 0, 0)

    def plan(self, k: int) -> Plan:
        """How a kernel searches for `k` points. It serves until the next change."""
        return self._layout.plan(k)

    def search(self, point: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids and distances of a query's nearest, in new arrays."""
        size = self._table.size
        k = k if k < size else size
        ids, distances = np.empty(k, _ID), np.empty(k, _DISTANCE)
        if k:
            plan = self._layout.plan(k)
            plan.search(plan.address, point, ids, distances, 1, _ANY_RADIUS, True, 0, 0)
        return ids, distances

    def nearest_many(
        self,
        points: np.ndarray,
        k: int,
        radius: float = math.inf,
        as_ids: bool = False,
        skip: tuple[str, Any] | None = None,
        exact: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`nearest` for each row, on all cores. Rows that come out short end in -1 and infinity.

        With `skip=(name, values)`, row i passes over the points whose int32 column `name` holds `values[i]`.
        Such a search is `exact`, whatever the index's recall.
        """
        groups, skipped = 0, np.empty(0, np.int32)
        if skip:
            column, skipped = self._table.columns[skip[0]], np.ascontiguousarray(skip[1], np.int32)
            if column.array.dtype != np.int32 or column.array.ndim != 1 or skipped.shape != (len(points),):
                raise InputError("skip needs an int32 column and one value for each point")
            groups = column.address
        k = min(k, len(self))
        plan = self._layout.plan(k, exact or bool(skip) or not k)
        return plan.search_many(points, k, radius, as_ids, groups, skipped.ctypes.data)

    def let_pass(self, queries: np.ndarray) -> bool:
        """Do what `watch` would, if that is only to count them, and say whether it was. This is no change."""
        return not isinstance(layout := self._layout, Approximate) or layout.let_pass(len(queries))

    def watch(self, queries: np.ndarray) -> None:
        """Let audits see rows that are about to be searched for, so that `recall` holds for their like.

        Without this, it holds for queries like the stored points. This counts as a change.
        """
        if isinstance(layout := self._layout, Approximate):
            # The flat layout stands in, so that it remains if the audits are broken off.
            self._layout, self._move_at = layout.flat, self._goal_size
            layout.watch(queries)
            self._layout, self._move_at = layout, math.inf

    def stats(self, k: int = 10) -> Stats:
        """What the index is now, and the recall that audits measure for searches of `k` points."""
        layout = self._layout
        if not isinstance(layout, Approximate):
            return Stats(layout.name, len(self), recall=1.0, audits=0, cells=0)
        return Stats(layout.name, len(self), *layout.measured_recall(k), cells=len(layout.filter))

    def layout_state(self) -> archive.State | None:
        """What answers depend on besides the points: the cells and audits of approximate search."""
        return self._layout.state() if isinstance(self._layout, Approximate) else None

    def state(self) -> archive.State:
        size = len(self)
        return {
            "distance": self.distance,
            "recall": self.recall,
            "kind": self.kind,
            **self._saved_rows(),
            "ids": self.ids[:size].copy(),
            "columns": {name: column[:size].copy() for name, column in self.columns.items()},
            "layout": self.layout_state(),
        }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State, **options: Any) -> Self:
        """Restore an index, with every point in the slot that it had."""
        points, columns = checked_points(state["points"]), state["columns"]
        shapes = {name: (column.dtype, column.shape[1:]) for name, column in columns.items()}
        index = cls(points.shape[1], state["distance"], state["recall"], state["kind"], shapes, **options)
        index._restore_rows(points, archive.checked(state["ids"], "i8", len(points)), state)
        for name, (dtype, shape) in shapes.items():
            index.columns[name][: len(points)] = archive.checked(columns[name], dtype, len(points), *shape)
        return index

    def _saved_rows(self) -> archive.State:
        return {"points": self.points[: len(self)].copy()}

    def _restore_rows(self, points: np.ndarray, ids: np.ndarray, state: archive.State) -> None:
        self.extend(points, ids, state["layout"])

    def _start_flat(self) -> None:
        adapts = self.distance == "euclidean" and self._goal in ("flat", "kdtree")
        self._layout = Adaptive(self._table) if adapts else Flat(self._table, CODECS[self.distance])
        self._move_at = self._goal_size

    def _move_over(self, sample_now: bool = False, state: archive.State | None = None) -> None:
        """Leave the flat index for the one that suits this store."""
        if self._goal == "kdtree":
            self._layout = KDTree(self._table, self.distance)
        elif self._goal != "flat" and isinstance(self._layout, Flat):
            self._layout = Approximate(self._layout, self._table, self._goal, self.recall, state)
            if sample_now:  # otherwise the next adds share the audits, so that none of them stalls
                self._layout.audit_changes(len(self))
        self._move_at = math.inf


def _goal(width: int, distance: str, recall: float, kind: str) -> tuple[str, float]:
    """The index to move over to, and the size at which that pays. What does not apply stays flat."""
    suits_tree, suits_signs = distance in ("euclidean", "manhattan"), distance == "euclidean" and recall < 1
    if kind == "kdtree" and suits_tree:
        return kind, 0
    if kind in ("anchors", "lsh") and suits_signs:
        return kind, _FEWEST_TO_FILTER
    if kind == "auto" and suits_tree and width <= NARROW:
        return "kdtree", 256 << max(width, 3)
    if kind == "auto" and suits_signs:
        return "anchors", min(max(2_000_000 // width, 2048), 32_768)
    return "flat", math.inf


def as_recall(value: Any, name: str = "recall") -> float:
    return as_number(value, name, lambda recall: 0 < recall <= 1, "above 0 and at most 1, such as 0.95")


def check_options(distance: str, recall: float, kind: str) -> None:
    if distance not in CODECS:
        raise InputError(f"unknown distance {distance!r}; choose from {', '.join(CODECS)}")
    as_recall(recall)
    if kind not in KINDS:
        raise InputError(f"unknown index {kind!r}; choose from {', '.join(KINDS)}")


def _repeats(ids: np.ndarray) -> bool:
    return not (ids[1:] > ids[:-1]).all() and len(np.unique(ids)) < len(ids)


class _Columns(Mapping[str, np.ndarray]):
    """Looks each array up afresh, because a lasting reference would force a copy when it grows."""

    def __init__(self, buffers: dict[str, Buffer]) -> None:
        self._buffers = buffers

    def __getitem__(self, name: str) -> np.ndarray:
        return self._buffers[name].array

    def __iter__(self) -> Iterator[str]:
        return iter(self._buffers)

    def __len__(self) -> int:
        return len(self._buffers)
