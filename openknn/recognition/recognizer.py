"""The Recognizer: checks what callers pass, and hands it to the part whose job it is."""

import os
from collections.abc import Callable
from typing import Any, Self

import msgspec
import numpy as np

from openknn import archive
from openknn.errors import InputError
from openknn.inputs.intake import Intake
from openknn.labels import Label, as_label, as_labels
from openknn.recognition import editing, forgetting, integrity, listing, reconfiguring, saving, sync, tables
from openknn.recognition.calibration import review, tuning
from openknn.recognition.calibration.review import Enrolment, Suspect
from openknn.recognition.calibration.thresholds import Rates
from openknn.recognition.calibration.tuning import Tuning
from openknn.recognition.calibration.upkeep import Upkeep
from openknn.recognition.claims import Claim
from openknn.recognition.discovery.discoverer import Discoverer
from openknn.recognition.discovery.groups import Group
from openknn.recognition.discovery.selection import worth_labelling
from openknn.recognition.events import Event
from openknn.recognition.model import Model
from openknn.recognition.monitoring import episodes, explanation
from openknn.recognition.monitoring.episodes import Episode
from openknn.recognition.monitoring.reasons import Explanation
from openknn.recognition.options import Options, as_store
from openknn.recognition.points.weights import as_weight, as_weights
from openknn.recognition.pooling import pooled
from openknn.recognition.pruning.pruner import Pruning, prune
from openknn.recognition.results import REEMBEDDED, Example, Forgotten, new_inputs
from openknn.recognition.sync import Synced
from openknn.recognition.tables import Use
from openknn.recognition.verdict import EVIDENCE, NONE, SUMMARY, Verdict, Verdicts
from openknn.records import Session, as_column, as_session
from openknn.search.buffer import return_freed_memory
from openknn.search.compact import SMALL
from openknn.settings import as_count
from openknn.transactions import Checkpoint, Transactional, UndoLog, changing, peeking, reading


