"""What a verdict says, from an empty model up, and under the textbook rules."""

import numpy as np
import pytest

from openknn import Recognizer, Status
from openknn.metric import Weighted
from tests.recognition.data import World, accuracy, named_rightly, rejected, segments, trained


def test_an_empty_model_knows_nothing():
    model = Recognizer()
    verdict = model.recognize([1, 2, 3])
    assert (verdict.status, verdict.label, verdict.candidate, verdict.calibrated) == (
        "novel",
        None,
        None,
        False,
    )
    assert (verdict.probabilities, verdict.neighbors.ids) == ({}, [])
    assert list(model.recognize_many(np.ones((2, 5))).status) == ["novel", "novel"]
    assert (len(model), model.classes, model.width, model.suspects()) == (0, {}, None, [])


def test_a_lone_example_admits_only_its_copies():
    model = trained([[1.0, 2.0]], ["ada"])
    assert model.recognize([1, 2]).label == "ada"
    other = model.recognize([1, 2.001])
    assert (other.status, other.candidate, other.calibrated) == ("novel", "ada", False)


def test_one_class_rejects_at_most_a_twentieth_of_its_own_and_all_strangers():
    world = World()
    model = trained(*world.draw(1000, [0]))
    assert 0.002 < rejected(model, world.draw(2000, [0])[0]) <= 0.05
    assert set(model.recognize_many(world.draw(200, range(1, 12))[0]).status) == {"novel"}
    assert model.rates.false_accept is None


def test_known_novel_and_ood():
    world = World(n_classes=20)
    model = trained(*world.draw(1500, range(15)))
    assert named_rightly(model, *world.draw(500, range(15))) > 0.98
    assert np.mean(model.recognize_many(world.draw(500, range(15, 20))[0]).status == "novel") > 0.95
    assert set(model.recognize_many(50 * world.draw(100)[0]).status) == {Status.OOD}


def test_direction_alone_tells_foreign_data():
    world = World(n_classes=20, width=64)
    world.centres = 3 * np.abs(world.centres)
    model = trained(*world.draw(1000, range(15)), metric="euclidean")
    faint, unseen = world.rng.normal(size=(100, 64)) * 0.3, world.draw(100, range(15, 20))[0]
    assert np.mean(model.recognize_many(faint).status == "ood") > 0.95
    assert np.mean(model.recognize_many(unseen).status == "ood") < 0.1


@pytest.mark.parametrize(
    "options", [{}, {"vote": "distance", "k": 3}, {"metric": "cosine"}, {"metric": "manhattan"}]
)
def test_a_query_gets_the_same_verdict_alone_and_in_a_batch(options):
    world = World(spread=1.0)
    model = trained(*world.draw(400, range(8)), **options)
    X = np.vstack([world.draw(500)[0], 30 * world.draw(5)[0]])
    verdicts = model.recognize_many(X)
    assert list(verdicts) == [model.recognize(x) for x in X]
    assert set(verdicts.status) >= {"known", "novel"}


def test_the_columns_of_a_batch_are_its_verdicts_fields():
    world = World()
    verdicts = trained(*world.draw(200, range(6))).recognize_many(world.draw(30)[0])
    for field in verdicts[0].FIELDS:
        assert list(getattr(verdicts, field)) == [getattr(verdict, field) for verdict in verdicts]
    assert len(verdicts[verdicts.status == "known"]) == np.sum(verdicts.label != None)  # noqa: E711


def test_a_verdict_reads_well_and_names_its_neighbours():
    model = trained([[0, 0], [0, 1], [6, 8]], ["ada", "ada", "bo"], vote="uniform", k=3, threshold=2)
    verdict = model.recognize([0, 0])
    assert verdict.neighbors == ([0, 1, 2], ["ada", "ada", "bo"], [0, 1, 10])
    assert verdict.probabilities == pytest.approx({"ada": 2 / 3, "bo": 1 / 3})
    assert repr(verdict).startswith("Verdict(known 'ada', probability=0.67, p_value=")
    assert repr(model.recognize([0, -3])).startswith("Verdict(novel, candidate='ada'")


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"]])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_tied_vote_goes_to_the_nearer_class(labels, order):
    model = trained(np.array([[1.0], [-2.0]])[order], np.array(labels)[order], vote="uniform", k=2)
    assert model.recognize([0]).candidate == labels[0]
    assert model.recognize([0]).ambiguous


