"""What all smoothers share: saving, and a refit that depends on counts alone."""

import pickle

import numpy as np
import pytest

from openknn import Density, Regressor
from openknn.density import DensityClassifier
from openknn.errors import DamagedFileError

each_model = pytest.mark.parametrize(
    ("make", "ask"),
    [
        (Density, Density.log_density_many),
        (lambda: Density("tricube", [2, 3]), Density.log_density_many),
        (DensityClassifier, DensityClassifier.predict_proba_many),
        (Regressor, lambda model, X: model.estimate_many(X).spread),
    ],
)


def teach(model, X):
    return [model.learn(x) if isinstance(model, Density) else model.learn(x, round(x[0])) for x in X]


@each_model
@pytest.mark.parametrize("count", [0, 1, 30])
def test_a_copy_answers_and_goes_on_learning_alike(rng, tmp_path, make, ask, count):
    X, model = rng.normal(size=(70, 2)), make()
    model.remove_many(teach(model, X[:count])[::4])
    model.save(tmp_path / "model")
    models = model, type(model).load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    outcomes = [(ask(each, X), teach(each, X[count:]), ask(each, X)) for each in models]
    np.testing.assert_equal(outcomes[1], outcomes[0])
    np.testing.assert_equal(outcomes[2], outcomes[0])


@each_model
def test_a_malformed_state_is_refused(rng, make, ask):
    model = make()
    teach(model, rng.normal(size=(10, 2)))
    state = model.state()
    for part, change in [
        ("cloud", {"vectors": np.zeros((10, 3))}),
        ("cloud", {"vectors": np.full((10, 2), np.nan)}),
        ("cloud", {"values": state["cloud"]["values"][:5]}),
        ("cloud", {"ids": np.zeros(10, np.int64)}),
        ("fit", {"window": {"kernel": "gaussian", "k": 0}}),
        ("counts", {"next_id": 3}),
    ]:
        with pytest.raises(DamagedFileError):
            type(model).from_state(state | {part: state[part] | change})


def test_a_class_code_without_a_label_is_refused():
    model = DensityClassifier()
    model.learn_many([[0], [1]], ["a", "b"])
    with pytest.raises(DamagedFileError):
        DensityClassifier.from_state(model.state() | {"labels": ["a"]})
