"""The stored points of a density or a regression, and their kernel weights around a query."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from openknn import archive
from openknn.checks import as_matrix
from openknn.search.embedding import Embedding
from openknn.search.index import Index
from openknn.search.lanes import BLOCK
from openknn.search.neighbours import without_own
from openknn.search.parallel import in_parallel
from openknn.smoothing.kernels import KERNELS
from openknn.smoothing.tiles import Tiles
from openknn.smoothing.weighing import weigh
from openknn.smoothing.window import Window

_NEAREST = Window("boxcar", k=1)

_ALL = np.empty((0, 0), np.int64)
_GROUP_VALUES = 1 << 18  # squared distances at a time, so that they stay in the cache
_FEWEST_IN_GROUP = 16  # but the points themselves must not be read for every query
_SCAN_REACH = 64  # a scan beats a search for k points until there are this many times k
_NARROWEST = 1e-15  # the width where a query's k nearest points are all copies of it


class Weighed(NamedTuple):
    """The weights of stored points around some queries, a row for each."""

    points: np.ndarray
    slots: np.ndarray  # of each weight; if empty, column i is slot i. Padding has a weight of zero.
    weights: np.ndarray  # in proportion to the kernel
    log_sums: np.ndarray  # of the kernel with a peak of 1
    widths: np.ndarray


class Cloud:
    """Vectors, each with an id and a value, seen in a frame. Slots are those of the Index."""

    def __init__(
        self, frame: Embedding, ids: np.ndarray, vectors: np.ndarray, values: np.ndarray, kind: str = "flat"
    ) -> None:
        self.frame, self._tiles = frame, Tiles(frame.width)
        columns = {"vectors": (np.float64, (frame.width,)), "values": (values.dtype, ())}
        self.index = Index(frame.width, kind=kind, columns=columns)
        self.add_many(ids, vectors, values)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def ids(self) -> np.ndarray:
        return self.index.ids[: len(self)]

    @property
    def points(self) -> np.ndarray:
        return self.index.points[: len(self)]

    @property
    def vectors(self) -> np.ndarray:
        return self.index.columns["vectors"][: len(self)]

    @property
    def values(self) -> np.ndarray:
        return self.index.columns["values"][: len(self)]

    def in_frame(self, frame: Embedding) -> "Cloud":
        return Cloud(frame, self.ids, self.vectors, self.values)

    def take(self, slots: np.ndarray) -> "Cloud":
        return Cloud(self.frame, self.ids[slots], self.vectors[slots], self.values[slots])

    def for_search(self, frame: Embedding) -> "Cloud":
        """The same cloud with the index that suits it, which is worth building only for many searches."""
        return Cloud(frame, self.ids, self.vectors, self.values, "auto")

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return self.frame.one(vectors[0])[None] if len(vectors) == 1 else self.frame.many(vectors)

    def add_many(self, ids: Any, vectors: np.ndarray, values: Any) -> None:
        points, index, start = self.project(vectors), self.index, len(self)
        if len(points) == 1:
            index.add(points[0], int(ids[0]))
        else:
            index.add_many(points, ids)
        slots = slice(start, start + len(points))
        index.columns["vectors"][slots], index.columns["values"][slots] = vectors, values
        self._tiles.extend(points)

    def remove(self, id: int) -> None:
        slot = self.index.slot_of(id)
        self.index.remove(id)
        self._tiles.remove(slot)

    def discard(self, ids: np.ndarray) -> None:
        """Remove those of these points that are here, even after a change that was broken off."""
        self.index.discard(ids)
        self._tiles = Tiles(self.frame.width)
        self._tiles.extend(self.points)

    def put_back(self, ids: np.ndarray, vectors: np.ndarray, values: np.ndarray) -> None:
        self.discard(ids)
        self.add_many(ids, vectors, values)

    def scan(self, points: np.ndarray, use: Callable[[slice, np.ndarray], None]) -> None:
        """Call `use(rows, squares)` on all cores, with the squared distances from some rows to every slot."""
        columns = self._tiles.columns
        group = max(_GROUP_VALUES // columns // 4 * 4, _FEWEST_IN_GROUP)

        def work(start: int, stop: int) -> None:
            room = _aligned(min(group, stop - start), columns)
            for first in range(start, stop, group):
                rows = slice(first, min(first + group, stop))
                squares = room[: rows.stop - first]
                self._tiles.measure(points[rows], squares)
                use(rows, squares)

        in_parallel(
            work, len(points), max(20_000_000 // (columns * (self.frame.width + 8)), _FEWEST_IN_GROUP)
        )

    def nearest(
        self, points: np.ndarray, k: int, selves: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slots of each point's k nearest and their distances, leaving out its own slot in `selves`."""
        if selves is None:
            return self.index.nearest_many(points, k)
        slots, distances = without_own(selves, *self.index.nearest_many(points, k + 1))
        return slots, distances

    def smooth(
        self,
        points: np.ndarray,
        window: Window,
        summarise: Callable[[Weighed], np.ndarray],
        out: np.ndarray,
        *,
        selves: np.ndarray | None = None,
        only: np.ndarray | None = None,
        or_nearest: bool = False,
    ) -> np.ndarray:
        """Fill and return `out` with the summary of each point's weights.

        Each point's slot in `selves` is left out. Once the width is set, only the slots marked in `only`
        count. With `or_nearest`, a point whose window is empty goes by its nearest stored point.
        """
        log_sums, size = np.empty(len(points)), len(self) - (selves is not None)
        k = window.k and min(window.k, size)

        def use(rows: slice, squares: np.ndarray, slots: np.ndarray = _ALL) -> None:
            if selves is not None and slots is _ALL:
                squares[np.arange(len(squares)), selves[rows]] = np.inf
            widths = _stretched(squares, k) if k else np.full(len(squares), window.width)
            if only is not None:
                counts = only if slots is _ALL else only[slots]
                np.copyto(squares[:, : counts.shape[-1]], np.inf, where=~counts)
            weigh(squares, KERNELS[window.kernel].shape, widths, squares, log_sums[rows])
            out[rows] = summarise(Weighed(points[rows], slots, squares, log_sums[rows], widths))

        # Only a search breaks ties at the rim, which matter to the boxcar.
        if k and window.kernel != "gaussian" and (window.kernel == "boxcar" or size > _SCAN_REACH * k):
            self._search(points, k, selves, use)
        else:
            self.scan(points, use)
        if or_nearest and len(lost := np.flatnonzero(log_sums == -np.inf)):
            own = None if selves is None else selves[lost]
            out[lost] = self.smooth(points[lost], _NEAREST, summarise, out[lost], selves=own)
        return out

    def state(self) -> archive.State:
        arrays = {"ids": self.ids, "vectors": self.vectors, "values": self.values}
        return {"frame": self.frame.state(), "kind": self.index.kind} | {
            name: array.copy() for name, array in arrays.items()
        }

    @classmethod
    def from_state(cls, state: archive.State, dtype: Any) -> "Cloud":
        frame, ids = Embedding.from_state(state["frame"]), archive.checked(state["ids"], "i8", None)
        if frame.out_width != frame.width:
            raise ValueError("its frame is not square")
        vectors = as_matrix(archive.checked(state["vectors"], "f8", len(ids), frame.width), frame.width)
        values = archive.checked(state["values"], dtype, len(ids))
        if not np.isfinite(values).all():
            raise ValueError("its values are not finite")
        return cls(frame, ids, vectors, values, state["kind"])

    def _search(self, points: np.ndarray, k: int, selves: np.ndarray | None, use: Callable) -> None:
        columns = -(-k // BLOCK) * BLOCK
        group = max(4 * _GROUP_VALUES // columns, 1)
        for first in range(0, len(points), group):
            rows = slice(first, first + group)
            slots, distances = self.nearest(points[rows], k, None if selves is None else selves[rows])
            squares = np.full((len(slots), columns), np.inf, np.float32)
            np.square(distances, out=squares[:, :k])
            use(rows, squares, slots)


def _stretched(squares: np.ndarray, k: int) -> np.ndarray:
    """The distance to each row's k-th nearest point."""
    return np.maximum(np.sqrt(np.partition(squares, k - 1)[:, k - 1], dtype=float), _NARROWEST)


def _aligned(rows: int, columns: int) -> np.ndarray:
    """An empty float32 array that starts on a cache line. A store across two lines costs double."""
    spare = np.empty(rows * columns + 16, np.float32)
    start = -spare.__array_interface__["data"][0] % 64 // 4
    return spare[start : start + rows * columns].reshape(rows, columns)
