"""What a stream does to the threshold and to the tuning."""

import numpy as np
import pytest

from openknn import Recognizer
from tests.recognition.data import World, accuracy, rejected, trained


def test_rates_tell_what_has_happened_lately():
    world = World(20, spread=0.4)
    model = trained(*world.draw(100, range(5)))
    assert (model.rates.recent_rejected, model.rates.recent_false_accept) == (None, None)
    verdicts = model.observe_many(world.rows([0, 1, 2, 9] * 25))
    assert model.rates.recent_rejected == pytest.approx(0.25, abs=0.03)
    model.relabel(verdicts.id[3], 1)  # was turned away
    model.relabel(verdicts.id[0], 0)
    model.relabel(verdicts.id[1], 19)  # was let in, though its class is new
    assert model.rates.recent_false_reject == pytest.approx(0.5, abs=0.01)
    assert model.rates.recent_false_accept == 1
    assert Recognizer.from_state(model.state()).rates == model.rates


def test_late_labels_correct_the_threshold_but_not_without_end():
    world = World(40, spread=0.8)
    model = trained(*world.draw(4000, range(15)), false_reject=0.05)
    world.spread = 0.95
    (X, y), later, strangers = (
        world.draw(3000, range(15)),
        *(world.draw(1000, each)[0] for each in (range(15), range(15, 40))),
    )
    before = rejected(model, later)
    for x, label in zip(X[:200], y, strict=False):
        model.relabel(model.observe(x).id, label)
    assert rejected(model, later) < 0.75 * before
    verdicts = model.observe_many(X[200:])
    for row in np.flatnonzero(verdicts.status != "known"):  # only what went wrong is labelled
        model.relabel(verdicts.id[row], y[200 + row])
    assert rejected(model, strangers) > 0.3


def test_a_column_that_starts_to_vary_is_tuned_away():
    world = World(8, width=10, spread=0.4)
    X, y = world.draw(4700)
    X = np.c_[X, 1000 * world.rng.normal(size=len(X)) * (np.arange(len(X)) >= 2500)]
    model = trained(X[:2500], y[:2500])
    for x, label in zip(X[2500:4200], y[2500:], strict=False):
        model.learn(x, label)
    assert accuracy(model, X[4200:], y[4200:]) > 0.9


@pytest.mark.parametrize("is_emptied", [True, False])
def test_a_refilled_model_is_tuned_again(is_emptied):
    world = World(6, width=8, spread=0.3)
    model = Recognizer()
    ids = model.learn_many(*world.draw(2100))
    world.centres[:, 0] = 0
    X, y = world.draw(2400)
    X[:, 0] *= 100
    if is_emptied:
        model.remove(ids)
    for start in range(0, 2100, 30):
        model.learn_many(X[start : start + 30], y[start : start + 30])
        model.remove([] if is_emptied else ids[start : start + 30])
    assert accuracy(model, X[2100:], y[2100:]) > 0.97


def test_a_first_batch_too_wide_to_tune_in_one_call_still_gets_a_threshold(rng):
    centres, y = rng.standard_normal((4, 40_000), "f4"), np.arange(210) % 4
    X = centres[y] + rng.standard_normal((210, 40_000), "f4")
    assert rejected(trained(X[:204], y[:204]), X[204:]) == 0


def test_naming_one_fault_does_not_blind_a_monitor_to_slighter_ones(rng):
    model = trained(rng.normal(size=(500, 12)), ["normal"] * 500)
    slight = rng.normal(size=(300, 12)) + 5 * np.eye(12)[1]
    before = np.mean(model.recognize_many(slight).label != "normal")
    model.observe_many(rng.normal(size=(200, 12)) + 20 * np.eye(12)[0])
    model.name(model.groups()[0].id, "fault")
    assert np.mean(model.recognize_many(slight).label != "normal") > max(before - 0.15, 0.4)


def test_a_monitor_of_sensors_far_from_zero_is_not_taken_for_a_video(rng):
    levels = rng.lognormal(4, 2, 50)
    model = trained(levels + rng.normal(size=(500, 50)), ["normal"] * 500)
    assert rejected(model, levels + rng.normal(size=(500, 50))) < 0.07
    assert rejected(model, levels + 2 * rng.normal(size=(500, 50))) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_naming_a_slight_fault_does_not_turn_most_normal_rows_away(seed):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(3, 12))

    def draw(count, step=0):
        return (
            rng.normal(size=(count, 3)) @ mixing + 0.2 * rng.normal(size=(count, 12)) + step * np.eye(12)[0]
        )

    model = trained(draw(3_000), ["normal"] * 3_000)
    model.enroll("leak", draw(5, step=1))
    assert rejected(model, draw(500)) < 0.15
