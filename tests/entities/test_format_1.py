"""format-1.knn was saved by release 0.1.0, after these calls. Each record had an `id` and a `name`.

0, 1: "北京大学第一医院" and "Ada King", from source "a"
2: "Countess of Lovelace", from source "b"
3 to 6: "Blue Door Books", "BLUE DOOR BOOKS", "Quick Fox Taxis" and "Books, Blue Door"
confirm(1, 2), deny(3, 4), remove(5)
"""

from pathlib import Path

import pytest

from benchmarks.entities_people import people
from openknn import EntityResolver
from openknn.errors import NotFoundError

ENTITIES = {0: [0], 1: [1, 2], 3: [3, 6], 5: [4]}


@pytest.fixture
def resolver():
    return EntityResolver.load(Path(__file__).with_name("format-1.knn"))


def test_it_opens_with_its_records_entities_and_sources(resolver):
    assert resolver.entities() == ENTITIES
    with pytest.raises(NotFoundError):
        resolver.entity(5)
    result = resolver.add({"id": 8, "name": "Ada King"}, "a")
    assert (result.record, result.entity) == (7, 6)


def test_its_ideographs_are_spelt_as_new_ones_are(resolver):
    assert resolver.search({"id": 1, "name": "北京大学第一医院"})[0].score == pytest.approx(1)


def test_confirmations_and_denials_outlast_learning_afresh(resolver):
    resolver.add_many([{"name": f"{row['given_name']} {row['surname']}"} for row in people(100)[0]])
    assert resolver.entity(1) == resolver.entity(2) == 1
    assert resolver.entity(3) != resolver.entity(4)
