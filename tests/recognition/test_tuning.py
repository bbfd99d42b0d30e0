import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError
from openknn.metric import Weighted
from tests.recognition.data import World, accuracy, named_rightly, rejected, segments, trained


@pytest.mark.parametrize("count", [15, 600])
def test_features_in_very_different_units(count):
    world = World(3, width=6, spread=0.2)
    world.centres[:, 0] = 0
    units = np.array([1e6, 1, 1e-3, 10, 1, 1e-6])
    (X, y), (T, t) = world.draw(count), world.draw(500)
    model = Recognizer()
    for x, label in zip(X * units, y, strict=True):
        model.learn(x, label)
    assert accuracy(model, T * units, t) > 0.98


def test_useless_features_are_turned_down():
    world = World(8, width=60, spread=1.0)
    world.centres = np.pad(3 * world.centres[:, :4], ((0, 0), (0, 56)))
    (X, y), (T, t) = world.draw(800), world.draw(1000)
    X[:, 4:], T[:, 4:] = 3 * X[:, 4:], 3 * T[:, 4:]
    model = trained(X, y)
    assert "relevance" in model.tune().chosen.view
    assert accuracy(model, T, t) > accuracy(trained(X, y, metric="euclidean"), T, t) + 0.1


def test_variation_that_all_classes_share_is_whitened_away():
    world = World(20, width=48, spread=0.6)
    lighting = world.rng.normal(size=(6, 48))
    (X, y), (T, t) = world.draw(600, range(12)), world.draw(600, range(12))
    X, T = (rows + 2 * world.rng.normal(size=(600, 6)) @ lighting for rows in (X, T))
    model = trained(X, y, false_reject=0.05)
    assert "whitened" in model.tune().chosen.view
    assert named_rightly(model, T, t) > named_rightly(
        trained(X, y, false_reject=0.05, metric="euclidean"), T, t
    )
    assert 0 < rejected(model, T) <= 0.05


def test_tune_reports_what_it_tried():
    report = trained(*World(spread=1.0).draw(300)).tune()
    assert report.chosen in report.tried
    assert {setting.vote for setting in report.tried} == {"local", "uniform", "distance", "kernel"}
    errors = dict(report.curve)
    assert errors[report.chosen.k] == report.chosen.error < errors[1]


def test_tuning_leaves_the_users_options_alone():
    report = trained(*World(spread=1.0).draw(300), k=7, vote="kernel", metric="manhattan").tune()
    assert {(setting.view, setting.vote, setting.k) for setting in report.tried} == {
        ("manhattan", "kernel", 7)
    }
    only_k = trained(*World().draw(300), k=3).tune()
    assert {setting.k for setting in only_k.tried} == {3}


def test_there_is_nothing_to_tune_on_in_an_empty_model():
    with pytest.raises(InputError, match="no labelled examples"):
        Recognizer().tune()


def test_a_live_model_switches_metric_without_losing_a_point():
    model = trained([[0, 0], [0, 1], [5, 9], [5, 8]], ["a", "a", "b", "b"], metric="euclidean")
    assert model.recognize([0, 9]).candidate == "b"
    model.set_metric(Weighted([1, 0]))
    assert (model.recognize([0, 9]).candidate, len(model)) == ("a", 4)
    with pytest.raises(InputError, match="is all zeros"):
        model.set_metric("cosine")
    assert model.recognize([0, 9]).candidate == "a"


def test_a_rate_that_is_asked_for_is_put_to_use_on_real_data():
    (X, y), shares = segments(), []
    for part in range(3):
        is_test, is_known = np.arange(len(y)) % 3 == part, ~np.isin(y, ["grass", "path"])
        model = trained(X[~is_test & is_known], y[~is_test & is_known], false_reject=0.05)
        shares.append(rejected(model, X[is_test & is_known]))
    assert 0.01 < np.mean(shares) <= max(shares) <= 0.05


def test_quality_on_real_data_stays_above_its_floor():
    X, y = segments()
    is_test, is_unseen = np.arange(len(y)) % 3 == 0, np.isin(y, ["grass", "path"])
    model = trained(X[~is_test & ~is_unseen], y[~is_test & ~is_unseen], false_reject=0.05)
    known = is_test & ~is_unseen
    assert accuracy(model, X[known], y[known]) > 0.94
    assert rejected(model, X[known]) <= 0.05
    novelties = model.recognize_many(X).novelty
    assert np.mean(novelties[is_unseen][:, None] > novelties[known]) > 0.96
    model.set_options(false_reject=None)
    assert rejected(model, X[known]) < 0.25
    assert rejected(model, X[is_unseen]) > 0.95


def test_distances_too_small_to_square_are_scaled():
    world = World()
    X, y = world.each(3, range(3))
    model = trained(X * 1e-25, y)
    assert set(model.recognize_many(world.centres[:3] * 1e-25).status) == {"known"}
    assert set(model.recognize_many(world.centres[3:] * 1e-25).status) <= {"novel", "ood"}
