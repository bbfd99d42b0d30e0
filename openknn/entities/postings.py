"""Kernels of the inverted index, which lists the records that have each key, newest first."""

from typing import NamedTuple

import numpy as np

from openknn.entities.grams import cut_grams, cut_keys, find, new_table, tabulate
from openknn.entities.likeness import likeness, prepare
from openknn.jit import helper, kernel

GONE = -1  # the entity of a deleted record
NO_SOURCE = -1
NOBODY = -1
CANDIDATES = 8  # records compared in full

# A search reads this many entries, from its rarest keys on, so its cost does not grow with the index.
_READS = 256
_READS_A_KEY = 64
_CANDIDATES_AN_ENTITY = 3
_WORTH_A_LOOK = 0.4  # beyond the first two entities, a candidate needs this share of the leader's votes

RECORD = np.dtype(
    [
        ("text", "i8"),  # where its text starts; the next record's start is its end
        ("grams", "i8"),
        ("entity", "i4"),
        ("source", "i4"),
        ("parent", "i4"),  # the record that it resembled on arrival, whose grams it does not count again
        # Its two closest calls, to look at again when the threshold moves: the weakest link that it made,
        # and the strongest that it did not.
        ("calls", "i4", 2),
        ("call_scores", "f4", 2),
    ],
    align=True,
)
KEY, LENGTH, NEWEST = range(3)  # columns of `lists`
ENTRIES, LISTS, FOUNDERS = range(3)  # items of `totals`


class Tables(NamedTuple):
    records: np.ndarray
    text: np.ndarray
    grams: np.ndarray
    counts: np.ndarray  # for each gram, about how many entities have it
    lists: np.ndarray  # a hash table with a row for each key
    entries: np.ndarray  # rows of (record, the list's next entry); entry 0 ends a list
    totals: np.ndarray
    trust: np.ndarray  # for each field, how far matching records agree on it
    ids: np.ndarray  # for each field, whether it looks like an id


@helper(inline=True, allocates=True)
def text_of(tables: Tables, record: int) -> np.ndarray:
    return tables.text[tables.records[record].text : tables.records[record + 1].text]


@helper(inline=True, allocates=True)
def grams_of(tables: Tables, record: int) -> np.ndarray:
    return tables.grams[tables.records[record].grams : tables.records[record + 1].grams]


@helper(allocates=True)
def query_of(tables: Tables, grams: np.ndarray) -> tuple:
    return prepare(grams, tables.counts, tables.totals[FOUNDERS], len(tables.trust))


@helper
def score(tables: Tables, query: tuple, record: int) -> float:
    grams = tables.grams[tables.records[record].grams : tables.records[record + 1].grams]
    return likeness(query, grams, tables.counts, tables.totals[FOUNDERS], tables.trust)


@kernel
def count(tables: Tables, record: int, step: int) -> None:
    """Add `step` to the count of each gram that a record has and its parent lacks.

    Were copies counted, the words of an entity with many records would come to look common.
    """
    parent = tables.records[record].parent
    grams = grams_of(tables, record)
    inherited = tabulate(grams[:0] if parent == NOBODY else grams_of(tables, parent))
    counted = new_table(len(grams))
    for gram in grams:
        row = find(counted, gram >> 8)
        if counted[row, 0] == 0 and inherited[find(inherited, gram >> 8), 0] == 0:
            tables.counts[gram >> 8] += step
        counted[row, 0] = gram >> 8
    if parent == NOBODY:
        tables.totals[FOUNDERS] += step


@kernel
def post(tables: Tables, record: int) -> None:
    """Index a record whose text and parent are in place."""
    text = text_of(tables, record)
    grams, keys = cut_grams(text), cut_keys(text, tables.ids)
    start = tables.records[record].grams
    for place in range(len(grams)):
        tables.grams[start + place] = grams[place]
    tables.records[record + 1].grams = start + len(grams)
    if tables.records[record].entity != GONE:
        count(tables, record, np.int64(1))
    lists, totals = tables.lists, tables.totals
    for key in keys:
        row = find(lists, key)
        totals[LISTS] += lists[row, KEY] == 0
        totals[ENTRIES] += 1
        tables.entries[totals[ENTRIES], 0] = record
        tables.entries[totals[ENTRIES], 1] = lists[row, NEWEST]
        lists[row, KEY], lists[row, NEWEST] = key, totals[ENTRIES]
        lists[row, LENGTH] += 1


