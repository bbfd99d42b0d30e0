"""The Recognizer as a river anomaly detector."""

from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

from openknn.river.adapter import Adapter
from openknn.river.pickles import Features


class NoveltyDetector(Adapter, base.AnomalyDetector):
    """Scores how unlike the learned points a new one is.

    A score is the share of normal points that look less strange, so it runs from 0 to 1 on any data,
    and `anomaly.ThresholdFilter(detector, 0.99)` flags about 1% of normal points. A point is strange if
    its neighbours are far from it, or if it lies far out from the bulk: `contaminated` is on by default.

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
        super().__init__(seed, options, contaminated=options.get("contaminated", True))

    def _upgrade(self, features: Features) -> None:
        super()._upgrade(features)
        del vars(self)["_remoteness"]
        self.recognizer.set_options(contaminated=True)

    def learn_one(self, x: dict) -> None:
        self.recognizer.learn(self._admit(x), "normal")

    def score_one(self, x: dict) -> float:
        return 1 - self.recognize_one(x).p_value

    def learn_many(self, X: Any) -> None:
        vectors = self._admit_many(X)
        self._teach_many(vectors, ["normal"] * len(X), np.ones(len(X)))

    def score_many(self, X: Any) -> Any:
        scores = 1 - self.recognize_many(X).p_value
        return dataframe.to_native_series(scores, name=None, like=dataframe.into_frame(X))
