"""Let examples fade: their weights halve at a steady pace, and in the end they go."""

import msgspec
import numpy as np

from openknn import archive
from openknn.recognition.points import changes
from openknn.recognition.points.gallery import Gallery
from openknn.transactions import UndoLog

_STEPS = 4  # in a half-life
_HALF_LIVES = 4  # after which an example goes
_LASTING = 5  # of each class's newest points never go, so a quiet class stays known


class Ageing:
    """Age is counted in examples learned, and goes up in steps, each of which touches every point.

    An id tells a point's age, except where an example has come under the id of an observation or of the
    example that it replaces.
    """

    def __init__(self, undo: UndoLog) -> None:
        self._undo = undo
        self._count = 0  # of examples since the last step
        self._marks: list[int] = []  # the newest id at each of the latest steps
        self._oldest = 0  # the lowest id whose time is not up
        self._renewed: dict[int, int] = {}  # by id, the steps that such a point has lived

    def follow(self, change: changes.Change) -> None:
        if isinstance(change, changes.Renewed):
            for id in change.ids.tolist():
                self._undo.keep_item(self._renewed, id)
                self._renewed[id] = 0

    def count(self, half_life: int, newest: int) -> bool:
        """Count an example that is about to be stored. Say whether that makes a step."""
        self._undo.keep(self, "_count")
        self._count += 1
        if self._count < _step(half_life):
            return False
        lifetime = _HALF_LIVES * half_life // _step(half_life)
        self._undo.keep(self, "_marks", "_oldest", "_renewed")
        self._count, self._marks = 0, [*self._marks[-lifetime:], newest]
        self._oldest = self._marks[0] if len(self._marks) > lifetime else 0
        self._renewed = {id: age + 1 for id, age in self._renewed.items() if age < lifetime}
        return True

    def are_old(self, ids: np.ndarray) -> np.ndarray:
        return (ids < self._oldest) & ~np.isin(ids, list(self._renewed))

    def step(self, gallery: Gallery, half_life: int) -> tuple[float, np.ndarray, list[int]]:
        """The factor by which weights fade, a mask of the slots whose time is up, and the ids to remove."""
        ids, codes = gallery.column("ids"), gallery.column("codes")
        is_old = self.are_old(ids) & (codes >= 0)
        order = np.lexsort((ids, ~is_old, codes))
        is_lasting = np.ones(len(ids), bool)
        is_lasting[order[:-_LASTING]] = codes[order[:-_LASTING]] != codes[order[_LASTING:]]
        return 0.5 ** (_step(half_life) / half_life), is_old, ids[is_old & ~is_lasting].tolist()

    def state(self) -> archive.State:
        renewed = np.array(sorted(self._renewed.items()), np.int64).reshape(-1, 2)
        return {"count": self._count, "marks": self._marks, "renewed": renewed}

    def restore(self, state: archive.State) -> None:
        self._count, self._marks = int(state["count"]), msgspec.convert(state["marks"], list[int])
        self._renewed = dict(archive.checked(state["renewed"], "i8", None, 2).tolist())


def _step(half_life: int) -> int:
    return -(-half_life // _STEPS)
