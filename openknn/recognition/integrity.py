"""Checks that the parts of a model agree. Each raises ValueError with the first fault that it finds."""

import numpy as np

from openknn import archive
from openknn.recognition.model import Model
from openknn.recognition.points.examples import class_of
from openknn.recognition.scoring.transform import GivenTransform
from openknn.records import BLANK

_VALUES_AT_A_TIME = 2**22


def check_contents(model: Model) -> None:
    """The ids, labels and records. It reads no vector, so it is cheap enough for every save and load."""
    gallery, reserve, none = model.gallery, model.upkeep.sample.reserve, np.empty(0, np.int64)
    stored, codes = (none, none) if gallery is None else map(gallery.column, ("ids", "codes"))
    classes = np.sort(np.fromiter(model.codebook.codes.values(), np.int64))
    _require(len(classes) == sum(label is not None for label in model.codebook.labels), "a label comes twice")
    _require(np.array_equal(np.unique(codes[codes >= 0]), classes), "its labels and its classes disagree")
    _require(np.isin(class_of(codes[codes < 0]), classes).all(), "it denies a class that it does not have")
    if reserve is not None:
        archive.checked(reserve.examples.vectors, gallery.dtype, None, gallery.width)
        _require(np.isin(reserve.examples.codes, classes).all(), "its reserve holds an example of no class")

    observed = model.observations.ids if model.observations else none
    reserved = model.upkeep.sample.ids
    # To sort a million ids is far quicker than to hash them, as numpy's `unique` does.
    ids = np.sort(np.concatenate([stored, np.unique(reserved[~np.isin(reserved, stored)]), observed]))
    _require(np.diff(ids).all(), "two points have one id")
    _require(ids.max(initial=-1) < model.next_id, "an id is beyond its count")
    records = model.records
    _require(np.isin(np.fromiter(records.by_id, np.int64), ids).all(), "it has a record of no point")
    refs = [(record.ref, id) for id, record in records.by_id.items() if record.ref is not None]
    _require(len(refs) == len(records.ids) and dict(refs) == records.ids, "its refs and its records disagree")


def check_derived(model: Model) -> None:
    """The index and the totals, against the vectors."""
    if (gallery := model.gallery) is None:
        return
    ids, codes, weights = map(gallery.column, ("ids", "codes", "weights"))
    _require(model.scorer.gallery is gallery, "it scores by other points than it holds")
    is_given = isinstance(gallery.transform, GivenTransform)
    _require(is_given == (model.options.fixed_metric is not None), "its transform does not suit its options")
    _require((gallery.index.slots_of(ids) == np.arange(len(ids))).all(), "its index cannot find an id")
    sessions = [model.records.by_id.get(id, BLANK).session_code for id in ids.tolist()]
    _require(gallery.column("sessions").tolist() == sessions, "its sessions and its records disagree")
    counts = np.count_nonzero(codes >= 0), np.count_nonzero(codes < 0)
    _require((gallery.n_examples, gallery.n_denials) == counts, "it has miscounted its points")
    rows, is_example = len(gallery.sizes), codes >= 0
    sizes, masses = (np.bincount(codes[is_example], each, rows) for each in (None, weights[is_example]))
    _require((gallery.sizes == sizes).all(), "it has miscounted a class")
    _require(np.allclose(gallery.masses, masses, 1e-3, 1e-6 * masses.max(initial=0)), "a class's mass is off")
    step = max(_VALUES_AT_A_TIME // gallery.width, 1)
    for slots in (slice(start, start + step) for start in range(0, len(ids), step)):
        points, expected = (
            gallery.rows("points", slots),
            gallery.transform.project(gallery.rows("vectors", slots)),
        )
        is_near = np.abs(points - expected).max(axis=1) <= 1e-3 * np.abs(expected).max(axis=1)
        _require(is_near.all(), "a point is not what its vector gives")
        _require(
            not gallery.index.nearest_many(points[:8], 1, exact=True)[1].any(), "a search misses a point"
        )


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
