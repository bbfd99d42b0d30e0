"""Erase classes or a session: examples, denials, observations, records, and what was measured on them."""

import reprlib
from typing import Any

import numpy as np

from openknn.errors import InputError, NotFoundError
from openknn.recognition.discovery.attribution import observations_of
from openknn.recognition.model import Model
from openknn.recognition.points.examples import class_of
from openknn.recognition.results import Forgotten
from openknn.records import Record, Session, as_session, columns_of, is_several


def forget(model: Model, labels: Any, session: Any) -> Forgotten:
    """With both, only what is of those classes and of that session."""
    if labels is None and session is None:
        raise InputError("say what to forget: a label, several labels, or a session")
    named = [] if labels is None else labels if is_several(labels) else [labels]
    codes = sorted({model.codebook.find(label) for label in named})
    in_session = None if session is None else _ids_in(model, session)
    if labels is not None and not codes:
        return Forgotten(0)

    observed = np.empty(0, np.int64)
    if observations := model.observations:
        observed = observations_of(codes, observations, model.scorer) if codes else np.sort(observations.ids)
    if in_session is not None:
        observed = np.intersect1d(observed, in_session)
    refs, size = columns_of(model.records.by_id, observed.tolist())["refs"], model.size
    model.take_out(observed)
    if in_session is None:
        model.drop_classes(codes)
        model.changed(count := size - model.size, erased=codes)
    else:
        vacated, touched = _take_out_examples(model, in_session, as_session(session), codes)
        model.changed(count := size - model.size, vacated, touched)
    return Forgotten(count, observed.tolist(), refs)


def _ids_in(model: Model, session: Any) -> np.ndarray:
    session = as_session(session)
    ids = [id for id, record in model.records.by_id.items() if record.session == session]
    reserve, code = model.upkeep.sample.reserve, Record(session=session).session_code
    if not ids and (reserve is None or code not in reserve.examples.sessions):
        raise NotFoundError(
            f"no point is of the session {reprlib.repr(session)}; `examples` shows those held"
        )
    return np.array(ids, np.int64)


def _take_out_examples(
    model: Model, ids: np.ndarray, session: Session, codes: list[int]
) -> tuple[np.ndarray, list[int]]:
    """Remove a session's labelled points, of these classes or of all.

    Return the codes that the gallery lost, and the classes that lost anything.
    """

    def are_meant(own: np.ndarray) -> np.ndarray:
        return np.isin(class_of(own), codes) | (not codes)

    touched: set[int] = set()
    if (reserve := model.upkeep.sample.reserve) is not None:  # by code, as a merged point has no record
        kept = reserve.examples
        goes = (kept.sessions == Record(session=session).session_code) & are_meant(kept.codes)
        touched.update(kept.codes[goes].tolist())
        model.keep_in_reserve(~goes)
    slots = model.gallery.index.slots_of(ids)
    ids, slots = ids[slots >= 0], slots[slots >= 0]
    vacated = model.take_out(ids[are_meant(model.gallery.column("codes")[slots])])
    return vacated, sorted(touched.union(class_of(vacated).tolist()))
