"""The Store: a neighbour index that takes any vectors, under any of the metrics."""

import copy
import operator
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from openknn import archive
from openknn.checks import as_matrix, as_vector
from openknn.errors import InputError, NotFoundError
from openknn.search.embedding import Embedding
from openknn.search.index import Index, Stats, check_options
from openknn.search.space import Space
from openknn.settings import as_count, as_number, is_id
from openknn.transactions import Transactional, UndoLog, changing, peeking, reading

_SETTLING = 64  # until this many vectors have come, the origin may still change
_FIRST_GUESS = 128  # how many points a radius search expects, until it finds more


class Neighbors(msgspec.Struct, frozen=True, eq=False, gc=False):
    """Ids (int64) and distances (float32), nearest first. From `search_many`, each has a row a query."""

    ids: np.ndarray
    distances: np.ndarray


class Store(Transactional):
    """Vectors that come and go, and the search for the nearest of them. Threads may share one.

    Parameters
    ----------
    metric : {"euclidean", "cosine", "manhattan", "hamming", "jaccard"} or a value from `openknn.metric`
        Hamming and Jaccard distance ask only which features are present, that is, not zero.
    recall : float
        The share of the true neighbours that a search finds on average. At 1, search is exact.
    index : {"auto", "flat", "kdtree", "anchors", "lsh"}
        How points are organised. "auto" chooses by width and size, and moves over as the store grows.

    Examples
    --------
    >>> store = Store()
    >>> store.add_many([[0, 0], [3, 4], [6, 8]])
    array([0, 1, 2])
    >>> store.search([3, 3], k=2).ids
    array([1, 0])
    >>> store.remove(1)
    >>> store.within([0, 0], radius=10)
    Neighbors(ids=array([0, 2]), distances=array([ 0., 10.], dtype=float32))
    """

    def __init__(self, metric: Any = "euclidean", recall: float = 1.0, index: str = "auto") -> None:
        self._space = Space(metric)
        check_options(self._space.distance, recall, index)
        self.metric, self.recall, self._kind = metric, float(recall), index
        self._index: Any = None  # an Index, once the width is known
        self._next_id = 0
        self._early: dict[int, np.ndarray] = {}  # the first vectors, unrounded
        super().__init__(UndoLog())

    @peeking
    def __len__(self) -> int:
        return 0 if self._index is None else len(self._index)

    @reading
    def __contains__(self, id: object) -> bool:
        return self._index is not None and is_id(id) and self._index.slot_of(id) >= 0

    def __repr__(self) -> str:
        return f"<Store of {len(self):,} points, metric={self.metric!r}, recall={self.recall:g}>"

    def __reduce__(self) -> tuple:
        return Store.from_state, (self.state(), self.metric)

    @property
    @peeking
    def width(self) -> int | None:
        """How many values a vector has; None until the first one says."""
        return self._space.width

    @property
    @reading
    def stats(self) -> Stats:
        """The index now in use, and the recall that exact audits measure for the 10 nearest."""
        return Stats("flat", 0, 1.0, 0, 0) if self._index is None else self._index.stats()

    @changing
    def add(self, x: Any) -> int:
        """Store a copy of a vector and return its id. Ids count up from 0 and are never reused."""
        if (id := self._next_id) < _SETTLING:
            return int(self._add_rows(as_vector(x, self._space.width)[None])[0])
        point = self._space.point(x)
        self._undo.append((self._take_back, id, 1))
        self._index.add(point, id)
        self._next_id = id + 1
        return id

    @changing
    def add_many(self, X: Any) -> np.ndarray:
        """Store every row and return their ids. If one row is refused, none is stored."""
        return self._add_rows(as_matrix(X, self.width))

    @changing
    def remove(self, id: int) -> None:
        """Remove a point and wipe its values. An unknown id raises `NotFoundError`."""
        if self._next_id < _SETTLING or not is_id(id):
            self.remove_many([id])
        else:
            self._undo.append((self._index.mend,))  # one point leaves in one step, so none needs putting back
            self._index.remove(id)

    @changing
    def remove_many(self, ids: Any) -> None:
        """Remove all of these points, or none if one of them is unknown."""
        ids, index = ids.tolist() if isinstance(ids, np.ndarray) else list(ids), self._index
        slots = [index.slot_of(id) if index is not None and is_id(id) else -1 for id in ids]
        if -1 in slots:
            raise NotFoundError(f"no point has id {ids[slots.index(-1)]!r}")
        if ids:
            self._undo.append((_put_back, index, index.rows("points", slots), ids))
            index.remove_many(ids)
            if self._early:
                self._drop_early(ids)

    def search(self, x: Any, k: int = 10) -> Neighbors:
        """The k nearest points, or all if there are fewer. Equal distances go to the older point."""
        with self._lock:  # as `reading` does, which would add a twentieth to a search of a small store
            if self._is_broken_off or self._undo:
                self._prepare()
            index, space = self._index, self._space
            if type(k) is not int or k < 1:
                k = as_count(k, "k")
            if index is None:
                space.rows(as_vector(x, space.width)[None])
                return Neighbors(np.empty(0, np.int64), np.empty(0, np.float32))
            ids, distances = index.search(space.point(x), k)
            return Neighbors(ids, space.reported(distances) if space.is_cosine else distances)

    @reading
    def search_many(self, X: Any, k: int = 10) -> Neighbors:
        """`search` for each row, on all cores."""
        k, rows = as_count(k, "k"), self._space.rows(as_matrix(X, self.width))
        if self._index is None:
            return Neighbors(np.empty((len(rows), 0), np.int64), np.empty((len(rows), 0), np.float32))
        points = self._space.embedding.many(rows)
        self._index.watch(points)
        ids, distances = self._index.nearest_many(points, k, as_ids=True)
        return Neighbors(ids, self._space.reported(distances))

    def within(self, x: Any, radius: float) -> Neighbors:
        """Every point at a distance of at most `radius`, nearest first."""
        return self.within_many(as_vector(x, self.width)[None], radius)[0]

    @reading
    def within_many(self, X: Any, radius: float) -> list[Neighbors]:
        """`within` for each row, on all cores."""
        radius = min(as_number(radius, "radius", lambda radius: radius >= 0, "a number, zero or more"), 1e30)
        rows = self._space.rows(as_matrix(X, self.width))
        if self._index is None:
            return [Neighbors(np.empty(0, np.int64), np.empty(0, np.float32)) for _ in rows]
        return self._within(self._space.embedding.many(rows), radius, _FIRST_GUESS)

    def save(self, path: str | Path) -> None:
        """Write the store to one file, atomically."""
        archive.write(path, "store", self.state())

    @classmethod
    def load(cls, path: str | Path, metric: Any = None) -> "Store":
        """Read a saved store. A `metric` that is neither named nor linear is not saved: pass it again."""
        return cls.from_state(archive.read(path, "store"), metric)

    @reading
    def state(self) -> archive.State:
        return {
            "space": self._space.state(),
            "recall": self.recall,
            "kind": self._kind,
            "index": None if self._index is None else self._index.state(),
            "next_id": self._next_id,
            "early_ids": list(self._early),
            "early": np.array(list(self._early.values()), np.float64),
        }

    @classmethod
    def from_state(cls, state: archive.State, metric: Any = None) -> "Store":
        store = cls()
        store._restore(state, metric)
        return store

    def _restore(self, state: archive.State, metric: Any) -> None:
        with archive.restoring():
            needs_metric = state["space"]["transforms"]
        if needs_metric and not hasattr(metric, "transform"):
            raise InputError("this store was saved with a metric of its own; pass the same one as metric=")
        with archive.restoring():
            space = self._space = Space.from_state(state["space"], metric)
            check_options(space.distance, state["recall"], state["kind"])
            self.metric, self.recall, self._kind = metric or space.name, float(state["recall"]), state["kind"]
            self._next_id = operator.index(state["next_id"])
            if self._next_id:
                index = self._index = self._restored_index(state["index"])
                if index.width != space.embedding.out_width or index.ids.max() >= self._next_id:
                    raise ValueError("its points do not fit its metric or its ids")
            if state["early_ids"]:
                early = archive.checked(state["early"], "f8", None, space.embedding.width)
                self._early = dict(zip(state["early_ids"], as_matrix(early, None), strict=True))
            expected = len(self) if self._next_id < _SETTLING else 0
            if len(self._early) != expected or not all(id in self for id in self._early):
                raise ValueError("its first vectors are not its points")

    # A ShardedStore differs in these two alone.

    def _new_index(self, width: int) -> Any:
        return Index(width, self._space.distance, self.recall, self._kind)

    def _restored_index(self, state: archive.State) -> Any:
        return Index.from_state(state)

    def _mend(self) -> None:
        if self._index is not None:
            self._index.mend()

    def _add_rows(self, X: np.ndarray) -> np.ndarray:
        rows, ids = self._space.rows(X), np.arange(self._next_id, self._next_id + len(X))
        if len(X) and self._next_id < _SETTLING:
            self._keep_early()
            self._space.settle(X.shape[1], self._add_early(rows, ids))
        elif len(X):
            points = self._space.embedding.many(rows)
            self._undo.append((self._take_back, self._next_id, len(X)))
            self._index.extend(points, ids)
        self._next_id += len(X)
        return ids

    def _take_back(self, first: int, count: int) -> None:
        self._index.discard(np.arange(first, first + count))
        self._next_id = first

    def _keep_early(self) -> None:
        """Call this before a change while the origin may still move."""
        self._undo.keep(self, "_index", "_space", "_early", "_next_id")
        self._space, self._early = copy.copy(self._space), dict(self._early)

    def _add_early(self, rows: np.ndarray, ids: np.ndarray) -> Embedding:
        """Choose the origin afresh each time the count doubles, so that no odd first vector decides it."""
        space, stop = self._space, self._next_id + len(ids)
        embedding = space.embedding
        if not self._early or stop.bit_length() > self._next_id.bit_length():
            embedding = space.embedding_for(np.vstack([*self._early.values(), rows[:: len(rows) // 64 | 1]]))
        index = self._early_index(embedding)
        self._undo.append((index.discard, ids))
        index.extend(embedding.many(rows), ids)
        self._index = index
        if stop < _SETTLING:
            self._early.update(zip(ids.tolist(), map(np.copy, rows), strict=True))
        else:
            self._early.clear()
        return embedding

    def _drop_early(self, ids: list[int]) -> None:
        """Choose the origin without these points: it may be a copy of one."""
        self._keep_early()
        for id in ids:
            self._early.pop(id, None)
        space = self._space
        if space.embedding.origin is not None:
            rows = list(self._early.values()) or [np.zeros(space.embedding.width)]
            embedding = space.embedding_for(np.array(rows))
            self._index = self._early_index(embedding)
            space.settle(cast(int, space.width), embedding)

    def _early_index(self, embedding: Any) -> Any:
        """An index of the first vectors under this embedding: the present one, if the origin is the same."""
        if self._index is not None and np.array_equal(embedding.origin, self._space.embedding.origin):
            return self._index
        index = self._new_index(embedding.out_width)
        if self._early:
            index.extend(embedding.many(np.array(list(self._early.values()))), list(self._early))
        return index

    def _within(self, points: np.ndarray, radius: float, k: int) -> list[Neighbors]:
        ids, distances = self._index.nearest_many(points, k, self._space.measured(radius), as_ids=True)
        distances = self._space.reported(distances)
        counts = (distances <= np.float32(radius)).sum(axis=1).tolist()
        results = [Neighbors(ids[i, :n].copy(), distances[i, :n].copy()) for i, n in enumerate(counts)]
        if k < len(self) and (full := [i for i, count in enumerate(counts) if count == k]):
            for i, result in zip(full, self._within(points[full], radius, 8 * k), strict=True):
                results[i] = result
        return results


def _put_back(index: Any, points: np.ndarray, ids: list[int]) -> None:
    index.discard(ids)
    distinct, rows = np.unique(ids, return_index=True)
    index.extend(points[rows], distinct)
