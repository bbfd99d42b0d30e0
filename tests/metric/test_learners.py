import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

from openknn import Recognizer, Store
from openknn import metric as metrics
from openknn.errors import DamagedFileError, InputError
from openknn.metric import Linear, Mahalanobis, Weighted, lca, lmnn, nca
from tests.metric.data import accuracy, buried, squares

each_learner = pytest.mark.parametrize("learner", [nca, lmnn, lca])


@each_learner
@pytest.mark.parametrize("rank", [None, 2])
def test_digs_the_signal_out_of_noise(rng, learner, rank):
    data = *buried(rng, noise=40), *buried(rng, 300, noise=40)
    metric = learner(*data[:2], rank)
    assert metric.out_width == (rank or 42)
    assert accuracy(np.asarray, *data) < 0.6
    assert accuracy(metric.transform, *data) > 0.95
    assert metric.report.points.before < 0.7 < 0.93 < metric.report.points.after


@each_learner
def test_units_and_offsets_do_not_matter(rng, learner):
    (X, y), (T, t) = buried(rng), buried(rng, 300)
    units = 10.0 ** np.linspace(-4, 3, X.shape[1])
    X, T = X * units + 1e6, T * units + 1e6
    metric = learner(X, y)
    assert metric.report.baseline == "standardised"
    assert accuracy(metric.transform, X, y, T, t) > 0.95
    store = Store(metric)
    store.add_many(X)
    assert np.mean(y[store.search_many(T, 1).ids[:, 0]] == t) > 0.95


def test_wide_data_is_cut_to_its_leading_directions(rng):
    X, y = buried(rng, 400, noise=2)
    X = X @ rng.normal(size=(4, 700)) + 0.1 * rng.normal(size=(400, 700))
    metric = nca(X[:300], y[:300], report=False)
    assert metric.out_width <= 256
    assert accuracy(metric.transform, X[:300], y[:300], X[300:], y[300:]) > 0.95


