"""When and how a resolver learns from a sample of its records, and revisits what that overturns."""

import math

import numpy as np

from openknn import archive
from openknn.entities.evidence import DIFFERS
from openknn.entities.grouping import Grouping
from openknn.entities.index import RecordIndex
from openknn.entities.overlap import WHOLE
from openknn.entities.postings import GONE, NO_SOURCE
from openknn.entities.threshold import LOWEST_THRESHOLD, find_crossing, find_gap

_FIRST_REVIEW = 8
_EARLY_GROWTH, _GROWTH = 1.5, 1.25  # between reviews, which cost as much as adding while all are sampled
_SAMPLE, _SHAPE_SAMPLE = 640, 128
_SURE = 0.7
_RESCORED = 1024  # word weights still move while there are few records, so the newest are scored afresh
_SETTLED = 4096  # records, from which they move no more
_DRIFT = 0.05  # once this share of the weight has moved to other fields, all records are scored afresh


class Calibration:
    """Counts the records that were compared, and holds a review each time they have grown enough."""

    def __init__(self) -> None:
        self._compared = 0  # records that found any candidate; a first source on its own teaches nothing
        self._next_review = _FIRST_REVIEW
        self._shares = np.zeros(0)  # of the fields in the weight, when all records were last scored

    def count(self) -> None:
        self._compared += 1

    def review_if_due(self, index: RecordIndex, grouping: Grouping, threshold: float | None) -> None:
        """Learn the fields afresh, and the threshold unless it is given."""
        if self._compared < self._next_review or not grouping.members:
            return
        self._next_review = math.ceil(
            self._compared * (_EARLY_GROWTH if self._compared < _SAMPLE else _GROWTH)
        )
        live = np.flatnonzero(index.entity[: index.size] != GONE)
        sample = _evenly(live, max(_SAMPLE, len(live) // 128))
        _learn_fields(index, grouping, sample, len(live))
        weights = index.tables.weights[:, DIFFERS]
        shares = weights / weights.sum()
        former = np.pad(self._shares, (0, len(shares) - len(self._shares)))
        if np.maximum(shares - former, 0).sum() > _DRIFT:
            self._shares, afresh = shares, live
        else:
            afresh = live[-_RESCORED:] if len(live) < _SETTLED else live[-1:]
        index.recount(afresh)
        grouping.threshold = threshold or _learn_threshold(index, grouping, sample)
        grouping.revisit(afresh.item(0))

    def state(self) -> archive.State:
        return {"compared": self._compared, "next_review": self._next_review, "shares": self._shares.copy()}

    @classmethod
    def from_state(cls, state: archive.State, fields: int) -> "Calibration":
        calibration = cls()
        calibration._compared, calibration._next_review = int(state["compared"]), int(state["next_review"])
        calibration._shares = archive.checked(state["shares"], "f8", None).copy()
        if len(calibration._shares) > fields:
            raise ValueError("there are more weights than fields")
        return calibration


def _evenly(records: np.ndarray, most: int) -> np.ndarray:
    return records[np.linspace(0, len(records) - 1, min(len(records), most)).astype(int)]


def _mates(grouping: Grouping, records: list[int]) -> list[tuple[int, int]]:
    """Each record that has mates, with any one of them. The nearest would agree on more than is usual."""
    pairs = []
    for record in records:
        group = grouping.members[grouping.index.entity.item(record)]
        if len(group) > 1:
            mate = group[record * 7919 % (len(group) - 1)]
            pairs.append((record, group[-1] if mate == record else mate))
    return pairs


def _learn_fields(index: RecordIndex, grouping: Grouping, sample: np.ndarray, size: int) -> None:
    few = _evenly(sample, _SHAPE_SAMPLE)
    rarities = index.compare_fields(np.column_stack([few, few])).rarity
    fields = index.fields.shaped_by([index.values(record) for record in few.tolist()], rarities)
    pairs = _mates(grouping, sample.tolist())
    # A pair may come twice, and no one entity must decide.
    votes = [0.5 / math.sqrt(len(grouping.members[index.entity.item(record)]) - 1) for record, _ in pairs]
    seen = index.compare_fields(pairs)
    index.weigh(fields.taught_by(seen.agreement, seen.surprisal, np.array(votes), size))


def _learn_threshold(index: RecordIndex, grouping: Grouping, sample: np.ndarray) -> float:
    sources = index.source[sample]
    if 2 * np.count_nonzero(sources != NO_SOURCE) > len(sample):
        return find_crossing(*_survey_sources(index, grouping, sample.tolist()), sources)
    return find_gap(*_survey(index, sample.tolist()))


def _survey(index: RecordIndex, sample: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each record's score for its best older match, and for the best that may be of another entity.

    If even its best match clashes with it, the next may be, though all three are linked for now.
    """
    best, runners_up = [], []
    for record in sample:
        if candidates := index.search_for(record, before=record):
            _, entity, score, novelty = candidates[0]
            best.append(score)
            likely = (entity, index.entity.item(record))
            runners_up += [
                score
                for _, theirs, score, also in candidates[1:]
                if theirs not in likely or novelty == also == WHOLE
            ][:1]
    return np.array(best), np.array(runners_up)


def _survey_sources(
    index: RecordIndex, grouping: Grouping, sample: list[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each record's best link, its score, whether it is mutual, and the sources at its ends."""
    source_of = index.source.item
    # A strong link that stands is far from the threshold, and not worth a search.
    pairs = _mates(grouping, sample)
    links = [
        (*pair, score)
        for pair, score in zip(pairs, index.scores(pairs).tolist(), strict=True)
        if score > _SURE
    ]
    sure = {record for record, _, _ in links}
    for record in sample:
        if record not in sure:
            links += [(record, other, score) for other, _, score, _ in index.search_for(record)[:1]]
    is_mutual = np.array([_is_mutual(index, *link) for link in links], bool)
    ends = np.array([(source_of(record), source_of(other)) for record, other, _ in links], int)
    return np.array([score for _, _, score in links]), is_mutual, ends.reshape(-1, 2)


def _is_mutual(index: RecordIndex, record: int, other: int, score: float) -> bool:
    """Whether `other` would take the record: it has no better match in the record's source."""
    if index.entity.item(record) == index.entity.item(other):  # a better one would have displaced the record
        return True
    if score < LOWEST_THRESHOLD:
        return False
    rivals = [rival for rival, _, better, _ in index.search_for(other) if better > score + 1e-6]
    return index.source.item(record) not in map(index.source.item, rivals)
