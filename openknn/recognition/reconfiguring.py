"""Change what a live model was made with: its options, its width, or the encoder of its vectors."""

import reprlib
from typing import Any

import numpy as np

from openknn.checks import MAX_WIDTH
from openknn.errors import InputError, LimitError
from openknn.inputs.intake import Intake
from openknn.recognition import editing
from openknn.recognition.calibration.upkeep import Upkeep, blank_scorer
from openknn.recognition.drift.ageing import Ageing
from openknn.recognition.drift.displacement import Drifter
from openknn.recognition.model import Model
from openknn.recognition.points import changes
from openknn.recognition.points.examples import Examples
from openknn.recognition.points.gallery import new_gallery
from openknn.recognition.scoring.scorer import Scorer
from openknn.records import BLANK, Record, as_column
from openknn.settings import as_count

_TUNED_UNDER = ("fixed_metric", "metric", "k", "vote", "recall", "drift", "seed")
_CALIBRATED_UNDER = ("false_reject", "false_accept", "threshold", "ood_threshold")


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
        if (
            observations := model.observations
        ):  # one that the metric cannot measure would block all later calls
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
    model.tell(changes.Widened(width))
    _start_over(model, model.gallery.examples(slice(None)).widened(width))


def replace_vectors(model: Model, keys: Any, X: Any, encoder: Any) -> None:
    """Observations and the reserve have no new vectors, so they go."""
    intake, keys = Intake(encoder), as_column(keys, "ids")
    vectors = intake.matrix(X, None)
    ids = np.array([editing.id_of(model, key) for key in as_column(keys, "ids", len(vectors))], np.int64)
    stored = model.gallery.column("ids") if model.scorer else ids[:0]
    if not np.array_equal(np.sort(ids), np.sort(stored)):
        odd = np.setxor1d(ids, stored)
        raise InputError(
            f"each of the {len(stored):,} examples and denials needs exactly one new vector"
            + (f", which is not so for id {odd[0]}" if len(odd) else "")
            + "; list them again with `examples`"
        )
    if model.observations:
        model.records.drop(model.observations.ids.tolist())
    model.assign(intake=intake, observations=None)
    if not len(ids):
        model.assign(scorer=None, gallery=None, upkeep=Upkeep(model.options.seed))
        return
    examples = model.gallery.examples(model.gallery.index.slots_of(ids))._replace(vectors=vectors)
    model.tell(changes.Reembedded())
    _start_over(model, examples)


def _start_over(model: Model, examples: Examples) -> None:
    """Go on with these examples, which no present transform suits."""
    vectors, options, scorer = examples.vectors, model.options, model.scorer
    typical = vectors[:64] if len(vectors) else np.ones((1, vectors.shape[1]), vectors.dtype)
    transform = blank_scorer(typical, options).gallery.transform  # serves until `tune` has chosen
    model.adopt(
        Scorer(new_gallery(transform, examples, options.recall, options.store), scorer.voting, scorer.rule)
    )
    model.refit(Upkeep.tune)


def _set_encoder(model: Model, encoder: Any) -> None:
    present = model.intake.encoder
    if model.size and isinstance(present, str) and encoder is not None and encoder != present:
        raise InputError(
            f"the stored vectors are {present!r}'s, and those of {reprlib.repr(encoder)} cannot be compared"
            " with them; move the model over with `reembed`"
        )
    model.assign(intake=Intake(encoder, model.intake.columns))


def _without_text(record: Record) -> Record | None:
    record = Record(record.ref, record.encoded_meta, record.session)
    return None if record == BLANK else record
