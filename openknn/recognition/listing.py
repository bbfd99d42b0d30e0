"""List the points that a model holds."""

from typing import Any

import numpy as np

from openknn.recognition.model import Model
from openknn.recognition.points.examples import INFERRED, MIXED, TAUGHT, Examples, class_of
from openknn.recognition.results import ORIGINS, Example
from openknn.records import BLANK, Record, as_session
from openknn.settings import as_choice, as_count

_NAMES = dict.fromkeys(range(2 * MIXED), "merged") | {TAUGHT: "taught", INFERRED: "self-labelled"}


def examples(
    model: Model,
    label: Any = None,
    session: Any = None,
    origin: Any = None,
    after: Any = None,
    limit: Any = None,
    only: list[int] | None = None,
) -> list[Example]:
    """The arguments are those of `Recognizer.examples`, and the `only` ids that may be listed."""
    code = None if label is None else model.codebook.find(label)
    session = None if session is None else as_session(session)
    origin = None if origin is None else as_choice(origin, "origin", ORIGINS)
    after = -1 if after is None else as_count(after, "after", least=0)
    limit = None if limit is None else as_count(limit, "limit")
    records = model.records.by_id

    def page(ids: np.ndarray, codes: np.ndarray | None, is_meant: Any = True) -> np.ndarray:
        """The rows to list, in the order of their ids."""
        is_of_class = code is None or (codes is not None and class_of(codes) == code)
        rows = np.flatnonzero(is_meant & is_of_class & (ids > after))
        if only is not None:
            rows = rows[np.isin(ids[rows], only)]
        if session is not None:
            rows = rows[
                np.array([records.get(id, BLANK).session == session for id in ids[rows].tolist()], bool)
            ]
        if limit is not None and limit < len(rows):
            rows = rows[np.argpartition(ids[rows], limit)[:limit]]
        return rows[np.argsort(ids[rows])]

    gallery, observations, reserve = model.gallery, model.observations, model.upkeep.sample.reserve
    if origin == "observed" and observations:
        ids = observations.ids
        return observed(model, ids[page(ids, None)])
    elif origin == "reserve" and reserve:
        kept = reserve.examples
        found = kept.take(page(kept.ids, kept.codes, gallery.index.slots_of(kept.ids) < 0))
    elif origin not in ("observed", "reserve") and gallery is not None:
        codes = gallery.column("codes")
        flags = [flag for flag, name in _NAMES.items() if origin in (None, name)]
        is_meant = (
            codes < 0 if origin == "denied" else (codes >= 0) & np.isin(gallery.column("origins"), flags)
        )
        if session is not None:  # so that few records need be looked up
            is_meant &= gallery.column("sessions") == Record(session=session).session_code
        found = gallery.examples(page(gallery.column("ids"), codes, is_meant))
    else:
        return []
    return _listed(model, found, origin)


def observed(model: Model, ids: np.ndarray) -> list[Example]:
    return _listed(model, Examples.of(ids, model.observations.vectors(ids)), "observed")


def _listed(model: Model, found: Examples, origin: str | None) -> list[Example]:
    records, labels, listed = model.records.by_id, model.codebook.labels, []
    layout = model.intake.layout
    columns = (found.ids, class_of(found.codes), found.weights, found.origins)
    for id, own, weight, flags, vector in zip(
        *(column.tolist() for column in columns), found.vectors, strict=True
    ):
        record, label = records.get(id, BLANK), None if origin == "observed" else labels[own]
        name = origin or _NAMES[flags]
        row = layout.row(vector) if layout and (layout.categories or layout.empty) else None
        marks = record.ref, record.meta, record.session
        listed.append(Example(id, label, *marks, weight, name, vector, record.text, row))
    return listed
