import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import (
    anomaly,
    checks,
    datasets,
    ensemble,
    evaluate,
    feature_extraction,
    metrics,
    neighbors,
    preprocessing,
)

from openknn.errors import InputError
from openknn.river import NoveltyDetector, OpenSetClassifier, OpenSetClusterer, progressive_open_set_score

SEGMENTS = list(datasets.ImageSegments().take(600))
FAR = dict.fromkeys(SEGMENTS[0][0], 1e4)


def taught(model, rows=SEGMENTS[:300]):
    for x, y in rows:
        model.learn_one(x, y)
    return model


def documents(rng, count):
    """Each of four topics has 40 words. The other words are drawn from 50,000."""
    for topic in rng.integers(4, size=count).tolist():
        words = [*(40 * topic + rng.integers(40, size=12)), *rng.integers(50_000, size=30)]
        yield " ".join(f"w{word}" for word in words), topic


@pytest.mark.parametrize("model", [OpenSetClassifier(), NoveltyDetector(), OpenSetClusterer()], ids=str)
def test_rivers_own_checks_pass_with_none_skipped(model, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # which river ships, and need not download
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_it_beats_rivers_knn_in_progressive_validation():
    peer = preprocessing.StandardScaler() | neighbors.KNNClassifier(engine=neighbors.LazySearch(1_000))
    ours, theirs = (
        evaluate.progressive_val_score(SEGMENTS, model, metrics.Accuracy()).get()
        for model in (OpenSetClassifier(abstain=False), peer)
    )
    assert ours > theirs


def test_it_works_in_an_ensemble_in_a_pipeline():
    model = preprocessing.StandardScaler() | ensemble.BaggingClassifier(OpenSetClassifier(k=8), 3, seed=0)
    assert evaluate.progressive_val_score(SEGMENTS[:400], model, metrics.Accuracy()).get() > 0.7


def test_abstaining_and_options_survive_cloning():
    model = OpenSetClassifier(k=3)
    assert taught(model.clone()).predict_one(FAR) is None
    assert taught(model.clone({"unknown_label": "?"})).predict_one(FAR) == "?"
    guesser = taught(model.clone({"abstain": False, "vote": "uniform"}))
    assert guesser.predict_one(FAR) == guesser.recognize_one(FAR).candidate != None  # noqa: E711
    assert guesser.recognizer.options == {"false_reject": 0.05, "k": 3, "vote": "uniform"}
    assert model.clone({"false_accept": 0.1}).recognizer.options == {"false_accept": 0.1, "k": 3}


def test_copies_go_on_learning_by_themselves():
    model = taught(OpenSetClassifier())
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert twin.recognize_one(FAR) == model.recognize_one(FAR)
        twin.learn_one(FAR | {"new key": 2}, "far")
        assert twin.predict_one(FAR | {"new key": 2}) == "far"
    assert (len(model.recognizer), model.recognizer.width) == (300, len(FAR))


def test_classes_learned_before_a_key_came_are_still_recognised(rng):
    model = taught(OpenSetClassifier(abstain=False))
    later = [(x | {"pascal": 101_325 + rng.normal()}, y) for x, y in SEGMENTS[300:]]
    taught(model, [(x, y) for x, y in later if y != "grass"])
    assert np.mean([model.predict_one(x) == y for x, y in later if y == "grass"]) > 0.9


@pytest.mark.parametrize("keys", ["xyz", "abcz", "ab"], ids=["other keys", "one more", "one fewer"])
@pytest.mark.parametrize("together", [False, True])
def test_a_late_class_that_differs_only_in_its_keys_is_told_apart(keys, together, rng):
    model = OpenSetClassifier(abstain=False)
    rows = [({key: rng.normal(20) for key in each}, each) for each in ["abc"] * 50 + [keys] * 20]
    if together:
        model.learn_many(pd.DataFrame([x for x, _ in rows[:50]]), ["abc"] * 50)
        model.learn_many(pd.DataFrame([x for x, _ in rows[50:]]), [keys] * 20)
    else:
        taught(model, rows)
    for each in ["abc", keys] * 10:
        assert model.predict_one({key: rng.normal(20) for key in each}) == each


def test_a_dict_with_none_of_the_known_keys_is_unknown():
    assert taught(OpenSetClassifier()).predict_one({"something else": 1}) is None


def test_a_refused_label_changes_nothing():
    model = taught(OpenSetClassifier())
    before = pickle.dumps(model)
    with pytest.raises(InputError, match="is a list"):
        model.learn_one({"new key": 1}, ["a"])
    with pytest.raises(InputError, match="mix bools with ints"):
        model.learn_many(pd.DataFrame({"new key": [1, 2]}), [2, True])
    assert pickle.dumps(model) == before


def test_a_forgotten_class_leaves_the_probabilities():
    model = taught(OpenSetClassifier())
    model.recognizer.forget("sky")
    assert model.predict_proba_one(FAR).keys() == model.recognizer.classes.keys()


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_batches_keep_their_library_and_none_stays_none(library):
    names = sorted({y for _, y in SEGMENTS})
    model, rows = OpenSetClassifier(), [x for x, _ in SEGMENTS[:400]]
    model.learn_many(
        library.DataFrame(rows), library.Series([float(names.index(y)) for _, y in SEGMENTS[:400]])
    )
    queries = [rows[0], FAR]
    labels = model.predict_many(library.DataFrame(queries))
    assert isinstance(labels, library.Series)
    assert labels.to_list() == [names.index(SEGMENTS[0][1]), None]
    chances = np.asarray(model.predict_proba_many(library.DataFrame(queries)))
    assert chances == pytest.approx(np.array([list(model.predict_proba_one(x).values()) for x in queries]))


@pytest.mark.parametrize("words", [feature_extraction.TFIDF, feature_extraction.BagOfWords])
def test_text_is_learned_at_a_bounded_width(words, rng):
    model = OpenSetClassifier(abstain=False)
    assert progressive_open_set_score(documents(rng, 400), words() | model).accuracy > 0.85
    assert model.recognizer.width < 1_100


def test_text_is_learned_in_batches(rng):
    words, model = feature_extraction.BagOfWords(), OpenSetClassifier(abstain=False)
    texts, topics = map(pd.Series, zip(*documents(rng, 400), strict=True))
    model.learn_many(words.transform_many(texts[:300]), topics[:300])
    assert (model.predict_many(words.transform_many(texts[300:])) == topics[300:]).mean() > 0.9
    assert model.recognizer.width < 1_100


def test_a_threshold_on_the_anomaly_score_is_a_rate(rng):
    detector = NoveltyDetector()
    detector.learn_many(pd.DataFrame(rng.normal(size=(1_000, 3))))
    assert 0.03 < (detector.score_many(pd.DataFrame(rng.normal(size=(2_000, 3)))) > 0.95).mean() < 0.08
    guard = anomaly.ThresholdFilter(detector, 0.99)
    guard.learn_one({0: 9, 1: 9, 2: 9})
    guard.learn_one({0: 0, 1: 0, 2: 0})
    assert len(detector.recognizer) == 1_001


def test_anomalies_that_recur_and_are_learned_still_score_high():
    scores = evaluate.progressive_val_score(
        datasets.Shuttle().take(1_000), NoveltyDetector(), metrics.ROCAUC()
    )
    assert scores.get() > 0.9


def test_clusters_are_found_while_keys_arrive(rng):
    model, kinds = OpenSetClusterer(abstain=True), rng.integers(3, size=1_200).tolist()
    points = (rng.normal(size=(1_200, 5)) + 12 * np.eye(5)[kinds]).tolist()
    rows = [dict(enumerate(point[: 3 if step < 10 else 5])) for step, point in enumerate(points)]
    assert model.predict_one(rows[0]) == -1
    evaluate.progressive_val_score(zip(rows, kinds, strict=True), model, metrics.AdjustedRand())
    found = [(model.predict_one(x), kind) for x, kind in zip(rows, kinds, strict=True)]
    placed = [pair for pair in found if pair[0] != -1]
    assert len(placed) > 900
    assert len(set(placed)) == len(dict(placed)) <= model.n_clusters <= 8  # no cluster mixes kinds
    assert model.predict_one(dict.fromkeys(range(5), 50)) == -1


def test_clusters_are_predicted_before_they_settle_and_can_be_named(rng):
    model = OpenSetClusterer()
    rows = [{"x": x + 20 * (step % 2), "y": y} for step, (x, y) in enumerate(rng.normal(size=(600, 2)))]
    for x in rows[:40]:
        model.learn_one(x)
    assert not model.recognizer.classes
    assert len({-1, model.predict_one(rows[0]), model.predict_one(rows[1])}) == 3
    for x in rows[40:]:
        model.learn_one(x)
    model.recognizer.rename(f"group-{model.predict_one({'x': 0, 'y': 0})}", "west")
    assert model.predict_one({"x": 0, "y": 0}) == "west"


def test_the_evaluator_counts_every_outcome(capsys):
    class Scripted:
        def predict_one(self, x):
            return x

        def learn_one(self, x, y):
            assert y != "hidden"

    stream = [
        (None, "a"),
        ("a", "a"),
        ("a", "a"),
        (None, "a"),
        ("a", "b"),
        ("a", "b"),
        *[(None, "hidden")] * 2,
    ]
    score = progressive_open_set_score(stream, Scripted(), hidden=["hidden"], print_every=8)
    assert (score.points, score.coverage, score.accuracy, score.overall) == (8, 4 / 8, 2 / 4, 5 / 8)
    assert (score.false_reject, score.unseen, score.false_accept) == (1 / 4, 4, 1 / 4)
    assert capsys.readouterr().out.startswith("accuracy 50.0% at coverage 50.0%")
    assert "accuracy n/a at coverage n/a" in repr(progressive_open_set_score([], Scripted()))


def test_the_evaluator_knows_the_unknown_label_inside_a_pipeline():
    scores = [
        progressive_open_set_score(SEGMENTS[:200], preprocessing.MinMaxScaler() | model, hidden=["sky"])
        for model in (OpenSetClassifier(), OpenSetClassifier(unknown_label="?"))
    ]
    assert scores[0] == scores[1]
    assert scores[0].coverage < 0.98
