"""Find the stored points that fresh examples contradict."""

import msgspec
import numpy as np

from openknn import archive
from openknn.recognition.drift.watch import Readings, Watch
from openknn.recognition.events import Drift
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.verdict import KNOWN, NONE, OOD
from openknn.transactions import UndoLog

_STRIKES = 3
_KIN = 4  # a suspect is struck if it is nearer than so many of the fresh example's class
_RECENT = 64  # examples; in a gradual change, older ones may be stale though they came after its onset
_USUAL = 0.05  # an example with a lower p-value lies off by itself, and contradicts nothing


class _Memory(msgspec.Struct):
    errors: Readings
    rejections: Readings
    onset: int


class Drifter:
    """Watches the errors and the rejections, and keeps a count of strikes against stored points.

    A point gets a strike when it is nearer to a fresh example of another class than all of that class are,
    and loses one when it helps to name an example rightly. Wrong labels come at random, so they seldom add
    up to three. While errors are up, one strike displaces a point from before they rose, or not recent.
    """

    def __init__(self, undo: UndoLog) -> None:
        self._undo, self._errors, self._rejections = undo, Watch(undo), Watch(undo)
        self._strikes: dict[int, int] = {}
        self._onset = 0  # the first id since errors last began to rise

    def observed(self, status: int, false_reject: float | None) -> Drift | None:
        rates = false_reject is not None and self._rejections.note(status != KNOWN, false_reject)
        return Drift("rejections", *rates) if rates else None

    def contradicted(
        self, scorer: Scorer, newest: int, vector: np.ndarray, code: int
    ) -> tuple[list[int], Drift | None]:
        """Test an example before it is stored. Return the ids of the points it displaces, and any news."""
        summary, evidence = scorer.one(vector)
        if code >= len(scorer.gallery.sizes) or not scorer.gallery.sizes[code]:
            return [], None  # a new class is no error, and one example of it proves none
        if rates := self._errors.note(bool(summary[0]["candidate"] != code)):
            self._undo.keep(self, "_onset")
            self._onset = newest
        # A class of fewer has no reach yet, and would displace all its neighbours, however far away.
        is_urgent = self._errors.is_alarmed and scorer.gallery.sizes[code] >= _KIN
        suspect_before = max(self._onset, newest - _RECENT) if is_urgent else 0
        displaced = self._strike(summary[0], evidence, code, suspect_before)
        self._tidy(scorer.gallery)
        return displaced, Drift("errors", *rates) if rates else None

    def state(self) -> archive.State:
        memory = _Memory(self._errors.readings, self._rejections.readings, self._onset)
        strikes = np.array(sorted(self._strikes.items()), np.int64).reshape(-1, 2)
        return {"memory": msgspec.to_builtins(memory), "strikes": strikes}

    def restore(self, state: archive.State) -> None:
        memory = msgspec.convert(state["memory"], _Memory)
        self._errors.restore(memory.errors)
        self._rejections.restore(memory.rejections)
        self._onset = memory.onset
        self._strikes = dict(archive.checked(state["strikes"], "i8", None, 2).tolist())

    def _strike(self, verdict: np.void, evidence: np.ndarray, code: int, suspect_before: int) -> list[int]:
        strikes = self._strikes
        neighbours = [each for each in evidence[0].tolist() if each[0] != NONE]
        for neighbour, _, own, _ in neighbours:
            if own != code:
                break
            if neighbour in strikes:
                self._undo.keep_item(strikes, neighbour)
                if (left := strikes.pop(neighbour) - 1) > 0:
                    strikes[neighbour] = left
        # While errors are up, a low p-value is more likely to come of stale neighbours.
        is_apart = verdict["status"] != KNOWN and verdict["p_value"] < _USUAL and not suspect_before
        if is_apart or verdict["status"] == OOD:
            return []
        kin = [distance for _, distance, own, _ in neighbours if own == code] + [np.inf] * _KIN
        displaced = []
        for neighbour, distance, own, _ in neighbours:
            if own != code and distance <= kin[_KIN - 1 if neighbour < suspect_before else 0]:
                self._undo.keep_item(strikes, neighbour)
                strikes[neighbour] = strikes.get(neighbour, 0) + 1
                if neighbour < suspect_before or strikes[neighbour] >= _STRIKES:
                    displaced.append(neighbour)
        return displaced

    def _tidy(self, gallery: Gallery) -> None:
        """Now and then, drop the counts of points that have gone."""
        if len(self._strikes) > 2 * len(gallery):
            self._undo.keep(self, "_strikes")
            self._strikes = {id: n for id, n in self._strikes.items() if gallery.index.slot_of(id) >= 0}
