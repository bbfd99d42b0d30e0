"""A little work for scratch models, so that no client waits for a kernel to compile or load."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import openknn
from openknn.search.compact import CompactIndex, Source
from openknn.search.views import plain_view, presence_view


@cache
def warm_up() -> None:
    """Run every kernel that a served model can need."""
    for work in SERVED.values():
        work()


def wake(model: Any) -> None:
    """Use a recognizer's own index, metric and text encoder once."""
    if isinstance(encoder := getattr(model, "encoder", False), str):
        model.recognize("text")
    elif encoder is None and model.width:
        model.recognize(np.ones(model.width))


def _recognize() -> None:
    labels = np.arange(200) % 4
    points = _points(200) + 3 * labels[:, None]
    for rows in (points + 1e6, points.astype(np.float32)):  # a far origin has a kernel of its own
        model = openknn.Recognizer()
        model.learn_many(rows, labels)
        model.learn(rows[0], 0)
        model.recognize(rows[0])
        model.recognize_many(rows, among=0)
        model.observe(rows[0] + 1.5)
        model.observe_many(rows[:40] + np.arange(8, dtype=rows.dtype))
        model.remove(0)
        model.prune(keep=0.9)
    model.set_metric("cosine")
    model.recognize(rows[0])


def _search() -> None:
    """The other distances, and the indexes that a model moves over to as it grows."""
    points = _points(600)
    stores = [openknn.Store(metric) for metric in ("cosine", "manhattan", "hamming", "jaccard")]
    stores += [
        openknn.Store(index="kdtree"),
        *(openknn.Store(recall=0.9, index=kind) for kind in ("anchors", "lsh")),
    ]
    for store in stores:
        rows = points > 0 if store.metric in ("hamming", "jaccard") else points
        store.add_many(rows)
        store.remove(store.add(rows[0]))
        store.remove_many([1, 2])
        store.search(rows[0])
        store.search_many(rows[:8])
    thin, tight = np.tile(_points(2100), 64), _points(2100) + 1e3 * np.eye(8)[np.arange(2100) % 3]
    for rows in (thin, tight):  # each has a layout of its own
        store = openknn.Store()
        store.remove(store.add_many(rows)[0])


def _pack() -> None:
    """Each form in which a large model keeps its vectors."""
    for dtype, view, first in ("f4", plain_view(), -1), ("f8", presence_view(), 200):
        index = CompactIndex(8, source=Source(np.dtype(dtype), 8, view, cost=0))
        for id, value in enumerate((first, 0.5, 0.1)):
            vector = np.full(8, value, dtype)
            index.add(view.point(vector), id, vector)
            index.rows("points", slice(None))


def _resolve() -> None:
    resolver = openknn.EntityResolver()
    resolver.add_many([{"name": f"name {number // 2}", "town": f"town {number % 7}"} for number in range(40)])
    resolver.remove(0)


def _track() -> None:
    noise = _points(80).reshape(40, 2, -1)
    for corners in (50 * np.eye(2), np.array([[0, 0, 20, 40], [50, 0, 70, 40]])):  # points, and boxes
        tracker = openknn.Tracker()
        for step in range(40):
            tracker.update(step + corners + noise[step, :, : corners.shape[1]], [0.9, 0.8], np.eye(2))


def _smooth() -> None:
    points = _points(200)
    density, regressor = openknn.Density(), openknn.Regressor()
    density.learn_many(points)
    density.log_density(points[0])
    density.log_density_many(points)
    regressor.learn_many(points, points[:, 0])
    regressor.estimate(points[0])
    regressor.estimate_many(points)


def _learn_a_metric() -> None:
    openknn.metric.nca(_points(60), np.arange(60) % 3)


def _points(count: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(count, 8))


SERVED: dict[str, Callable[[], None]] = {
    "recognition": _recognize,
    "search": _search,
    "packing": _pack,
    "entities": _resolve,
    "tracking": _track,
}
EVERYTHING = SERVED | {"density and regression": _smooth, "metric learning": _learn_a_metric}
