"""Compare a point, feature by feature, with the nearest examples of its nearest class.

This is the residual analysis of process monitoring (Chiang, Russell and Braatz 2001), with a local mean for
the model of the process.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from openknn.inputs.layout import Layout
from openknn.recognition.model import Model
from openknn.recognition.monitoring.reasons import Explanation, Feature
from openknn.recognition.monitoring.reconstruction import Whitening
from openknn.recognition.points.gallery import Gallery
from openknn.recognition.verdict import NONE, Flaws, Verdict
from openknn.records import columns_of
from openknn.settings import as_count

_FEATURES = 5
_MEMBERS = 15  # stand for a group or an episode
_SPREAD_ROWS = 256
_PRIOR_ROWS = 4  # the say of a wider set's variance, beside that of a few examples
_MISFIT_SHARE = 0.25  # of the squared distance, that one feature must account for to be judged by the others
_LARGEST = 1e6  # a deviation, where the examples do not vary at all


class _Residuals(NamedTuple):
    values: np.ndarray
    expected: np.ndarray
    deviations: np.ndarray


def explain(model: Model, vectors: np.ndarray, flaws: np.ndarray | None, n: Any) -> list[Explanation]:
    n = as_count(n, "n", least=0)
    if not len(vectors):
        return []
    verdicts = model.verdicts(*model.scorer_for(vectors).many(vectors), flaws)
    explanations, comparer = [], _Comparer(model)
    for vector, verdict in zip(vectors, verdicts, strict=True):
        ids = _deciders(verdict)
        features = _features(model, comparer.residuals(vector, verdict), n, verdict.flaws) if len(ids) else []
        refs = columns_of(model.records.by_id, ids.tolist())["refs"]
        explanations.append(
            Explanation(verdict.status.value, verdict.candidate, features, ids.tolist(), refs)
        )
    return explanations


def shared_features(model: Model, sets: list[list[int]]) -> list[list[Feature]]:
    """For each set of observations, the features in which most are strange, as its median member has them."""
    comparer, found = _Comparer(model), []
    for ids in sets:
        rows = list(comparer.of_observations(ids[:: len(ids) // _MEMBERS + 1])) if ids and model.size else []
        if not rows:
            found.append(list[Feature]())
            continue
        deviations = np.array([_by_column(model.intake.layout, each) for each in rows])
        medians = np.argsort(np.abs(deviations), axis=0, kind="stable")[len(rows) // 2]
        typical = deviations[medians, np.arange(len(medians))]
        found.append(
            [_feature(model, rows[medians[at]], at, typical[at]) for at in _largest(typical, _FEATURES)]
        )
    return found


class _Comparer:
    """It remembers each class's variance, so it must not outlive a change to the model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._variances: dict[int, np.ndarray] = {}

    def of_observations(self, ids: list[int]) -> Iterator[_Residuals]:
        model = self._model
        vectors = model.observations.vectors(np.array(ids))
        for vector, verdict in zip(vectors, model.verdicts(*model.scorer.many(vectors)), strict=True):
            if len(_deciders(verdict)):
                yield self.residuals(vector, verdict)

    def residuals(self, vector: np.ndarray, verdict: Verdict) -> _Residuals:
        gallery, values = self._model.gallery, vector.astype(float)
        near = gallery.rows("vectors", gallery.index.slots_of(_deciders(verdict))).astype(float)
        code = int(verdict.summary["candidate"])
        prior = self._variance(code)
        if self._model.options.fixed_metric == "cosine":  # to which a length means nothing
            factors = np.linalg.norm(values) / np.linalg.norm(near, axis=1, keepdims=True)
            near, prior = near * factors, prior * factors.mean() ** 2
        expected = near.mean(axis=0)
        rounding = 1e-6 * np.maximum(np.abs(values), np.abs(expected)) + 1e-300
        deviations = (values - expected) / np.maximum(np.sqrt(_shrunk_variance(near, prior)), rounding)
        if misfit := self._misfit(values, near, code):
            column, value, deviation = misfit
            if abs(deviation) > abs(deviations[column]):
                expected[column], deviations[column] = value, deviation
        return _Residuals(values, expected, deviations.clip(-_LARGEST, _LARGEST))

    def _misfit(self, values: np.ndarray, near: np.ndarray, code: int) -> tuple[int, float, float] | None:
        """The number that fits the others least, what they say it should be, and its deviation from that.

        This is the largest reconstruction-based contribution (Alcala and Qin 2009). The rest are left
        aside, since one faulty sensor makes all that move with it look wrong too.
        """
        gallery, layout = self._model.gallery, self._model.intake.layout
        if (whitening := Whitening.of(gallery.transform)) is None:
            return None
        scaled, others, stiffness = (
            whitening.scaled(values),
            whitening.scaled(near),
            whitening.lone_stiffness(),
        )
        step = scaled - others.mean(axis=0)
        pulls = whitening.pulls(step)
        contributions = pulls**2 / stiffness * (whitening.scale != 0)
        column = int(contributions.argmax())
        is_flag = layout is not None and (column in layout.flags or column in layout.doubtful)
        if is_flag or contributions[column] <= _MISFIT_SHARE * abs(step @ pulls):
            return None
        weights = whitening.pulls(np.eye(1, len(step), column)[0]) / stiffness[column]
        variance = _shrunk_variance(
            others @ weights, (whitening.scaled(self._sample(code)) @ weights).var(axis=0)
        )
        if not variance > 0:
            return None
        excess = step @ weights
        return column, float(whitening.unscaled(scaled[column] - excess, column)), excess / np.sqrt(variance)

    def _sample(self, code: int) -> np.ndarray:
        gallery = self._model.gallery
        return _some_vectors(gallery, gallery.slots_of_class(code))

    def _variance(self, code: int) -> np.ndarray:
        """Of a class or, for NONE, of all examples."""
        if code not in self._variances:
            gallery = self._model.gallery
            if code == NONE:
                variance = _some_vectors(gallery, np.flatnonzero(gallery.column("codes") >= 0)).var(axis=0)
            else:
                variance = _shrunk_variance(self._sample(code), self._variance(NONE) / _PRIOR_ROWS)
            self._variances[code] = variance
        return self._variances[code]


