"""The records of a model's points, by id and by ref."""

from collections.abc import Iterable, Mapping

import msgspec

from openknn import archive
from openknn.records import Record
from openknn.transactions import UndoLog


class Records:
    """Only the points that have a record take room here. A ref names one point at most."""

    def __init__(self, undo: UndoLog) -> None:
        self.by_id: dict[int, Record] = {}
        self.ids: dict[str | None, int] = {}  # by ref
        self._undo = undo

    def of(self, ids: Iterable[int]) -> dict[int, Record]:
        """The records that these points have now."""
        by_id = self.by_id
        return {id: by_id[id] for id in ids if id in by_id}

    def assign(self, records: Mapping[int, Record | None]) -> None:
        """None takes a point's record away."""
        self._undo.append((self._write, {id: self.by_id.get(id) for id in records}))
        self._write(records)

    def drop(self, ids: Iterable[int]) -> None:
        if self.by_id and (present := self.of(ids)):
            self.assign(dict.fromkeys(present))

    def state(self) -> archive.State:
        ids = sorted(self.by_id)
        return {"ids": ids, "records": [msgspec.structs.astuple(self.by_id[id]) for id in ids]}

    def restore(self, state: archive.State) -> None:
        ids, records = (
            msgspec.convert(state["ids"], list[int]),
            msgspec.convert(state["records"], list[Record]),
        )
        self._write(dict(zip(ids, records, strict=True)))

    def _write(self, records: Mapping[int, Record | None]) -> None:
        """A ref is in `ids` only while its record is in `by_id`, so a second run can finish a broken one."""
        for id, record in records.items():
            if (old := self.by_id.get(id)) is not None and self.ids.get(old.ref) == id:
                del self.ids[old.ref]
            if record is None:
                self.by_id.pop(id, None)
                continue
            self.by_id[id] = record
            if record.ref is not None:
                self.ids[record.ref] = id
