"""A little work for a scratch model of each kind, so that no client waits for a kernel to compile or load."""

from functools import cache
from typing import Any

import numpy as np

from openknn.service.operations import model_class


@cache
def warm_up(kind: str, **options: Any) -> None:
    new, rng = model_class(kind), np.random.default_rng(0)
    if kind == "recognizer":
        labels = np.arange(200) % 4
        points = rng.normal(size=(200, 8)) + 3 * labels[:, None]
        for rows in (points + 1e6, points.astype(np.float32)):  # a far origin has a kernel of its own
            model = new(**options)
            model.learn_many(rows, labels)
            model.learn(rows[0], 0)
            model.recognize(rows[0])
            model.recognize_many(rows)
            model.observe(rows[0] + 1.5)
            model.observe_many(rows[:40] + np.arange(8, dtype=rows.dtype))
            model.remove(0)
            model.prune(keep=0.9)
    elif kind == "entities":
        new().add_many(
            [{"name": f"name {number // 2}", "town": f"town {number % 7}"} for number in range(40)]
        )
    else:
        tracker = new()
        for step in range(40):
            tracker.update(step + 50 * np.eye(2) + rng.normal(size=(2, 2)), [0.9, 0.8], np.eye(2))


def wake(kind: str, model: Any) -> None:
    """Warm up for this model's kind and options, and then its own index, metric and text encoder."""
    options = {name: model.options.get(name) for name in ("metric", "drift")}
    warm_up(kind, **{name: value for name, value in options.items() if isinstance(value, str | bool)})
    if kind != "recognizer":
        return
    if isinstance(model.encoder, str):
        model.recognize("text")
    elif model.width and not model.encoder:
        model.recognize(np.ones(model.width))
