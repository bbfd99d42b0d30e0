"""What the river estimators share: a Recognizer that is fed from dicts."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from openknn.inputs.columns import Named
from openknn.inputs.dicts import DictStream
from openknn.labels import Label
from openknn.recognition.recognizer import Recognizer
from openknn.recognition.verdict import Verdict, Verdicts
from openknn.river.pickles import Features

_FEWEST_TOGETHER = 256  # smaller batches go row by row, and so give the very model that `learn_one` would


class Adapter:
    """Holds `recognizer`, whose verbs that take no vector, such as `forget`, may be called freely.

    If the first rows have categories, all go to it as they are. If not, their keys may come and
    go, as a bag of words' do, and `DictStream` places them.
    """

    def __init__(self, seed: int | None, options: dict[str, Any], **defaults: Any) -> None:
        self.seed, self.options = seed, options
        self.recognizer = Recognizer(seed=seed or 0, **options | defaults)
        self._stream = DictStream(self.recognizer)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_features" in state:
            self._upgrade(vars(self).pop("_features"))

    def _upgrade(self, features: Features) -> None:
        """Add what a pickle of 0.1.0 lacks."""
        self._stream = features.stream()

    def recognize_one(self, x: Mapping[Any, Any]) -> Verdict:
        """The whole verdict on a dict: its status, p-value, neighbours and more."""
        return self.recognizer.recognize(self._read(x))

    def recognize_many(self, X: Any) -> Verdicts:
        """The verdict on each row of a frame."""
        return self.recognizer.recognize_many(self._read_many(X))

    def _read(self, x: Mapping[Any, Any]) -> Any:
        if self._stream.has_begun or not hasattr(x, "items"):
            return self._stream.read(x)
        return x if self.recognizer.width else np.ones(1)  # an empty model has one answer for all

    def _admit(self, x: Mapping[Any, Any], founds_class: bool = False) -> Any:
        if self._stream.has_begun or not hasattr(x, "items"):
            return self._stream.admit(x, founds_class)
        if self.recognizer.width or any(isinstance(cell, str) for cell in x.values()):
            return x
        return self._stream.admit(x, founds_class)

    def _read_many(self, X: Any) -> Any:
        return _named(X) if self._goes_by_name(X) else self._stream.read_many(X)

    def _admit_many(self, X: Any, founders: Container[int] = ()) -> Any:
        return _named(X) if self._goes_by_name(X) else self._stream.admit_many(X, founders)

    def _goes_by_name(self, X: Any) -> bool:
        if self._stream.has_begun or not hasattr(X, "columns") or hasattr(X, "sparse"):
            return False
        if self.recognizer.width:
            return True
        cells = _named(X).select()
        return cells.dtype.kind == "O" and any(isinstance(cell, str) for cell in cells.flat)

    def _teach_many(self, vectors: Any, labels: list[Label], weights: np.ndarray) -> None:
        if len(labels) >= _FEWEST_TOGETHER or not isinstance(vectors, np.ndarray):
            self.recognizer.learn_many(vectors, labels, weights)
        else:
            for vector, label, weight in zip(vectors, labels, weights, strict=True):
                self.recognizer.learn(vector, label, weight)


def _named(frame: Any) -> Named:
    return Named(list(map(str, frame.columns)), frame)