def test_equal_distances_go_to_the_most_common_class():
    model = trained(
        [[1, 0], [0, 1], [-1, 0], [5, 5]], ["a", "b", "b", "a"], vote="uniform", k=1, metric="euclidean"
    )
    assert model.recognize([0, 0]).probabilities == pytest.approx({"b": 2 / 3, "a": 1 / 3})


def test_ties_are_followed_however_many_there_are():
    model = trained(np.ones((1024, 2)), ["early"] * 400 + ["late"] * 624, vote="uniform", k=1)
    verdict = model.recognize([1, 1])
    assert (verdict.label, verdict.probability) == ("late", pytest.approx(624 / 1024))


def test_copies_are_known_at_distance_zero(rng):
    vectors = rng.normal(size=(5, 8))
    model = trained(np.repeat(vectors, 100, axis=0), np.repeat(np.arange(5), 100))
    verdicts = model.recognize_many(vectors)
    assert list(verdicts.label) == [0, 1, 2, 3, 4]
    assert {max(near.distances) for near in verdicts.neighbors} == {0}
    assert rejected(model, rng.normal(size=(50, 8))) == 1


def test_plain_distances_as_thresholds():
    model = trained([[0, 0], [100, 0]], ["a", "b"], threshold=5, ood_threshold=20)
    assert list(model.recognize_many([[3, 4], [3, 4.1], [0, 20], [0, 21]]).status) == [
        "known",
        "novel",
        "novel",
        "ood",
    ]


@pytest.mark.parametrize("width", [2, 8, 32])
def test_the_rates_of_a_plain_distance_are_those_that_come(width):
    rng = np.random.default_rng(width)
    centres, y = rng.normal(size=(3, width)), np.arange(900) % 3
    X, later = centres[y] + rng.normal(0, 0.15, size=(2, len(y), width))
    nearest = np.array(
        [near.distances[0] for near in trained(X, y, threshold=1).recognize_many(later).neighbors]
    )
    model = trained(X, y, threshold=np.quantile(nearest, 0.9))
    low, high = model.rates.false_reject_range
    assert model.rates.false_reject == pytest.approx(rejected(model, later), abs=0.06)  # folds are sparser
    assert 0.02 < low < model.rates.false_reject < high < 0.25


def test_the_distance_vote_weighs_by_the_distances_that_it_reports():
    verdict = trained([[4, 3], [3, 4]], ["a", "b"], metric="cosine", vote="distance", k=2).recognize([1, 0])
    assert verdict.neighbors.distances == pytest.approx([0.2, 0.4])
    assert verdict.probabilities == pytest.approx({"a": 2 / 3, "b": 1 / 3})


def test_a_threshold_is_in_the_units_of_the_metric():
    by_cosine = trained([[1, 0]], ["a"], metric="cosine", threshold=0.25)
    assert by_cosine.recognize([8, 6]).neighbors.distances == pytest.approx([0.2])
    assert list(by_cosine.recognize_many([[8, 6], [6, 8]]).label) == ["a", None]
    weighted = trained([[0, 0]], ["a"], metric=Weighted([1, 0]), threshold=1)
    assert list(weighted.recognize_many([[0.9, 99], [1.1, 0]]).label) == ["a", None]


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_present_or_absent_features(metric, rng):
    patterns, labels = rng.random((8, 100)) < 0.3, rng.integers(8, size=600)
    X = patterns[labels] ^ (rng.random((600, 100)) < 0.03)
    taught = (labels < 6) & (np.arange(600) < 400)
    model = trained(X[taught], labels[taught], metric=metric)
    assert named_rightly(model, X[400:][labels[400:] < 6], labels[400:][labels[400:] < 6]) > 0.95
    assert rejected(model, X[labels >= 6]) == 1


