"""What a Recognizer answers. Kernels fill two record arrays, and these classes read them on demand."""

import reprlib
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, cast

import numpy as np

from openknn.labels import Label
from openknn.records import BLANK, Record, Session, columns_of

NO_RECORDS: Mapping[int, Record] = {}
NONE = -1
KNOWN, NOVEL, OOD = range(3)

SUMMARY = np.dtype(
    [
        ("probability", "<f8"),
        ("novelty", "<f8"),
        ("p_value", "<f8"),
        ("id", "<i8"),  # of the observation, or NONE
        ("group", "<i8"),
        ("candidate", "<i4"),  # a class code, or NONE
        ("status", "u1"),
        ("calibrated", "?"),
        ("ambiguous", "?"),
    ],
    align=True,
)
# One record for each neighbour, nearest first, with the probability of its class. Unused ones have id NONE.
EVIDENCE = np.dtype([("id", "<i8"), ("distance", "<f4"), ("code", "<i4"), ("probability", "<f8")])


def _reader(name: str) -> Callable[[Any], tuple]:
    """Reads one field of a summary's record, several times sooner than numpy does."""
    kind, offset = cast(Any, SUMMARY.fields)[name]
    return struct.Struct(f"<{offset}x{kind.char}").unpack_from


_status, _candidate, _novelty, _p_value = map(_reader, ("status", "candidate", "novelty", "p_value"))


class Status(StrEnum):
    """A known class, something new of the same kind, or something out of distribution."""

    KNOWN = "known"
    NOVEL = "novel"
    OOD = "ood"

    def __repr__(self) -> str:
        return repr(self.value)


_STATUSES = tuple(Status)


class _Nearest(NamedTuple):
    ids: list[int]
    labels: list[Label]
    distances: list[float]


class Neighbors(_Nearest):
    """The stored points behind a verdict, nearest first: a tuple of `ids`, `labels` and `distances`.

    `refs`, `metas` and `sessions` are read when asked for, with None where a point has none.
    """

    records = NO_RECORDS

    @property
    def refs(self) -> list[str | None]:
        return [self.records.get(id, BLANK).ref for id in self.ids]

    @property
    def metas(self) -> list[Any]:
        return [self.records.get(id, BLANK).meta for id in self.ids]

    @property
    def sessions(self) -> list[Session | None]:
        return [self.records.get(id, BLANK).session for id in self.ids]

    def as_dict(self) -> dict[str, list[Any]]:
        """The last three are left out if no neighbour has any."""
        is_attached = any(id in self.records for id in self.ids)
        return self._asdict() | (columns_of(self.records, self.ids) if is_attached else {})


class Flaws(NamedTuple):
    """What is amiss with one row of a table."""

    missing: tuple[str, ...]
    unseen: Mapping[str, Any]  # the cells whose category no example has
    chance: float = 1.0  # that a known row has such a category, where that is rare
    is_thin: bool = False  # too few cells are left to tell


class Verdict:
    """The answer for one point.

    Attributes
    ----------
    status : Status
        "known", "novel" or "ood".
    label : str, int, bool or None
        The class, if the point is known.
    candidate : str, int, bool or None
        The best class, even when it is rejected. None if the model is empty, or all near classes are denied.
    probability : float
        The chance that the candidate is right, given that the point is of some known class.
    probabilities : dict
        The same for each class among the neighbours, likeliest first.
    novelty : float
        Higher is stranger.
    p_value : float
        The share of known points that look at least this strange.
    calibrated : bool
        Whether there were enough examples to measure the threshold.
    ambiguous : bool
        Whether two known classes are too close to call.
    neighbors : Neighbors
        The nearest stored points.
    id, group : int or None
        From `observe`: the observation's id, and the group of novel points that it joined.
    missing, unseen : list of str
        The columns that were blank, and those whose category no example has.
    """

    __slots__ = ("evidence", "flaws", "labels", "records", "summary")
    FIELDS = (
        *("status", "label", "candidate", "probability", "probabilities", "novelty", "p_value"),
        *("calibrated", "ambiguous", "neighbors", "id", "group"),
    )

    def __init__(
        self,
        summary: np.void,
        evidence: np.ndarray,
        labels: Sequence[Any],
        records: Mapping[int, Record] = NO_RECORDS,
        flaws: Flaws | None = None,
    ) -> None:
        self.flaws = flaws
        self.summary = summary
        self.evidence = evidence
        self.labels = labels
        self.records = records

    @property
    def status(self) -> Status:
        return _STATUSES[_status(self.summary)[0]]

    @property
    def label(self) -> Label | None:
        return self.candidate if _status(self.summary)[0] == KNOWN else None

    @property
    def candidate(self) -> Label | None:
        (code,) = _candidate(self.summary)
        return None if code == NONE else self.labels[code]

    @property
    def probability(self) -> float:
        return float(self.summary["probability"])

    @property
    def probabilities(self) -> dict[Label, float]:
        chances = {code: chance for id_, _, code, chance in self.evidence.tolist() if id_ != NONE}
        best = int(self.summary["candidate"])
        ranked = sorted(chances, key=lambda code: (code != best, -chances[code]))
        return {self.labels[code]: chances[code] for code in ranked}

    @property
    def novelty(self) -> float:
        return _novelty(self.summary)[0]

    @property
    def p_value(self) -> float:
        return _p_value(self.summary)[0]

    @property
    def calibrated(self) -> bool:
        return bool(self.summary["calibrated"])

    @property
    def ambiguous(self) -> bool:
        return bool(self.summary["ambiguous"])

    @property
    def neighbors(self) -> Neighbors:
        used = self.evidence[self.evidence["id"] != NONE]
        labels = [self.labels[code] for code in used["code"].tolist()]
        neighbors = Neighbors(used["id"].tolist(), labels, used["distance"].tolist())
        neighbors.records = self.records
        return neighbors

    @property
    def id(self) -> int | None:
        return _optional(int(self.summary["id"]))

    @property
    def group(self) -> int | None:
        return _optional(int(self.summary["group"]))

    @property
    def missing(self) -> list[str]:
        return list(self.flaws.missing) if self.flaws else []

    @property
    def unseen(self) -> list[str]:
        return list(self.flaws.unseen) if self.flaws else []

    def flawed_columns(self) -> dict[str, list[str]]:
        """Those of `missing` and `unseen` that name any column."""
        return {
            name: names for name in ("missing", "unseen") if self.flaws and (names := getattr(self, name))
        }

    def as_dict(self) -> dict[str, Any]:
        """Every field, as builtins. `missing` and `unseen` are left out if they are empty."""
        fields = {name: getattr(self, name) for name in self.FIELDS} | self.flawed_columns()
        return fields | {"status": self.status.value, "neighbors": self.neighbors.as_dict()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Verdict) and self.as_dict() == other.as_dict()

    def __repr__(self) -> str:
        if self.status is Status.KNOWN:
            parts = [f"known {self.label!r}", f"probability={self.probability:.2f}"]
        else:
            parts = [self.status.value, f"candidate={self.candidate!r}"]
        parts.append(f"p_value={self.p_value:.2g}")
        if self.ambiguous:
            parts.append("ambiguous")
        if not self.calibrated:
            parts.append("not calibrated")
        if self.group is not None:
            parts.append(f"group={self.group}")
        parts += [f"{name}={reprlib.repr(names)}" for name, names in self.flawed_columns().items()]
        return f"Verdict({', '.join(parts)})"


