"""A large store keeps narrow values at their own size, and answers as if it did not."""

import copy

import numpy as np
import pytest

from openknn import Store
from openknn.metric import Weighted
from openknn.search import compact, packing
from openknn.search.packing import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, UINT8
from tests.test_transactions import assert_all_or_nothing

SHORTS = np.arange(2**16, dtype=np.uint16)
EVERY = {
    UINT8: np.arange(256),
    INT8: np.arange(-128, 128),
    FLOAT16: SHORTS.view(np.float16),
    BFLOAT16: (SHORTS.astype(np.uint32) << 16).view(np.float32),
}
EVERY = {form: values[np.isfinite(values)].astype(np.float32) for form, values in EVERY.items()}


def bytes_a_value(store):
    table = store._index._table
    return sum(each.row_bytes for each in (table.rows, table.vectors) if each is not None) / store.width


@pytest.mark.parametrize("form", EVERY)
def test_a_form_gives_back_every_value_that_it_has(form):
    values = EVERY[form]
    assert packing.narrowest(packing.forms_that_hold(values)) == form
    back = packing.unpacked(packing.packed(values, form), form, np.dtype(np.float32))
    assert back.tobytes() == values.tobytes()


def test_a_form_holds_no_other_value(rng):
    edges = [
        -0.0,
        -1,
        255.5,
        256,
        -129,
        128,
        65_504,
        65_536,
        2.0**-24,
        2.0**-25,
        3 * 2.0**-25,
        2_049,
        0.1,
        1e-50,
    ]
    near = rng.choice(EVERY[FLOAT16], 300).astype(float) * rng.choice([1, 1 + 2.0**-11, 1 + 2.0**-30], 300)
    known = {form: {each.tobytes() for each in values.astype(float)} for form, values in EVERY.items()}
    for value in np.array([*edges, *near]):
        forms = {form for form in known if value.tobytes() in known[form]} | {FLOAT64}
        forms |= {FLOAT32} if np.float32(value) == value else set()
        assert packing.forms_that_hold(np.array([value])) == sum(1 << form for form in forms)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine"},
        {"metric": Weighted(np.arange(1, 21))},
        {"index": "kdtree"},
        {"recall": 0.9, "index": "anchors"},
    ],
)
def test_rows_widen_as_they_must_and_no_answer_changes(rng, monkeypatch, options):
    batches = (
        rng.integers(1, 256, (700, 20)).astype("u1"),
        rng.normal(size=(9, 20)).astype("f2"),
        rng.normal(size=(9, 20)),
    )
    queries = rng.uniform(-1, 256, (20, 20)) * rng.choice([0.01, 1], (20, 1))

    def run():
        store, answers, sizes = Store(**options), [], []
        for X in batches:
            ids = [*map(store.add, X[:3]), *store.add_many(X[3:])]
            store.remove_many(ids[1:5:2])
            for each in store, copy.deepcopy(store):
                found = each.search_many(queries, 5)
                answers.append((found.ids.tolist(), found.distances.tolist()))
                sizes.append(bytes_a_value(each))
        return answers, sizes

    plain = run()[0]
    monkeypatch.setattr(compact, "SMALL", 2_000)
    assert run() == (plain, [1, 1, 2, 2, 4, 4])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("change", ["pack", "widen", "spread out"])
def test_a_change_of_form_is_all_or_nothing(rng, monkeypatch, metric, change):
    monkeypatch.setattr(compact, "SMALL", 500)
    store, X = Store(metric), rng.integers(1, 256, (120, 5))
    store.add_many(X[: 100 if change == "pack" else 120])
    calls = {
        "pack": lambda store: store.add(X[-1]),
        "widen": lambda store: store.add_many(X[:3] / 7),
        "spread out": lambda store: store.remove_many(range(90)),
    }
    assert_all_or_nothing(store, calls[change], lambda store: store.search(X[0], 200).distances.tolist(), 25)
