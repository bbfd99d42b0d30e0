import numpy as np
import pytest

from openknn import Store
from openknn.density import DensityClassifier
from openknn.errors import InputError, NotFoundError
from tests.density import naive


def learned(X, y, **options):
    model = DensityClassifier(**options)
    model.learn_many(X, y)
    return model


@pytest.mark.parametrize("k", [1, 4, 15])
def test_the_balloon_form_equals_the_knn_vote(rng, k):
    X, T = rng.integers(6, size=(300, 3)), rng.integers(6, size=(40, 3)) + 0.5  # full of tied distances
    y = np.r_[0, 1, 2, rng.choice(3, 297, p=[0.6, 0.3, 0.1])]
    store, model = Store(), learned(X, y, kernel="boxcar", k=k)
    store.add_many(X)
    voters = y[store.search_many(T, k).ids]
    votes = np.array([np.bincount(row, minlength=3) for row in voters])
    joint = np.transpose(
        [np.exp(model.log_density_many(T, label)) * np.mean(y == label) for label in range(3)]
    )
    np.testing.assert_allclose(joint / joint.sum(axis=1, keepdims=True), votes / k)
    assert np.array_equal(model.predict_proba_many(T), votes / k)
    nearest_winners = [max(row, key=tally.__getitem__) for row, tally in zip(voters, votes, strict=True)]
    assert model.predict_many(T) == nearest_winners


@pytest.mark.parametrize("kernel", naive.PROFILES)
def test_class_densities_and_bayes_rule(rng, kernel):
    X, T, y = rng.normal(size=(90, 2)), rng.normal(size=(7, 2)), np.repeat(["a", "b"], [60, 30])
    model, weights = learned(X, y, kernel=kernel, bandwidth=2), naive.weights(kernel, X, T, 2)
    np.testing.assert_allclose(
        np.exp(model.log_density_many(T, "b")), weights[:, 60:].mean(axis=1), rtol=1e-4
    )
    assert np.exp(model.log_density(T[0])) == pytest.approx(weights[0].mean(), rel=1e-4)
    assert model.predict_proba(T[0])["b"] == pytest.approx(weights[0, 60:].sum() / weights[0].sum(), rel=1e-4)


def test_the_default_copes_with_mixed_units(rng):
    y = rng.integers(2, size=600)
    X = np.c_[y * 1e-3 + 2e-4 * rng.normal(size=600), 1e4 * rng.normal(size=600)]
    model = learned(X[:400], y[:400])
    assert np.mean(model.predict_many(X[400:]) == y[400:]) > 0.97
    assert model.sample(200, 1, seed=0)[:, 0].mean() == pytest.approx(1e-3, rel=0.1)


def test_beyond_all_kernels_the_nearest_point_decides():
    model = learned([[0], [1], [10]], ["a", "a", "b"], kernel="tricube", bandwidth=1)
    assert model.predict_proba([50]) == {"a": 0, "b": 1}
    assert model.log_density([50]) == -np.inf


def test_classes_come_and_go():
    model = DensityClassifier()
    assert (model.predict([0]), model.predict_proba([0])) == (None, {})
    ids = [model.learn([x], label) for x, label in [(0, "a"), (5, 7), (9, "c")]]
    model.remove(ids[0])
    assert model.classes == {7: 1, "c": 1}
    assert list(model.predict_proba([0])) == [7, "c"]
    assert model.predict([0]) == 7
    with pytest.raises(NotFoundError):
        model.log_density([0], "a")
    with pytest.raises(InputError, match="bools with ints"):
        model.learn_many([[1], [2]], ["d", True])
    assert model.classes == {7: 1, "c": 1}


def test_replayed_rows_do_not_collapse_the_bandwidth(rng):
    X = rng.normal(size=(400, 3))
    y = X[:, 0] + rng.normal(0, 0.5, 400) > 0
    once, twice = DensityClassifier(), DensityClassifier()
    once.learn_many(X[:300], y[:300])
    twice.learn_many(np.tile(X[:300], (2, 1)), np.tile(y[:300], 2))
    np.testing.assert_allclose(twice.predict_proba_many(X[300:]), once.predict_proba_many(X[300:]), atol=0.01)
    assert twice.predict_many(X[:300]) == y[:300].tolist()
