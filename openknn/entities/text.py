"""Records as plain text: lower-case words without accents or punctuation, in numbered fields."""

import datetime
import html
import numbers
import re
import reprlib
import string
import unicodedata
import uuid
from collections.abc import Mapping
from typing import Any

from anyascii import anyascii

from openknn.errors import InputError, LimitError

MAX_FIELDS = 256  # a gram keeps its field's number in one byte
MAX_CHARACTERS = 100_000
FIELD_END = "\x1f"

# Marks that people put inside a word or leave out: O'Neil, VGN-CS180J/W, U.S.A.
_DROPPED = b"'`.-/"
_KEPT = (string.ascii_letters + string.digits + FIELD_END).encode() + bytes(range(128, 256))
_FOLDED = bytes(byte if byte in _KEPT else ord(" ") for byte in range(256)).lower()
_IDEOGRAPH = re.compile("[\u3400-\u9fff\U00020000-\U0003134f]")


def as_text(record: Any, fields: list[str]) -> tuple[bytes, list[str]]:
    r"""A record's text, and `fields` with any new ones after them. A string is one field, named "".

    Examples
    --------
    >>> as_text({"city": "Москва", "name": "Zoë O'Neil"}, ["name"])
    (b'zoe oneil\x1fmoskva', ['name', 'city'])
    """
    if isinstance(record, str):
        record = {"": record}
    elif not isinstance(record, dict | Mapping):
        raise InputError(f"a record is a string or a dict of fields, not {reprlib.repr(record)}")
    if list(record) == fields:
        values = list(record.values())
    else:
        fields = fields + [name for name in record if name not in fields]
        _check_fields(fields)
        values = [record.get(name) for name in fields]
    try:
        text = FIELD_END.join(values)
    except TypeError:
        values = [spell(name, value) for name, value in zip(fields, values, strict=True)]
        text = FIELD_END.join(values)
    if len(text) > MAX_CHARACTERS:
        raise LimitError(
            f"a record has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}; shorten it"
        )
    if not text.isascii() or "&" in text or text.count(FIELD_END) >= len(fields):
        text = FIELD_END.join(map(_romanize, values))
    return text.encode().translate(_FOLDED, _DROPPED), fields


def _check_fields(fields: list[Any]) -> None:
    if len(fields) > MAX_FIELDS:
        raise LimitError(f"the records have {len(fields):,} field names, over the limit of {MAX_FIELDS}")
    for name in fields:
        check_name(name, "field")


def check_name(name: Any, kind: str) -> None:
    """Refuse the name of a field or a source unless it is text that can be saved."""
    if not isinstance(name, str) or re.search("[\ud800-\udfff]", name):
        raise InputError(f"a {kind}'s name must be a string of valid Unicode, not {reprlib.repr(name)}")


def spell(name: str, value: Any) -> str:
    """The text of the value in the field `name`."""
    if isinstance(value, list | tuple):
        return " ".join(_spell_one(name, item) for item in value)
    return _spell_one(name, value)


def _spell_one(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas' own missing values
        return ""
    if isinstance(value, numbers.Number | datetime.date | uuid.UUID):
        # A column of whole numbers with gaps arrives as floats.
        return str(value).removesuffix(".0") if value == value else ""
    raise InputError(
        f"field {name!r} holds {reprlib.repr(value)}; give text, a number, a date or a flat list"
    )


def _romanize(value: str) -> str:
    value = unicodedata.normalize("NFKC", html.unescape(value))
    # Many ideographs sound alike, so each also stays, as a word of its own.
    return " ".join([anyascii(value).replace(FIELD_END, " "), *_IDEOGRAPH.findall(value)])
