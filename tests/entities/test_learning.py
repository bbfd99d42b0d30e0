"""What the resolver works out for itself about fields and values."""

import itertools

import numpy as np
import pytest

from benchmarks.entities_people import pairwise_f1, people
from openknn import EntityResolver

TREES = [
    "Ash",
    "Beech",
    "Cherry",
    "Damson",
    "Ebony",
    "Fir",
    "Ginkgo",
    "Holly",
    "Larch",
    "Myrtle",
    "Olive",
    "Poplar",
]
WORDS = sorted({row["surname"] for row in people(1500, copies=1)[0]})


def entities_of(records):
    resolver = EntityResolver()
    return [resolver.entity(result.record) for result in resolver.add_many(records)]


def test_descriptions_coordinates_and_lists_do_not_outvote_a_name(rng):
    firms = [f"{a} {b} Ltd" for a, b in rng.choice(WORDS, (80, 2))]
    truth = (80 * rng.random(400) ** 3).astype(int).tolist()  # one has a hundred records, and some only one
    places = rng.uniform(40, 60, (12, 2)).round(5)
    records = [
        {
            "about": " ".join(rng.choice(WORDS, rng.integers(20, 60))),
            "firm": firms[firm],
            **dict(zip("xy", rng.choice(places), strict=True)),
            "staff": rng.choice(WORDS, rng.geometric(0.15)).tolist(),
        }
        for firm in truth
    ]
    assert pairwise_f1(truth, entities_of(records)) > 0.95


@pytest.mark.parametrize("written", [list, np.array, str, "; ".join, "|".join])
def test_lists_of_even_length_do_not_outvote_a_name(rng, written):
    firms = [f"{a} {b} Ltd" for a, b in rng.choice(WORDS, (60, 2))]
    truth = rng.integers(60, size=150).tolist()
    records = [{"firm": firms[firm], "tags": written(rng.choice(WORDS, 4).tolist())} for firm in truth]
    assert pairwise_f1(truth, entities_of(records)) > 0.95


def test_a_name_in_two_parts_is_no_list(rng):
    records = [{"name": rng.choice(WORDS, 2).tolist(), "street": f"{word} Road"} for word in WORDS[:40] * 2]
    assert len(set(entities_of(records))) == len(records)


@pytest.mark.parametrize(
    ("first", "last", "length"),
    [(0x4E00, 0x6000, 2), (0x30AB, 0x30EF, 4), (0xAC00, 0xD7A3, 2), (0x0E01, 0x0E2E, 5), (0x1780, 0x17A2, 4)],
    ids=["Chinese", "kana", "Korean", "Thai", "Khmer"],
)
def test_scripts_without_spaces_match_with_their_parts_reordered(rng, first, last, length):
    names = [
        ["".join(map(chr, part)) for part in name] for name in rng.integers(first, last, (60, 3, length))
    ]
    rows = rng.permutation(2 * len(names)).tolist()
    records = ["".join(names[row // 2][:: 1 if row % 2 else -1]) for row in rows]
    assert pairwise_f1([row // 2 for row in rows], entities_of(records)) > 0.95


@pytest.mark.parametrize("names", [("トヨタ", "Toyota"), ("สมชายวงศ์สวัสดิ์", "Smchaywngsswasdi")])
def test_scripts_without_spaces_match_their_transliterations(names):
    assert entities_of(["Blue Door Books", *names]) == [0, 1, 1]


def test_a_long_text_identifies_if_the_other_fields_are_only_categories(rng):
    texts = [" ".join(rng.choice(WORDS, 50)) for _ in range(150)]
    records = [{"text": text, "kind": TREES[number % 5]} for number, text in enumerate(texts)]
    truth = rng.integers(150, size=250).tolist()
    assert pairwise_f1(truth, entities_of([records[number] for number in truth])) > 0.95


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("postcodes", [False, True])
def test_houses_in_one_street_stay_apart(rng, joined, postcodes):
    houses = [
        {
            "house": int(number),
            "street": f"{tree} {kind}",
            "town": "Sampleford",
            "postcode": 4100 + 37 * at if postcodes else None,
        }
        for at, (tree, kind) in enumerate(itertools.product(TREES, ["Road", "Close"]))
        for number in 1 + rng.choice(400, 6, replace=False)
    ]
    rng.shuffle(houses)
    records = (
        [" ".join(str(value) for value in house.values() if value) for house in houses] if joined else houses
    )
    assert len(set(entities_of(records))) >= 0.9 * len(houses)


def test_a_placeholder_neither_joins_strangers_nor_parts_duplicates(rng):
    trades = ["Plumbing", "Motors", "Optics", "Travel", "Joinery", "Catering", "Printers"]
    names = rng.permutation([f"{tree} {trade}" for tree, trade in itertools.product(TREES, trades)]).tolist()
    records = [
        {"name": name, "phone": str(rng.integers(10**8, 10**9)) if number % 3 else "000 000 0000"}
        for number, name in enumerate(names)
    ]
    found = entities_of(records + records[:6])
    assert len(set(found)) >= len(names) - 2
    assert found[-6:] == found[:6]


def test_namesakes_do_not_teach_that_birthdays_are_unimportant(rng):
    names = zip(rng.choice(WORDS[:40], 1500), rng.choice(WORDS[40:80], 1500), strict=True)
    records = [
        {"first": first, "last": last, "year": rng.integers(1920, 2010), "day": rng.integers(1, 366)}
        for first, last in names
    ]
    assert len(set(entities_of(records))) > 0.97 * len(records)


def test_numbers_that_differ_count_against_a_match_however_common_they_are(rng):
    names = [
        f"{tree} Phone {model} {size}GB" for tree in TREES for model in (7, 12, 15) for size in (64, 256)
    ]
    resolver = EntityResolver()
    resolver.add_many(rng.permutation(names).tolist())
    assert max(resolver.search(name)[1].score for name in names) < 0.75


def test_versions_of_a_product_stay_apart_without_sources(rng):
    products = [
        (f"{brand} {line}", rng.integers(1000, 9999))
        for brand, line in rng.choice(WORDS, (30, 2))
        for _ in range(4)
    ]
    forms = ["{} digital camera DX{}", "Digital Camera {}, DX-{}, black"]
    rows = rng.permutation(2 * len(products)).tolist()
    records = [forms[row % 2].format(*products[row // 2]) for row in rows]
    assert pairwise_f1([row // 2 for row in rows], entities_of(records)) > 0.9
