"""Class discovery as a river clusterer."""

import re
from typing import Any

from river import base

from openknn.recognition.verdict import NONE
from openknn.river.adapter import Adapter


class OpenSetClusterer(Adapter, base.Clusterer):
    """Makes a cluster of each kind of point that keeps turning up. It needs no count and no radius.

    Each cluster has a number that is never used again. Clusters may merge and split while they form. Once
    settled, number 7 is the class "group-7" of `recognizer`, and if you rename that, the name is predicted.
    Until there is any cluster, the prediction is -1.

    Parameters
    ----------
    abstain : bool
        Predict -1 for a point that is in no settled cluster, rather than the nearest cluster.
    seed : int
    **options
        Those of `openknn.Recognizer`.

    Examples
    --------
    >>> import numpy as np
    >>> model = OpenSetClusterer()
    >>> for step, (x, y) in enumerate(np.random.default_rng(0).normal(size=(600, 2))):
    ...     model.learn_one({"x": x + 20 * (step % 2), "y": y})
    >>> model.n_clusters, model.predict_one({"x": 0, "y": 0}) != model.predict_one({"x": 20, "y": 0})
    (2, True)
    """

    def __init__(self, abstain: bool = False, seed: int | None = 0, **options: Any) -> None:
        super().__init__(seed, options, auto_enroll=True)
        self.abstain = abstain

    @property
    def n_clusters(self) -> int:
        """The settled clusters and those that are forming."""
        forming = [group for group in self.recognizer.groups() if group.fringe_of is None]
        return len(self.recognizer.classes) + len(forming)

    def learn_one(self, x: dict) -> None:
        self.recognizer.observe(self._admit(x))

    def predict_one(self, x: dict) -> Any:
        vector = self._read(x)
        verdict = self.recognizer.recognize(vector)
        if verdict.label is None:
            if self.abstain:
                return NONE
            if (group := self.recognizer.nearest_group(vector)) is not None:
                return group
            if verdict.candidate is None:
                return NONE
        number = re.fullmatch(r"group-(\d+)", str(verdict.candidate))
        return int(number[1]) if number else verdict.candidate
