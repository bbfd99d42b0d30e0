"""A batch's probabilities as one table, which is how other libraries expect them."""

from collections.abc import Sequence

import numpy as np

from openknn.labels import Label
from openknn.recognition.verdict import NONE, Verdicts


def positions(verdicts: Verdicts, labels: Sequence[Label]) -> np.ndarray:
    """For each class code, where its label is among `labels`. The last entry, for `NONE`, is their count."""
    places = {label: place for place, label in enumerate(labels)}
    return np.array([*(places.get(label, len(labels)) for label in verdicts.labels), len(labels)])


def probability_table(verdicts: Verdicts, labels: Sequence[Label]) -> np.ndarray:
    """A row for each verdict and a column for each label. A row's first maximum is at its candidate."""
    columns, evidence = positions(verdicts, labels), verdicts.evidence
    rows, table = np.arange(len(verdicts)), np.zeros((len(verdicts), len(labels) + 1))
    table[rows[:, None], columns[evidence["code"]]] = evidence["probability"]
    # A tied vote goes to the nearer class, not to the earlier column.
    best, most = columns[verdicts.summary["candidate"]], table.max(axis=1)
    tied = np.flatnonzero((table.argmax(axis=1) != best) & (verdicts.summary["candidate"] != NONE))
    table[tied, best[tied]] = np.nextafter(most[tied], 1)
    return np.ascontiguousarray(table[:, :-1])
