"""The forms that arguments and results take in a message: how each is packed, and unpacked again."""

import io
import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from openknn import archive
from openknn.errors import InputError
from openknn.labels import Label, as_label, as_labels
from openknn.recognition.results import Example, Forgotten
from openknn.records import (
    as_column,
    as_meta,
    as_ref,
    as_session,
    for_each_row,
    gap_as_none,
    is_several,
    rows_of,
)
from openknn.service import vectors, verdicts

Integer = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


def _as_it_is(value: Any) -> Any:
    return value


class Form(NamedTuple):
    """`pack` turns a value into the type `wire`, and `unpack` turns that back."""

    wire: Any
    pack: Callable[[Any], Any] = _as_it_is
    unpack: Callable[[Any], Any] = _as_it_is
    required: bool = True
    spread: bool = False  # whether the method takes it as `**keywords`

    @property
    def optional(self) -> "Form":
        """The form of an argument that may be left out."""
        return self._replace(required=False)


def _pack_labels(values: Any) -> list[Label]:
    labels = values if isinstance(values, str | dict | set | np.ndarray) else list(values)
    return as_labels(labels, len(labels))


def _pack_numbers(values: Any) -> Any:
    return np.asarray(values).tolist()


def _pack_meta(meta: Any) -> Any:
    return msgspec.json.decode(as_meta(meta))


def _column(form: Form, name: str) -> Form:
    """The form of a list with one such value, or None, for each row."""

    def pack(values: Any) -> list[Any]:
        return for_each_row(
            lambda value: None if gap_as_none(value) is None else form.pack(value),
            as_column(rows_of(values) if name == "metas" else values, name),
        )

    return Form(Annotated[list[form.wire | None], vectors.BATCH], pack, required=False)  # type: ignore[name-defined]


def _one_or_several(pack: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda values: list(map(pack, values)) if is_several(values) else pack(values)


def _pack_point(key: Any) -> Any:
    return os.fspath(key) if isinstance(key, os.PathLike) else key


def _pack_examples(examples: list[Example]) -> list[dict[str, Any]]:
    return [example.as_dict() | {"dtype": example.vector.dtype.name} for example in examples]


def _unpack_examples(rows: list[dict[str, Any]]) -> list[Example]:
    for row in rows:
        row["vector"] = np.array(row["vector"], row["dtype"])
    return [Example(**{name: row[name] for name in Example.__struct_fields__ if name in row}) for row in rows]


def _unpack_forgotten(report: Any) -> Forgotten:
    return Forgotten(report) if isinstance(report, int) else Forgotten(**report)


class SavedMetric(msgspec.Struct, forbid_unknown_fields=True):
    """A metric that has no name, as the bytes of its saved file."""

    file: bytes


def _pack_metric(value: Any) -> Any:
    if not hasattr(value, "transform"):
        return value
    from openknn.metric import to_state

    return SavedMetric(b"".join(archive.pieces("metric", to_state(value))))


def _unpack_metric(value: Any) -> Any:
    if not isinstance(value, SavedMetric):
        return value
    from openknn.metric import from_state

    return from_state(archive.parse(io.BytesIO(value.file), "metric", "the metric"))


def _pack_record(record: Any) -> Any:
    if not isinstance(record, Mapping):
        return record
    from openknn.entities.text import spell  # for dates, and pandas' missing values

    return {name: spell(name, value) for name, value in record.items()}


def _pack_records(records: Any) -> Any:
    from openknn.entities.text import check_batch

    check_batch(records)
    return list(map(_pack_record, records))


def plain(value: Any) -> Any:
    """An encoder's hook for what it does not know: numpy's numbers count as Python's."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"a {type(value).__name__} cannot be sent or saved; pass numbers, text, lists or dicts")


_Label = str | Integer | bool
_Scalar = _Label | float | None
_Record = str | dict[str, _Scalar | list[_Scalar]]

NOTHING = Form(None)
ANYTHING = Form(Any)
INTEGER = Form(Integer)
NUMBER = Form(Integer | float)
FLAG = Form(bool)
TEXT = Form(str)
LABEL = Form(_Label, as_label)
LABELS = Form(Annotated[list[_Label], vectors.BATCH], _pack_labels)
NUMBERS = Form(Annotated[list[float], vectors.BATCH], _pack_numbers)
VECTOR = Form(vectors.Vector, vectors.pack_vector, vectors.unpack_vector)
MATRIX = Form(vectors.Matrix, vectors.pack_matrix, vectors.unpack_matrix)
METRIC = Form(str | SavedMetric | None, _pack_metric, _unpack_metric)
OPTIONS = Form(
    dict[str, _Scalar | list[str] | SavedMetric],
    lambda options: {name: _pack_metric(value) for name, value in options.items()},
    lambda options: {name: _unpack_metric(value) for name, value in options.items()},
)
KEYWORDS = OPTIONS._replace(spread=True)
REF = Form(str, as_ref, required=False)
META = Form(Any, _pack_meta, required=False)
SESSION = Form(str | Integer, as_session, required=False)
REFS, METAS, SESSIONS = _column(REF, "refs"), _column(META, "metas"), _column(SESSION, "sessions")
POINT = Form(Integer | str, _pack_point)
POINTS = Form(list[Integer | str], lambda keys: list(map(_pack_point, as_column(keys, "ids"))))
POINT_OR_POINTS = Form(Integer | str | POINTS.wire, _one_or_several(_pack_point))
LABEL_OR_LABELS = Form(_Label | LABELS.wire, _one_or_several(as_label))
EXAMPLES = Form(list[dict[str, Any]], _pack_examples, _unpack_examples)
FORGOTTEN = Form(int | dict[str, Any], Forgotten.as_dict, _unpack_forgotten)
RECORD = Form(_Record, _pack_record)
RECORDS = Form(Annotated[list[_Record], vectors.BATCH], _pack_records)
IDS = Form(list[int], _pack_numbers, lambda ids: np.array(ids, np.int64))
# JSON would turn the keys of a dict into text, and 1 is not "1".
PAIRS = Form(list[tuple[Any, Any]], lambda mapping: list(mapping.items()), dict)
VERDICT = Form(verdicts.PackedVerdicts, verdicts.pack_verdicts, verdicts.unpack_verdict)
VERDICTS = Form(verdicts.PackedVerdicts, verdicts.pack_verdicts, verdicts.unpack_verdicts)
