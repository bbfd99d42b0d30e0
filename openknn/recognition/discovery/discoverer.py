"""Keep a stream's observations, and turn groups of novel ones into classes."""

import math
import numbers
from collections import OrderedDict, defaultdict
from typing import Annotated, Any

import msgspec
import numpy as np

from openknn import archive
from openknn.checks import as_matrix
from openknn.errors import NotFoundError
from openknn.labels import Label, as_label
from openknn.recognition.discovery import appraisal
from openknn.recognition.discovery.grouping import regroup
from openknn.recognition.discovery.groups import Group, describe, fresh_marks
from openknn.recognition.discovery.held import CAPACITY, Held
from openknn.recognition.discovery.valleys import wholes
from openknn.recognition.events import GroupFound
from openknn.recognition.model import Model
from openknn.recognition.points.gallery import INFERRED, Examples
from openknn.recognition.verdict import EVIDENCE, NONE, NOVEL, SUMMARY

LIFETIME = 100_000  # observations for which a novel point is held
_EXPIRY_STEP = 1_000
_AUTO_BATCH = 512

# Held points are clustered again when a quarter of them are new, and sooner for a sudden run of founders:
# points that are linked to several of the latest, none of which has a group. Each early turn takes more.
_REGROUP_SHARE, _FOUNDER_LINKS, _FOUNDER_GROWTH = 1 / 4, 4, 4


_Code = Annotated[int, msgspec.Meta(ge=NONE, lt=2**24)]


class _Counts(msgspec.Struct):
    clock: int = 0  # observations so far
    next_group: int = 0
    regroup_due: int = 0  # a number of arrivals
    founders: int = 0  # since the last clustering that was due
    founders_due: int = 1
    review_due: int = 0  # the number of arrivals from which held points may be judged again
    changes_reviewed: int = 0
    span: float = math.inf


