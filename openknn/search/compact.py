"""The index that keeps each vector once, in the narrowest form that holds them all."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.search.buffer import Buffer
from openknn.search.index import Index
from openknn.search.packing import (
    ANY_FORM,
    DTYPES,
    FLOAT32,
    FORM_OF,
    forms_that_hold,
    narrowest,
    packed,
    unpacked,
)
from openknn.search.views import View, plain_view

SMALL = 2**20  # values. Up to here little could be saved, and a view would cost a search more than its scan.
_VALUES_AT_A_TIME = 2**20


class Source(NamedTuple):
    """The vectors that points are made from. Without a `view` that makes them, both are always kept."""

    dtype: np.dtype
    width: int
    view: View | None = None
    cost: int = 1  # of the view, beside a plain one's: so many times as many points count as few


class CompactIndex(Index):
    """An `Index` that can keep the vectors of a `source` too, and that saves memory once it is large.

    It then keeps only the vectors, or without a source the points, and packs them. No answer changes.
    Read both by `rows`, as `points` may be neither. A point that comes without its vector ends the source.
    """

    def __init__(
        self,
        width: int,
        distance: str = "euclidean",
        recall: float = 1.0,
        kind: str = "auto",
        columns: Mapping[str, tuple[Any, Any]] | None = None,
        source: Source | None = None,
    ) -> None:
        super().__init__(width, distance, recall, kind, columns)
        self.source, self.table_address = source, self._table.address
        self._forms = 0  # those that hold every row, or none while the index is small
        self._few = _most_of_few(width, source)
        if source:
            self._table.vectors = self._buffer(source.dtype, source.width)
            self._table.follow_buffers()

    def rows(self, name: str, slots: Any) -> np.ndarray:
        """The "points", the "vectors" or a column in some slots: a copy, unless `slots` is a slice."""
        table = self._table
        if name == "points":
            rows = self._used(table.rows)[slots]
            return table.view.points(rows, table.form) if table.view else rows
        if name in table.columns:
            return self._used(table.columns[name])[slots]
        assert self.source
        if table.vectors is not None:
            return self._used(table.vectors)[slots]
        return unpacked(self._used(table.rows)[slots], table.form, self.source.dtype)

    def plain_vectors(self) -> np.ndarray | None:
        """The array of all the vectors, unless they are packed."""
        table = self._table
        buffer = table.rows if table.vectors is None else table.vectors
        return buffer.array if self.source and buffer.array.dtype == self.source.dtype else None

    def add(self, point: np.ndarray, id: int, vector: np.ndarray | None = None) -> int:
        table = self._table
        if vector is None and self.source:
            self._spread_out(None)
        if self._forms or table.size >= self._few:
            return Index.add(self, self._as_rows(point if vector is None else vector), id)
        slot = Index.add(self, point, id)
        if table.vectors is not None:
            table.vectors.array[slot] = vector
        return slot

    def extend(
        self, points: Any, ids: Any, layout: archive.State | None = None, vectors: np.ndarray | None = None
    ) -> None:
        """With `vectors` and a view of them, `points` may be None."""
        table, start = self._table, len(self)
        if vectors is None and self.source and len(ids):
            self._spread_out(None)
        if self._forms or start + len(ids) > self._few:
            super().extend(self._as_rows(points if vectors is None else vectors), ids, layout)
            return
        if points is None:
            points = self.source.view.points(vectors)  # type: ignore[union-attr, arg-type]
        super().extend(points, ids, layout)
        if table.vectors is not None and len(ids):
            table.vectors.array[start : len(self)] = vectors

    def remove_many(self, ids: Any) -> None:
        super().remove_many(ids)
        if self._forms and 2 * len(self) < self._few:
            self._spread_out(self.source)

    def would_only_view(self, source: Source) -> bool:
        """Whether it keeps no points now, nor would for this source."""
        return bool(self._forms) and len(self) > _most_of_few(self.width, source)

    def change_view(self, source: Source) -> None:
        """Make all the points anew, in their slots. If that is broken off, it must be done again."""
        table = self._table
        self.mend()
        self._pack()
        self._sound_size = len(self)
        self.source, self._few = source, _most_of_few(self.width, source)
        table.view = _needed(source.view, table.form)
        table.follow_buffers()
        self._layout = None  # type: ignore[assignment]  # so that the old codes go before the new ones come
        self._start_flat()
        if len(self) >= self._move_at:
            self._move_over(sample_now=True)
        self._sound_size = None

    def _saved_rows(self) -> archive.State:
        slots = np.arange(len(self))
        if self.source:
            return {"points": None, "vectors": self.rows("vectors", slots)}
        return {"points": self.rows("points", slots)}

    def _restore_rows(self, points: np.ndarray, ids: np.ndarray, state: archive.State) -> None:
        """With a source, they are its vectors."""
        self.extend(None if self.source else points, ids, state["layout"], points if self.source else None)

    def _used(self, buffer: Buffer) -> np.ndarray:
        return buffer.array[: self._table.size]

    def _as_rows(self, values: np.ndarray) -> np.ndarray:
        """Pack the table in a form that holds these too, and return them in it."""
        if self._forms and values.dtype is DTYPES[self._table.form]:
            return values
        if narrowest(self._forms) < FORM_OF[values.dtype]:
            self._pack(forms_that_hold(values))
        return packed(values, self._table.form)

    def _pack(self, allowed: int = ANY_FORM) -> None:
        """Keep nothing but one row a point, in the narrowest of these forms that holds them all."""
        table, forms, source = self._table, self._forms, self.source
        if forms and allowed >> table.form & 1:
            self._forms &= allowed
            return
        rows, form = table.rows, table.form
        if table.vectors is not None and source:
            rows, form = table.vectors, FORM_OF[source.dtype]
        forms = allowed & (forms or forms_that_hold(self._used(rows)))
        new = narrowest(forms)
        if new != form:
            old, rows = rows, self._buffer(DTYPES[new], self.width)
            for piece in self._pieces():
                rows.array[piece] = packed(unpacked(old.array[piece], form, np.dtype(float)), new)
        self._reform(rows, new, _needed(source.view if source else plain_view(), new), None, forms, source)

    def _spread_out(self, source: Source | None) -> None:
        """Keep the points themselves again, and the vectors if there is still a `source`."""
        points, vectors = self._buffer(np.float32, self.width), None
        if source:
            vectors = self._buffer(source.dtype, source.width)
        for piece in self._pieces():
            points.array[piece] = self.rows("points", piece)
            if vectors is not None:
                vectors.array[piece] = self.rows("vectors", piece)
        self._reform(points, FLOAT32, None, vectors, 0, source)

    def _reform(
        self, rows: Buffer, form: int, view: Any, vectors: Buffer | None, forms: int, source: Source | None
    ) -> None:
        table, self._sound_size = self._table, len(self)
        parts = rows, form, view, vectors, forms, source
        # One statement without a call, which neither Ctrl-C nor a fork can split.
        table.rows, table.form, table.view, table.vectors, self._forms, self.source = parts
        table.follow_buffers()
        self._sound_size = None

    def _buffer(self, dtype: Any, width: int) -> Buffer:
        return Buffer(dtype, (width,), self._table.capacity)

    def _pieces(self) -> list[slice]:
        size, step = len(self), _VALUES_AT_A_TIME // self.width + 1
        return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def _most_of_few(width: int, source: Source | None) -> float:
    """Up to how many points an index keeps them as they are."""
    if source is None:
        return SMALL // width
    return np.inf if source.view is None else source.cost * SMALL // width


def _needed(view: View | None, form: int) -> View | None:
    return None if form == FLOAT32 and view is plain_view() else view
