import pickle
from collections import Counter, defaultdict
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from openknn.errors import InputError
from openknn.inputs.dicts import DictStream
from openknn.inputs.vocabulary import MOST_SPARE


class Widths(list):
    """Stands where the model would, and notes each widening."""

    widen = list.append


def distance(a, b):
    return np.linalg.norm([a.get(key, 0) - b.get(key, 0) for key in a | b] or [0])


def padded(vectors):
    return np.array([np.pad(vector, (0, len(vectors[-1]) - len(vector))) for vector in vectors])


def bare(vectors):
    return getattr(vectors, "values", vectors)


def table():
    stream = DictStream(Widths())
    for step in range(41):
        stream.admit({"kelvin": 300 + step % 3, "flag": 1})
    return stream


dicts = st.dictionaries(st.integers(0, 60) | st.sampled_from(["a", ("a", "b")]), st.floats(-9, 9))


@given(st.lists(dicts, min_size=1, max_size=12))
def test_distances_are_exact_while_there_is_room(rows):
    stream = DictStream(Widths())
    vectors = padded([stream.admit(row) for row in [{"first": 1}, {"second": 1}, *rows]])[2:]
    query = rows[0] | {"unseen": 3.0, "also unseen": 4.0}
    found = np.linalg.norm(vectors - stream.read(query), axis=1)
    assert found == pytest.approx([distance(row, query) for row in rows])


def test_a_large_vocabulary_costs_no_memory_and_nearly_keeps_distances(rng):
    widths = Widths()
    stream = DictStream(widths)
    rows = [{"age": 7.0} | dict.fromkeys(rng.integers(50_000, size=30).tolist(), 1.0) for _ in range(400)]
    vectors = [stream.admit(row) for row in rows[:100]]
    size = len(pickle.dumps(stream))
    vectors = padded(vectors + [stream.admit(row) for row in rows[100:]])
    assert len(pickle.dumps(stream)) == size
    assert len(widths) <= 4
    assert vectors.shape[1] == len(rows[0]) + MOST_SPARE
    assert (vectors[:, len(rows[0]) - 1] == 7).all()  # no word lands on a key of the first dict
    found = np.linalg.norm(vectors[1:] - vectors[-1], axis=1)
    assert found == pytest.approx([distance(row, rows[-1]) for row in rows[1:]], rel=0.1)


def test_in_a_table_a_missing_reading_is_a_gap_and_a_missing_flag_is_off():
    stream = table()
    for row in {"flag": 1}, {"kelvin": None, "flag": 1}, {"kelvin": np.nan, "flag": 1}:
        assert np.array_equal(stream.read(row).values, [1, np.nan], equal_nan=True)
    assert stream.read({"kelvin": 299}).tolist() == [0, 299]


def test_a_reading_that_joins_a_table_leaves_older_rows_near():
    stream = table()
    assert stream.admit({"kelvin": 300, "flag": 1, "pascal": 101_325, "red": 1})[:4].tolist() == [
        1,
        300,
        0,
        1,
    ]
    assert stream.read({"kelvin": 300, "flag": 1, "pascal": 101_327, "red": 0})[:4].tolist() == [
        1,
        300,
        2,
        0,
    ]
    assert stream.read({"kelvin": 300})[:4].tolist() == [0, 300, 0, 0]


def test_a_dict_that_changes_between_asking_and_learning_is_read_again():
    stream, row = table(), {"kelvin": 300, "flag": 1}
    stream.read(row)
    row["kelvin"] = 5
    assert stream.admit(row).tolist() == [1, 5]
    stream.read(row)
    with pytest.raises(InputError, match="column 'flag'"):
        stream.admit(row | {"flag": np.ones(2)})


def test_other_mappings_and_numbers_are_read_and_left_alone():
    stream = DictStream(Widths())
    stream.admit({"a": np.float32(1), "b": Decimal(2)})
    counts = defaultdict(int, a=True, c=5)
    assert stream.admit(counts)[:3].tolist() == stream.read(Counter(a=1, c=5))[:3].tolist() == [1, 0, 5]
    assert list(counts) == ["a", "c"]


@pytest.mark.parametrize("value", ["red", [1], 1j, np.inf, 10**400, 1e200])
def test_a_bad_value_is_refused_by_name_and_changes_nothing(value):
    stream = table()
    before = pickle.dumps(stream)
    for row in {"kelvin": value, "flag": 1}, {"new": 1, "kelvin": value}:
        with pytest.raises(InputError, match="column 'kelvin'"):
            stream.admit(row)
    assert pickle.dumps(stream) == before


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("value", ["red", np.inf])
def test_a_bad_frame_is_refused_by_row_and_name_and_changes_nothing(frame, value):
    stream = table()
    before = pickle.dumps(stream)
    with pytest.raises(InputError, match="row 1, column 'kelvin'"):
        stream.admit_many(frame({"new": [1, 2], "kelvin": [None, value]}))
    assert pickle.dumps(stream) == before


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_is_read_as_its_dicts_are(frame, rng):
    singly, together = DictStream(Widths()), DictStream(Widths())
    for keys, gap in ("cab", 0.0), ("dbac", 0.0), ("ab", np.nan):
        values = rng.random((50, len(keys)))
        values[40, 0] += gap
        rows = [dict(zip(keys, row, strict=True)) for row in values.tolist()]
        for many, one in (together.admit_many, singly.admit), (together.read_many, singly.read):
            assert np.array_equal(bare(many(frame(rows))), [bare(one(row)) for row in rows], equal_nan=True)


def test_the_zeros_of_a_bag_of_words_frame_claim_no_columns():
    assert DictStream(Widths()).admit_many(pd.DataFrame(np.eye(20, 5_000))).shape[1] < 100
