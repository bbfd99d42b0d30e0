"""Make a model match a source of examples, by their refs.

It is a three-way merge. Each example's meta notes what the source last said of it. Where the source differs
from that note, it has an edit to apply. Where the model does, it has a correction to keep.
"""

import re
import reprlib
from collections import defaultdict
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np

from openknn.errors import InputError, LimitError
from openknn.inputs.digests import digest
from openknn.labels import Label, as_labels
from openknn.recognition import editing, listing, tables
from openknn.recognition.model import Model
from openknn.recognition.results import Example
from openknn.recognition.tables import Use
from openknn.records import BLANK, Record, as_column, as_meta, as_records, as_ref, for_each_row
from openknn.settings import as_switch

NOTE = "sync"  # the key in meta
_ENCODER_NOISE = 1e-4  # of a vector's length: a text's embedding varies a little with the batch that it is in


class Synced(msgspec.Struct, frozen=True):
    """What `sync` did, or would do.

    Attributes
    ----------
    added, changed, removed : list of str
        Refs.
    kept : list of str
        The refs of examples that differ from the source, as they were corrected elsewhere.
    unchanged : int
        How many other rows the source has.
    labels : dict
        The label that each changed, removed or kept example had before.
    """

    added: list[str]
    changed: list[str]
    removed: list[str]
    kept: list[str]
    unchanged: int
    labels: dict[str, Label]

    def __repr__(self) -> str:
        counts = (f"{len(getattr(self, name)):,} {name}" for name in ("added", "changed", "removed", "kept"))
        return f"Synced({', '.join(counts)}, {self.unchanged:,} unchanged)"


class _Note(msgspec.Struct, frozen=True):
    source: str
    label: Label
    digest: str


class _Edit(NamedTuple):
    row: int
    label: Label
    old: Example | None
    needs_vector: bool


def sync(
    model: Model, X: Any, y: Any, refs: Any, metas: Any, sessions: Any, source: Any, dry_run: Any
) -> Synced:
    """The arguments are those of `Recognizer.sync`."""
    rows = _Rows(model, X, y, refs, metas, sessions, as_ref(source))
    _check_keeps_its_examples(model)
    held = _concerned(model, rows)
    own = [ref for ref, example in held.items() if (note := _note_of(example)) and note.source == source]

    edits, kept = [], []
    for row, ref in enumerate(rows.refs):
        edit = _merged(rows, row, held.get(ref), is_first_sync=not own)
        if isinstance(edit, _Edit):
            edits.append(edit)
        elif edit:
            kept.append(ref)
    edits = _with_twins(rows, edits, _nameless(model, {edit.label for edit in edits if edit.old is None}))
    wanted = set(rows.refs)
    removed = [ref for ref in own if ref not in wanted]
    added = [rows.refs[edit.row] for edit in edits if edit.old is None]
    changed = {rows.refs[edit.row]: edit.old for edit in edits if edit.old is not None}

    model.check_labels([edit.label for edit in edits])
    if (most := model.options.max_points) and model.size + len(added) > most:
        raise LimitError(
            f"max_points={most} has no room for {len(added):,} more examples, which come before any go; "
            "raise the cap"
        )
    if not as_switch(dry_run, "dry_run"):
        _apply(model, rows, edits)  # before the removals, as a class's denials go with its last example
        editing.remove(model, removed)
        tables.drop_unused_categories(model)
    elif model.undo:  # the rows brought new categories
        model.undo.roll_back()
        model.mend()
    before = changed | {ref: held[ref] for ref in [*removed, *kept]}
    labels: dict[str, Any] = {ref: example.label for ref, example in before.items()}
    return Synced(added, list(changed), removed, kept, len(rows.refs) - len(edits) - len(kept), labels)


class _Rows:
    """The source, checked. Its texts are encoded only when their vectors are asked for."""

    def __init__(
        self, model: Model, X: Any, y: Any, refs: Any, metas: Any, sessions: Any, source: str
    ) -> None:
        self._model, self.source = model, source
        X, texts = model.intake.with_texts(X)
        self.are_texts = texts is not None and None not in texts
        self._items = cast(Any, texts if self.are_texts else model.read_many(X, Use.LEARN)[0])
        self._encoded: dict[int, np.ndarray] = {}
        count = len(self._items)
        self.labels = as_labels(y, count)
        self.refs = _distinct(for_each_row(as_ref, as_column(refs, "refs", count)))
        self.notes = [
            _Note(source, label, self.digest(item))
            for label, item in zip(self.labels, self._items, strict=True)
        ]
        if not self.are_texts:  # after the digests, which must not depend on other rows
            self._items = tables.fill_by_class(model, self._items, self.labels)
        metas = for_each_row(_noted, as_column(metas, "metas", count), self.notes)
        self.records: Any = as_records(
            count, self.refs, metas, sessions, texts if model.options.keep_texts else None
        )

    def digest(self, item: Any) -> str:
        """New categories make vectors longer, which changes no row."""
        layout = self._model.intake.layout
        return digest(np.trim_zeros(item, "b") if layout and layout.categories else item)

    def vectors(self, rows: list[int]) -> list[np.ndarray]:
        if not self.are_texts:
            return list(self._items[rows])
        if missing := [row for row in rows if row not in self._encoded]:
            try:
                vectors = self._model.read_many([self._items[row] for row in missing], Use.LEARN)[0]
            except InputError as error:  # it counts only the rows that were encoded
                message = re.sub(r"^row (\d+)", lambda at: f"row {missing[int(at[1])]}", str(error))
                raise type(error)(message) from None
            self._encoded |= zip(missing, vectors, strict=True)
        return [self._encoded[row] for row in rows]


