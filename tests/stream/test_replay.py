"""The same calls give the same model: singly or in batches, with or without reading, saving and loading."""

import copy

import numpy as np
import pytest

from openknn import Recognizer
from openknn.errors import DamagedFileError
from tests.stream.scenes import cloud, mixture, saved, taught, teach_singly

OPTIONS = [
    {},
    {"auto_enroll": True, "max_points": 120, "drift": True},
    {"auto_enroll": True, "half_life": 60, "metric": "cosine", "k": 1},
]


@pytest.mark.parametrize("n_taught", [0, 90])
@pytest.mark.parametrize("options", OPTIONS)
def test_a_batch_of_observations_equals_the_single_calls(rng, tmp_path, options, n_taught):
    singly, X = taught(rng, n_taught, **options), mixture(rng, range(7), 700)[0]
    batched = copy.deepcopy(singly)
    assert list(batched.observe_many(X)) == [singly.observe(x) for x in X]
    assert saved(batched, tmp_path) == saved(singly, tmp_path)


@pytest.mark.parametrize("options", OPTIONS)
def test_reading_saving_and_loading_change_nothing_that_follows(rng, tmp_path, options):
    steady, restored = Recognizer(**options), Recognizer(**options)
    for turn in range(8):
        (X, y), unlabelled = mixture(rng, range(3), 90), mixture(rng, range(3 + turn // 2), 120)[0]
        answers = []
        for model in steady, restored:
            verdicts = model.observe_many(unlabelled)
            teach_singly(model, X, (y + turn // 5) % 3)
            if turn == 3:
                model.prune(0.5)
            answers.append(list(verdicts))
        assert answers[0] == answers[1]
        groups = restored.groups()
        assert saved(steady, tmp_path) == saved(restored, tmp_path)
        restored = Recognizer.load(tmp_path / "model")
        assert restored.groups() == groups


def test_an_approximate_model_gives_the_same_verdicts_after_loading(rng, tmp_path):
    X = rng.normal(size=(5_400, 16)) @ rng.normal(size=(16, 512))
    model, y = Recognizer(recall=0.6, metric="euclidean", vote="local", k=8), X[:, 0] > 0
    model.learn_many(X[:5_000], y[:5_000])
    assert model._model.gallery.index.stats(8).index == "anchors"
    model.save(tmp_path / "model")
    loaded = Recognizer.load(tmp_path / "model")
    for each in model, loaded:
        teach_singly(each, X[5_000:5_200], y[5_000:5_200])
    assert list(loaded.observe_many(X[5_200:])) == list(model.observe_many(X[5_200:]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["observations"]["held"]["marks"]["serial"].fill(3),
        lambda state: state["observations"]["held"].update(arrivals=1),
        lambda state: state["observations"]["held"]["vectors"].fill(np.nan),
        lambda state: state["observations"]["held"]["links"].update(serial=np.zeros((2, 2), "i8")),
        lambda state: state["observations"]["recent"].update(vectors=np.zeros((1, 3))),
        lambda state: state["observations"].update(traffic=[[-9, 1]]),
        lambda state: state["reserve"]["examples"]["codes"].fill(77),
        lambda state: state["reserve"].update(hosts=np.zeros(1, "i8")),
    ],
)
def test_a_damaged_state_is_refused(rng, damage):
    model = taught(rng, 90, max_points=50)
    model.observe_many(np.r_[cloud(rng, 4, 20), cloud(rng, 0, 20)])
    state = copy.deepcopy(model.state())
    damage(state)
    with pytest.raises(DamagedFileError):
        Recognizer.from_state(state)
