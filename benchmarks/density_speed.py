"""Gaussian kernel density beside scipy, scikit-learn and plain numpy, on whitened data at Scott's bandwidth.

python benchmarks/density_speed.py speed --data DIR
"""

import time

import numpy as np
from quality_setup import main, read
from report import figures, heading, row
from scipy.stats import gaussian_kde
from sklearn.neighbors import KernelDensity

from openknn import Density

SLOW_QUERIES = 200  # the two packages get a sample, since they take the same time for each


def plain_numpy(X, width):
    """One float32 matrix product for each 16 queries, with no guard against underflow."""
    X = (X / width).astype("f4")
    halves, height = (X * X).sum(1) / 2, 1 / (len(X) * (2 * np.pi * width**2) ** (X.shape[1] / 2))
    X = np.ascontiguousarray(X.T)

    def log_density(T):
        T, sums = (T / width).astype("f4"), np.empty(len(T))
        for start in range(0, len(T), 16):
            queries = T[start : start + 16]
            terms = queries @ X
            terms -= halves
            terms -= (queries * queries).sum(1)[:, None] / 2
            sums[start : start + 16] = np.exp(terms, out=terms).sum(1)
        return np.log(sums * height)

    return log_density


def microseconds(function, T, repeats=3):
    function(T[:16])
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(T)
        times.append(time.perf_counter() - start)
    return 1e6 * min(times) / len(T)


def speed(sets):
    heading("Set", "Features", "openknn", "One query alone", "scipy", "scikit-learn", "numpy", "Off scipy by")
    for name in sets:
        X, _, T, _ = read(name)
        X, T = X.astype(float), T[:4_000].astype(float)
        variances, axes = np.linalg.eigh(np.cov(X.T))
        for dimensions in 2, 16:
            whitening = (axes / np.sqrt(np.abs(variances)))[:, ::-1][:, :dimensions]
            compare(name, (X - X.mean(0)) @ whitening, (T - X.mean(0)) @ whitening)


def compare(name, X, T):
    ours, scipy = Density(), gaussian_kde(X.T)
    ours.learn_many(X)
    sklearn, few = KernelDensity(bandwidth=scipy.factor, rtol=1e-4).fit(X), T[:SLOW_QUERIES]
    error = np.abs(np.expm1(ours.log_density_many(few) - scipy.logpdf(few.T))).max()
    batch = microseconds(ours.log_density_many, T)
    single = microseconds(lambda rows: [ours.log_density(x) for x in rows], few)
    peers = [
        microseconds(lambda rows: scipy(rows.T), few),
        microseconds(sklearn.score_samples, few, 1),
        microseconds(plain_numpy(X, scipy.factor), T),
    ]
    row(name, X.shape[1], *figures([batch, single, *peers]), f"{error:.0e}")


if __name__ == "__main__":
    main(__doc__, {speed: "letter"})
