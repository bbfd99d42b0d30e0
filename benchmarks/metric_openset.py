"""The default Recognizer with and without a learned metric, when half of the classes are unseen.

python benchmarks/metric_openset.py deep --data DIR
"""

import time

import numpy as np
from quality_setup import UNSEEN, labels, main, scored, split, trained

from openknn import metric

SETS = "letter shuttle mnist segment pendigits keystroke banking77 lfw_facenet"
SEEDS = 3


def figures(model, s):
    """The open-set error, and the false rejections and false accepts at the default threshold."""
    accepted, known = labels(model.recognize_many(s.T).label) != UNSEEN, s.t != UNSEEN
    return scored(model, s)[1], 100 * np.mean(~accepted[known]), 100 * np.mean(accepted[~known])


def compare(learner, sets):
    for spec in sets:
        runs, seconds = [], []
        for seed in range(SEEDS):
            s = split(spec, seed)
            model = trained(s.X, s.y)
            before = figures(model, s)
            start = time.perf_counter()
            learned = learner(s.X, s.y)
            seconds.append(time.perf_counter() - start)
            model.set_metric(learned)
            runs.append([before, figures(model, s)])
        error, rejected, accepted = (f"{a:5.2f} -> {b:5.2f}" for a, b in np.mean(runs, axis=0).T)
        before, after = np.mean(runs, axis=0)[:, 0]
        print(
            f"{spec:12} error {error} ({after / before - 1:+4.0%})  known rejected {rejected}"
            f"  strangers accepted {accepted}  fit {np.median(seconds):.1f} s",
            flush=True,
        )


def deep(sets):
    compare(metric.deep, sets)


def nca(sets):
    compare(metric.nca, sets)


if __name__ == "__main__":
    main(__doc__, {deep: SETS, nca: SETS})
