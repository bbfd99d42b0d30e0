"""The one owner of a Recognizer's points, ids, labels and options."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from openknn.errors import LimitError
from openknn.inputs.intake import Intake, quick_vector
from openknn.labels import Codebook, Label, as_label
from openknn.recognition import tables
from openknn.recognition.calibration.prequential import MEMORY
from openknn.recognition.calibration.schedule import is_tested
from openknn.recognition.calibration.upkeep import Upkeep, blank_scorer, unfitted_scorer
from openknn.recognition.drift.ageing import Ageing
from openknn.recognition.drift.displacement import Drifter
from openknn.recognition.events import MAX_EVENT_RECORDS, ClassAdded, Event, Subscribers
from openknn.recognition.monitoring.monitor import Monitor
from openknn.recognition.options import Options
from openknn.recognition.points import changes
from openknn.recognition.points.examples import INFERRED, MERGED, Examples, class_of
from openknn.recognition.points.records import Records
from openknn.recognition.pruning import cap
from openknn.recognition.pruning.merging import Cut, cuts_down_to
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.tables import Use
from openknn.recognition.verdict import NO_RECORDS, NONE, Flaws, Verdict, Verdicts
from openknn.records import NO_SESSION, Record, as_record, as_records, columns_of
from openknn.transactions import NO_UNDO, UndoLog

_LONG_BATCH = 1_024


class Model:
    """All edits go through here. Each is logged in `undo`, and told to the parts that derive from the points.

    The `gallery` holds the examples and denials. A pruned model also has a reserve of examples in
    `upkeep.sample`, and a model that has observed has `Observations`. Until the first point comes, the
    `gallery` and the `scorer` are None.
    """

    def __init__(self, options: Options, intake: Intake, undo: UndoLog) -> None:
        self.options, self.intake, self.undo = options, intake, undo
        self.codebook, self.records, self.events = Codebook(undo=undo), Records(undo), Subscribers(undo)
        self.next_id = 0
        self.gallery: Any = None
        self.scorer: Any = None
        self.upkeep = Upkeep(options.seed)
        self.observations: Any = None
        self.monitor = Monitor(undo)
        self.drifter = Drifter(undo) if options.drift else None
        self.ageing = Ageing(undo) if options.half_life else None

    @property
    def width(self) -> int | None:
        return self.scorer and self.gallery.width

    @property
    def size(self) -> int:
        """The number of labelled points, which leaves out denials."""
        return self.gallery.n_examples if self.scorer else 0

    @property
    def has_room_for_a_class(self) -> bool:
        return not self.options.max_points or len(self.codebook.codes) < self.options.max_points

    def would_log_much(self, count: int) -> bool:
        """Whether a batch is stored row by row, and so long that its undo steps would outweigh a copy."""
        is_large = 8 * count >= self.size or count >= 2 * (self.options.half_life or count)
        return bool(self.drifter or self.ageing) and count >= _LONG_BATCH and is_large

    # Input

    def admit(self, x: Any, use: Use = Use.ASK, label: Any = None) -> np.ndarray:
        return self.read(x, use, label)[0]

    def read(self, x: Any, use: Use = Use.ASK, label: Any = None) -> tuple[np.ndarray, Flaws | None]:
        """A checked vector, of the type in which the model keeps them, and what is amiss with its row."""
        gallery, is_plain = self.gallery, type(x) is np.ndarray and x.dtype.names is None
        if is_plain and gallery is not None and x.dtype is gallery.dtype and self.intake.encoder is None:
            return quick_vector(x, gallery.width), None
        if is_plain or (found := tables.read_one(self, x, use, label)) is None:
            found = self.intake.vector(x, self.width, use is Use.LEARN), None
        if self.gallery is None or found[0].dtype is self.gallery.dtype:
            return found
        return found[0].astype(self.gallery.dtype), found[1]

    def read_many(self, X: Any, use: Use = Use.ASK) -> tuple[np.ndarray, np.ndarray | None]:
        """`read` for each row. Rows to learn keep their gaps, for `tables.fill_by_class`."""
        found = tables.read_many(self, X, use) or (self.intake.matrix(X, self.width, use is Use.LEARN), None)
        return found[0].astype(self.gallery.dtype, copy=False) if self.scorer else found[0], found[1]

    def read_with_records(
        self, X: Any, refs: Any, metas: Any, sessions: Any, use: Use = Use.ASK, session: Any = None
    ) -> tuple[np.ndarray, list[Record | None] | None, np.ndarray | None]:
        """Checked vectors, their records and their flaws. `session` stands for one that all rows share."""
        X, texts = self.intake.with_texts(X) if self.options.keep_texts else (X, None)
        vectors, flaws = self.read_many(X, use)
        sessions = sessions if session is None else [session] * len(vectors)
        return vectors, as_records(len(vectors), refs, metas, sessions, texts), flaws

    def record_of(self, x: Any, ref: Any, meta: Any, session: Any) -> Record | None:
        text = x if self.options.keep_texts and isinstance(x, str) else None
        if ref is None and meta is None and session is None and text is None:
            return None
        return as_record(ref, meta, session, text)

    def scorer_for(self, vectors: np.ndarray) -> Scorer:
        """The scorer or, while there is none, a blank one that suits these vectors."""
        return self.scorer or blank_scorer(vectors, self.options)

    def check_labels(self, labels: Sequence[Label]) -> None:
        self.codebook.check(labels)
        codes, most = self.codebook.codes, self.options.max_points
        if most and len(codes) + sum(label not in codes for label in set(labels)) > most:
            raise LimitError(
                f"max_points={most} has no room for another class, as each needs a point;"
                " forget a class, or raise the cap with `set_options`"
            )

    # Output

    def verdict(self, summary: np.ndarray, evidence: np.ndarray, flaws: Flaws | None = None) -> Verdict:
        """A batch of one, with the labels and records as they are now."""
        records = self.records.of(evidence["id"][0].tolist()) if self.records.by_id else NO_RECORDS
        if flaws is not None:
            tables.overrule(self, summary[0], flaws)
        return Verdict(summary[0], evidence[0], self.codebook.labels, records, flaws)

    def verdicts(
        self, summary: np.ndarray, evidence: np.ndarray, flaws: np.ndarray | None = None
    ) -> Verdicts:
        records = self.records.of(np.unique(evidence["id"]).tolist()) if self.records.by_id else NO_RECORDS
        for fields, own in () if flaws is None else zip(summary, flaws, strict=True):
            if own is not None:
                tables.overrule(self, fields, own)
        return Verdicts(summary, evidence, self.codebook.labels, records, flaws)

    # Edits

    def assign(self, **parts: Any) -> None:
        """Replace some attributes."""
        self.undo.keep(self, *parts)
        for name, part in parts.items():
            setattr(self, name, part)

    def adopt(self, scorer: Scorer) -> None:
        """Go on with this scorer and its gallery."""
        if scorer is not self.scorer:
            scorer.gallery.undo = self.undo
            self.assign(scorer=scorer, gallery=scorer.gallery)

    def new_ids(self, count: int = 1) -> int:
        """The first of `count` ids in a row."""
        first = self.next_id
        self.undo.append((setattr, self, "next_id", first))
        self.next_id = first + count
        return first

    def encode(self, labels: Sequence[Label], ids: Sequence[int], group: int | None = None) -> list[int]:
        """The code of each checked label, which the point with that id is about to get."""
        if self.events.has_subscribers:
            founders: dict[Label, list[int]] = {}
            for label, id in zip(labels, ids, strict=True):
                if label not in self.codebook.codes:
                    founders.setdefault(label, []).append(id)
            for label, own in founders.items():
                self.post(ClassAdded(label, group), own)
        return self.codebook.encode(labels)

    def add(
        self, vector: np.ndarray, label: Any, weight: float, record: Record | None, id: int = NONE
    ) -> int:
        """Store one example: under a new id, or in place of the point that has `id`. Return the id."""
        if self.scorer is None:
            self.adopt(self.scorer_for(vector[None]))
        point, code = self.gallery.transform.project_one(vector), self.codebook.code_of(label)
        if code is None and (code := self.codebook.code_of(label := as_label(label))) is None:
            self.check_labels([label])
        if (id != NONE or is_tested(self.upkeep.changes, self.gallery.n_examples)) and self.size:
            self.refit(Upkeep.test, vector[None], np.array([self.codebook.codes.get(label, NONE)]))
        if id == NONE:
            id, vacated = self.new_ids(), None
        else:
            vacated = self._renew(np.array([id]))
        if record is not None or vacated is not None:
            self.records.assign({id: record})
        if code is None:
            (code,) = self.encode([label], [id])
        if self.drifter or self.ageing:
            self._make_way(id, vector, code)
        self.gallery.add(id, vector, point, code, weight, record.session_code if record else NO_SESSION)
        self.changed(1, vacated)
        return id

    def add_many(
        self, examples: Examples, labels: list[Label], records: list[Record | None] | None, group: int | None
    ) -> None:
        """`add` for each row. It fills in the examples' codes, and the ids that are NONE."""
        self.store_many(examples, labels, records, group)()

    def store_many(
        self, examples: Examples, labels: list[Label], records: list[Record | None] | None, group: int | None
    ) -> Callable[[], None]:
        """The first half of `add_many`. It returns the second, which has no need of the batch."""
        self.adopt(self.scorer_for(examples.vectors))
        points, is_new = self.gallery.points_for(examples.vectors), examples.ids == NONE
        self.check_labels(labels)
        is_news = self.size and not (examples.origins & INFERRED).any()
        if (self.drifter or self.ageing) and is_news:  # each is news to those before it
            for row, (id, weight) in enumerate(
                zip(examples.ids.tolist(), examples.weights.tolist(), strict=True)
            ):
                record = records and records[row]
                examples.ids[row] = self.add(examples.vectors[row], labels[row], weight, record or None, id)
                examples.codes[row] = self.codebook.codes[labels[row]]
                self.undo.trim()
            return lambda: None
        if is_news:
            self._test(examples.vectors, labels, ~is_new)
        vacated = None if is_new.all() else self._renew(examples.ids[~is_new])
        count = np.count_nonzero(is_new)
        examples.ids[is_new] = self.new_ids(int(count)) + np.arange(count)
        ids = examples.ids.tolist()
        if records is not None:
            self.records.assign(dict(zip(ids, records, strict=True)))
            examples.sessions[:] = [record.session_code if record else NO_SESSION for record in records]
        examples.codes[:] = self.encode(labels, ids, group)
        self.gallery.add_many(examples, points)
        return functools.partial(self.changed, len(ids), vacated)

    def take_out(self, ids: np.ndarray) -> np.ndarray:
        """Remove points of any kind, with their records. Return the codes that the gallery lost.

        Pass those on to `changed`, unless no class can have been emptied.
        """
        codes = self._vacate(ids)
        self.records.drop(ids.tolist())
        return codes

    def recode(self, slots: np.ndarray, code: int) -> np.ndarray:
        """Make taught examples of a class out of stored points. Return the codes that they had."""
        before = self.gallery.column("codes")[slots]
        self.gallery.recode(slots, code, confirm=True)
        self.tell(changes.Relabelled(self.gallery.column("ids")[slots], code))
        return before

    def drop_classes(self, codes: list[int]) -> None:
        """Remove some classes, with their denials."""
        self.take_out(self.gallery.column("ids")[self.gallery.slots_of_classes(codes)])
        self.codebook.assign(dict.fromkeys(codes))
        self.tell(changes.ClassesDropped(codes))

    def cut(self, cut: Cut) -> None:
        """Merge or drop points, as pruning has planned. Call `tidy_records` after the last cut."""
        gallery = self.gallery
        gallery.remove_many(cut.ids)
        if len(cut.prototypes.ids):
            gallery.add_many(cut.prototypes, gallery.points_for(cut.prototypes.vectors))
        self.tell(changes.Merged(cut.ids, cut.hosts))

    def widen(self, width: int) -> None:
        """Give each vector that is kept zeros at its end."""
        self.tell(changes.Widened(width))
        self.start_over(self.gallery.examples(slice(None)).widened(width))

    def start_over(self, examples: Examples) -> None:
        """Go on with these examples, which no present transform suits."""
        self.adopt(unfitted_scorer(examples, self.options))
        self.refit(Upkeep.tune)

    def keep_in_reserve(self, is_kept: np.ndarray) -> None:
        """Remove the other examples of the reserve. Those that are stored too stay in the gallery."""
        reserved = self.upkeep.sample.ids
        self.own_upkeep().sample.keep(is_kept)
        self._release(reserved[~is_kept])

    def tidy_records(self) -> None:
        """After pruning: a point that has gone has no record, and a merged one keeps at most its session."""
        if not self.records.by_id:
            return
        ids = np.fromiter(self.records.by_id, np.int64)
        self._release(ids)
        slots = self.gallery.index.slots_of(ids)
        slots = slots[(slots >= 0) & (self.gallery.column("origins")[slots] & MERGED > 0)]
        ids, sessions = (self.gallery.column(name)[slots].tolist() for name in ("ids", "sessions"))
        self.records.assign(
            {
                id: Record(session=self.records.by_id[id].session) if session else None
                for id, session in zip(ids, sessions, strict=True)
            }
        )

    # What follows an edit

    def tell(self, change: changes.Change) -> None:
        reserved = self.upkeep.sample.ids
        for part in self.own_upkeep(), self.observations, self.ageing:
            if part is not None:
                part.follow(change)
        if len(self.upkeep.sample.ids) < len(reserved):
            self._release(reserved)

    def post(self, event: Event, ids: Sequence[int]) -> None:
        """Send an event, with the records of the points that it is about."""
        if records := self.records.of(ids := ids[:MAX_EVENT_RECORDS]):
            event = msgspec.structs.replace(event, **columns_of(records, ids))
        self.events.post(event)

    def changed(self, count: int, vacated: np.ndarray | None = None, erased: Sequence[int] = ()) -> None:
        """Do what is due now that `count` points have come, gone or changed class.

        `vacated` are the codes of those that went, and a class goes with its last example. What was measured
        on such a class, or on the `erased` ones, is measured again.
        """
        upkeep, most = self.upkeep, self.options.max_points
        self.undo.append((setattr, upkeep, "changes", upkeep.changes))
        upkeep.changes += count
        if vacated is not None:
            emptied = [code for code in set(vacated.tolist()) if code >= 0 and not self.gallery.sizes[code]]
            if emptied:
                self.drop_classes(emptied)
            erased = [*erased, *emptied]
        if erased:
            self.refit(Upkeep.without, erased)
            self.gallery.wipe()
        if most and self.size > most:
            if 2 * count > upkeep.changes:  # most of the data is new, so choose the transform before merging
                self.refit(Upkeep.catch_up, count)
                self.thin()
                self.refit(Upkeep.calibrate)
                return
            self.thin()
        size, upkeep = self.gallery.n_examples + self.gallery.n_denials, self.upkeep
        if upkeep.schedule.is_stale(upkeep.changes, size, len(self.codebook.codes), count):
            self.refit(Upkeep.catch_up, count)

    def thin(self) -> None:
        """Merge a gallery that has outgrown its cap."""
        most = self.options.max_points or self.size
        factors, counts = cap.fading(self.gallery, self.upkeep.sample, self.options.drift)
        if factors.min() < 1:
            self.gallery.reweigh(factors[class_of(self.gallery.column("codes"))])
            self.tell(changes.Reweighed(factors))
            self.keep_in_reserve(counts)
        self.own_upkeep().set_sample_aside(self.gallery, self.options, most)
        for cut in cuts_down_to(self.gallery, self.upkeep.sample.ids, cap.target(most), cap.BLOCK):
            self.cut(cut)
        self.tidy_records()

    def refit(self, method: Callable[..., Scorer], *arguments: Any) -> None:
        """Go on with the scorer that one of `Upkeep`'s methods gives."""
        self.adopt(method(self.own_upkeep(), self.scorer, self.options, *arguments))

    def own_upkeep(self) -> Upkeep:
        """The upkeep, for changing. It is a copy, so a rollback need only put the original back."""
        self.assign(upkeep=self.upkeep.copy())
        return self.upkeep

    def draft(self) -> "Model":
        """A copy of the examples to try cuts on."""
        draft = copy.copy(self)
        draft.undo, draft.records, draft.observations, draft.ageing = NO_UNDO, Records(NO_UNDO), None, None
        draft.adopt(Scorer(self.gallery.under(self.gallery.transform), self.scorer.voting, self.scorer.rule))
        draft.own_upkeep()
        return draft

    def mend(self) -> None:
        """After a rollback, make again what is derived from the restored points and labels."""
        for part in self.codebook, self.gallery, self.observations and self.observations.held:
            if part is not None:
                part.mend()

    def _test(self, vectors: np.ndarray, labels: list[Label], is_late: np.ndarray) -> None:
        """Judge some of a batch before it is learned. One row stands for a new class, as rows go together."""
        is_due = is_late | is_tested(self.upkeep.changes + np.arange(len(labels)), len(self.gallery))
        rows: dict[Any, tuple[int, int]] = {}
        for row in np.flatnonzero(is_due)[:: 1 + int(is_due.sum()) // MEMORY].tolist():
            code = self.codebook.codes.get(labels[row], NONE)
            rows.setdefault((labels[row],) if code == NONE else row, (row, code))
        if rows:
            tested, codes = np.array(list(rows.values())).T
            self.refit(Upkeep.test, vectors[tested], codes)

    def _vacate(self, ids: np.ndarray) -> np.ndarray:
        slots = self.gallery.index.slots_of(ids)
        codes = self.gallery.column("codes")[slots[slots >= 0]]
        self.gallery.remove_many(ids[slots >= 0])
        self.tell(changes.Removed(ids))
        return codes

    def _renew(self, ids: np.ndarray) -> np.ndarray:
        """Free some ids for the examples that take their places. Return the codes that the gallery lost."""
        codes = self._vacate(ids)
        self.tell(changes.Renewed(ids))
        return codes

    def _release(self, ids: np.ndarray) -> None:
        """Drop the records of those of these points that no part holds any more."""
        if self.records.by_id:
            ids = np.setdiff1d(ids[self.gallery.index.slots_of(ids) < 0], self.upkeep.sample.ids)
            self.records.drop(
                (np.setdiff1d(ids, self.observations.ids) if self.observations else ids).tolist()
            )

    def _make_way(self, id: int, vector: np.ndarray, code: int) -> None:
        """Remove the points that a new example displaces or outdates, but never the whole of a class."""
        gallery, ids = self.gallery, list[int]()
        if self.drifter:
            ids, event = self.drifter.contradicted(self.scorer, self.next_id - 1, vector, code)
            if event:
                self.post(event, [id])
                self.own_upkeep().schedule.note_drift(self.upkeep.changes)
        if self.ageing and self.ageing.count(half_life := self.options.half_life or 1, self.next_id - 1):
            factor, is_old, expired = self.ageing.step(gallery, half_life)
            gallery.reweigh(np.where(is_old, 1, factor))
            self.tell(changes.Reweighed(np.full(len(gallery.sizes), factor)))
            self.keep_in_reserve(~self.ageing.are_old(self.upkeep.sample.ids))
            ids += expired
        if ids:
            gone = np.unique(ids)[::-1]
            codes = gallery.column("codes")[gallery.index.slots_of(gone)]
            classes, newest, counts = np.unique(codes, return_index=True, return_counts=True)
            self.take_out(np.delete(gone, newest[counts == gallery.sizes[classes]]))
