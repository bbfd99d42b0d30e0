"""The forms that arguments and results take in a message: how each is packed, and unpacked again."""

import io
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from openknn import archive
from openknn.errors import InputError
from openknn.labels import Label, as_label, as_labels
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

    @property
    def optional(self) -> "Form":
        """The form of an argument that may be left out."""
        return self._replace(required=False)


def _pack_labels(values: Any) -> list[Label]:
    labels = values if isinstance(values, str | dict | set | np.ndarray) else list(values)
    return as_labels(labels, len(labels))


def _pack_numbers(values: Any) -> Any:
    return np.asarray(values).tolist()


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
    from openknn.entities.text import refuse_frame

    refuse_frame(records)
    return records if isinstance(records, str | Mapping) else list(map(_pack_record, records))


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
    dict[str, _Scalar | SavedMetric],
    lambda options: {name: _pack_metric(value) for name, value in options.items()},
    lambda options: {name: _unpack_metric(value) for name, value in options.items()},
)
RECORD = Form(_Record, _pack_record)
RECORDS = Form(Annotated[list[_Record], vectors.BATCH], _pack_records)
IDS = Form(list[int], _pack_numbers, lambda ids: np.array(ids, np.int64))
# JSON would turn the keys of a dict into text, and 1 is not "1".
PAIRS = Form(list[tuple[Any, Any]], lambda mapping: list(mapping.items()), dict)
VERDICT = Form(verdicts.PackedVerdicts, verdicts.pack_verdicts, verdicts.unpack_verdict)
VERDICTS = Form(verdicts.PackedVerdicts, verdicts.pack_verdicts, verdicts.unpack_verdicts)
