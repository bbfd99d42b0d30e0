import subprocess
import sys

import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import InputError
from openknn.metric import Network, deep
from openknn.metric.examples import Examples
from tests.metric.data import accuracy, buried


@pytest.fixture
def torch():
    pytest.importorskip("pytorch_metric_learning")
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # small batches gain nothing from more, and crawl on a busy machine
    yield torch
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("loss", "mining"),
    [
        ("classification", None),
        ("contrastive", None),
        ("contrastive", "hard"),
        ("triplet", "semihard"),
        ("triplet", "hard"),
        ("npairs", None),
        ("proxy", None),
    ],
)
def test_each_loss_brings_classmates_together(rng, torch, monkeypatch, loss, mining):
    monkeypatch.setattr("openknn.metric.training._stranger_loss", lambda *_: 0)  # which would help any loss
    data = *buried(rng, 400), *buried(rng, 300)
    metric = deep(*data[:2], loss=loss, mining=mining, n_components=28, steps=60, report=False)
    assert accuracy(metric.transform, *data) > accuracy(np.asarray, *data) + 0.1
    np.testing.assert_allclose(np.linalg.norm(metric.transform(data[2]), axis=1), 1, rtol=1e-5)


def test_the_seed_decides_and_the_callers_seed_is_left_alone(rng, torch):
    (X, y), before = buried(rng, 90), torch.get_rng_state()
    with torch.no_grad():
        first, again, other = (deep(X, y, 8, steps=3, seed=seed) for seed in (1, 1, 2))
    assert first.out_width == 8
    assert first.report.classes.count > 0
    assert np.array_equal(first.transform(X), again.transform(X))
    assert not np.array_equal(first.transform(X), other.transform(X))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_stranger_far_beyond_a_class_is_not_taken_for_it(rng, torch):
    y = np.repeat([0, 1, 2], [200, 200, 6])
    X = np.array([[0, 0], [0, 5], [100, 0]])[y] + rng.normal(size=(len(y), 2)) * [0.1, 1]
    metric = deep(X, y, steps=20, report=False)
    points = metric.transform(X)
    beyond = np.linalg.norm(points - metric.transform([[200, 0]]), axis=1).min()
    assert beyond > np.linalg.norm(points[y == 0].mean(axis=0) - points[y == 1].mean(axis=0))


def test_wide_data_and_awkward_classes(rng, torch):
    X = rng.normal(size=(7, 300))
    for y in "aabbccd", "aaaaaab":
        assert np.isfinite(deep(X, list(y), steps=2).transform(X)).all()


def test_batches_are_balanced_however_rare_a_class(rng, torch):
    from openknn.metric.training import balanced_batches

    codes = np.repeat([0, 1, 2, 3], [1_000, 50, 2, 1])
    batch = next(balanced_batches(Examples(codes[:, None], codes), rng))
    assert np.bincount(batch.codes).tolist() == [32] * 4
    assert np.array_equal(batch.X[:, 0], batch.codes)


def test_a_model_with_a_network_loads_and_runs_without_pytorch(rng, torch, tmp_path):
    X, y = buried(rng, 90)
    model = Recognizer(metric=deep(X, y, steps=3, report=False))
    model.learn_many(X, y)
    model.save(tmp_path / "model")
    code = (
        "import sys; sys.modules['torch'] = None; import openknn;"
        "print(openknn.Recognizer.load(sys.argv[1]).recognize([0.5] * 14).novelty)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"], text=True)
    assert float(printed) == model.recognize([0.5] * 14).novelty


def test_a_network_matches_its_formula_alone_and_in_a_batch(rng):
    origin, scale, shortcut = rng.normal(size=5), rng.random(5), rng.normal(size=(5, 2))
    layers = [(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in [(5, 70), (70, 3)]]
    network, X = Network(origin, scale, [layers, layers], shortcut, 3), rng.normal(size=(9, 5))

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    inputs = (X - origin) * scale
    outputs = np.maximum(inputs @ layers[0][0] + layers[0][1], 0) @ layers[1][0] + layers[1][1]
    joined = np.c_[unit(np.c_[outputs, outputs]), inputs @ shortcut]
    np.testing.assert_allclose(network.transform(X), unit(joined + 3 * np.eye(8)[0]), atol=1e-5)
    assert np.array_equal(Network.from_state(network.state()).transform(X), network.transform(X))
    format_1 = {key: value for key, value in network.state().items() if key not in ("format", "lift")}
    np.testing.assert_allclose(Network.from_state(format_1).transform(X), unit(joined), atol=1e-5)
    assert np.array_equal(network.transform(X[2:3]), network.transform(X)[2:3])
    with pytest.raises(InputError, match="for 5 features"):
        Network(origin, scale, [layers[::-1]], shortcut)


def test_bad_options_and_a_missing_extra_are_named(rng, monkeypatch):
    data = buried(rng, 30)
    for options in {"loss": "arcface"}, {"mining": "easy"}, {"steps": 0}, {"n_components": 1}:
        with pytest.raises(InputError, match=next(iter(options))):
            deep(*data, **options)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match="`deep` extra"):
        deep(*data)
