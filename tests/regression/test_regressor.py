import numpy as np
import pytest

from openknn import Regressor
from openknn.errors import InputError
from openknn.regression.local_fit import VALUE, fit_locally
from tests.density import naive


def learned(X, y, *arguments, **options):
    model = Regressor(*arguments, **options)
    model.learn_many(X, y)
    return model


def rmse(values, truth):
    return np.sqrt(np.mean((values - truth) ** 2))


@pytest.mark.parametrize("kernel", naive.PROFILES)
@pytest.mark.parametrize("width", [{"bandwidth": 2.0}, {"k": 3}, {"k": 30}], ids=str)
def test_nadaraya_watson_matches_its_formula(rng, kernel, width):
    X, y, T = rng.normal(size=(300, 3)), rng.normal(size=300), rng.normal(size=(9, 3))
    model, weights = learned(X, y, "nadaraya-watson", kernel, **width), naive.weights(kernel, X, T, **width)
    np.testing.assert_allclose(model.predict_many(T), weights @ y / weights.sum(axis=1), atol=1e-4)
    assert model.predict_many(T).tolist() == [model.predict(x) for x in T]


@pytest.mark.parametrize("k", [1, 5, 500])
def test_knn_is_the_mean_of_the_nearest_targets(rng, k):
    X, y, T = rng.normal(size=(100, 2)) * [1, 30], rng.normal(size=100), rng.normal(size=(9, 2))
    nearest = np.argsort(np.linalg.norm(T[:, None] - X, axis=2))[:, :k]
    np.testing.assert_allclose(learned(X, y, "knn", k=k).predict_many(T), y[nearest].mean(axis=1))


@pytest.mark.parametrize("ridge", [1e-6, 1.0])
@pytest.mark.parametrize("dimensions", [1, 6, 40])
def test_the_local_plane_is_a_weighted_ridge_regression(rng, ridge, dimensions):
    X, T = (rng.normal(size=(count, dimensions)).astype("f4") for count in (200, 3))
    y, weights = rng.normal(size=200), rng.random((3, 200), np.float32)
    fits = fit_locally(X, y, T, np.empty((0, 0), np.int64), weights, ridge, 3)
    for x, shares, fit in zip(
        T, weights / weights.sum(axis=1, keepdims=True, dtype=float), fits, strict=True
    ):
        offsets = X - shares @ X
        scatter = offsets.T * shares @ offsets
        penalty = ridge * (shares @ shares) * scatter.trace() * np.eye(dimensions)
        slopes = np.linalg.solve(scatter + penalty, offsets.T * shares @ y)
        assert fit[VALUE] == pytest.approx(shares @ y + (x - shares @ X) @ slopes, abs=1e-4)


def test_a_local_plane_has_no_bias_at_the_edge(rng):
    X = rng.random((200, 2))
    plane, mean = (
        learned(X, X @ [3, -2], method, bandwidth=0.3) for method in ("local-linear", "nadaraya-watson")
    )
    assert plane.predict([1, 0]) == pytest.approx(3, abs=1e-4)
    assert mean.predict([1, 0]) < 2.5


def test_the_bandwidth_has_the_least_leave_one_out_error(rng):
    X = rng.uniform(0, 900, (300, 1))
    y, widths = np.sin(X[:, 0] / 50) + 0.3 * rng.normal(size=300), np.geomspace(2, 200, 100)
    weights = [naive.weights("gaussian", X, X, width) * (1 - np.eye(300)) for width in widths]
    errors = [rmse(each @ y / each.sum(axis=1), y) for each in weights]
    chosen = learned(X, y, "nadaraya-watson").chosen
    assert chosen.bandwidth[0] == pytest.approx(widths[np.argmin(errors)], rel=0.1)
    assert chosen.error == pytest.approx(min(errors), rel=1e-3)


def test_defaults_cope_with_units_offsets_and_useless_features(rng):
    U = rng.uniform(-2, 2, (1_200, 8))
    X, y = U * np.logspace(-3, 4, 8) + 1e6, 1e9 + np.sin(2 * U[:, 0]) + U[:, 1] ** 2
    model = learned(X[:1_000], y[:1_000] + 0.1 * rng.normal(size=1_000))
    assert rmse(model.predict_many(X[1_000:]), y[1_000:]) < 0.2 * y.std()


def test_defaults_beat_the_tuned_knn_on_diabetes():
    datasets, folding = (pytest.importorskip(f"sklearn.{name}") for name in ("datasets", "model_selection"))
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    folds = folding.KFold(5, shuffle=True, random_state=0).split(X)
    assert np.mean([rmse(learned(X[a], y[a]).predict_many(X[b]), y[b]) for a, b in folds]) < 56.6