class Recognizer(Transactional):
    """Names points of the classes that it has been shown, and says when a point is of none of them.

    No option is required: what is left out is chosen from the labelled data, and chosen again as that
    grows. The first point stored or observed sets the width. Threads may share a Recognizer: those that
    only ask run side by side, and a change is applied entirely or not at all.

    Parameters
    ----------
    false_reject, false_accept : float
        The share of points of known classes to turn away, or of unseen classes to let in, as a ceiling.
        Give at most one. By default the two are weighed, with at most 10% false accepts.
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
    contaminated : bool
        For a model of one class, whose examples may hold a few anomalies. Points far out from the bulk then
        rank as strange, although some like them were learned.
    keep_texts : bool
        Keep the text that the encoder made each vector from, for `examples` and `reembed`.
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
        contaminated: bool = False,
        keep_texts: bool = False,
        seed: int = 0,
        store: Any = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Options.__struct_fields__}
        self._own(Model(Options.checked(**given), Intake(encoder), UndoLog()))

    # Learning

    @changing
    def learn(
        self,
        x: Any,
        label: Label,
        weight: float = 1.0,
        ref: str | None = None,
        meta: Any = None,
        session: Session | None = None,
    ) -> int:
        """Store one example and return its id. A new label is a new class.

        Parameters
        ----------
        weight : float
            A weight of 2 gives the example twice the say of its neighbours.
        ref : str
            Your own name for it. If a point has this ref already, the example takes its place and its id.
        meta : JSON value
            Anything small that should come back with it.
        session : str or int
            The sitting, recording or device that it came from.
        """
        model = self._model
        vector, record = model.read(x, Use.LEARN, label)[0], model.record_of(x, ref, meta, session)
        if record is not None and record.ref in model.records.ids:
            return int(
                editing.teach(model, vector[None], [as_label(label)], as_weight(weight), [record]).ids[0]
            )
        return model.add(vector, label, as_weight(weight), record)

    @changing
    def learn_many(
        self, X: Any, y: Any, weights: Any = None, refs: Any = None, metas: Any = None, sessions: Any = None
    ) -> np.ndarray:
        """`learn` for each row, with one entry for each in the other arguments. Return the ids."""
        vectors, records, _ = self._model.read_with_records(X, refs, metas, sessions, Use.LEARN)
        labels, weights = as_labels(y, len(vectors)), as_weights(weights, len(vectors))
        vectors = tables.fill_by_class(self._model, vectors, labels)
        if self._model.would_log_much(len(vectors)) and not self._undo:
            self._undo.append(Checkpoint((setattr, self, "_checkpoint", self.__getstate__())))
        examples, finish = editing.begin_teaching(self._model, vectors, labels, weights, records)
        ids, is_bulk = examples.ids, vectors.size > SMALL
        del vectors, labels, weights, records, examples  # or a converted copy lies beside tuning's memory
        finish()
        if is_bulk:
            return_freed_memory()
        return ids

    @changing
    def enroll(
        self, label: Label, X: Any, refs: Any = None, metas: Any = None, session: Session | None = None
    ) -> Enrolment:
        """Store a few examples of one class, new or not. Report look-alikes, and odd or foreign rows."""
        model, label = self._model, as_label(label)
        session = None if session is None else as_session(session)
        vectors, records, _ = model.read_with_records(X, refs, metas, None, Use.LEARN, session)
        if not len(vectors):
            raise InputError(f"got no examples of {label!r}; give at least one")
        vectors = tables.fill_by_class(model, vectors, [label] * len(vectors))
        code = model.codebook.codes.get(label, NONE)
        labels = model.codebook.labels
        lookalikes, ood = review.first_look(model.scorer, vectors, code, labels) if model.size else ([], [])
        examples = editing.teach(model, vectors, [label] * len(vectors), 1, records)
        odd = review.odd_rows(model.gallery, examples)
        return Enrolment(label, examples.ids.tolist(), lookalikes, odd, ood)

    @changing
    def deny(
        self, x: Any, label: Label, ref: str | None = None, meta: Any = None, session: Session | None = None
    ) -> int:
        """Record that `x` is not of this class, nor is any point nearer to it than to the class's examples.

        Returns an id, by which `remove` takes the denial back.
        """
        return editing.deny(self._model, x, label, self._model.record_of(x, ref, meta, session))

    @changing
    def sync(
        self,
        X: Any,
        y: Any,
        refs: Any,
        metas: Any = None,
        sessions: Any = None,
        source: str = "default",
        dry_run: bool = False,
    ) -> Synced:
        """Add, change and remove examples by their refs, until those from `source` match these rows.

        Other examples stay, and so does a label that was corrected since. Only new texts are encoded.
        Each example's meta, which must be a dict or None, gets a note under "sync". `dry_run` only reports.
        """
        return sync.sync(self._model, X, y, refs, metas, sessions, source, dry_run)

    # Asking

    @reading
    def recognize(self, x: Any, among: Any = None) -> Verdict:
        """The verdict on one point. Changes nothing.

        With a label or a list of them in `among`, the point is known only as one of those. One that is more
        like another class is not known at all.
        """
        model = self._model
        vector, flaws = model.read(x)
        scorer = model.scorer or model.scorer_for(vector[None])
        if among is None:
            summary, evidence = scorer.one(vector)
            return model.verdict(summary, evidence, flaws)
        claim = Claim(model, among, scorer, self._memo)
        return model.verdict(*claim.restricted(vector[None], *claim.scorer.one(vector)), flaws)

    @reading
    def recognize_many(self, X: Any, distinct: bool = False, among: Any = None) -> Verdicts:
        """The verdict on each row, computed on all cores. `among` is as for `recognize`.

        With `distinct`, the rows are different individuals, such as the faces in one photo. Each class
        then goes to the row that fits it best, and the others are judged without it.
        """
        model = self._model
        vectors, flaws = model.read_many(X)
        if not len(vectors):
            return _no_verdicts()
        claim = Claim(model, among, model.scorer_for(vectors), self._memo)
        return model.verdicts(*claim.restricted(vectors, *claim.scorer.many(vectors, bool(distinct))), flaws)

    @reading
    def recognize_as_one(self, X: Any, among: Any = None) -> Verdict:
        """One verdict for several looks at one individual. A stray row is left out, and copies count once."""
        model = self._model
        vectors, flaws = model.read_many(X)
        if not len(vectors):
            raise InputError("got no rows to recognise as one; give at least one")
        claim = Claim(model, among, model.scorer_for(vectors), self._memo)
        look = pooled(claim.scorer, vectors, self._memo)
        return model.verdict(*claim.restricted(*look), tables.middling(flaws))

    @reading
    def explain(self, x: Any, n: int = 5) -> Explanation:
        """The `n` features in which a point is least like its nearest class, and the examples that say so."""
        vector, flaws = self._model.read(x)
        return explanation.explain(self._model, vector[None], np.fromiter([flaws], object), n)[0]

    @reading
    def explain_many(self, X: Any, n: int = 5) -> list[Explanation]:
        """`explain` for each row."""
        return explanation.explain(self._model, *self._model.read_many(X), n)

    @reading
    def examples(
        self,
        label: Label | None = None,
        session: Session | None = None,
        origin: str | None = None,
        after: int | None = None,
        limit: int | None = None,
    ) -> list[Example]:
        """The labelled points, of one class or session or of all, in the order of their ids.

        Parameters
        ----------
        origin : {"taught", "self-labelled", "merged", "denied", "observed", "reserve"}
            Only the points of this origin. The last three are listed in no other way.
        after, limit : int
            For a page: at most `limit` points, with ids above `after`.
        """
        return listing.examples(self._model, label, session, origin, after, limit)

    @changing  # it marks folds in the gallery
    def held_out_novelty(self, ids: Any) -> list[float]:
        """The novelty that each of these stored examples would have if it had not been learned."""
        if not (ids := as_column(ids, "ids")):
            return []
        model = self._model
        examples = editing.stored(model, ids)
        return review.held_out(model.scorer, model.upkeep.found.came_sorted, examples)[0]["novelty"].tolist()

    @changing  # it marks folds in the gallery
    def suspects(self) -> list[Suspect]:
        """The examples whose labels are likely wrong, surest first."""
        model = self._model
        if not model.size:
            return []
        came_sorted = model.upkeep.found.came_sorted
        return review.suspects(model.scorer, came_sorted, model.codebook.labels, model.records.by_id)

    @reading
    def check(self) -> None:
        """Make sure that the points, labels, records and index agree, or raise `DamagedFileError`."""
        with archive.restoring("the model"):
            integrity.check_contents(self._model)
            integrity.check_derived(self._model)

    @property
    @reading
    def classes(self) -> dict[Label, int]:
        """Each label, with its number of stored points."""
        model = self._model
        labels = enumerate(model.codebook.labels)
        return {label: int(model.gallery.sizes[code]) for code, label in labels if label is not None}

    @property
    @reading
    def rates(self) -> Rates:
        """The false rejections and false accepts to expect, with their ranges, and those seen lately."""
        observations = self._model.observations
        rejected = observations.counts.rejected.rate if observations else None
        return msgspec.structs.replace(self._model.upkeep.rates, recent_rejected=rejected)

    @property
    @reading
    def novelty_threshold(self) -> float | None:
        """The novelty above which a point is not known. None until there is an example."""
        return float(self._model.scorer.rule.threshold) if self._model.size else None

    @property
    @reading
    def options(self) -> dict[str, Any]:
        """The options that were given."""
        return self._model.options.given | ({} if self.encoder is None else {"encoder": self.encoder})

    @property
    @reading
    def encoder(self) -> Any:
        """What turns items into vectors. A file cannot hold a function, so set it again after `load`."""
        return self._model.intake.encoder

    @encoder.setter
    @changing
    def encoder(self, encoder: Any) -> None:
        self._model.assign(intake=Intake(encoder, self._model.intake.layout))

    @property
    @reading
    def columns(self) -> list[str] | None:
        """The first stored point's column names. Later frames and dicts are matched to them."""
        return list(self._model.intake.columns) if self._model.width and self._model.intake.columns else None

    @property
    @reading
    def categories(self) -> dict[str, list[str]]:
        """Each column that holds categories, with those that the model keeps."""
        layout = self._model.intake.layout if self._model.width else None
        return {name: sorted(own) for name, own in layout.categories.items()} if layout else {}

    @property
    @peeking
    def width(self) -> int | None:
        """How many values a vector has. None until one is stored."""
        return self._model.width

    @peeking
    def __len__(self) -> int:
        return self._model.size

    def __repr__(self) -> str:
        return f"<Recognizer: {len(self):,} points in {len(self._model.codebook.codes):,} classes>"

    # Discovering

    @changing
    def observe(
        self, x: Any, ref: str | None = None, meta: Any = None, session: Session | None = None
    ) -> Verdict:
        """The verdict on an unlabelled point of the stream, with an id and, if it is novel, its group.

        The latest 4,096 novel points are held, to be grouped. So many others are kept too, so that
        `relabel` can give any of them a label that arrives late. The other arguments are those of `learn`.
        """
        model = self._model
        vector, flaws = model.read(x, Use.KEEP)
        return self._discoverer.observe(vector, model.record_of(x, ref, meta, session), flaws)

    @changing
    def observe_many(self, X: Any, refs: Any = None, metas: Any = None, sessions: Any = None) -> Verdicts:
        """`observe` for each row, in order."""
        vectors, records, flaws = self._model.read_with_records(X, refs, metas, sessions, Use.KEEP)
        return self._discoverer.observe_many(vectors, records, flaws) if len(vectors) else _no_verdicts()

    @reading
    def groups(self) -> list[Group]:
        """The novel things that keep turning up, largest first, and then the fringes of known classes."""
        return self._discoverer.groups()

    @reading
    def nearest_group(self, x: Any) -> int | None:
        """The group that is nearer to a point than any class is, if there is one. Changes nothing."""
        group = self._discoverer.nearest_group(self._model.admit(x))
        return None if group == NONE else group

    @reading
    def to_label(self, n: int = 10) -> list[Example]:
        """The `n` kept observations that are most worth a person's time, best first. Changes nothing.

        They are typical of what the model doubts, and unlike each other. `relabel` takes the answers.
        """
        model, n = self._model, as_count(n, "n", least=0)
        if model.observations is None:
            return []
        return listing.observed(model, worth_labelling(n, model.observations, model.scorer))

    @changing
    def name(self, group: int, label: Label) -> int:
        """Make a group a class, or add it to the class that has this label. Return its size.

        Its points keep their ids. They count as self-labelled: they vote, but do not calibrate, and
        `retract` takes them back.
        """
        return self._discoverer.name(group, label)

    @changing
    def dismiss(self, group: int) -> None:
        """Delete a group's points."""
        self._discoverer.dismiss(group)
        tables.drop_unused_categories(self._model)

    @reading
    def episodes(self) -> list[Episode]:
        """The runs of strange observations, oldest first. Each session is watched as a source of its own."""
        return episodes.listed(self._model)

    @changing
    def name_episode(self, episode: int, label: Label) -> int:
        """`name` for an episode, which ends if it is still open."""
        return episodes.name(self._model, episode, label)

    @changing
    def dismiss_episode(self, episode: int) -> None:
        """Delete an episode's points. It ends if it is still open."""
        episodes.dismiss(self._model, episode)

    @changing
    def retract(self, label: Label | None = None) -> int:
        """Delete the points that `name` or `auto_enroll` gave to a class, or to any. Return their number."""
        count = editing.retract(self._model, label)
        tables.drop_unused_categories(self._model)
        return count

    # Correcting

    @changing
    def remove(self, id: Any) -> None:
        """Delete an example, a denial or an observation, by its id or ref; or a list of them.

        A class goes with its last example.
        """
        editing.remove(self._model, id)
        tables.drop_unused_categories(self._model)

    @changing
    def relabel(self, id: Any, label: Label) -> None:
        """Move an example to another class, new or not, or make an example of a recent observation.

        It takes an id or a ref, or a list of them.
        """
        editing.relabel(self._model, id, label)

    @changing
    def rename(self, old: Label, new: Label) -> None:
        """Give a class another label. If a class has that label already, the two are merged."""
        editing.rename(self._model, old, new)

    @changing
    def forget(self, label: Any = None, session: Session | None = None) -> Forgotten:
        """Erase a class, a list of classes, or a session: their points, records and observations, and all
        that was measured on them. Given both, erase only what is of both.

        Returns the number of examples, as an int that also lists the `observations` and their `refs`.
        """
        report = forgetting.forget(self._model, label, session)
        tables.drop_unused_categories(self._model)
        return report

    @changing
    def prune(self, keep: float | None = None, rule: str = "merge") -> Pruning:
        """Make the model smaller. Report what went, and how the verdicts on held-out examples changed.

        Parameters
        ----------
        keep : float or int, optional
            The share of the points to keep or, above 1, their number. Each class keeps one at least.
            Without it, pruning stops before the errors on withheld examples grow.
        rule : {"merge", "hart", "wilson"}
            Merge near points of a class into weighted prototypes, which cannot be taken apart again. Or
            drop points by Hart's condensing, or by Wilson's editing.
        """
        return prune(self._model, keep, rule)

    # Changing the model itself

    @changing
    def tune(self) -> Tuning:
        """Choose again all that the options leave open, trying every vote and K. Return what was tried."""
        model = self._model
        if not model.size:
            raise InputError("there are no labelled examples to tune on; call `learn` or `enroll` first")
        choice = tuning.choose(model.gallery, model.upkeep.sample, model.options, thorough=True)
        model.refit(Upkeep.take_up, choice)
        return choice.report

    @changing
    def set_options(self, **options: Any) -> None:
        """Change any of the constructor's options but `store`, keeping the others. None restores a default.

        Giving one of `false_reject`, `false_accept` and `threshold` clears the other two.
        """
        reconfiguring.set_options(self._model, options)

    @changing
    def set_metric(self, metric: Any) -> None:
        """Switch to another metric, keeping every point. None leaves the choice to the data again."""
        reconfiguring.set_options(self._model, {"metric": metric}, retune=True)

    @changing
    def widen(self, width: int) -> None:
        """Make room for new features: every vector that is kept gets zeros at its end, up to this width."""
        reconfiguring.widen(self._model, width)

    @changing
    def reembed(self, function: Callable[[Example], Any] | None = None, encoder: Any = None) -> None:
        """Move to a new encoder. Ids, labels and records stay, and observations go.

        Parameters
        ----------
        function : function, optional
            From each `Example` to its new vector or, with `encoder`, to the item to encode. By default that
            is its kept text. It also gets denials and the reserve. None drops a merged point.
        encoder : str or function, optional
            The model's encoder from now on. Without one, it takes vectors.
        """
        ids, inputs = new_inputs(
            [each for origin in REEMBEDDED for each in self.examples(origin=origin)], function
        )
        reconfiguring.replace_vectors(self._model, ids, inputs, encoder)

    @changing
    def replace_vectors(self, ids: Any, X: Any, encoder: Any = None) -> None:
        """`reembed` for a batch that is made already, with a row for each example and each denial."""
        reconfiguring.replace_vectors(self._model, ids, X, encoder)

    @reading
    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Call `callback` with each event, and return the function that stops that.

        It is called at the end of the call that caused the event, and may use the model. If it raises,
        the error is logged. Subscriptions are not saved.
        """
        if not callable(callback):
            raise InputError(f"subscribe takes a function of one event; got {callback!r}")
        return self._model.events.add(callback)

    # Saving

    def save(self, path: str | os.PathLike) -> None:
        """Write the model to one file. A crash leaves the old file or the new one, never a mix."""
        archive.write(path, "recognizer", self.state())

    @classmethod
    def load(cls, path: str | os.PathLike, store: Any = None) -> Self:
        """Read a saved model, into this process or onto the shards of `store`."""
        allocate = np.empty if store is None else as_store(store, "store").shards.allocate
        model = cls.from_state(archive.read(path, "recognizer", allocate), store)
        if len(model) * (model.width or 0) > SMALL:
            return_freed_memory()
        return model

    @classmethod
    def open(cls, folder: str | os.PathLike, **options: Any) -> Any:
        """A model that lives in a folder: each change is on disk before its call returns."""
        from openknn.service.durable import open_recognizer  # the one import that points up

        return open_recognizer(folder, **options)

    @reading
    def state(self) -> archive.State:
        """The whole model as builtins and arrays, which later calls leave untouched."""
        return saving.state_of(self._model)

    @classmethod
    def from_state(cls, state: archive.State, store: Any = None) -> Self:
        model = cls.__new__(cls)
        model.__setstate__(state, store if store is None else as_store(store, "store"))
        return model

    def __getstate__(self) -> archive.State:
        return self.state() | {"encoder": self.encoder}  # unlike a file, a pickle can hold a function

    def __setstate__(self, state: archive.State, store: Any = None) -> None:
        self._own(saving.model_from(state, store))

    def _own(self, model: Model) -> None:
        self._checkpoint: archive.State | None = None  # the state that a rollback has still to restore
        self._model, self._discoverer, self._waiting = model, Discoverer(model), model.events.waiting
        super().__init__(model.undo)

    def _make_locks(self) -> None:
        """On shards, taking the lock for a write also sees to it that the write can finish."""
        super()._make_locks()
        if (store := self._model.options.store) is not None:
            self._write_lock = store.shards.changing(self._lock)

    def _mend(self) -> None:
        if self._checkpoint is None:
            self._model.mend()
            return
        model = saving.model_from(self._checkpoint, self._model.options.store)
        model.events.take_over(self._model.events)
        self._discoverer, self._waiting, self._undo = Discoverer(model), model.events.waiting, model.undo
        self._model, self._checkpoint = model, None

    def _deliver(self) -> None:
        self._model.events.deliver()


def _no_verdicts() -> Verdicts:
    return Verdicts(np.zeros(0, SUMMARY), np.zeros((0, 0), EVIDENCE), ())