def test_lca_without_labels_keeps_the_directions_that_part_clusters(rng):
    y = rng.integers(4, size=600)
    X = np.c_[1.5 * np.c_[y % 2, y // 2] + 0.02 * rng.normal(size=(600, 2)), rng.normal(size=(600, 4))]
    metric = lca(X[:400], n_components=2)
    assert metric.report is None
    assert accuracy(metric.transform, X[:400], y[:400], X[400:], y[400:]) > 0.8  # PCA would keep only noise


def test_the_report_warns_when_new_classes_would_suffer(rng):
    y = rng.integers(12, size=900)
    own_features = 4 * np.eye(12)[y] + 0.6 * rng.normal(size=(900, 12))  # no class teaches of another
    harmful, helpful = nca(own_features, y, 4), nca(*buried(rng, 900, classes=8))
    assert harmful.report.hurts_enrolment
    assert harmful.report.strangers.after < harmful.report.strangers.before
    assert "hurts" in repr(harmful)
    assert "hurts" in str(harmful.report)
    assert helpful.report.classes.after > helpful.report.classes.before + 0.2
    assert "hurts" not in repr(helpful) + str(helpful.report)


@each_learner
@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[0], [1], [5]], "aab"),
        ([[0, 1]] * 30 + [[2, 1]] * 30, "a" * 30 + "b" * 30),
        ([[0, 1], [0, 1], [0, 1], [3, 4], [3, 5], [9, 9], [8, 8]], "abcddee"),
        (np.random.default_rng(0).normal(size=(8, 600)), "aabbccdd"),
    ],
    ids=["three rows", "copies", "conflicting copies", "wider than long"],
)
def test_awkward_data_gives_a_usable_metric(learner, X, y):
    metric = learner(X, list(y))
    points = metric.transform(X)
    assert np.isfinite(points).all()
    assert not np.array_equal(points[0], points[-1])
    assert "held-out classes" in str(metric.report)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0] * 6}, "two classes"),
        ({"y": range(6)}, "label of its own"),
        ({"y": [0, 1]}, "6 rows but 2 labels"),
        ({"y": None}, "y is None"),
        ({"y": np.linspace(0, 1, 6)}, "is a float"),
        ({"X": np.ones((6, 2))}, "all rows are equal"),
        ({"X": [[0, 1]] * 5 + [[0, np.nan]]}, "row 5, column 1"),
        ({"X": [], "y": []}, "got 0 rows"),
        ({"n_components": 3}, "from 1 to 2"),
        ({"k": 0}, "k must be"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        lmnn(**{"X": np.arange(12).reshape(6, 2), "y": [0, 0, 0, 1, 1, 1]} | arguments)


def test_the_seed_decides_and_the_input_is_untouched(rng):
    X, y = buried(rng, 200)
    before = X.copy()
    first, again, other = (
        nca(X, y, seed=s, report=r).transform(X) for s, r in [(1, True), (1, False), (2, False)]
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array_equal(X, before)


def test_a_progress_bar_shows_on_request_only(rng, capsys):
    nca(*buried(rng, 60))
    assert not capsys.readouterr().err
    nca(*buried(rng, 60), progress=True)
    assert "nca, without some classes" in capsys.readouterr().err


def test_every_metric_survives_a_file_a_pickle_and_a_model(rng, tmp_path):
    X, y = buried(rng, 120, noise=1)
    for metric in Weighted([1, 2, 0]), Mahalanobis(np.cov(X.T)), Linear(X[:3]), nca(X, y):
        metric.save(tmp_path / "metric")
        model = Recognizer(metric=metric)
        model.learn_many(X, y)
        model.save(tmp_path / "model")
        restored = Recognizer.load(tmp_path / "model").options["metric"]
        for twin in metrics.load(tmp_path / "metric"), pickle.loads(pickle.dumps(metric)), restored:
            assert np.array_equal(twin.transform(X), metric.transform(X))
    assert restored.report == metric.report
    assert restored.has_seen(X.astype("f4")).sum() == 100
    assert not restored.has_seen(X + 1).any()


def test_a_malformed_state_is_refused(rng):
    state = metrics.to_state(nca(*buried(rng, 60)))
    for path, value in [
        (["kind"], "Metric"),
        (["state", "seen"], np.zeros(0, "u4")),
        (["state", "report"], 3),
    ]:
        broken = place = copy.deepcopy(state)
        for key in path[:-1]:
            place = place[key]
        place[path[-1]] = value
        with pytest.raises(DamagedFileError):
            metrics.from_state(broken)


def test_a_live_model_switches_and_keeps_its_points_and_its_rate(rng):
    (X, y), (T, t) = buried(rng, 1_200, noise=150), buried(rng, 2_000, noise=150)  # wide enough to overfit
    model = Recognizer(false_reject=0.1)
    ids = model.learn_many(X, y)
    classes, metric = model.classes, nca(X, y, 8, report=False)
    model.set_metric(metric)
    verdicts = model.recognize_many(T)
    assert model.classes == classes
    assert np.mean(np.array(verdicts.candidate) == t) > 0.9
    assert 0.05 < np.mean([label is None for label in verdicts.label]) < 0.16
    nearest = squares(metric.transform(T[:1]), metric.transform(X)).argmin()
    assert model.recognize(T[0]).neighbors.ids[0] == ids[nearest]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, openknn.metric; print({'torch', 'tqdm', 'scipy.optimize'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_trials_strangers_bound_the_false_accepts(rng):
    X, y = buried(rng, 1_200)
    metric, model = nca(X, y), Recognizer(false_reject=0.2)
    model.learn_many(X, y)
    model.set_metric(metric)
    assert metric.stranger_ranks.mean() == metric.report.strangers.after
    assert model.rates.false_accept < 0.1
    metric.stranger_ranks = np.linspace(0, 1, 100)  # as if they had looked just like known points
    model.set_metric(metric)
    assert model.rates.false_accept == pytest.approx(0.8, abs=0.05)
    model.set_metric(nca(X, y, report=False))
    assert model.rates.false_accept is None