@pytest.mark.parametrize("method", ["knn", "nadaraya-watson", "local-linear"])
def test_the_spread_follows_the_noise_and_the_flag_the_data(rng, method):
    x = rng.uniform(1, 4, 3_000) * rng.choice([-1, 1], 3_000)
    y = np.sin(x) + np.where(x > 0, 1.0, 0.25) * rng.normal(size=3_000)
    model = learned(x[:1_500, None], y[:1_500], method)
    estimates = model.estimate_many(x[1_500:, None])
    assert 0.92 < np.mean(abs(estimates.value - y[1_500:]) < 2 * estimates.spread) < 0.98
    assert model.estimate([2.5]).spread > 2 * model.estimate([-2.5]).spread
    assert estimates.outside.mean() < 0.02
    assert model.estimate_many([[0], [5]]).outside.all()
    assert estimates[7] == model.estimate([x[1_507]])


def test_an_empty_window_falls_back_on_the_nearest_point():
    estimate = learned([[0], [1], [10]], [1, 2, 3], "local-linear", "tricube", 2).estimate([99])
    assert (estimate.value, estimate.outside) == (3, True)


@pytest.mark.parametrize("method", [None, "knn", "nadaraya-watson", "local-linear"])
def test_awkward_data_gives_sane_values(rng, method):
    for X, y in [
        ([[1, 2]], [5]),
        ([[1, 2], [3, 4]], [5, 6]),
        ([[0.1, 0.2]] * 30, np.linspace(5, 6, 30)),
        (rng.normal(size=(30, 2)), [5.5] * 30),
        (rng.integers(2, size=(200, 2)), rng.uniform(5, 6, 200)),
        (rng.normal(size=(12, 300)), rng.uniform(5, 6, 12)),
    ]:
        estimate = learned(X, y, method).estimate(np.add(X[0], 0.01))
        assert 4.9 < estimate.value < 6.1
        assert estimate.spread >= 0


def test_a_sliding_window_follows_a_change(rng):
    model, X = Regressor(), rng.random((240, 1))
    assert np.isnan(model.predict([0]))
    assert model.estimate([0]).outside
    for step, x in enumerate(X):
        model.learn(x, x[0] if step < 120 else -x[0])
        if step >= 60:
            model.remove(step - 60)
    assert (len(model), model.predict([0.5])) == (60, pytest.approx(-0.5, abs=0.02))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, np.nan], "row 1 is nan"),
        ([1, "2"], "row 1 is '2'"),
        ([None, 1], "row 0 is None"),
        (np.ones((2, 2)), "row 0"),
        ([1], "2 rows but 1 targets"),
        (3, "a sequence"),
    ],
)
def test_bad_targets_are_refused_and_nothing_is_stored(y, message):
    model = Regressor()
    with pytest.raises(InputError, match=message):
        model.learn_many([[0], [1]], y)
    assert model.width is None


@pytest.mark.parametrize(
    "options", [{"method": "ols"}, {"method": "knn", "bandwidth": 1}, {"bandwidth": "scott"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        Regressor(**options)


@pytest.mark.parametrize(
    "repeat", [lambda rng: np.tile(range(200), 8), lambda rng: rng.integers(200, size=300)]
)
def test_repeated_rows_do_not_give_their_targets_away(rng, repeat):
    X = rng.normal(size=(400, 3))
    y, rows = X[:, 0] + rng.normal(0, 0.1, 400), repeat(rng)
    model = Regressor.from_state(learned(X[rows], y[rows]).state())
    estimates = model.estimate_many(X[200:])
    assert rmse(estimates.value, y[200:]) < 0.14
    assert 0.07 < np.median(estimates.spread) < 0.14
    assert estimates.outside.mean() < 0.05


def test_a_table_of_repeated_rows_is_recalled(rng):
    X, y = rng.normal(size=(20, 2)), rng.normal(size=20)
    model = learned(np.tile(X, (5, 1)), np.tile(y, 5))
    np.testing.assert_allclose(model.predict_many(X), y)
    assert model.predict(X[3]) == pytest.approx(y[3])
    assert model.predict_many(X[:0]).shape == (0,)


def test_between_the_levels_of_an_experiment_is_inside(rng):
    doses = np.repeat([0.0, 10, 20, 30], 25)
    model = learned(doses[:, None], doses + rng.normal(size=100))
    assert model.estimate_many([[0.01], [15], [45]]).outside.tolist() == [False, False, True]


def test_one_id_is_no_batch():
    with pytest.raises(InputError, match="use remove"):
        learned([[0], [1]], [0, 1]).remove_many(1)
