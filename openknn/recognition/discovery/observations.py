"""The unlabelled points that a model keeps: rejected ones to group, and the latest others for late labels."""

from collections import OrderedDict
from typing import Annotated

import msgspec
import numpy as np

from openknn import archive
from openknn.checks import as_matrix
from openknn.recognition.calibration.prequential import MEMORY, Tally
from openknn.recognition.discovery.graph import Scale
from openknn.recognition.discovery.held import CAPACITY, Held
from openknn.recognition.points import changes
from openknn.recognition.points.records import Records
from openknn.recognition.scoring.transform import Transform
from openknn.recognition.verdict import NONE
from openknn.records import NO_SESSION
from openknn.transactions import UndoLog

LIFETIME = 100_000  # observations for which a novel point is held
_EXPIRY_STEP = 1_000
_FADE = 1 - 1 / MEMORY  # as in `Tally.after`, which is slow for one trial

_Code = Annotated[int, msgspec.Meta(ge=NONE, lt=2**24)]


class Counts(msgspec.Struct):
    clock: int = 0  # observations so far
    next_group: int = 0
    regroup_due: int = 0  # a number of arrivals
    founders: int = 0  # since the last clustering that was due
    founders_due: int = 1
    review_due: int = 0  # the number of arrivals from which held points may be judged again
    changes_reviewed: int = 0
    scale: Scale = Scale()
    span_measured: int = NONE  # the number of changes at the calibration that the span is from
    session: int = NO_SESSION  # the latest that was given, as a code
    has_sessions: bool = False  # whether there have been several
    rejected: Tally = Tally()


