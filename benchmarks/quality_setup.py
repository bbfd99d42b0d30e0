"""What the quality benchmarks share: splits with unseen classes, and the open-set error."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import openknn

UNSEEN = -1
folder = Path()
LARGE = "clinc150 banking77 letter pendigits mnist"


class Split(NamedTuple):
    """Training rows of the known classes; test rows whose other classes are UNSEEN."""

    X: np.ndarray
    y: np.ndarray
    T: np.ndarray
    t: np.ndarray


def load(name):
    return np.load(folder / f"{name}.npz")


@functools.cache
def read(name):
    z = load(name)
    labels = np.unique(np.r_[z["y_train"], z["y_test"]], return_inverse=True)[1]
    n = len(z["y_train"])
    return z["X_train"].astype("f4"), labels[:n], z["X_test"].astype("f4"), labels[n:]


def split(spec, seed, known=0.5):
    name, _, shots = spec.partition(":")
    X, y, T, t = read(name)
    rng = np.random.default_rng(seed)
    code = rng.permutation(y.max() + 1)
    code[code >= round(known * len(code))] = UNSEEN
    y, t = code[y], code[t]
    rows = rng.permutation(np.flatnonzero(y != UNSEEN))[:10_000]
    if shots:
        rows = np.concatenate([rows[y[rows] == c][: int(shots)] for c in range(y.max() + 1)])
    test = rng.permutation(len(T))[:2_000]
    return Split(X[rows], y[rows], T[test], t[test])


def distances(A, B):
    A, B = A.astype("f8"), B.astype("f8")
    return np.sqrt(np.maximum((A * A).sum(1)[:, None] + (B * B).sum(1) - 2 * A @ B.T, 0))


def nearest(X, y, T):
    D = distances(T, X)
    return y[D.argmin(1)], D.min(1)


def open_set_error(candidate, novelty, t):
    """100 x (1 - OSCR): how often a known row is misnamed or scored stranger than an unseen one."""
    known, unseen = t != UNSEEN, np.sort(novelty[t == UNSEEN])
    ahead = 1 - np.searchsorted(unseen, novelty[known], "right") / len(unseen)
    return 100 * (1 - np.mean((candidate == t)[known] * ahead))


def trained(X, y, **options):
    model = openknn.Recognizer(**options)
    model.learn_many(X, y)
    return model


def labels(column):
    return np.array([UNSEEN if c is None else c for c in column])


def scored(model, s):
    """Closed-set accuracy and open-set error, both in percent."""
    v = model.recognize_many(s.T)
    candidate = labels(v.candidate)
    accuracy = 100 * np.mean((candidate == s.t)[s.t != UNSEEN])
    return accuracy, open_set_error(candidate, np.asarray(v.novelty), s.t)


def geomean(ratios):
    return float(np.exp(np.mean(np.log(ratios))))


def main(description, measurements: dict[Callable, str]):
    """Run the measurement that the command line names, on its usual sets or on those given."""
    global folder
    by_name = {measurement.__name__: measurement for measurement in measurements}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("measurement", choices=by_name)
    parser.add_argument("sets", nargs="*", help="stems of .npz files, with :N for N examples a class")
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds them")
    arguments = parser.parse_args()
    folder, measurement = arguments.data, by_name[arguments.measurement]
    measurement(arguments.sets or measurements[measurement].split())
