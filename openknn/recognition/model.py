"""The labelled side of a Recognizer: its examples, their labels, and the upkeep that follows each change."""

import numbers
from typing import Any

import msgspec
import numpy as np

from openknn import archive
from openknn.checks import MAX_WIDTH
from openknn.errors import InputError, LimitError, NotFoundError
from openknn.inputs.intake import Intake
from openknn.labels import Codebook, Label, as_label
from openknn.recognition.calibration.upkeep import Upkeep, blank_scorer
from openknn.recognition.drift.ageing import Ageing
from openknn.recognition.drift.displacement import Drifter
from openknn.recognition.events import ClassAdded, Subscribers
from openknn.recognition.options import Options
from openknn.recognition.points.gallery import INFERRED, MERGED, Examples, Gallery, denial, new_gallery
from openknn.recognition.pruning.cap import thin
from openknn.recognition.scoring.scorer import Scorer

_FAR_OFF = 1e3
_NO_WAY_BACK = "a merged point cannot be taken out again, but `forget` deletes its whole class"


class Model:
    """What learning, pruning, discovery and drift all work on. Each method checks before it changes anything.

    Until a point is stored there is no `scorer`. `admit` then lends a blank one, which becomes the
    model's own when it is passed to `changed`.
    """

    def __init__(self, options: Options, intake: Intake) -> None:
        self.upkeep, self.intake = Upkeep(options), intake
        self.codebook, self.events = Codebook(), Subscribers()
        self.scorer: Any = None
        self.next_id = 0
        self.drifter = Drifter(self.events) if options.drift else None
        self._ageing = Ageing()
        self._cap, self._follows_stream = options.max_points, options.drift or options.half_life is not None

    @property
    def options(self) -> Options:
        return self.upkeep.options

    @property
    def width(self) -> int | None:
        return self.scorer and self.scorer.gallery.width

    @property
    def gallery(self) -> Gallery:
        return (self.scorer or blank_scorer(np.ones((1, 1)), Options())).gallery

    @property
    def size(self) -> int:
        """The number of labelled points, which leaves out denials."""
        return int(self.scorer.gallery.sizes.sum()) if self.scorer else 0

    @property
    def has_room_for_a_class(self) -> bool:
        return not self._cap or len(self.codebook.codes) < self._cap

    def admit(self, x: Any, learning: bool = False) -> tuple[Scorer, np.ndarray]:
        """Check a vector, and return it with the scorer that suits it."""
        if scorer := self.scorer:
            gallery = scorer.gallery
            return scorer, self.intake.vector(x, gallery.width, learning).astype(gallery.dtype, copy=False)
        vector = self.intake.vector(x, None)
        return blank_scorer(vector[None], self.options), vector

    def admit_many(self, X: Any, learning: bool = False) -> tuple[Scorer, np.ndarray]:
        vectors = self.intake.matrix(X, self.width, learning)
        scorer: Any = self.scorer or (len(vectors) and blank_scorer(vectors, self.options))
        return scorer, vectors.astype(scorer.gallery.dtype, copy=False) if scorer else vectors

    def settle(self, vector: np.ndarray) -> None:
        """Fix the width by an observation. The transform's origin outlasts it, so is rough."""
        if not self.scorer:
            fractions, exponents = np.frexp(vector)
            rough = np.ldexp(np.round(fractions, 3), exponents)
            self.scorer = blank_scorer(np.where(abs(rough) > _FAR_OFF, rough, 1)[None], self.options)

    def check_labels(self, labels: list[Label]) -> None:
        self.codebook.check(labels)
        if self._cap and len(self.codebook.codes.keys() | labels) > self._cap:
            raise LimitError(
                f"max_points={self._cap} has no room for another class, as each needs a point;"
                " forget a class, or use a model with a higher cap"
            )

    def encode(self, label: Any, group: int | None = None) -> int:
        """The code of a label that is about to get a point."""
        label = as_label(label)
        self.check_labels([label])
        if label not in self.codebook.codes:
            self.events.post(ClassAdded(label, group))
        return self.codebook.encode(label)

    def add(self, scorer: Scorer, id: int, vector: np.ndarray, label: Any, weight: float) -> None:
        """Store one example."""
        gallery, codebook = scorer.gallery, self.codebook
        point = gallery.transform.project_one(vector)
        is_known = type(label) in (str, int) and label in codebook.codes
        code = codebook.encode(label) if is_known else self.encode(label)
        if self._follows_stream:
            self._make_way(scorer, id, vector, code)
        gallery.add(id, vector, point, code, weight)
        self.changed(scorer, 1)

    def add_many(
        self, scorer: Scorer, examples: Examples, labels: list[Label], group: int | None = None
    ) -> None:
        """Store some examples, and fill in their codes."""
        points, distinct = scorer.gallery.transform.project(examples.vectors), list(dict.fromkeys(labels))
        self.check_labels(labels)
        if self._follows_stream and group is None and self.size:  # each example is news to those before it
            for id, vector, label, weight in zip(
                examples.ids.tolist(), examples.vectors, labels, examples.weights.tolist(), strict=True
            ):
                self.add(self.scorer, id, vector, label, weight)
            examples.codes[:] = [self.codebook.codes[label] for label in labels]
            return
        codes = {label: self.encode(label, group) for label in distinct}
        examples.codes[:] = [codes[label] for label in labels]
        scorer.gallery.add_many(examples, points)
        self.changed(scorer, len(labels))

    def changed(self, scorer: Scorer, count: int) -> None:
        """Do the upkeep that is due now that `count` points have come, gone or changed class."""
        self.scorer, upkeep, n_classes = scorer, self.upkeep, len(self.codebook.codes)
        if self._cap and len(scorer.gallery) > self._cap and self.size > self._cap:
            if (
                count > upkeep.changes
            ):  # most of the data is new, so choose the transform before merging in it
                self.scorer = upkeep.after(scorer, count, n_classes)
                thin(self.scorer.gallery, upkeep, self._cap)
                self.scorer = upkeep.calibrate(self.scorer)
                return
            thin(scorer.gallery, upkeep, self._cap)
        self.scorer = upkeep.after(scorer, count, n_classes)

    def find(self, id: Any) -> int:
        """The slot of a point that can be taken out or relabelled."""
        gallery = self.gallery
        try:
            slot = gallery.find(id)
        except NotFoundError as error:
            merged = (
                "" if self.upkeep.sample.reserve is None else f". Pruning may have merged it: {_NO_WAY_BACK}"
            )
            raise NotFoundError(f"{error}, or that of a recent observation{merged}") from None
        origin = gallery.column("origins")[slot]
        if origin == MERGED or (origin == INFERRED and gallery.column("weights")[slot] > 1):
            raise InputError(f"point {id} has been merged with others, and {_NO_WAY_BACK}")
        return slot

    def remove(self, slots: np.ndarray) -> None:
        """Delete some points. A class goes with its last one."""
        gallery = self.gallery
        ids, codes = gallery.column("ids")[slots], gallery.column("codes")[slots]
        gallery.remove_many(ids)
        self.upkeep.sample.discard("hosts", ids)
        self._points_left(codes)

    def retract(self, label: Any) -> int:
        """Delete the self-labelled points of one class, or of all. Return their number."""
        is_meant = self.gallery.column("origins") == INFERRED
        if label is not None:
            is_meant &= self.gallery.column("codes") == self.codebook.find(label)
        if count := int(np.count_nonzero(is_meant)):
            self.remove(np.flatnonzero(is_meant))
        return count

    def relabel(self, slot: int, label: Any) -> None:
        gallery, code = self.gallery, self.encode(label)
        before = gallery.column("codes")[[slot]]
        gallery.recode(np.array([slot]), code)
        gallery.confirm(slot)
        self.upkeep.sample.recode("ids", gallery.column("ids")[slot], code)
        self._points_left(before)

    def rename(self, old: Any, new: Any) -> None:
        code, new = self.codebook.find(old), as_label(new)
        others = self.codebook.replaced(code, None)
        others.check([new])
        if new not in others.codes:
            self.codebook = self.codebook.replaced(code, new)
            return
        gallery, target = self.gallery, others.codes[new]
        for before, after in (code, target), (denial(code), denial(target)):
            gallery.recode(gallery.slots_of_class(before), after)
        self.upkeep.sample.recode("codes", code, target)
        if code in self.upkeep.tuned_on:
            self.upkeep.tuned_on.add(target)
        self.codebook, self.scorer = others, self.upkeep.calibrate(self.scorer)

    def drop_classes(self, codes: list[int]) -> None:
        gallery = self.gallery
        marks = gallery.column("codes")
        gallery.remove_many(gallery.column("ids")[np.isin(np.maximum(marks, denial(marks)), codes)])
        for code in codes:
            self.codebook = self.codebook.replaced(code, None)
        self.scorer = self.upkeep.without(self.scorer, codes)
        self.gallery.wipe()

    def set_metric(self, metric: Any) -> None:
        options = Options.checked(**msgspec.structs.asdict(self.options) | {"metric": metric})
        upkeep = self.upkeep.with_options(options)
        self.scorer = self.scorer and upkeep.tune(self.scorer)[0]
        self.upkeep = upkeep

    def widen(self, width: Any) -> None:
        if not self.scorer:
            return
        gallery, sample = self.gallery, self.upkeep.sample
        if not isinstance(width, numbers.Integral) or not gallery.width <= int(width) <= MAX_WIDTH:
            raise InputError(
                f"width must be a whole number from {gallery.width} to {MAX_WIDTH:,}; got {width!r:.80}"
            )
        if self.intake.columns or not isinstance(self.options.metric, str | None):
            raise InputError(
                "named columns or a metric object fix this model's width, so it takes no new features"
            )
        examples = gallery.examples(slice(None)).widened(int(width))
        typical = examples.vectors[:64] if len(gallery) else np.ones((1, int(width)))
        transform = blank_scorer(typical, self.options).gallery.transform  # serves until `tune` has chosen
        if sample.reserve is not None:
            sample.reserve = sample.reserve._replace(examples=sample.reserve.examples.widened(int(width)))
        wider = new_gallery(transform, examples, self.options.recall, self.options.store)
        self.scorer = self.upkeep.tune(Scorer(wider, self.scorer.voting, self.scorer.rule))[0]

    def state(self) -> archive.State:
        return {
            "options": self.options.state(),
            "labels": list(self.codebook.labels),
            "next_id": self.next_id,
            "intake": self.intake.state(self.width),
            "decider": self.scorer and self.scorer.state(),
            "upkeep": self.upkeep.state(),
            "drift": self.drifter and self.drifter.state(),
            "ageing": msgspec.to_builtins(self._ageing),
        }

    @classmethod
    def from_state(cls, state: archive.State, store: Any) -> "Model":
        options, labels = Options.from_state(state["options"], store), state["labels"]
        scorer: Any = state["decider"] and Scorer.from_state(state["decider"], options, len(labels))
        width = scorer and scorer.gallery.width
        model = cls(options, Intake.from_state(state["intake"], width, state.get("encoder")))
        model.codebook = Codebook(None if label is None else as_label(label) for label in labels)
        model.scorer, model.next_id = scorer, int(state["next_id"])
        model.upkeep = Upkeep.from_state(state["upkeep"], options)
        model._ageing = msgspec.convert(state["ageing"], Ageing)
        if model.drifter:
            model.drifter.restore(state["drift"])
        model.upkeep.sample.check(model.gallery)
        if sorted(model.codebook.codes.values()) != np.flatnonzero(model.gallery.sizes).tolist():
            raise ValueError("its labels and its classes disagree")
        return model

    def _make_way(self, scorer: Scorer, id: int, vector: np.ndarray, code: int) -> None:
        """Delete the points that a new example displaces or outdates, but never the whole of a class."""
        gallery, sample, ids = scorer.gallery, self.upkeep.sample, []
        if self.drifter:
            onset, ids = self.drifter.onset, self.drifter.contradicted(scorer, id, vector, code)
            if self.drifter.onset != onset:
                self.upkeep.expect_news()
        if self.options.half_life:
            ids += self._ageing.expired(gallery, sample, self.options.half_life, id)
        if ids:
            gone = np.unique(ids)[::-1]
            codes = gallery.column("codes")[gallery.index.slots_of(gone)]
            classes, newest, counts = np.unique(codes, return_index=True, return_counts=True)
            gone = np.delete(gone, newest[counts == gallery.sizes[classes]])
            gallery.remove_many(gone)
            sample.discard("hosts", gone)

    def _points_left(self, codes: np.ndarray) -> None:
        sizes = self.gallery.sizes
        if emptied := [code for code in set(codes.tolist()) if code >= 0 and not sizes[code]]:
            self.drop_classes(emptied)
        else:
            self.changed(self.scorer, len(codes))
