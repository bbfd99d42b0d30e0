import numpy as np
import pytest

from openknn.errors import LimitError
from openknn.search.embedding import Embedding, choose_origin


@pytest.mark.parametrize(("width", "out_width"), [(1, 1), (19, 70), (130, 64), (33, None)])
@pytest.mark.parametrize("unit", [False, True])
def test_rows_match_float64_and_are_the_same_alone(rng, width, out_width, unit):
    X, origin, scale = rng.normal(size=(263, width)), rng.normal(size=width), rng.random(width)
    matrix = out_width and rng.normal(size=(width, out_width))
    embedding = Embedding(width, unit=unit, origin=origin, scale=scale, matrix=matrix)
    expected = (X / (np.linalg.norm(X, axis=1, keepdims=True) if unit else 1) - origin) * scale
    rows = embedding.many(X)
    np.testing.assert_allclose(rows, expected @ matrix if out_width else expected, atol=1e-4)
    assert np.array_equal(rows, [Embedding.from_state(embedding.state()).one(x) for x in X])


@pytest.mark.parametrize("step", [{"scale": [1e15, 1]}, {"matrix": [[1e15], [1]]}])
def test_overflow_names_its_row(step):
    X = np.zeros((400, 2))
    X[301, 0] = 1e15
    with pytest.raises(LimitError, match="row 301"):
        Embedding(2, **step).many(X)


def test_an_origin_is_chosen_only_where_it_helps(rng):
    X = rng.normal(size=(50, 2))
    assert choose_origin(X) is None
    assert choose_origin((X + 1e6).astype("f4")) is None
    X[:, 0] += 1e6
    X[0] = 1e12
    assert choose_origin(X) == pytest.approx([1e6, 0], abs=1)
