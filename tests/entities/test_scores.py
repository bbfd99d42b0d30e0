"""The kernels against plain Python."""

import functools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.entities_people import people
from openknn import EntityResolver
from openknn.entities.threshold import USUAL_THRESHOLD, find_crossing, find_gap


def naive_words(value):
    """For each distinct word, the triples that no earlier word has, and then the word itself."""
    seen, words = {}, []
    for word in dict.fromkeys(value.split()):
        before = len(seen)
        seen |= dict.fromkeys([*(f" {word} "[at : at + 3] for at in range(len(word))), (word,)])
        words.append(list(seen)[before:])
    return words


def naive_grams(value):
    return {gram for word in naive_words(value) for gram in word}


def naive_pairs(value):
    """Neighbouring words, neither of which came before."""
    words = value.split()
    return [
        words[at : at + 2]
        for at in range(len(words) - 1)
        if all(words.index(words[i]) == i for i in (at, at + 1))
    ]


def offered(record):
    values = record.values()
    return naive_grams(" ".join(values)) | {(a + b,) for value in values for a, b in naive_pairs(value)}


@functools.cache
def naive_slips(a, b):
    if not a or not b:
        return len(a + b)
    ways = [naive_slips(a[1:], b[1:]) + (a[0] != b[0]), naive_slips(a[1:], b) + 1, naive_slips(a, b[1:]) + 1]
    return min(ways + [naive_slips(a[2:], b[2:]) + 1] * (len(a) > 1 and a[:2] == b[1::-1]))


