"""A model as a state, and back. See docs/file-format.md.

A state holds what users gave, and apart from that what was `fitted` to it. The first part must always open.
The second is only read by the revision of the method that made it, and any other fits it again.
"""

import hashlib
import importlib.resources
import logging
from typing import Any

import numpy as np

from openknn import archive
from openknn.errors import DamagedFileError
from openknn.inputs.intake import Intake
from openknn.labels import Codebook, as_label
from openknn.migration.recognizer import upgraded
from openknn.recognition import integrity
from openknn.recognition.calibration.upkeep import Upkeep, unfitted_scorer
from openknn.recognition.discovery.observations import Observations
from openknn.recognition.model import Model
from openknn.recognition.options import Options
from openknn.recognition.points.examples import Examples, class_of
from openknn.recognition.scoring.scorer import Scorer
from openknn.transactions import UndoLog

_METHOD = ("scoring", "calibration")  # the folders whose code and weights decide what is fitted


def _digest() -> str:
    folders = (importlib.resources.files(__package__) / folder for folder in _METHOD)
    files = [file for folder in folders for file in folder.iterdir() if file.name.endswith((".py", ".npz"))]
    contents = sorted(file.read_bytes().replace(b"\r\n", b"\n") for file in files)
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


# Unlike a number, nobody can forget to raise it. It is taken now, as an upgrade may replace the files later.
REVISION = _digest()


def state_of(model: Model) -> archive.State:
    """It is checked as `load` will check it, so no good file is ever replaced by a bad one."""
    gallery, examples = model.gallery, None
    with archive.restoring("the model"):
        integrity.check_contents(model)
        if model.scorer:
            examples = gallery.examples(np.arange(len(gallery))).state()
            Examples.from_state(examples)
    return {
        "format": archive.FORMAT,
        "options": model.options.state(),
        "intake": model.intake.state(model.width),
        "labels": list(model.codebook.labels),
        "next_id": model.next_id,
        "examples": examples,
        "reserve": model.upkeep.sample.state(),
        "observations": model.observations and model.observations.state(gallery.transform),
        "records": model.records.state(),
        "monitor": model.monitor.state(),
        "drift": model.drifter and model.drifter.state(),
        "ageing": model.ageing and model.ageing.state(),
        "fitted": model.scorer
        and {"revision": REVISION, "scorer": model.scorer.state(), "upkeep": model.upkeep.state()},
    }


@archive.restoring()
def model_from(state: archive.State, store: Any) -> Model:
    undo = UndoLog()
    state = state if "format" in state else upgraded(state)
    examples = state["examples"] and Examples.from_state(state["examples"])
    width = examples and examples.vectors.shape[1]
    intake = Intake.from_state(state["intake"], width, state.get("encoder"))
    model = Model(Options.from_state(state["options"], store), intake, undo)
    model.codebook = Codebook((None if label is None else as_label(label) for label in state["labels"]), undo)
    model.next_id = int(state["next_id"])
    model.records.restore(state["records"])
    model.upkeep.sample.restore(state["reserve"])
    for part, name in (model.monitor, "monitor"), (model.drifter, "drift"), (model.ageing, "ageing"):
        if part is not None:
            part.restore(state[name])
    is_fitted = not examples or _restore_gallery(model, examples, state["fitted"])
    if state["observations"]:
        gallery = model.gallery
        model.observations = Observations(gallery.width, gallery.dtype, model.records, undo)
        model.observations.restore(state["observations"], gallery.transform if is_fitted else None)
    integrity.check_contents(model)
    if not is_fitted:
        model.upkeep.changes = len(model.gallery)
        model.refit(Upkeep.tune)
        if model.observations:
            model.observations.held.relink(model.gallery.transform)
            model.observations.counts.review_due, model.observations.counts.changes_reviewed = 0, -1
    undo.clear()
    return model


def _restore_gallery(model: Model, examples: Examples, fitted: archive.State | None) -> bool:
    """Say whether what was fitted could be kept."""
    options = model.options
    if class_of(examples.codes).max(initial=-1) >= len(model.codebook.labels):
        raise ValueError("a point is of no class")
    if fitted and fitted["revision"] == REVISION:
        try:
            with archive.restoring("what was fitted to the saved model"):
                upkeep = Upkeep.from_state(fitted["upkeep"], model.upkeep.sample)
                model.adopt(Scorer.from_state(fitted["scorer"], examples, options))
                model.upkeep = upkeep
                return True
        except DamagedFileError as error:
            logging.getLogger("openknn").warning("%s, so it is fitted again", error)
    model.adopt(unfitted_scorer(examples, options))
    return False
