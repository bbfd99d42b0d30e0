"""A random sample of rows, taken in one pass and in bounded memory."""

from typing import Any, NamedTuple

import numpy as np

from openknn.cli.rows import Rows
from openknn.errors import InputError
from openknn.recognition.points.examples import Examples
from openknn.recognition.recognizer import Recognizer
from openknn.records import Record

_VALUES = 2**24


class Sample(NamedTuple):
    X: np.ndarray
    y: Any  # None for unlabelled rows
    total: int  # rows that it was drawn from
    sessions: np.ndarray  # a code for each row's, or NO_SESSION
    ids: Any = None  # of stored points


def sample_of(rows: Rows, most: int) -> Sample:
    """Up to `most` rows as vectors, in their order."""
    rng, total = np.random.default_rng(0), 0
    kept: list[np.ndarray] = []
    for batch in rows:
        count, labels = len(batch.block), [] if batch.labels is None else [batch.labels]
        sessions = [Record(session=each).session_code for each in batch.marks.get("sessions", [None] * count)]
        new = [rng.random(count), batch.values, np.array(sessions, np.int32), *labels]
        kept = list(map(np.concatenate, zip(kept, new, strict=True))) if kept else new
        total, most = total + count, min(most, _VALUES // batch.values[0:1].size)
        if len(kept[0]) > most:
            lucky = np.sort(np.argpartition(kept[0], most)[:most])
            kept = [column[lucky] for column in kept]
    if not kept:
        raise InputError("there are no rows to read")
    return Sample(rows.vectors(kept[1]), kept[3] if len(kept) > 3 else None, total, kept[2])


def stored_sample(model: Recognizer, most: int | None = None) -> Sample:
    """Up to `most` of a model's points, in the order in which it learned them."""
    if not len(model):
        raise InputError("the model has no points yet; teach it some with `openknn learn`")
    state = model.state()
    points, labels = Examples.from_state(state["examples"]), np.array(state["labels"], object)
    slots = np.random.default_rng(0).permutation(np.flatnonzero(points.codes >= 0))[:most]  # no denials
    points = points.take(slots[points.ids[slots].argsort()])
    return Sample(points.vectors, labels[points.codes], len(model), points.sessions, points.ids)
