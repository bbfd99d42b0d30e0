"""The index: points under their caller's ids, and the search for the nearest of them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from openknn import archive
from openknn.errors import InputError, NotFoundError
from openknn.search.buffer import Buffer
from openknn.search.codes import CODECS
from openknn.search.flat import Flat
from openknn.search.table import Table

KINDS = ("auto", "flat")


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
        self._layout = Flat(self._table, CODECS[distance])

    def __len__(self) -> int:
        return self._table.size

    def __reduce__(self) -> tuple:
        return Index.from_state, (self.state(),)  # a copy must not share this one's addresses

    @property
    def points(self) -> np.ndarray:
        return self._table.points.array

    @property
    def ids(self) -> np.ndarray:
        return self._table.ids.array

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
        slot = self._table.size
        if not self._table.append(point, id):
            raise InputError(f"id {id} is in use; give each point its own")
        self._layout.added(slot)
        return slot

    def add_many(self, points: np.ndarray, ids: Any) -> np.ndarray:
        ids, start = np.array(ids, np.int64), len(self)
        if len(ids):
            if _repeats(ids) or (start and self._table.find_many(ids).max() >= 0):
                raise InputError("some of the ids are repeated or in use; give each point its own")
            self._table.extend(points, ids)
            self._layout.added_many(start)
        return np.arange(start, len(self))

    def remove(self, id: int) -> None:
        table = self._table
        slot = table.remove(id)
        if slot < 0:
            raise NotFoundError(f"no point has id {id}")
        self._layout.removed(slot)
        if 32 < table.capacity // 2 > table.size:
            table.fit(table.size)
            self._layout.fit()

    def remove_many(self, ids: Any) -> None:
        """Remove all of these points, or none if one of them is not here."""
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
        return self._layout.nearest(point, found, distances, radius, as_ids)

    def nearest_many(
        self,
        points: np.ndarray,
        k: int,
        radius: float = math.inf,
        as_ids: bool = False,
        skip: tuple[str, Any] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`nearest` for each row, on all cores. Rows that come out short end in -1 and infinity.

        With `skip=(name, values)`, row i passes over the points whose int32 column `name` holds `values[i]`.
        """
        groups, skipped = 0, np.empty(0, np.int32)
        if skip:
            column, skipped = self._table.columns[skip[0]], np.ascontiguousarray(skip[1], np.int32)
            if column.array.dtype != np.int32 or column.array.ndim != 1 or skipped.shape != (len(points),):
                raise InputError("skip needs an int32 column and one value for each point")
            groups = column.address
        shape = len(points), min(k, len(self))
        found, distances = np.empty(shape, np.int64), np.empty(shape, np.float32)
        if found.size:
            self._layout.nearest_many(points, found, distances, radius, as_ids, groups, skipped.ctypes.data)
        return found, distances

    def state(self) -> archive.State:
        size = len(self)
        return {
            "distance": self.distance,
            "recall": self.recall,
            "kind": self.kind,
            "points": self.points[:size].copy(),
            "ids": self.ids[:size].copy(),
            "columns": {name: column[:size].copy() for name, column in self.columns.items()},
        }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> "Index":
        """Restore an index, with every point in the slot that it had."""
        points, columns = archive.checked(state["points"], "f4", None, None), state["columns"]
        if not points.shape[1] or not np.isfinite(points).all():
            raise ValueError("its points are not finite vectors")
        layout = {name: (column.dtype, column.shape[1:]) for name, column in columns.items()}
        index = cls(points.shape[1], state["distance"], state["recall"], state["kind"], layout)
        index.add_many(points, archive.checked(state["ids"], "i8", len(points)))
        for name, (dtype, shape) in layout.items():
            index.columns[name][: len(points)] = archive.checked(columns[name], dtype, len(points), *shape)
        return index


def check_options(distance: str, recall: float, kind: str) -> None:
    if distance not in CODECS:
        raise InputError(f"unknown distance {distance!r}; choose from {', '.join(CODECS)}")
    if not isinstance(recall, int | float | np.floating) or not 0 < recall <= 1:
        raise InputError(f"recall must be above 0 and at most 1, such as 0.95; got {recall!r}")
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
