"""The Recognizer as a scikit-learn novelty detector."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from openknn.sklearn.adapter import Adapter


class NoveltyDetector(OutlierMixin, Adapter):
    """Learns what is normal, and predicts -1 for points that are not and 1 for the rest.

    A row that was learned is judged without itself, so `fit_predict` finds the outliers of a training set.

    Parameters
    ----------
    false_reject : float
        The share of normal points to flag.
    contaminated, k, metric, recall
        As for `openknn.Recognizer`.
    random_state : int, RandomState or None

    Attributes
    ----------
    offset_ : float
        `decision_function` is `score_samples` less this, and is negative for outliers.
    recognizer_ : Recognizer

    Examples
    --------
    >>> normal = np.random.default_rng(0).normal([230, 5], 1, (300, 2))
    >>> NoveltyDetector().fit(normal).predict([[230, 5], [190, 5]])
    array([ 1, -1])
    """

    def __init__(
        self,
        *,
        false_reject: float = 0.05,
        contaminated: bool = True,
        k: int | None = None,
        metric: Any = None,
        recall: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.false_reject, self.k, self.metric, self.recall = false_reject, k, metric, recall
        self.contaminated, self.random_state = contaminated, random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"contaminated": False} | state)
        if "contaminated" not in state and "offset_" in state:  # from 0.1.0, whose novelty had another scale
            self._set_offset()

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._learn(X, reset=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        return self._learn(X, reset=not self.__sklearn_is_fitted__())

    def score_samples(self, X: Any) -> np.ndarray:
        """The opposite of each row's novelty: lower is stranger."""
        verdicts = self.recognize(X)
        novelty, nearest = verdicts.novelty, verdicts.evidence[:, 0]
        # Holding a row out takes its copies too, so a state that recurs would look as if it was never seen.
        is_stored = np.count_nonzero(verdicts.evidence["distance"] == 0, axis=1) == 1
        if is_stored.any() and len(self.recognizer_) > 1:
            held_out = self.recognizer_.held_out_novelty(nearest["id"][is_stored])
            # Filling in makes a row with too little left a copy of an example.
            is_ood = verdicts.status[is_stored] == "ood"
            novelty[is_stored] = np.where(is_ood, np.maximum(novelty[is_stored], held_out), held_out)
        return -novelty

    def decision_function(self, X: Any) -> np.ndarray:
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _learn(self, X: Any, reset: bool) -> Self:
        X = self._validated(X, reset=reset)
        if reset:
            self._begin(X)
        self.recognizer_.learn_many(self._rows(X), ["normal"] * X.shape[0])
        self._set_offset()
        return self

    def _set_offset(self) -> None:
        self.offset_ = -(self.recognizer_.novelty_threshold or 0.0)
