"""What every index promises. test_paths.py runs this again on the other SIMD paths."""

import copy

import numpy as np
import pytest

from openknn.errors import InputError, NotFoundError
from openknn.search.index import KINDS, Index
from tests.search import naive

# At recall 1, the anchors and the sign scan are the flat index.
EXACT = [(kind, name) for kind in ("flat", "kdtree") for name in ("euclidean", "manhattan")]
EXACT += [("flat", "hamming"), ("flat", "jaccard")]
each_kind = pytest.mark.parametrize("kind", KINDS)
each_distance = pytest.mark.parametrize(("kind", "distance"), EXACT)


def filled(X, kind, distance="euclidean", **options):
    index = Index(X.shape[1], distance, kind=kind, **options)
    index.add_many(X.astype("f4"), np.arange(len(X)))
    return index


def nearest(index, query, k, radius=np.inf):
    slots, distances = np.empty(k, "i8"), np.empty(k, "f4")
    count = index.nearest(query, slots, distances, radius)
    return index.ids[slots[:count]], distances[:count]


@pytest.mark.parametrize(
    ("kind", "distance", "width", "recall"),
    [(*pair, width, 1) for pair in EXACT for width in (1, 5, 37, 130)]
    + [("anchors", "euclidean", 130, 0.7), ("lsh", "euclidean", 130, 0.7)],
)
def test_random_operations_match_the_model(rng, kind, distance, width, recall):
    index, model = Index(width, distance, recall, kind, columns={"twice": ("i8", (2,))}), {}
    unused = rng.permutation(30_000).tolist()

    def draw(count):
        X = rng.normal(size=(count, width)) * rng.choice([0.1, 1, 30]) + rng.choice([0, 0, 100])
        return (X * (rng.random(X.shape) < 0.6)).astype("f4")

    for _ in range(40):
        count = rng.choice([1, 3, 70, 1500], p=[0.3, 0.3, 0.3, 0.1])
        if rng.random() < 0.6:
            ids, X = [unused.pop() for _ in range(count)], draw(count)
            slots = index.add_many(X, ids) if rng.random() < 0.5 else list(map(index.add, X, ids))
            assert not index.columns["twice"][slots].any()
            index.columns["twice"][slots] = np.c_[ids, ids]
            model.update(zip(ids, X, strict=True))
        else:
            ids = rng.permutation(list(model))[:count].tolist()
            index.remove_many(ids) if rng.random() < 0.5 else list(map(index.remove, ids))
            unused += [id for id in ids if model.pop(id) is not None]
        query, k = draw(1)[0], rng.choice([1, 10, 48, 400])
        naive.assert_nearest(nearest(index, query, k), query, model, k, distance, exact=recall == 1)

    slots = index.slots()
    assert index.ids[slots].tolist() == sorted(model) == index.columns["twice"][slots, 1].tolist()
    assert np.array_equal(index.slots_of(sorted(model)), slots)
    assert index.slot_of(unused[-1]) == -1
    if recall < 1:
        X, Q = np.array(list(model.values())), index.points[: len(index) : 10] * np.float32(1.01)
        assert naive.recall(index.nearest_many(Q, 5)[1], Q, X) > recall - 0.03


@each_distance
@pytest.mark.parametrize("k", [1, 7, 48, 600])
def test_ties_go_to_the_lower_id_alone_and_in_a_batch(rng, kind, distance, k):
    X, Q = rng.integers(0, 3, (5000, 6)).astype("f4"), rng.integers(0, 3, (139, 6)).astype("f4")
    index, order = Index(6, distance, kind=kind), rng.permutation(len(X))
    index.add_many(X[order], order)
    ids, distances = index.nearest_many(Q, k, as_ids=True)
    truth = naive.distances(Q, X, distance).astype("f4")
    assert np.array_equal(ids, np.argsort(truth, kind="stable")[:, :k])
    assert np.array_equal(distances, np.sort(truth)[:, :k])
    assert all(np.array_equal(nearest(index, Q[i], k), (ids[i], distances[i])) for i in range(9))


HARD = {
    "shifted": lambda X: X + 1e4,
    "huge": lambda X: X * 1e14,
    "tiny": lambda X: X * 1e-25,
    "one loud column": lambda X: X * np.r_[1e5, np.ones(X.shape[1] - 1)],
    "heavy tails": lambda X: X**9,
    "tight far clusters": lambda X: X * 1e-3 + 1e3 * np.sign(X[:, :1]),
    "sorted": lambda X: np.sort(X, axis=0),
    "copies": lambda X: X[np.arange(len(X)) % 5],
    "all equal": np.ones_like,
}


@each_distance
@pytest.mark.parametrize("shape", HARD)
def test_hard_data_stays_exact(rng, kind, distance, shape):
    X = HARD[shape](rng.normal(size=(4500, 20))).astype("f4")
    Q = np.concatenate([X[::900], (X[:4] + X[-4:]) / 2])
    _, distances = filled(X, kind, distance).nearest_many(Q, 12)
    np.testing.assert_allclose(distances, np.sort(naive.distances(Q, X, distance))[:, :12], rtol=1e-5)


@each_kind
def test_radius_and_skipped_groups(rng, kind):
    X, Q = rng.normal(size=(5000, 4)).astype("f4"), rng.normal(size=(9, 4)).astype("f4")
    index = filled(X, kind, columns={"side": ("i4", ())})
    index.columns["side"][: len(X)] = X[:, 0] > 0
    slots, distances = index.nearest_many(Q, 20, radius=0.7, skip=("side", Q[:, 0] > 0))
    truth = naive.distances(Q, X)
    truth[(truth > 0.7) | ((Q[:, :1] > 0) == (X[:, 0] > 0))] = np.inf
    np.testing.assert_allclose(distances, np.sort(truth)[:, :20], rtol=1e-5)
    assert np.array_equal(slots < 0, np.isinf(distances))
    assert 0 < np.isinf(distances).mean() < 1


@each_kind
def test_a_refused_change_changes_nothing(kind):
    X = np.eye(3, dtype="f4")
    index = filled(X, kind)
    for change in (
        lambda: index.add(X[0], 1),
        lambda: index.add_many(X, [7, 8, 7]),
        lambda: index.add_many(X, [7, 8, 2]),
    ):
        with pytest.raises(InputError):
            change()
    with pytest.raises(NotFoundError, match="9"):
        index.remove_many([0, 9])
    assert nearest(index, X[1], 9)[0].tolist() == [1, 0, 2]


@each_kind
def test_a_copy_is_independent(rng, kind):
    X = rng.normal(size=(300, 3)).astype("f4")
    index = filled(X, kind)
    twin = copy.deepcopy(index)
    index.remove_many(range(300))
    assert not len(nearest(index, X[5], 1)[0])
    assert not index.points.any()
    naive.assert_nearest(nearest(twin, X[5], 9), X[5], dict(enumerate(X)), 9)


@each_kind
def test_an_interrupted_add_is_undone(rng, kind, monkeypatch):
    X = rng.normal(size=(900, 3)).astype("f4")
    index = filled(X[:700], kind)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(index._layout, "added_many", interrupt)
    with pytest.raises(KeyboardInterrupt):
        index.add_many(X[700:], range(700, 900))
    assert (len(index), index.slot_of(800)) == (700, -1)
    index.add_many(X[700:], range(700, 900))
    naive.assert_nearest(nearest(index, X[800], 9), X[800], dict(enumerate(X)), 9)
