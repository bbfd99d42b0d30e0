"""Which records form an entity: links are made strongest first, within what sources and users allow."""

import bisect
import math
from collections import deque
from collections.abc import Iterable
from itertools import product

import numpy as np

from openknn import archive
from openknn.entities.index import Candidate, RecordIndex
from openknn.entities.postings import GONE, NO_SOURCE
from openknn.entities.results import Move

MADE, MISSED = range(2)  # a record's closest calls

# Two groups join only if their oldest records are alike on average, to this share of the threshold.
# Otherwise a chain of small differences would lead anywhere.
_SUPPORT = 0.8
_WITNESSES = 4
_COPY = 0.95  # a lone record this like a member leads nowhere new, so it needs no support
_MOST_MATES = 32


def unnamed(record: int) -> int:
    """The stand-in entity of a record that has just arrived or been put out. All are below GONE."""
    return -2 - record


class Pairs(dict[int, set[int]]):
    """A symmetric relation between records."""

    def join(self, first: int, second: int) -> None:
        self.setdefault(first, set()).add(second)
        self.setdefault(second, set()).add(first)

    def part(self, first: int, second: int) -> None:
        for one, other in ((first, second), (second, first)):
            self.get(one, set()).discard(other)
            if not self.get(one):
                self.pop(one, None)

    def reach(self, record: int, *, avoiding: tuple[int, ...] = ()) -> set[int]:
        """All the records that pairs lead to from `record`, apart from the pair `avoiding`."""
        reached, waiting = {record}, [record]
        while waiting:
            one = waiting.pop()
            fresh = [other for other in self.get(one, set()) - reached if {one, other} != set(avoiding)]
            reached.update(fresh)
            waiting += fresh
        return reached

    def listed(self) -> list[list[int]]:
        return sorted([one, other] for one, others in self.items() for other in others if one < other)


