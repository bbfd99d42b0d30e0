"""The forms that arguments and results take in a message: how each is packed, and unpacked again."""

import io
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from openknn import archive
from openknn.checks import MAX_WIDTH, as_matrix, as_vector
from openknn.errors import InputError, ProtocolError
from openknn.labels import Label, as_label, as_labels
from openknn.recognition.verdict import EVIDENCE, NONE, SUMMARY, Verdict, Verdicts

MAX_BATCH_ROWS = 250_000

Integer = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Detail = Literal["full", "brief", "packed"]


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


class PackedArray(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """Little-endian floats, row after row."""

    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]], msgspec.Meta(max_length=2)]
    data: bytes
    dtype: Literal["float32", "float64"] = "float32"


_DTYPES: dict[str, np.dtype] = {"float32": np.dtype("<f4"), "float64": np.dtype("<f8")}


def _pack_array(array: np.ndarray) -> PackedArray:
    data: Any = np.ascontiguousarray(array).data  # the encoder reads the array itself, uncopied
    return PackedArray(list(array.shape), data, "float32" if array.itemsize == 4 else "float64")


def _unpack_array(value: PackedArray | list) -> np.ndarray | list:
    if isinstance(value, list):
        return value
    dtype = _DTYPES[value.dtype]
    if math.prod(value.shape) * dtype.itemsize != len(value.data):
        raise ProtocolError(f"{len(value.data)} bytes of data are not {value.dtype} of shape {value.shape}")
    return np.ndarray(value.shape, dtype, value.data)


def _pack_labels(values: Any) -> list[Label]:
    labels = values if isinstance(values, str | dict | set | np.ndarray) else list(values)
    return as_labels(labels, len(labels))


def _pack_numbers(values: Any) -> Any:
    return np.asarray(values).tolist()


class PackedVerdicts(msgspec.Struct, gc=False):
    """The two record arrays of `Verdicts`, and the labels that their class codes stand for."""

    summary: bytes
    evidence: bytes
    codes: list[int]
    labels: list[Any]


def _pack_verdicts(verdicts: Verdict | Verdicts) -> PackedVerdicts:
    summary, evidence = verdicts.summary, verdicts.evidence
    if isinstance(verdicts, Verdict):
        used = {int(summary["candidate"]), *evidence["code"].tolist()}
    else:
        used = set(np.unique(np.append(evidence["code"], summary["candidate"])).tolist())
    codes = [code for code in used if NONE < code < len(verdicts.labels)]
    labels = [verdicts.labels[code] for code in codes]
    return PackedVerdicts(summary.tobytes(), evidence.tobytes(), codes, labels)


def _labels_by_code(packed: PackedVerdicts) -> Any:
    return dict(zip(packed.codes, packed.labels, strict=True))


def _unpack_verdict(packed: PackedVerdicts) -> Verdict:
    summary, evidence = np.frombuffer(packed.summary, SUMMARY), np.frombuffer(packed.evidence, EVIDENCE)
    return Verdict(summary[0], evidence, _labels_by_code(packed))


def _unpack_verdicts(packed: PackedVerdicts) -> Verdicts:
    summary, evidence = np.frombuffer(packed.summary, SUMMARY), np.frombuffer(packed.evidence, EVIDENCE)
    evidence = evidence.reshape(len(summary), len(evidence) // max(len(summary), 1))
    return Verdicts(summary, evidence, _labels_by_code(packed))


_BRIEF_FIELDS = [name for name in Verdict.FIELDS if name not in ("probabilities", "neighbors")]
_Brief = msgspec.defstruct("Brief", _BRIEF_FIELDS, gc=False)


def spell_verdict(verdict: Verdict, detail: Detail) -> Any:
    """A verdict as the request asked for it."""
    if detail == "packed":
        return _pack_verdicts(verdict)
    if detail == "brief":
        return {name: getattr(verdict, name) for name in _BRIEF_FIELDS}
    return verdict.as_dict() | {"probabilities": list(verdict.probabilities.items())}


def spell_verdicts(verdicts: Verdicts, detail: Detail) -> list[Any]:
    """The same for each row."""
    if detail == "brief":
        return list(map(_Brief, *(getattr(verdicts, name).tolist() for name in _BRIEF_FIELDS)))
    return [spell_verdict(verdict, detail) for verdict in verdicts]


class SavedMetric(msgspec.Struct, forbid_unknown_fields=True):
    """A metric that has no name, as the bytes of its saved file."""

    file: bytes


def _pack_metric(value: Any) -> Any:
    if not hasattr(value, "transform"):
        return value
    from openknn.recognition.options import Options

    return SavedMetric(b"".join(archive.pieces("metric", Options(metric=value).state()["metric"])))


def _unpack_metric(value: Any) -> Any:
    if not isinstance(value, SavedMetric):
        return value
    from openknn.recognition.options import Options

    with archive.restoring("the metric"):
        return Options.from_state(
            {"metric": archive.parse(io.BytesIO(value.file), "metric", "the metric")}
        ).metric


def _pack_record(record: Any) -> Any:
    if not isinstance(record, Mapping):
        return record
    from openknn.entities.text import spell  # for dates, and pandas' missing values

    return {name: spell(name, value) for name, value in record.items()}


def _pack_records(records: Any) -> Any:
    return records if isinstance(records, str | Mapping) else list(map(_pack_record, records))


def plain(value: Any) -> Any:
    """An encoder's hook for what it does not know: numpy's numbers count as Python's."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"a {type(value).__name__} cannot be sent or saved; pass numbers, text, lists or dicts")


def _rows_of(row: Any) -> Any:
    return Annotated[list[row], msgspec.Meta(max_length=MAX_BATCH_ROWS)]


_Number = int | float | bool  # bools are for features that are present or absent
_Row = Annotated[list[_Number], msgspec.Meta(min_length=1, max_length=MAX_WIDTH)]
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
LABELS = Form(_rows_of(_Label), _pack_labels)
NUMBERS = Form(_rows_of(float), _pack_numbers)
VECTOR = Form(_Row | PackedArray, lambda x: _pack_array(as_vector(x, None)), _unpack_array)
MATRIX = Form(_rows_of(_Row) | PackedArray, lambda X: _pack_array(as_matrix(X, None)), _unpack_array)
METRIC = Form(str | SavedMetric | None, _pack_metric, _unpack_metric)
OPTIONS = Form(
    dict[str, _Scalar | SavedMetric],
    lambda options: {name: _pack_metric(value) for name, value in options.items()},
    lambda options: {name: _unpack_metric(value) for name, value in options.items()},
)
RECORD = Form(_Record, _pack_record)
RECORDS = Form(_rows_of(_Record), _pack_records)
IDS = Form(list[int], _pack_numbers, lambda ids: np.array(ids, np.int64))
# JSON would turn the keys of a dict into text, and 1 is not "1".
PAIRS = Form(list[tuple[Any, Any]], lambda mapping: list(mapping.items()), dict)
VERDICT = Form(PackedVerdicts, _pack_verdicts, _unpack_verdict)
VERDICTS = Form(PackedVerdicts, _pack_verdicts, _unpack_verdicts)
