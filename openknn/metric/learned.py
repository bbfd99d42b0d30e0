"""A metric together with what is known of its training."""

import zlib
from typing import Any, Self

import msgspec
import numpy as np

from openknn import archive
from openknn.checks import as_matrix
from openknn.metric.base import Metric, from_state, to_state
from openknn.metric.report import Report


class Learned(Metric):
    """What a learner returns.

    Attributes
    ----------
    mapping : Linear or Network
    report : Report or None
        The metric's effect on points and classes that it was not trained on.
    stranger_ranks : array or None
        For each point of the classes that a trial fit never saw, the share of known points that looked
        less strange. Hiding a class that the metric was trained on cannot show this, for the metric has
        learned to set that class apart. Empty if there was no trial, and None if there were no labels.
    """

    def __init__(
        self, mapping: Metric, report: Report | None, seen: np.ndarray, stranger_ranks: np.ndarray | None
    ) -> None:
        self.stranger_ranks = stranger_ranks
        self.mapping, self.report, self._seen = mapping, report, np.unique(seen)
        self.width, self.out_width = mapping.width, mapping.out_width
        self.embedding = getattr(mapping, "embedding", None)

    def __repr__(self) -> str:
        warning = (
            "; hurts the enrolment of new classes" if self.report and self.report.hurts_enrolment else ""
        )
        return f"{super().__repr__()[:-1]}{warning}>"

    def transform(self, X: Any) -> np.ndarray:
        return self.mapping.transform(X)

    def has_seen(self, X: Any) -> np.ndarray:
        """Which rows it was trained on. Those fit it too well to say how it will do on others."""
        prints = fingerprints(as_matrix(X, self.width))
        return self._seen.take(self._seen.searchsorted(prints), mode="clip") == prints

    def state(self) -> archive.State:
        report = msgspec.to_builtins(self.report)
        return {
            "mapping": to_state(self.mapping),
            "report": report,
            "seen": self._seen,
            "stranger_ranks": self.stranger_ranks,
        }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> Self:
        seen = archive.checked(state["seen"], "u4", None)
        if not len(seen):
            raise ValueError("it was trained on no rows")
        ranks = state["stranger_ranks"]
        if ranks is not None and not (abs(archive.checked(ranks, "f8", None) - 0.5) <= 0.5).all():
            raise ValueError("its ranks are not shares")
        return cls(from_state(state["mapping"]), msgspec.convert(state["report"], Report | None), seen, ranks)


def fingerprints(X: np.ndarray) -> np.ndarray:
    """Four bytes for each row, whatever its type of float."""
    return np.array([zlib.crc32(row.astype(np.float32).data) for row in X], np.uint32)
