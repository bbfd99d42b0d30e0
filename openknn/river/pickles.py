"""Open the estimators that 0.1.0 pickled, which is how river's users store their models."""

import sys
from typing import Any

import numpy as np

from openknn.inputs.dicts import DictStream
from openknn.inputs.layout import Layout
from openknn.inputs.vocabulary import Vocabulary

# A pickle names its estimator first, so this module is imported before these two are looked for.
sys.modules["openknn.river.features"] = sys.modules["openknn.recognition.remoteness"] = sys.modules[__name__]

_TRIAL = 32


class Remoteness:
    """A window of a detector's latest points. The Recognizer has them too, so it is dropped."""


class Features:
    """Which key had which column, and the usual value that stood in for an absent one."""

    _model: Any
    _columns: dict[Any, int]
    _n_first: int
    _usual: np.ndarray
    _trial: list[np.ndarray] | None
    _is_table: bool

    def stream(self) -> DictStream:
        """One that gives each key the same column, with the same origin."""
        keys, stream = list(self._columns), DictStream(self._model)
        origins = np.where(np.arange(len(self._usual)) < self._n_first, 0, self._usual)
        stream._vocabulary = Vocabulary(
            Layout(keys, len(origins)), self._n_first, origins if origins.any() else None
        )
        if self._trial is None:
            stream._trial, is_reading = 0 if self._is_table else None, self._usual != 0
        else:
            stream._trial = _TRIAL - len(self._trial)
            is_reading = (np.reshape(self._trial, (len(self._trial), len(origins))) != 1).any(axis=0)
        stream._readings = {key for at, key in enumerate(keys[: self._n_first]) if is_reading[at]}
        stream.has_begun = len(origins) > 0
        return stream

    def donors(self) -> list[np.ndarray]:
        """Rows to fill blanks from."""
        return [self._usual] if self._is_table else self._trial or []
