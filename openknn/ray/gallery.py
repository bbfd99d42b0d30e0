"""A Recognizer's gallery on shards. The driver keeps ids, classes, weights and each class's totals."""

from typing import Any

import numpy as np

from openknn.ray.index import ShardedIndex
from openknn.ray.scratch import MEMORY_BYTES, pieces
from openknn.ray.shards import Shards
from openknn.recognition.points.examples import Examples, class_of
from openknn.recognition.points.gallery import Gallery, renumbered
from openknn.recognition.points.totals import Arrays, count_slots
from openknn.recognition.scoring.transform import Transform

_SKIPPED_BY = ("codes", "folds")  # columns that searches read


class ShardedGallery(Gallery):
    """Fetches the points and vectors that each step reads, so the same kernels give the same results."""

    is_local = False
    index: Any

    def __init__(self, shards: Shards, transform: Transform, examples: Examples, recall: float) -> None:
        self._shards = shards
        self.batch_neighbours = min(self.batch_neighbours, MEMORY_BYTES // (4 * transform.out_width))
        super().__init__(transform, examples.take(slice(0)), recall)
        self._make_room(int(class_of(examples.codes).max(initial=0)))
        for piece in self._pieces(len(examples.ids)):
            self._take_in(examples.take(piece))

    def under(self, transform: Transform, recall: float | None = None) -> "ShardedGallery":
        gallery = ShardedGallery(self._shards, transform, self.examples(slice(0)), recall or self.recall)
        gallery._make_room(int(class_of(self.column("codes")).max(initial=0)))
        for piece in self._pieces(len(self)):
            gallery._take_in(self.examples(piece))
        return gallery

    def rows(self, name: str, slots: Any = slice(None)) -> np.ndarray:
        return self.index.rows(name, slots) if name in ("points", "vectors") else super().rows(name, slots)

    def excerpt(self, slots: np.ndarray) -> tuple[Arrays, np.ndarray]:
        used, places = renumbered(slots)
        by_slot = {
            name: np.ascontiguousarray(self.rows(name, used))
            for name in ("points", "ids", "codes", "weights")
        }
        return Arrays(0, self._totals, **by_slot), places

    def points_for(self, vectors: np.ndarray) -> np.ndarray:
        return self.transform.project(vectors)

    def add(
        self, id: int, vector: np.ndarray, point: np.ndarray, code: int, weight: float, session: int
    ) -> None:
        self.add_many(Examples.of(np.array([id]), vector[None], code, weight, sessions=session), point[None])

    def wipe(self) -> None:
        self.index.wipe()

    def _new_index(self, recall: float, columns: dict[str, Any]) -> ShardedIndex:
        far = {"vectors": (self.dtype, (self.width,))} | {name: columns[name] for name in _SKIPPED_BY}
        return ShardedIndex(
            self._shards, self.transform.out_width, self.transform.distance, recall, "auto", columns, far
        )

    def _extend(self, examples: Examples, points: Any, layout: Any) -> None:
        self.index.extend(points, examples.ids, vectors=examples.vectors, codes=examples.codes)

    def _count_new(self, examples: Examples, points: Any) -> None:
        by_slot = {name: self.column(name)[len(self) - len(points) :] for name in ("codes", "weights")}
        count_slots(Arrays(0, self._totals, points=points, **by_slot), np.arange(len(points)), 1)

    def _write(self, slots: np.ndarray, **columns: Any) -> None:
        super()._write(slots, **columns)
        if far := {name: self.column(name)[slots] for name in _SKIPPED_BY if name in columns}:
            self.index.assign(self.column("ids")[slots], **far)

    def _tally(self, slots: np.ndarray, sign: int) -> None:
        for piece in self._pieces(len(slots)):
            super()._tally(slots[piece], sign)

    def _take_in(self, examples: Examples) -> None:
        self.add_many(examples, self.points_for(examples.vectors))

    def _pieces(self, count: int) -> list[slice]:
        return pieces(count, self.width * self.dtype.itemsize + self.transform.out_width * 4)
