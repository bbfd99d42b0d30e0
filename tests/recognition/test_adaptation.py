"""The whitened view, and the local vote without its second opinion."""

import pickle

import numpy as np
import pytest

from openknn.recognition.points.examples import Examples
from openknn.recognition.scoring.adaptation import adapted, is_adapted
from openknn.recognition.scoring.transform_fitting import FeatureStatistics
from tests.recognition.data import World, accuracy, rejected, trained


def whitened(X, y):
    examples = Examples.of(np.arange(len(X)), X)._replace(codes=np.asarray(y, np.int32))
    return adapted(FeatureStatistics(examples).plain(), examples)


def stretch(transform, direction):
    ends = transform.project(np.array([0 * direction, direction]))
    return np.linalg.norm(ends[1] - ends[0]) / np.linalg.norm(direction)


def readings(rng, count):
    """Twelve sensors, in units of their own, that follow three loads."""
    fixed = np.random.default_rng(1)
    loads, units = fixed.normal(size=(3, 12)), 10 ** fixed.normal(size=12)
    return (rng.normal(size=(count, 3)) @ loads + 0.2 * rng.normal(size=(count, 12))) * units, units


@pytest.mark.parametrize("width", [12, 80])
def test_steps_within_a_cluster_shrink_and_the_way_between_two_clusters_does_not(rng, width):
    lighting, gap, other = np.linalg.qr(rng.normal(size=(width, 3)))[0].T
    X = 60 * rng.normal(size=(40, 1)) * lighting + 0.1 * rng.normal(size=(40, width))
    X[::2] += 1_000 * gap
    transform = whitened(X, np.zeros(40))
    assert stretch(transform, lighting) < 0.4
    assert min(stretch(transform, gap), stretch(transform, other)) > 0.8  # forty rows leave some noise


def test_a_feature_that_parts_neighbours_of_two_classes_is_stressed(rng):
    y, X = np.arange(400) % 2, rng.normal(size=(400, 6))
    X[:, 0] = 2 * y + 0.1 * X[:, 0]
    telling, *others = (stretch(whitened(X, y), axis) for axis in np.eye(6))
    assert telling > 2 * max(others)


@pytest.mark.parametrize("scale", [1e-25, 1e14])
def test_the_whitening_is_the_same_at_any_scale(rng, scale):
    X, y = readings(rng, 200)[0], np.arange(200) % 2
    usual, scaled = (whitened(rows, y).axes for rows in (X, X * scale))
    assert len(usual)
    np.testing.assert_allclose(scaled.T @ scaled, usual.T @ usual, atol=0.01)


def test_copies_and_lone_examples_have_no_steps_to_whiten():
    assert not is_adapted(whitened(np.eye(4)[[0, 1] * 10], [0, 1] * 10))
    assert not is_adapted(whitened(np.eye(4), range(4)))


def test_a_monitor_sees_a_sensor_that_leaves_the_others_though_it_stays_in_range(rng):
    (X, units), T = readings(rng, 1_000), readings(rng, 1_000)[0]
    model = trained(X, ["normal"] * len(X))
    assert rejected(model, T) < 0.07
    assert rejected(model, T + 1.5 * units * np.eye(12)[5]) > 0.9


@pytest.mark.parametrize("n_classes", [1, 3])
def test_a_forgotten_class_leaves_no_trace_in_a_whitened_view(rng, n_classes):
    (X, units), T = readings(rng, 900), readings(rng, 100)[0]
    y = np.minimum(np.arange(900) // 200, n_classes)
    X[:, :4] += units[:4] * np.eye(4)[y]
    model, never = trained(X, y), trained(X[y < n_classes], y[y < n_classes])
    model.forget(n_classes)
    assert is_adapted(model._model.gallery.transform)
    assert model.recognize_many(T).novelty.tolist() == never.recognize_many(T).novelty.tolist()


def test_a_lone_class_skips_the_second_opinion_until_a_rival_comes():
    world = World(2)
    model = trained(*world.each(150, [0]))
    assert not model.tune().chosen.second_opinion
    model.enroll(1, world.rows([1] * 5))
    assert model._model.scorer.voting.regresses


def test_the_second_opinion_is_skipped_where_it_does_harm_and_a_saved_model_agrees():
    world = World(3, width=64, spread=2.0)
    model, (T, t) = trained(*world.draw(600), k=32, vote="local"), world.draw(300)
    report = model.tune()
    asked, skipped = (each for each in report.tried if each.view == report.chosen.view)
    assert (asked.second_opinion, skipped.second_opinion, report.chosen) == (True, False, skipped)
    assert skipped.error < asked.error
    assert accuracy(model, T, t) > 0.95
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.recognize_many(T).novelty.tolist() == model.recognize_many(T).novelty.tolist()


def test_the_second_opinion_is_kept_where_it_helps():
    assert trained(*World(spread=1.5).draw(600), k=32, vote="local").tune().chosen.second_opinion


def test_a_monitor_notices_one_of_many_correlated_sensors_stepping_out(rng):
    mixing = rng.normal(size=(12, 40)) / 12**0.5

    def draw(count, step=0):
        return (
            rng.normal(size=(count, 12)) @ mixing + 0.05 * rng.normal(size=(count, 40)) + step * np.eye(40)[0]
        )

    model = trained(draw(1_500), ["normal"] * 1_500)
    assert rejected(model, draw(300, step=1.2)) > 0.9
    assert rejected(model, draw(300)) < 0.1
