import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError, LimitError, NotFoundError
from tests.stream.scenes import CENTRES, cloud, holds_any, mixture, saved, share_named, taught, teach_singly


def test_pruning_to_a_size_reports_what_went_and_keeps_both_boundaries(rng):
    model = taught(rng, 2_000)
    before, report = model.classes, model.prune(keep=0.1)
    assert (report.before.points, report.after.points, len(model), len(report.removed)) == (
        2_000,
        200,
        200,
        1_800,
    )
    assert dict(report.losses) == {label: before[label] - size for label, size in model.classes.items()}
    assert report.after.accuracy > 0.99
    assert share_named(model, cloud(rng, 1, 500), 1) > 0.95
    assert share_named(model, cloud(rng, 5, 500), None) > 0.98
    assert not set(model.recognize(CENTRES[0]).neighbors.ids) & set(report.removed)


@pytest.mark.parametrize(("keep", "left"), [(50, 50), (50.0, 50), (1, 300), (1_000, 300), (1e-9, 3)])
def test_keep_is_a_share_or_a_count_and_spares_a_point_of_each_class(rng, keep, left):
    model = taught(rng)
    model.prune(keep)
    assert (len(model), len(model.classes)) == (left, 3)


@pytest.mark.parametrize("noise", [0, 2])
def test_plain_pruning_halves_a_redundant_model_and_keeps_its_accuracy(rng, noise):
    (X, y), model = mixture(rng, range(4), 8_000), Recognizer()
    X += noise * rng.normal(size=X.shape)
    model.learn_many(X[:3_000], y[:3_000])
    before = np.mean(model.recognize_many(X[3_000:]).candidate == y[3_000:])
    model.prune()
    assert len(model) <= 1_500
    assert np.mean(model.recognize_many(X[3_000:]).candidate == y[3_000:]) > before - 0.01


def test_plain_pruning_spares_a_model_that_needs_every_point(rng):
    places, model = rng.uniform(size=(1_000, 6)), Recognizer()
    for _ in range(2):
        model.learn_many(places + 0.001 * rng.normal(size=places.shape), np.arange(1_000) % 4)
    model.prune()
    assert np.mean(model.recognize_many(places).candidate == np.arange(1_000) % 4) > 0.97


def test_plain_pruning_drops_the_interior_in_many_dimensions_too(rng):
    y = rng.integers(3, size=1_000)
    X, model = rng.normal(size=(6, 256))[np.r_[y, y + 3]] * 3 + rng.normal(size=(2_000, 256)), Recognizer()
    model.learn_many(X[:600], y[:600])
    before = model.recognize_many(X[600:]).label
    model.prune()
    assert len(model) <= 150
    assert np.mean(model.recognize_many(X[600:]).label != before) <= 0.03


def test_plain_pruning_leaves_alone_a_model_too_small_to_judge_by(rng):
    assert taught(rng, 30).prune().removed == Recognizer().prune().removed == []


