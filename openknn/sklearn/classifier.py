"""The Recognizer as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from openknn.recognition.scoring.probabilities import positions, probability_table
from openknn.recognition.verdict import KNOWN
from openknn.sklearn.adapter import Adapter


class OpenSetClassifier(ClassifierMixin, Adapter):
    """A nearest-neighbour classifier that tunes itself, and can turn away points of unseen classes.

    With `k=5, vote="uniform", metric="euclidean"` it is `KNeighborsClassifier()`, apart from ties.

    Parameters
    ----------
    unknown_label : optional
        What `predict` gives for a point of no known class. Without it, each point gets its best class.
    k, vote, metric, false_reject, false_accept, threshold, max_points, recall, drift
        As for `openknn.Recognizer`. What is left out is chosen from the data.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : ndarray
        The labels so far, sorted. They are the columns of `predict_proba`.
    recognizer_ : Recognizer

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = OpenSetClassifier(unknown_label=-1).fit(X[y > 0], y[y > 0])
    >>> model.predict(X[[0, 50, 100]])
    array([-1,  1,  2])
    >>> model.partial_fit(X[1:6], y[1:6]).predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    classes_: np.ndarray

    def __init__(
        self,
        *,
        unknown_label: Any = None,
        k: int | None = None,
        vote: str | None = None,
        metric: Any = None,
        false_reject: float | None = None,
        false_accept: float | None = None,
        threshold: float | None = None,
        max_points: int | None = None,
        recall: float = 1.0,
        drift: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.unknown_label = unknown_label
        self.k, self.vote, self.metric = k, vote, metric
        self.false_reject, self.false_accept, self.threshold = false_reject, false_accept, threshold
        self.max_points, self.recall, self.drift = max_points, recall, drift
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        return self._learn(X, y, None, reset=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn more rows. A new label is a new class at any time, so `classes` is never required."""
        return self._learn(X, y, classes, reset=not self.__sklearn_is_fitted__())

    def predict(self, X: Any) -> np.ndarray:
        verdicts = self.recognize(X)
        places = positions(verdicts, self.classes_.tolist())[verdicts.summary["candidate"]]
        if self.unknown_label is None:
            return self.classes_[places]
        # numpy would turn numbers that stand beside text into text.
        kinds = {
            np.asarray(each).dtype.kind.replace("u", "i") for each in (self.classes_, self.unknown_label)
        }
        answers = np.concatenate(
            [self.classes_, [self.unknown_label]], dtype=None if len(kinds) == 1 else object
        )
        if kinds == {"i", "f"}:
            answers = answers.astype(float)
        return answers[np.where(verdicts.summary["status"] == KNOWN, places, -1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The chance of each class, given that the point is of one of them."""
        return probability_table(self.recognize(X), self.classes_.tolist())

    def _learn(self, X: Any, y: Any, classes: Any, reset: bool) -> Self:
        X, y = self._validated(X, y, reset=reset)
        check_classification_targets(y)
        labels = unique_labels(
            y, *([] if classes is None else [classes]), *([] if reset else [self.classes_])
        )
        if reset:
            self._begin(X)
        self.recognizer_.learn_many(self._rows(X), y.astype(int) if y.dtype.kind == "f" else y)
        self.classes_ = labels
        return self
