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
from openknn.entities.calibration import USUAL_THRESHOLD, pick_threshold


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


@functools.cache
def naive_slips(a, b):
    if not a or not b:
        return len(a + b)
    ways = [naive_slips(a[1:], b[1:]) + (a[0] != b[0]), naive_slips(a[1:], b) + 1, naive_slips(a, b[1:]) + 1]
    return min(ways + [naive_slips(a[2:], b[2:]) + 1] * (len(a) > 1 and a[:2] == b[1::-1]))


def naive_forgiveness(a, b):
    slips, letters = naive_slips(a, b), max(len(a), len(b))
    return 1 - 2 * max(slips, 1) / letters if slips <= min(letters // 4, 2) else 0


def partly_found(value, everywhere):
    """The letters of each word that may be misspelt, and its grams that are not found."""
    for *triples, word in naive_words(value):
        letters = "".join(triple[1] for triple in triples)
        if word not in everywhere and everywhere & set(triples) and letters.isalpha() and len(letters) > 2:
            yield letters, {word, *triples} - everywhere


def naive_score(first, second, stored):
    """`stored` are records that resemble no earlier one, so all of their grams are counted."""
    counts = Counter(gram for record in stored for gram in naive_grams(" ".join(record.values())))

    def weight(grams):
        return sum(math.log((len(stored) + 4) / max(counts[gram], 2)) ** 2 for gram in grams)

    def share_found(record, other):
        everywhere, found, lacking = naive_grams(" ".join(other.values())), 0, 0
        ours = naive_grams(" ".join(record.values()))
        spellings = [letters for value in other.values() for letters, _ in partly_found(value, ours)]
        for name, value in record.items():
            if grams := naive_grams(value):
                forgiven = sum(
                    weight(missing) * max((naive_forgiveness(letters, each) for each in spellings), default=0)
                    for letters, missing in partly_found(value, everywhere)
                )
                share, whole = (weight(grams & everywhere) + forgiven) / weight(grams), weight(grams)
                factor, least = (1, 3 * weight(["unseen"])) if other[name].strip() else (0.5, 0)
                found += factor * whole**0.75 * share
                lacking += factor * max(whole, least) ** 0.75 * (1 - share)
        return found / (found + lacking)

    return math.sqrt(share_found(first, second) * share_found(second, first))


values = st.text("abz09 ", max_size=14)
records = st.fixed_dictionaries({"name": values, "place": values, "note": values})


@given(st.lists(records, min_size=1, max_size=6), records)
def test_scores_equal_the_naive_ones(stored, query):
    resolver = EntityResolver(threshold=1)
    stored = [record | {"note": f"{record['note']} c{number}"} for number, record in enumerate(stored)]
    resolver.add_many(stored)
    matches = resolver.search(query)
    for match in matches:
        assert match.score == pytest.approx(naive_score(query, stored[match.record], stored), abs=1e-5)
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
    assert resolver.search(query)[0].score == pytest.approx(naive_score(query, stored, [stored]), abs=1e-5)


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
    threshold = pick_threshold(np.append(wrong, right), wrong - 0.03)
    assert (wrong >= threshold).mean() < 0.01
    assert (right < threshold).mean() < 0.02


def test_few_scores_leave_the_threshold_alone():
    assert pick_threshold(np.array([0.1, 0.2, 0.95]), np.array([0.1])) == USUAL_THRESHOLD