@kernel
def unpost(tables: Tables, record: int) -> None:
    """Take a record off its lists."""
    lists, entries = tables.lists, tables.entries
    for key in cut_keys(text_of(tables, record), tables.ids):
        row = find(lists, key)
        lists[row, LENGTH] -= 1
        newer, entry = 0, lists[row, NEWEST]
        while entries[entry, 0] != record:
            newer, entry = entry, entries[entry, 1]
        if newer:
            entries[newer, 1] = entries[entry, 1]
        else:
            lists[row, NEWEST] = entries[entry, 1]


@kernel(allocates=False)
def rehash(old: np.ndarray, new: np.ndarray) -> None:
    for row in range(len(old)):
        if old[row, KEY]:
            place = find(new, old[row, KEY])
            for column in range(3):
                new[place, column] = old[row, column]


@helper(allocates=True)
def _rarest_lists(lists: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Rows of (length, newest entry) for the shortest lists of `keys` that fit the reading budget."""
    found = np.empty((len(keys), 2), np.int32)
    reads = np.zeros(_READS_A_KEY + 32, np.int64)  # by rank: a short list's length, a long one's doublings
    ranks = np.empty(len(keys), np.int64)
    for place in range(len(keys)):
        row = find(lists, keys[place])
        length = found[place, 0] = lists[row, LENGTH]
        found[place, 1] = lists[row, NEWEST]
        rank = min(length, _READS_A_KEY)
        while length >= 2 * _READS_A_KEY:
            rank, length = rank + 1, length // 2
        ranks[place] = rank
        reads[rank] += min(rank, _READS_A_KEY)
    last, left = 0, _READS
    while last < len(reads) - 1 and reads[last] < left:
        last, left = last + 1, left - reads[last]
    kept = 0
    for place in range(len(keys)):
        if 0 < ranks[place] < last or (ranks[place] == last and left > 0):
            left -= min(last, _READS_A_KEY) * (ranks[place] == last)
            found[kept, 0], found[kept, 1] = found[place, 0], found[place, 1]
            kept += 1
    return found[:kept]


@helper(allocates=True)
def _vote(tables: Tables, keys: np.ndarray) -> np.ndarray:
    """Rows of (record, votes) for the records that share rare keys. A rarer key gives more votes."""
    open_lists = _rarest_lists(tables.lists, keys)
    for place in range(len(open_lists)):
        open_lists[place, 0] = 1 + int(16 * np.log(1 + tables.totals[FOUNDERS] / open_lists[place, 0]))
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
    """Fill `found` with rows of (record, entity, score), best first, and return their number.

    Only records older than `before` count, and none of this `source` or this `entity`.
    """
    ballots = _vote(tables, cut_keys(text, tables.ids))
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
def _insert(found: np.ndarray, place: int, record: int, entity: int, value: float) -> None:
    while place and found[place - 1, 2] < value:
        for column in range(3):
            found[place, column] = found[place - 1, column]
        place -= 1
    found[place, 0], found[place, 1], found[place, 2] = record, entity, value


@kernel
def compare(tables: Tables, pairs: np.ndarray, agreement: np.ndarray) -> np.ndarray:
    """The score of each pair of records. `agreement`, unless empty, gets that of each field, or NaN."""
    scores = np.empty(len(pairs))
    for place in range(len(pairs)):
        query = query_of(tables, grams_of(tables, pairs[place, 0]))
        scores[place] = score(tables, query, pairs[place, 1])
        sums = query[5]
        for field in range(len(sums) if len(agreement) else 0):
            agreement[place, field] = np.sqrt(
                sums[field, 1] / sums[field, 0] * sums[field, 3] / sums[field, 2]
            )
    return scores
