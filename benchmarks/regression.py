"""The default Regressor beside scikit-learn's K-NN, whose k and weighting come from a 5-fold search.

python benchmarks/regression.py
"""

import time

import numpy as np
from report import figures, heading, row
from river import datasets
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

from openknn import Regressor

GRID = {"n_neighbors": [5, 10, 15, 20, 30, 50], "weights": ["uniform", "distance"]}


def table(stream):
    rows, targets = zip(*stream, strict=True)
    numeric = [key for key, value in rows[0].items() if isinstance(value, int | float)]
    return np.array([[x[key] for key in numeric] for x in rows]), np.array(targets)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def compare(name, X, y):
    runs, covered = [], []
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        A, B = map(StandardScaler().fit(X[train]).transform, (X[train], X[test]))
        ours, peer = Regressor(), GridSearchCV(KNeighborsRegressor(), GRID, scoring="neg_mean_squared_error")
        for fit, predict in (ours.learn_many, ours.predict_many), (peer.fit, peer.predict):
            fitting, (values, asking) = timed(fit, A, y[train])[1], timed(predict, B)
            runs.append([np.sqrt(np.mean((values - y[test]) ** 2)), 1e3 * fitting, 1e6 * asking / len(B)])
        estimates = ours.estimate_many(B)
        covered.append(np.mean(abs(estimates.value - y[test]) <= 2 * estimates.spread))
    runs = np.reshape(runs, (-1, 2, 3))
    errors, times = runs[..., 0].mean(axis=0), np.median(runs[..., 1:], axis=0).T.ravel()
    row(name, *figures(errors, ".3g"), *figures(times), f"{np.mean(covered):.0%}")


if __name__ == "__main__":
    heading("Data", "RMSE", "Peer", "Fit, ms", "Peer", "µs a query", "Peer", "Within two spreads")
    compare("diabetes", *load_diabetes(return_X_y=True))
    compare("Trump approval", *table(datasets.TrumpApproval()))
    compare("chick weights", *table(datasets.ChickWeights()))
    compare("Friedman 1", *make_friedman1(3_000, noise=1, random_state=0))
