"""Episodes as rows of a table."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from openknn.cli.answers import label_series
from openknn.cli.tables import Writer
from openknn.recognition.events import EpisodeEvent, EpisodeStarted, Event

_NAMED = 3  # features in an alert
_EXTRAS = "nearest", "nearest_ref", "distance", "why"  # columns that the user has asked for


class Alerts:
    """Stands in for the writer of verdicts, and writes only the rows at which an episode starts or ends."""

    def __init__(self, out: Writer) -> None:
        self._out, self.format = out, out.format
        self._waiting: list[EpisodeEvent] = []
        self.n_started = 0

    def hear(self, event: Event) -> None:
        if isinstance(event, EpisodeEvent):
            self._waiting.append(event)
            self.n_started += isinstance(event, EpisodeStarted)

    def write(self, verdicts: Mapping[str, Any]) -> None:
        frame, events, self._waiting = pl.DataFrame(dict(verdicts), strict=False), self._waiting, []
        rows = {id: row for row, id in enumerate(frame["observation"])} if events else {}
        alerts = {
            "alert": ["started" if isinstance(event, EpisodeStarted) else "ended" for event in events],
            "episode": [event.episode for event in events],
            "session": label_series([event.session for event in events]),
            "size": [event.size for event in events],
            "first_ref": [event.refs[0] if event.refs else None for event in events],
            "features": [", ".join(map(str, event.features[:_NAMED])) for event in events],
        }
        rows_of_alerts, names = frame[[rows[event.at] for event in events], :], frame.columns
        ids = {
            f"input_{name}" if name in alerts else name: rows_of_alerts[name]
            for name in names[: names.index("status")]
        }
        extras = {name: rows_of_alerts[name] for name in _EXTRAS if name in frame.columns}
        self._out.write(ids | alerts | extras)
