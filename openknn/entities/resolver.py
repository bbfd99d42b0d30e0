"""The EntityResolver."""

import functools
import reprlib
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from openknn import archive
from openknn.entities.calibration import Calibration
from openknn.entities.fields import Fields
from openknn.entities.grouping import Grouping, unnamed
from openknn.entities.index import Candidate, RecordIndex
from openknn.entities.overlap import WHOLE
from openknn.entities.postings import GONE, NO_SOURCE, NOBODY
from openknn.entities.refs import Refs, as_distinct_refs, as_optional_ref
from openknn.entities.results import Match, Move, Resolution
from openknn.entities.text import (
    as_field_names,
    as_text,
    check_batch,
    check_name,
    looks_like_id,
    only,
    split,
)
from openknn.entities.threshold import USUAL_THRESHOLD
from openknn.errors import InputError, NotFoundError
from openknn.migration.entities import upgraded
from openknn.records import as_ref
from openknn.settings import as_number, is_id

Record = str | Mapping[str, Any]
_Method = TypeVar("_Method", bound=Callable)

_REGROUPED = 200  # a larger entity does not hang on one record, so it stays whole when one is deleted


def _in_turn(method: _Method) -> _Method:
    """Let threads take turns, since the kernels release the GIL."""

    @functools.wraps(method)
    def locked(self: "EntityResolver", *arguments: Any, **keywords: Any) -> Any:
        with self._lock:
            return method(self, *arguments, **keywords)

    return cast(_Method, locked)


