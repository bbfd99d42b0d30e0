"""What a learned metric does to points and classes that it was not trained on."""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from openknn.metric.examples import Examples

Transform = Callable[[np.ndarray], np.ndarray]

_SHOTS, _ENROLMENTS = 5, 5
_MOST_QUERIES, _NEIGHBOURS = 2_000, 12


class Effect(msgspec.Struct, frozen=True):
    """A score from 0 to 1 without the metric and with it, over `count` points. Higher is better."""

    before: float
    after: float
    count: int


class Report(msgspec.Struct, frozen=True):
    """A metric's effects, by nearest neighbours. One is None if there was too little data for it.

    Attributes
    ----------
    baseline : {"plain", "standardised"}
        What `before` means: Euclidean distance on the vectors as given, or on standardised ones if better.
    points : Effect
        Accuracy on held-out points of the classes that it was trained on.
    classes : Effect
        Accuracy on classes that were held out of a trial fit, once all classes are enrolled from five
        examples or fewer.
    strangers : Effect
        How often a point of a held-out class looks stranger than a held-out point of a known class.
    """

    baseline: str
    points: Effect | None
    classes: Effect | None
    strangers: Effect | None

    @property
    def hurts_enrolment(self) -> bool:
        """Whether classes that are enrolled later would lose more than a point of accuracy."""
        return self.classes is not None and self.classes.after < self.classes.before - 0.01

    def __str__(self) -> str:
        lines = [f"{'':32}{self.baseline:>12}{'learned':>9}{'points':>8}"]
        for name, effect in [
            ("held-out points, accuracy", self.points),
            ("held-out classes, accuracy", self.classes),
            ("held-out classes as strangers", self.strangers),
        ]:
            figures = effect and f"{effect.before:12.1%}{effect.after:9.1%}{effect.count:8,}"
            lines.append(f"{name:32}{figures or 'too little data':>29}")
        if self.hurts_enrolment:
            lines.append("This metric hurts the enrolment of new classes.")
        return "\n".join(lines)


def on_points(transforms: Sequence[Transform], known: Examples, queries: Examples) -> Effect | None:
    queries = queries.take(slice(_MOST_QUERIES))
    if not len(queries.X):
        return None
    before, after = (_accuracy(transform, known, queries) for transform in transforms)
    return Effect(before, after, len(queries.X))


def on_classes(
    transforms: Sequence[Transform], known: Examples, unseen: Examples, rng: np.random.Generator
) -> Effect:
    scores = []
    for _ in range(_ENROLMENTS):
        old, new = (each.take(rng.permutation(len(each.X))) for each in (known, unseen))
        is_shot = new.ranks() < np.minimum(np.bincount(new.codes)[new.codes] - 1, _SHOTS)
        shots = zip(old.take(old.ranks() < _SHOTS), new.take(is_shot), strict=True)
        enrolled = Examples(*map(np.concatenate, shots))
        queries = new.take(np.flatnonzero(~is_shot)[:_MOST_QUERIES])
        scores.append([_accuracy(transform, enrolled, queries) for transform in transforms])
    before, after = np.mean(scores, axis=0).tolist()
    return Effect(before, after, len(queries.X))


def stranger_ranks(transform: Transform, known: Examples, familiar: Examples, unseen: Examples) -> np.ndarray:
    """For each unseen point, the share of the familiar ones that look less strange. Sorted.

    A point looks strange if it is far from its nearest class, and not much farther from the next.
    """
    near, far = familiar.X[:_MOST_QUERIES], unseen.X[:_MOST_QUERIES]
    known, points = Examples(transform(known.X), known.codes), transform(np.vstack([near, far]))
    index = known.indexed()
    rows, distances = index.nearest_many(points, _NEIGHBOURS, as_ids=True)
    others = index.nearest_many(points, _NEIGHBOURS, as_ids=True, skip=("codes", known.codes[rows[:, 0]]))
    novelties = _gaps(known, points, rows, distances) / np.sqrt(_gaps(known, points, *others) + 1e-30)
    return np.sort(np.sort(novelties[: len(near)]).searchsorted(novelties[len(near) :]) / len(near))


def _gaps(known: Examples, points: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The distance from each point to the local centre of its nearest row's class."""
    is_kin = known.codes[rows] == known.codes[rows[:, :1]]
    weights = is_kin * ((distances[:, :1] + 1e-30) / (distances + 1e-30)) ** 4
    centres = np.einsum("ik,ikj->ij", weights / weights.sum(axis=1, keepdims=True), known.X[rows])
    return np.linalg.norm(centres - points, axis=1)


def _accuracy(transform: Transform, known: Examples, queries: Examples) -> float:
    index = Examples(transform(known.X), known.codes).indexed()
    rows = index.nearest_many(transform(queries.X), 1, as_ids=True)[0]
    return float(np.mean(known.codes[rows[:, 0]] == queries.codes))
