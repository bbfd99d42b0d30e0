"""The novel observations that are held in the hope that more of their kind will come."""

import functools
from collections.abc import Callable

import numpy as np

from openknn import archive
from openknn.checks import as_matrix
from openknn.jit import direct
from openknn.recognition.discovery.graph import LAST_SERIAL, LINK, MARK, N_LINKS, attach
from openknn.recognition.scoring.transform import Transform
from openknn.recognition.verdict import NONE
from openknn.search.index import Index

CAPACITY = 4_096  # a power of two

_FREE = NONE, NONE, 0, NONE, 0, 0, NONE


class Held:
    """A ring of vectors, each with a `MARK` and its links. The oldest gives way to the newest.

    The links are measured in `transform`, and `relink` must come first when the model has another.
    """

    def __init__(self, width: int, dtype: np.dtype) -> None:
        self.marks, self.vectors = np.array([_FREE] * CAPACITY, MARK), np.zeros((CAPACITY, width), dtype)
        self.links = np.zeros((CAPACITY, N_LINKS), LINK)
        self.arrivals = 0
        self.transform: Transform | None = None
        self._serials = self.marks["serial"]
        self._index = Index(1)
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

    def points(self, positions: np.ndarray) -> np.ndarray:
        return self._index.points[self._index.slots_of(LAST_SERIAL - self._serials[positions])]

    def nearest_group(self, points: np.ndarray) -> tuple[int, float]:
        """For one point in a row, the nearest group among its links, and how far it is."""
        found, distances = self._index.nearest_many(points, N_LINKS, as_ids=True)
        groups = self.marks["group"][(LAST_SERIAL - found[0]) % CAPACITY]
        grouped = np.flatnonzero((groups != NONE) & (found[0] >= 0))
        return (int(groups[grouped[0]]), distances[0, grouped[0]]) if len(grouped) else (NONE, np.inf)

    def add(self, vector: np.ndarray, mark: tuple, span: float) -> tuple[int, int]:
        """Hold a vector, whose `mark` lacks the serial. Return its position, and `attach`'s count."""
        serial, position, index = self.arrivals, self.arrivals % CAPACITY, self._index
        point = self.transform.project_one(vector)  # type: ignore[union-attr]
        if self._serials[position] != NONE:
            index.remove(LAST_SERIAL - (serial - CAPACITY))
        count = index.nearest(point, self._found, self._distances, as_ids=True)
        index.add(point, LAST_SERIAL - serial)
        self.marks[position], self.vectors[position], self.arrivals = (serial, *mark), vector, serial + 1
        found = self._found if count == N_LINKS else self._found[:count]
        return position, _attach_directly()(self.marks, self.links, position, found, self._distances, span)

    def delete(self, positions: np.ndarray) -> None:
        if self.transform is not None:
            self._index.remove_many(LAST_SERIAL - self._serials[positions])
        self.marks[positions], self.vectors[positions] = _FREE, 0

    def relink(self, transform: Transform) -> None:
        """Find every point's links afresh."""
        positions = self.positions()
        points, keys = self._index_in(transform, positions)
        found, distances = self._index.nearest_many(points, N_LINKS + 1, as_ids=True)
        others = np.argsort(found == keys[:, None], axis=1, kind="stable")[:, :-1]
        links = np.full((len(positions), N_LINKS), np.array((NONE, np.inf), LINK))
        links["serial"][:, : others.shape[1]] = LAST_SERIAL - np.take_along_axis(found, others, axis=1)
        links["distance"][:, : others.shape[1]] = np.take_along_axis(distances, others, axis=1)
        self.links[positions] = links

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

    def restore(self, state: archive.State, transform: Transform) -> None:
        marks, self.arrivals = archive.checked(state["marks"], MARK, None), int(state["arrivals"])
        serials, oldest = marks["serial"], max(self.arrivals - CAPACITY, 0)
        if not (
            0 <= self.arrivals < LAST_SERIAL and (np.diff([oldest - 1, *serials, self.arrivals]) > 0).all()
        ):
            raise ValueError("its held points are out of order")
        positions, width = serials % CAPACITY, self.vectors.shape[1]
        vectors = archive.checked(state["vectors"], self.vectors.dtype, len(marks), width)
        self.marks[positions], self.vectors[positions] = marks, as_matrix(vectors, width)
        for name, column in (state["links"] or {}).items():
            self.links[name][positions] = archive.checked(column, LINK[name], len(marks), N_LINKS)
        if state["links"]:
            self._index_in(transform, positions)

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
    return direct(attach, *arrays, 0, np.empty(0, np.int64), np.empty(0, np.float32), 0.0)
