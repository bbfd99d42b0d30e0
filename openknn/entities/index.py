"""The stored records: their text, the inverted index over it, and the room that both need."""

from collections.abc import Sequence

import numpy as np

from openknn import archive
from openknn.entities import postings
from openknn.entities.grams import GRAMS
from openknn.entities.postings import CANDIDATES, ENTRIES, GONE, LISTS, NOBODY, RECORD, Tables
from openknn.entities.text import FIELD_END, MAX_FIELDS
from openknn.errors import LimitError

MAX_TEXT = 1 << 30  # bytes; keeps the number of entries within an int32
ID_TRUST = 0.005  # in a field that looks like an id, until matches are seen to agree on it

Candidate = tuple[int, int, float]  # record, entity, score


class RecordIndex:
    """Finds the records most like a text, at a cost that does not grow with their number.

    What it answers depends only on the live records and their parents, so only those are saved.
    """

    def __init__(self) -> None:
        self.size = 0
        self._dead_bytes = 0
        self._room = 0  # bytes of text that surely fit without growing any table
        self._use(
            Tables(
                records=np.zeros(1, RECORD),
                text=np.zeros(0, np.uint8),
                grams=np.zeros(0, np.int32),
                counts=np.zeros(GRAMS, np.int32),
                lists=np.zeros((64, 3), np.int32),
                entries=np.zeros((1, 2), np.int32),
                totals=np.zeros(3, np.int64),
                trust=np.ones(0, np.float32),
                ids=np.zeros(0, bool),
            )
        )

    def _use(self, tables: Tables) -> None:
        self.tables = tables
        records = tables.records
        self.starts, self.entity, self.source = records["text"], records["entity"], records["source"]
        self.parent, self.calls, self.call_scores = (
            records["parent"],
            records["calls"],
            records["call_scores"],
        )

    def widen(self, ids: Sequence[bool]) -> None:
        """Make room for new fields, given whether each looks like an id."""
        self._use(self._widened(ids))

    def _widened(self, ids: Sequence[bool]) -> Tables:
        if not ids:
            return self.tables
        trust = np.where(ids, ID_TRUST, 1).astype(np.float32)
        return self.tables._replace(
            trust=np.append(self.tables.trust, trust), ids=np.append(self.tables.ids, ids)
        )

    def check_room(self, length: int) -> None:
        """Refuse text beyond the limit."""
        if self.starts.item(self.size) + length > MAX_TEXT:
            raise LimitError(f"a resolver holds at most {MAX_TEXT:,} bytes of text; split the records")

    def _reserve(self, length: int) -> None:
        needed = 2 * length + 4  # it has no more grams or keys than this
        if needed > self._room or self.size + 1 >= len(self.entity):
            self._grow(needed)
        self._room -= needed

    def _grow(self, needed: int) -> None:
        tables = self.tables
        end = tables.records[self.size]
        self._room = room = max(needed, int(end["text"]) // 64 + 16_384)
        lists = tables.lists
        while 4 * (tables.totals[LISTS] + room) > 3 * len(lists):
            lists = np.zeros((2 * len(lists), 3), np.int32)
        if lists is not tables.lists:
            postings.rehash(tables.lists, lists)
        self._use(
            tables._replace(
                records=_with_room(tables.records, self.size + 1, 1),
                text=_with_room(tables.text, end["text"], room),
                grams=_with_room(tables.grams, end["grams"], room),
                entries=_with_room(tables.entries, tables.totals[ENTRIES] + 1, room),
                lists=lists,
            )
        )

    def append(self, text: bytes, entity: int, source: int, parent: int) -> None:
        """Store the next record."""
        self._reserve(len(text))
        record = self.size
        start = self.starts.item(record)
        self.starts[record + 1] = end = start + len(text)
        self.tables.text.data[start:end] = text
        self.entity[record], self.source[record], self.parent[record] = entity, source, parent
        postings.post(self.tables, record)
        self.size += 1

    def delete(self, record: int) -> None:
        """Take a record out of the lists and the counts. Its parent adopts its children."""
        children = np.flatnonzero(self.parent[: self.size] == record).tolist()
        for counted in (record, *children):
            postings.count(self.tables, counted, -1)
        self.parent[children] = self.parent[record]
        for child in children:
            postings.count(self.tables, child, 1)
        postings.unpost(self.tables, record)
        self.entity[record], self.parent[record] = GONE, NOBODY
        self.call_scores[record] = 0
        self._dead_bytes += int(self.starts[record + 1] - self.starts[record])

    def compact(self) -> None:
        """Give back the memory of deleted records, once they hold half of it."""
        if 2 * self._dead_bytes > self.starts[self.size] + 65_536:
            vars(self).update(vars(self.from_state(self.state())))

    def search(self, text: bytes, source: int, new_ids: Sequence[bool] = ()) -> list[Candidate]:
        """The records most like `text`, best first, apart from those of its own source."""
        return _search(
            self._widened(new_ids), np.frombuffer(bytearray(text), np.uint8), source, GONE, self.size
        )

    def search_for(self, record: int, *, outside: int = GONE, before: int | None = None) -> list[Candidate]:
        """Like `search` for a stored record, `outside` an entity and `before` a record."""
        text = self.tables.text[self.starts.item(record) : self.starts.item(record + 1)]
        before = self.size if before is None else before
        return _search(self.tables, text, self.source.item(record), outside, before)

    def scores(self, pairs: list[tuple[int, int]] | np.ndarray) -> np.ndarray:
        """How alike the records of each pair are."""
        return postings.compare(self.tables, np.array(pairs, np.int64).reshape(-1, 2), _NO_AGREEMENT)

    def agreement(self, pairs: np.ndarray) -> np.ndarray:
        """How alike each field is in each pair; NaN where one of the two lacks it."""
        agreement = np.empty((len(pairs), len(self.tables.trust)))
        postings.compare(self.tables, np.array(pairs, np.int64), agreement)
        return agreement

    def state(self) -> archive.State:
        records = self.tables.records[: self.size]
        lengths = np.diff(self.starts[: self.size + 1])
        live = records["entity"] != GONE
        columns = {name: records[name].copy() for name in _SAVED}
        text = self.tables.text[: self.starts[self.size]][np.repeat(live, lengths)]
        fields = {"trust": self.tables.trust.copy(), "ids": self.tables.ids.copy()}
        return columns | fields | {"text": text, "lengths": lengths * live}

    @classmethod
    def from_state(cls, state: archive.State) -> "RecordIndex":
        lengths = archive.checked(state["lengths"], "i8", None)
        text = archive.checked(state["text"], "u1", int(lengths.sum())).tobytes()
        trust = archive.checked(state["trust"], "f4", None)
        saved = {
            name: archive.checked(state[name], RECORD[name].base, len(lengths), *RECORD[name].shape)
            for name in _SAVED
        }
        if not (
            len(trust) <= MAX_FIELDS
            and ((trust > 0) & (trust <= 1)).all()
            and ((lengths >= 0) & (lengths <= len(text))).all()
            and ((saved["parent"] >= NOBODY) & (saved["parent"] < np.arange(len(lengths)))).all()
            and ((saved["calls"] >= 0) & (saved["calls"] < len(lengths))).all()
            and (saved["entity"] >= GONE).all()
            and not lengths[saved["entity"] == GONE].any()
        ):
            raise ValueError("the records do not fit together")
        index = cls()
        index.widen(archive.checked(state["ids"], "?", len(trust)).tolist())
        index.tables.trust[:] = trust
        start = 0
        columns = (column.tolist() for column in (lengths, saved["entity"], saved["source"], saved["parent"]))
        for length, entity, source, parent in zip(*columns, strict=True):
            piece = text[start : (start := start + length)]
            if piece and piece.count(FIELD_END.encode()) >= len(trust):
                raise ValueError("a record has more fields than the resolver")
            index.append(piece, entity, source, parent)
        index.calls[: index.size], index.call_scores[: index.size] = saved["calls"], saved["call_scores"]
        return index


_SAVED = ("entity", "source", "parent", "calls", "call_scores")
_NO_AGREEMENT = np.empty((0, 0))


def _search(tables: Tables, text: np.ndarray, source: int, outside: int, before: int) -> list[Candidate]:
    found = np.empty((CANDIDATES, 3))
    size = postings.search(tables, text, source, outside, before, found)
    return [(int(record), int(entity), score) for record, entity, score in found[:size].tolist()]


def _with_room(array: np.ndarray, used: int, room: int) -> np.ndarray:
    if used + room <= len(array):
        return array
    larger = np.zeros((2 * (used + room), *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger
