import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.estimator_checks import check_estimator

from openknn.sklearn import KernelRegressor


def test_scikit_learns_checks():
    check_estimator(KernelRegressor(), on_skip=None)


def test_scikit_learn_gets_late_rows_and_a_spread(rng):
    peer = KNeighborsRegressor(4)
    X, y, T = rng.normal(size=(90, 3)), rng.normal(size=90), rng.normal(size=(9, 3))
    model = KernelRegressor("knn", k=4).partial_fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
    values, spreads = model.predict(T, return_std=True)
    np.testing.assert_allclose(values, peer.fit(X, y).predict(T))
    assert np.array_equal(spreads, model.estimate(T).spread)