class Grouping:
    """The entities, and the changes made to them since the last `finish`."""

    def __init__(self, index: RecordIndex, threshold: float) -> None:
        self.index = index
        self.threshold = threshold
        self.members: dict[int, list[int]] = {}  # each list is sorted
        self.confirmed, self.denied = Pairs(), Pairs()
        self.next_entity = 0
        self._was: dict[int, int] = {}  # the entity that each touched record had before
        self._displaced: list[int] = []
        self._homeless: deque[int] = deque()

    def admit(self, record: int, candidates: list[Candidate]) -> None:
        """Place a record that has just been stored."""
        self.members[unnamed(record)] = [record]
        self._was[record] = unnamed(record)
        self._link(record, candidates)
        self._rehouse()

    def revisit(self, since: int) -> None:
        """Decide again each closest call that now falls on the other side of the threshold.

        The calls of the records from `since` on are all scored afresh.
        """
        index = self.index
        calls, scores = index.calls[: index.size], index.call_scores[: index.size]
        scores[index.entity[calls] == GONE] = 0
        doubtful = (scores >= self.threshold) == [False, True]
        doubtful[since:] = True
        records, kinds = np.nonzero(doubtful & (scores > 0))
        fresh = index.scores(np.column_stack([records, calls[records, kinds]]))
        scores[records, kinds] = fresh
        reached = fresh >= self.threshold
        self.regroup(records[(kinds == MADE) & ~reached].tolist())
        self._homeless += records[(kinds == MISSED) & reached].tolist()
        self._rehouse()

    def unite(self, first: int, second: int) -> None:
        """Put two confirmed records in one entity, with as many of their mates as may follow."""
        ours, theirs = self.index.entity.item(first), self.index.entity.item(second)
        if self.rivals(self.members[ours], self.members[theirs]):
            self.regroup([first, second])
        else:
            self._merge(ours, theirs)

    def regroup(self, records: Iterable[int]) -> None:
        """Take the entities of these records apart, and decide all their links again."""
        entities = {self.index.entity.item(record) for record in records}
        loose = sorted(record for entity in entities for record in self.members[entity])
        for entity in entities:
            for record in self.members[entity][:0:-1]:
                self._put_out(record)
        for record in loose:
            self.index.call_scores[record] = 0
            for other in self.confirmed.get(record, ()):
                self._merge(self.index.entity.item(record), self.index.entity.item(other))
        self._homeless += loose
        self._rehouse()

    def drop(self, record: int) -> list[int]:
        """Forget a record, and return the rest of its entity."""
        entity = self.index.entity.item(record)
        rest = self.members[entity]
        rest.remove(record)
        if not rest:
            del self.members[entity]
        # What a user said of the others by way of this record still holds.
        twins = sorted(self.confirmed.get(record, ()))
        for twin in twins[1:]:
            self.confirmed.join(twins[0], twin)
        for stranger in self.denied.get(record, ()) if twins else ():
            self.denied.join(twins[0], stranger)
        for pairs in (self.confirmed, self.denied):
            for other in list(pairs.get(record, ())):
                pairs.part(record, other)
        return rest

    def finish(self, refs: dict[int, str]) -> tuple[tuple[int, ...], tuple[int, ...], tuple[Move, ...]]:
        """Name the new entities, and report the merged entities, displaced records and moves."""
        entities, moves = self.index.entity, []
        for record, old in sorted(self._was.items()):
            new = entities.item(record)
            if new < GONE:
                group = self.members[self.next_entity] = self.members.pop(new)
                new, self.next_entity = self.next_entity, self.next_entity + 1
                for member in group:
                    entities[member] = new
            if old > GONE and old != new:
                moves.append(Move(record, old, new, refs.get(record)))
        losers = set(self._displaced)
        self._was, self._displaced = {}, []
        if not moves:
            return (), (), ()
        merged = sorted({move.old for move in moves if move.old not in self.members})
        return tuple(merged), tuple(move.record for move in moves if move.record in losers), tuple(moves)

    def rivals(self, first: list[int], second: list[int]) -> list[tuple[int, int]]:
        """The pairs, one record from each sorted group, that may not share an entity."""
        if len(first) > len(second):  # only the shorter group is read in full, unless it has sources
            return [(one, other) for other, one in self.rivals(second, first)]
        source = self.index.source.item
        holders = {source(record): record for record in first}
        holders.pop(NO_SOURCE, None)
        pairs = (
            [(holders[source(other)], other) for other in second if source(other) in holders]
            if holders
            else []
        )
        for one in first if self.denied else ():
            pairs += [(one, other) for other in sorted(self.denied.get(one, ())) if _holds(second, other)]
        return pairs

    def state(self) -> archive.State:
        return {
            "threshold": self.threshold,
            "next_entity": self.next_entity,
            "confirmed": self.confirmed.listed(),
            "denied": self.denied.listed(),
        }

    @classmethod
    def from_state(cls, state: archive.State, index: RecordIndex) -> "Grouping":
        grouping = cls(index, float(state["threshold"]))
        grouping.next_entity = int(state["next_entity"])
        entities = index.entity[: index.size].tolist()
        for record, entity in enumerate(entities):
            if entity != GONE:
                grouping.members.setdefault(entity, []).append(record)
        if not (0 < grouping.threshold <= 1 and max(entities, default=GONE) < grouping.next_entity < 2**31):
            raise ValueError("the threshold or the next entity is out of range")
        for pairs, name in ((grouping.confirmed, "confirmed"), (grouping.denied, "denied")):
            for first, second in state[name]:
                if min(first, second, entities[first], entities[second]) < 0:
                    raise ValueError(f"a {name} record is not there")
                pairs.join(first, second)
        return grouping

    def _rehouse(self) -> None:
        while self._homeless:
            record = self._homeless.popleft()
            self._link(record, self.index.search_for(record, outside=self.index.entity.item(record)))

    def _link(self, record: int, candidates: list[Candidate]) -> None:
        index, tried = self.index, set()
        index.call_scores[record, MISSED] = 0
        for other, _, score, _ in candidates:
            if score < self.threshold:
                index.calls[record, MISSED], index.call_scores[record, MISSED] = other, score
                return
            ours, theirs = index.entity.item(record), index.entity.item(other)
            if ours != theirs and theirs not in tried:
                tried.add(theirs)
                weakest = index.call_scores.item(record, MADE) or math.inf
                if self._join(record, other, score) and score < weakest:
                    index.calls[record, MADE], index.call_scores[record, MADE] = other, score

    def _join(self, record: int, other: int, score: float) -> bool:
        """Put two records in one entity if that is allowed, displacing any weaker rival of either."""
        entity = self.index.entity.item
        ours, theirs = self.members[entity(record)], self.members[entity(other)]
        losers: list[int] = []
        for mine, yours in self.rivals(ours, theirs):
            if (mine == record) == (yours == other):
                return False
            loser = yours if mine == record else mine
            if loser not in losers:
                if self._hold(loser) >= score:
                    return False
                losers.append(loser)
        if losers:
            ours, theirs = ([member for member in group if member not in losers] for group in (ours, theirs))
        is_copy = score >= _COPY and min(len(ours), len(theirs)) == 1
        if len(ours) + len(theirs) > 2 and not is_copy:
            pairs = list(product(ours[:_WITNESSES], theirs[:_WITNESSES]))
            if self.index.scores(pairs).sum() < _SUPPORT * self.threshold * len(pairs):
                return False
        for loser in losers:
            self._put_out(loser)
            self.index.call_scores[loser] = 0
        self._displaced += losers
        self._homeless += losers
        self._merge(entity(record), entity(other))
        return True

    def _hold(self, record: int) -> float:
        """The score that a rival must beat. Nobody is displaced twice in one call, so that calls end."""
        if record in self.confirmed or record in self._displaced:
            return math.inf
        mates = self.members[self.index.entity.item(record)]
        return (
            float(self.index.scores([(record, mate) for mate in mates[:_MOST_MATES] if mate != record]).max())
            + 1e-6
        )

    def _put_out(self, record: int) -> None:
        entity = self.index.entity.item(record)
        rest = self.members.pop(entity)
        rest.pop() if rest[-1] == record else rest.remove(record)
        # A stand-in is named after one of its records, so it cannot stay behind when that one leaves.
        stays = unnamed(rest[0]) if entity == unnamed(record) else entity
        self.members[stays] = rest
        if stays != entity:
            self.index.entity[rest] = stays
        self._was.setdefault(record, entity)
        self.index.entity[record] = unnamed(record)
        self.members[unnamed(record)] = [record]

    def _merge(self, first: int, second: int) -> None:
        """The older entity takes in the other."""
        if first == second:
            return
        kept, ended = sorted((first, second), key=self._seniority)
        group = self.members[kept]
        for record in self.members.pop(ended):
            self._was.setdefault(record, ended)
            self.index.entity[record] = kept
            bisect.insort(group, record)

    def _seniority(self, entity: int) -> tuple[bool, int]:
        """Named entities come first, by age. Of stand-ins the larger does, so that fewer records move."""
        return (True, -len(self.members[entity])) if entity < GONE else (False, entity)


def _holds(group: list[int], record: int) -> bool:
    return group[bisect.bisect_right(group, record) - 1] == record
