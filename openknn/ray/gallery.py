"""A Recognizer's gallery on shards. The driver keeps ids, classes, weights and each class's totals."""

from typing import Any

import numpy as np

from openknn.ray.index import ShardedIndex
from openknn.ray.scratch import MEMORY_BYTES, pieces
from openknn.ray.shards import Shards
from openknn.recognition.points.examples import Examples
from openknn.recognition.points.gallery import Arrays, Gallery
from openknn.recognition.scoring.transform import Transform
from openknn.recognition.verdict import NONE

_SKIPPED_BY = ("codes", "folds")  # columns that searches read


class ShardedGallery(Gallery):
    """Fetches the points and vectors that each step reads, so the same kernels give the same results."""

    is_local = False
    index: Any

    def __init__(self, shards: Shards, transform: Transform, examples: Examples, recall: float) -> None:
        self._shards = shards
        self.batch_neighbours = min(self.batch_neighbours, MEMORY_BYTES // (4 * transform.out_width))
        super().__init__(transform, examples.take(slice(0)), recall)
        self._make_room_for(examples.codes)
        for piece in self._pieces(len(examples.ids)):
            self._take_in(examples.take(piece))

    def under(self, transform: Transform, recall: float | None = None) -> "ShardedGallery":
        gallery = ShardedGallery(self._shards, transform, self.examples(slice(0)), recall or self.recall)
        gallery._make_room_for(self.column("codes"))
        for piece in self._pieces(len(self)):
            gallery._take_in(self.examples(piece))
        return gallery

    def rows(self, name: str, slots: Any = slice(None)) -> np.ndarray:
        return self.index.rows(name, slots) if name in ("points", "vectors") else super().rows(name, slots)

    def excerpt(self, slots: np.ndarray) -> tuple[Arrays, np.ndarray]:
        used, places = _renumbered(slots)
        by_slot = {name: self.rows(name, used) for name in ("points", "ids", "codes", "weights")}
        return self.arrays._replace(**by_slot), places

    def vectors_in(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        used, places = _renumbered(slots)
        return self.rows("vectors", used), places

    def add(
        self, id: int, vector: np.ndarray, point: np.ndarray, code: int, weight: float, session: int
    ) -> None:
        self.add_many(Examples.of(np.array([id]), vector[None], code, weight, sessions=session), point[None])

    def wipe(self) -> None:
        self.index.wipe()

    def _new_index(self, recall: float, columns: dict[str, Any]) -> ShardedIndex:
        far = {"vectors": columns.pop("vectors")} | {name: columns[name] for name in _SKIPPED_BY}
        return ShardedIndex(
            self._shards, self.transform.out_width, self.transform.distance, recall, "auto", columns, far
        )

    def _extend(self, examples: Examples, points: np.ndarray, layout: Any) -> None:
        self.index.extend(points, examples.ids, vectors=examples.vectors, codes=examples.codes)

    def _write(self, slots: np.ndarray, **columns: Any) -> None:
        super()._write(slots, **columns)
        if far := {name: self.column(name)[slots] for name in _SKIPPED_BY if name in columns}:
            self.index.assign(self.column("ids")[slots], **far)

    def _tally(self, slots: np.ndarray, sign: int) -> None:
        for piece in self._pieces(len(slots)):
            super()._tally(slots[piece], sign)

    def _take_in(self, examples: Examples) -> None:
        self.add_many(examples, self.transform.project(examples.vectors))

    def _pieces(self, count: int) -> list[slice]:
        return pieces(count, self.width * self.dtype.itemsize + self.transform.out_width * 4)


def _renumbered(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct slots, and each slot's place among them. NONE stays NONE."""
    used, places = np.unique(np.append(slots, NONE), return_inverse=True)
    return used[1:], places[:-1].reshape(slots.shape) - 1
