"""The novel observations that are held in the hope that more of their kind will come."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from openknn import archive
from openknn.checks import as_matrix
from openknn.jit import direct
from openknn.recognition.discovery.graph import LAST_SERIAL, LINK, MARK, N_LINKS, Scale, attach
from openknn.recognition.scoring.transform import Transform
from openknn.recognition.verdict import NONE
from openknn.search.index import Index
from openknn.search.neighbours import without_own
from openknn.transactions import NO_UNDO, UndoLog

CAPACITY = 4_096  # a power of two

_FREE = NONE, NONE, 0, NONE, 0, 0, NONE, 0


class Held:
    """A ring of vectors, each with a `MARK` and its links. The oldest gives way to the newest.

    The links are measured in `transform`, and `relink` must come first when the model has another.
    """

    def __init__(self, width: int, dtype: np.dtype, undo: UndoLog = NO_UNDO) -> None:
        self.marks, self.vectors = np.array([_FREE] * CAPACITY, MARK), np.zeros((CAPACITY, width), dtype)
        self.links = np.zeros((CAPACITY, N_LINKS), LINK)
        self.arrivals = 0
        self.transform: Transform | None = None
        self._serials, self._groups = self.marks["serial"], self.marks["group"]
        self._index, self._undo = Index(1), undo
        self._is_torn = False  # whether a rollback has left the index and the links behind
        self._found, self._distances = np.empty(N_LINKS, np.int64), np.empty(N_LINKS, np.float32)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._serials != NONE))

    @property
    def distance(self) -> str:
        return self._index.distance

    def positions(self) -> np.ndarray:
        """Those in use, oldest first."""
        ring = np.arange(self.arrivals - min(self.arrivals, CAPACITY), self.arrivals) % CAPACITY
        return ring[self._serials[ring] != NONE]

    def group_at(self, position: int) -> int:
        return self._groups.item(position)

    def vector(self, id: int) -> np.ndarray:
        return self.vectors[np.argmax(self.marks["id"] == id)]

    def points(self, positions: np.ndarray) -> np.ndarray:
        return self._index.points[self._index.slots_of(LAST_SERIAL - self._serials[positions])]

    def distances_to_nearest(self, points: np.ndarray) -> np.ndarray:
        return self._index.nearest_many(points, 1)[1][:, 0]

    def nearest_group(self, points: np.ndarray) -> tuple[int, float]:
        """For one point in a row, the nearest group among its links, and how far it is."""
        found, distances = self._index.nearest_many(points, N_LINKS, as_ids=True)
        groups = self.marks["group"][(LAST_SERIAL - found[0]) % CAPACITY]
        grouped = np.flatnonzero((groups != NONE) & (found[0] >= 0))
        return (int(groups[grouped[0]]), distances[0, grouped[0]]) if len(grouped) else (NONE, np.inf)

    def add(self, vector: np.ndarray, mark: tuple, scale: Scale) -> tuple[int, int]:
        """Hold a vector, whose `mark` lacks the serial. Return its position, and `attach`'s count."""
        serial, position, index = self.arrivals, self.arrivals % CAPACITY, self._index
        point = self.transform.project_one(vector)  # type: ignore[union-attr]
        self._undo.append(
            (self._put_back, position, self.marks.item(position), self.vectors[position].copy(), serial)
        )
        if self._serials[position] != NONE:
            index.remove(LAST_SERIAL - (serial - CAPACITY))
        count = index.nearest(point, self._found, self._distances, as_ids=True)
        index.add(point, LAST_SERIAL - serial)
        self.marks[position], self.vectors[position], self.arrivals = (serial, *mark), vector, serial + 1
        found = self._found if count == N_LINKS else self._found[:count]
        return position, _attach_directly()(self.marks, self.links, position, found, self._distances, scale)

    def delete(self, positions: np.ndarray) -> None:
        if len(positions):
            self._undo.append(
                (self._put_back, positions, self.marks[positions], self.vectors[positions], self.arrivals)
            )
            if self.transform is not None:
                self._index.remove_many(LAST_SERIAL - self._serials[positions])
            self.marks[positions], self.vectors[positions] = _FREE, 0

    def keep_marks(self) -> None:
        """Call this before writing to the marks."""
        self._undo.keep_rows(self.marks.view(np.uint8), slice(None))

    def replace_vectors(self, vectors: np.ndarray) -> None:
        self._undo.keep(self, "vectors", "transform")
        self.vectors, self.transform = vectors, None

    def relink(self, transform: Transform) -> None:
        """Find every point's links afresh."""
        self._undo.append((setattr, self, "_is_torn", True))
        self._undo.keep(self, "transform")
        self._link(transform)

    def mend(self) -> None:
        if self._is_torn and self.transform is not None:
            self._link(self.transform)
        self._is_torn = False

    def state(self, transform: Transform) -> archive.State:
        positions = self.positions()
        links = self.links[positions]
        return {
            "arrivals": self.arrivals,
            "marks": self.marks[positions],
            "vectors": self.vectors[positions],
            "links": {name: links[name].copy() for name in ("serial", "distance")}
            if transform is self.transform
            else None,
        }

    def restore(self, state: archive.State, transform: Transform | None) -> None:
        marks, self.arrivals = archive.checked(state["marks"], MARK, None), int(state["arrivals"])
        serials, oldest = marks["serial"], max(self.arrivals - CAPACITY, 0)
        if not (
            0 <= self.arrivals < LAST_SERIAL and (np.diff([oldest - 1, *serials, self.arrivals]) > 0).all()
        ):
            raise ValueError("its held points are out of order")
        positions, width = serials % CAPACITY, self.vectors.shape[1]
        vectors = archive.checked(state["vectors"], self.vectors.dtype, len(marks), width)
        self.marks[positions], self.vectors[positions] = marks, as_matrix(vectors, width)
        if state["links"] and transform is not None:
            for name, column in state["links"].items():
                self.links[name][positions] = archive.checked(column, LINK[name], len(marks), N_LINKS)
            self._index_in(transform, positions)

    def _put_back(self, positions: Any, marks: Any, vectors: np.ndarray, arrivals: int) -> None:
        self._is_torn = True
        self.marks[positions], self.vectors[positions], self.arrivals = marks, vectors, arrivals

    def _link(self, transform: Transform) -> None:
        positions = self.positions()
        points, keys = self._index_in(transform, positions)
        found, distances = without_own(keys, *self._index.nearest_many(points, N_LINKS + 1, as_ids=True))
        links = np.full((len(positions), N_LINKS), np.array((NONE, np.inf), LINK))
        links["serial"][:, : found.shape[1]] = LAST_SERIAL - found
        links["distance"][:, : found.shape[1]] = distances
        self.links[positions] = links

    def _index_in(self, transform: Transform, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = (
            transform.project(self.vectors[positions]) if len(positions) else np.empty((0, 0), np.float32)
        )
        keys = LAST_SERIAL - self._serials[positions]
        self.transform, self._index = transform, Index(transform.out_width, transform.distance, kind="flat")
        self._index.add_many(points, keys)
        return points, keys


@functools.cache
def _attach_directly() -> Callable:
    arrays = np.empty(0, MARK), np.empty((0, 0), LINK)
    return direct(attach, *arrays, 0, np.empty(0, np.int64), np.empty(0, np.float32), Scale())
