import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, load_wine, make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from openknn.errors import InputError
from openknn.sklearn import NoveltyDetector, OpenSetClassifier

X, Y = load_digits(return_X_y=True)


@pytest.mark.parametrize("model", [OpenSetClassifier(), NoveltyDetector()], ids=str)
def test_scikit_learns_own_checks_pass(model):
    results = check_estimator(model, on_skip=None)
    # That one runs only if scipy was started in its array API mode.
    assert {each["check_name"] for each in results if each["status"] != "passed"} <= {"check_array_api_input"}
    check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.mark.parametrize(
    ("metric", "vote"),
    [("euclidean", "uniform"), ("euclidean", "distance"), ("manhattan", "distance"), ("cosine", "distance")],
)
def test_plain_settings_equal_kneighbors_apart_from_ties(metric, vote):
    rows, labels = make_classification(700, n_informative=8, n_classes=4, random_state=0)
    ours, theirs = (
        model.fit(rows[:500], labels[:500])
        for model in (
            OpenSetClassifier(k=5, vote=vote, metric=metric),
            KNeighborsClassifier(weights=vote, metric=metric),
        )
    )
    chances, expected = ours.predict_proba(rows[500:]), theirs.predict_proba(rows[500:])
    assert chances == pytest.approx(expected, abs=1e-5)
    untied = np.diff(np.sort(expected)[:, -2:]).ravel() > 1e-5
    assert np.array_equal(ours.predict(rows[500:])[untied], theirs.predict(rows[500:])[untied])
    assert np.array_equal(ours.predict(rows[500:]), chances.argmax(axis=1))


def test_partial_fit_takes_a_class_that_sorts_first():
    names = np.array(list("abcdefghij"))[Y]
    model = OpenSetClassifier(unknown_label="unknown").partial_fit(X[Y > 0], names[Y > 0])
    assert np.mean(model.predict(X[Y == 0]) == "unknown") > 0.8
    model.partial_fit(X[Y == 0][:40], names[Y == 0][:40], classes=["a", "z"])
    assert "".join(model.classes_) == "abcdefghijz"
    assert np.mean(model.predict(X[Y == 0][40:]) == "a") > 0.8
    assert model.predict_proba(X[Y == 0][40:]).mean(axis=0)[0] > 0.9
    with pytest.raises(ValueError, match="Mix of label input types"):
        model.partial_fit(X[:2], [1, 2])


@pytest.mark.parametrize(
    ("labels", "unknown"),
    [
        ([3, 4], -1),
        ([3, 4], "none"),
        (["a", "b"], -1),
        ([False, True], -1),
        ([3.0, 4.0], -1),
        (np.uint8([3, 4]), -1),
    ],
)
def test_the_unknown_label_changes_no_other_label(labels, unknown):
    model = OpenSetClassifier(unknown_label=unknown).fit([[0], [1], [10], [11]], np.repeat(labels, 2))
    assert model.predict([[0], [11], [500]]).tolist() == [*labels, unknown]


def test_it_works_in_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), OpenSetClassifier())
    frame, kinds = load_wine(return_X_y=True, as_frame=True)
    search = GridSearchCV(pipeline, {"opensetclassifier__k": [1, 9]}, cv=3, error_score="raise").fit(
        frame, kinds
    )
    assert search.best_score_ > 0.9
    assert search.best_estimator_[-1].recognizer_.columns == list(frame)


def test_wide_sparse_rows_are_never_made_dense(rng):
    topics = rng.integers(4, size=3_000)
    words = np.hstack(
        [40 * topics[:, None] + rng.integers(40, size=(3_000, 12)), rng.integers(10**5, size=(3_000, 8))]
    )
    rows = sparse.csr_array(
        (np.ones(words.size), words.ravel(), np.arange(0, words.size + 1, 20)), (3_000, 10**5)
    )
    model = OpenSetClassifier().fit(rows[:200], topics[:200])
    assert model.recognizer_.width == 2_048
    assert model.score(rows[200:400], topics[200:400]) > 0.95
    with pytest.raises(InputError, match="TruncatedSVD"):
        OpenSetClassifier(metric="cosine").fit(rows, topics)


def test_the_detector_flags_its_share_of_normal_rows_and_most_others(rng):
    normal = pd.DataFrame(rng.permutation(X[Y < 5]))
    detector = NoveltyDetector(false_reject=0.1).fit(normal[:300]).partial_fit(normal[300:600])
    for rows in normal[:600], normal[600:]:
        assert 0.01 < np.mean(detector.predict(rows) == -1) < 0.12
    assert np.mean(detector.predict(X[Y >= 5]) == -1) > 0.8


@pytest.mark.parametrize(("width", "clusters", "each"), [(2, 2, 100), (16, 5, 20), (512, 5, 90)])
def test_normal_rows_may_form_tight_clusters(width, clusters, each, rng):
    centres = rng.normal(0, 8, (clusters, width))

    def draw(count, spread):
        return rng.normal(centres[np.arange(count) % clusters], spread)

    detector = NoveltyDetector().fit(draw(clusters * each, 0.3))
    assert (detector.predict(draw(500, 0.3)) < 0).mean() < 0.15  # 100 rows pin a 5% tail loosely
    assert (detector.predict(draw(500, 1.5)) < 0).mean() > 0.7


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_rows_that_recur_exactly_are_no_outliers(levels, rng):
    rows = rng.integers(levels, size=(400, 3)).astype(float)
    detector = NoveltyDetector()
    assert np.mean(detector.fit_predict(rows) == -1) <= 0.05
    assert (detector.predict(rows + np.array([0, 0, 20])) == -1).all()


def test_fit_predict_finds_an_outlier_among_the_training_rows(rng):
    rows = np.vstack([rng.normal(size=(200, 3)), [[9, 9, 9]]])
    detector = NoveltyDetector()
    assert detector.fit_predict(rows)[-1] == -1
    assert detector.score_samples(rows).argmin() == 200
