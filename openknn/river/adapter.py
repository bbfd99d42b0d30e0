"""What the river estimators share: a Recognizer that is fed from dicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from openknn.labels import Label
from openknn.recognition.recognizer import Recognizer
from openknn.recognition.verdict import Verdict, Verdicts
from openknn.river.features import Features

_FEWEST_TOGETHER = 256  # smaller batches go row by row, and so give the very model that `learn_one` would


class Adapter:
    """Holds `recognizer`, whose verbs that take no vector, such as `forget`, may be called freely."""

    def __init__(self, seed: int | None, options: dict[str, Any], **defaults: Any) -> None:
        self.seed, self.options = seed, options
        self.recognizer = Recognizer(seed=seed or 0, **options | defaults)
        self._features = Features(self.recognizer)

    def recognize_one(self, x: Mapping[Any, Any]) -> Verdict:
        """The whole verdict on a dict: its status, p-value, neighbours and more."""
        return self.recognizer.recognize(self._features.read(x))

    def recognize_many(self, X: Any) -> Verdicts:
        """The verdict on each row of a frame."""
        return self.recognizer.recognize_many(self._features.read_many(X))

    def _teach_many(self, vectors: np.ndarray, labels: list[Label], weights: np.ndarray) -> None:
        if len(vectors) >= _FEWEST_TOGETHER:
            self.recognizer.learn_many(vectors, labels, weights)
        else:
            for vector, label, weight in zip(vectors, labels, weights, strict=True):
                self.recognizer.learn(vector, label, weight)
