"""What a user is told about a group of novel points."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from openknn.labels import Label
from openknn.recognition.discovery import appraisal
from openknn.recognition.discovery.held import Held
from openknn.recognition.monitoring.reasons import Feature
from openknn.recognition.scoring.scorer import Scorer
from openknn.recognition.verdict import KNOWN, NONE, OOD
from openknn.records import Record, Session, columns_of

_EXEMPLARS = 5


class Group(msgspec.Struct, frozen=True):
    """Novel observations that resemble each other.

    Attributes
    ----------
    id : int
        For `name` and `dismiss`. It lasts while the group grows, and is never used again.
    size : int
    members : list of int
        The observations' ids, oldest first.
    exemplars : list of int
        The ids of up to five members that show the group's range, the most typical first.
    vectors : list of list of float
        The exemplars' vectors.
    fringe_of : str, int, bool or None
        The known class, if the group may be no more than that class's outer edge.
    refs, metas, sessions : list
        Those of each member, or None.
    exemplar_refs : list of str or None
    ood : bool
        Whether most members are out of distribution: something that recurs, but not of the classes' kind.
    features : list of Feature
        What sets the members apart from their nearest classes, most of all first.
    """

    id: int
    size: int
    members: list[int]
    exemplars: list[int]
    vectors: list[list[float]]
    fringe_of: Label | None
    refs: list[str | None]
    metas: list[Any]
    sessions: list[Session | None]
    exemplar_refs: list[str | None]
    ood: bool = False
    features: list[Feature] = []

    def __repr__(self) -> str:
        fringe = "" if self.fringe_of is None else f", fringe_of={self.fringe_of!r}"
        return (
            f"Group(id={self.id}, size={self.size}, exemplars={self.exemplars}{fringe}{', ood' * self.ood})"
        )


def describe(
    groups: list[int],
    held: Held,
    scorer: Scorer,
    traffic: np.ndarray,
    labels: Sequence[Any],
    records: Mapping[int, Record],
    most_explained: float,
) -> list[Group]:
    """Describe some groups, whose ids are in ascending order, by the model as it is now.

    One is a fringe if the known classes would send the share `most_explained` of its points there.
    """
    positions = held.positions()
    positions = positions[np.isin(held.marks["group"][positions], groups)]
    if not len(positions):
        return []
    marks, status = fresh_marks(scorer, held, positions)
    clusters = np.searchsorted(groups, marks["group"])
    points = scorer.gallery.transform.project(held.vectors[positions])
    explained = appraisal.explained_shares(scorer.gallery, traffic, points, clusters)
    is_distinct = explained < most_explained
    is_distinct &= 2 * np.bincount(clusters, status == KNOWN) < np.bincount(clusters)
    is_ood = 2 * np.bincount(clusters, status == OOD) > np.bincount(clusters)
    described = []
    for each, group in enumerate(groups):
        own, vectors = marks[clusters == each], held.vectors[positions[clusters == each]]
        rows = _exemplars(points[clusters == each])
        nearest = int(np.bincount(own["candidate"] + 1).argmax()) - 1
        fringe_of = None if is_distinct[each] or is_ood[each] or nearest == NONE else labels[nearest]
        ids, exemplars = own["id"].tolist(), own["id"][rows].tolist()
        attached = columns_of(records, ids)
        attached["exemplar_refs"] = [attached["refs"][row] for row in rows]
        described.append(
            Group(
                group,
                len(ids),
                ids,
                exemplars,
                vectors[rows].tolist(),
                fringe_of,
                ood=bool(is_ood[each]),
                **attached,
            )
        )
    return described


def fresh_marks(scorer: Scorer, held: Held, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The marks that some held points would get if they came now, and their statuses."""
    marks, (summary, evidence) = held.marks[positions], scorer.many(held.vectors[positions])
    marks["novelty"], marks["candidate"] = summary["novelty"], summary["candidate"]
    marks["clearance"] = appraisal.clearances(scorer, evidence)
    return marks, summary["status"]


def _exemplars(points: np.ndarray) -> list[int]:
    """The row nearest to the mean; then, outliers aside, each one farthest from those before."""
    offsets = np.linalg.norm(points - points.mean(axis=0), axis=1)
    rows = [int(offsets.argmin())]
    gaps = np.where(offsets <= np.quantile(offsets, 0.8), np.inf, 0)
    while len(rows) < _EXEMPLARS:
        gaps = np.minimum(gaps, np.linalg.norm(points - points[rows[-1]], axis=1))
        if not gaps.any():
            break
        rows.append(int(gaps.argmax()))
    return rows
