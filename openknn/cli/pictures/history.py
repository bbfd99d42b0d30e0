"""What a timeline shows: the verdicts and episodes that a model gives a stream of rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from openknn.cli.rows import Rows
from openknn.errors import InputError
from openknn.recognition.events import EpisodeEvent, EpisodeStarted, Event
from openknn.recognition.recognizer import Recognizer

_ROW = np.dtype([("source", "i4"), ("novelty", "f4"), ("status", "u1")])


@dataclass
class Stretch:
    """An episode. Rows are counted from 0, over all sources."""

    source: int
    first: int
    alert: int
    features: list[str | int]
    last: int | None = None  # None while it is open


@dataclass
class History:
    sessions: list[Any]
    rows: np.ndarray  # each with its source, as a position in `sessions`
    threshold: float
    episodes: list[Stretch] = field(default_factory=list)


def history_of(model: Recognizer, rows: Rows) -> History:
    """Let the model observe the rows, as sources that it has not met, so no old episode runs into them."""
    if (threshold := model.novelty_threshold) is None:
        raise InputError("the model has no points yet; teach it some with `openknn learn`")
    events: list[Event] = []
    sources: dict[Any, int] = {}
    parts, first_id = [], None
    model.subscribe(events.append)
    for batch in rows:
        sessions = batch.marks.get("sessions") or [None] * len(batch.block)
        codes = [sources.setdefault(session, len(sources)) for session in sessions]
        with batch.placing_errors():
            summary = model.observe_many(batch.X, sessions=[f"timeline {code}" for code in codes]).summary
        first_id = int(summary["id"][0]) if first_id is None else first_id
        parts.append(np.rec.fromarrays([codes, summary["novelty"], summary["status"]], dtype=_ROW))
    if first_id is None:
        raise InputError("there are no rows to read")
    history = History(list(sources), np.concatenate(parts), threshold)
    stretches: dict[int, Stretch] = {}
    for event in events:
        if isinstance(event, EpisodeStarted):
            first, alert = event.first - first_id, event.last - first_id
            stretches[event.episode] = Stretch(
                int(history.rows["source"][first]), first, alert, event.features
            )
        elif isinstance(event, EpisodeEvent) and event.episode in stretches:
            stretches[event.episode].last = event.last - first_id
    history.episodes += stretches.values()
    return history
