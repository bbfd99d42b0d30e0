"""The EntityResolver."""

import functools
import math
import numbers
import reprlib
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from openknn import archive
from openknn.entities import calibration
from openknn.entities.grouping import Grouping, unnamed
from openknn.entities.index import Candidate, RecordIndex
from openknn.entities.postings import GONE, NO_SOURCE, NOBODY
from openknn.entities.results import Match, Move, Resolution
from openknn.entities.text import as_text, check_name, looks_like_id, refuse_frame
from openknn.errors import InputError, NotFoundError

Record = str | Mapping[str, Any]
_Method = TypeVar("_Method", bound=Callable)

_COPY = 0.9999
_FIRST_REVIEW = 8
_REVIEW_GROWTH = 1.25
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

    def __init__(self, *, threshold: float | None = None) -> None:
        if threshold is not None and not (isinstance(threshold, numbers.Real) and 0 < threshold <= 1):
            raise InputError(f"threshold must be above 0 and at most 1, not {threshold!r}")
        self._given_threshold = None if threshold is None else float(threshold)
        self._fields: list[str] = []
        self._sources: dict[str, int] = {}
        self._index = RecordIndex()
        self._grouping = Grouping(self._index, self._given_threshold or calibration.USUAL_THRESHOLD)
        self._lock = threading.RLock()
        self._deleted = 0
        self._compared = 0  # records that found any candidate; a first source on its own teaches nothing
        self._next_review = _FIRST_REVIEW

    @_in_turn
    def add(self, record: Record, source: str | None = None) -> Resolution:
        """Store a record and find its entity.

        Parameters
        ----------
        record : str or dict
            Text, or fields that hold text, numbers, dates or lists of these. None, NaN and "" are missing.
        source : str, optional
            Where it came from, if that source holds each entity once. Records of one source never share
            an entity, and a better match displaces a worse one.
        """
        text, fields = as_text(record, self._fields)
        self._index.check_room(len(text))
        return self._add(record, text, fields, self._source_code(source), source)

    @_in_turn
    def add_many(self, records: list[Record], source: str | None = None) -> list[Resolution]:
        """`add` each record in turn. If one is refused, none is added."""
        if isinstance(records, str | Mapping):
            raise InputError("expected a list of records, got one record; pass it to add")
        refuse_frame(records)
        code, fields, texts = self._source_code(source), self._fields, []
        for number, record in enumerate(records):
            try:
                text, fields = as_text(record, fields)
            except InputError as error:
                raise type(error)(f"row {number}: {error}") from None
            texts.append((record, text, fields))
        self._index.check_room(sum(len(text) for _, text, _ in texts))
        return [self._add(*each, code, source) for each in texts]

    @_in_turn
    def search(self, record: Record, source: str | None = None) -> list[Match]:
        """The few stored records most like this one, best first, also below the threshold. Stores nothing."""
        text, fields = as_text(record, self._fields)
        found = self._index.search(text, self._source_code(source), self._new_ids(record, fields))
        return [Match(*each) for each in found]

    @_in_turn
    def entity(self, record: int) -> int:
        """The entity that the record with this id belongs to now."""
        return self._index.entity.item(self._live(record))

    @_in_turn
    def members(self, entity: int) -> list[int]:
        """The ids of an entity's records, oldest first."""
        if _as_id(entity, "an entity") not in self._grouping.members:
            raise NotFoundError(
                f"there is no entity {entity}; it may have merged, so ask for a record's entity"
            )
        return list(self._grouping.members[entity])

    @_in_turn
    def entities(self) -> dict[int, list[int]]:
        """The ids of each entity's records."""
        return {entity: list(records) for entity, records in sorted(self._grouping.members.items())}

    @_in_turn
    def confirm(self, first: int, second: int) -> list[Move]:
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
        return list(grouping.finish()[2])

    @_in_turn
    def deny(self, first: int, second: int) -> list[Move]:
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
        return list(grouping.finish()[2])

    @_in_turn
    def remove(self, record: int) -> list[Move]:
        """Delete a record. An entity that only this record held together falls apart."""
        record = self._live(record)
        rest = self._grouping.drop(record)
        self._index.delete(record)
        self._deleted += 1
        if len(rest) <= _REGROUPED:
            self._grouping.regroup(rest[:1])
        moves = list(self._grouping.finish()[2])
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
            return dict(zip(self._fields, self._index.tables.trust.tolist(), strict=True))

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that make an empty resolver like this one."""
        return {"threshold": self._given_threshold}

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
            "options": self.options,
            "fields": list(self._fields),
            "sources": list(self._sources),
            "index": self._index.state(),
            "grouping": self._grouping.state(),
            "compared": self._compared,
            "next_review": self._next_review,
        }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> "EntityResolver":
        """The resolver that gave this `state`."""
        resolver = cls(**state["options"])
        resolver._index = index = RecordIndex.from_state(state["index"])
        resolver._grouping = Grouping.from_state(state["grouping"], index)
        resolver._fields = [str(name) for name, _ in zip(state["fields"], index.tables.trust, strict=True)]
        resolver._sources = {str(name): code for code, name in enumerate(state["sources"])}
        resolver._deleted = int(np.count_nonzero(index.entity[: index.size] == GONE))
        resolver._compared, resolver._next_review = int(state["compared"]), int(state["next_review"])
        return resolver

    def __reduce__(self) -> tuple:
        return self.from_state, (self.state(),)

    def _source_code(self, source: str | None) -> int:
        if source is None:
            return NO_SOURCE
        if type(source) is not str or source not in self._sources:
            check_name(source, "source")
        return self._sources.get(source, len(self._sources))

    def _live(self, record: int) -> int:
        record = _as_id(record, "a record")
        if not 0 <= record < self._index.size or self._index.entity[record] == GONE:
            raise NotFoundError(f"there is no record {record}; it was never added, or has been removed")
        return record

    def _new_ids(self, record: Record, fields: list[str]) -> list[bool]:
        """For each field that this record is the first to have, whether it looks like an id."""
        return [looks_like_id(name, record) for name in fields[len(self._fields) :]]

    def _add(
        self, given: Record, text: bytes, fields: list[str], code: int, source: str | None
    ) -> Resolution:
        index, grouping = self._index, self._grouping
        if fields is not self._fields:
            index.widen(self._new_ids(given, fields))
            self._fields = fields
        if source is not None:
            self._sources[source] = code
        if self._compared >= self._next_review:
            self._review()
        record = index.size
        candidates = index.search(text, code)
        self._compared += bool(candidates)
        index.append(text, unnamed(record), code, self._parent(*candidates[0]) if candidates else NOBODY)
        grouping.admit(record, candidates)
        return self._report(record, candidates)

    def _parent(self, nearest: int, entity: int, score: float) -> int:
        """The record whose words a new one need not count again, as they are the same entity's.

        Of an entity's n differing records, sqrt(n) count in full all the same, and all do once it has
        nearly every record. Otherwise boilerplate could hold them together, and never be seen to be common.
        """
        if score < self._grouping.threshold:
            return NOBODY
        size = len(self._grouping.members[entity])
        counts_anyway = (
            score < _COPY and size > 1 and (math.isqrt(size) ** 2 == size or size > max(8, 0.8 * len(self)))
        )
        return NOBODY if counts_anyway else nearest

    def _report(self, record: int, candidates: list[Candidate]) -> Resolution:
        changes = self._grouping.finish()
        entity_of = self._index.entity.item
        entity = entity_of(record)
        group = self._grouping.members[entity]
        if len(group) == 1:
            return Resolution(record, entity, True, candidates[0][2] if candidates else 0.0, (), *changes)
        matches = [
            Match(other, entity, score) for other, _, score in candidates if entity_of(other) == entity
        ]
        if not matches:  # a record that this one displaced from elsewhere, or another's search, found it
            matches = [Match(group[0], entity, self._index.scores([(record, group[0])]).item())]
        return Resolution(record, entity, False, matches[0].score, tuple(matches), *changes)

    def _review(self) -> None:
        """Learn the field weights and the threshold afresh, and revisit the decisions that they overturn."""
        index, grouping = self._index, self._grouping
        self._next_review = math.ceil(self._compared * _REVIEW_GROWTH)
        grouping.threshold = calibration.calibrate(index, self._given_threshold)
        grouping.revisit()


def _as_id(value: Any, kind: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{kind}'s id is the integer that add returned, not {reprlib.repr(value)}")
    return int(value)
