"""Seeded classes to learn, with strangers of the same kind."""

import numpy as np
from river.datasets import ImageSegments

from openknn import Recognizer


class World:
    """Gaussian classes around random centres. Labels are their numbers."""

    def __init__(self, n_classes=12, width=24, spread=0.5, seed=0):
        self.rng = np.random.default_rng(seed)
        self.centres, self.spread = self.rng.normal(size=(n_classes, width)), spread

    def rows(self, labels):
        centres = self.centres[labels]
        return (centres + self.spread * self.rng.normal(size=centres.shape)).astype(np.float32)

    def draw(self, count, classes=None):
        labels = self.rng.choice(len(self.centres) if classes is None else list(classes), count)
        return self.rows(labels), labels

    def each(self, shots, classes):
        labels = np.repeat(list(classes), shots)
        return self.rows(labels), labels


def trained(X, y, **options):
    model = Recognizer(**options)
    model.learn_many(X, y)
    return model


def rejected(model, X):
    return np.mean(model.recognize_many(X).status != "known")


def named_rightly(model, X, y):
    return np.mean(model.recognize_many(X).label == y)


def accuracy(model, X, y):
    return np.mean(model.recognize_many(X).candidate == y)


def segments():
    """UCI Image Segmentation, as river ships it."""
    rows, labels = zip(*ImageSegments(), strict=True)
    return np.array([list(row.values()) for row in rows]), np.array(labels, object)