class Observations:
    """An observation that gives way to a newer one, or expires, takes its record along."""

    def __init__(self, width: int, dtype: np.dtype, records: Records, undo: UndoLog) -> None:
        self.held, self.counts = Held(width, dtype, undo), Counts()
        self._recent: OrderedDict[int, tuple[bytes, int]] = OrderedDict()  # vector and best class, by id
        self._traffic: dict[int, int] = {}  # how many were not novel, by best class
        self._records, self._undo = records, undo

    @property
    def ids(self) -> np.ndarray:
        held = self.held.marks["id"]
        return np.concatenate([np.fromiter(self._recent, np.int64), held[held != NONE]])

    def has(self, id: int) -> bool:
        return id in self._recent or id in self.held.marks["id"]

    def vectors(self, ids: np.ndarray) -> np.ndarray:
        """Those of some observations that are all kept."""
        held, vectors = self.held, np.empty((len(ids), self.held.vectors.shape[1]), self.held.vectors.dtype)
        for vector, id in zip(vectors, ids.tolist(), strict=True):
            is_recent = id in self._recent
            vector[:] = np.frombuffer(self._recent[id][0], vector.dtype) if is_recent else held.vector(id)
        return vectors

    def own_counts(self) -> None:
        """Call this once before a run of observations. Their counts may then be changed freely."""
        self._undo.append((setattr, self, "counts", self.counts))
        self.counts = msgspec.structs.replace(self.counts)

    def tick(self, is_rejected: bool) -> Counts:
        """Count an observation."""
        counts = self.counts
        counts.clock += 1
        counts.rejected = Tally(
            _FADE * counts.rejected.trials + 1, _FADE * counts.rejected.errors + is_rejected
        )
        if not counts.clock % _EXPIRY_STEP:
            marks = self.held.marks
            expired = np.flatnonzero((marks["id"] != NONE) & (marks["clock"] <= counts.clock - LIFETIME))
            self._records.drop(marks["id"][expired].tolist())
            self.held.delete(expired)
            if not counts.clock % (LIFETIME // 2):
                self._halve_traffic()
        return counts

    def hold(self, vector: np.ndarray, mark: tuple) -> tuple[int, int]:
        """Keep a rejected point. Return what `Held.add` does."""
        held = self.held
        if self._records.by_id:
            self._records.drop([int(held.marks["id"][held.arrivals % CAPACITY])])
        placed = held.add(vector, mark, self.counts.scale)
        if not held.arrivals % (CAPACITY // 2):
            self._halve_traffic()
        return placed

    def remember(self, id: int, vector: np.ndarray, candidate: int, *, is_traffic: bool = True) -> None:
        """Keep a point that is known."""
        recent, traffic = self._recent, self._traffic
        oldest = next(iter(recent.items())) if len(recent) >= CAPACITY else None
        count = traffic.get(candidate, 0)
        self._undo.append((Observations._unremember, self, id, oldest, candidate, count))
        recent[id], traffic[candidate] = (vector.tobytes(), candidate), count + is_traffic
        if oldest:
            del recent[oldest[0]]
            if oldest[0] in self._records.by_id:
                self._records.drop(oldest[:1])

    def traffic_by_code(self, n_codes: int) -> np.ndarray:
        """How many observations since the oldest held one were nearest to each class, and last to none."""
        held, length = self.held, max(n_codes, *self._traffic, 0) + 2
        marks, others = held.marks[held.positions()], np.zeros(length)
        if not len(marks):
            return others
        others[list(self._traffic)] = list(self._traffic.values())
        n_others = (self.counts.clock + 1 - marks["clock"][0]) - (held.arrivals - marks["serial"][0])
        novel = np.bincount(marks["candidate"] % length, minlength=length)
        return others * n_others / max(others.sum(), 1) + novel

    def follow(self, change: changes.Change) -> None:
        match change:
            case changes.Removed(ids):
                self._remove(ids)
            case changes.ClassesJoined(code, target):
                self._recode([code], target)
            case changes.ClassesDropped(codes):
                self._recode(codes, NONE)
            case changes.Widened(width):
                zeros = bytes((width - self.held.vectors.shape[1]) * self.held.vectors.itemsize)
                self._replace_recent({id: (row + zeros, code) for id, (row, code) in self._recent.items()})
                self.held.replace_vectors(
                    np.pad(self.held.vectors, ((0, 0), (0, width - self.held.vectors.shape[1])))
                )

    def state(self, transform: Transform) -> archive.State:
        kept, like = self._recent.values(), self.held.vectors
        recent = {
            "ids": np.fromiter(self._recent, np.int64),
            "vectors": np.frombuffer(bytearray().join(row for row, _ in kept), like.dtype),
            "codes": np.array([code for _, code in kept], np.int64),
        }
        return {
            "counts": msgspec.to_builtins(self.counts),
            "held": self.held.state(transform),
            "recent": recent | {"vectors": recent["vectors"].reshape(-1, like.shape[1])},
            "traffic": sorted((code, count) for code, count in self._traffic.items() if count),
        }

    def restore(self, state: archive.State, transform: Transform | None) -> None:
        """`transform` is the one that the state was saved under, or None if that has been fitted again."""
        recent, like = state["recent"], self.held.vectors
        self.counts = msgspec.convert(state["counts"], Counts)
        self.held.restore(state["held"], transform)
        self._traffic = dict(msgspec.convert(state["traffic"], list[tuple[_Code, int]]))
        ids, codes = (archive.checked(recent[name], "i8", None).tolist() for name in ("ids", "codes"))
        vectors = as_matrix(archive.checked(recent["vectors"], like.dtype, None, None), like.shape[1])
        self._recent.update(zip(ids, zip(map(np.ndarray.tobytes, vectors), codes, strict=True), strict=True))

    def _unremember(self, id: int, oldest: tuple | None, candidate: int, count: int) -> None:
        self._recent.pop(id, None)
        self._traffic[candidate] = count
        if oldest:
            self._recent[oldest[0]] = oldest[1]
            self._recent.move_to_end(oldest[0], last=False)

    def _remove(self, ids: np.ndarray) -> None:
        for id in ids.tolist():
            if id in self._recent:
                self._undo.keep_item(self._recent, id)
                del self._recent[id]
        held = self.held.marks["id"]
        self.held.delete(np.flatnonzero(held == ids[0] if len(ids) == 1 else np.isin(held, ids)))

    def _recode(self, codes: list[int], target: int) -> None:
        """No observation may keep a freed code, which the next new class will get."""
        self._replace_recent(
            {id: (row, target if code in codes else code) for id, (row, code) in self._recent.items()}
        )
        self.held.keep_marks()
        candidates = self.held.marks["candidate"]
        candidates[np.isin(candidates, codes)] = target
        traffic = {code: count for code, count in self._traffic.items() if code not in codes}
        if target != NONE:
            traffic[target] = sum(self._traffic.get(code, 0) for code in [*codes, target])
        self._undo.keep(self, "_traffic")
        self._traffic = traffic

    def _replace_recent(self, recent: dict[int, tuple[bytes, int]]) -> None:
        self._undo.keep(self, "_recent")
        self._recent = OrderedDict(recent)

    def _halve_traffic(self) -> None:
        """Twice in a turnover of the held points, which keeps the counts about as old as they are."""
        self._undo.keep(self, "_traffic")
        self._traffic = {code: count // 2 for code, count in self._traffic.items()}