@pytest.mark.parametrize("options", [{}, {"metric": "euclidean"}])
def test_data_shifted_by_a_million_gets_the_same_answers(options):
    world = World(spread=0.9)
    (X, y), T = world.draw(300, range(8)), world.draw(200)[0]
    near = trained(X, y, **options).recognize_many(T)
    far = trained(X.astype(float) + 1e6, y, **options).recognize_many(T.astype(float) + 1e6)
    assert [n.ids[0] for n in far.neighbors] == [n.ids[0] for n in near.neighbors]
    assert np.mean(far.label == near.label) > 0.98


def test_a_point_between_two_classes_is_ambiguous_and_not_new(rng):
    labels = np.arange(900) % 3
    X = np.array([[0, 0], [3, 0], [0, 30]])[labels] + rng.normal(size=(900, 2))
    verdicts = trained(X, labels, false_reject=0.05).recognize_many(
        np.c_[np.full(21, 1.5), np.linspace(-0.5, 0.5, 21)]
    )
    assert verdicts.ambiguous.mean() > 0.25
    assert set(verdicts.label) <= {0, 1}
    assert not trained(X, labels).recognize([-1, 0]).ambiguous


@pytest.mark.parametrize("seed", range(6))
def test_where_classes_overlap_being_near_an_example_never_counts_against_its_class(seed):
    world = World(3, width=2, spread=0.6, seed=seed)
    (X, y), test = world.draw(300), world.draw(2000)
    model = trained(X, y)
    assert accuracy(model, X, y) > accuracy(model, *test) - 0.03


def test_distinct_rows_get_distinct_classes():
    world = World()
    model = trained(*world.draw(400, range(6)))
    photo = np.vstack([world.rows([0]), world.centres[0], world.rows([1])])
    assert list(model.recognize_many(photo).label) == [0, 0, 1]
    assert list(model.recognize_many(photo, distinct=True).label) == [None, 0, 1]


@pytest.mark.parametrize("vote", ["local", "uniform"])
def test_a_heavier_example_has_more_say(vote):
    for weights, winner in ([5, 1], "left"), ([1, 5], "right"):
        model = Recognizer(vote=vote, k=2)
        model.learn_many([[-1.0], [1.0]], ["left", "right"], weights)
        assert model.recognize([0]).candidate == winner


def test_a_point_off_constant_rows_has_a_small_p_value():
    model = trained(np.ones((50, 3)), ["normal"] * 50)
    assert model.recognize([1, 1, 21]).p_value == pytest.approx(1 / 50)
    assert model.recognize([1, 1, 1]).p_value == 1


@pytest.mark.parametrize("count", [20, 50, 200])
def test_a_few_dozen_rows_of_one_class_are_taken_for_what_is_normal(rng, count):
    models = [trained(rng.normal(size=(count, 3)), ["normal"] * count) for _ in range(8)]
    assert np.mean([rejected(model, rng.normal(size=(200, 3))) for model in models]) < 0.1
    assert np.mean([rejected(model, 10 + rng.normal(size=(20, 3))) for model in models]) > 0.9


def test_one_small_class_leaves_the_threshold_of_the_others_nearly_alone():
    (X, y), rises = segments(), []
    for seed in range(5):
        old = np.random.default_rng(seed).permutation(np.flatnonzero(y != "path"))
        taught, later = old[:1_200], old[1_200:]
        more = np.append(taught, np.flatnonzero(y == "path")[:5])
        before, after = (rejected(trained(X[each], y[each]), X[later]) for each in (taught, more))
        rises.append(after - before)
    assert np.mean(rises) < 0.06
