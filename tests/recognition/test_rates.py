"""Thresholds are rates, and the rates are ceilings."""

import numpy as np
import pytest

from openknn import Recognizer
from tests.recognition.data import World, accuracy, named_rightly, rejected, trained


@pytest.fixture
def world():
    """Classes that overlap enough for both kinds of error."""
    return World(n_classes=120, width=24, spread=0.9)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
def test_false_reject(world, rate):
    model = trained(*world.draw(2000, range(30)), false_reject=rate)
    assert rate / 8 < rejected(model, world.draw(4000, range(30))[0]) <= rate
    assert model.rates.false_reject == pytest.approx(rate, abs=0.002)
    assert model.rates.calibrated


def test_nobody_is_turned_away_for_nothing():
    world = World(60, width=64, spread=0.4)
    model = trained(*world.draw(1000, range(30)), false_reject=0.2)
    assert rejected(model, world.draw(1000, range(30))[0]) < 0.02
    assert rejected(model, world.draw(1000, range(30, 60))[0]) > 0.99


def test_false_accept():
    rates = []  # it holds on average over the classes that one might meet
    for world in (World(120, spread=0.9, seed=seed) for seed in range(5)):
        model = trained(*world.draw(2000, range(50)), false_accept=0.05)
        rates.append(1 - rejected(model, world.draw(2000, range(50, 120))[0]))
    assert 0.02 < np.mean(rates) < 0.06


@pytest.mark.parametrize(("spread", "most_rejected"), [(0.7, 0.04), (1.3, 0.6)])
def test_by_default_both_rates_are_low_if_they_can_be_and_false_accepts_are_capped(spread, most_rejected):
    world = World(140, spread=spread)
    model = trained(*world.draw(2000, range(40)))
    assert rejected(model, world.draw(2000, range(40))[0]) < most_rejected
    assert rejected(model, world.draw(2000, range(40, 140))[0]) > 0.88


def test_p_values_of_known_points_are_nearly_uniform_and_never_too_small(world):
    model = trained(*world.draw(2000, range(30)))
    p_values = model.recognize_many(world.draw(3000, range(30))[0]).p_value
    excess = np.quantile(p_values, [0.1, 0.3, 0.7]) - [0.1, 0.3, 0.7]
    assert 0 <= excess.min() <= excess.max() < 0.11  # a held-out example has only part of its class


