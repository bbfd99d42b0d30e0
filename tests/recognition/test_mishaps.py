"""Galleries as people enrol them. Trouble stays local, and the ranges stay honest."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine

from openknn import Recognizer
from tests.recognition.data import World, named_rightly, rejected, trained


class People(World):
    """Unit vectors, where the examples of one sitting share half of their noise."""

    def __init__(self, seed, n_classes=40):
        super().__init__(n_classes, width=128, spread=0.6, seed=seed)

    def rows(self, labels):
        return unit(super().rows(labels))

    def sitting(self, label, count, own=0.7):
        noise = np.sqrt(1 - own**2) * self.rng.normal(size=128) + own * self.rng.normal(size=(count, 128))
        return unit(self.centres[label] + self.spread * noise)


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("f4")


def enrolled(gallery, **options):
    model = Recognizer(**options)
    for label, rows in enumerate(gallery):
        model.enroll(label, rows)
    return model


MISHAPS = {
    "none": lambda people, photos: photos,
    "one sitting": lambda people, photos: [people.sitting(label, 5) for label in range(4)],
    "one video": lambda people, photos: [people.sitting(label, 30, own=0.15) for label in range(4)],
    "one from a video": lambda people, photos: [*photos[:3], people.sitting(3, 30, own=0.15)],
    "thrice": lambda people, photos: [np.tile(rows, (3, 1)) for rows in photos],
    "two names": lambda people, photos: [*photos, people.rows([3] * 5)],
    "a huge class": lambda people, photos: [*photos[:3], people.rows([3] * 400)],
    "a wrong photo": lambda people, photos: [*photos[:3], people.rows([3, 3, 3, 3, 39])],
    "another scale": lambda people, photos: [*photos[:3], 30 * photos[3]],
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_mishap_locks_nobody_else_out_and_lets_no_stranger_in(mishap):
    shares = []
    for people in map(People, range(4)):
        model = enrolled(MISHAPS[mishap](people, [people.rows([label] * 5) for label in range(4)]))
        strangers = people.draw(100, range(4, 39))[0]
        shares.append([named_rightly(model, *people.draw(100, range(3))), rejected(model, strangers)])
    assert (np.mean(shares, axis=0) > [0.9, 0.97]).all()


@pytest.mark.parametrize(("photos", "own"), [(2, 1), (5, 0.7), (30, 0.15), (200, 0.15)])
def test_one_person_is_recognised_and_strangers_are_not(photos, own):
    shares = []
    for people in map(People, range(6)):
        model = enrolled([people.sitting(0, photos, own)])
        shares.append([rejected(model, people.draw(100, labels)[0]) for labels in ([0], range(1, 40))])
    assert np.mean(shares, axis=0) == pytest.approx([0, 1], abs=0.2)


@pytest.mark.parametrize("session", [None, "monday"])
def test_a_rate_holds_next_week_for_people_enrolled_in_one_sitting(session):
    people, model = People(0), Recognizer(false_reject=0.05)
    for label in range(25):
        model.enroll(label, people.sitting(label, 5), session=session)
    assert rejected(model, people.draw(500, range(25))[0]) <= 0.05
    assert rejected(model, people.draw(500, range(25, 40))[0]) > 0.9
    assert model.rates.calibrated == (session is None)


def test_sessions_hold_the_rate_where_the_order_says_nothing():
    world = World(8, spread=0.9)
    X, y = world.each(25, range(8))
    sessions = world.rng.permutation(np.repeat(np.arange(len(X)), 20))
    frames = X[sessions] + 0.06 * world.rng.normal(size=(len(sessions), 24))
    model = Recognizer(false_reject=0.05)
    model.learn_many(frames, y[sessions], sessions=sessions)
    assert 0.005 < rejected(model, world.draw(2000)[0]) < 0.07


def test_rows_sorted_by_a_feature_give_the_threshold_of_shuffled_ones():
    world = World(12, width=3, spread=0.25)
    (X, y), later = world.draw(1500, range(4)), world.draw(3000, range(4))[0]
    shuffled, ordered = (
        trained(X[rows], y[rows], false_reject=0.1) for rows in (slice(None), X[:, 0].argsort())
    )
    assert rejected(ordered, later) == pytest.approx(rejected(shuffled, later), abs=0.025)


def test_the_same_examples_give_nearly_the_same_threshold_however_they_come():
    world = World(60, width=48, spread=1.0)
    (X, y), strangers = world.each(10, range(12)), world.draw(1000, range(12, 60))[0]
    models = [
        trained(X, y),
        enrolled(X.reshape(12, 10, 48)[::-1]),
        Recognizer(),
        trained(np.tile(X, (2, 1)), np.tile(y, 2)),
    ]
    for row in world.rng.permutation(len(X)):
        models[2].learn(X[row], y[row])
    assert np.ptp([rejected(model, strangers) for model in models]) < 0.05


def test_the_ranges_cover_what_happens_and_narrow_as_examples_come():
    covered, widths = [], []
    for seed in range(12):
        world = World(60, width=16 * (1 + seed % 3), spread=0.8, seed=seed)
        for n_classes, shots in (2, 3), (20, 30):
            model = trained(*world.each(shots, range(n_classes)))
            known, strangers = (
                world.draw(300, labels)[0] for labels in (range(n_classes), range(n_classes, 60))
            )
            errors = np.array([rejected(model, known), 1 - rejected(model, strangers)])
            low, high = np.array([model.rates.false_reject_range, model.rates.false_accept_range]).T
            covered.append((low <= errors) & (errors <= high))
            widths.append(np.sum(high - low))
    assert np.mean(covered) > 0.75
    assert np.mean(widths[1::2]) < 0.6 * np.mean(widths[::2])


def test_there_are_ranges_from_the_first_example_on():
    model = Recognizer()
    assert model.rates.false_reject_range is None
    model.learn([1.0, 2, 3], "ada")
    assert model.rates.false_reject is None
    assert 0 <= model.rates.false_reject_range[0] < model.rates.false_reject_range[1] <= 1


@pytest.mark.parametrize("n_people", [1, 4])
@pytest.mark.parametrize("scale", [0.05, 20])
def test_vectors_at_another_scale_are_ood_and_enroll_says_so(n_people, scale):
    people = People(0)
    model = enrolled([people.rows([label] * 5) for label in range(n_people)])
    assert set(model.recognize_many(scale * people.draw(50)[0]).status) == {"ood"}
    assert model.enroll(10, people.rows([10] * 3)).ood == []
    assert model.enroll(11, scale * people.rows([11] * 3)).ood == [0, 1, 2]
    assert model.recognize(scale * people.rows([11])[0]).status != "ood"


def test_ood_takes_a_small_share_of_strangers_and_most_of_another_encoder():
    people = People(0, n_classes=120)
    people.centres += 0.7 * people.rng.normal(size=128)
    model, strangers = trained(*people.each(8, range(60))), people.draw(1000, range(60, 120))[0]
    assert 0.01 < np.mean(model.recognize_many(strangers).status == "ood") < 0.2
    assert len(model.enroll(200, strangers[:20, ::-1]).ood) >= 18


@pytest.mark.parametrize(
    ("load", "shots", "floor", "ceiling"),
    [(load_digits, 5, 0.5, 0.15), (load_digits, 80, 0.75, 0.15), (load_wine, 20, 0.5, 0.15)],
)
def test_defaults_on_real_tables_stay_above_their_floors(load, shots, floor, ceiling):
    X, y = load(return_X_y=True)
    classes, shares = np.unique(y), []
    for first in range(3):
        known = np.roll(classes, 4 * first)[: (len(classes) + 1) // 2]
        taught = np.concatenate([np.flatnonzero(y == label)[:shots] for label in known])
        later = np.setdiff1d(np.flatnonzero(np.isin(y, known)), taught)
        model = trained(X[taught], y[taught])
        shares.append([named_rightly(model, X[later], y[later]), 1 - rejected(model, X[~np.isin(y, known)])])
    right, let_in = np.mean(shares, axis=0)
    assert right > floor
    assert let_in < ceiling
