import pytest
from river import checks, datasets, evaluate, metrics, neighbors, preprocessing

from openknn.errors import InputError
from openknn.river import KernelRegressor


def test_rivers_checks():
    checks.check_estimator(KernelRegressor())


def test_beats_rivers_knn_on_a_stream():
    ours, theirs = (
        evaluate.progressive_val_score(datasets.TrumpApproval().take(300), model, metrics.MAE()).get()
        for model in (KernelRegressor(), preprocessing.StandardScaler() | neighbors.KNNRegressor())
    )
    assert ours < theirs


def test_a_window_forgets_and_a_late_feature_is_learned(rng):
    model = KernelRegressor(window_size=50)
    for step, (a, b) in enumerate(rng.random((300, 2))):
        model.learn_one(*(({"a": a}, a) if step < 100 else ({"a": a, "b": b}, 10 * b)))
    with pytest.raises(InputError, match="target"):
        model.learn_one({"a": 1}, None)
    assert len(model.regressor) == 50
    assert model.estimate_one({"b": 0.8, "a": 0.5}).value == pytest.approx(8, abs=0.5)


def test_frames_give_what_dicts_give(rng):
    frame = pytest.importorskip("pandas").DataFrame(rng.random((80, 2)), columns=["b", "a"])
    model = KernelRegressor(method="knn", k=3, window_size=60)
    model.learn_many(frame, frame["a"])
    assert len(model.regressor) == 60
    assert model.predict_many(frame).tolist() == [model.predict_one(x) for x in frame.to_dict("records")]
