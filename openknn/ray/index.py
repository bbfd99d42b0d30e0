"""An index whose points lie on the shards. The driver keeps their ids and small columns, by slot."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from openknn import archive
from openknn.errors import InputError, NotFoundError
from openknn.ray.scratch import pieces
from openknn.ray.shard import Rows
from openknn.ray.shards import Shards
from openknn.search.embedding import checked_points
from openknn.search.index import Index, Stats

# Two rounds of mixing scatter any pattern of ids, such as a stride, or the sample that outlasts pruning.
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_FOUND_BYTES = 12  # an id and a distance

Columns = Mapping[str, tuple[Any, Any]]


class ShardedIndex:
    """What `Store` and `Gallery` ask of an `Index`, with the same slots and the same neighbours.

    The arguments after `shards` are those of an `Index`, whose `columns` stay at the driver. The shards
    hold the `far` ones, which `extend` and `assign` write and `rows` reads.
    """

    source = None  # shards keep points
    table_address = 0

    def __init__(
        self,
        shards: Shards,
        width: int,
        distance: str,
        recall: float,
        kind: str = "auto",
        columns: Columns | None = None,
        far: Columns | None = None,
    ) -> None:
        self.width, self.distance, self.recall, self.kind = width, distance, recall, kind
        self._shards, self._far = shards, dict(far or {})
        self._ledger = Index(1, kind="flat", columns=columns)  # its points are all zero
        self.columns, self.slots = self._ledger.columns, self._ledger.slots
        self.slot_of, self.slots_of = self._ledger.slot_of, self._ledger.slots_of
        self.mend = self._ledger.mend
        self._part: int | None = None  # made with the first point
        self._seq = 0
        self._owed: dict[int, tuple] = {}  # by shard, a write that it must take before anything else

    def __len__(self) -> int:
        return len(self._ledger)

    @property
    def ids(self) -> np.ndarray:
        return self._ledger.ids

    def add(self, point: np.ndarray, id: int) -> None:
        self.extend(point[None], [id])

    def extend(self, points: np.ndarray, ids: Any, **far: np.ndarray) -> None:
        """Store all of the points, with their `far` columns, or none."""
        ids = np.array(ids, np.int64)
        if (self.slots_of(ids) >= 0).any():
            raise InputError("some of the ids are in use; give each point its own")
        if self._part is None and len(ids):
            arguments = self.width, self.distance, self.recall, self.kind, self._far
            self._part = self._shards.new_part(self, arguments)
        self._settle()
        rows = {"ids": ids, "points": points, **far}
        try:
            for piece in pieces(len(ids), sum(column[:1].nbytes for column in rows.values())):
                self._owe("add", {name: column[piece] for name, column in rows.items()})
                self._settle()
            self._ledger.extend(np.zeros((len(ids), 1), np.float32), ids)
        except BaseException:
            self._owe("discard", {"ids": ids})  # a shard may have taken its share, or may yet
            raise

    def assign(self, ids: np.ndarray, **far: np.ndarray) -> None:
        self._settle()
        self._owe("assign", {"ids": ids, **far})
        self._settle()

    def remove(self, id: int) -> None:
        self.remove_many([id])

    def remove_many(self, ids: Any) -> None:
        ids = np.array(ids, np.int64)
        if len(unknown := ids[self.slots_of(ids) < 0]):
            raise NotFoundError(f"no point has id {unknown[0]}")
        with self._shards.changing():
            self._settle()
            self._ledger.remove_many(ids)
            self._owe("discard", {"ids": ids})
            self._settle()

    def discard(self, ids: Any) -> None:
        """Remove those of these points that are here, even after a change that was broken off."""
        self.mend()
        ids = np.array(ids, np.int64)
        self._ledger.discard(ids)
        self._settle()
        self._owe("discard", {"ids": ids})  # settled by the next call, since a shard may be missing now

    def wipe(self) -> None:
        """Clear the bytes of removed points from the shards' files."""
        self._ask_all("snapshot")

    def rows(self, name: str, slots: Any) -> np.ndarray:
        """A copy of the "points", or of a far column, in these slots. A large one lies in a scratch file."""
        ids = self.ids[: len(self)][slots]
        dtype, shape = (np.float32, (self.width,)) if name == "points" else self._far[name]
        rows = self._shards.allocate((len(ids), *shape), dtype)
        self._settle()
        for piece in pieces(len(ids), rows[:1].nbytes):
            shares = self._shares(ids[piece])
            asked = {shard: (self._part, name, ids[piece][share]) for shard, share in shares.items()}
            for shard, part in self._shards.ask("rows", asked).items():
                rows[piece][shares[shard]] = part
        return rows

    def search(self, point: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        ids, distances = self.nearest_many(point[None], k, as_ids=True)
        return ids[0], distances[0]

    def nearest_many(
        self,
        points: np.ndarray,
        k: int,
        radius: float = math.inf,
        as_ids: bool = False,
        skip: tuple[str, np.ndarray] | None = None,
        exact: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each shard's k nearest, merged. `skip` names a far column."""
        k = min(k, len(self))
        ids, distances = np.empty((len(points), k), np.int64), np.empty((len(points), k), np.float32)
        row_bytes = max(points[:1].nbytes, len(self._shards) * k * _FOUND_BYTES)
        for piece in pieces(len(points) if k else 0, row_bytes):
            skipped = skip and (skip[0], skip[1][piece])
            answers = self._ask_all("nearest", points[piece], k, radius, skipped, exact)
            all_ids, all_distances = map(np.hstack, zip(*answers, strict=True))
            order = np.lexsort((all_ids, all_distances))[:, :k]
            ids[piece] = np.take_along_axis(all_ids, order, 1)
            distances[piece] = np.take_along_axis(all_distances, order, 1)
        return ids if as_ids else self.slots_of(ids.ravel()).reshape(ids.shape), distances

    def let_pass(self, queries: np.ndarray) -> bool:
        """Each shard takes its calls in turn, so it can audit them at once."""
        if self.recall < 1:
            self._ask_all("watch", queries)
        return True

    def stats(self, k: int = 10) -> Stats:
        """The fullest shard's index, the lowest recall, and the totals of the rest."""
        each = self._ask_all("stats", k) or [self._ledger.stats()]
        index, recall = max(each, key=lambda one: one.points).index, min(one.recall for one in each)
        return Stats(
            index, len(self), recall, sum(one.audits for one in each), sum(one.cells for one in each)
        )

    def layout_state(self) -> None:
        """Cells suit only the shard that made them, so a restored index makes its own."""

    def state(self) -> archive.State:
        """That of an `Index` with these points."""
        options = {"distance": self.distance, "recall": self.recall, "kind": self.kind}
        return self._ledger.state() | options | {"points": self.rows("points", slice(None))}

    @classmethod
    def from_state(cls, shards: Shards, state: archive.State) -> "ShardedIndex":
        points = checked_points(state["points"])
        index = cls(shards, points.shape[1], state["distance"], state["recall"], state["kind"])
        index.extend(points, archive.checked(state["ids"], "i8", len(points)))
        return index

    def _shares(self, ids: np.ndarray) -> dict[int, np.ndarray]:
        """For each shard that any of the ids belong to, their positions."""
        mixed = ids.astype(np.uint64) * _MIXERS[0]
        homes = ((mixed ^ mixed >> 32) * _MIXERS[1] >> 32) * len(self._shards) >> 32
        return {shard: np.flatnonzero(homes == shard) for shard in np.unique(homes).tolist()}

    def _owe(self, verb: str, rows: Rows) -> None:
        self._seq += 1
        self._owed = {
            shard: (self._part, self._seq, verb, {name: column[share] for name, column in rows.items()})
            for shard, share in self._shares(rows["ids"]).items()
        }

    def _settle(self) -> None:
        if self._owed:
            self._shards.ask("write", self._owed)
            self._owed = {}

    def _ask_all(self, method: str, *arguments: Any) -> list[Any]:
        self._settle()
        return [] if self._part is None else self._shards.ask_all(method, self._part, *arguments)
