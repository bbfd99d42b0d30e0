"""Blanks and explanations where sensors move together, so that a usual value can still be wrong."""

import numpy as np
import pandas as pd
import pytest

from openknn import Recognizer
from openknn.recognition.monitoring.reconstruction import Whitening
from openknn.recognition.scoring.transform import TunedTransform

MIXING = np.random.default_rng(0).normal(size=(5, 20)) / 5**0.5
UNITS = np.geomspace(0.01, 100, 20)


def readings(count, rng):
    values = rng.normal(size=(count, 5)) @ MIXING + 0.05 * rng.normal(size=(count, 20))
    return pd.DataFrame(values * UNITS).add_prefix("s").assign(site=rng.choice(["a", "b", "c"], count))


def stepped(rows, size):
    return rows.assign(s3=rows["s3"] + size * UNITS[3])


def blanked(rows, rng):
    return rows.mask((rng.random(rows.shape) < 0.15) & (rows.columns != "s3"))


@pytest.fixture(scope="module")
def model():
    model = Recognizer()
    model.learn_many(readings(1_500, np.random.default_rng(1)), ["normal"] * 1_500)
    return model


def test_blanks_neither_make_a_row_novel_nor_hide_a_fault(model, rng):
    rows = readings(1_000, rng)
    whole, gappy, faulty = (
        np.mean(model.recognize_many(each).status != "known")
        for each in (rows, blanked(rows, rng), blanked(stepped(rows, 2), rng))
    )
    assert gappy < whole + 0.03
    assert faulty > 0.9


def test_the_sensor_that_does_not_fit_comes_first_with_its_true_value(model, rng):
    rows = readings(100, rng)
    firsts = [why.features[0] for why in model.explain_many(stepped(rows, 1))]
    assert np.mean([each.name == "s3" for each in firsts]) > 0.95
    assert np.median(np.abs([each.expected for each in firsts] - rows["s3"])) < 0.1 * UNITS[3]


def test_whitening_measures_as_its_transform_does(rng):
    features = np.array([rng.normal(size=6), np.full(6, 0.3), rng.uniform(0.5, 2, 6)])
    axes = np.linalg.qr(rng.normal(size=(6, 2)))[0].T * [[0.9], [0.5]]
    transform = TunedTransform("whitened", features, axes.astype(np.float32), 0.0)
    whitening, pair = Whitening(transform), 5 * rng.normal(size=(2, 6))
    step, columns = np.subtract(*whitening.scaled(pair)), np.arange(6)
    square = np.sum(np.subtract(*transform.project(pair)) ** 2)
    assert step @ whitening.pulls(step) == pytest.approx(square, rel=1e-4)
    assert step @ whitening.stiffness(columns) @ step == pytest.approx(square, rel=1e-4)
    assert whitening.lone_stiffness() == pytest.approx(np.diag(whitening.stiffness(columns)))
    assert whitening.unscaled(whitening.scaled(pair[0]), columns) == pytest.approx(pair[0])
