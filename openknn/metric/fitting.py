"""The course that every learner follows: check, hold some rows out, fit, and measure the effect."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from openknn.checks import as_matrix
from openknn.errors import InputError
from openknn.labels import Codebook, as_labels
from openknn.metric import report as reports
from openknn.metric.base import Metric
from openknn.metric.examples import Examples
from openknn.metric.learned import Learned, fingerprints
from openknn.search.embedding import Embedding
from openknn.settings import as_count

_HELD_OUT = 6  # one row in this many is never trained on, so that it can calibrate a Recognizer
_HIDDEN = 4  # one class in this many is kept from the trial fit
_MOST_TRIAL_ROWS = 10_000
_SAMPLE = 2_000
_PATIENCE = 2  # seconds before a progress bar appears


class Start(NamedTuple):
    """The metric that learning starts from. It centres the features, and gives them a mean square of 1."""

    name: str
    centre: np.ndarray
    scale: np.ndarray

    def transform(self, X: np.ndarray) -> np.ndarray:
        return Embedding(len(self.centre), origin=self.centre, scale=self.scale).many(X)


class Job(NamedTuple):
    """What one fit is given. It loops over `steps(count)`, which moves the progress bar."""

    examples: Examples
    start: Start
    rng: np.random.Generator
    steps: Callable[[int], Iterable[int]]


def learn(
    name: str, fit: Callable[[Job], Metric], X: Any, y: Any, seed: int, report: bool, progress: bool | None
) -> Learned:
    """Run `fit` on checked and shuffled examples. With `y` None, all are of one class."""
    rng = np.random.default_rng(as_count(seed, "seed", 0))
    examples = _checked(X, y)
    order = rng.permutation(len(examples.X))
    is_held = _held_out(Examples(order, examples.codes[order]))
    trained, held = examples.take(order[~is_held]), examples.take(order[is_held])
    start = _choose_start(trained.take(slice(_SAMPLE)))

    def run(examples: Examples, title: str) -> Metric:
        return fit(Job(examples, start, rng, lambda count: _bar(count, title, progress)))

    mapping, seen = run(trained, name), fingerprints(trained.X)
    if y is None or not report:
        return Learned(mapping, None, seen, None if y is None else np.empty(0))
    points = reports.on_points([start.transform, mapping.transform], trained, held)
    classes, strangers, ranks = None, None, np.empty(0)
    if len(hidden := _hidden_classes(trained.codes, rng)):
        known, familiar = (_of_classes(each, hidden, False) for each in (trained, held))
        unseen = _of_classes(trained, hidden, True)
        transforms = [start.transform, run(known, f"{name}, without some classes").transform]
        classes = reports.on_classes(transforms, known, unseen, rng)
        if len(familiar.X):
            before, ranks = (reports.stranger_ranks(each, known, familiar, unseen) for each in transforms)
            strangers = reports.Effect(float(before.mean()), float(ranks.mean()), len(ranks))
    return Learned(mapping, reports.Report(start.name, points, classes, strangers), seen, ranks)


def _checked(X: Any, y: Any) -> Examples:
    X, codebook = as_matrix(X, None), Codebook()
    labels = [0] * len(X) if y is None else as_labels(y, len(X))
    codes = np.array(codebook.encode(labels), np.int32)
    if len(X) < 3:
        raise InputError(f"got {len(X)} rows; a metric needs at least 3 to learn from")
    if y is not None and len(codebook.codes) < 2:
        raise InputError(f"every row has the label {labels[0]!r}; a metric needs at least two classes")
    if len(codebook.codes) == len(X):
        raise InputError("every row has a label of its own; a metric needs a class with two examples or more")
    if np.array_equal(X.min(axis=0), X.max(axis=0)):
        raise InputError("all rows are equal; a metric needs rows that differ")
    return Examples(X, codes)


def _held_out(examples: Examples) -> np.ndarray:
    """Mark an even share of the rows, sparing the first two of each class."""
    spare = np.flatnonzero(examples.ranks() >= 2)
    spare = spare[np.argsort(examples.codes[spare], kind="stable")]
    count = min(len(examples.codes) // _HELD_OUT, len(spare))
    is_held = np.zeros(len(examples.codes), bool)
    is_held[spare[np.arange(count) * len(spare) // max(count, 1)]] = True
    return is_held


def _hidden_classes(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some classes that can be enrolled and queried, leaving enough to learn from."""
    eligible = np.flatnonzero(np.bincount(codes) >= 2)
    return rng.permutation(eligible)[: -(-len(eligible) // _HIDDEN) if len(eligible) >= 3 else 0]


def _of_classes(examples: Examples, classes: np.ndarray, among: bool) -> Examples:
    """Rows that are among these classes, or that are not. Of too many, a few of each class go first."""
    rows = np.flatnonzero(np.isin(examples.codes, classes) == among)
    if len(rows) > _MOST_TRIAL_ROWS:
        is_extra = examples.ranks()[rows] >= _HELD_OUT
        rows = np.sort(rows[np.lexsort((examples.codes[rows] * ~is_extra, is_extra))[:_MOST_TRIAL_ROWS]])
    return examples.take(rows)


def _choose_start(sample: Examples) -> Start:
    """The vectors as they are, or standardised if their nearest neighbours then name them better."""
    centre, spread = sample.X.mean(axis=0, dtype=float), sample.X.std(axis=0, dtype=float)
    typical = np.sqrt(np.mean(spread**2)) or 1.0
    varies = spread > 1e-12 * np.abs(centre)
    starts = [
        Start("plain", centre, np.full(len(centre), 1 / typical)),
        Start("standardised", centre, 1 / np.where(varies, spread, typical)),
    ]

    def accuracy(start: Start) -> float:
        rows = Examples(start.transform(sample.X), np.arange(len(sample.X), dtype=np.int32))
        return np.mean(sample.codes[rows.rivals(rows.codes, 3)] == sample.codes[:, None]).item()

    return max(starts, key=accuracy)


def _bar(count: int, title: str, progress: bool | None) -> Iterable[int]:
    if progress is False:
        return range(count)
    from tqdm import trange

    return trange(
        count, desc=title, leave=False, delay=0 if progress else _PATIENCE, disable=progress and False
    )
