"""The results that are kept for retries, without the refs and meta of what has since left the model."""

from typing import Any

import msgspec

from openknn.errors import NotFoundError
from openknn.records import BLANK
from openknn.service.operations import DEFAULT_KIND
from openknn.service.verdicts import PackedVerdicts


def scrubbed(kind: str, model: Any, result: bytes) -> bytes:
    """An encoded result of this model, fit for a snapshot. Most are passed over without being decoded."""
    if kind == "entities" and b"ref" in result:
        return msgspec.msgpack.encode(_scrubbed_matches(msgspec.msgpack.decode(result), model))
    if kind == DEFAULT_KIND and (b"records" in result or b"unchanged" in result):
        from openknn.recognition.keeper import records_of  # it brings in numba

        report = msgspec.msgpack.decode(result)
        if not isinstance(report, dict):  # ids whose bytes happen to spell the word
            return result
        if "records" in report:
            report = _scrubbed_verdicts(msgspec.convert(report, PackedVerdicts), records_of(model).by_id)
        elif "unchanged" in report:
            report = _scrubbed_sync(report, records_of(model).ids)
        return msgspec.msgpack.encode(report)
    return result


def _scrubbed_verdicts(verdicts: PackedVerdicts, records: dict[int, Any]) -> PackedVerdicts:
    def is_held(entry: tuple) -> bool:
        return entry[1:] == msgspec.structs.astuple(records.get(entry[0], BLANK))[:3]

    return msgspec.structs.replace(verdicts, records=list(filter(is_held, verdicts.records)))


def _scrubbed_sync(report: dict[str, Any], held: dict[str | None, int]) -> dict[str, Any]:
    """An empty ref takes the place of each that has gone, so that the counts stay right."""
    for name in ("added", "changed", "removed", "kept"):
        report[name] = [ref if ref in held else "" for ref in report[name]]
    return report | {"labels": {ref: label for ref, label in report["labels"].items() if ref in held}}


def _scrubbed_matches(report: Any, resolver: Any) -> Any:
    if isinstance(report, list):
        return [_scrubbed_matches(each, resolver) for each in report]
    if not isinstance(report, dict):
        return report
    if report.get("ref") is not None:
        try:
            resolver.ref(report["record"])
        except NotFoundError:
            report["ref"] = None
    return {name: _scrubbed_matches(value, resolver) for name, value in report.items()}
