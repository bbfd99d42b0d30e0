"""A large model keeps each vector once and lists its small classes, and answers as if it did neither."""

import copy

import numpy as np
import pytest

from openknn.recognition.points import totals
from openknn.search import compact
from tests.recognition.data import World, trained
from tests.test_transactions import assert_all_or_nothing


def make_all_large(monkeypatch):
    monkeypatch.setattr(compact, "SMALL", 500)
    monkeypatch.setattr(totals, "ALWAYS_SUMMED", 50)


def bytes_a_value(model):
    table = model._model.gallery.index._table
    return sum(each.row_bytes for each in (table.rows, table.vectors) if each is not None) / model.width


@pytest.mark.parametrize(
    ("dtype", "options", "size"),
    [
        ("f4", {}, 4),
        ("f2", {}, 2),
        ("f8", {}, 8),
        ("i1", {"metric": "cosine"}, 1),
        ("?", {"metric": "jaccard"}, 1),
    ],
)
def test_a_large_model_answers_as_a_small_one(monkeypatch, dtype, options, size):
    world = World(30)
    y = np.concatenate([world.draw(150, range(4))[1], world.draw(150)[1]])
    X = world.rows(y) + world.rng.normal(size=(300, 2)) @ world.rng.normal(size=(2, 24))
    X = (X > 0 if dtype == "?" else 10 * X).astype(dtype)

    def run():
        model = trained(X[:200], y[:200], **options)
        for x, label in zip(X[200:280], y[200:280], strict=True):
            model.learn(x, label)
        model.remove(list(range(0, 280, 9)))
        model.relabel([1, 2, 3], int(y[199]))
        model.rename(*sorted(model.classes)[-2:])
        model.tune()
        model.check()
        verdicts = list(model.recognize_many(X[280:]))
        assert (
            verdicts
            == [model.recognize(x) for x in X[280:]]
            == list(copy.deepcopy(model).recognize_many(X[280:]))
        )
        assert all(np.array_equal(each.vector, X[each.id]) for each in model.examples())
        return model, verdicts

    small, expected = run()
    make_all_large(monkeypatch)
    large, verdicts = run()
    assert verdicts == expected
    assert bytes_a_value(small) > bytes_a_value(large) == size
    assert large._model.gallery._totals.n_rows <= 6


def test_a_vector_that_does_not_fit_widens_the_rest(rng, monkeypatch):
    make_all_large(monkeypatch)
    X = np.vstack([rng.integers(256, size=(60, 24)), np.full(24, -0.5), rng.normal(size=24)]).astype("f4")
    model, sizes = trained(X[:59].astype("u1"), np.arange(59) % 3, metric="euclidean"), []
    for x in X[59:]:
        model.learn(x, 0)
        sizes.append(bytes_a_value(model))
    assert sizes == [1, 2, 4]
    assert np.array_equal([each.vector for each in model.examples()], X)


@pytest.mark.parametrize("verb", ["learn_many", "tune", "forget"])
def test_a_large_model_is_changed_entirely_or_not_at_all(monkeypatch, verb):
    make_all_large(monkeypatch)
    world = World(spread=np.geomspace(0.1, 3, 24))
    model, more = trained(*world.each(8, range(5))), world.each(10, range(3, 7))
    model.learn(world.centres[7], 7)
    arguments = {"learn_many": more, "tune": (), "forget": ([0, 1, 2, 3],)}[verb]

    def view(model):
        model.check()
        return model.classes, model.recognize_many(more[0][::8]).novelty.round(3).tolist()

    assert_all_or_nothing(model, lambda model: getattr(model, verb)(*arguments), view, 8)


def test_a_large_model_loses_no_digit_of_float64(rng, monkeypatch):
    make_all_large(monkeypatch)
    X = rng.normal(size=(120, 24))
    model = copy.deepcopy(trained(X, np.arange(120) % 3))
    assert np.array([each.vector for each in model.examples()]).tobytes() == X.tobytes()
