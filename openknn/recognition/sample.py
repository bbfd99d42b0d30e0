"""The even sample of a user's examples on which the model is tuned and calibrated."""

from typing import Any, NamedTuple

import numpy as np

from openknn.recognition.gallery import TAUGHT, Examples, Gallery

_GOLDEN = (5**0.5 - 1) / 2


class Probes(NamedTuple):
    """Examples to hold out, each with the id of the stored point that holds it: its own, unless merged."""

    examples: Examples
    hosts: np.ndarray

    def take(self, rows: Any) -> "Probes":
        return Probes(self.examples.take(rows), self.hosts[rows])


class Sample:
    """Each id has a fixed priority, and a sample is the examples with the lowest.

    So a sample costs nothing while points arrive, is the same for the same calls, and fills up again
    after a class is forgotten.
    """

    def __init__(self, seed: int) -> None:
        self._shift = np.random.default_rng(seed).random()

    def priority(self, ids: Any) -> Any:
        """From 0 to 1. Steps of the golden ratio spread any sample evenly over the order of arrival."""
        return (ids * _GOLDEN + self._shift) % 1.0

    def draw(self, gallery: Gallery, count: int, classes: np.ndarray | None = None) -> Probes:
        """Up to `count` taught examples, lowest priority first. `classes` marks the codes to draw from."""
        codes = gallery.column("codes")
        slots = np.flatnonzero((codes >= 0) & (gallery.column("sources") == TAUGHT))
        if classes is not None:
            slots = slots[classes[codes[slots]]]
        priorities = self.priority(gallery.column("ids")[slots])
        if len(slots) > count:
            lowest = np.argpartition(priorities, count)[:count]
            slots, priorities = slots[lowest], priorities[lowest]
        examples = gallery.examples(slots[np.argsort(priorities)])
        return Probes(examples, examples.ids)