class EntityResolver:
    """Gives each record the id of the person, product or place that it describes.

    Records are strings or dicts, and arrive one at a time. No labels or rules are needed: the resolver
    weighs rare words and reliable fields itself, and picks its own threshold. When a record or a better
    threshold changes an earlier decision, the result of that call says so.

    Parameters
    ----------
    threshold : float, optional
        The score, above 0 and at most 1, from which two records match. By default it is learned.
    fields : list of str, optional
        The fields to compare. By default all are.

    Examples
    --------
    >>> resolver = EntityResolver()
    >>> resolver.add({"name": "Café Müller", "street": "12 Hauptstraße"}).entity
    0
    >>> resolver.add({"name": "Blue Door Books", "street": "7 Mill Lane"}).entity
    1
    >>> result = resolver.add({"name": "MULLER CAFE", "street": "Haupstrasse 12"})
    >>> result.entity, result.is_new, [match.record for match in result.matches]
    (0, False, [0])
    """

    def __init__(self, *, threshold: float | None = None, fields: Iterable[str] | None = None) -> None:
        if threshold is not None:
            threshold = as_number(
                threshold, "threshold", lambda value: 0 < value <= 1, "above 0 and at most 1"
            )
        self._given_threshold = threshold
        self._chosen = None if fields is None else as_field_names(fields)
        self._names: list[str] = []
        self._sources: dict[str, int] = {}
        self._refs = Refs()
        self._index = RecordIndex()
        self._grouping = Grouping(self._index, threshold or USUAL_THRESHOLD)
        self._calibration = Calibration()
        self._lock = threading.RLock()
        self._deleted = 0

    @_in_turn
    def add(self, record: Record, source: str | None = None, ref: str | None = None) -> Resolution:
        """Store a record and find its entity.

        Parameters
        ----------
        record : str or dict
            Text, or fields that hold text, numbers, dates or lists of these. None, NaN and "" are missing.
        source : str, optional
            Where it came from, if that source holds each entity once. Records of one source never share
            an entity, and a better match displaces a worse one.
        ref : str, optional
            Your own name for it, which results carry and calls take in place of its id. A record that has
            this ref already is replaced, or stays as it is if its text and source are the same.
        """
        ref, code = as_optional_ref(ref), self._source_code(source)
        text, names = self._read(record, self._names)
        self._index.check_room(len(text))
        return self._add(record, text, names, ref, code, source)

    @_in_turn
    def add_many(
        self, records: list[Record], source: str | None = None, refs: Iterable[str | None] | None = None
    ) -> list[Resolution]:
        """`add` each record in turn, with one of the `refs` each. If one is refused, none is added."""
        check_batch(records)
        code, names, rows = self._source_code(source), self._names, []
        for number, record in enumerate(records):
            try:
                text, names = self._read(record, names)
            except InputError as error:
                raise type(error)(f"row {number}: {error}") from None
            rows.append((record, text, names))
        refs = as_distinct_refs(refs, len(rows))
        self._index.check_room(sum(len(text) for _, text, _ in rows))
        return [self._add(*row, ref, code, source) for row, ref in zip(rows, refs, strict=True)]

    @_in_turn
    def search(self, record: Record, source: str | None = None) -> list[Match]:
        """The few stored records most like this one, best first, also below the threshold. Stores nothing."""
        text, names = self._read(record, self._names)
        found = self._index.search(text, self._source_code(source), self._fields_for(record, text, names))
        return [self._match(other, score) for other, _, score, _ in found]

    @_in_turn
    def entity(self, record: int | str) -> int:
        """The entity that the record with this id or ref belongs to now."""
        return self._index.entity.item(self._live(record))

    @_in_turn
    def ref(self, record: int) -> str | None:
        """The ref that the record with this id was given."""
        return self._refs.by_record.get(self._live(record))

    @_in_turn
    def members(self, entity: int) -> list[int]:
        """The ids of an entity's records, oldest first."""
        if not is_id(entity):
            raise InputError(f"an entity's id is the integer that add returned, not {reprlib.repr(entity)}")
        if entity not in self._grouping.members:
            raise NotFoundError(
                f"there is no entity {entity}; it may have merged, so ask for a record's entity"
            )
        return list(self._grouping.members[entity])

    @_in_turn
    def entities(self) -> dict[int, list[int]]:
        """The ids of each entity's records."""
        return {entity: list(records) for entity, records in sorted(self._grouping.members.items())}

    @_in_turn
    def confirm(self, first: int | str, second: int | str) -> list[Move]:
        """Say that two records are one entity, until `deny` is called on the same two."""
        first, second = self._live(first), self._live(second)
        grouping = self._grouping
        ours, theirs = grouping.confirmed.reach(first), grouping.confirmed.reach(second)
        for one, other in grouping.rivals(sorted(ours), sorted(theirs)) if ours != theirs else ():
            if self._index.source[one] == self._index.source[other] != NO_SOURCE:
                raise InputError(
                    f"records {one} and {other} are from one source, which holds each entity once; delete one"
                )
            if (one, other) != (first, second):
                raise InputError(
                    f"records {one} and {other} were denied to be one entity; confirm them first"
                )
        if first != second:
            grouping.denied.part(first, second)
            grouping.confirmed.join(first, second)
        if self.entity(first) != self.entity(second):
            grouping.unite(first, second)
        return self._finish()

    @_in_turn
    def deny(self, first: int | str, second: int | str) -> list[Move]:
        """Say that two records are different entities, until `confirm` is called on the same two."""
        first, second = self._live(first), self._live(second)
        grouping = self._grouping
        if first == second:
            raise InputError(f"record {first} cannot differ from itself; give two records")
        if second in grouping.confirmed.reach(first, avoiding=(first, second)):
            raise InputError(
                f"records {first} and {second} were confirmed by way of others; deny one of those"
            )
        grouping.confirmed.part(first, second)
        grouping.denied.join(first, second)
        if self.entity(first) == self.entity(second):
            grouping.regroup([first])
        return self._finish()

    @_in_turn
    def remove(self, record: int | str) -> list[Move]:
        """Delete a record. An entity that only this record held together falls apart."""
        self._delete(self._live(record))
        moves = self._finish()
        self._index.compact()
        return moves

    @property
    def threshold(self) -> float:
        """The score from which two records match now."""
        return self._grouping.threshold

    @property
    def weights(self) -> dict[str, float]:
        """How far each field is trusted, from 0 to 1. Within a field, rare words count more."""
        with self._lock:
            return dict(zip(self._names, self._index.fields.trust.tolist(), strict=True))

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that make an empty resolver like this one."""
        return {"threshold": self._given_threshold, "fields": self._chosen and list(self._chosen)}

    def __len__(self) -> int:
        return self._index.size - self._deleted

    def __repr__(self) -> str:
        entities = len(self._grouping.members)
        return (
            f"<EntityResolver: {len(self):,} records, {entities:,} entities, threshold {self.threshold:.2f}>"
        )

    def save(self, path: archive.FilePath) -> None:
        """Write the resolver to one file."""
        archive.write(path, "entities", self.state())

    @classmethod
    def load(cls, path: archive.FilePath) -> "EntityResolver":
        """The resolver that `save` wrote. It goes on exactly as the saved one would."""
        return cls.from_state(archive.read(path, "entities"))

    @_in_turn
    def state(self) -> archive.State:
        """A copy of everything that the resolver knows, as builtins and arrays."""
        return {
            "format": 2,
            "options": self.options,
            "fields": list(self._names),
            "sources": list(self._sources),
            "refs": [list(pair) for pair in self._refs.by_record.items()],
            "index": self._index.state(),
            "grouping": self._grouping.state(),
            "calibration": self._calibration.state(),
        }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> "EntityResolver":
        """The resolver that gave this `state`."""
        state = state if "format" in state else upgraded(state)
        resolver = cls(**state["options"])
        resolver._index = index = RecordIndex.from_state(state["index"])
        resolver._grouping = Grouping.from_state(state["grouping"], index)
        resolver._names = [str(name) for name, _ in zip(state["fields"], index.fields.ids, strict=True)]
        resolver._sources = {str(name): code for code, name in enumerate(state["sources"])}
        resolver._deleted = int(np.count_nonzero(index.entity[: index.size] == GONE))
        resolver._calibration = Calibration.from_state(state["calibration"], len(resolver._names))
        for record, ref in state["refs"]:
            resolver._refs.attach(resolver._live(int(record)), as_ref(ref))
        if len(resolver._refs.records) != len(resolver._refs.by_record):
            raise ValueError("the refs are not one to a record")
        return resolver

    def __reduce__(self) -> tuple:
        return self.from_state, (self.state(),)

    def _source_code(self, source: str | None) -> int:
        if source is None:
            return NO_SOURCE
        if type(source) is not str or source not in self._sources:
            check_name(source, "source")
        return self._sources.get(source, len(self._sources))

    def _live(self, record: int | str) -> int:
        if isinstance(record, str):
            if record not in self._refs.records:
                raise NotFoundError(
                    f"no record has the ref {reprlib.repr(record)}; give one that add was given"
                )
            return self._refs.records[record]
        if not is_id(record):
            raise InputError(
                f"give a record's ref or the integer that add returned, not {reprlib.repr(record)}"
            )
        if record >= self._index.size or self._index.entity[record] == GONE:
            raise NotFoundError(f"there is no record {record}; it was never added, or has been removed")
        return int(record)

    def _read(self, record: Record, names: list[str]) -> tuple[bytes, list[str]]:
        return as_text(only(self._chosen, record) if self._chosen else record, names)

    def _fields_for(self, record: Record, text: bytes, names: list[str]) -> Fields:
        """The index's fields, and any that this record is the first to have."""
        known = len(self._names)
        if len(names) == known:
            return self._index.fields
        ids = [looks_like_id(name, record) for name in names[known:]]
        return self._index.fields.widened(ids, split(text)[known:])

    def _add(
        self, given: Record, text: bytes, names: list[str], ref: str | None, code: int, source: str | None
    ) -> Resolution:
        index, grouping = self._index, self._grouping
        if len(names) > len(self._names):
            index.weigh(self._fields_for(given, text, names))
            self._names = names
        former = None if ref is None else self._refs.records.get(ref)
        if former is not None:
            if index.source[former] == code and index.holds(former, text):
                return self._report(former, index.search_for(former))
            self._delete(former)
        if source is not None:
            self._sources[source] = code
        self._calibration.review_if_due(index, grouping, self._given_threshold)
        record = index.size
        candidates = index.search(text, code, index.fields)
        parent, novelty = NOBODY, WHOLE
        if candidates:
            parent, _, _, novelty = candidates[0]
            self._calibration.count()
        index.append(text, unnamed(record), code, parent, novelty)
        self._refs.attach(record, ref)
        grouping.admit(record, candidates)
        result = self._report(record, candidates)
        if former is not None:
            index.compact()
        return result

    def _delete(self, record: int) -> None:
        rest = self._grouping.drop(record)
        self._index.delete(record)
        self._refs.detach(record)
        self._deleted += 1
        if len(rest) <= _REGROUPED:
            self._grouping.regroup(rest[:1])

    def _finish(self) -> list[Move]:
        return list(self._grouping.finish(self._refs.by_record)[2])

    def _match(self, record: int, score: float) -> Match:
        return Match(record, self._index.entity.item(record), score, self._refs.by_record.get(record))

    def _report(self, record: int, candidates: list[Candidate]) -> Resolution:
        changes = self._grouping.finish(self._refs.by_record)
        entity_of, ref = self._index.entity.item, self._refs.by_record.get(record)
        entity = entity_of(record)
        group = self._grouping.members[entity]
        scores = [(other, score) for other, _, score, _ in candidates if other != record]
        if len(group) == 1:
            return Resolution(record, entity, True, scores[0][1] if scores else 0.0, (), *changes, ref)
        matches = [self._match(other, score) for other, score in scores if entity_of(other) == entity]
        if not matches:  # a record that this one displaced from elsewhere, or another's search, found it
            mate = group[1] if group[0] == record else group[0]
            matches = [self._match(mate, self._index.scores([(record, mate)]).item())]
        return Resolution(record, entity, False, matches[0].score, tuple(matches), *changes, ref)
