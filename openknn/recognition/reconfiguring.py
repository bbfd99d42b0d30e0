"""Change what a live model was made with: its options, its width, or the encoder of its vectors."""

import reprlib
from typing import Any

import numpy as np

from openknn.checks import MAX_WIDTH
from openknn.errors import InputError, LimitError
from openknn.inputs.intake import Intake
from openknn.recognition import editing
from openknn.recognition.calibration.upkeep import Upkeep
from openknn.recognition.drift.ageing import Ageing
from openknn.recognition.drift.displacement import Drifter
from openknn.recognition.model import Model
from openknn.recognition.points import changes
from openknn.recognition.points.examples import MERGED
from openknn.records import BLANK, Record, as_column
from openknn.settings import as_count

_TUNED_UNDER = ("fixed_metric", "metric", "k", "vote", "recall", "drift", "seed")
_CALIBRATED_UNDER = ("false_reject", "false_accept", "threshold", "ood_threshold", "contaminated")


def set_options(model: Model, given: dict[str, Any], retune: bool = False) -> None:
    if "encoder" in given:
        _set_encoder(model, given.pop("encoder"))
    old, new = model.options, model.options.updated(given)
    if new.max_points and len(model.codebook.codes) > new.max_points:
        raise LimitError(
            f"max_points={new.max_points} has no room for {len(model.codebook.codes):,} classes, as each"
            " needs a point; give a higher cap, or forget some classes"
        )
    model.assign(options=new)

    def differ(*names: str) -> bool:
        return any(getattr(old, name) != getattr(new, name) for name in names)

    if differ("drift"):
        model.assign(drifter=Drifter(model.undo) if new.drift else None)
    if differ("half_life"):
        model.assign(ageing=Ageing(model.undo) if new.half_life else None)
    if differ("seed"):
        model.own_upkeep().sample.reseed(new.seed)
    if old.keep_texts and not new.keep_texts:
        model.records.assign({id: _without_text(record) for id, record in model.records.by_id.items()})
    if model.scorer is None:
        return
    if retune := retune or differ(*_TUNED_UNDER):
        model.refit(Upkeep.tune)
        # An observation that the metric cannot measure would block all later calls.
        if observations := model.observations:
            ids = observations.ids
            model.take_out(ids[~model.gallery.transform.takes(observations.vectors(ids))])
    if is_too_large := new.max_points and model.size > new.max_points:
        model.thin()
    if is_too_large or (differ(*_CALIBRATED_UNDER) and not retune):
        model.refit(Upkeep.calibrate)


def widen(model: Model, width: Any) -> None:
    if model.scorer is None:
        return
    width = as_count(width, "width", model.gallery.width, MAX_WIDTH)
    if model.intake.columns or not isinstance(model.options.metric, str | None):
        raise InputError(
            "named columns or a metric object fix this model's width, so it takes no new features"
        )
    model.widen(width)


def replace_vectors(model: Model, keys: Any, X: Any, encoder: Any) -> None:
    """Observations have no new vectors, so they go, as do merged and reserved points that are given none."""
    if fixed := [name for name, value in model.options.given.items() if _is_in_old_units(name, value)]:
        raise InputError(
            f"{fixed[0]} was chosen for the old vectors; clear it with set_options({fixed[0]}=None)"
        )
    intake = Intake(encoder)
    vectors = intake.matrix(X, None)
    ids = np.array([editing.id_of(model, key) for key in as_column(keys, "ids", len(vectors))], np.int64)
    _check_each_has_one(model, ids)
    if model.observations:
        model.records.drop(model.observations.ids.tolist())
    model.assign(intake=intake, observations=None)
    if not model.size:
        model.assign(scorer=None, gallery=None, upkeep=Upkeep(model.options.seed))
        return
    order = np.argsort(ids)
    ids, vectors, reserve = ids[order], vectors[order], model.upkeep.sample.reserve
    heirs, dropped = model.gallery.examples(slice(0)), np.setdiff1d(model.gallery.column("ids"), ids)
    if reserve is not None:  # where a prototype goes, the examples of the reserve that it held take its place
        heirs = reserve.examples.take(np.isin(reserve.hosts, dropped) & np.isin(reserve.examples.ids, ids))
    records = model.records.of(heirs.ids.tolist())
    vacated = model.take_out(np.union1d(dropped, np.setdiff1d(model.upkeep.sample.ids, ids)))
    model.records.assign(records)
    model.tell(changes.Renewed(heirs.ids))
    model.tell(changes.Reembedded(ids, vectors))
    examples = model.gallery.examples(slice(None)).joined(heirs)
    if lost := np.setdiff1d(vacated, examples.codes).tolist():
        raise InputError(
            f"the class {model.codebook.labels[lost[0]]!r} has only merged points, and none has a new vector;"
            " give them one, or forget the class and enrol it again"
        )
    model.start_over(examples._replace(vectors=vectors[np.searchsorted(ids, examples.ids)]))
    model.changed(0)


def _is_in_old_units(name: str, value: Any) -> bool:
    return name in ("threshold", "ood_threshold", "contaminated") or (
        name == "metric" and not isinstance(value, str)
    )


def _check_each_has_one(model: Model, ids: np.ndarray) -> None:
    stored, origins = map(model.gallery.column, ("ids", "origins")) if model.scorer else (ids[:0], ids[:0])
    distinct, counts = np.unique(ids, return_counts=True)
    faults = (
        distinct[counts > 1],
        np.setdiff1d(stored[origins & MERGED == 0], ids),
        np.setdiff1d(ids, np.union1d(stored, model.upkeep.sample.ids)),
    )
    if len(odd := np.concatenate(faults)):
        raise InputError(
            f"each example and denial needs exactly one new vector, which is not so for id {odd[0]};"
            " list them again with `examples`"
        )


def _set_encoder(model: Model, encoder: Any) -> None:
    present = model.intake.encoder
    if model.size and isinstance(present, str) and encoder is not None and encoder != present:
        raise InputError(
            f"the stored vectors are {present!r}'s, and those of {reprlib.repr(encoder)} cannot be compared"
            " with them; move the model over with `reembed`"
        )
    model.assign(intake=Intake(encoder, model.intake.layout))


def _without_text(record: Record) -> Record | None:
    record = Record(record.ref, record.encoded_meta, record.session)
    return None if record == BLANK else record