def _deciders(verdict: Verdict) -> np.ndarray:
    """The ids of the neighbours that are of the candidate's class."""
    evidence = verdict.evidence
    return evidence["id"][(evidence["id"] != NONE) & (evidence["code"] == verdict.summary["candidate"])]


def _some_vectors(gallery: Gallery, slots: np.ndarray) -> np.ndarray:
    slots = slots[np.argsort(gallery.column("ids")[slots])]  # a rollback may leave the slots in another order
    return gallery.rows("vectors", slots[:: len(slots) // _SPREAD_ROWS + 1]).astype(float)


def _shrunk_variance(rows: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return (len(rows) * rows.var(axis=0) + _PRIOR_ROWS * prior) / (len(rows) - 1 + _PRIOR_ROWS)


def _features(model: Model, residuals: _Residuals, n: int, flaws: Flaws | None) -> list[Feature]:
    """The `n` that deviate most. A blank cell says nothing, and a category never seen comes first."""
    layout = model.intake.layout
    deviations, cells = _by_column(layout, residuals), {}
    if layout and flaws:
        deviations[[layout.places[name] for name in flaws.missing]] = 0
        cells = {layout.places[name]: cell for name, cell in flaws.unseen.items()}
    features = [_feature(model, residuals, at, deviations[at]) for at in _largest(deviations, n)]
    firsts = [replace(_feature(model, residuals, at, _LARGEST), value=cell) for at, cell in cells.items()]
    return [*firsts, *(each for each in features if not (flaws and each.name in flaws.unseen))][:n]


def _by_column(layout: Layout | None, residuals: _Residuals) -> np.ndarray:
    """The deviations. That of a column of categories is its own flag's, unless that is the usual one."""
    if layout is None:
        return residuals.deviations.copy()
    values, expected, deviations = residuals
    by_column = deviations[: len(layout.names)].copy()
    for name, own in layout.categories.items():
        flags = np.array([layout.places[name], *own.values()])
        flag = flags[values[flags].argmax()]
        by_column[layout.places[name]] = deviations[flag] * (expected[flag] < expected[flags].max())
    return by_column


def _largest(deviations: np.ndarray, n: int) -> list[int]:
    order = np.argsort(-np.abs(deviations), kind="stable")[:n]
    return order[np.abs(deviations[order]) > 1e-6].tolist()


def _feature(model: Model, residuals: _Residuals, column: int, deviation: float) -> Feature:
    if (layout := model.intake.layout) is None:
        return Feature(
            column, residuals.values.item(column), residuals.expected.item(column), float(deviation)
        )
    name = layout.names[column]
    return Feature(
        name, layout.row(residuals.values)[name], layout.row(residuals.expected)[name], float(deviation)
    )
