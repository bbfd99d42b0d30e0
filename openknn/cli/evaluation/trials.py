"""Trials: a model and its peers answer rows that they have not seen, some of classes that they have not."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from openknn.cli.evaluation.peers import Answers, peers
from openknn.errors import InputError
from openknn.recognition.calibration import folds
from openknn.recognition.points.examples import Examples, fingerprints
from openknn.recognition.recognizer import Recognizer
from openknn.recognition.verdict import KNOWN
from openknn.records import NO_SESSION

OURS = "openknn"
ROUNDS = folds.BLOCKS
_QUERIES = 2_500  # in a round, of known classes and again of hidden ones


class Trial(NamedTuple):
    """Classes are given as positions in a list of labels. All arrays have a row for each query."""

    truth: np.ndarray
    is_stranger: np.ndarray
    is_accepted: np.ndarray  # by openknn, at its own threshold
    answers: dict[str, Answers]


def coded(labels: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct labels, and the position of each row's among them."""
    codes: dict[Any, int] = {}
    positions = np.array([codes.setdefault(label, len(codes)) for label in labels], int)
    return list(codes), positions


def rounds(
    X: np.ndarray, y: np.ndarray, sessions: np.ndarray, options: dict[str, Any], hiding: bool
) -> Iterator[Trial]:
    """Each holds out another quarter of the folds and, with `hiding`, another quarter of the classes."""
    rng, n_classes = np.random.default_rng(0), int(y.max()) + 1
    turns, order, is_tried = _rounds_of_rows(X, y, sessions), rng.permutation(n_classes), False
    for round_ in range(ROUNDS):
        is_hidden = np.isin(y, order[round_ % n_classes :: ROUNDS]) & hiding
        is_taught = ~is_hidden & (turns != round_)
        is_query = ~is_hidden & ~is_taught & np.isin(y, y[is_taught])
        if is_query.any():
            model, is_tried = taught(X[is_taught], y[is_taught], sessions[is_taught], options), True
            queries = np.concatenate(
                [rng.permutation(np.flatnonzero(of))[:_QUERIES] for of in (is_query, is_hidden)]
            )
            yield trial(model, list(range(n_classes)), X[is_taught], y[is_taught], X[queries], y[queries])
    if not is_tried:
        raise InputError("no class has two different rows; an evaluation needs one to learn and one to ask")


def taught(X: np.ndarray, y: np.ndarray, sessions: np.ndarray, options: dict[str, Any]) -> Recognizer:
    model = Recognizer(**options)
    model.learn_many(X, y, sessions=[None if code == NO_SESSION else code for code in sessions.tolist()])
    return model


def trial(
    model: Recognizer, labels: list[Any], X: np.ndarray, y: np.ndarray, queries: np.ndarray, truth: np.ndarray
) -> Trial:
    """Ask a model that holds the rows X, and peers that learn from them."""
    verdicts, codes = model.recognize_many(queries), {label: code for code, label in enumerate(labels)}
    candidates = np.array([codes.get(label, -1) for label in verdicts.candidate])
    answers = {OURS: (candidates, verdicts.novelty), **dict(peers(X, y, queries))}
    return Trial(truth, ~np.isin(truth, y), verdicts.summary["status"] == KNOWN, answers)


def _rounds_of_rows(X: np.ndarray, y: np.ndarray, sessions: np.ndarray) -> np.ndarray:
    """The round in which each row is held out. It goes with its fold, as when a model calibrates itself."""
    order, marks = np.arange(len(X)), fingerprints(X)
    rows = np.random.default_rng(0).permutation(len(X))[: folds.ORDER_ROWS]
    sample = Examples.of(rows, X[rows], y[rows])
    return folds.assign(y, marks if folds.came_sorted(sample) else order, sessions, marks).numbers % ROUNDS
