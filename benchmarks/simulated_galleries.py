"""Galleries as people enrol them, mishaps and all, each with the rows that it will meet tomorrow."""

from typing import NamedTuple

import numpy as np
from simulated_worlds import Embeddings, Table, between, maybe

_MOST_ROWS = 1_500
_OTHER_OPTIONS = [
    {"metric": "euclidean"},
    {"metric": "cosine"},
    {"metric": "manhattan"},
    {"vote": "uniform", "k": 3},
    {"vote": "distance", "k": 8},
]


class Scenario(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    sessions: np.ndarray | None  # as told to the model
    options: dict
    later: np.ndarray  # of the known classes, from other sittings
    strangers: np.ndarray


def scenario(seed):
    rng = np.random.default_rng(seed)
    if seed % 5 == 1:
        return _one_person(rng)
    is_monitor = seed % 10 == 0  # one class, which is all that is normal
    sizes = np.array([int(between(rng, 60, 1_000))]) if is_monitor else _class_sizes(rng)
    n_known, is_small = len(sizes), sizes.mean() < 10
    n_classes = n_known + (40 if is_small else max(n_known, int(between(rng, 3, 40))))
    world = maybe(rng, 0.7 if is_small else 0.35, Embeddings, Table)(rng, n_classes + 1)
    if is_monitor and rng.random() < 0.5:
        world.form_modes()

    if rng.random() < 0.1:  # one class is far larger than the rest
        sizes[0] = max(sizes[0], between(rng, 30, 300))
    if n_known > 2 and not is_small and rng.random() < 0.15:  # one has just been enrolled
        sizes[-1] = between(rng, 2, 10)
    classes = asked = np.arange(n_known)
    if n_known > 1 and rng.random() < 0.13:  # one goes under two names, so its own verdicts are beyond help
        classes, asked, sizes = np.append(classes, classes[-1]), classes[:-1], np.append(sizes, sizes[-1])
    y = np.repeat(np.arange(len(sizes)), sizes)
    truth, turns = classes[y], np.arange(len(y)) - y.searchsorted(y)
    n_sittings = rng.choice(
        [1, int(between(rng, 2, 12)), 10**6], p=[0.4, 0.2, 0.4] if is_small else [0.03, 0.47, 0.5]
    )
    sittings = np.unique(y * 10**6 + turns * n_sittings // sizes[y], return_inverse=True)[1]
    if sizes.min() > 1 and rng.random() < 0.13:  # some examples are of a stranger
        truth[rng.integers(len(y), size=1 + len(y) // 50)] = n_classes
    if n_known > 1 and not is_small and rng.random() < 0.15:  # some labels are wrong
        is_wrong = rng.random(len(y)) < between(rng, 0.01, 0.15)
        truth[is_wrong] = rng.integers(n_known, size=is_wrong.sum())
    X, n_queries = world.rows(truth, sittings), 60 if is_small else 250
    strangers = world.rows(rng.integers(n_known, n_classes, n_queries))
    traffic = sizes[asked] ** maybe(rng, 0 if is_small else 0.7, 1.0, 0.0)
    later = world.rows(rng.choice(asked, n_queries, p=traffic / traffic.sum()), tomorrow=True)

    rows, spreads = np.arange(len(y)), strangers.std(axis=0)
    is_filmed = len(y) < 250 and rng.random() < 0.17 and (n_known > 1 or isinstance(world, Embeddings))
    if is_filmed:
        rows, jitter = _frames(rng, y, turns, X.shape[1])
        X = X[rows] + between(rng, 0.02, 0.35) * min(world.spread, 1) * spreads * jitter
    if len(rows) < 500 and rng.random() < 0.12:  # some or all are given again, exactly or nearly
        some = rng.integers(len(rows), size=int(between(rng, 1, len(rows) + 1)))
        again = maybe(rng, 0.4, some, np.tile(np.arange(len(rows)), rng.integers(1, 4)))
        jitter = maybe(rng, 0.3, 0.02) * spreads * rng.normal(size=(len(again), X.shape[1]))
        X, rows = np.r_[X, X[again] + jitter], np.r_[rows, rows[again]]
    if sizes.min() > 2 and rng.random() < 0.04:  # one example is noise, at any scale
        X[0] = rng.permutation(X[0]) * between(rng, 0.3, 1_000)
    order = maybe(rng, 0.3 * (n_known > 1) if is_filmed else 0.1, rng.permutation(len(rows)), slice(None))
    sessions = maybe(rng, 0.25, sittings[rows][order], None)
    options = maybe(rng, 0.12, _OTHER_OPTIONS[rng.integers(len(_OTHER_OPTIONS))], {})
    return Scenario(X[order].astype("f4"), y[rows][order], sessions, options, later, strangers)


def _one_person(rng):
    """A lone class of embeddings, enrolled as a person is: mostly in one sitting, and often from a video."""
    world, count = Embeddings(rng, 41), int(between(rng, 1.5, 16))
    world.sitting, world.offset = rng.uniform(0.1, 0.7), world.offset * rng.uniform(0.5, 1)
    y = np.zeros(count, int)
    X = world.rows(y, maybe(rng, 0.7, y, None))
    later, strangers = world.rows(np.zeros(60, int), tomorrow=True), world.rows(rng.integers(1, 41, 60))
    if rng.random() < 0.3:
        rows, jitter = _frames(rng, y, np.arange(count), X.shape[1], 300)
        X, y = (
            X[rows] + between(rng, 0.02, 0.35) * min(world.spread, 1) * strangers.std(axis=0) * jitter,
            y[rows],
        )
    return Scenario(X.astype("f4"), y, None, {}, later, strangers)


def _class_sizes(rng):
    """A few examples of a few classes; some of many; or many of some."""
    kinds = (13, 1.3, 9), (80, 2, 40), (30, 30, 600)
    most_classes, fewest, most = kinds[rng.choice(3, p=[0.66, 0.2, 0.14])]
    n_classes = int(between(rng, 1, most_classes))
    sizes = between(rng, fewest, most) * rng.lognormal(0, rng.choice([0, 0, 0.3, 1.2]), n_classes)
    return np.maximum(sizes * min(1, _MOST_ROWS / sizes.sum()), 1).astype(int)


def _frames(rng, y, turns, width, longest=50):
    """Bursts of near-copies for all the classes or for some: the example behind each row, and its jitter."""
    is_filmed = (rng.random(y.max() + 1) < rng.choice([1, 1, 0.5]))[y]
    length = min(int(between(rng, 2, longest)), 1 + 1_000 // len(y))
    counts = np.where(is_filmed, length * (turns < rng.choice([1, 1, 1, 3, 100, 100])), 1)
    rows = np.repeat(np.arange(len(y)), counts)
    jitter = rng.normal(size=(len(rows), width))
    if rng.random() < 0.4:  # the subject moves
        path = jitter.cumsum(axis=0)
        jitter = (path - path[rows.searchsorted(rows)]) / 3
    return rows, jitter
