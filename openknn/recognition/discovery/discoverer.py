"""Take in a stream's observations, and turn groups of novel ones into classes."""

from typing import Any

import msgspec
import numpy as np

from openknn.errors import NotFoundError
from openknn.labels import Label, as_label
from openknn.recognition.discovery import appraisal, scale
from openknn.recognition.discovery.graph import Scale
from openknn.recognition.discovery.grouping import regroup, ripe_wholes
from openknn.recognition.discovery.groups import Group, describe, fresh_marks
from openknn.recognition.discovery.observations import Observations
from openknn.recognition.events import GroupFound
from openknn.recognition.model import Model
from openknn.recognition.monitoring import episodes
from openknn.recognition.monitoring.explanation import shared_features
from openknn.recognition.monitoring.monitor import source_of
from openknn.recognition.points.examples import INFERRED, Examples
from openknn.recognition.verdict import EVIDENCE, KNOWN, NONE, OOD, SUMMARY, Flaws, Verdict, Verdicts
from openknn.records import NO_SESSION, Record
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
        self._begin(vector)
        summary, evidence = model.scorer.one(vector)
        verdict = model.verdict(summary, evidence, flaws)
        fields = verdict.summary
        _, novelty, p_value, _, _, candidate, status, *_ = fields.item()
        clearance = 0.0 if status == KNOWN else appraisal.clearances(model.scorer, verdict.evidence)
        fields["id"], group = self._note(vector, record, clearance, novelty, p_value, candidate, status)
        if group != NONE:
            fields["group"] = group
        return verdict

    def observe_many(
        self, vectors: np.ndarray, records: list[Record | None] | None, flaws: np.ndarray | None = None
    ) -> Verdicts:
        """Judge and note each row in turn."""
        model, parts, start = self._model, [], 0
        self._begin(vectors[0])
        step = _AUTO_BATCH if model.options.auto_enroll else len(vectors)
        if step < len(vectors):
            model.gallery.transform.project(vectors)  # a refusal must count rows from the start of the batch
        records = records or [None] * len(vectors)
        while start < len(vectors):
            rows, changes, ids, groups = slice(start, start + step), model.upkeep.changes, [], []
            summary, evidence = model.scorer.many(vectors[rows])
            verdicts = model.verdicts(summary, evidence, None if flaws is None else flaws[rows])
            clearances = appraisal.clearances(model.scorer, evidence).tolist()
            fields = (summary[name].tolist() for name in ("novelty", "p_value", "candidate", "status"))
            for id, group in map(self._note, vectors[rows], records[rows], clearances, *fields):
                ids.append(id)
                groups.append(group)
                if model.upkeep.changes != changes:  # a class was founded, so the rest must be judged again
                    break
            count = len(ids)
            summary["id"][:count], summary["group"][:count] = ids, groups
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
        """Get ready for observations like this one, with undo steps that serve for all of a call."""
        model = self._model
        if model.scorer is None:  # the transform's origin outlasts the point, so it gets only a rough offset
            fractions, exponents = np.frexp(vector)
            rough = np.ldexp(np.round(fractions, 3), exponents)
            model.adopt(model.scorer_for(np.where(abs(rough) > _FAR_OFF, rough, 1)[None]))
        if model.observations is None:
            gallery = model.gallery
            model.assign(observations=Observations(gallery.width, gallery.dtype, model.records, model.undo))
        model.observations.own_counts()
        model.undo.append((setattr, model, "next_id", model.next_id))

    def _note(
        self,
        vector: np.ndarray,
        record: Record | None,
        clearance: float,
        novelty: float,
        p_value: float,
        candidate: int,
        status: int,
    ) -> tuple[int, int]:
        """Take in an observation with the fields of its verdict. Return its id and its group."""
        model, observations, is_rejected = self._model, self._model.observations, status != KNOWN
        if record is not None and (id := model.records.ids.get(record.ref)) is not None:
            if not observations.has(id):
                return id, NONE  # the user has labelled this very item, and that must stand
            model.take_out(np.array([id]))
        id, counts = model.next_id, observations.tick(is_rejected)
        model.next_id += 1
        session = source = NO_SESSION
        if record is not None:
            model.records.assign({id: record})
            session, source = record.session_code, source_of(record)
            if session not in (NO_SESSION, counts.session):
                counts.has_sessions |= counts.session != NO_SESSION
                counts.session = session
        if model.drifter and (event := model.drifter.observed(status, model.upkeep.found.rates.false_reject)):
            model.post(event, [id])
        if is_rejected:
            position = self._hold(id, vector, novelty, clearance, candidate, status, session)
        else:
            observations.remember(id, vector, candidate)
        if model.gallery.n_examples and (
            news := model.monitor.note(source, id, p_value, novelty, is_rejected, model.scorer.rule)
        ):
            episodes.announce(model, news, id, record)
        if not is_rejected:
            return id, NONE
        held = observations.held
        if held.arrivals >= counts.regroup_due or counts.founders >= counts.founders_due:
            return id, self._regroup(position)
        return id, held.group_at(position)

    def _hold(
        self,
        id: int,
        vector: np.ndarray,
        novelty: float,
        clearance: float,
        code: int,
        status: int,
        session: int,
    ) -> int:
        """Keep a rejected observation, and return its position."""
        model, observations, counts = self._model, self._model.observations, self._model.observations.counts
        held, is_stale = observations.held, model.upkeep.changes != counts.changes_reviewed
        if held.transform is not model.gallery.transform or (is_stale and held.arrivals >= counts.review_due):
            self._review()
        span = counts.scale.span
        if (
            status == OOD
            and clearance < span < np.inf
            and appraisal.are_rescaled(model.scorer, vector[None])[0]
        ):
            clearance = span
        position, n_loose = observations.hold(
            vector, (id, counts.clock, NONE, novelty, clearance, code, session)
        )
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
            counts.span_measured = NONE
        self._rescale()
        ood, span, clearances = positions[status == OOD], counts.scale.span, held.marks["clearance"]
        if len(ood) and span < np.inf:
            rescaled = ood[appraisal.are_rescaled(model.scorer, held.vectors[ood])]
            clearances[rescaled] = np.maximum(clearances[rescaled], span)
        counts.review_due = held.arrivals + max(len(positions), 16)
        counts.changes_reviewed = model.upkeep.changes

    def _rescale(self) -> None:
        model, observations = self._model, self._model.observations
        counts, calibrated = observations.counts, model.upkeep.schedule.calibrated.changes
        is_fresh = counts.span_measured == calibrated
        span = counts.scale.span if is_fresh else scale.span(model.scorer, model.upkeep)
        counts.scale = Scale(span, scale.link_radius(observations.held, model.gallery, span))
        counts.span_measured = calibrated

    @property
    def _is_blind(self) -> bool:
        return not self._model.gallery.n_examples or self._model.upkeep.found.is_self_labelled

    def _regroup(self, newest: int) -> int:
        """Cluster the held points, and enrol the ripe groups if that is wanted. Return the newest's group."""
        model, held, counts = self._model, self._model.observations.held, self._model.observations.counts
        held.keep_marks()
        self._rescale()
        found, ripe = regroup(held, model.scorer, counts, self._is_blind)
        counts.next_group += len(found)
        counts.founders_due *= _FOUNDER_GROWTH
        if held.arrivals >= counts.regroup_due:
            counts.regroup_due = held.arrivals + max(int(_REGROUP_SHARE * len(held)), _FOUNDER_LINKS)
            counts.founders, counts.founders_due = 0, 1
        for group, size in found if model.events.has_subscribers else ():
            model.post(GroupFound(group, size), held.marks["id"][self._members(group)].tolist())
        joined = held.group_at(newest)
        if model.options.auto_enroll and ripe:
            self._enroll(ripe)
        return joined

    def _enroll(self, ripe: list[int]) -> None:
        """Make classes of the groups that are distinct by the model as it is now."""
        model, held = self._model, self._model.observations.held
        ripe = [
            each.id for each in self._described(ripe, _CLEARLY) if each.fringe_of is None and not each.ood
        ]
        if ripe and self._is_blind:
            ripe = ripe_wholes(held, ripe, bool(model.size))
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
