"""The Recognizer as a river anomaly detector."""

from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

from openknn.inputs.rows import Gappy
from openknn.recognition.keeper import vectors_of
from openknn.recognition.scoring.remoteness import Remoteness
from openknn.river.adapter import Adapter


class NoveltyDetector(Adapter, base.AnomalyDetector):
    """Scores how unlike the learned points a new one is.

    A score is the share of normal points that look less strange, so it runs from 0 to 1 on any data,
    and `anomaly.ThresholdFilter(detector, 0.99)` flags about 1% of normal points. A point is strange if
    its neighbours are far from it, or if it lies far out from the bulk of recent points.

    Parameters
    ----------
    seed : int
    **options
        Those of `openknn.Recognizer`. On a stream without end, give `max_points`.

    Examples
    --------
    >>> detector = NoveltyDetector()
    >>> for volts, amps in np.random.default_rng(0).normal([230, 5], 1, (300, 2)):
    ...     detector.learn_one({"volts": volts, "amps": amps})
    >>> detector.score_one({"volts": 230, "amps": 5}) < 0.9 < detector.score_one({"volts": 190, "amps": 5})
    True
    """

    def __init__(self, seed: int | None = 0, **options: Any) -> None:
        super().__init__(seed, options)
        self._remoteness = Remoteness()

    def learn_one(self, x: dict) -> None:
        vector = self._admit(x)
        self.recognizer.learn(vector, "normal")
        self._remoteness.learn(self._as_vector(vector))

    def score_one(self, x: dict) -> float:
        vector = self._read(x)
        remote = self._remoteness.share_nearer(self._as_vector(vector))
        return max(1 - self.recognizer.recognize(vector).p_value, remote)

    def learn_many(self, X: Any) -> None:
        vectors = self._admit_many(X)
        self._teach_many(vectors, ["normal"] * len(X), np.ones(len(X)))
        for vector in vectors_of(self.recognizer, vectors):
            self._remoteness.learn(vector)

    def score_many(self, X: Any) -> Any:
        vectors = self._read_many(X)
        remote = [self._remoteness.share_nearer(vector) for vector in vectors_of(self.recognizer, vectors)]
        scores = np.maximum(1 - self.recognizer.recognize_many(vectors).p_value, remote)
        return dataframe.to_native_series(scores, name=None, like=dataframe.into_frame(X))

    def _as_vector(self, row: Any) -> np.ndarray:
        if isinstance(row, np.ndarray):
            return row
        return vectors_of(self.recognizer, row if isinstance(row, Gappy) else [row])[0]
