"""The Recognizer: checks what callers pass, and hands it to the part whose job it is."""

import os
import threading
from typing import Any, Self

import msgspec
import numpy as np

from openknn import archive
from openknn.checks import as_matrix, as_vector
from openknn.errors import InputError
from openknn.labels import Codebook, Label, as_label, as_labels
from openknn.recognition import review
from openknn.recognition.calibration import Rates
from openknn.recognition.decider import Decider
from openknn.recognition.gallery import Examples, Gallery, denial
from openknn.recognition.options import Options
from openknn.recognition.review import Enrolment, Suspect
from openknn.recognition.tuning import Tuning
from openknn.recognition.upkeep import Upkeep, blank_decider
from openknn.recognition.verdict import EVIDENCE, NONE, SUMMARY, Verdict, Verdicts
from openknn.recognition.weights import as_weight, as_weights


class Recognizer:
    """Names points of the classes that it has been shown, and says when a point is of none of them.

    No option is required: what is left out is chosen from the labelled data, and chosen again as that
    grows. The first point that is stored sets the width. Threads may share a Recognizer.

    Parameters
    ----------
    false_reject, false_accept : float
        The share of points of known classes to turn away, or of unseen classes to let in. Give at most
        one. By default the two are balanced, with at most 10% false accepts.
    threshold, ood_threshold : float
        Plain distances to the best class's nearest point, beyond which a point is novel, or out of
        distribution. Either one fixes the metric, which is Euclidean unless given.
    k : int
        How many neighbours vote.
    vote : {"local", "uniform", "distance", "kernel"}
        In the local vote, a class's neighbours try together to rebuild the query. In the others each
        neighbour has one vote, weighted by 1, by 1 / distance, or by a Gaussian kernel.
    metric : str or object
        "euclidean", "cosine", "manhattan", "hamming", "jaccard", or a value from `openknn.metric`.
    max_points : int
        Keep at most this many points, by merging those that matter least.
    recall : float
        Below 1, search is approximate, and quicker on large models.
    auto_enroll : bool
        Make a class of each group of novel points, without waiting for `name`.
    drift : bool
        Let fresh examples displace the old ones that they contradict.
    seed : int
        The same seed and the same calls give the same model.

    Examples
    --------
    >>> model = Recognizer()
    >>> report = model.enroll("ada", [[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> report = model.enroll("bo", [[9, 9], [9, 8], [8, 9], [8, 8]])
    >>> model.recognize([0.5, 0.4]).label
    'ada'
    >>> model.recognize([0, 9]).status
    'novel'
    """

    def __init__(
        self,
        *,
        false_reject: float | None = None,
        false_accept: float | None = None,
        threshold: float | None = None,
        ood_threshold: float | None = None,
        k: int | None = None,
        vote: str | None = None,
        metric: Any = None,
        max_points: int | None = None,
        recall: float = 1.0,
        auto_enroll: bool = False,
        drift: bool = False,
        seed: int = 0,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Options.__struct_fields__}
        self._upkeep = Upkeep(Options.checked(**given))
        self._codebook = Codebook()
        self._decider: Any = None  # a Decider, once the width is known
        self._next_id = 0
        self._lock = threading.RLock()

    # Learning

    def learn(self, x: Any, label: Label, weight: float = 1.0) -> int:
        """Store one example and return its id. A new label is a new class.

        A weight of 2 gives the example twice the say of its neighbours.
        """
        with self._lock:
            decider, vector = self._admit(x)
            point, weight = decider.gallery.view.project(vector[None])[0], as_weight(weight)
            decider.gallery.add(self._next_id, vector, point, self._codebook.encode(label), weight)
            self._next_id += 1
            self._changed(decider, 1)
            return self._next_id - 1

    def learn_many(self, X: Any, y: Any, weights: Any = None) -> np.ndarray:
        """Store an example for each row and return their ids. If any row is refused, none is stored."""
        with self._lock:
            decider, vectors = self._admit_many(X)
            return self._teach(decider, vectors, as_labels(y, len(vectors)), weights).ids

    def enroll(self, label: Label, X: Any) -> Enrolment:
        """Store a few examples of one class, new or not. Report look-alike classes and odd examples."""
        with self._lock:
            label, (decider, vectors) = as_label(label), self._admit_many(X)
            if not len(vectors):
                raise InputError(f"got no examples of {label!r}; give at least one")
            code = self._codebook.codes.get(label, NONE)
            lookalikes = review.lookalikes(decider, vectors, code, self._codebook.labels)
            examples = self._teach(decider, vectors, [label] * len(vectors), None)
            return Enrolment(
                label, examples.ids.tolist(), lookalikes, review.odd_rows(self._decider, examples)
            )

    def deny(self, x: Any, label: Label) -> int:
        """Record that `x` is not of this class, nor is any point nearer to it than to the class's examples.

        Returns an id, by which `remove` takes the denial back.
        """
        with self._lock:
            code, (decider, vector) = self._codebook.find(label), self._admit(x)
            point = decider.gallery.view.project(vector[None])[0]
            decider.gallery.add(self._next_id, vector, point, denial(code), 1.0)
            self._next_id += 1
            return self._next_id - 1

    # Asking

    def recognize(self, x: Any) -> Verdict:
        """The verdict on one point. Changes nothing."""
        with self._lock:
            decider, vector = self._admit(x)
            summary, evidence = decider.one(vector)
            return Verdict(summary[0], evidence[0], self._codebook.labels)

    def recognize_many(self, X: Any, distinct: bool = False) -> Verdicts:
        """The verdict on each row, computed on all cores.

        With `distinct`, the rows are different individuals, such as the faces in one photo. Each class
        then goes to the row that fits it best, and the others are judged without it.
        """
        with self._lock:
            decider, vectors = self._admit_many(X)
            if not len(vectors):
                return Verdicts(np.zeros(0, SUMMARY), np.zeros((0, 0), EVIDENCE), self._codebook.labels)
            return Verdicts(*decider.many(vectors, bool(distinct)), self._codebook.labels)

    def observe(self, x: Any) -> Verdict:
        """The verdict on an unlabelled point of the stream, which gets an id."""
        with self._lock:
            verdict = self.recognize(x)
            verdict.summary["id"] = self._next_id
            self._next_id += 1
            return verdict

    def observe_many(self, X: Any) -> Verdicts:
        """`observe` for each row, in order."""
        with self._lock:
            verdicts = self.recognize_many(X)
            verdicts.summary["id"] = self._next_id + np.arange(len(verdicts))
            self._next_id += len(verdicts)
            return verdicts

    def suspects(self) -> list[Suspect]:
        """The examples whose labels are likely wrong, surest first."""
        with self._lock:
            return review.suspects(self._decider, self._codebook.labels) if len(self) else []

    @property
    def classes(self) -> dict[Label, int]:
        """Each label, with its number of stored points."""
        with self._lock:
            codes = sorted(self._codebook.codes.values())
            return {self._codebook.labels[code]: int(self._decider.gallery.sizes[code]) for code in codes}  # type: ignore[misc]

    @property
    def rates(self) -> Rates:
        """The estimated false rejections and false accepts at the present threshold."""
        return self._upkeep.rates

    @property
    def options(self) -> dict[str, Any]:
        """The options that were given."""
        return self._upkeep.options.given

    @property
    def width(self) -> int | None:
        """How many values a vector has. None until one is stored."""
        return self._decider and self._decider.gallery.width

    def __len__(self) -> int:
        with self._lock:
            return int(self._decider.gallery.sizes.sum()) if self._decider else 0

    def __repr__(self) -> str:
        return f"<Recognizer: {len(self):,} points in {len(self._codebook.codes):,} classes>"

    # Correcting

    def remove(self, id: int) -> None:
        """Delete an example or a denial. A class goes with its last example."""
        with self._lock:
            gallery = self._gallery()
            code = gallery.column("codes")[gallery.find(id)]
            gallery.remove(id)
            self._point_left(code)

    def relabel(self, id: int, label: Label) -> None:
        """Move an example to another class, new or not."""
        with self._lock:
            gallery = self._gallery()
            slot = gallery.find(id)
            code = gallery.column("codes")[slot]
            gallery.recode(slot, self._codebook.encode(label))
            self._point_left(code)

    def rename(self, old: Label, new: Label) -> None:
        """Give a class another label. If a class has that label already, the two are merged."""
        with self._lock:
            code, new = self._codebook.find(old), as_label(new)
            others = self._codebook.replaced(code, None)
            others.check([new])
            if new not in others.codes:
                self._codebook = self._codebook.replaced(code, new)
                return
            gallery = self._gallery()
            for before, after in (code, others.codes[new]), (denial(code), denial(others.codes[new])):
                for slot in gallery.slots_of_class(before).tolist():
                    gallery.recode(slot, after)
            self._codebook, self._decider = others, self._upkeep.calibrate(self._decider)

    def forget(self, label: Label) -> int:
        """Delete a class, and all that was measured on it. Return how many points it had."""
        with self._lock:
            code, gallery = self._codebook.find(label), self._gallery()
            size = int(gallery.sizes[code])
            self._drop_class(code)
            return size

    def tune(self) -> Tuning:
        """Choose again all that the options leave open, trying every vote and K. Return what was tried."""
        with self._lock:
            self._decider, report = (
                self._upkeep.tune(self._decider, thorough=True) if len(self) else (self._decider, None)
            )
            if report is None:
                raise InputError("there are no labelled examples to tune on; call `learn` or `enroll` first")
            return report

    def set_metric(self, metric: Any) -> None:
        """Switch to another metric, keeping every point. None leaves the choice to the data again."""
        with self._lock:
            options = Options.checked(**msgspec.structs.asdict(self._upkeep.options) | {"metric": metric})
            upkeep = self._upkeep.with_options(options)
            self._decider = self._decider and upkeep.tune(self._decider)[0]
            self._upkeep = upkeep

    # Saving

    def save(self, path: str | os.PathLike) -> None:
        """Write the model to one file. A crash leaves the old file or the new one, never a mix."""
        archive.write(path, "recognizer", self.state())

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        return cls.from_state(archive.read(path, "recognizer"))

    @classmethod
    def open(cls, folder: str | os.PathLike, **options: Any) -> "Recognizer":
        """A model that lives in a folder: each change is on disk before its call returns."""
        from openknn.service.durable import open_recognizer  # the one import that points up

        return open_recognizer(folder, **options)

    def state(self) -> archive.State:
        """The whole model as builtins and arrays, which later calls leave untouched."""
        with self._lock:
            return {
                "options": self._upkeep.options.state(),
                "labels": list(self._codebook.labels),
                "next_id": self._next_id,
                "decider": self._decider and self._decider.state(),
                "upkeep": self._upkeep.state(),
            }

    @classmethod
    def from_state(cls, state: archive.State) -> Self:
        model = cls.__new__(cls)
        model.__setstate__(state)
        return model

    def __getstate__(self) -> archive.State:
        return self.state()

    @archive.restoring()
    def __setstate__(self, state: archive.State) -> None:
        options = Options.from_state(state["options"])
        self._codebook = Codebook(None if label is None else as_label(label) for label in state["labels"])
        self._decider = state["decider"] and Decider.from_state(
            state["decider"], options, len(state["labels"])
        )
        self._upkeep = Upkeep.from_state(state["upkeep"], options)
        self._next_id = int(state["next_id"])
        self._lock = threading.RLock()
        if sorted(self._codebook.codes.values()) != np.flatnonzero(self._gallery().sizes).tolist():
            raise ValueError("its labels and its classes disagree")

    def _admit(self, x: Any) -> tuple[Decider, np.ndarray]:
        """Check a vector. Before the first one is stored, the decider is a blank that suits it."""
        if decider := self._decider:
            return decider, as_vector(x, decider.gallery.width).astype(decider.gallery.dtype, copy=False)
        vector = as_vector(x, None)
        return blank_decider(vector[None], self._upkeep.options), vector

    def _admit_many(self, X: Any) -> tuple[Decider, np.ndarray]:
        vectors = as_matrix(X, self.width)
        decider = self._decider or (len(vectors) and blank_decider(vectors, self._upkeep.options))
        return decider, vectors.astype(decider.gallery.dtype, copy=False) if decider else vectors

    def _gallery(self) -> Gallery:
        return (self._decider or blank_decider(np.ones((1, 1)), Options())).gallery

    def _teach(self, decider: Decider, vectors: np.ndarray, labels: list[Label], weights: Any) -> Examples:
        ids, weights = self._next_id + np.arange(len(vectors)), as_weights(weights, len(vectors))
        if not len(vectors):
            return Examples.taught(ids, vectors, 0, 1)
        points = decider.gallery.view.project(vectors)
        self._codebook.check(labels)
        examples = Examples.taught(ids, vectors, [self._codebook.encode(label) for label in labels], weights)
        decider.gallery.add_many(examples, points)
        self._next_id += len(ids)
        self._changed(decider, len(ids))
        return examples

    def _changed(self, decider: Decider, count: int) -> None:
        self._decider = decider
        self._decider = self._upkeep.after(decider, count, len(self._codebook.codes))

    def _point_left(self, code: int) -> None:
        if code >= 0 and not self._decider.gallery.sizes[code]:
            self._drop_class(code)
        else:
            self._changed(self._decider, 1)

    def _drop_class(self, code: int) -> None:
        gallery = self._decider.gallery
        gallery.remove_many(gallery.column("ids")[np.isin(gallery.column("codes"), (code, denial(code)))])
        self._codebook = self._codebook.replaced(code, None)
        self._decider = self._upkeep.tune(self._decider)[0]  # the view and the rule were measured on it too
