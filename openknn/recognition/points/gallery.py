"""The stored examples: their vectors, the index of their points, and each class's totals."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.checks import as_matrix
from openknn.errors import NotFoundError
from openknn.jit import direct, helper, kernel
from openknn.recognition.scoring.transform import Transform
from openknn.search.index import Index

# Where a point came from: a user's example, the model's own labelling, or several points merged.
TAUGHT, INFERRED, MERGED = range(3)
LIGHTEST = 1e-12  # no weight fades to less
_STRICTER = 4  # a verdict hangs on all its neighbours, so the index may miss fewer than `recall` allows


def denial(code: Any) -> Any:
    """The code of "not this class", which is negative. It is its own inverse."""
    return -2 - code


class Examples(NamedTuple):
    """Some points, a row each, with their vectors as the user gave them."""

    ids: np.ndarray
    vectors: np.ndarray
    codes: np.ndarray
    weights: np.ndarray
    origins: np.ndarray

    def take(self, rows: Any) -> "Examples":
        return Examples(*(column[rows] for column in self))

    def widened(self, width: int) -> "Examples":
        return self._replace(vectors=np.pad(self.vectors, ((0, 0), (0, width - self.vectors.shape[1]))))

    @classmethod
    def taught(cls, ids: np.ndarray, vectors: np.ndarray, codes: Any, weights: Any) -> "Examples":
        columns = (
            np.full(len(ids), values, dtype)
            for values, dtype in zip((codes, weights, TAUGHT), _COLUMNS.values(), strict=True)
        )
        return cls(ids, vectors, *columns)

    @classmethod
    def from_state(cls, state: archive.State, n_codes: int) -> "Examples":
        ids = archive.checked(state["ids"], "i8", None)
        vectors = archive.checked(
            state["vectors"], "f4" if state["vectors"].itemsize == 4 else "f8", len(ids), None
        )
        codes, weights, origins = (
            archive.checked(state[name], dtype, len(ids)) for name, dtype in _COLUMNS.items()
        )
        as_matrix(vectors, None)
        named = np.maximum(codes, denial(codes))
        if not ((ids >= 0) & (named >= 0) & (named < n_codes) & (weights > 0) & (weights < np.inf)).all():
            raise ValueError("an id, a class or a weight is out of range")
        return cls(ids, vectors, codes, weights, origins)


_COLUMNS = {"codes": np.int32, "weights": np.float32, "origins": np.uint8}


class Arrays(NamedTuple):
    """What kernels read: four arrays by slot, then three by class code."""

    points: np.ndarray
    ids: np.ndarray
    codes: np.ndarray
    weights: np.ndarray
    sums: np.ndarray  # of each class's points, weighted
    masses: np.ndarray  # of its weights
    sizes: np.ndarray

    @classmethod
    def empty(cls) -> "Arrays":
        """Arrays of the right types, to compile a kernel for."""
        kinds = ("f4", 2), ("i8", 1), ("i4", 1), ("f4", 1), ("f8", 2), ("f8", 1), ("i8", 1)
        return cls(*(np.empty((0,) * rank, dtype) for dtype, rank in kinds))


class Gallery:
    """Examples and denials under their ids, in the slots from 0 to `len(gallery)`.

    The vectors are kept beside the points, so that another transform can be taken without loss.
    Slots change at any removal. A subclass may hold points and vectors elsewhere, so read them by `rows`,
    `excerpt` or `vectors_in`, unless the gallery `is_local`.
    """

    is_local = True
    batch_neighbours = 2**17  # handled at a time, which bounds the working memory

    def __init__(
        self,
        transform: Transform,
        examples: Examples,
        recall: float = 1.0,
        layout: archive.State | None = None,
    ) -> None:
        self.transform, self.recall = transform, recall
        self.width, self.dtype = examples.vectors.shape[1], examples.vectors.dtype
        columns: dict[str, Any] = {name: (dtype, ()) for name, dtype in _COLUMNS.items()}
        columns["vectors"] = (self.dtype, (self.width,))
        self.index: Index = self._new_index(1 - (1 - recall) / _STRICTER, columns)
        self.sums, self.masses, self.sizes = (
            np.zeros((0, transform.out_width)),
            np.zeros(0),
            np.zeros(0, np.int64),
        )
        self._arrays: Arrays | None = None
        self.add_many(examples, transform.project(examples.vectors), layout)

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> np.ndarray:
        """One of the fields of `Examples`, by slot. Do not keep it across a change."""
        return (self.index.ids if name == "ids" else self.index.columns[name])[: len(self)]

    def rows(self, name: str, slots: Any = slice(None)) -> np.ndarray:
        """The "points", or a field of `Examples`, in some slots: a copy, unless `slots` is a slice."""
        return (self.index.points[: len(self)] if name == "points" else self.column(name))[slots]

    def examples(self, slots: Any) -> Examples:
        return Examples(*(self.rows(name, slots) for name in Examples._fields))

    def excerpt(self, slots: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Arrays that hold at least these slots, and where in them each one is."""
        return self.arrays, slots

    def vectors_in(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `excerpt`, for the vectors."""
        return self.index.columns["vectors"], slots

    def under(self, transform: Transform) -> "Gallery":
        """The same examples, in the same slots, seen through another transform."""
        return Gallery(transform, self.examples(slice(None)), self.recall)

    def slots_of_class(self, code: int) -> np.ndarray:
        return np.flatnonzero(self.column("codes") == code)

    def find(self, id: Any) -> int:
        """The slot of an id that must be here."""
        is_id = isinstance(id, int | np.integer) and not isinstance(id, bool) and 0 <= id < 2**63
        if not is_id or (slot := self.index.slot_of(int(id))) < 0:
            raise NotFoundError(f"no stored point has id {id!r}; use an id that `learn` returned")
        return slot

    @property
    def n_classes(self) -> int:
        return int(np.count_nonzero(self.sizes))

    @property
    def arrays(self) -> Arrays:
        if self._arrays is None:
            index, columns = self.index, self.index.columns
            by_slot = index.points, index.ids, columns["codes"], columns["weights"]
            self._arrays = Arrays(*by_slot, self.sums, self.masses, self.sizes)
        return self._arrays

    def add(
        self, id: int, vector: np.ndarray, point: np.ndarray, code: int, weight: float, origin: int = TAUGHT
    ) -> None:
        """Store a vector and its point, which is `transform.project` of it."""
        if code >= len(self.sizes):
            self._make_room(code)
        index = self.index
        if self._arrays and len(index) == len(self._arrays.ids):
            self._arrays = None  # the index is about to move its arrays
        slot = index.add(point, id)
        index.columns["vectors"][slot] = vector
        if origin != TAUGHT:
            index.columns["origins"][slot] = origin
        _assign_directly()(self.arrays, slot, code, weight)

    def add_many(self, examples: Examples, points: np.ndarray, layout: archive.State | None = None) -> None:
        self._make_room_for(examples.codes)
        self._arrays, start = None, len(self)
        self._extend(examples, points, layout)
        for name, column in self.index.columns.items():
            column[start : len(self)] = getattr(examples, name)
        by_slot = {name: self.column(name)[start:] for name in ("codes", "weights")}
        _count_slots(self.arrays._replace(points=points, **by_slot), np.arange(len(points)), 1)

    def remove_many(self, ids: np.ndarray) -> None:
        """Remove points that are all here."""
        self._tally(self.index.slots_of(ids), -1)
        self._arrays = None
        self.index.remove_many(ids)

    def reweigh(self, factors: np.ndarray) -> None:
        """Multiply the weight in each slot."""
        self.column("weights")[:] = np.maximum(self.column("weights") * factors, LIGHTEST)
        self.sums[:], self.masses[:], self.sizes[:] = 0, 0, 0
        self._tally(np.arange(len(self)), 1)

    def confirm(self, slot: int) -> None:
        """Note that the user has given a point its label."""
        self.column("origins")[slot] = TAUGHT

    def recode(self, slots: np.ndarray, code: int) -> None:
        """Move points to another class."""
        self._make_room(code)
        self._tally(slots, -1)
        self.column("codes")[slots] = code
        self._tally(slots, 1)

    def wipe(self) -> None:
        """Clear the bytes of removed points from any files. This gallery has none."""

    def state(self) -> archive.State:
        # The sums could be made again, but not to the last bit, and a restored model must answer the same.
        totals = {"sums": self.sums.copy(), "masses": self.masses.copy()}
        return {
            "examples": self.examples(np.arange(len(self)))._asdict(),
            "layout": self.index.layout_state(),
            **totals,
        }

    @staticmethod
    def from_state(
        state: archive.State, transform: Transform, n_codes: int, recall: float, store: Any
    ) -> "Gallery":
        gallery = new_gallery(
            transform, Examples.from_state(state["examples"], n_codes), recall, store, state["layout"]
        )
        rows, codes = len(state["masses"]), gallery.column("codes")
        if np.maximum(codes, denial(codes)).max(initial=0) >= rows:
            raise ValueError("a class has no totals")
        gallery.sums = archive.checked(state["sums"], "f8", rows, transform.out_width).copy()
        gallery.masses = archive.checked(state["masses"], "f8", rows).copy()
        gallery.sizes, gallery._arrays = _padded(gallery.sizes[:rows], rows), None
        return gallery

    def _new_index(self, recall: float, columns: dict[str, Any]) -> Any:
        return Index(self.transform.out_width, self.transform.distance, recall, columns=columns)

    def _extend(self, examples: Examples, points: np.ndarray, layout: archive.State | None) -> None:
        self.index.extend(points, examples.ids, layout)

    def _tally(self, slots: np.ndarray, sign: int) -> None:
        _count_slots(*self.excerpt(slots), sign)

    def _make_room_for(self, codes: np.ndarray) -> None:
        self._make_room(int(np.maximum(codes, denial(codes)).max(initial=0)))

    def _make_room(self, code: int) -> None:
        if code >= len(self.sizes):
            rows = code + 1 + len(self.sizes) // 4
            self.sums, self.masses, self.sizes = (
                _padded(a, rows) for a in (self.sums, self.masses, self.sizes)
            )
            self._arrays = None


def new_gallery(
    transform: Transform, examples: Examples, recall: float, store: Any, layout: archive.State | None = None
) -> Gallery:
    """A gallery in this process, or on the shards of `store`."""
    if store is None:
        return Gallery(transform, examples, recall, layout)
    return store.new_gallery(transform, examples, recall)


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    longer = np.zeros((rows, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


@helper
def _count(gallery: Arrays, slot: int, sign: int) -> None:
    """Put a point into its class's totals, or take it out."""
    code, weight = gallery.codes[slot], sign * np.float64(gallery.weights[slot])
    if code >= 0:
        gallery.sizes[code] += sign
        stays = gallery.sizes[code] > 0  # an empty class keeps no trace, not even rounding errors
        gallery.masses[code] = (gallery.masses[code] + weight) * stays
        sums, point = gallery.sums[code], gallery.points[slot]
        for j in range(np.uint64(len(point))):
            sums[j] = (sums[j] + weight * point[j]) * stays


@kernel(allocates=False)
def _count_slots(gallery: Arrays, slots: np.ndarray, sign: int) -> None:
    for slot in slots:
        _count(gallery, slot, sign)


@kernel(allocates=False)
def _assign(gallery: Arrays, slot: int, code: int, weight: float) -> None:
    gallery.codes[slot], gallery.weights[slot] = code, weight
    _count(gallery, slot, np.int64(1))


@functools.cache
def _assign_directly() -> Callable:
    return direct(_assign, Arrays.empty(), 0, 0, 0.0)
