"""Take in a stream's observations, and turn groups of novel ones into classes."""

import math
from typing import Any

import msgspec
import numpy as np

from openknn.errors import NotFoundError
from openknn.labels import Label, as_label
from openknn.recognition.discovery import appraisal
from openknn.recognition.discovery.graph import Scale
from openknn.recognition.discovery.grouping import regroup, ripe_wholes
from openknn.recognition.discovery.groups import Group, describe, fresh_marks
from openknn.recognition.discovery.observations import Observations
from openknn.recognition.discovery.scale import link_radius
from openknn.recognition.events import GroupFound
from openknn.recognition.model import Model
from openknn.recognition.monitoring import episodes
from openknn.recognition.monitoring.explanation import shared_features
from openknn.recognition.monitoring.monitor import source_of
from openknn.recognition.points.examples import INFERRED, Examples
from openknn.recognition.verdict import EVIDENCE, KNOWN, NONE, SUMMARY, Flaws, Verdict, Verdicts
from openknn.records import BLANK, NO_SESSION, Record
from openknn.settings import is_id

_AUTO_BATCH = 512
_FAR_OFF = 1e3
_CLEARLY = 0.5  # a class that no person looks at is founded only where it is clearly no fringe

# Held points are clustered again when a quarter of them are new, and sooner for a sudden run of founders:
# points that are linked to several of the latest, none of which has a group. Each early turn takes more.
_REGROUP_SHARE, _FOUNDER_LINKS, _FOUNDER_GROWTH = 1 / 4, 4, 4


