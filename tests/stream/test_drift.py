import numpy as np
import pytest

from openknn import Recognizer
from openknn.recognition.events import Drift
from tests.stream.scenes import CENTRES, cloud, mixture, share_named, taught, teach_singly


def drifts(model):
    events = []
    model.subscribe(lambda event: isinstance(event, Drift) and events.append(event))
    return events


@pytest.mark.parametrize("max_points", [None, 300])
def test_swapped_labels_are_followed_and_a_quiet_class_stays(rng, max_points):
    model = taught(rng, 600, drift=True, max_points=max_points)
    events = drifts(model)
    teach_singly(model, *mixture(rng, [0, 1], 300))
    assert events == []
    X, y = mixture(rng, [0, 1], 500)
    model.learn_many(X, 1 - y)
    assert [(event.signal, event.rate > event.expected) for event in events] == [("errors", True)]
    for kind, label in (0, 1), (1, 0), (2, 2):
        assert share_named(model, cloud(rng, kind, 200), label) > 0.85


def test_without_drift_no_example_is_dropped(rng):
    model = taught(rng)
    X, y = mixture(rng, [0, 1], 300)
    teach_singly(model, X, 1 - y)
    assert len(model) == 600


def test_wrong_labels_and_new_classes_displace_next_to_nothing(rng):
    model, (X, y) = Recognizer(drift=True), mixture(rng, range(3), 2_000)
    events = drifts(model)
    teach_singly(model, X, np.where(rng.random(2_000) < 0.05, (y + 1) % 3, y))
    size = len(model)
    model.enroll("new", cloud(rng, 5, 20))
    assert (len(model), events) == (size + 20, [])
    assert size > 1_900


def test_rejections_above_their_target_are_reported_once(rng):
    model = taught(rng, 1_000, drift=True, false_reject=0.05)
    events = drifts(model)
    model.observe_many(mixture(rng, range(3), 3_000)[0])
    assert events == []
    model.observe_many(mixture(rng, range(4), 1_000)[0])
    assert [(event.signal, event.expected) for event in events] == [("rejections", model.rates.false_reject)]


def test_each_of_several_rises_is_reported(rng):
    model = taught(rng, 1_000, drift=True, false_reject=0.05)
    events = drifts(model)
    for turn in range(1, 6):
        model.observe_many(mixture(rng, range(3), 160)[0])
        assert len(events) == turn - 1
        model.observe_many(cloud(rng, 2 + turn, 300))
        assert len(events) == turn


def test_a_rise_on_top_of_a_rise_is_reported(rng):
    model = taught(rng, 1_000, drift=True, false_reject=0.05)
    events = drifts(model)
    model.observe_many(mixture(rng, range(4), 500)[0])
    model.observe_many(cloud(rng, 5, 300))
    assert [event.rate > 0.7 for event in events] == [False, True]


def test_examples_fade_but_a_quiet_class_keeps_its_newest(rng):
    model = Recognizer(half_life=100)
    quiet, old = model.enroll("quiet", cloud(rng, 3, 30)).ids, cloud(rng, 0, 100)
    model.enroll("moving", old)
    teach_singly(model, cloud(rng, 1, 1_000), ["moving"] * 1_000)
    assert 400 <= model.classes["moving"] <= 430
    assert sorted(model.recognize(CENTRES[3]).neighbors.ids[:5]) == quiet[-5:]
    assert model.classes["quiet"] == 5
    assert share_named(model, cloud(rng, 3, 100), "quiet") > 0.5
    assert share_named(model, old, "moving") == 0


def test_a_class_that_is_begun_while_errors_are_up_leaves_a_quiet_neighbour_whole(rng):
    model = taught(rng, 600, range(4), drift=True)
    events = drifts(model)
    teach_singly(model, *mixture(rng, [0, 1], 100))
    size = model.classes[3]
    X, y = mixture(rng, [0, 1], 80)
    teach_singly(model, X, 1 - y)
    assert len(events) == 1
    for x in cloud(rng, 3, 10) + 0.9 * CENTRES[4]:
        model.learn(x, "new")
    assert model.classes[3] >= size - 3
