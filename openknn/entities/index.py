"""The stored records: their text, the inverted index over it, and the room that both need."""

from typing import NamedTuple

import numpy as np

from openknn import archive
from openknn.entities import candidates, postings
from openknn.entities.fields import Fields
from openknn.entities.grams import COUNTERS
from openknn.entities.overlap import WHOLE
from openknn.entities.postings import ENTRIES, GONE, LISTS, NOBODY, RECORD, Tables
from openknn.entities.text import FIELD_END, split
from openknn.errors import LimitError

MAX_TEXT = 1 << 30  # bytes; keeps the number of entries within an int32

Candidate = tuple[int, int, float, int]  # record, entity, score, and the query's novelty beside it
_Pairs = list[tuple[int, int]] | np.ndarray


class FieldComparison(NamedTuple):
    """A row for each pair of records and a column for each field."""

    agreement: np.ndarray  # NaN where either lacks the field
    surprisal: np.ndarray  # of what they share
    rarity: np.ndarray  # of the first one's value; NaN where it has none


class RecordIndex:
    """Finds the records most like a text, at a cost that does not grow with their number.

    What it answers depends only on the live records, their parents and the fields, so only those are saved.
    """

    def __init__(self) -> None:
        self.size = 0
        self.fields = Fields()
        self._dead_bytes = 0
        self._room = 0  # bytes of text that surely fit without growing any table
        self._use(
            Tables(
                records=np.zeros(1, RECORD),
                text=np.zeros(0, np.uint8),
                grams=np.zeros(0, np.int32),
                counts=np.zeros(COUNTERS, np.int32),
                lists=np.zeros((64, 3), np.int32),
                entries=np.zeros((1, 2), np.int32),
                totals=np.zeros(3, np.int64),
                weights=self.fields.weights,
                ids=self.fields.ids,
            )
        )

    def _use(self, tables: Tables) -> None:
        self.tables = tables
        records = tables.records
        self.starts, self.entity, self.source = records["text"], records["entity"], records["source"]
        self.parent, self.novelty = records["parent"], records["novelty"]
        self.calls, self.call_scores = records["calls"], records["call_scores"]

    def weigh(self, fields: Fields) -> None:
        """Score by these fields from now on. Stored keys depend on which are ids, so that must not change."""
        self.fields = fields
        self.tables = self._tables_for(fields)

    def _tables_for(self, fields: Fields) -> Tables:
        return self.tables._replace(weights=fields.weights, ids=fields.ids)

    def values(self, record: int) -> list[bytes]:
        """A record's text in each field, up to the last that there was when it came."""
        return split(self._text(record).tobytes())

    def holds(self, record: int, text: bytes) -> bool:
        """Whether this is the record's text, but for empty fields that have come since."""
        return self._text(record).tobytes().rstrip(FIELD_END.encode()) == text.rstrip(FIELD_END.encode())

    def _text(self, record: int) -> np.ndarray:
        return self.tables.text[self.starts.item(record) : self.starts.item(record + 1)]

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

    def append(self, text: bytes, entity: int, source: int, parent: int, novelty: int) -> None:
        """Store the next record."""
        self._reserve(len(text))
        record = self.size
        start = self.starts.item(record)
        self.starts[record + 1] = end = start + len(text)
        self.tables.text.data[start:end] = text
        self.entity[record], self.source[record] = entity, source
        self.parent[record], self.novelty[record] = parent, novelty
        postings.post(self.tables, record)
        self.size += 1

    def delete(self, record: int) -> None:
        """Take a record out of the lists and the counts. Its parent adopts its children."""
        children = np.flatnonzero(self.parent[: self.size] == record).tolist()
        for counted in (record, *children):
            postings.count(self.tables, counted, -1)
        self.parent[children] = self.parent[record]
        self.novelty[children] = np.maximum(self.novelty[children], self.novelty[record])
        for child in children:
            postings.count(self.tables, child, 1)
        postings.unpost(self.tables, record)
        self.entity[record], self.parent[record], self.novelty[record] = GONE, NOBODY, WHOLE
        self.call_scores[record] = 0
        self._dead_bytes += int(self.starts[record + 1] - self.starts[record])

    def recount(self, records: np.ndarray) -> None:
        """Judge afresh how far each of these records counts as another entity than its parent."""
        postings.recount(self.tables, records)

    def compact(self) -> None:
        """Give back the memory of deleted records, once they hold half of it."""
        if 2 * self._dead_bytes > self.starts[self.size] + 65_536:
            vars(self).update(vars(self.from_state(self.state())))

    def search(self, text: bytes, source: int, fields: Fields) -> list[Candidate]:
        """The records most like `text`, best first, apart from those of its own source."""
        tables = self.tables if fields is self.fields else self._tables_for(fields)
        return _search(tables, np.frombuffer(bytearray(text), np.uint8), source, GONE, self.size)

    def search_for(self, record: int, *, outside: int = GONE, before: int | None = None) -> list[Candidate]:
        """Like `search` for a stored record, `outside` an entity and `before` a record."""
        before = self.size if before is None else before
        return _search(self.tables, self._text(record), self.source.item(record), outside, before)

    def scores(self, pairs: _Pairs) -> np.ndarray:
        """How alike the records of each pair are."""
        return postings.compare(self.tables, np.array(pairs, np.int64).reshape(-1, 2), _NO_FIELDS)

    def compare_fields(self, pairs: _Pairs) -> FieldComparison:
        by_field = np.empty((len(FieldComparison._fields), len(pairs), len(self.fields.ids)))
        postings.compare(self.tables, np.array(pairs, np.int64).reshape(-1, 2), by_field)
        return FieldComparison(*by_field)

    def state(self) -> archive.State:
        records = self.tables.records[: self.size]
        lengths = np.diff(self.starts[: self.size + 1])
        live = records["entity"] != GONE
        columns = {name: records[name].copy() for name in _SAVED}
        text = self.tables.text[: self.starts[self.size]][np.repeat(live, lengths)]
        return columns | {"text": text, "lengths": lengths * live, "fields": self.fields.state()}

    @classmethod
    def from_state(cls, state: archive.State) -> "RecordIndex":
        lengths = archive.checked(state["lengths"], "i8", None)
        text = archive.checked(state["text"], "u1", int(lengths.sum())).tobytes()
        saved = {
            name: archive.checked(state[name], RECORD[name].base, len(lengths), *RECORD[name].shape)
            for name in _SAVED
        }
        if not (
            ((saved["novelty"] >= 0) & (saved["novelty"] <= WHOLE)).all()
            and (saved["novelty"][saved["parent"] == NOBODY] == WHOLE).all()
            and ((lengths >= 0) & (lengths <= len(text))).all()
            and ((saved["parent"] >= NOBODY) & (saved["parent"] < np.arange(len(lengths)))).all()
            and ((saved["calls"] >= 0) & (saved["calls"] < len(lengths))).all()
            and (saved["entity"] >= GONE).all()
            and not lengths[saved["entity"] == GONE].any()
        ):
            raise ValueError("the records do not fit together")
        index = cls()
        index.weigh(Fields.from_state(state["fields"]))
        start = 0
        columns = (saved[name].tolist() for name in ("entity", "source", "parent", "novelty"))
        for length, *row in zip(lengths.tolist(), *columns, strict=True):
            piece = text[start : (start := start + length)]
            if piece and piece.count(FIELD_END.encode()) >= len(index.fields.ids):
                raise ValueError("a record has more fields than the resolver")
            index.append(piece, *row)
        index.calls[: index.size], index.call_scores[: index.size] = saved["calls"], saved["call_scores"]
        return index


_SAVED = ("entity", "source", "parent", "novelty", "calls", "call_scores")
_NO_FIELDS = np.empty((0, 0, 0))


def _search(tables: Tables, text: np.ndarray, source: int, outside: int, before: int) -> list[Candidate]:
    found = np.empty((candidates.CANDIDATES, 4))
    rows = found[: candidates.search(tables, text, source, outside, before, found)].tolist()
    return [(int(record), int(entity), score, int(novelty)) for record, entity, score, novelty in rows]


def _with_room(array: np.ndarray, used: int, room: int) -> np.ndarray:
    if used + room <= len(array):
        return array
    larger = np.zeros((2 * (used + room), *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger
