"""The stored examples: their vectors, the index of their points, and each class's totals."""

from typing import Any

import numpy as np

from openknn import archive
from openknn.recognition.points.examples import (
    COLUMNS,
    LIGHTEST,
    TAUGHT,
    Examples,
    class_of,
    denial,
    fingerprints,
)
from openknn.recognition.points.totals import (
    MOST_LISTED,
    Arrays,
    Totals,
    assign_directly,
    count_slots,
    fill_sums,
)
from openknn.recognition.scoring.transform import Transform
from openknn.recognition.verdict import NONE
from openknn.search.compact import CompactIndex, Source
from openknn.transactions import NO_UNDO

_STRICTER = 4  # a verdict hangs on all its neighbours, so the index may miss fewer than `recall` allows
# Columns that are filled when needed, and never saved.
_SCRATCH = {"folds": np.int32, "fingerprints": np.uint32, "links": np.int64}
_VALUES_AT_A_TIME = 2**20


class Gallery:
    """Examples and denials under their ids, in the slots from 0 to `len(gallery)`.

    The vectors are kept, so that another transform can be taken without loss. A large gallery makes each
    point from its vector when it is needed, and a subclass may hold both elsewhere: read them by `rows`,
    `excerpt` or `vectors_in`. Slots change at any removal.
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
        self.index: CompactIndex = self._new_index(1 - (1 - recall) / _STRICTER, columns)
        self._arrays: Arrays | None = None
        self._use(Totals.none(transform.out_width, can_list=self.is_local))
        self.n_examples = self.n_denials = 0
        self._is_miscounted = False
        self.add_many(examples, self.points_for(examples.vectors), layout)

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> np.ndarray:
        """A field of `Examples`, other than the vectors, by slot. Do not keep it across a change."""
        return (self.index.ids if name == "ids" else self.index.columns[name])[: len(self)]

    def rows(self, name: str, slots: Any = slice(None)) -> np.ndarray:
        """The "points", or a field of `Examples`, in some slots: a copy, unless `slots` is a slice."""
        return self.index.rows(name, slots) if name in ("points", "vectors") else self.column(name)[slots]

    def features(self, positions: np.ndarray, slots: slice) -> np.ndarray:
        """The values that the vectors in some slots have at these positions. No others are unpacked."""
        if self.is_local:
            return self.rows("vectors", (slots, positions))
        return self.rows("vectors", slots)[:, positions]

    def examples(self, slots: Any) -> Examples:
        return Examples(*(self.rows(name, slots) for name in Examples._fields))

    def excerpt(self, slots: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Arrays that hold at least these slots, and where in them each one is."""
        return self.arrays, slots

    def vectors_in(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `excerpt`, for the vectors."""
        if self.is_local and (vectors := self.index.plain_vectors()) is not None:
            return vectors, slots
        used, places = renumbered(slots)
        return self.rows("vectors", used), places

    def sums_of(self, codes: np.ndarray) -> np.ndarray:
        """The weighted sum of each of these classes' points."""
        sums = np.empty((len(codes), self.transform.out_width))
        fill_sums(self.arrays.address, codes.astype(np.int64), sums)
        return sums

    def points_for(self, vectors: np.ndarray) -> np.ndarray | None:
        """What `add_many` needs: None if the index makes the points. It raises for a row that is refused."""
        transform = self.transform
        points = transform.project(vectors) if transform.can_refuse else None
        return points if transform.view is None else None

    def under(self, transform: Transform, recall: float | None = None) -> "Gallery":
        """The same examples, in the same slots, seen through another transform."""
        return Gallery(transform, self.examples(slice(None)), recall or self.recall)

    def given_over_to(self, transform: Transform, recall: float) -> "Gallery":
        """`under`, for a caller that is done with this one. So a large gallery need not be copied."""
        is_alike = self.is_local and (recall, transform.distance) == (self.recall, self.transform.distance)
        if not (is_alike and self.index.would_only_view(_source(transform, self.dtype, self.width))):
            return self.under(transform, recall)
        for start in range(0, len(self) * transform.can_refuse, step := _VALUES_AT_A_TIME // self.width):
            transform.project(self.rows("vectors", slice(start, start + step)))
        self.undo.append((self._go_back_to, self.transform))
        self._view_by(transform)
        self._count_all()
        return self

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
            by_slot = {name: columns[name] for name in ("codes", "weights", "links")}
            arrays = Arrays(index.table_address, self._totals, ids=index.ids, **by_slot)
            self._arrays = self._arrays or arrays  # another reader may have made them, and be in a kernel
        return self._arrays

    def add(
        self, id: int, vector: np.ndarray, point: np.ndarray, code: int, weight: float, session: int
    ) -> None:
        """Store a taught example or a denial under a new id. `point` is `transform.project` of the vector."""
        self.undo.append((self._take_back, (id,)))
        if code >= len(self.sizes) or (code >= self._totals.n_summed and self.sizes[code] == MOST_LISTED):
            self._make_room_for(np.array([code]))
        index, arrays = self.index, self._arrays
        if arrays and self.n_examples + self.n_denials == arrays.capacity:
            arrays = self._arrays = None  # the index is about to move its arrays
        slot = index.add(point, id, vector)
        if session:
            index.columns["sessions"][slot] = session
        if code < 0:
            self.n_denials += 1
        else:
            self.n_examples += 1
        assign_directly()((arrays or self.arrays).address, slot, code, weight)

    def add_many(self, examples: Examples, points: Any, layout: archive.State | None = None) -> None:
        """`points` are what `points_for` gives."""
        self.undo.append((self._take_back, examples.ids))
        self._make_room_for(examples.codes)
        self._insert(examples, points, layout)
        self._count_new(examples, points)
        self._count_kinds(examples.codes, 1)

    def remove_many(self, ids: np.ndarray) -> None:
        """Remove distinct points that are all here."""
        if len(ids):
            slots = self.index.slots_of(ids)
            if self.undo is not NO_UNDO:
                self.undo.append((self._put_back, self.examples(slots)))
            self._tally(slots, -1)
            if 2 * (len(self) - len(ids)) < len(self.index.ids):
                self._arrays = None  # the index may shrink its arrays
            self.index.remove_many(ids)

    def reweigh(self, factors: np.ndarray) -> None:
        """Multiply the weight in each slot."""
        self._keep(slice(None), "weights")
        self.column("weights")[:] = np.maximum(self.column("weights") * factors, LIGHTEST)
        self._count_all()

    def recode(self, slots: np.ndarray, codes: Any, confirm: bool = False) -> None:
        """Move points to other classes. `confirm` notes that the user has given them their label."""
        self._keep(slots, "codes", "origins")
        self._make_room_for(np.broadcast_to(codes, len(slots)))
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
        sums = self._totals.sums[self._totals.saved_rows()]
        return {"layout": self.index.layout_state(), "sums": sums, "masses": self.masses.copy()}

    @staticmethod
    def from_state(
        state: archive.State, transform: Transform, examples: Examples, recall: float, store: Any
    ) -> "Gallery":
        gallery, rows = new_gallery(transform, examples, recall, store, state["layout"]), len(state["masses"])
        if class_of(examples.codes).max(initial=0) >= rows:
            raise ValueError("a class has no totals")
        gallery._use(totals := gallery._totals.grown(rows))
        saved = totals.saved_rows()
        totals.sums[saved] = archive.checked(state["sums"], "f8", len(saved), transform.out_width)
        totals.masses[:] = archive.checked(state["masses"], "f8", rows)
        return gallery

    def _insert(self, examples: Examples, points: Any, layout: archive.State | None = None) -> None:
        self._arrays, start = None, len(self)
        self._extend(examples, points, layout)
        for name, column in self.index.columns.items():
            if name not in _SCRATCH and (name != "sessions" or examples.sessions.any()):
                column[start : len(self)] = getattr(examples, name)

    def _count_new(self, examples: Examples, points: Any) -> None:
        count_slots(self.arrays, np.arange(len(self) - len(examples.ids), len(self)), 1)

    def _view_by(self, transform: Transform) -> None:
        self.transform = transform
        self.index.change_view(_source(transform, self.dtype, self.width))

    def _go_back_to(self, transform: Transform) -> None:
        self._is_miscounted, self._arrays = True, None
        self._view_by(transform)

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
        self._insert(examples, self.points_for(examples.vectors))

    def _write_back(self, ids: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        self._is_miscounted = True
        self._write(self.index.slots_of(ids), **columns)

    def _write(self, slots: np.ndarray, **columns: Any) -> None:
        for name, values in columns.items():
            self.column(name)[slots] = values

    def _count_all(self) -> None:
        self._use(self._totals.emptied())
        self.n_examples = self.n_denials = 0
        self._make_room_for(self.column("codes"))
        self._tally(np.arange(len(self)), 1)

    def _new_index(self, recall: float, columns: dict[str, Any]) -> Any:
        transform = self.transform
        source = _source(transform, self.dtype, self.width)
        return CompactIndex(transform.out_width, transform.distance, recall, columns=columns, source=source)

    def _extend(self, examples: Examples, points: Any, layout: archive.State | None) -> None:
        self.index.extend(points, examples.ids, layout, examples.vectors.astype(self.dtype, copy=False))

    def _tally(self, slots: np.ndarray, sign: int) -> None:
        count_slots(*self.excerpt(slots), sign)
        self._count_kinds(self.column("codes")[slots], sign)

    def _count_kinds(self, codes: np.ndarray, sign: int) -> None:
        n_denials = int(np.count_nonzero(codes < 0))
        self.n_denials += sign * n_denials
        self.n_examples += sign * (len(codes) - n_denials)

    def _make_room_for(self, codes: np.ndarray) -> None:
        """For new points of these codes."""
        self._make_room(int(class_of(codes).max(initial=0)))
        if len(classes := self._totals.outgrowing(codes)):
            self._use(self._totals.with_rows(classes, self.sums_of(classes)))

    def _make_room(self, code: int) -> None:
        if code >= len(self.sizes):
            self._use(self._totals.grown(code + 1 + len(self.sizes) // 4))

    def _use(self, totals: Totals) -> None:
        self._totals, self.masses, self.sizes, self._arrays = totals, totals.masses, totals.sizes, None


def new_gallery(
    transform: Transform, examples: Examples, recall: float, store: Any, layout: archive.State | None = None
) -> Gallery:
    """A gallery in this process, or on the shards of `store`."""
    if store is None:
        return Gallery(transform, examples, recall, layout)
    return store.new_gallery(transform, examples, recall)


def renumbered(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct slots, and each slot's place among them. NONE stays NONE."""
    used, places = np.unique(np.append(slots, NONE), return_inverse=True)
    return used[1:], places[:-1].reshape(slots.shape) - 1


def _source(transform: Transform, dtype: np.dtype, width: int) -> Source:
    return Source(dtype, width, transform.view, transform.cost)
