"""Clouds of points, and checks on a model's state."""

import numpy as np

from openknn import Recognizer

WIDTH = 8
CENTRES = 8 * np.eye(WIDTH)


def cloud(rng, kind, count, spread=1.0):
    return CENTRES[kind] + spread * rng.normal(size=(count, WIDTH))


def mixture(rng, kinds, count):
    y = rng.choice(kinds, count)
    return CENTRES[y] + rng.normal(size=(count, WIDTH)), y


def taught(rng, count=300, kinds=(0, 1, 2), **options):
    model = Recognizer(**options)
    model.learn_many(*mixture(rng, kinds, count))
    return model


def teach_singly(model, X, y):
    return [model.learn(x, label) for x, label in zip(X, np.asarray(y).tolist(), strict=True)]


def share_named(model, X, label):
    return np.mean(model.recognize_many(X).label == label)


def saved(model, folder):
    model.save(folder / "model")
    return (folder / "model").read_bytes()


def holds_any(model, folder, vectors):
    """Whether a saved model holds even one value of any of the vectors."""
    file = saved(model, folder)
    return any(value.tobytes() in file for value in np.asarray(vectors)[:, 0])
