"""Test-then-train accuracy on drifting streams, beside river's KNNClassifier with as many vectors.

python benchmarks/stream_drift.py [--data DIR]
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from report import figures, heading, row
from river import neighbors
from river.datasets import synth

import openknn

ROWS = 8_000
CAP = 500
WINDOWS = CAP, CAP + 1_000  # the second also counts the examples that openknn keeps to calibrate on


def switching(concepts, width):
    """Equal stretches of each concept, which blend over `width` rows."""
    rng, streams, stretch = np.random.default_rng(0), [iter(each) for each in concepts], ROWS / len(concepts)
    places = (np.arange(ROWS) + width * rng.uniform(-0.5, 0.5, ROWS)) // stretch
    return (next(streams[int(place)]) for place in places.clip(0, len(streams) - 1))


def synthetic():
    def sea(*variants):
        return [synth.SEA(variant=each, noise=0.1, seed=seed) for seed, each in enumerate(variants)]

    def concepts(kind, *functions):
        return [kind(classification_function=each, seed=seed) for seed, each in enumerate(functions)]

    return {
        "abrupt, SEA": switching(sea(0, 2, 3, 1), 0),
        "abrupt, Sine": switching(concepts(synth.Sine, 0, 1, 2, 3), 0),
        "abrupt, STAGGER": switching(concepts(synth.STAGGER, 0, 1, 2), 0),
        "abrupt, Agrawal": switching(concepts(synth.Agrawal, 0, 2, 4, 6), 0),
        "gradual, SEA": switching(sea(2, 3), 3_000),
        "gradual, Sine": switching(concepts(synth.Sine, 0, 1, 2), 1_000),
        "gradual, Hyperplane": synth.Hyperplane(seed=0, n_drift_features=5, mag_change=0.01),
        "gradual, RandomRBF": synth.RandomRBFDrift(
            0, 0, n_classes=4, change_speed=0.001, n_drift_centroids=25
        ),
        "recurring, SEA": switching(sea(2, 3, 2, 3), 0),
        "recurring, Mixed": switching(concepts(synth.Mixed, 0, 1, 0, 1), 0),
        "recurring, Sine": switching(concepts(synth.Sine, 0, 2, 0, 2, 0, 2), 0),
    }


def streams(folder):
    for name, stream in synthetic().items():
        rows, labels = zip(*itertools.islice(stream, ROWS), strict=True)
        yield name, np.array([list(x.values()) for x in rows], float), [int(each) for each in labels]
    if folder:
        z = np.load(folder / "keystroke.npz")
        X, y, sessions = (np.r_[z[f"{part}_train"], z[f"{part}_test"]] for part in ("X", "y", "session"))
        for name, order in (
            ("by session", np.argsort(sessions, kind="stable")),
            ("by typist", np.lexsort((sessions, y))),
        ):
            yield f"keystroke, {name}", X[order], y[order].tolist()


def ours(X, y, **options):
    model, right = openknn.Recognizer(max_points=CAP, **options), 0
    for x, label in zip(X, y, strict=True):
        right += model.recognize(x).candidate == label
        model.learn(x, label)
    return 100 * right / len(y)


def peer(X, y, window):
    model, right = neighbors.KNNClassifier(engine=neighbors.LazySearch(window_size=window)), 0
    for values, label in zip(X.tolist(), y, strict=True):
        x = dict(enumerate(values))
        right += model.predict_one(x) == label
        model.learn_one(x, label)
    return 100 * right / len(y)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder that holds keystroke.npz")
    windows = [f"river, {window:,}" for window in WINDOWS]
    heading("Stream", "`drift=True`", f"and `half_life={CAP // 2}`", *windows, "Repeat the last label")
    for name, X, y in streams(parser.parse_args().data):
        shares = [ours(X, y, drift=True), ours(X, y, drift=True, half_life=CAP // 2)]
        shares += [peer(X, y, window) for window in WINDOWS]
        shares.append(100 * np.mean([a == b for a, b in itertools.pairwise(y)]))
        row(name, *figures(shares))
