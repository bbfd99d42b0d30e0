import numpy as np


def buried(rng, count=600, classes=6, noise=12):
    """Classes on a ring in two features, buried under features of pure noise."""
    y = rng.integers(classes, size=count)
    angle = 2 * np.pi * y / classes
    signal = np.c_[np.cos(angle), np.sin(angle)] * 1.4 + 0.2 * rng.normal(size=(count, 2))
    return np.c_[signal, rng.normal(size=(count, noise))], y


def squares(A, B):
    return ((A[:, None].astype(float) - B[None]) ** 2).sum(axis=2)


def accuracy(transform, X, y, T, t):
    return np.mean(y[squares(transform(T), transform(X)).argmin(axis=1)] == t)
