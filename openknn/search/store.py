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
from openknn.search.compact import CompactIndex, Source
from openknn.search.embedding import Embedding
from openknn.search.index import Stats, check_options
from openknn.search.packing import is_narrow
from openknn.search.space import Space, quick_vector
from openknn.settings import as_count, as_number, is_id
from openknn.transactions import Transactional, UndoLog, changing, peeking, reading

_SETTLING = 64  # until this many vectors have come, the origin may still change
_FIRST_GUESS = 128  # how many points a radius search expects, until it finds more


class Neighbors(msgspec.Struct, frozen=True, eq=False, gc=False):
    """Ids (int64) and distances (float32), nearest first. From `search_many`, each has a row a query."""

    ids: np.ndarray
    distances: np.ndarray


class Store(Transactional):
    """Vectors that come and go, and the search for the nearest of them. Threads may ask at once.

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
        index, space = self._index, self._space
        if (id := self._next_id) < _SETTLING:
            return int(self._add_rows(as_vector(x, space.width)[None])[0])
        row = space.rows(quick_vector(x, space.width)[None])[0] if index.source else None
        point = space.point(x) if row is None else space.embedding.one(row)
        self._undo.append((self._take_back, id, 1))
        if row is not None and is_narrow(row):
            index.add(point, id, row.astype(np.float32, copy=False))
        else:
            index.add(point, id)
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
            vectors = index.rows("vectors", slots) if index.source else None
            self._undo.append((_put_back, index, index.rows("points", slots), vectors, ids))
            index.remove_many(ids)
            if self._early:
                self._drop_early(ids)

    def search(self, x: Any, k: int = 10) -> Neighbors:
        """The k nearest points, or all if there are fewer. Equal distances go to the older point."""
        with self._visitor.seat:  # as `reading` does, which would add a twentieth to a small store's search
            if self._is_open:
                return self._search(x, k)
        return self._search_in_turn(x, k)

    @reading
    def search_many(self, X: Any, k: int = 10) -> Neighbors:
        """`search` for each row, on all cores."""
        k, rows = as_count(k, "k"), self._space.rows(as_matrix(X, self.width))
        if self._index is None:
            return Neighbors(np.empty((len(rows), 0), np.int64), np.empty((len(rows), 0), np.float32))
        points = self._space.embedding.many(rows)
        self._show(points)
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

    @changing  # approximate search first audits the queries that are waiting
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

    def _new_index(self, embedding: Embedding) -> Any:
        distance, source = self._space.distance, _source(embedding)
        return CompactIndex(embedding.out_width, distance, self.recall, self._kind, source=source)

    def _restored_index(self, state: archive.State) -> Any:
        if "vectors" not in state:
            return CompactIndex.from_state(state)
        self._with_points(state)  # which checks them
        return CompactIndex.from_state(
            state | {"points": state["vectors"]}, source=_source(self._space.embedding)
        )

    def _with_points(self, state: archive.State) -> archive.State:
        """An index's state, which may hold the vectors in place of their points."""
        if "vectors" not in state:
            return state
        embedding = self._space.embedding
        if _source(embedding) is None:
            raise ValueError("its vectors do not suit its metric")
        vectors = as_matrix(archive.checked(state["vectors"], "f4", None, embedding.width), embedding.width)
        return state | {"points": embedding.many(vectors)}

    def _search(self, x: Any, k: int) -> Neighbors:
        index, space = self._index, self._space
        if type(k) is not int or k < 1:
            k = as_count(k, "k")
        if index is None:
            space.rows(as_vector(x, space.width)[None])
            return Neighbors(np.empty(0, np.int64), np.empty(0, np.float32))
        point = space.point(x)
        if self.recall < 1:
            self._show(point[None])
        ids, distances = index.search(point, k)
        return Neighbors(ids, space.reported(distances) if space.is_cosine else distances)

    _search_in_turn = reading(_search)

    def _show(self, queries: np.ndarray) -> None:
        """Let approximate search see its queries. Few of them are audited, and only those take a turn."""
        if not self._index.let_pass(queries):
            self._watch(queries)

    @changing
    def _watch(self, queries: np.ndarray) -> None:
        self._index.watch(queries)

    def _mend(self) -> None:
        if self._index is not None:
            self._index.mend()

    def _add_rows(self, X: np.ndarray) -> np.ndarray:
        rows, ids = self._space.rows(X), np.arange(self._next_id, self._next_id + len(X))
        if len(X) and self._next_id < _SETTLING:
            self._keep_early()
            self._space.settle(X.shape[1], self._add_early(rows, ids))
        elif len(X):
            self._undo.append((self._take_back, self._next_id, len(X)))
            _extend(self._index, self._space.embedding, rows, ids)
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
        _extend(index, embedding, rows, ids)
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
        index = self._new_index(embedding)
        if self._early:
            _extend(index, embedding, np.array(list(self._early.values())), list(self._early))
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


def _source(embedding: Embedding) -> Source | None:
    """Scaling gives a point more digits than its vector had, so narrow vectors are kept in its place."""
    view = None if embedding.is_identity else embedding.view
    return Source(np.dtype(np.float32), embedding.width, view) if view else None


def _extend(index: Any, embedding: Embedding, rows: np.ndarray, ids: Any) -> None:
    if index.source and is_narrow(rows):
        embedding.many(rows)  # it may refuse a row
        index.extend(None, ids, vectors=rows.astype(np.float32, copy=False))
    else:
        index.extend(embedding.many(rows), ids)


def _put_back(index: Any, points: np.ndarray, vectors: np.ndarray | None, ids: list[int]) -> None:
    index.discard(ids)
    distinct, rows = np.unique(ids, return_index=True)
    index.extend(points[rows], distinct, **({} if vectors is None else {"vectors": vectors[rows]}))