class Verdicts:
    """The answers for a batch: a `Verdict`'s fields as columns, and a `Verdict` at each index.

    Numbers and flags are numpy arrays. Columns that may hold None are arrays of objects.
    """

    __slots__ = ("evidence", "flaws", "labels", "records", "summary")

    def __init__(
        self,
        summary: np.ndarray,
        evidence: np.ndarray,
        labels: Sequence[Any],
        records: Mapping[int, Record] = NO_RECORDS,
        flaws: np.ndarray | None = None,
    ) -> None:
        self.flaws = flaws  # `Flaws` or None for each row, if any row has some
        self.summary = summary
        self.evidence = evidence
        self.labels = labels
        self.records = records

    @property
    def status(self) -> np.ndarray:
        return np.array(_STATUSES, object)[self.summary["status"]]

    @property
    def label(self) -> np.ndarray:
        return self._decoded(np.where(self.summary["status"] == KNOWN, self.summary["candidate"], NONE))

    @property
    def candidate(self) -> np.ndarray:
        return self._decoded(self.summary["candidate"])

    @property
    def probability(self) -> np.ndarray:
        return self.summary["probability"].copy()

    @property
    def probabilities(self) -> list[dict[Label, float]]:
        return [verdict.probabilities for verdict in self]

    @property
    def novelty(self) -> np.ndarray:
        return self.summary["novelty"].copy()

    @property
    def p_value(self) -> np.ndarray:
        return self.summary["p_value"].copy()

    @property
    def calibrated(self) -> np.ndarray:
        return self.summary["calibrated"].copy()

    @property
    def ambiguous(self) -> np.ndarray:
        return self.summary["ambiguous"].copy()

    @property
    def neighbors(self) -> list[Neighbors]:
        return [verdict.neighbors for verdict in self]

    @property
    def id(self) -> np.ndarray:
        return np.array([_optional(value) for value in self.summary["id"].tolist()], object)

    @property
    def group(self) -> np.ndarray:
        return np.array([_optional(value) for value in self.summary["group"].tolist()], object)

    @property
    def missing(self) -> list[list[str]]:
        return [list(flaws.missing) if flaws else [] for flaws in self._flaws_by_row()]

    @property
    def unseen(self) -> list[list[str]]:
        return [list(flaws.unseen) if flaws else [] for flaws in self._flaws_by_row()]

    def _flaws_by_row(self) -> Any:
        return [None] * len(self) if self.flaws is None else self.flaws

    def _decoded(self, codes: np.ndarray) -> np.ndarray:
        distinct, positions = np.unique(codes, return_inverse=True)
        labels = [None if code == NONE else self.labels[code] for code in distinct.tolist()]
        return np.array(labels, object)[positions]

    def __len__(self) -> int:
        return len(self.summary)

    def __getitem__(self, rows: Any) -> Any:
        """A `Verdict` for an integer; `Verdicts` for a slice, a mask or a list of rows."""
        kind = Verdict if isinstance(rows, int | np.integer) else Verdicts
        flaws: Any = None if self.flaws is None else self.flaws[rows]
        return kind(self.summary[rows], self.evidence[rows], self.labels, self.records, flaws)

    def __iter__(self) -> Iterator[Verdict]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        known, novel, ood = np.bincount(self.summary["status"], minlength=len(Status))
        return f"Verdicts({known} known, {novel} novel, {ood} ood)"


def _optional(value: int) -> int | None:
    return None if value == NONE else value
