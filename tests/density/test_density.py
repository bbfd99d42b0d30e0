import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import gaussian_kde, kstest

from openknn import Density
from openknn.errors import InputError, NotFoundError
from tests.density import naive

each_kernel = pytest.mark.parametrize("kernel", naive.PROFILES)


def learned(X, *arguments, **options):
    density = Density(*arguments, **options)
    density.learn_many(X)
    return density


@each_kernel
@pytest.mark.parametrize("width", [{"bandwidth": 2.5}, {"k": 3}, {"k": 40}, {"k": 10_000}], ids=str)
@pytest.mark.parametrize("shape", [(5, 1), (65, 3), (4_200, 5)])
def test_matches_the_formula_alone_and_in_a_batch(rng, kernel, width, shape):
    X, T = rng.normal(size=shape), 1.5 * rng.normal(size=(11, shape[1]))
    density = learned(X, kernel, **width)
    found = density.log_density_many(T)
    np.testing.assert_allclose(np.exp(found), naive.weights(kernel, X, T, **width).mean(axis=1), rtol=1e-4)
    assert found.tolist() == [density.log_density(x) for x in T]


@pytest.mark.parametrize("rule", ["scott", "silverman"])
@pytest.mark.parametrize("dimensions", [1, 2, 16])
def test_the_rules_of_thumb_agree_with_scipy_on_skewed_far_off_data(rng, rule, dimensions):
    mixing = (np.eye(dimensions) + 0.2 * rng.normal(size=(dimensions,) * 2)) * np.logspace(-2, 3, dimensions)
    X, T = np.split(rng.exponential(size=(550, dimensions)) @ mixing + 1e5, [500])
    density, scipy = learned(X, bandwidth=rule), gaussian_kde(X.T, rule)
    np.testing.assert_allclose(density.log_density_many(T), scipy.logpdf(T.T), atol=1e-4)
    np.testing.assert_allclose(density.bandwidth, np.sqrt(scipy.covariance.diagonal()), rtol=1e-5)


def test_far_tails_do_not_underflow(rng):
    X = rng.normal(size=(100, 1))
    expected = logsumexp(-((X - 500) ** 2) / 0.02) - np.log(100 * 0.1 * np.sqrt(2 * np.pi))
    assert learned(X, bandwidth=0.1).log_density([500]) == pytest.approx(expected, rel=1e-6)


def test_a_bandwidth_for_each_feature(rng):
    X, widths = rng.normal(size=(50, 2)), np.array([0.5, 4])
    expected = naive.weights("tricube", X / widths, X / widths, 1).mean(axis=1) / widths.prod()
    np.testing.assert_allclose(np.exp(learned(X, "tricube", widths).log_density_many(X)), expected, rtol=1e-5)


def test_a_point_on_the_boxcars_rim_counts():
    assert np.exp(learned([[0], [3], [7]], "boxcar", 3).log_density([0])) == pytest.approx(2 / 3 / 6)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_leave_one_out_finds_the_likeliest_width(rng, kernel):
    X = rng.normal(size=(300, 1)) + 30 * rng.integers(3, size=(300, 1))
    widths = np.geomspace(0.05, 10, 100)
    with np.errstate(divide="ignore"):
        sums = [(naive.weights(kernel, X, X, width) * (1 - np.eye(300))).sum(axis=1) for width in widths]
        best = widths[np.log(sums).mean(axis=1).argmax()]
    assert learned(X, kernel, "loo").bandwidth[0] == pytest.approx(best, rel=0.1)


def test_copies_do_not_collapse_the_leave_one_out_width(rng):
    X = rng.normal(size=(100, 2))
    once, thrice = learned(X, bandwidth="loo"), learned(X.repeat(3, axis=0), bandwidth="loo")
    np.testing.assert_allclose(thrice.bandwidth, once.bandwidth, rtol=0.1)


@each_kernel
def test_samples_follow_the_density_which_sums_to_one(rng, kernel):
    density = learned(rng.normal(size=(4, 2)) @ [[1, 0.8], [0, 0.5]], kernel)
    axis = np.linspace(-6, 6, 301)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    mass = np.exp(density.log_density_many(grid)).reshape(301, 301) * 0.04**2
    assert mass.sum() == pytest.approx(1, abs=0.01)
    samples = density.sample(20_000, seed=1)
    for feature in 0, 1:
        below = mass.sum(axis=1 - feature).cumsum()
        assert kstest(samples[:, feature], lambda x, b=below: np.interp(x, axis + 0.02, b)).statistic < 0.015
    assert np.array_equal(samples, density.sample(20_000, seed=1))


@given(st.lists(st.integers(-90, 90), min_size=1, max_size=8), st.sampled_from([{"bandwidth": 1}, {"k": 3}]))
def test_any_adds_and_removals_leave_the_density_of_the_rest(steps, width):
    rng, density, kept = np.random.default_rng(0), Density(**width), {}
    for step in steps:
        if step > 0:
            X = rng.normal(size=(step, 2))
            kept |= zip(density.learn_many(X).tolist(), X, strict=True)
        for id in rng.permutation(list(kept))[: max(-step, 0)]:
            density.remove(id)
            del kept[id]
        T, X = rng.normal(size=(3, 2)), np.array(list(kept.values()))
        expected = naive.weights("gaussian", X, T, **width).mean(axis=1) if kept else 0
        np.testing.assert_allclose(np.exp(density.log_density_many(T)), expected, rtol=1e-4)


def test_the_bandwidth_follows_a_stream(rng):
    X, density = rng.normal(size=(600, 2)) * np.linspace(1, 50, 600)[:, None], Density()
    for x in X:
        density.learn(x)
    np.testing.assert_allclose(density.bandwidth, learned(X).bandwidth, rtol=0.15)
    density.tune()
    assert np.array_equal(density.bandwidth, learned(X).bandwidth)


@each_kernel
@pytest.mark.parametrize("width", [{}, {"bandwidth": "loo"}, {"k": 2}], ids=str)
def test_degenerate_data_has_a_finite_density(rng, kernel, width):
    line = np.linspace(0, 1, 20)[:, None]
    for X in [[1, 2]], [[1, 2]] * 20, line * [1, 2], line * [1, 0] + 7, rng.normal(size=(9, 300)):
        assert np.isfinite(learned(X, kernel, **width).log_density(X[0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "cosine"}, "unknown kernel"),
        ({"bandwidth": 0}, "bandwidth must be"),
        ({"bandwidth": [1, np.nan]}, "bandwidth must be"),
        ({"bandwidth": True}, "bandwidth must be"),
        ({"bandwidth": "wide"}, "choose from scott"),
        ({"bandwidth": 1, "k": 3}, "only one"),
        ({"kernel": "tricube", "k": 1}, "from 2"),
        ({"bandwidth": [1, 2, 3]}, "2 features but 3 bandwidths"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        learned([[0, 1]], **options)


def test_a_refused_call_changes_nothing():
    density = learned([[0], [1]])
    with pytest.raises(InputError, match="row 1"):
        density.learn_many([[2], [np.inf]])
    for ids in [0, 5], [0, "1"], [True], [-1]:
        with pytest.raises(NotFoundError):
            density.remove_many(ids)
    assert (len(density), density.learn([2])) == (2, 2)
    for unfit in Density(), learned([[0]], k=1):
        with pytest.raises(InputError, match="sample"):
            unfit.sample()
