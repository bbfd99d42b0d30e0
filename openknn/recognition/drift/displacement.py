"""Find the stored points that fresh examples contradict."""

import msgspec
import numpy as np

from openknn import archive
from openknn.recognition.drift.watch import Readings, Watch
from openknn.recognition.events import Drift, Subscribers
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.verdict import KNOWN, NONE, OOD

_STRIKES = 3
_USUAL = 0.05  # an example with a lower p-value lies off by itself, and contradicts nothing


class _Memory(msgspec.Struct):
    errors: Readings = msgspec.field(default_factory=Readings)
    rejections: Readings = msgspec.field(default_factory=Readings)
    onset: int = 0  # the first id since errors last began to rise


class Drifter:
    """Watches the errors and the rejections, and keeps a count of strikes against stored points.

    A point gets a strike when it is nearer to a fresh example of another class than all of that class are,
    and loses one when it helps to name an example rightly. Wrong labels come at random, so they seldom add
    up to three. While errors are up, one strike displaces a point from before they rose.
    """

    def __init__(self, events: Subscribers) -> None:
        self._events = events
        self._strikes: dict[int, int] = {}
        self._remember(_Memory())

    @property
    def onset(self) -> int:
        return self._memory.onset

    def observed(self, status: int, false_reject: float | None) -> None:
        if false_reject is not None and (rates := self._rejections.note(status != KNOWN, false_reject)):
            self._events.post(Drift("rejections", *rates))

    def contradicted(self, scorer: Scorer, id: int, vector: np.ndarray, code: int) -> list[int]:
        """Test an example before it is stored. Return the ids of the points that it displaces."""
        summary, evidence = scorer.one(vector)
        verdict, strikes, memory = summary[0], self._strikes, self._memory
        if code >= len(scorer.gallery.sizes) or not scorer.gallery.sizes[code]:
            return []  # a new class is no error, and one example of it proves none
        if rates := self._errors.note(bool(verdict["candidate"] != code)):
            memory.onset = id
            self._events.post(Drift("errors", *rates))
        neighbours = [each for each in evidence[0].tolist() if each[0] != NONE]
        for neighbour, _, own, _ in neighbours:
            if own != code:
                break
            if (left := strikes.pop(neighbour, 0) - 1) > 0:
                strikes[neighbour] = left
        if verdict["status"] == OOD or (verdict["status"] != KNOWN and verdict["p_value"] < _USUAL):
            return []
        suspect_before = memory.onset if self._errors.is_alarmed else 0
        kin = (distance for _, distance, own, _ in neighbours if own == code)
        reach, displaced = next(kin, np.inf), []
        for neighbour, distance, own, _ in neighbours:
            if distance > reach:
                break
            if own != code:
                strikes[neighbour] = strikes.get(neighbour, 0) + 1
                if neighbour < suspect_before or strikes[neighbour] >= _STRIKES:
                    displaced.append(neighbour)
        self._tidy(scorer.gallery)
        return displaced

    def state(self) -> archive.State:
        strikes = np.array(list(self._strikes.items()), np.int64).reshape(-1, 2)
        return {"memory": msgspec.to_builtins(self._memory), "strikes": strikes}

    def restore(self, state: archive.State) -> None:
        self._remember(msgspec.convert(state["memory"], _Memory))
        self._strikes = dict(archive.checked(state["strikes"], "i8", None, 2).tolist())

    def _remember(self, memory: _Memory) -> None:
        self._memory, self._errors, self._rejections = memory, Watch(memory.errors), Watch(memory.rejections)

    def _tidy(self, gallery: Gallery) -> None:
        """Now and then, drop the counts of points that have gone."""
        if len(self._strikes) > 2 * len(gallery):
            self._strikes = {id: n for id, n in self._strikes.items() if gallery.index.slot_of(id) >= 0}
