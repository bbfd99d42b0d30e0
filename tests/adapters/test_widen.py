import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError
from openknn.metric import Weighted


def padded(rows):
    return np.pad(rows, ((0, 0), (0, 4)))


@pytest.mark.parametrize("metric", [None, "cosine"])
def test_widening_keeps_examples_prototypes_and_observations(metric, rng):
    kinds = np.arange(400) % 4
    rows = rng.normal(size=(400, 8)) + 12 * np.eye(8)[kinds]
    model = Recognizer(metric=metric, max_points=100)
    model.learn_many(rows[kinds < 3], kinds[kinds < 3])
    model.observe_many(rows[kinds == 3])
    late, classes, groups = (
        model.observe(rows[0]).id,
        model.classes,
        [each.members for each in model.groups()],
    )
    model.widen(12)
    for twin in Recognizer.from_state(model.state()), model:
        assert (twin.width, twin.classes, [each.members for each in twin.groups()]) == (12, classes, groups)
        twin.observe_many(padded(rows[:20]))
        twin.relabel(late, 0)
        twin.name(twin.groups()[0].id, 3)
        assert twin.recognize_many(padded(rows)).candidate.tolist() == kinds.tolist()


@pytest.mark.parametrize(
    ("options", "first", "width"),
    [({}, [1, 2], 1), ({}, [1, 2], 2.5), ({}, {"a": 1}, 3), ({"metric": Weighted([1, 2])}, [1, 2], 3)],
)
def test_a_refused_widening_changes_nothing(options, first, width):
    model = Recognizer(**options)
    model.learn(first, "ada")
    with pytest.raises(InputError, match="width"):
        model.widen(width)
    assert model.recognize(first).label == "ada"
