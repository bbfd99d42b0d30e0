"""A density for each class, and Bayes' rule between them."""

from collections import Counter
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from openknn import archive
from openknn.density.parzen import Parzen
from openknn.labels import Codebook, Label, as_label, as_labels
from openknn.smoothing.cloud import Cloud, Weighed
from openknn.smoothing.frames import Spread
from openknn.smoothing.leave_one_out import Trials, best_width
from openknn.smoothing.repeats import COPIES, stored_rows, without_repeats
from openknn.smoothing.weighing import class_shares
from openknn.transactions import changing, reading

_DOUBT = 0.01  # keeps one mislabelled point from deciding the bandwidth
_MOST_SHARES = 1 << 22  # that `predict_many` holds at a time
_TIE_DEPTH = 64  # nearest points among which a tie is settled


class DensityClassifier(Parzen):
    """A generative classifier: each class has a Parzen-window density, and its share as a prior.

    The parameters are those of `Density`, and all classes share one kernel. The default bandwidth, "loo",
    is the one under which left-out points' labels are likeliest. With the boxcar kernel and `k`, the
    probabilities are the K-NN vote. Where no kernel reaches, the nearest point decides.

    Examples
    --------
    >>> model = DensityClassifier("boxcar", k=4)
    >>> ids = model.learn_many([[0], [1], [2], [5], [6]], ["low", "low", "low", "high", "high"])
    >>> model.predict([1]), model.predict_proba([1])
    ('low', {'low': 0.75, 'high': 0.25})
    """

    _KIND = "density classifier"

    def __init__(self, kernel: str = "gaussian", bandwidth: Any = None, k: int | None = None) -> None:
        super().__init__(kernel, bandwidth, k, "loo")
        self._codebook = Codebook(undo=self._undo)
        self._sizes: Counter[int] = Counter()

    @property
    @reading
    def classes(self) -> dict[Label, int]:
        """Each label with its number of points, in the order of `predict_proba_many`'s columns."""
        return {self._label(code): self._sizes[code] for code in sorted(self._sizes)}

    @changing
    def learn(self, x: Any, label: Label) -> int:
        """Store one example and return its id. A new label is a new class."""
        return int(self._teach(self._one(x, learning=True), [as_label(label)])[0])

    @changing
    def learn_many(self, X: Any, y: Any) -> np.ndarray:
        """Store an example for each row and return their ids. If one row is refused, none is stored."""
        vectors = self._many(X, learning=True)
        return self._teach(vectors, as_labels(y, len(vectors)))

    @reading
    def predict(self, x: Any) -> Label | None:
        """The likeliest class, or None before any example. A tie goes to the nearer class."""
        return self.predict_many(self._one(x))[0]

    @reading
    def predict_many(self, X: Any) -> list[Label | None]:
        vectors, codes = self._many(X), []
        if not len(self):
            return [None] * len(vectors)
        step = max(_MOST_SHARES // len(self._codebook.labels), 1)
        for start in range(0, len(vectors), step):
            codes += self._likeliest(self._cloud.project(vectors[start : start + step])).tolist()
        return [self._label(code) for code in codes]

    @reading
    def predict_proba(self, x: Any) -> dict[Label, float]:
        """The probability of each class."""
        return dict(zip(self.classes, self.predict_proba_many(self._one(x))[0].tolist(), strict=True))

    @reading
    def predict_proba_many(self, X: Any) -> np.ndarray:
        """A row of probabilities for each row, with a column for each of `classes`."""
        vectors = self._many(X)
        if not len(self):
            return np.empty((len(vectors), 0))
        return self._shares(self._cloud.project(vectors))[:, sorted(self._sizes)]

    @reading
    def log_density(self, x: Any, label: Label | None = None) -> float:
        """The log density of one class at a point, or by default that of all classes together."""
        return float(self._log_density(self._one(x), self._members(label))[0])

    @reading
    def log_density_many(self, X: Any, label: Label | None = None) -> np.ndarray:
        return self._log_density(self._many(X), self._members(label))

    @reading
    def sample(self, count: int = 1, label: Label | None = None, seed: int | None = None) -> np.ndarray:
        """Draw `count` rows from one class, or by default from all."""
        return self._sample(count, seed, self._members(label))

    @reading
    def state(self) -> archive.State:
        return super().state() | {"labels": list(self._codebook.labels)}

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> Self:
        model = super().from_state(state)
        model._codebook = Codebook(
            (None if label is None else as_label(label) for label in state["labels"]), model._undo
        )
        model._sizes = Counter(model._cloud.values.tolist() if len(model) else ())
        if set(model._sizes) != set(model._codebook.codes.values()):
            raise ValueError("its labels and its classes disagree")
        return model

    def _teach(self, vectors: np.ndarray, labels: list[Label]) -> np.ndarray:
        codes = self._codebook.encode(labels)
        for code in set(codes):
            self._undo.keep_item(self._sizes, code)
        self._sizes.update(codes)
        return self._learn(vectors, np.array(codes, self._VALUE))

    def _mend(self) -> None:
        self._codebook.mend()

    def _leaving(self, values: np.ndarray) -> None:
        for code in values.tolist():
            self._undo.keep_item(self._sizes, code)
            self._sizes[code] -= 1
            if not self._sizes[code]:
                del self._sizes[code]
                self._codebook.assign({code: None})

    def _label(self, code: int) -> Any:
        return self._codebook.labels[code]

    def _members(self, label: Label | None) -> np.ndarray | None:
        return None if label is None else self._codebook.find(label) == self._cloud.values

    def _shares(self, points: np.ndarray) -> np.ndarray:
        """Each code's share of the weight around each point."""
        codes, count = self._cloud.values, len(self._codebook.labels)

        def summarise(weighed: Weighed) -> np.ndarray:
            return class_shares(weighed.slots, weighed.weights, codes, count)

        shares = np.empty((len(points), count))
        self._cloud.smooth(points, self._fit.window, summarise, shares, or_nearest=True)
        if self._fit.recalls:
            rows = stored_rows(self._cloud, points)
            shares[rows] = self._cloud.smooth(points[rows], COPIES, summarise, shares[rows])
        return shares

    def _likeliest(self, points: np.ndarray) -> np.ndarray:
        shares = self._shares(points)
        codes, is_best = shares.argmax(axis=1), shares == shares.max(axis=1, keepdims=True)
        if len(tied := np.flatnonzero(is_best.sum(axis=1) > 1)):
            near = self._cloud.values[self._cloud.nearest(points[tied], self._fit.window.k or _TIE_DEPTH)[0]]
            is_tied = np.take_along_axis(is_best[tied], near, axis=1)
            first = near[np.arange(len(tied)), is_tied.argmax(axis=1)]
            codes[tied] = np.where(is_tied.any(axis=1), first, codes[tied])
        return codes

    def _choose(self, cloud: Cloud) -> tuple[Cloud, Any]:
        distinct, copies = without_repeats(cloud) if self._options["bandwidth"] == "loo" else (cloud, None)
        framed, fit = super()._choose(distinct)
        return (cloud.in_frame(framed.frame), replace(fit, recalls=True)) if copies else (framed, fit)

    def _spread(self, cloud: Cloud) -> tuple[Spread, float]:
        return Spread(cloud.vectors, cloud.values), len(cloud) / len(self._sizes)

    def _leave_one_out(self, cloud: Cloud, probes: np.ndarray) -> tuple[float, float]:
        def is_classmate(slots: np.ndarray) -> np.ndarray:
            return (cloud.values == cloud.values[slots, None]).astype(np.float32)

        def surprise(trials: Trials) -> np.ndarray:
            return -np.log(np.nan_to_num(trials.means) + _DOUBT).mean(axis=1)

        return best_width(cloud, self._options["kernel"], probes, surprise, is_classmate)
