"""The linear learners' 3-NN accuracy, time and memory.

python benchmarks/metric_linear.py small --data DIR    3,000 standardised rows
python benchmarks/metric_linear.py peer --data DIR     the same, beside scikit-learn's NCA
python benchmarks/metric_linear.py whole --data DIR    every training row, as it is
"""

import resource
import time

import numpy as np
from quality_setup import main, read
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis

from openknn import metric

LEARNERS = {"nca": metric.nca, "lmnn": metric.lmnn, "lca": metric.lca}


def compare(name, learners, X, y, T, t):
    def accuracy(transform):
        return KNeighborsClassifier(3, algorithm="brute").fit(transform(X), y).score(transform(T), t)

    metric.nca(X[:200], y[:200])  # compiles, and imports
    print(f"{name} {X.shape}: 3-NN {accuracy(np.asarray):.3f}", flush=True)
    for title, learner in learners.items():
        start = time.perf_counter()
        learned = learner(X, y)
        seconds, peak = (
            time.perf_counter() - start,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10,
        )
        print(
            f"   {title:16} {accuracy(learned.transform):.3f}  {seconds:6.2f} s  peak {peak:,.0f} MiB",
            flush=True,
        )


def standardised(name):
    X, y, T, t = read(name)
    rows = np.random.default_rng(0).permutation(len(X))[:3_000] if len(X) > 3_000 else slice(None)
    X, y = X[rows].astype(float), y[rows]
    mean, spread = X.mean(0), np.where(X.std(0) > 0, X.std(0), 1)
    return (X - mean) / spread, y, (T - mean) / spread, t


def small(sets):
    for name in sets:
        compare(name, LEARNERS, *standardised(name))


def peer(sets):
    for name in sets:
        learners = {"nca": metric.nca, "scikit-learn": NeighborhoodComponentsAnalysis(random_state=0).fit}
        compare(name, learners, *standardised(name))


def whole(sets):
    for name in sets:
        compare(name, {"nca": metric.nca, "lmnn": metric.lmnn}, *read(name))


if __name__ == "__main__":
    main(__doc__, {small: "segment keystroke letter", peer: "segment keystroke letter", whole: "mnist"})