class Discoverer:
    """Holds novel observations and groups them. Keeps the latest others too, for labels that come late."""

    def __init__(self, model: Model) -> None:
        self._model, self._counts = model, _Counts()
        self._held = Held(model.gallery.width, model.gallery.dtype)
        self._recent: OrderedDict[int, tuple[bytes, int]] = OrderedDict()  # vector and best class, by id
        self._traffic: defaultdict[int, int] = defaultdict(int)  # those that were not novel, by best class

    def note(self, vector: np.ndarray, summary: tuple, evidence: np.ndarray) -> tuple[int, int]:
        """Take in an observation with the fields of its verdict. Return its id and its group."""
        model, counts, (_, novelty, _, _, _, candidate, status, *_) = self._model, self._counts, summary
        id, model.next_id = model.next_id, model.next_id + 1
        counts.clock += 1
        if not counts.clock % _EXPIRY_STEP:
            self._expire()
        if model.drifter:
            model.drifter.observed(status, model.upkeep.rates.false_reject)
        if status != NOVEL:
            self._remember(id, vector, candidate)
            self._traffic[candidate] += 1
            return id, NONE
        held, gallery = self._held, model.scorer.gallery
        if held.transform is not gallery.transform or (
            held.arrivals >= counts.review_due and self._is_stale()
        ):
            self._review()
        mark = id, counts.clock, NONE, novelty, appraisal.clearances(model.scorer, evidence), candidate
        position, n_loose = held.add(vector, mark, counts.span)
        if not held.arrivals % (CAPACITY // 2):
            self._halve_traffic()
        counts.founders += n_loose >= _FOUNDER_LINKS
        if held.arrivals >= counts.regroup_due or counts.founders >= counts.founders_due:
            return id, self._regroup(position)
        return id, held.marks[position].item()[3]

    def observe_many(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Judge and note each row in turn. Return the summaries and the evidence."""
        model, parts, start = self._model, [], 0
        step = _AUTO_BATCH if model.options.auto_enroll else len(vectors)
        while start < len(vectors):
            batch, changes, notes = vectors[start : start + step], model.upkeep.changes, []
            summary, evidence = model.scorer.many(batch)
            for row in zip(batch, summary.tolist(), evidence, strict=True):
                notes.append(self.note(*row))
                if model.upkeep.changes != changes:  # a class was founded, so the rest must be judged again
                    break
            count = len(notes)
            summary["id"][:count], summary["group"][:count] = np.array(notes).T
            parts.append((summary[:count], evidence[:count]))
            start += count
        return _joined(parts)

    def groups(self) -> list[Group]:
        ids = np.unique(self._held.marks["group"])
        groups = self._described(ids[ids != NONE].tolist())
        return sorted(groups, key=lambda group: (group.fringe_of is not None, -group.size, group.id))

    def nearest_group(self, vector: np.ndarray) -> int:
        """The group that is nearer to a vector than any class is, or NONE. Changes nothing."""
        gallery = self._model.gallery
        if self._held.transform is not gallery.transform or not len(self._held):
            return NONE
        points = gallery.transform.project(vector[None])
        group, distance = self._held.nearest_group(points)
        return NONE if len(gallery) and gallery.index.nearest_many(points, 1)[1][0, 0] <= distance else group

    def name(self, group: Any, label: Any) -> int:
        """Store a group's points under their ids, as self-labelled. Return their number."""
        members, label, held = self._members(group), as_label(label), self._held
        examples = Examples.taught(held.marks["id"][members], held.vectors[members], 0, 1)
        examples.origins[:] = INFERRED
        self._model.add_many(self._model.scorer, examples, [label] * len(members), int(group))
        held.delete(members)
        return len(members)

    def dismiss(self, group: Any) -> None:
        self._held.delete(self._members(group))

    def vector(self, id: Any) -> np.ndarray | None:
        """An observation's vector, if it is still kept."""
        if not _is_whole(id):
            return None
        if id in self._recent:
            return np.frombuffer(self._recent[id][0], self._held.vectors.dtype).copy()
        found = self._held.vectors[self._held.marks["id"] == id]
        return found[0] if len(found) else None

    def delete(self, id: int) -> None:
        if self._recent.pop(id, None) is None:
            self._held.delete(np.flatnonzero(self._held.marks["id"] == id))

    def forget(self, code: int) -> None:
        """Delete the observations that look most like a class, now or when they came, before it goes.

        Groups that are distinct from it stay.
        """
        scorer, held, positions = self._model.scorer, self._held, self._held.positions()
        ids, vectors, codes = self._recent_arrays()
        for id in ids[(codes == code) | (scorer.many(vectors)[0]["candidate"] == code)].tolist():
            del self._recent[id]
        marks, fresh = held.marks[positions], fresh_marks(scorer, held, positions)[0]
        distinct = [group.id for group in self.groups() if group.fringe_of is None]
        is_alike = (marks["candidate"] == code) | (fresh["candidate"] == code)
        held.delete(positions[is_alike & ~np.isin(marks["group"], distinct)])
        self._traffic.pop(code, None)

    def widen(self, width: int) -> None:
        """Pad the kept vectors. The model has a new transform, so their links will be found afresh."""
        held, extra = self._held, width - self._held.vectors.shape[1]
        held.vectors, zeros = np.pad(held.vectors, ((0, 0), (0, extra))), bytes(extra * held.vectors.itemsize)
        self._recent.update({id: (vector + zeros, code) for id, (vector, code) in self._recent.items()})

    def state(self) -> archive.State:
        return {
            "counts": msgspec.structs.asdict(self._counts),
            "held": self._held.state(self._model.gallery.transform),
            "recent": dict(zip(("ids", "vectors", "codes"), self._recent_arrays(), strict=True)),
            "traffic": sorted(self._traffic.items()),
        }

    @classmethod
    def from_state(cls, state: archive.State, model: Model) -> "Discoverer":
        discoverer, gallery, recent = cls(model), model.scorer.gallery, state["recent"]
        discoverer._counts = msgspec.convert(state["counts"], _Counts)
        discoverer._held.restore(state["held"], gallery.transform)
        discoverer._traffic.update(msgspec.convert(state["traffic"], list[tuple[_Code, int]]))
        ids, codes = (archive.checked(recent[name], "i8", None).tolist() for name in ("ids", "codes"))
        vectors = as_matrix(archive.checked(recent["vectors"], gallery.dtype, None, None), gallery.width)
        for id, vector, code in zip(ids, vectors, codes, strict=True):
            discoverer._remember(id, vector, code)
        return discoverer

    def _remember(self, id: int, vector: np.ndarray, candidate: int) -> None:
        self._recent[id] = vector.tobytes(), candidate
        if len(self._recent) > CAPACITY:
            self._recent.popitem(last=False)

    def _recent_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        kept, like = self._recent.values(), self._held.vectors
        vectors = np.frombuffer(bytearray().join(vector for vector, _ in kept), like.dtype)
        codes = np.array([code for _, code in kept], np.int64)
        return np.array(list(self._recent), np.int64), vectors.reshape(-1, like.shape[1]), codes

    def _expire(self) -> None:
        marks, clock = self._held.marks, self._counts.clock
        self._held.delete(np.flatnonzero((marks["id"] != NONE) & (marks["clock"] <= clock - LIFETIME)))
        if not clock % (LIFETIME // 2):
            self._halve_traffic()

    def _halve_traffic(self) -> None:
        """Twice in a turnover of the held points, which keeps the counts about as old as they are."""
        self._traffic = defaultdict(int, {code: count // 2 for code, count in self._traffic.items()})

    def _traffic_by_code(self) -> np.ndarray:
        """How many observations since the oldest held one were nearest to each class, and last to none."""
        held, length = self._held, max(len(self._model.gallery.sizes), *self._traffic, 0) + 2
        marks, others = held.marks[held.positions()], np.zeros(length)
        if not len(marks):
            return others
        others[list(self._traffic)] = list(self._traffic.values())
        n_others = (self._counts.clock + 1 - marks["clock"][0]) - (held.arrivals - marks["serial"][0])
        return others * n_others / max(others.sum(), 1) + np.bincount(
            marks["candidate"] % length, minlength=length
        )

    def _is_stale(self) -> bool:
        return self._model.upkeep.changes != self._counts.changes_reviewed

    def _review(self) -> None:
        """Judge the held points by the model as it is now, and let go of those that are no longer novel."""
        model, held, counts, positions = self._model, self._held, self._counts, self._held.positions()
        held.marks[positions], status = fresh_marks(model.scorer, held, positions)
        released = positions[status != NOVEL]
        for mark, vector in zip(held.marks[released], held.vectors[released], strict=True):
            self._remember(int(mark["id"]), vector, int(mark["candidate"]))
        held.delete(released)
        if held.transform is not model.gallery.transform:
            held.relink(model.gallery.transform)
        counts.span = appraisal.class_span(model.gallery, model.upkeep.sample)
        counts.review_due = held.arrivals + max(len(positions), 16)
        counts.changes_reviewed = model.upkeep.changes

    def _regroup(self, newest: int) -> int:
        """Cluster the held points, and enrol the ripe groups if that is wanted. Return the newest's group."""
        model, held, counts = self._model, self._held, self._counts
        found, ripe = regroup(held, model.scorer, self._traffic_by_code(), counts.span, counts.next_group)
        counts.next_group += len(found)
        counts.founders_due *= _FOUNDER_GROWTH
        if held.arrivals >= counts.regroup_due:
            counts.regroup_due = held.arrivals + max(int(_REGROUP_SHARE * len(held)), _FOUNDER_LINKS)
            counts.founders, counts.founders_due = 0, 1
        for group, size in found:
            model.events.post(GroupFound(group, size))
        joined = int(held.marks["group"][newest])
        if model.options.auto_enroll and ripe:
            self._enroll(ripe)
        return joined

    def _enroll(self, ripe: list[int]) -> None:
        """Make classes of the groups that are distinct by the model as it is now."""
        model, held = self._model, self._held
        firsts = groups = np.array([each.id for each in self._described(ripe) if each.fringe_of is None])
        if len(groups) > 1 and self._counts.span == math.inf:  # with no scale, one cloud may come in pieces
            positions = np.flatnonzero(np.isin(held.marks["group"], groups))
            pieces = np.searchsorted(groups, held.marks["group"][positions])
            firsts = groups[wholes(held.points(positions), pieces)]
            held.marks["group"][positions] = firsts[pieces]
        for group in np.unique(firsts).tolist():
            if model.has_room_for_a_class:
                self.name(group, self._unused_label(group))

    def _unused_label(self, group: int) -> Label:
        label = f"group-{group}"
        while label in self._model.codebook.codes:
            label += "+"
        return label

    def _described(self, groups: list[int]) -> list[Group]:
        model = self._model
        return describe(groups, self._held, model.scorer, self._traffic_by_code(), model.codebook.labels)

    def _members(self, group: Any) -> np.ndarray:
        positions = self._held.positions()
        members = positions[self._held.marks["group"][positions] == group] if _is_whole(group) else []
        if not len(members):
            raise no_such_group(group)
        return np.asarray(members)


def no_such_group(group: Any) -> NotFoundError:
    return NotFoundError(f"there is no group {group!r:.80}; `groups` lists those that exist")


def _joined(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Batches of verdicts as one, though a tuning may have changed their number of neighbours."""
    if len(parts) == 1:
        return parts[0]
    summary, start = np.concatenate([summary for summary, _ in parts], dtype=SUMMARY), 0
    shape = len(summary), max(evidence.shape[1] for _, evidence in parts)
    joined = np.full(shape, np.array((NONE, np.inf, NONE, 0), EVIDENCE))
    for _, evidence in parts:
        joined[start : start + len(evidence), : evidence.shape[1]] = evidence
        start += len(evidence)
    return summary, joined


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and 0 <= int(value) < 2**63