@pytest.mark.parametrize("frames", [1, 10])
@pytest.mark.parametrize("capped", [False, True])
def test_false_reject_holds_after_pruning_even_with_bursts(rng, capped, frames):
    X, y = (np.repeat(column, frames, axis=0) for column in mixture(rng, range(4), 4_000 // frames))
    model = Recognizer(false_reject=0.1, max_points=400 if capped else None)
    X += 0.02 * rng.normal(size=X.shape)
    if capped:
        teach_singly(model, X, y)
    else:
        model.learn_many(X, y)
        model.prune(400)
    assert 0 < share_named(model, mixture(rng, range(4), 3_000)[0], None) <= 0.1


def test_hart_keeps_a_subset_that_names_every_example_rightly(rng):
    X, y = mixture(rng, range(3), 600)
    X += 2 * rng.normal(size=X.shape)
    model = Recognizer(k=1, vote="uniform", metric="euclidean")
    model.learn_many(X, y)
    assert len(model.prune(rule="hart").removed) > 300
    assert model.recognize_many(X).candidate.tolist() == y.tolist()


def test_wilson_drops_wrong_labels_but_no_whole_class(rng):
    model = taught(rng)
    wrong = model.learn(CENTRES[0], 1)
    model.learn(CENTRES[2], "lone")
    assert model.prune(rule="Wilson").removed == [wrong]


@pytest.mark.parametrize(
    "arguments",
    [(0,), (-1,), (2.5,), (np.nan,), (np.inf,), (True,), ("half",), (None, "best"), (0.5, "hart")],
)
def test_bad_arguments_change_nothing(rng, tmp_path, arguments):
    model = taught(rng, 60)
    before = saved(model, tmp_path)
    with pytest.raises(InputError, match=r"keep|rule"):
        model.prune(*arguments)
    assert saved(model, tmp_path) == before


def test_a_merged_point_says_that_it_cannot_be_taken_out(rng):
    model = taught(rng)
    removed, reserved = model.prune(3).removed, {each.id for each in model.examples(origin="reserve")}
    absorbed, prototype = min(set(removed) - reserved), model.recognize(CENTRES[0]).neighbors.ids[0]
    for call in model.remove, lambda id: model.relabel(id, 2):
        with pytest.raises(NotFoundError, match="merged"):
            call(absorbed)
        with pytest.raises(InputError, match="merged"):
            call(prototype)


def test_forgetting_after_pruning_and_renaming_leaves_no_byte(rng, tmp_path):
    model, secret = taught(rng), cloud(rng, 4, 100)
    model.learn_many(secret, ["ada"] * 50 + ["bo"] * 50)
    model.prune(0.2)
    model.rename("bo", "ada")
    assert holds_any(model, tmp_path, secret)
    model.forget("ada")
    assert not holds_any(model, tmp_path, secret)
    assert share_named(model, secret, None) == 1


def test_denials_outlast_pruning(rng):
    model, x = taught(rng), cloud(rng, 0, 1)[0]
    model.deny(x, 0)
    model.prune(0.1)
    assert (len(model), model.recognize(x).label) == (30, None)


@pytest.mark.parametrize("metric", ["cosine", "manhattan", "hamming", "jaccard"])
def test_every_metric_survives_pruning(rng, metric):
    y = rng.integers(3, size=600)
    X = ((rng.random((3, 64)) < 0.3)[y] ^ (rng.random((600, 64)) < 0.05)).astype(float)
    model = Recognizer(metric=metric)
    model.learn_many(X[:400], y[:400])
    model.prune(0.1)
    assert np.mean(model.recognize_many(X[400:]).label == y[400:]) > 0.9


def test_a_rare_class_survives_100_000_points_of_others_under_a_cap(rng):
    model = Recognizer(max_points=500)
    model.enroll("rare", cloud(rng, 5, 12))
    for _ in range(500):
        model.learn_many(*mixture(rng, range(3), 200))
        assert len(model) <= 500
    assert model.classes["rare"] == 12
    assert share_named(model, cloud(rng, 5, 300), "rare") > 0.85
    assert share_named(model, cloud(rng, 0, 300), 0) > 0.9
    assert share_named(model, cloud(rng, 6, 300), None) > 0.95


def test_a_cap_refuses_more_classes_than_it_has_points(rng):
    model = taught(rng, 30, max_points=3)
    for call in lambda: model.learn(CENTRES[4], 4), lambda: model.learn_many(CENTRES[:2], [0, 4]):
        with pytest.raises(LimitError, match="max_points=3"):
            call()
    assert model.classes == {0: 1, 1: 1, 2: 1}


def test_self_labelled_points_can_be_retracted_after_merging(rng):
    model = taught(rng, max_points=100)
    model.observe_many(cloud(rng, 4, 300))
    model.name(model.groups()[0].id, 0)
    assert len(model) <= 100
    model.retract()
    assert share_named(model, cloud(rng, 4, 100), None) == 1
    assert share_named(model, cloud(rng, 0, 100), 0) > 0.9


@pytest.mark.parametrize("option", ["threshold", "ood_threshold"])
def test_plain_pruning_heeds_a_distance_that_was_set(option, rng):
    y = np.arange(3_000) % 3
    X = 9 * np.eye(3)[y, :2] + rng.uniform(size=(3_000, 2))
    model = Recognizer(**{option: 0.08})
    model.learn_many(X[:1_500], y[:1_500])
    before = np.mean(model.recognize_many(X[1_500:]).label == y[1_500:])
    model.prune()
    assert np.mean(model.recognize_many(X[1_500:]).label == y[1_500:]) > before - 0.03 > 0.8
