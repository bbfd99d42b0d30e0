"""Class discovery as a river clusterer."""

from typing import Any

from river import base

from openknn.recognition.verdict import KNOWN, NONE
from openknn.river.adapter import Adapter


class OpenSetClusterer(Adapter, base.Clusterer):
    """Makes a cluster of each kind of point that keeps turning up. It needs no count and no radius.

    Clusters are numbered from 0 as they are found, and keep their numbers. Until there is one, the
    prediction is -1.

    Parameters
    ----------
    abstain : bool
        Predict -1 for a point that belongs to no cluster, rather than the nearest cluster.
    seed : int
    **options
        Those of `openknn.Recognizer`.

    Examples
    --------
    >>> import numpy as np
    >>> model = OpenSetClusterer()
    >>> for step, (x, y) in enumerate(np.random.default_rng(0).normal(size=(600, 2))):
    ...     model.learn_one({"x": x + 20 * (step % 2), "y": y})
    >>> {model.predict_one({"x": 0, "y": 0}), model.predict_one({"x": 20, "y": 0})}
    {0, 1}
    """

    def __init__(self, abstain: bool = False, seed: int | None = 0, **options: Any) -> None:
        super().__init__(seed, options, auto_enroll=True)
        self.abstain = abstain

    @property
    def n_clusters(self) -> int:
        return len(self.recognizer.classes)

    def learn_one(self, x: dict) -> None:
        self.recognizer.observe(self._features.admit(x))

    def predict_one(self, x: dict) -> int:
        summary = self.recognize_one(x).summary
        return NONE if self.abstain and summary["status"] != KNOWN else int(summary["candidate"])
