"""Any result as plain JSON values."""

import dataclasses
import enum
import math
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from openknn.errors import InputError


def as_plain(result: Any) -> Any:
    """A result of any of openknn's calls, in the dicts, lists, text, numbers and None that JSON has.

    A record becomes a dict of its fields, and an array or a batch becomes a list. Infinity and NaN become
    None. A mapping with a key that is not text becomes a list of pairs, as JSON cannot tell 1 from "1".

    Examples
    --------
    >>> from openknn import Recognizer
    >>> model = Recognizer()
    >>> as_plain(model.enroll(7, [[0, 0], [0, 1]]))["ids"], as_plain(model.classes)
    ([0, 1], [[7, 2]])
    """
    if isinstance(result, np.ndarray | np.generic):
        return as_plain(result.tolist())
    if (fields := _fields_of(result)) is not None:
        return as_plain(fields)
    if isinstance(result, enum.Enum):
        return as_plain(result.value)
    if isinstance(result, float):
        return result if math.isfinite(result) else None
    if result is None or isinstance(result, str | int):
        return result
    if isinstance(result, Mapping):
        if all(isinstance(key, str) for key in result):
            return {str(key): as_plain(value) for key, value in result.items()}
        return as_plain(result.items())
    if isinstance(result, Iterable) or hasattr(result, "__getitem__"):
        return list(map(as_plain, result))
    raise InputError(f"a {type(result).__name__} is no result, and has no form in JSON; leave it out")


def _fields_of(record: Any) -> dict[str, Any] | None:
    if hasattr(record, "as_dict"):
        return record.as_dict()
    if hasattr(record, "_asdict"):
        return record._asdict()
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, msgspec.Struct):
        config = record.__struct_config__
        return ({config.tag_field: config.tag} if config.tag_field else {}) | msgspec.structs.asdict(record)
    return None
