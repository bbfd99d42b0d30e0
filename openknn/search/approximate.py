"""Approximate search: sign codes choose candidates, which are measured; exact audits set the effort."""

import math

import numpy as np

from openknn import archive
from openknn.jit import helper
from openknn.search import audits
from openknn.search import shortlist as shortlists
from openknn.search.anchors import Anchors
from openknn.search.audits import MAX_K, Effort
from openknn.search.codes import CODECS, MEASURE
from openknn.search.flat import Flat
from openknn.search.lsh import SignScan
from openknn.search.neighbours import without_own
from openknn.search.plan import Plan, open_plan, run, run_inner
from openknn.search.shortlist import open_shortlist
from openknn.search.signs import SIGNS
from openknn.search.table import Table

_USUAL_K = 10  # the k by which real queries are judged
_BATCH = 8  # audits that share one exact scan
_FEWEST, _MOST = 128, 1024  # audits in a sample: below the first, search is exact
_SITTING = 16  # a stored point's company: so many ids on either side of its own
_SWAPS = 4  # changes that count as one, where they swap points for their like
_MOST_PROBES, _MOST_DEPTH = 1024, 1536  # what an audit can see


class Approximate:
    """The flat index, and beside it a filter that is used whenever audits show it good enough and quicker.

    Stored points are audited as the store changes. Real queries are audited too if they are shown to
    `watch`, and take over when they prove harder than the stored points.

    A stored point is audited twice: with its company, the points that were added along with it, and apart
    from them. Frames of one video make it easier than a later query. Words of one sentence, which are close
    but lie in different cells, make it harder. Only real queries can tell which audit is the right one.
    """

    def __init__(
        self, flat: Flat, table: Table, kind: str, recall: float, state: archive.State | None
    ) -> None:
        self.flat, self._table, self._recall, self.name = flat, table, recall, kind
        self.filter = (SignScan if kind == "lsh" else Anchors)(table, state and state["filter"])
        self._plans: dict[int, Plan] = {}
        self._least: dict[int, list[Effort | None]] = {}  # by k, for `_stored` and `_apart`
        self._stored = self._apart = self._asked = audits.no_needs()  # samples, oldest first
        self._waiting = np.empty((0, table.width), np.float32)  # queries for the next audit
        self._unweighed = self._weigh_at = 0  # changes that `_changes` does not count yet, and their limit
        self._changes = self._audits = self._queries_to_skip = 0
        self._query_gap = 1
        self._shape = [1, 1]  # points and cells at the last audit
        if state is not None:
            self._restore(state)

    def plan(self, k: int, exact: bool = False) -> Plan:
        if exact or k > MAX_K:
            return self.flat.plan()
        plan = self._plans.get(k)
        if plan is None:
            effort = self._effort(k)
            plan = self._plans.setdefault(k, self._plan_for(effort) if effort else self.flat.plan())
        return plan

    def measured_recall(self, k: int) -> tuple[float, int]:
        """The recall of audited queries at the effort now in use, and how many they are."""
        samples = [self._asked] if len(self._asked) >= _FEWEST else [self._stored, self._apart]
        effort = self._effort(k) if k <= MAX_K else None
        recalls = [audits.recall_at(sample, k, effort)[0] if effort else 1.0 for sample in samples]
        return max(recalls) if self._is_watched else min(recalls), len(samples[0])

    def added(self, slot: int) -> None:
        self.flat.added(slot)
        self.filter.added(slot)
        self._count_changes(1)

    def added_many(self, start: int) -> None:
        self.flat.added_many(start)
        self.filter.added_many(start)
        self._plans = {}  # the filter may have started afresh
        self._count_changes(self._table.size - start)

    def removed(self, slot: int) -> None:
        self.flat.removed(slot)
        self.filter.removed(slot)
        self._count_changes(1)

    def fit(self) -> None:
        self.flat.fit()
        self.filter.fit()

    def let_pass(self, count: int) -> bool:
        """Count so many queries, unless one of them is due to be watched. Threads may do so side by side."""
        if (left := self._queries_to_skip - count) >= 0:
            self._queries_to_skip = left
        return left >= 0

    def watch(self, queries: np.ndarray) -> None:
        """Audit some real queries: all of the first ones, then one in hundreds or thousands."""
        place = self._queries_to_skip if len(self._stored) >= _FEWEST else len(queries)
        while place < len(queries):
            self._waiting = np.concatenate([self._waiting, queries[place : place + 1]])
            if len(self._waiting) >= _BATCH:
                self._audit_queries()
            place += self._query_gap
        self._queries_to_skip = place - len(queries)

    def state(self) -> archive.State:
        if len(self._waiting):  # a query may be a point that has been removed since, so none is saved
            self._audit_queries()
        return {
            "filter": self.filter.state(),
            "stored": self._stored,
            "apart": self._apart,
            "asked": self._asked,
            "counters": [self._changes, self._audits, self._queries_to_skip, self._query_gap],
            "weighing": [self._unweighed, self._weigh_at],
            "shape": self._shape,
        }

    def _restore(self, state: archive.State) -> None:
        self._stored = archive.checked(state["stored"], "f4", None, MAX_K, len(Effort._fields))
        self._apart = archive.checked(state.get("apart", self._stored), "f4", *self._stored.shape)
        self._asked = archive.checked(state["asked"], "f4", None, MAX_K, len(Effort._fields))
        self._changes, self._audits, self._queries_to_skip, self._query_gap = map(int, state["counters"])
        self._unweighed, self._weigh_at = map(int, state.get("weighing", [0, 0]))
        size, cells = state["shape"]
        self._shape = [int(size), int(cells)]
        are_sound = all(
            np.all(part >= 0) for part in (self._stored, self._apart, self._asked, self._queries_to_skip)
        )
        if not are_sound or min(self._query_gap, *self._shape) < 1 or self._table.size <= MAX_K:
            raise ValueError("its audits hold impossible values")

    @property
    def _is_watched(self) -> bool:
        return len(self._asked) > 0 or self._query_gap > 1

    def _least_efforts(self, k: int) -> list[Effort | None]:
        if k not in self._least:
            self._least[k] = [
                audits.least_effort(each, k, self._recall) for each in (self._stored, self._apart)
            ]
        return self._least[k]

    def _usual_effort(self, k: int) -> Effort | None:
        """What stored points need: by the easier audit if real queries check on it, or else by both."""
        efforts = self._least_efforts(k)
        if self._is_watched:
            return min(filter(None, efforts), key=self._words_read, default=None)
        return audits.covering(*efforts)

    def _effort(self, k: int) -> Effort | None:
        """None stands for exact search."""
        if len(self._stored) < _FEWEST:
            return None
        effort = self._usual_effort(k)
        if effort and audits.falls_short(self._asked, k, effort, self._recall):
            effort = audits.covering(effort, audits.least_effort(self._asked, k, self._recall))
        words_in_all = self._shape[0] * CODECS["euclidean"].words(self._table.width)
        return effort if effort and self._words_read(effort) < words_in_all else None

    def _words_read(self, effort: Effort) -> float:
        """The most that a search reads. A word fetched from afar counts double."""
        (size, cells), width = self._shape, self._table.width
        scanned = size * min(effort.probes / cells, 1) * SIGNS.words(width)
        fetched = (effort.probes + effort.depth) * (width + 64)
        return cells * CODECS["euclidean"].words(width) + scanned + 2 * fetched

    def _plan_for(self, effort: Effort) -> Plan:
        return Plan(
            _scan,
            grain=16,
            inner=self.filter.candidates(int(min(effort.probes, _MOST_PROBES)) + 1, effort.reach),
            inner_k=int(min(effort.depth, _MOST_DEPTH)),
            fallback=self.flat.plan(),
            table=self._table.address,
            measure=MEASURE.address(SIGNS.measure),
            tile=16,
        )

    def _count_changes(self, count: int) -> None:
        self._unweighed += count
        if self._unweighed < self._weigh_at:
            return
        # Audits would be most of the cost of a change, and they age slowly while the data stays alike.
        count, self._unweighed = self._unweighed, 0
        if len(self._stored) >= self._sample_size():
            count = math.ceil(min(count, max(count / _SWAPS, self.filter.take_shift())))
        self.audit_changes(count)
        self._weigh_at = _BATCH * self._changes_per_audit()

    def _sample_size(self) -> int:
        return min(max(self._table.size // 16, 2 * _FEWEST), _MOST)

    def _changes_per_audit(self) -> int:
        """The sample is renewed in the time that half as many changes are counted as there are points."""
        return 4 if len(self._stored) < _FEWEST else max(self._table.size // (2 * self._sample_size()), 8)

    def audit_changes(self, count: int) -> None:
        """Audit as many stored points as are due after `count` more changes."""
        self._changes += count
        size, due = self._table.size, min(self._changes // self._changes_per_audit(), self._sample_size())
        if due < _BATCH:
            return
        self._changes, self._audits, self._plans = 0, self._audits + 1, {}
        self.filter.take_shift()  # these audits see all changes so far
        self._shape = [size, len(self.filter)]
        if size <= 2 * MAX_K:
            self._asked = audits.no_needs()
            self._keep(audits.no_needs(), audits.no_needs(), 0)
            return
        random = np.random.default_rng(self._audits)
        needs, needs_apart = self._audit_stored(random.integers(size, size=due))
        stored, apart = np.concatenate([self._stored, needs]), np.concatenate([self._apart, needs_apart])
        self._keep(stored, apart, self._sample_size())
        usual = self._least_efforts(_USUAL_K)[0]
        if usual and audits.falls_short(self._stored[-_FEWEST // 2 :], _USUAL_K, usual, self._recall):
            self._keep(self._stored, self._apart, 2 * _FEWEST)  # the rest tell of easier times
        self._asked = self._asked[random.binomial(len(self._asked), due / (2 * self._sample_size())) :]

    def _keep(self, stored: np.ndarray, apart: np.ndarray, count: int) -> None:
        self._stored, self._apart = stored[-count:], apart[-count:]
        self._least = {}

    def _audit_queries(self) -> None:
        queries, self._waiting = self._waiting, self._waiting[:0]
        needs, _ = self._needs(queries, self.flat.plan().search_many(queries, MAX_K)[0], _MOST_DEPTH)
        effort = self._effort(_USUAL_K)
        have_changed = effort and audits.falls_short(needs, _USUAL_K, effort, self._recall)
        self._asked = np.concatenate([self._asked[: 0 if have_changed else None], needs])[-_MOST:]
        self._plans = {}
        self._query_gap = 1 if self._needs_more_queries() else max(256, math.isqrt(self._table.size))

    def _needs_more_queries(self) -> bool:
        """Audit every query at first, and for as long as the sample leaves their recall in doubt."""
        usual = self._usual_effort(_USUAL_K)
        if usual is None or len(self._asked) == _MOST:
            return False
        if audits.falls_short(self._asked, _USUAL_K, usual, self._recall):  # they set the effort now
            return len(self._asked) < 2 * _FEWEST
        return (
            len(self._asked) < 4 * _BATCH or audits.recall_at(self._asked, _USUAL_K, usual)[0] < self._recall
        )

    def _audit_stored(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The needs of stored points, with their company and apart from it."""
        queries, ids = self._table.points_in(slots), self._table.ids.array

        def apart(found: np.ndarray) -> np.ndarray:
            is_company = np.abs(ids[found] - ids[slots, None]) <= _SITTING
            return np.take_along_axis(found, np.argsort(is_company, axis=1, kind="stable"), axis=1)

        nearest = self.flat.plan().search_many(queries, MAX_K + 2 * _SITTING + 1)[0]
        truth, truth_apart = without_own(slots, nearest)[0][:, :MAX_K], apart(nearest)[:, :MAX_K].copy()
        both, ranked = self._needs(queries, np.hstack([truth, truth_apart]), self._depth_to_rank(len(slots)))
        needs, needs_apart = np.split(both, 2, axis=1)
        audits.find_ranks(truth_apart, apart(ranked), needs_apart[:, :, -1])
        return needs, needs_apart

    def _depth_to_rank(self, count: int) -> int:
        """Ranking is dear, so a few more audits go only twice as deep as nearly all of the latest needed."""
        latest = np.concatenate([sample[-4 * _BATCH :, :, -1] for sample in (self._stored, self._apart)])
        if count > len(latest):
            return _MOST_DEPTH
        return int(min(2 * audits.generous(latest.clip(MAX_K, _MOST_DEPTH), self._recall), _MOST_DEPTH))

    def _needs(self, queries: np.ndarray, truth: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
        """What each query needs to find each slot in its row of `truth`, and its candidates in order."""
        probes, reaches = self.filter.needs(queries, truth, _MOST_PROBES)
        # Rank the codes with more effort than a search will take. A point beyond even that has no rank.
        most, reach = (audits.generous(need, self._recall) for need in (probes, reaches))
        ranked = self.filter.candidates(max(int(most), 1), reach).search_many(queries, depth)[0]
        depths = np.where((probes <= most) & (reaches <= reach), np.inf, 0)
        needs = np.stack([probes, reaches, depths], axis=2).astype(np.float32)
        audits.find_ranks(truth, ranked, needs[:, :, -1])
        return needs, ranked


@helper
def _scan(address: int, lists: int, list_bytes: int, n_queries: int, memory: int) -> None:
    """Measure the best candidates of the inner plan. If it has too few, search exactly."""
    plan = open_plan(address)
    candidate_bytes = run_inner(plan, lists, list_bytes, n_queries, memory)
    for i in range(n_queries):
        shortlist, candidates = (
            open_shortlist(lists + i * list_bytes),
            open_shortlist(memory + i * candidate_bytes),
        )
        shortlists.settle(candidates)
        if candidates.count < shortlist.k:
            run(plan.fallback, lists + i * list_bytes, list_bytes, 1, memory + n_queries * candidate_bytes)
            continue
        for j in range(candidates.count):
            candidates.lower[j], candidates.upper[j] = 0, 1  # no longer taken as known
        shortlists.measure(candidates, np.float32(1))
        shortlists.sift_known(shortlist, candidates.lower, candidates.count, candidates.slots)
