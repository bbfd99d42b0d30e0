"""Kernels of the inverted index, which lists the records that have each key, newest first."""

from typing import NamedTuple

import numpy as np

from openknn.entities import evidence
from openknn.entities.grams import JOINED, counter_of, cut_grams, cut_keys, find, tabulate
from openknn.entities.overlap import WHOLE, measure, prepare, weight_of
from openknn.jit import helper, kernel

GONE = -1  # the entity of a deleted record
NO_SOURCE = -1
NOBODY = -1

RECORD = np.dtype(
    [
        ("text", "i8"),  # where its text starts; the next record's start is its end
        ("grams", "i8"),
        ("entity", "i4"),
        ("source", "i4"),
        ("parent", "i4"),  # the older record that it most resembled on arrival
        ("novelty", "i4"),  # how far it is another entity than its parent, up to WHOLE
        # Its two closest calls, to look at again when the threshold moves: the weakest link that it made,
        # and the strongest that it did not.
        ("calls", "i4", 2),
        ("call_scores", "f4", 2),
    ],
    align=True,
)
KEY, LENGTH, NEWEST = range(3)  # columns of `lists`
ENTRIES, LISTS, ENTITIES = range(3)  # items of `totals`


class Tables(NamedTuple):
    records: np.ndarray
    text: np.ndarray
    grams: np.ndarray
    counts: np.ndarray  # for each gram of each field, about how many entities have it
    lists: np.ndarray  # a hash table with a row for each key
    entries: np.ndarray  # rows of (record, the list's next entry); entry 0 ends a list
    totals: np.ndarray
    weights: np.ndarray  # for each field, the columns that `evidence` names
    ids: np.ndarray  # for each field, whether it looks like an id


@helper(inline=True, allocates=True)
def text_of(tables: Tables, record: int) -> np.ndarray:
    return tables.text[tables.records[record].text : tables.records[record + 1].text]


@helper(inline=True, allocates=True)
def grams_of(tables: Tables, record: int) -> np.ndarray:
    return tables.grams[tables.records[record].grams : tables.records[record + 1].grams]


@helper(allocates=True)
def query_of(tables: Tables, grams: np.ndarray) -> tuple:
    return prepare(grams, tables.counts, tables.totals[ENTITIES], len(tables.weights))


@helper
def score(tables: Tables, query: tuple, record: int) -> tuple[float, int]:
    """The query's score for a record, and its novelty if that record were its parent."""
    grams = tables.grams[tables.records[record].grams : tables.records[record + 1].grams]
    measure(query, grams, tables.counts, tables.totals[ENTITIES])
    return evidence.weigh(query[5], tables.weights, tables.ids, weight_of(0, tables.totals[ENTITIES]))


@kernel
def count(tables: Tables, record: int, step: int) -> None:
    """Count a record's grams `step` more times. Those that its parent has count by its novelty.

    Were copies counted in full, the words of an entity with many records would come to look common.
    """
    parent, novelty = tables.records[record].parent, tables.records[record].novelty
    grams = grams_of(tables, record)
    inherited = tabulate(grams[:0] if novelty == WHOLE else grams_of(tables, parent))
    for gram in grams:
        if not gram & JOINED:
            is_inherited = inherited[find(inherited, gram >> 8), 0]
            tables.counts[counter_of(gram)] += step * (novelty if is_inherited else WHOLE)
    tables.totals[ENTITIES] += step * novelty


@kernel
def recount(tables: Tables, records: np.ndarray) -> None:
    """Judge afresh how far each record is another entity than its parent."""
    for record in records:
        row = tables.records[record]
        if row.parent != NOBODY:
            novelty = score(tables, query_of(tables, grams_of(tables, record)), np.int64(row.parent))[1]
            if novelty != row.novelty:
                count(tables, record, np.int64(-1))
                row.novelty = novelty
                count(tables, record, np.int64(1))


@kernel
def post(tables: Tables, record: int) -> None:
    """Index a record whose text and parent are in place."""
    text = text_of(tables, record)
    grams, keys = cut_grams(text), cut_keys(text, tables.ids)[0]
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
    for key in cut_keys(text_of(tables, record), tables.ids)[0]:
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


@kernel
def compare(tables: Tables, pairs: np.ndarray, by_field: np.ndarray) -> np.ndarray:
    """The score of each pair. `by_field`, unless empty, gets the arrays of a `FieldComparison`."""
    scores = np.empty(len(pairs))
    for place in range(len(pairs)):
        query = query_of(tables, grams_of(tables, pairs[place, 0]))
        scores[place] = score(tables, query, pairs[place, 1])[0]
        sums = query[5]
        rarest = weight_of(0, tables.totals[ENTITIES])
        for field in range(len(sums) if by_field.size else 0):
            shares = evidence.share_found(sums, field, 0) * evidence.share_found(sums, field, 1)
            by_field[0, place, field] = np.sqrt(shares)
            by_field[1, place, field] = evidence.surprisal(sums, field)
            by_field[2, place, field] = evidence.rarity(sums, field, 0, rarest)
    return scores
