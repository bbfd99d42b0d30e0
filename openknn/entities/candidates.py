"""Kernels that find the few records worth comparing with a text, by the votes of its rarest keys."""

import numpy as np

from openknn.entities.evidence import AGREES
from openknn.entities.grams import cut_grams, cut_keys, find, new_table
from openknn.entities.overlap import WHOLE
from openknn.entities.postings import ENTITIES, LENGTH, NEWEST, NO_SOURCE, Tables, query_of, score
from openknn.jit import helper, kernel

CANDIDATES = 8  # records compared in full

# A search reads this many entries, from its rarest keys on, so its cost does not grow with the index.
_READS = 256
_READS_A_KEY = 64
_RANKS = 128  # of lists, by the log of their length over their weight
_SHORT_FIELD = 24  # keys
_CANDIDATES_AN_ENTITY = 3
_WORTH_A_LOOK = 0.4  # beyond the first two entities, a candidate needs this share of the leader's votes


@helper(allocates=True)
def _key_weights(tables: Tables, keys: int, ends: np.ndarray) -> np.ndarray:
    """The weight of each key's field, the greatest being 1. The keys of a long field share its weight."""
    weights = np.ones(keys)
    start, greatest = 0, 0.0
    for field in range(min(len(ends), len(tables.weights))):
        weight = tables.weights[field, AGREES] / max(ends[field] - start, _SHORT_FIELD)
        for place in range(start, ends[field]):
            weights[place], greatest = weight, max(greatest, weight)
        start = ends[field]
    for place in range(start):
        weights[place] /= greatest
    return weights


@helper(allocates=True)
def _best_lists(tables: Tables, text: np.ndarray) -> np.ndarray:
    """Rows of (votes, newest entry) for the lists that fit the reading budget, shortest for their weight."""
    keys, ends = cut_keys(text, tables.ids)
    weights = _key_weights(tables, len(keys), ends)
    lists = tables.lists
    rows, ranks = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    reads = np.zeros(_RANKS, np.int64)
    for place in range(len(keys)):
        rows[place] = find(lists, keys[place])
    for place in range(len(keys)):
        length = lists[rows[place], LENGTH]
        ranks[place] = _RANKS
        if length:
            ranks[place] = min(int(4 * np.log(np.float32(length / weights[place]) + 1)), _RANKS - 1)
            reads[ranks[place]] += min(length, _READS_A_KEY)
    last, left = 0, _READS
    while last < _RANKS - 1 and reads[last] < left:
        last, left = last + 1, left - reads[last]
    found = np.empty((len(keys), 2), np.int32)
    kept = 0
    for place in range(len(keys)):
        if ranks[place] < last or (ranks[place] == last and left > 0):
            length = lists[rows[place], LENGTH]
            left -= min(length, _READS_A_KEY) * (ranks[place] == last)
            rarity = np.log(np.float32(2 + tables.totals[ENTITIES] / (WHOLE * length)))
            found[kept, 0] = 1 + int(256 * weights[place] * rarity)
            found[kept, 1] = lists[rows[place], NEWEST]
            kept += 1
    return found[:kept]


@helper(allocates=True)
def _vote(tables: Tables, text: np.ndarray) -> np.ndarray:
    """Rows of (record, votes) for the records that share rare keys. A rarer key gives more votes."""
    open_lists = _best_lists(tables, text)
    ballots = np.empty((_READS + _READS_A_KEY, 2), np.int32)
    rows = new_table(len(ballots) // 2)
    voted, unfinished = 0, len(open_lists)
    # Lists are read in turns, so that their waits for memory overlap.
    for _ in range(_READS_A_KEY):
        reading, unfinished = unfinished, 0
        for place in range(reading):
            votes, entry = open_lists[place, 0], open_lists[place, 1]
            record, following = tables.entries[entry, 0], tables.entries[entry, 1]
            open_lists[unfinished, 0], open_lists[unfinished, 1] = votes, following
            unfinished += following != 0
            row = find(rows, record + 1)
            if rows[row, 0] == 0:
                rows[row, 0], rows[row, 1] = record + 1, voted
                ballots[voted, 0], ballots[voted, 1] = record, 0
                voted += 1
            ballots[rows[row, 1], 1] += votes
    return ballots[:voted]


@kernel
def search(tables: Tables, text: np.ndarray, source: int, entity: int, before: int, found: np.ndarray) -> int:
    """Fill `found` with rows of (record, entity, score, novelty), best first, and return their number.

    Only records older than `before` count, and none of this `source` or this `entity`.
    """
    ballots = _vote(tables, text)
    query = query_of(tables, cut_grams(text))
    size = entities = enough = 0
    while size < len(found):
        most = np.int64(0)  # the greatest number of votes, above the place of its ballot
        for place in range(len(ballots)):
            most = max(most, np.int64(ballots[place, 1]) << 16 | place)
        if most >> 16 <= (enough if entities > 1 else 0):
            break
        record = np.int64(ballots[most & 0xFFFF, 0])
        ballots[most & 0xFFFF, 1] = 0
        other = tables.records[record]
        if record >= before or other.entity == entity or (source != NO_SOURCE and other.source == source):
            continue
        mates = 0
        for place in range(size):
            mates += found[place, 1] == other.entity
        if mates < _CANDIDATES_AN_ENTITY:
            _insert(found, size, record, other.entity, score(tables, query, record))
            size, entities = size + 1, entities + (mates == 0)
            enough = max(enough, int(_WORTH_A_LOOK * (most >> 16)))
    return size


@helper(inline=True)
def _insert(found: np.ndarray, place: int, record: int, entity: int, scored: tuple[float, int]) -> None:
    while place and found[place - 1, 2] < scored[0]:
        for column in range(4):
            found[place, column] = found[place - 1, column]
        place -= 1
    found[place, 0], found[place, 1] = record, entity
    found[place, 2], found[place, 3] = scored
