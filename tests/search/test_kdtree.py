import numpy as np
import pytest

from openknn.search.index import Index
from tests.search import naive

STREAMS = {
    "sorted": lambda rng: np.sort(rng.random((20_000, 2)), axis=0),
    "equal": lambda rng: np.ones((20_000, 2)),
    "grid": lambda rng: rng.integers(0, 4, (20_000, 2)),
    "ever closer": lambda rng: 0.999 ** np.arange(40_000).reshape(-1, 2),
}


def depth(index):
    children = index._layout._nodes.array[:, 0].view("i4")
    level, count = np.array([0]), 0
    while len(forks := children[level][children[level] > 0]):
        level, count = np.r_[forks, forks + 1], count + 1
    return count


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("distance", ["euclidean", "manhattan"])
def test_a_sliding_window_stays_shallow_and_exact(rng, stream, distance):
    X, index = STREAMS[stream](rng).astype("f4"), Index(2, distance, kind="kdtree")
    for id, x in enumerate(X):
        index.add(x, id)
        if id >= 12_000:
            index.remove(id - 12_000)
    assert 7 < depth(index) < 20
    Q = X[::997] * np.float32(1.01)
    expected = np.sort(naive.distances(Q, X[-12_000:], distance))[:, :9]
    np.testing.assert_allclose(index.nearest_many(Q, 9)[1], expected, rtol=1e-5)


SHAPES = {
    "rounded": lambda X: np.round(X, 1),
    "far from zero": lambda X: X + 3e5,
    "heavy tails": lambda X: X**15,
    "subnormal": lambda X: X * 1e-42,
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("distance", ["euclidean", "manhattan"])
@pytest.mark.parametrize("width", [3, 9])
def test_the_tree_and_the_flat_index_agree_to_the_bit(rng, shape, distance, width):
    X, found = SHAPES[shape](rng.normal(size=(9000, width))).astype("f4"), []
    for kind in "flat", "kdtree":
        index = Index(width, distance, kind=kind)
        index.add_many(X[200:7500], range(200, 7500))
        index.add_many(X[7500:], range(7500, 9000))  # few enough to stretch the leaves one by one
        found.append(index.nearest_many(X[:200], 30))
    assert np.array_equal(*found)
