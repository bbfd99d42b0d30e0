"""Verdicts in a message: packed records for Python's clients, or spelled out for any other."""

from typing import Any, Literal

import msgspec
import numpy as np

from openknn.recognition.verdict import EVIDENCE, NONE, SUMMARY, Flaws, Verdict, Verdicts
from openknn.records import Record

Detail = Literal["full", "brief", "packed"]


class PackedVerdicts(msgspec.Struct, gc=False, omit_defaults=True):
    """The two arrays of `Verdicts`, the labels of their class codes, and the neighbours' records."""

    summary: bytes
    evidence: bytes
    codes: list[int]
    labels: list[Any]
    records: list[tuple[int, Any, bytes | None, Any]] = []  # id, ref, meta as JSON, and session
    flaws: list[tuple[int, list[str], list[str]]] = []  # a row, its missing columns and its unseen ones


def pack_verdicts(verdicts: Verdict | Verdicts) -> PackedVerdicts:
    summary, evidence = verdicts.summary, verdicts.evidence
    if isinstance(verdicts, Verdict):
        used = {int(summary["candidate"]), *evidence["code"].tolist()}
    else:
        used = set(np.unique(np.append(evidence["code"], summary["candidate"])).tolist())
    codes = list(used - {NONE})
    labels = [verdicts.labels[code] for code in codes]
    ids = verdicts.records.keys() & evidence["id"].ravel().tolist() if verdicts.records else ()
    records = [(id, *msgspec.structs.astuple(verdicts.records[id])[:3]) for id in sorted(ids)]  # never a text
    packed = PackedVerdicts(summary.tobytes(), evidence.tobytes(), codes, labels, records)
    if verdicts.flaws is not None:
        by_row: Any = [verdicts.flaws] if isinstance(verdicts, Verdict) else verdicts.flaws
        packed.flaws = [(row, list(own.missing), list(own.unseen)) for row, own in enumerate(by_row) if own]
    return packed


def _flaws_by_row(packed: PackedVerdicts, count: int) -> Any:
    flaws = np.full(count, None, object)
    for row, missing, unseen in packed.flaws:
        flaws[row] = Flaws(tuple(missing), dict.fromkeys(unseen))
    return flaws


def _records_by_id(packed: PackedVerdicts) -> dict[int, Record]:
    return {id: Record(ref, meta, session) for id, ref, meta, session in packed.records}


def _labels_by_code(packed: PackedVerdicts) -> Any:
    return dict(zip(packed.codes, packed.labels, strict=True))


def unpack_verdict(packed: PackedVerdicts) -> Verdict:
    summary, evidence = np.frombuffer(packed.summary, SUMMARY), np.frombuffer(packed.evidence, EVIDENCE)
    flaws = _flaws_by_row(packed, 1)[0] if packed.flaws else None
    return Verdict(summary[0], evidence, _labels_by_code(packed), _records_by_id(packed), flaws)


def unpack_verdicts(packed: PackedVerdicts) -> Verdicts:
    summary, evidence = np.frombuffer(packed.summary, SUMMARY), np.frombuffer(packed.evidence, EVIDENCE)
    evidence = evidence.reshape(len(summary), len(evidence) // max(len(summary), 1))
    flaws = _flaws_by_row(packed, len(summary)) if packed.flaws else None
    return Verdicts(summary, evidence, _labels_by_code(packed), _records_by_id(packed), flaws)


_BRIEF_FIELDS = [name for name in Verdict.FIELDS if name not in ("probabilities", "neighbors")]
_Brief = msgspec.defstruct("Brief", _BRIEF_FIELDS, gc=False)


def spell_verdict(verdict: Verdict, detail: Detail) -> Any:
    """A verdict as the request asked for it."""
    if detail == "packed":
        return pack_verdicts(verdict)
    if detail == "brief":
        return {name: getattr(verdict, name) for name in _BRIEF_FIELDS} | verdict.flawed_columns()
    return verdict.as_dict() | {"probabilities": list(verdict.probabilities.items())}


def spell_verdicts(verdicts: Verdicts, detail: Detail) -> list[Any]:
    """The same for each row."""
    if detail == "brief" and verdicts.flaws is None:
        return list(map(_Brief, *(getattr(verdicts, name).tolist() for name in _BRIEF_FIELDS)))
    return [spell_verdict(verdict, detail) for verdict in verdicts]
