"""Verdicts on a claimed class, and on several looks at one individual."""

import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError, NotFoundError
from openknn.river import OpenSetClassifier
from tests.recognition.data import World, trained


@pytest.fixture
def world():
    return World(n_classes=60, width=32, spread=0.9)


@pytest.fixture
def model(world):
    return trained(*world.each(8, range(20)))


def known(verdicts):
    return np.mean([verdict.status == "known" for verdict in verdicts])


def test_only_a_listed_class_is_known(model, world):
    X, y = world.draw(600, range(30))
    plain, claimed = model.recognize_many(X), model.recognize_many(X, among=[3, 4])
    assert set(claimed.candidate) == {3, 4}
    assert (
        np.mean((claimed.label == y)[np.isin(y, [3, 4])])
        >= np.mean((plain.label == y)[np.isin(y, [3, 4])])
        > 0.7
    )
    is_outdone = ~np.isin(plain.candidate.astype(int), [3, 4])
    assert known(claimed[is_outdone]) == 0
    assert (claimed.novelty[is_outdone] > model.novelty_threshold).all()
    assert [model.recognize(x, among=(4, 3)) for x in X[:20]] == list(claimed[:20])


def test_listing_every_class_changes_nothing_and_listing_none_admits_nobody(model, world):
    X = world.draw(50)[0]
    assert list(model.recognize_many(X, among=model.classes.keys())) == list(model.recognize_many(X))
    assert {(each.label, each.candidate) for each in model.recognize_many(X, among=[])} == {(None, None)}
    assert Recognizer().recognize(X[0], among=[]).label is None
    with pytest.raises(NotFoundError, match="'ada'"):
        model.recognize(X[0], among="ada")


def test_a_rate_that_was_asked_for_is_not_relaxed_for_a_claim(model, world):
    model.set_options(false_accept=0.02)
    X = world.draw(500)[0]
    assert np.array_equal(model.recognize_many(X, among=5).label == 5, model.recognize_many(X).label == 5)


def test_several_looks_turn_fewer_away_and_let_no_more_strangers_in(model, world):
    def shares(classes):
        looks = [world.rows([each] * 3) for each in classes]
        return known(model.recognize_many(np.concatenate(looks))), known(map(model.recognize_as_one, looks))

    (single, together), (strangers, strangers_together) = (
        shares([*range(20)] * 5),
        shares([*range(20, 60)] * 3),
    )
    assert 1 - together <= (1 - single) / 2
    assert strangers_together <= strangers + 0.02


def test_copies_add_no_confidence(model, world):
    for x in world.draw(20)[0]:
        assert model.recognize_as_one([x] * 9) == model.recognize(x)
        frames = x + 0.01 * world.rng.normal(size=(30, 32))
        assert model.recognize_as_one(frames).novelty == pytest.approx(model.recognize(x).novelty, abs=0.02)


@pytest.mark.parametrize("bad", [0, 50, "other"])
def test_one_bad_look_spoils_nothing(bad):
    world = World()
    model = trained(*world.each(10, range(6)))
    for each in range(6):
        row = world.rows([each + 1]) if bad == "other" else np.full((1, 24), bad)
        assert model.recognize_as_one(np.r_[world.rows([each] * 3), row]).label == each
    assert model.recognize_as_one(world.rows([0] * 3), among=[1]).label is None


def test_looks_at_two_sides_of_a_class_are_that_class(rng):
    sides = 9 * np.eye(8)
    model = trained(np.repeat(sides[:4], 50, axis=0) + rng.normal(size=(200, 8)), np.repeat([0, 0, 1, 2], 50))
    assert model.recognize_as_one(sides[[0, 1, 0, 1]] + 0.5 * rng.normal(size=(4, 8))).label == 0


def test_several_looks_do_not_slip_under_a_plain_distance(model, world):
    looks = [world.rows([each] * 5) for each in range(20, 60)]
    model.set_options(metric="euclidean")
    nearest = [near.distances[0] for near in model.recognize_many(np.concatenate(looks)).neighbors]
    model.set_options(threshold=np.quantile(nearest, 0.1))
    assert known(map(model.recognize_as_one, looks)) <= 0.15
    assert known(model.recognize_as_one(world.rows([each] * 5)) for each in range(20)) > 0.7


def test_the_mean_of_noise_or_of_a_crowd_is_nobody(model, world):
    rng = world.rng
    assert {model.recognize_as_one(8 * rng.normal(size=(20, 32))).status for _ in range(5)} == {"ood"}
    crowds = [world.rows(rng.integers(20, 60, size=20)) for _ in range(60)]
    assert known(map(model.recognize_as_one, crowds)) <= 0.12


@pytest.mark.filterwarnings("error")
def test_looks_are_pooled_where_denials_rule_out_the_other_classes():
    model = trained(np.repeat(np.eye(4)[:2], 5, axis=0), np.repeat([0, 1], 5))
    model.deny([0, 1, 0.5, 0], 0)
    looks = np.eye(4)[1] + 0.1 * np.array([[0, 0, 0, 1], [0, 0, 0, -1], [1, 0, 0, 0]])
    assert model.recognize_as_one(looks).candidate == 1


def test_no_looks_are_refused_and_an_empty_model_knows_none(model):
    with pytest.raises(InputError, match="at least one"):
        model.recognize_as_one([])
    assert Recognizer().recognize_as_one(np.eye(3)).status == "novel"


def test_a_budget_of_labels_is_kept_and_goes_to_new_classes():
    world, model, asked = World(), OpenSetClassifier(), []
    y = np.r_[world.rng.integers(2, size=1_000), np.where(world.rng.random(1_000) < 0.02, 5, 0)].tolist()
    for row, (x, label) in enumerate(zip(world.rows(y).tolist(), y, strict=True)):
        if model.wants_label(x := dict(enumerate(x))):
            model.learn_one(x, label)
            asked.append(label)
        assert len(asked) <= 1 + 0.05 * (row + 1)
    assert (len(asked) > 80, 5 in asked) == (True, True)
    with pytest.raises(InputError, match="budget"):
        model.wants_label(x, 5)


@pytest.mark.parametrize(
    "change",
    [
        lambda model, world: model.learn(world.draw(1, [0])[0][0], 0),
        lambda model, world: model.remove(model.examples(0)[0].id),
        lambda model, world: model.rename(1, 0),
        lambda model, world: model.set_metric("manhattan"),
    ],
)
def test_earlier_questions_leave_no_mark_on_later_answers(model, world, change):
    looks = world.draw(4, [3])[0]

    def answers(model):
        verdicts = model.recognize_as_one(looks), model.recognize_as_one(looks, among=[3, 4])
        return [(verdict.status, verdict.novelty) for verdict in verdicts]

    unasked, before = Recognizer.from_state(model.state()), answers(model)
    assert answers(model) == before
    for each in model, unasked:
        change(each, World(n_classes=60, width=32, spread=0.9))
    assert answers(model) == answers(unasked) != before