def naive_forgiveness(a, b):
    slips, letters = naive_slips(a, b), max(len(a), len(b))
    return 1 - 2 * max(slips, 1) / letters if slips <= min(letters // 4, 2) else 0


def found_whole(value, other):
    """The words that the other record has, alone or joined to a neighbour."""
    there = offered(other)
    joined = {word for pair in naive_pairs(value) if ("".join(pair),) in there for word in pair}
    return joined | {word for word in value.split() if (word,) in there}


def misspelt(value, other):
    """The letters of each word that may be misspelt."""
    words = {}
    for *triples, (word,) in naive_words(value):
        if (
            word not in found_whole(value, other)
            and offered(other) & set(triples)
            and word.isalpha()
            and len(triples) > 2
        ):
            words[word] = "".join(triple[1] for triple in triples)
    return words


def naive_score(first, second, resolver, stored):
    """A stored record counts a gram in full, or by its novelty if its parent has that gram too."""
    index, counts = resolver._index, Counter()
    novelties = index.novelty[: len(stored)] / 16
    for record, parent, novelty in zip(stored, index.parent, novelties, strict=False):
        inherited = naive_grams(" ".join(stored[parent].values())) if parent >= 0 else set()
        for name, value in record.items():
            counts.update({(name, gram): novelty if gram in inherited else 1 for gram in naive_grams(value)})

    def weight(name, grams):
        ratios = [(novelties.sum() + 4) / max(counts[name, gram], 2) for gram in grams]
        return sum(math.log(max(ratio, 1.05)) ** 2 for ratio in ratios)

    def overlap(name, record, other):
        value, there, sums = record[name], offered(other), Counter()
        spellings = [letters for each in other.values() for letters in misspelt(each, record).values()]
        for grams in naive_words(value):
            (word,) = grams[-1]
            is_found = word in found_whole(value, other)
            whole, shared = (
                weight(name, grams),
                weight(name, grams if is_found else there.intersection(grams)),
            )
            if not word.isalpha():
                numeric = max(whole, 25)
                sums.update(numeric=numeric, conflicting=0 if is_found else numeric - shared / 2)
            if letters := misspelt(value, other).get(word):
                shared += (whole - shared) * max(
                    (naive_forgiveness(letters, each) for each in spellings), default=0
                )
            surprisal = math.sqrt(weight(name, [(word,)])) * ((word,) in there)
            sums.update(grams=len(grams), weight=whole, found=shared, surprisal=surprisal)
            sums["rarest"] = max(sums["rarest"], surprisal)
        return sums

    rarest, fields = weight("", ["unseen"]), []
    learned = dict(zip(resolver.weights, index.fields.weights, strict=True))
    for name in first:
        sides = overlap(name, first, second), overlap(name, second, first)
        conflict = min(side["conflicting"] / (side["numeric"] or 1) for side in sides)
        shares = [side["found"] / (side["weight"] or 1) for side in sides]
        shares = [
            share
            * (1 - 0.4 * (1 - max(shares)) * all(side["grams"] for side in sides))
            * (1 - 0.4 * conflict)
            for share in shares
        ]
        if any(side["grams"] for side in sides):
            fields.append((sides, shares, all(side["grams"] for side in sides), *learned[name]))
    greatest = max(differs for *_, differs, _ in fields)
    clash = max(both * differs * (1 - max(shares)) for _, shares, both, _, differs, _ in fields) / greatest
    proof = sum(min(min(side["surprisal"], 2 * side["rarest"]) for side in sides) for sides, *_ in fields)

    def share_in_favour(at):
        favour, against = 0, 3 * greatest * clash**3 * max(1 - proof / (2 * math.sqrt(rarest)), 0)
        for sides, shares, both, agrees, differs, usual in fields:
            if grams := sides[at]["grams"]:
                length, share = grams / (grams + 12), shares[at]
                worth = (sides[at]["weight"] / (sides[at]["weight"] + 12 * rarest) / length) ** 0.7
                overused = max(1 - worth / usual, 0) if usual else 0
                favour += length**0.6 * agrees * share * worth
                against += length**0.6 * differs * (1 - share) * (0.8 if both else 0.5 * worth)
                against += length**0.6 * differs * (share * overused) ** 4 * 8 * clash
        return favour and favour / (favour + against)

    return math.sqrt(share_in_favour(0) * share_in_favour(1))


values = st.text("abz09 ", max_size=14)
records = st.fixed_dictionaries({"name": values, "place": values, "note": values})


@given(st.lists(records, min_size=1, max_size=14), records)
def test_scores_equal_the_naive_ones(stored, query):
    resolver = EntityResolver(threshold=1)
    stored = [record | {"note": f"{record['note']} c{number}"} for number, record in enumerate(stored)]
    stored = [dict.fromkeys(query, "first"), *stored]
    resolver.add_many(stored)
    matches = resolver.search(query)
    for match in matches:
        assert match.score == pytest.approx(
            naive_score(query, stored[match.record], resolver, stored), abs=1e-4
        )
    assert [match.score for match in matches] == sorted((match.score for match in matches), reverse=True)
    words = set(" ".join(query.values()).split())
    sharing = {
        number for number, record in enumerate(stored) if words & set(" ".join(record.values()).split())
    }
    assert len(matches) >= min(len(sharing), 2)


words = st.text("abcde", min_size=3, max_size=10)


@given(words, st.lists(st.tuples(st.integers(0, 9), st.sampled_from(["", "x", "ab", "ba"])), max_size=3))
def test_misspelt_words_score_as_the_naive_ones(word, slips):
    misspelt = word
    for place, letters in slips:
        misspelt = misspelt[:place] + letters + misspelt[place + 1 :]
    resolver, stored, query = EntityResolver(), {"name": f"mr {word}"}, {"name": f"{misspelt} mr"}
    resolver.add(stored)
    assert resolver.search(query)[0].score == pytest.approx(
        naive_score(query, stored, resolver, [stored]), abs=1e-4
    )


def test_a_copy_is_found_though_all_its_words_are_common():
    resolver = EntityResolver(threshold=1)
    rows = [f"a{a} b{b} c{c} d{d}" for a, b, c, d in np.ndindex(3, 3, 12, 12)]
    resolver.add_many(rows)
    assert resolver.search(rows[0])[0].record == 0


def test_removing_records_leaves_the_scores_of_never_having_had_them():
    rows = people(7, copies=1)[0]
    resolver, fresh = EntityResolver(), EntityResolver()
    resolver.add_many([rows[0], rows[1], rows[1] | {"town": "x"}, rows[2], rows[3]])
    resolver.remove(1)
    resolver.remove(3)
    fresh.add_many([rows[0], rows[1] | {"town": "x"}, rows[3]])
    for row in rows:
        assert [match.score for match in resolver.search(row)] == [match.score for match in fresh.search(row)]


@pytest.mark.parametrize(("strangers", "matches"), [(0.2, 0.7), (0.35, 0.85), (0.55, 0.95)])
def test_the_threshold_falls_between_strangers_and_matches(rng, strangers, matches):
    wrong, right = rng.normal(strangers, 0.05, 400), rng.normal(matches, 0.06, 300)
    threshold = find_gap(np.append(wrong, right), wrong - 0.03)
    assert (wrong >= threshold).mean() < 0.01
    assert (right < threshold).mean() < 0.02


def crossing(mutual, decoys):
    scores = np.append(mutual, decoys)
    sources = np.arange(len(scores)) % 2
    is_mutual = np.arange(len(scores)) < len(mutual)
    return find_crossing(scores, is_mutual, np.column_stack([sources, 1 - sources]), sources)


def test_weak_links_between_sources_are_believed_if_few_records_lack_a_partner(rng):
    assert crossing(rng.beta(3, 1.5, 600), rng.normal(0.2, 0.05, 30)) < 0.25


def test_strangers_who_pair_off_by_chance_are_not(rng):
    mutual = np.append(rng.normal(0.85, 0.05, 300), rng.normal(0.3, 0.03, 150))
    assert 0.38 < crossing(mutual, rng.normal(0.27, 0.03, 150)) < 0.7


def test_few_scores_leave_the_threshold_alone():
    assert find_gap(np.array([0.1, 0.2, 0.95]), np.array([0.1])) == USUAL_THRESHOLD