class Discoverer:
    """Decides what becomes of each observation. All that it keeps is in the model's `observations`."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def observe(self, vector: np.ndarray, record: Record | None, flaws: Flaws | None = None) -> Verdict:
        model = self._model
        if model.observations is None:
            self._begin(vector)
        summary, evidence = model.scorer.one(vector)
        verdict = model.verdict(summary, evidence, flaws)
        fields = verdict.summary
        fields["id"], group = self._note(vector, fields.item(), verdict.evidence, record)
        if group != NONE:
            fields["group"] = group
        return verdict

    def observe_many(
        self, vectors: np.ndarray, records: list[Record | None] | None, flaws: np.ndarray | None = None
    ) -> Verdicts:
        """Judge and note each row in turn."""
        model, parts, start = self._model, [], 0
        if model.observations is None:
            self._begin(vectors[0])
        step = _AUTO_BATCH if model.options.auto_enroll else len(vectors)
        if step < len(vectors):
            model.gallery.transform.project(vectors)  # a refusal must count rows from the start of the batch
        records = records or [None] * len(vectors)
        while start < len(vectors):
            rows, changes, notes = slice(start, start + step), model.upkeep.changes, []
            summary, evidence = model.scorer.many(vectors[rows])
            verdicts = model.verdicts(summary, evidence, None if flaws is None else flaws[rows])
            for row in zip(vectors[rows], summary.tolist(), verdicts.evidence, records[rows], strict=True):
                notes.append(self._note(*row))
                if model.upkeep.changes != changes:  # a class was founded, so the rest must be judged again
                    break
            count = len(notes)
            summary["id"][:count], summary["group"][:count] = np.array(notes).T
            parts.append(verdicts[:count])
            start += count
        verdicts = _joined(parts)
        verdicts.flaws = flaws
        return verdicts

    def groups(self) -> list[Group]:
        if self._model.observations is None:
            return []
        ids = np.unique(self._model.observations.held.marks["group"])
        groups = self._described(ids[ids != NONE].tolist())
        features = shared_features(self._model, [group.members for group in groups])
        groups = [
            msgspec.structs.replace(each, features=own) for each, own in zip(groups, features, strict=True)
        ]
        return sorted(groups, key=lambda group: (group.fringe_of is not None, -group.size, group.id))

    def nearest_group(self, vector: np.ndarray) -> int:
        """The group that is nearer to a vector than any class is, or NONE. Changes nothing."""
        gallery, held = self._model.gallery, self._model.observations and self._model.observations.held
        if not held or held.transform is not gallery.transform:
            return NONE
        points = gallery.transform.project(vector[None])
        group, distance = held.nearest_group(points)
        return NONE if len(gallery) and gallery.index.nearest_many(points, 1)[1][0, 0] <= distance else group

    def name(self, group: Any, label: Any) -> int:
        """Store a group's points under their ids, as self-labelled. Return their number."""
        model, members, label = self._model, self._members(group), as_label(label)
        held = model.observations.held
        examples = Examples.of(held.marks["id"][members], held.vectors[members], origins=INFERRED)
        records = list(map(model.records.by_id.get, examples.ids.tolist()))
        model.add_many(examples, [label] * len(members), records, int(group))
        return len(members)

    def dismiss(self, group: Any) -> None:
        members = self._members(group)
        self._model.take_out(self._model.observations.held.marks["id"][members])

    def _begin(self, vector: np.ndarray) -> None:
        """Make room for observations like this one."""
        model = self._model
        if model.scorer is None:  # the transform's origin outlasts the point, so it gets only a rough offset
            fractions, exponents = np.frexp(vector)
            rough = np.ldexp(np.round(fractions, 3), exponents)
            model.adopt(model.scorer_for(np.where(abs(rough) > _FAR_OFF, rough, 1)[None]))
        gallery = model.gallery
        model.assign(observations=Observations(gallery.width, gallery.dtype, model.records, model.undo))

    def _note(
        self, vector: np.ndarray, summary: Any, evidence: np.ndarray, record: Record | None
    ) -> tuple[int, int]:
        """Take in an observation with the fields of its verdict. Return its id and its group."""
        model, observations = self._model, self._model.observations
        _, novelty, p_value, _, _, candidate, status, *_ = summary
        if record is not None and (id := model.records.ids.get(record.ref)) is not None:
            if not observations.has(id):
                return id, NONE  # the user has labelled this very item, and that must stand
            model.take_out(np.array([id]))
        id, counts = model.new_ids(), observations.tick()
        counts.rejected = counts.rejected.after([status != KNOWN])
        if record is not None:
            model.records.assign({id: record})
        if model.drifter and (event := model.drifter.observed(status, model.upkeep.found.rates.false_reject)):
            model.post(event, [id])
        session = (record or BLANK).session_code
        if session not in (NO_SESSION, counts.session):
            counts.has_sessions |= counts.session != NO_SESSION
            counts.session = session
        if status == KNOWN:
            observations.remember(id, vector, candidate)
        else:
            position = self._hold(id, vector, novelty, evidence, candidate, session)
        if model.gallery.n_examples and (
            news := model.monitor.note(
                source_of(record), id, p_value, novelty, status != KNOWN, model.scorer.rule
            )
        ):
            episodes.announce(model, news, id, record)
        if status == KNOWN:
            return id, NONE
        held = observations.held
        if held.arrivals >= counts.regroup_due or counts.founders >= counts.founders_due:
            return id, self._regroup(position)
        return id, held.marks[position].item()[3]

    def _hold(
        self, id: int, vector: np.ndarray, novelty: float, evidence: np.ndarray, candidate: int, session: int
    ) -> int:
        """Keep a rejected observation, and return its position."""
        model, observations, counts = self._model, self._model.observations, self._model.observations.counts
        held, is_stale = observations.held, model.upkeep.changes != counts.changes_reviewed
        if held.transform is not model.gallery.transform or (is_stale and held.arrivals >= counts.review_due):
            self._review()
        mark = (
            id,
            counts.clock,
            NONE,
            novelty,
            appraisal.clearances(model.scorer, evidence),
            candidate,
            session,
        )
        position, n_loose = observations.hold(vector, mark)
        counts.founders += n_loose >= _FOUNDER_LINKS
        return position

    def _review(self) -> None:
        """Judge the held points by the model as it is now, and let go of those that are known by now."""
        model, observations = self._model, self._model.observations
        held, counts, positions = observations.held, observations.counts, observations.held.positions()
        held.keep_marks()
        held.marks[positions], status = fresh_marks(model.scorer, held, positions)
        released = positions[status == KNOWN]
        for mark, vector in zip(held.marks[released], held.vectors[released], strict=True):
            observations.remember(int(mark["id"]), vector, int(mark["candidate"]), is_traffic=False)
        held.delete(released)
        if held.transform is not model.gallery.transform:
            held.relink(model.gallery.transform)
        span = appraisal.class_span(model.gallery, model.upkeep.sample)
        counts.scale = Scale(span, link_radius(held, model.gallery) if span == math.inf else math.inf)
        counts.review_due = held.arrivals + max(len(positions), 16)
        counts.changes_reviewed = model.upkeep.changes

    def _regroup(self, newest: int) -> int:
        """Cluster the held points, and enrol the ripe groups if that is wanted. Return the newest's group."""
        model, held, counts = self._model, self._model.observations.held, self._model.observations.counts
        held.keep_marks()
        if counts.scale.span == math.inf:
            counts.scale = Scale(radius=link_radius(held, model.gallery))
        found, ripe = regroup(held, model.scorer, counts)
        counts.next_group += len(found)
        counts.founders_due *= _FOUNDER_GROWTH
        if held.arrivals >= counts.regroup_due:
            counts.regroup_due = held.arrivals + max(int(_REGROUP_SHARE * len(held)), _FOUNDER_LINKS)
            counts.founders, counts.founders_due = 0, 1
        for group, size in found if model.events.has_subscribers else ():
            model.post(GroupFound(group, size), held.marks["id"][self._members(group)].tolist())
        joined = int(held.marks["group"][newest])
        if model.options.auto_enroll and ripe:
            self._enroll(ripe)
        return joined

    def _enroll(self, ripe: list[int]) -> None:
        """Make classes of the groups that are distinct by the model as it is now."""
        model, held = self._model, self._model.observations.held
        ripe = [
            each.id for each in self._described(ripe, _CLEARLY) if each.fringe_of is None and not each.ood
        ]
        if ripe and model.observations.counts.scale.span == math.inf:
            ripe = ripe_wholes(held, ripe)
        for group in ripe:
            if model.has_room_for_a_class:
                self.name(group, self._unused_label(group))

    def _unused_label(self, group: int) -> Label:
        label = f"group-{group}"
        while label in self._model.codebook.codes:
            label += "+"
        return label

    def _traffic(self) -> np.ndarray:
        return self._model.observations.traffic_by_code(len(self._model.gallery.sizes))

    def _described(self, groups: list[int], most_explained: float = 1.0) -> list[Group]:
        model, held = self._model, self._model.observations.held
        return describe(
            groups,
            held,
            model.scorer,
            self._traffic(),
            model.codebook.labels,
            model.records.by_id,
            most_explained,
        )

    def _members(self, group: Any) -> np.ndarray:
        """The positions of a group's points among the held ones."""
        if is_id(group) and (observations := self._model.observations):
            positions = observations.held.positions()
            if len(members := positions[observations.held.marks["group"][positions] == group]):
                return members
        raise NotFoundError(f"there is no group {group!r:.80}; `groups` lists those that exist")


def _joined(parts: list[Verdicts]) -> Verdicts:
    """Batches of verdicts as one, though a tuning may have changed their number of neighbours."""
    if len(parts) == 1:
        return parts[0]
    summary, start = np.concatenate([part.summary for part in parts], dtype=SUMMARY), 0
    shape = len(summary), max(part.evidence.shape[1] for part in parts)
    evidence = np.full(shape, np.array((NONE, np.inf, NONE, 0), EVIDENCE))
    for part in parts:
        evidence[start : start + len(part), : part.evidence.shape[1]] = part.evidence
        start += len(part)
    records = {id: record for part in parts for id, record in part.records.items()}
    return Verdicts(summary, evidence, parts[-1].labels, records)
