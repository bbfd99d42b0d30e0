"""The stored examples: their vectors, the index of their points, and each class's totals."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.jit import direct, helper, kernel
from openknn.recognition.points.examples import (
    COLUMNS,
    LIGHTEST,
    TAUGHT,
    Examples,
    class_of,
    denial,
    fingerprints,
)
from openknn.recognition.scoring.transform import Transform
from openknn.search.index import Index
from openknn.transactions import NO_UNDO

_STRICTER = 4  # a verdict hangs on all its neighbours, so the index may miss fewer than `recall` allows
_SCRATCH = {
    "folds": np.int32,
    "fingerprints": np.uint32,
}  # columns that are filled when needed, and never saved
_VALUES_AT_A_TIME = 2**22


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
    undo = NO_UNDO  # until a model adopts it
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
        columns: dict[str, Any] = {name: (dtype, ()) for name, dtype in (COLUMNS | _SCRATCH).items()}
        columns["vectors"] = (self.dtype, (self.width,))
        self.index: Index = self._new_index(1 - (1 - recall) / _STRICTER, columns)
        self.sums, self.masses, self.sizes = (
            np.zeros((0, transform.out_width)),
            np.zeros(0),
            np.zeros(0, np.int64),
        )
        self._arrays: Arrays | None = None
        self.n_examples = self.n_denials = 0
        self._is_miscounted = False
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

    def under(self, transform: Transform, recall: float | None = None) -> "Gallery":
        """The same examples, in the same slots, seen through another transform."""
        return Gallery(transform, self.examples(slice(None)), recall or self.recall)

    def fingerprints(self, slots: np.ndarray) -> np.ndarray:
        """Those of the vectors in some slots. Each vector is read only once in its life."""
        column = self.column("fingerprints")
        new, step = slots[column[slots] == 0], max(_VALUES_AT_A_TIME // self.width, 1)
        for start in range(0, len(new), step):
            column[new[start : start + step]] = fingerprints(self.rows("vectors", new[start : start + step]))
        return column[slots]

    def mark_folds(self, slots: np.ndarray, folds: np.ndarray) -> None:
        """Let searches skip these slots by their folds, and no others."""
        marks = np.full(len(self), -1, np.int32)
        marks[slots] = folds
        changed = np.flatnonzero(marks != self.column("folds"))
        self._write(changed, folds=marks[changed])

    def slots_of_class(self, code: int) -> np.ndarray:
        return np.flatnonzero(self.column("codes") == code)

    def slots_of_classes(self, codes: list[int]) -> np.ndarray:
        """Those of their examples and of their denials."""
        if len(codes) == 1 and not self.n_denials:
            return self.slots_of_class(codes[0])
        return np.flatnonzero(np.isin(self.column("codes"), [*codes, *map(denial, codes)]))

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
        self, id: int, vector: np.ndarray, point: np.ndarray, code: int, weight: float, session: int
    ) -> None:
        """Store a taught example or a denial under a new id. `point` is `transform.project` of the vector."""
        self.undo.append((self._take_back, (id,)))
        if code >= len(self.sizes):
            self._make_room(code)
        index, arrays = self.index, self._arrays
        if arrays and self.n_examples + self.n_denials == len(arrays.ids):
            arrays = self._arrays = None  # the index is about to move its arrays
        slot = index.add(point, id)
        index.columns["vectors"][slot] = vector
        if session:
            index.columns["sessions"][slot] = session
        if code < 0:
            self.n_denials += 1
        else:
            self.n_examples += 1
        _assign_directly()(arrays or self.arrays, slot, code, weight)

    def add_many(self, examples: Examples, points: np.ndarray, layout: archive.State | None = None) -> None:
        self.undo.append((self._take_back, examples.ids))
        self._insert(examples, points, layout)

    def remove_many(self, ids: np.ndarray) -> None:
        """Remove distinct points that are all here."""
        if len(ids):
            slots = self.index.slots_of(ids)
            if self.undo is not NO_UNDO:
                self.undo.append((self._put_back, self.examples(slots)))
            self._tally(slots, -1)
            self._arrays = None
            self.index.remove_many(ids)

    def reweigh(self, factors: np.ndarray) -> None:
        """Multiply the weight in each slot."""
        self._keep(slice(None), "weights")
        self.column("weights")[:] = np.maximum(self.column("weights") * factors, LIGHTEST)
        self._count_all()

    def recode(self, slots: np.ndarray, codes: Any, confirm: bool = False) -> None:
        """Move points to other classes. `confirm` notes that the user has given them their label."""
        self._keep(slots, "codes", "origins")
        self._make_room_for(np.asarray(codes))
        self._tally(slots, -1)
        self._write(slots, codes=codes, **({"origins": TAUGHT} if confirm else {}))
        self._tally(slots, 1)

    def mend(self) -> None:
        """Count the totals afresh, if a rollback has moved any point."""
        if self._is_miscounted:
            self.index.mend()
            self._count_all()
            self._is_miscounted = False

    def wipe(self) -> None:
        """Clear the bytes of removed points from any files. This gallery has none."""

    def state(self) -> archive.State:
        """What is derived from the examples. It could be made again, but not to the last bit."""
        return {"layout": self.index.layout_state(), "sums": self.sums.copy(), "masses": self.masses.copy()}

    @staticmethod
    def from_state(
        state: archive.State, transform: Transform, examples: Examples, recall: float, store: Any
    ) -> "Gallery":
        gallery, rows = new_gallery(transform, examples, recall, store, state["layout"]), len(state["masses"])
        if class_of(examples.codes).max(initial=0) >= rows:
            raise ValueError("a class has no totals")
        gallery.sums = archive.checked(state["sums"], "f8", rows, transform.out_width).copy()
        gallery.masses = archive.checked(state["masses"], "f8", rows).copy()
        gallery.sizes, gallery._arrays = _padded(gallery.sizes[:rows], rows), None
        return gallery

    def _insert(self, examples: Examples, points: np.ndarray, layout: archive.State | None = None) -> None:
        self._make_room_for(examples.codes)
        self._arrays, start = None, len(self)
        self._extend(examples, points, layout)
        for name, column in self.index.columns.items():
            if name not in _SCRATCH and (name != "sessions" or examples.sessions.any()):
                column[start : len(self)] = getattr(examples, name)
        by_slot = {name: self.column(name)[start:] for name in ("codes", "weights")}
        _count_slots(self.arrays._replace(points=points, **by_slot), np.arange(len(points)), 1)
        self._count_kinds(examples.codes, 1)

    def _keep(self, slots: Any, *names: str) -> None:
        """Call this before writing to these columns."""
        if self.undo is not NO_UNDO:
            ids, *columns = (self.column(name)[slots].copy() for name in ("ids", *names))
            self.undo.append((self._write_back, ids, dict(zip(names, columns, strict=True))))

    def _take_back(self, ids: Any) -> None:
        self._is_miscounted, self._arrays = True, None
        self.index.discard(ids)

    def _put_back(self, examples: Examples) -> None:
        self._take_back(examples.ids)
        self._insert(examples, self.transform.project(examples.vectors))

    def _write_back(self, ids: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        self._is_miscounted = True
        self._write(self.index.slots_of(ids), **columns)

    def _write(self, slots: np.ndarray, **columns: Any) -> None:
        for name, values in columns.items():
            self.column(name)[slots] = values

    def _count_all(self) -> None:
        self.sums[:] = self.masses[:] = self.sizes[:] = self.n_examples = self.n_denials = 0
        self._tally(np.arange(len(self)), 1)

    def _new_index(self, recall: float, columns: dict[str, Any]) -> Any:
        return Index(self.transform.out_width, self.transform.distance, recall, columns=columns)

    def _extend(self, examples: Examples, points: np.ndarray, layout: archive.State | None) -> None:
        self.index.extend(points, examples.ids, layout)

    def _tally(self, slots: np.ndarray, sign: int) -> None:
        _count_slots(*self.excerpt(slots), sign)
        self._count_kinds(self.column("codes")[slots], sign)

    def _count_kinds(self, codes: np.ndarray, sign: int) -> None:
        n_denials = int(np.count_nonzero(codes < 0))
        self.n_denials += sign * n_denials
        self.n_examples += sign * (len(codes) - n_denials)

    def _make_room_for(self, codes: np.ndarray) -> None:
        self._make_room(int(class_of(codes).max(initial=0)))

    def _make_room(self, code: int) -> None:
        if code >= len(self.sizes):
            rows = code + 1 + len(self.sizes) // 4
            sums, masses, sizes = (_padded(array, rows) for array in (self.sums, self.masses, self.sizes))
            self.sums, self.masses, self.sizes, self._arrays = sums, masses, sizes, None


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
