"""The Recognizer: checks what callers pass, and hands it to the part whose job it is."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from openknn import archive
from openknn.errors import InputError
from openknn.inputs.intake import Intake
from openknn.labels import Label, as_label, as_labels
from openknn.recognition.calibration import review
from openknn.recognition.calibration.fitting import Rates
from openknn.recognition.calibration.review import Enrolment, Suspect
from openknn.recognition.calibration.tuning import Tuning
from openknn.recognition.discovery.discoverer import Discoverer, no_such_group
from openknn.recognition.discovery.groups import Group
from openknn.recognition.events import Event
from openknn.recognition.model import Model
from openknn.recognition.options import Options, as_store
from openknn.recognition.points.gallery import Examples, denial
from openknn.recognition.points.weights import as_weight, as_weights
from openknn.recognition.pruning.pruner import Pruning, prune
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.scoring.transform import GivenTransform
from openknn.recognition.verdict import EVIDENCE, NONE, SUMMARY, Verdict, Verdicts


class Recognizer:
    """Names points of the classes that it has been shown, and says when a point is of none of them.

    No option is required: what is left out is chosen from the labelled data, and chosen again as that
    grows. The first point stored or observed sets the width. Threads may share a Recognizer.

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
        Let fresh examples displace the old ones that they contradict, and report drift to subscribers.
    half_life : int
        Halve an example's weight each time that this many more have been learned, and drop it after four
        halvings. Each class keeps its five newest.
    encoder : str or function
        Lets every call take items in place of vectors: the name of a text embedding model, or a
        function from one item to its vector.
    seed : int
        The same seed and the same calls give the same model.
    store : openknn.ray.ShardedStore
        Keep the points on its shards. The model and its files are the same as without.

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
        half_life: int | None = None,
        encoder: Any = None,
        seed: int = 0,
        store: Any = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Options.__struct_fields__}
        self._model = Model(Options.checked(**given), Intake(encoder))
        self._discoverer: Discoverer | None = None  # from the first observation on
        self._make_locks()

    # Learning

    def learn(self, x: Any, label: Label, weight: float = 1.0) -> int:
        """Store one example and return its id. A new label is a new class.

        A weight of 2 gives the example twice the say of its neighbours.
        """
        with self._write_lock:
            model = self._model
            (scorer, vector), id = model.admit(x, learning=True), model.next_id
            model.add(scorer, id, vector, label, as_weight(weight))
            model.next_id += 1
            if model.events.waiting:
                model.events.deliver()
            return id

    def learn_many(self, X: Any, y: Any, weights: Any = None) -> np.ndarray:
        """Store an example for each row and return their ids. If any row is refused, none is stored."""
        with self._changing() as model:
            scorer, vectors = model.admit_many(X, learning=True)
            return self._teach(scorer, vectors, as_labels(y, len(vectors)), weights).ids

    def enroll(self, label: Label, X: Any) -> Enrolment:
        """Store a few examples of one class, new or not. Report look-alike classes and odd examples."""
        with self._changing() as model:
            label, (scorer, vectors) = as_label(label), model.admit_many(X, learning=True)
            if not len(vectors):
                raise InputError(f"got no examples of {label!r}; give at least one")
            code = model.codebook.codes.get(label, NONE)
            lookalikes = review.lookalikes(scorer, vectors, code, model.codebook.labels)
            examples = self._teach(scorer, vectors, [label] * len(vectors), None)
            return Enrolment(
                label, examples.ids.tolist(), lookalikes, review.odd_rows(model.scorer, examples)
            )

    def deny(self, x: Any, label: Label) -> int:
        """Record that `x` is not of this class, nor is any point nearer to it than to the class's examples.

        Returns an id, by which `remove` takes the denial back.
        """
        with self._changing() as model:
            code, (scorer, vector) = model.codebook.find(label), model.admit(x)
            point = scorer.gallery.transform.project_one(vector)
            scorer.gallery.add(model.next_id, vector, point, denial(code), 1.0)
            model.next_id += 1
            return model.next_id - 1

    # Asking

    def recognize(self, x: Any) -> Verdict:
        """The verdict on one point. Changes nothing."""
        with self._lock:
            scorer, vector = self._model.admit(x)
            summary, evidence = scorer.one(vector)
            return Verdict(summary[0], evidence[0], self._model.codebook.labels)

    def recognize_many(self, X: Any, distinct: bool = False) -> Verdicts:
        """The verdict on each row, computed on all cores.

        With `distinct`, the rows are different individuals, such as the faces in one photo. Each class
        then goes to the row that fits it best, and the others are judged without it.
        """
        with self._lock:
            scorer, vectors = self._model.admit_many(X)
            if not len(vectors):
                return self._no_verdicts()
            return Verdicts(*scorer.many(vectors, bool(distinct)), self._model.codebook.labels)

    def held_out_novelty(self, ids: Any) -> list[float]:
        """The novelty that each of these stored examples would have if it had not been learned."""
        with self._lock:
            gallery = self._model.gallery
            slots = np.array([gallery.find(id) for id in ids], int)
            if not len(slots):
                return []
            return review.held_out(self._model.scorer, gallery.examples(slots))[0]["novelty"].tolist()

    def suspects(self) -> list[Suspect]:
        """The examples whose labels are likely wrong, surest first."""
        with self._lock:
            return review.suspects(self._model.scorer, self._model.codebook.labels) if len(self) else []

    @property
    def classes(self) -> dict[Label, int]:
        """Each label, with its number of stored points."""
        with self._lock:
            model = self._model
            codes = sorted((code, label) for label, code in model.codebook.codes.items())
            return {label: int(model.gallery.sizes[code]) for code, label in codes}

    @property
    def rates(self) -> Rates:
        """The estimated false rejections and false accepts at the present threshold."""
        return self._model.upkeep.rates

    @property
    def novelty_threshold(self) -> float | None:
        """The novelty above which a point is not known. None until there is an example."""
        with self._lock:
            return float(self._model.scorer.rule.threshold) if self._model.size else None

    @property
    def options(self) -> dict[str, Any]:
        """The options that were given."""
        return self._model.options.given | ({} if self.encoder is None else {"encoder": self.encoder})

    @property
    def encoder(self) -> Any:
        """What turns items into vectors. A file cannot hold a function, so set it again after `load`."""
        return self._model.intake.encoder

    @encoder.setter
    def encoder(self, encoder: Any) -> None:
        with self._lock:
            self._model.intake = Intake(encoder, self._model.intake.columns)

    @property
    def columns(self) -> list[str] | None:
        """The first stored point's column names. Later frames and dicts are matched to them."""
        with self._lock:
            return list(self._model.intake.columns) if self.width and self._model.intake.columns else None

    @property
    def width(self) -> int | None:
        """How many values a vector has. None until one is stored."""
        return self._model.width

    def __len__(self) -> int:
        with self._lock:
            return self._model.size

    def __repr__(self) -> str:
        return f"<Recognizer: {len(self):,} points in {len(self._model.codebook.codes):,} classes>"

    # Discovering

    def observe(self, x: Any) -> Verdict:
        """The verdict on an unlabelled point of the stream, with an id and, if it is novel, its group.

        The latest 4,096 novel points are held, to be grouped. So many others are kept too, so that
        `relabel` can give any of them a label that arrives late.
        """
        with self._write_lock:
            model = self._model
            scorer, vector = model.admit(x)
            summary, evidence = scorer.one(vector)
            fields, discoverer = summary[0], self._discoverer or self._start_discovering(vector)
            verdict = Verdict(fields, evidence[0], model.codebook.labels)
            fields["id"], group = discoverer.note(vector, fields.item(), verdict.evidence)
            if group != NONE:
                fields["group"] = group
            if model.events.waiting:
                model.events.deliver()
            return verdict

    def observe_many(self, X: Any) -> Verdicts:
        """`observe` for each row, in order."""
        with self._changing() as model:
            scorer, vectors = model.admit_many(X)
            if not len(vectors):
                return self._no_verdicts()
            if isinstance(scorer.gallery.transform, GivenTransform):
                scorer.gallery.transform.space.rows(vectors)  # refuses a bad row before any is held
            discoverer = self._discoverer or self._start_discovering(vectors[0])
            return Verdicts(*discoverer.observe_many(vectors), model.codebook.labels)

    def groups(self) -> list[Group]:
        """The novel things that keep turning up, largest first, and then the fringes of known classes."""
        with self._lock:
            return self._discoverer.groups() if self._discoverer else []

    def nearest_group(self, x: Any) -> int | None:
        """The group that is nearer to a point than any class is, if there is one. Changes nothing."""
        with self._lock:
            vector = self._model.admit(x)[1]
            group = self._discoverer.nearest_group(vector) if self._discoverer else NONE
            return None if group == NONE else group

    def name(self, group: int, label: Label) -> int:
        """Make a group a class, or add it to the class that has this label. Return its size.

        Its points keep their ids. They count as self-labelled: they vote, but do not calibrate, and
        `retract` takes them back.
        """
        with self._changing():
            return self._discoverer_of(group).name(group, label)

    def dismiss(self, group: int) -> None:
        """Delete a group's points."""
        with self._changing():
            self._discoverer_of(group).dismiss(group)

    def retract(self, label: Label | None = None) -> int:
        """Delete the points that `name` or `auto_enroll` gave to a class, or to any. Return their number."""
        with self._changing() as model:
            return model.retract(label)

    # Correcting

    def remove(self, id: int) -> None:
        """Delete an example, a denial or an observation. A class goes with its last example."""
        with self._changing() as model:
            if self._discoverer and self._discoverer.vector(id) is not None:
                self._discoverer.delete(id)
            else:
                model.remove(np.array([model.find(id)]))

    def relabel(self, id: int, label: Label) -> None:
        """Move an example to another class, new or not, or make an example of a recent observation."""
        with self._changing() as model:
            if self._discoverer and (vector := self._discoverer.vector(id)) is not None:
                model.add(model.scorer, int(id), vector, label, 1.0)
                self._discoverer.delete(id)
            else:
                model.relabel(model.find(id), label)

    def rename(self, old: Label, new: Label) -> None:
        """Give a class another label. If a class has that label already, the two are merged."""
        with self._changing() as model:
            model.rename(old, new)

    def forget(self, label: Label) -> int:
        """Delete a class, all that was measured on it, and its observations. Return its number of points."""
        with self._changing() as model:
            code = model.codebook.find(label)
            size = int(model.gallery.sizes[code])
            if self._discoverer:
                self._discoverer.forget(code)
            model.drop_classes([code])
            return size

    def prune(self, keep: float | None = None, rule: str = "merge") -> Pruning:
        """Make the model smaller. Report what went, and how the verdicts on held-out examples changed.

        Parameters
        ----------
        keep : float or int, optional
            The share of the points to keep or, above 1, their number. Each class keeps one at least.
            Without it, pruning stops before 1% of the verdicts change.
        rule : {"merge", "hart", "wilson"}
            Merge near points of a class into weighted prototypes, which cannot be taken apart again. Or
            drop points by Hart's condensing, or by Wilson's editing.
        """
        with self._changing() as model:
            return prune(model, keep, rule)

    def tune(self) -> Tuning:
        """Choose again all that the options leave open, trying every vote and K. Return what was tried."""
        with self._changing() as model:
            report = None
            if model.size:
                model.scorer, report = model.upkeep.tune(model.scorer, thorough=True)
            if report is None:
                raise InputError("there are no labelled examples to tune on; call `learn` or `enroll` first")
            return report

    def set_metric(self, metric: Any) -> None:
        """Switch to another metric, keeping every point. None leaves the choice to the data again."""
        with self._changing() as model:
            model.set_metric(metric)

    def widen(self, width: int) -> None:
        """Make room for new features: every vector that is kept gets zeros at its end, up to this width."""
        with self._changing() as model:
            model.widen(width)
            if self._discoverer:
                self._discoverer.widen(width)

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Call `callback` with each event, and return the function that stops that.

        It is called at the end of the call that caused the event, and may use the model. If it raises,
        the error is logged. Subscriptions are not saved.
        """
        if not callable(callback):
            raise InputError(f"subscribe takes a function of one event; got {callback!r}")
        with self._lock:
            return self._model.events.add(callback)

    # Saving

    def save(self, path: str | os.PathLike) -> None:
        """Write the model to one file. A crash leaves the old file or the new one, never a mix."""
        archive.write(path, "recognizer", self.state())

    @classmethod
    def load(cls, path: str | os.PathLike, store: Any = None) -> Self:
        """Read a saved model, into this process or onto the shards of `store`."""
        allocate = np.empty if store is None else as_store(store, "store").shards.allocate
        return cls.from_state(archive.read(path, "recognizer", allocate), store)

    @classmethod
    def open(cls, folder: str | os.PathLike, **options: Any) -> Any:
        """A model that lives in a folder: each change is on disk before its call returns."""
        from openknn.service.durable import open_recognizer  # the one import that points up

        return open_recognizer(folder, **options)

    def state(self) -> archive.State:
        """The whole model as builtins and arrays, which later calls leave untouched."""
        with self._lock:
            return self._model.state() | {"discovery": self._discoverer and self._discoverer.state()}

    @classmethod
    def from_state(cls, state: archive.State, store: Any = None) -> Self:
        model = cls.__new__(cls)
        model.__setstate__(state, store if store is None else as_store(store, "store"))
        return model

    def __getstate__(self) -> archive.State:
        return self.state() | {"encoder": self.encoder}  # unlike a file, a pickle can hold a function

    @archive.restoring()
    def __setstate__(self, state: archive.State, store: Any = None) -> None:
        self._model = Model.from_state(state, store)
        self._make_locks()
        self._discoverer = state["discovery"] and Discoverer.from_state(state["discovery"], self._model)

    def _make_locks(self) -> None:
        """They are one lock. On shards, taking it for a write also sees to it that the write can finish."""
        self._lock, store = threading.RLock(), self._model.options.store
        self._write_lock = self._lock if store is None else store.shards.changing(self._lock)

    @contextmanager
    def _changing(self) -> Iterator[Model]:
        with self._write_lock:
            yield self._model
            self._model.events.deliver()

    def _no_verdicts(self) -> Verdicts:
        return Verdicts(np.zeros(0, SUMMARY), np.zeros((0, 0), EVIDENCE), self._model.codebook.labels)

    def _start_discovering(self, vector: np.ndarray) -> Discoverer:
        self._model.settle(vector)
        self._discoverer = Discoverer(self._model)
        return self._discoverer

    def _discoverer_of(self, group: Any) -> Discoverer:
        if not self._discoverer:
            raise no_such_group(group)
        return self._discoverer

    def _teach(self, scorer: Scorer, vectors: np.ndarray, labels: list[Label], weights: Any) -> Examples:
        model, count = self._model, len(vectors)
        examples = Examples.taught(model.next_id + np.arange(count), vectors, 0, as_weights(weights, count))
        if count:
            model.add_many(scorer, examples, labels)
            model.next_id += count
        return examples
