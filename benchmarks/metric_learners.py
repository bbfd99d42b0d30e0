"""What a learned metric gains: the linear learners' 3-NN accuracy, and the deep learner's open-set error.

python benchmarks/metric_learners.py linear|deep [SET ...] --data DIR
"""

import time

import numpy as np
from quality_setup import main, read, scored, split, trained
from report import figures, heading, row
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis

from openknn import metric

LEARNERS = {
    "`nca`": metric.nca,
    "scikit-learn's NCA": NeighborhoodComponentsAnalysis(random_state=0).fit,
    "`lmnn`": metric.lmnn,
    "`lca`": metric.lca,
}


def standardised(name):
    X, y, T, t = read(name)
    rows = np.random.default_rng(0).permutation(len(X))[:3_000] if len(X) > 3_000 else slice(None)
    X, y = X[rows].astype(float), y[rows]
    mean, spread = X.mean(0), np.where(X.std(0) > 0, X.std(0), 1)
    return (X - mean) / spread, y, (T - mean) / spread, t


def accuracy(transform, X, y, T, t):
    return KNeighborsClassifier(3, algorithm="brute").fit(transform(X), y).score(transform(T), t)


def linear(sets):
    heading("Set", "No metric", *LEARNERS)
    for name in sets:
        X, y, *_ = data = standardised(name)
        metric.nca(X[:200], y[:200])  # compiles, and imports
        cells = [f"{accuracy(np.asarray, *data):.3f}"]
        for learner in LEARNERS.values():
            start = time.perf_counter()
            learned, seconds = learner(X, y), time.perf_counter() - start
            cells.append(f"{accuracy(learned.transform, *data):.3f}, {seconds:.2f} s")
        row(name, *cells)


def deep(sets):
    """The default Recognizer before and after the switch, when half of the classes are unseen."""
    heading("Set", "Open-set error", "With `deep`", "Change")
    for spec in sets:
        runs = []
        for s in (split(spec, seed) for seed in range(3)):
            model = trained(s.X, s.y)
            before = scored(model, s)[1]
            model.set_metric(metric.deep(s.X, s.y))
            runs.append([before, scored(model, s)[1]])
        before, after = np.mean(runs, axis=0)
        row(spec, *figures([before, after], ".2f"), f"{after / before - 1:+.0%}")


if __name__ == "__main__":
    main(__doc__, {linear: "segment keystroke letter", deep: "letter shuttle mnist segment lfw_facenet"})
