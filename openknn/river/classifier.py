"""The Recognizer as a river classifier."""

from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

from openknn.labels import Codebook, Label, as_label, as_labels
from openknn.recognition.points.weights import as_weight, as_weights
from openknn.recognition.scoring.probabilities import probability_table
from openknn.river.adapter import Adapter
from openknn.river.budget import LabelBudget
from openknn.river.pickles import Features
from openknn.settings import as_number


class OpenSetClassifier(Adapter, base.Classifier):
    """A nearest-neighbour classifier that says when a point is of no class that it has learned.

    Parameters
    ----------
    abstain : bool
        Whether to turn such points away. If not, the best class is always predicted.
    unknown_label : optional
        What is predicted for them. river's `progressive_val_score` leaves None out of its metric, so
        measure with `progressive_open_set_score`, or give a label here, which then counts as an error.
    seed : int
    **options
        Those of `openknn.Recognizer`. Unless one of them sets the threshold, `false_reject` is 0.05.

    Examples
    --------
    >>> model = OpenSetClassifier()
    >>> for step in range(5):
    ...     model.learn_one({"hour": 8 + step / 4, "km": 12}, "commute")
    ...     model.learn_one({"hour": 18 + step / 4, "km": 2}, "errand")
    >>> model.predict_one({"hour": 8.4, "km": 12})
    'commute'
    >>> print(model.predict_one({"hour": 2, "km": 90}))
    None
    """

    def __init__(
        self, abstain: bool = True, unknown_label: Any = None, seed: int | None = 0, **options: Any
    ) -> None:
        # The Recognizer's balance can turn away half of a stream whose classes overlap, and river's
        # metrics would then leave that half out without a word.
        is_set = any(options.get(name) is not None for name in ("false_reject", "false_accept", "threshold"))
        super().__init__(seed, options, **({} if is_set else {"false_reject": 0.05}))
        self.abstain, self.unknown_label = abstain, unknown_label
        self._seen: set[Label] = set()
        self._budget = LabelBudget()

    def _upgrade(self, features: Features) -> None:
        super()._upgrade(features)
        self._budget = LabelBudget()

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: dict, y: Any, w: float = 1.0) -> None:
        if type(y) not in (str, int, bool) or w != 1:  # checked first, since admitting a dict may add columns
            y, w = as_label(_whole(y)), as_weight(w)
        self.recognizer.learn(self._admit(x, y not in self._seen), y, w)
        self._seen.add(y)

    def predict_one(self, x: dict, **kwargs: Any) -> Any:
        verdict = self.recognizer.recognize(self._read(x))
        label = verdict.label if self.abstain else verdict.candidate
        return self.unknown_label if label is None else label

    def predict_proba_one(self, x: dict, **kwargs: Any) -> dict[Any, float]:
        """The chance of each class, given that the point is of one of them."""
        verdict = self.recognize_one(x)
        chances = dict.fromkeys(verdict.labels, 0.0) | verdict.probabilities
        chances.pop(None, None)
        return chances

    def wants_label(self, x: dict, budget: float = 0.05) -> bool:
        """Whether this row is worth a label, where at most the share `budget` of all rows can get one.

        Ask once for each row of the stream, and pass the labels that you get to `learn_one`.
        """
        budget = as_number(
            budget, "budget", lambda share: 0 < share <= 1, "a share of the rows, such as 0.05"
        )
        verdict = self.recognize_one(x)
        return self._budget.spends_on(1 - verdict.probability * verdict.p_value**0.5, budget)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        labels = as_labels([_whole(label) for label in (y.to_list() if hasattr(y, "to_list") else y)], len(X))
        Codebook(self.recognizer.classes).check(labels)
        weights = as_weights(w, len(X))
        founders = {label: row for row, label in reversed(list(enumerate(labels))) if label not in self._seen}
        self._teach_many(self._admit_many(X, set(founders.values())), labels, weights)
        self._seen.update(founders)

    def predict_many(self, X: Any) -> Any:
        verdicts = self.recognize_many(X)
        labels = (verdicts.label if self.abstain else verdicts.candidate).tolist()
        labels = [self.unknown_label if label is None else label for label in labels]
        frame = dataframe.into_frame(X)
        # pandas would turn None into NaN, and the integer labels beside it into floats.
        as_objects = frame.implementation.is_pandas_like() and None in labels
        series: Any = dataframe.to_native_series(
            [0] * len(labels) if as_objects else labels, name=None, like=frame
        )
        return type(series)(labels, series.index, object) if as_objects else series

    def predict_proba_many(self, X: Any) -> Any:
        labels = list(self.recognizer.classes)
        chances = probability_table(self.recognize_many(X), labels)
        return dataframe.to_native_frame(chances, like=dataframe.into_frame(X), columns=labels)


def _whole(label: Any) -> Any:
    """river's readers give labels such as 1.0 for data that came as one array of floats."""
    return int(label) if isinstance(label, float | np.floating) and label.is_integer() else label
