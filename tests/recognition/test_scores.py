"""What the scores promise: quality beside plain peers, and the shapes that once fooled them."""

import numpy as np
import pytest
from sklearn.covariance import LedoitWolf
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

from openknn import Recognizer
from tests.recognition.data import World, accuracy, rejected, trained


def separation(usual, strange):
    return roc_auc_score(np.repeat([0, 1], [len(usual), len(strange)]), np.r_[usual, strange])


def test_the_gap_between_two_clusters_of_a_class_is_not_that_class():
    world = World(6, width=32, spread=0.3)
    X, clusters = world.each(100, range(6))
    model = trained(X, clusters % 5)
    assert rejected(model, (world.rows([0] * 300) + world.rows([5] * 300)) / 2) > 0.95
    assert rejected(model, world.rows([0, 5] * 150)) < 0.03


@pytest.mark.parametrize("count", [60, 1_000])
def test_the_middle_of_a_ring_is_not_on_the_ring(rng, count):
    angles = rng.uniform(0, 2 * np.pi, count + 200)
    X = 10 * np.c_[np.cos(angles), np.sin(angles)] + 0.1 * rng.normal(size=(len(angles), 2))
    model = trained(X[:count], ["ring"] * count)
    assert model.recognize(X[:count].mean(axis=0) + 0.01).status != "known"
    assert rejected(model, X[count:]) < 0.25


def test_a_wild_class_does_not_drown_the_feature_that_tells_the_others_apart(rng):
    def draw(count):
        y, X = rng.integers(5, size=count), rng.normal(size=(count, 30))
        X[:, 0] = np.where(y == 4, 300 * X[:, 0], X[:, 0] + 7 * y)
        return X * np.logspace(-3, 3, 30), y

    model, (T, t) = trained(*draw(1_000)), draw(1_000)
    assert accuracy(model, T[t < 4], t[t < 4]) > 0.95


def test_unseen_digits_stand_out_more_than_in_a_forest():
    X, y = load_digits(return_X_y=True)
    is_later = np.arange(len(y)) % 2 == 1
    taught, tests = ~is_later & (y < 6), (X[is_later & (y < 6)], X[is_later & (y >= 6)])
    model, forest = (
        trained(X[taught], y[taught]),
        ExtraTreesClassifier(random_state=0).fit(X[taught], y[taught]),
    )
    ours = separation(*(model.recognize_many(rows).novelty for rows in tests))
    peer = separation(*(-forest.predict_proba(rows).max(axis=1) for rows in tests))
    assert 1 - ours < 0.8 * (1 - peer)


def test_a_monitor_beats_the_usual_detectors_whatever_the_units_and_despite_a_glitch():
    X, y = load_digits(return_X_y=True)
    X = (X + np.random.default_rng(0).normal(0, 0.01, X.shape))[:, X.std(axis=0) > 1]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    normal, units = X[y < 5], np.logspace(-4, 4, X.shape[1])
    tests = normal[1::2], X[y >= 5]
    taught = normal[::2] * units
    taught[0, :20] *= 1e4
    model = trained(taught, ["normal"] * len(taught))
    ours = separation(*(model.recognize_many(rows * units).novelty for rows in tests))
    outliers, gaussian = LocalOutlierFactor(novelty=True).fit(normal[::2]), LedoitWolf().fit(normal[::2])
    assert ours > separation(*(-outliers.score_samples(rows) for rows in tests))
    assert ours > separation(*map(gaussian.mahalanobis, tests))


def test_only_a_contaminated_model_doubts_a_remote_cluster_that_it_has_learned(rng):
    def draw(count):
        is_remote = rng.random(count) < 0.04
        return np.where(is_remote[:, None], 6, rng.normal(size=(count, 6))) + 0.1 * rng.normal(
            size=(count, 6)
        ), is_remote

    (X, _), (T, is_remote) = draw(1_000), draw(2_000)
    model = trained(X, ["normal"] * len(X), false_reject=0.05)
    assert rejected(model, T[is_remote]) == 0
    model.set_options(contaminated=True)
    assert roc_auc_score(is_remote, model.recognize_many(T).novelty) > 0.95
    assert rejected(model, T) < 0.07


def test_a_new_class_counts_at_once_and_leaves_no_trace_when_it_is_forgotten():
    world = World(12)
    X, y = world.each(30, range(11))
    model, T = Recognizer(metric="euclidean"), world.draw(100)[0]
    model.learn_many(X, y)
    before = model.recognize_many(T).novelty
    model.enroll(11, world.rows([11] * 3))
    assert set(model.recognize_many(world.rows([11] * 50)).candidate) == {11}
    model.forget(11)
    np.testing.assert_allclose(model.recognize_many(T).novelty, before, atol=1e-4)


@pytest.mark.parametrize("count", [25, 80])
def test_a_small_monitor_with_one_large_reading_turns_anomalies_away(rng, count):
    def draw(count, shift=0):
        return np.c_[1_000 + 100 * rng.random(count), shift + 0.4 * rng.normal(size=(count, 7))]

    model = trained(draw(count), ["normal"] * count)
    assert rejected(model, draw(300, shift=2)) > 0.95
    assert rejected(model, draw(300)) < 0.2