def _merged(rows: _Rows, row: int, old: Example | None, is_first_sync: bool) -> _Edit | bool:
    """The edit that a row calls for or, if there is none, whether the model keeps a correction to it."""
    new, record = rows.notes[row], rows.records[row]
    if old is None:
        return _Edit(row, new.label, None, True)
    if old.origin == "denied":
        return True
    if (note := _note_of(old)) is None:  # it was learned elsewhere, under this ref
        is_alike = _same(old.label, new.label) and (rows.are_texts or rows.digest(old.vector) == new.digest)
        return _Edit(row, new.label, old, True) if is_alike or is_first_sync else True
    if note.source != new.source:
        raise InputError(
            f"row {row}: the ref {reprlib.repr(old.ref)} is of the source {note.source!r}; give it another"
        )
    has_new_label = not _same(note.label, new.label)
    label: Any = new.label if has_new_label else old.label
    if not has_new_label and (old.meta, old.session, old.text) == (record.meta, record.session, record.text):
        return not _same(old.label, new.label)
    return _Edit(row, label, old, note.digest != new.digest)


def _with_twins(rows: _Rows, edits: list[_Edit], nameless: list[Example]) -> list[_Edit]:
    """A new row takes the place of the same example without a ref, so that a first sync doubles nothing."""
    labels = {example.label for example in nameless}
    news = [edit for edit in edits if edit.old is None and edit.label in labels]
    if not news:
        return edits
    twins = defaultdict(list)
    for example in reversed(nameless):
        twins[example.label, digest(example.vector)].append(example)
    vectors = np.array(rows.vectors([edit.row for edit in news]))
    if rows.are_texts:
        vectors = _snapped(vectors, np.array([copies[0].vector for copies in twins.values()]))
    found = {}
    for edit, vector in zip(news, vectors, strict=True):
        if copies := twins.get((edit.label, digest(vector))):
            found[edit.row] = copies.pop()
    return [edit._replace(old=found.get(edit.row, edit.old)) for edit in edits]


def _snapped(vectors: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Each vector, or the stored one that differs from it by no more than an encoder's noise."""
    from scipy.spatial import KDTree

    reach = _ENCODER_NOISE * float(np.median(np.linalg.norm(stored, axis=1)))
    distances, nearest = KDTree(stored).query(vectors, distance_upper_bound=reach)
    is_near = np.isfinite(distances)
    vectors[is_near] = stored[nearest[is_near]]
    return vectors


def _apply(model: Model, rows: _Rows, edits: list[_Edit]) -> None:
    if not edits:
        return
    fresh = iter(rows.vectors([edit.row for edit in edits if edit.needs_vector]))
    vectors = [edit.old.vector if edit.old and not edit.needs_vector else next(fresh) for edit in edits]
    twins = ((edit.old, rows.refs[edit.row]) for edit in edits if edit.old and edit.old.ref is None)
    for old, ref in twins:
        if ref in model.records.ids:  # an observation's
            editing.remove(model, ref)
        model.records.assign({old.id: Record(ref)})
    weights = np.array([edit.old.weight if edit.old else 1.0 for edit in edits])
    records = [rows.records[edit.row] for edit in edits]
    editing.teach(model, np.array(vectors), [edit.label for edit in edits], weights, records)


def _concerned(model: Model, rows: _Rows) -> dict[str, Example]:
    """By ref, the examples and denials that have a row's ref, or that may have a note of this source."""
    records, mark = model.records, as_meta({"source": rows.source})[1:-1]
    ids = [id for id, record in records.by_id.items() if record.encoded_meta and mark in record.encoded_meta]
    ids += [records.ids[ref] for ref in rows.refs if ref in records.ids]
    listings = (listing.examples(model, origin=origin, only=ids) for origin in (None, "denied", "reserve"))
    return {example.ref: example for each in listings for example in each if example.ref is not None}


def _nameless(model: Model, labels: set[Label]) -> list[Example]:
    """The taught examples of these classes that have no ref."""
    if not (codes := [model.codebook.codes[label] for label in labels if label in model.codebook.codes]):
        return []
    ids = model.gallery.column("ids")[model.gallery.slots_of_classes(codes)].tolist()
    ids = [id for id in ids if model.records.by_id.get(id, BLANK).ref is None]
    return listing.examples(model, origin="taught", only=ids)


def _check_keeps_its_examples(model: Model) -> None:
    """Whatever the model merges or lets go would look new to each later sync, and be added again."""
    if model.options.drift or model.options.half_life:
        raise InputError("a model with `drift` or `half_life` lets examples go, so it cannot match a source")
    if listing.examples(model, origin="merged", limit=1):
        raise InputError(
            "pruning has merged examples and lost their refs; sync a new model, and prune a copy"
        )


def _note_of(example: Example) -> _Note | None:
    try:
        return msgspec.convert(example.meta[NOTE], _Note)
    except (TypeError, KeyError, msgspec.ValidationError):
        return None


def _noted(meta: Any, note: _Note) -> dict[str, Any]:
    if not isinstance(meta, dict | None):
        raise InputError(f"meta {reprlib.repr(meta)} is no dict, which `sync` needs for a note of its own")
    return (meta or {}) | {NOTE: msgspec.structs.asdict(note)}


def _distinct(refs: list[str]) -> list[str]:
    firsts: dict[str, int] = {}
    for row, ref in enumerate(refs):
        if firsts.setdefault(ref, row) != row:
            raise InputError(
                f"rows {firsts[ref]} and {row} both have the ref {reprlib.repr(ref)}; give each its own"
            )
    return refs


def _same(first: Label | None, second: Label) -> bool:
    return type(first) is type(second) and first == second
