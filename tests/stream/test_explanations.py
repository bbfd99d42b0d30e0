import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError
from tests.stream.scenes import CENTRES, WIDTH, cloud, taught


def test_a_small_sensor_that_is_far_out_comes_before_a_large_one_that_is_not(rng):
    X, model = [3_000, 0.5, 7] + rng.normal(size=(200, 3)) * [100, 0.01, 1], Recognizer()
    rows = [dict(zip(["speed", "gap", "flow"], x, strict=True)) for x in X]
    model.learn_many(rows, ["normal"] * 200, refs=list(map(str, range(200))))
    row = {"speed": 3_150, "gap": 0.4, "flow": 7}
    why = model.explain(row, n=2)
    first, _ = why.features
    assert (first.name, first.value, first.expected) == ("gap", 0.4, pytest.approx(0.5, abs=0.02))
    assert -20 < first.deviation < -5
    assert why.examples == model.recognize(row).neighbors.ids
    assert why.refs == list(map(str, why.examples))
    assert "nearest to 'normal': gap is 0.4, expected 0." in str(why)


def test_what_is_expected_depends_on_the_other_features(rng):
    load, model = rng.uniform(0, 100, 500), Recognizer(metric="euclidean")
    model.learn_many(load[:, None] + rng.normal(size=(500, 6)), ["normal"] * 500)
    first = model.explain([20, 20, 35, 20, 20, 20]).features[0]
    assert (first.name, first.expected) == (2, pytest.approx(22, abs=3))


def test_a_point_is_compared_with_its_nearest_class_alone(rng):
    model, X = taught(rng), CENTRES[:3] + 7 * np.eye(WIDTH)[6]
    explanations = model.explain_many(X)
    assert explanations == [model.explain(x) for x in X]
    for label, why in enumerate(explanations):
        assert (why.candidate, why.features[0].name) == (label, 6)
        assert set(why.examples) <= {example.id for example in model.examples(label)}


def test_categories_are_named_and_blank_cells_are_not(rng):
    rows = [{"bytes": 500 + rng.normal(), "delay": rng.normal(), "protocol": "tcp"} for _ in range(200)]
    rows += [{"bytes": rng.normal(), "delay": rng.normal(), "protocol": "udp"} for _ in range(200)]
    (model := Recognizer()).learn_many(rows, ["web"] * 200 + ["dns"] * 200)
    why = model.explain({"bytes": 520, "delay": None, "protocol": "icmp"})
    assert why.status != "known"
    assert [(each.name, each.value) for each in why.features] == [("protocol", "icmp"), ("bytes", 520)]
    assert why.features[0].expected == "tcp"
    assert "protocol" not in [each.name for each in model.explain(rows[0] | {"delay": 9}).features]
    model.observe_many([row | {"protocol": "icmp"} for row in rows[:20]])
    first = model.episodes()[0].features[0]
    assert (first.name, first.value, first.expected) == ("protocol", "icmp", "tcp")


def test_length_is_not_strange_to_the_cosine(rng):
    model = taught(rng, metric="cosine")
    assert abs(model.explain(100 * CENTRES[0]).features[0].deviation) < 2


def test_a_group_lists_what_sets_it_apart(rng):
    model = taught(rng)
    model.observe_many(cloud(rng, 0, 60) + 12 * np.eye(WIDTH)[7])
    first = model.groups()[0].features[0]
    assert (first.name, first.value) == (7, pytest.approx(12, abs=2))


def test_the_smallest_models_explain_what_they_can():
    model = Recognizer()
    assert (model.explain([1, 2]).features, model.explain_many([])) == ([], [])
    model.learn([1, 0], "a")
    assert model.explain([1, 0]).features == []
    (only,) = model.explain([1, 5]).features
    assert (only.name, only.expected, np.isfinite(only.deviation)) == (1, 0, True)
    with pytest.raises(InputError, match="n"):
        model.explain([1, 5], n=-1)
