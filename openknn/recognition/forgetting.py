"""Erase classes or a session: examples, denials, observations, records, and what was measured on them."""

import reprlib
from typing import Any

import numpy as np

from openknn.errors import InputError, NotFoundError
from openknn.labels import Label
from openknn.recognition.discovery.attribution import observations_of
from openknn.recognition.model import Model
from openknn.recognition.monitoring.episodes import forget_source
from openknn.recognition.points.examples import MIXED, class_of
from openknn.recognition.results import Forgotten
from openknn.records import as_session, columns_of, is_several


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
        vacated, touched = _take_out_examples(model, in_session, codes)
        model.changed(count := size - model.size, vacated, touched)
    if labels is None:
        forget_source(model, as_session(session))
    return Forgotten(count, observed.tolist(), refs, [] if session is None else _mixed(model, codes))


def _ids_in(model: Model, session: Any) -> np.ndarray:
    session = as_session(session)
    ids = [id for id, record in model.records.by_id.items() if record.session == session]
    if not ids and not _mixed(model, []):
        raise NotFoundError(
            f"no point is of the session {reprlib.repr(session)}; `examples` shows those held"
        )
    return np.array(ids, np.int64)


def _mixed(model: Model, codes: list[int]) -> list[Label]:
    """The classes, of these or of all, that have a point merged from several sessions."""
    if model.gallery is None:
        return []
    mixed = np.unique(model.gallery.column("codes")[model.gallery.column("origins") & MIXED > 0]).tolist()
    return [model.codebook.labels[code] for code in mixed if code in codes or not codes]


def _take_out_examples(model: Model, ids: np.ndarray, codes: list[int]) -> tuple[np.ndarray, list[int]]:
    """Remove a session's labelled points, of these classes or of all.

    Return the codes that the gallery lost, and the classes that lost anything.
    """

    gallery, reserve = model.gallery, model.upkeep.sample.reserve
    slots = gallery.index.slots_of(ids)
    meant = gallery.examples(slots[slots >= 0])
    if reserve is not None:
        meant = meant.joined(reserve.examples.take(np.isin(reserve.examples.ids, ids)))
    meant = meant.take(np.isin(class_of(meant.codes), codes) | (not codes))
    return model.take_out(np.unique(meant.ids)), np.unique(class_of(meant.codes)).tolist()