@pytest.mark.parametrize("spread", [1.0, 1.3])
def test_probabilities_are_calibrated(spread):
    world = World(40, spread=spread)
    model, (T, t) = trained(*world.draw(3000)), world.draw(5000)
    verdicts = model.recognize_many(T)
    bins = np.minimum(verdicts.probability * 10, 9).astype(int)
    assert np.abs(np.bincount(bins, verdicts.probability - (verdicts.candidate == t))).sum() / len(t) < 0.05
    assert sum(verdicts[0].probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize("kind", ["jitter", "video"])
def test_bursts_of_near_copies_do_not_vouch_for_each_other(world, kind):
    X, y = world.each(25, range(8))
    noise = 0.06 * world.rng.normal(size=(len(X), 20, 24))
    frames = (X[:, None] + (noise.cumsum(axis=1) if kind == "video" else noise)).reshape(-1, 24)
    model = trained(frames, np.repeat(y, 20), false_reject=0.05)
    assert 0.01 < rejected(model, world.draw(2000, range(8))[0]) < 0.1


def test_classes_that_arrive_one_after_another_and_then_leave(world):
    model = Recognizer(false_reject=0.05)
    for x, label in zip(*world.each(100, range(20)), strict=True):
        model.learn(x, label)
    assert 0.01 < rejected(model, world.draw(3000, range(20))[0]) <= 0.05
    for label in range(14):
        model.forget(label)
    assert 0.005 < rejected(model, world.draw(3000, range(14, 20))[0]) <= 0.05


@pytest.mark.parametrize(("people", "photos"), [(1, 5), (2, 2), (3, 5), (10, 1), (10, 5)])
def test_a_tiny_gallery_works_and_says_that_it_is_not_calibrated(people, photos):
    world = World(60, width=64, spread=0.4)
    model = trained(*world.each(photos, range(people)))
    assert named_rightly(model, *world.draw(300, range(people))) > 0.9
    assert rejected(model, world.draw(300, range(people, 60))[0]) > 0.97
    assert not model.recognize(world.centres[0]).calibrated


def test_two_people_far_apart_do_not_let_in_a_third_between_them(rng):
    labels = np.repeat([0, 1], 50)
    model = trained(100 * labels[:, None] + rng.normal(size=(100, 16)), labels)
    assert rejected(model, 4 + rng.normal(size=(100, 16))) == 1
    assert rejected(model, rng.normal(size=(500, 16))) < 0.02


def test_five_examples_stand_among_classes_of_five_hundred():
    world = World(30, width=16, spread=0.7)
    model = trained(*world.each(500, range(6)), false_reject=0.05)
    for label in range(6, 10):
        model.enroll(label, world.rows([label] * 5))
    assert named_rightly(model, *world.draw(1000, range(6, 10))) > 0.75
    assert named_rightly(model, *world.draw(1000, range(6))) > 0.92
    assert rejected(model, world.draw(1000, range(10, 30))[0]) > 0.75


def test_wrong_labels_do_little_harm_and_are_listed():
    world = World(15, width=8, spread=0.5)
    (X, y), test = world.draw(3000), world.draw(3000)
    wrong = world.rng.random(3000) < 0.1
    model = trained(X, np.where(wrong, (y + world.rng.integers(1, 15, 3000)) % 15, y))
    assert accuracy(model, *test) > accuracy(trained(X, y), *test) - 0.02
    suspects = model.suspects()
    ids = [suspect.id for suspect in suspects]
    assert wrong[ids].mean() > 0.8
    assert wrong[ids].sum() > 0.9 * wrong.sum()
    assert np.mean([suspect.likely == y[suspect.id] for suspect in suspects]) > 0.8


@pytest.mark.parametrize("photos", [5, 10, 25])
def test_one_wrong_photo_of_a_lone_person_does_not_let_everybody_in(photos):
    world = World(30, width=64, spread=0.2)
    model = trained(world.rows([1] + [0] * (photos - 1)), ["ada"] * photos)
    assert named_rightly(model, world.draw(200, [0])[0], "ada") > 0.85
    assert rejected(model, world.draw(200, range(2, 30))[0]) == 1


@pytest.mark.parametrize(("people", "photos"), [(2, 5), (3, 4), (3, 15), (2, 100)])
def test_one_wild_example_moves_no_threshold(people, photos):
    world = World(30, width=32, spread=0.2)
    X, y = world.each(photos, range(people))
    X[0] = 1e6
    model = trained(X, y)
    assert named_rightly(model, *world.draw(200, range(people))) > 0.9
    assert rejected(model, world.draw(200, range(people, 30))[0]) > 0.97
    assert model.recognize(np.full(32, -300)).status == "ood"


def test_a_class_far_from_the_rest_does_not_turn_known_points_away():
    world = World(4, width=32, spread=0.3)
    world.centres[3] += 1_000
    assert named_rightly(trained(*world.each(4, range(4))), *world.draw(200)) > 0.9


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_a_photo_given_twice_does_not_lock_out_people_with_one_photo(jitter):
    world = World(8, width=64, spread=0.4)
    X, y = world.each(1, range(8))
    assert named_rightly(trained([*X, X[0] + jitter], [*y, 0]), *world.draw(200)) > 0.9


def test_one_example_each_is_cautious_in_few_dimensions():
    model = trained([[0, 0], [10, 10]], ["a", "b"])
    assert list(model.recognize_many([[1, 1], [9, 10], [-5, -5], [17, 10]]).label) == ["a", "b", None, None]


@pytest.mark.parametrize(("n_classes", "count", "share"), [(2, 600, 0.02), (2, 600, 0.1), (5, 2000, 0.1)])
def test_wrong_labels_among_few_classes_do_not_turn_known_points_away(n_classes, count, share):
    world = World(n_classes + 5, spread=0.3)
    X, y = world.draw(count, range(n_classes))
    wrong = world.rng.random(count) < share
    model = trained(X, (y + wrong * world.rng.integers(1, n_classes, count)) % n_classes)
    assert named_rightly(model, *world.draw(300, range(n_classes))) > 0.9
    assert rejected(model, world.draw(300, range(n_classes, n_classes + 5))[0]) > 0.97
