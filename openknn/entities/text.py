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

import numpy as np
from anyascii import anyascii

from openknn.errors import InputError, LimitError
from openknn.records import is_several

MAX_FIELDS = 256  # a gram keeps its field's number in one byte
MAX_CHARACTERS = 100_000
FIELD_END = "\x1f"
ITEM_END = "\x1e"  # between the items of a list; it is compared as a space
PIECES = "\x1d"  # between a value's words and the pieces of those in a script without spaces

# Marks that people put inside a word or leave out: O'Neil, VGN-CS180J/W, U.S.A.
_DROPPED = b"'`-/"
# Points and commas are not compared, but they show which fields hold measurements.
_KEPT = (string.ascii_letters + string.digits + ".,;|" + FIELD_END + PIECES).encode() + bytes(range(128, 256))
_FOLDED = bytes(byte if byte in _KEPT else ord(" ") for byte in range(256)).lower()
_FOLDED = _FOLDED.replace(b";", ITEM_END.encode()).replace(b"|", ITEM_END.encode())
_BETWEEN_QUOTES = re.compile(r"""(?<=["']), ?(?=["'])""")  # in a list that JSON or Python has written out
_VOWEL_POINTS = re.compile("[\u05b0-\u05bd\u064b-\u0652\u0670]")  # of Hebrew and Arabic, seldom written
_IDEOGRAPH = re.compile("[\u3400-\u9fff\U00020000-\U0003134f]")
_SYLLABLE = "[\u3041-\u3096\u30a1-\u30fa\u30fc\uac00-\ud7a3]"  # kana and Hangul
_UNSPACED_LETTER = "[\u0e01-\u0edf\u1000-\u109f\u1780-\u17d3]"  # Thai, Lao, Burmese and Khmer
_PIECE = re.compile(f"(?=({_SYLLABLE}{{2}}|{_UNSPACED_LETTER}{{3}}))")

_ID_NAME = re.compile(
    r"(?i)^(index|idx|key|pk|row|line|seq|n|#|no\.?|unnamed: 0|__index_level_0__)$"
    r"|^(row|record|rec|line)[\s_-]?(id|no|num|number)$|^(created|updated|modified)"
    r"|(^|[\s_-])(id|uuid|guid|timestamp)$|ed[\s_-]?at$|(?-i:[a-z]I[dD])$"
)
_ID_VALUE = re.compile(
    r"(?=.*\d)([^\s@]{20,}|[\da-f]{16,})"  # a UUID, digest, token or link
    r"|1\d{9}(\d{3})*(\.\d+)?"  # seconds since 1970, or thousandths of them
    r"|\d[\d./-]{5,9}(T|,? )\d?\d:\d\d.{0,20}"  # a date and a time
)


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
        # A field begins with its first value, which says whether it holds ids.
        if unknown := record.keys() - fields:
            fields = fields + [
                name for name in record if name in unknown and spell(name, record[name]).strip()
            ]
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
    if (
        not text.isascii()
        or "&" in text
        or "[" in text
        or PIECES in text
        or text.count(FIELD_END) >= len(fields)
    ):
        text = FIELD_END.join(map(_romanize, values))
    return text.encode().translate(_FOLDED, _DROPPED), fields


def split(text: bytes) -> list[bytes]:
    """The value of each field in a record's text."""
    return text.split(FIELD_END.encode())


def as_field_names(names: Any) -> list[str]:
    """The distinct names of the fields that a user has chosen."""
    if not is_several(names) or not (chosen := list(names)):
        raise InputError(f"fields must be a list of one or more names, not {reprlib.repr(names)}")
    _check_fields(chosen)
    return sorted(set(map(str, chosen)))


def only(names: list[str], record: Any) -> dict[str, Any]:
    """A record without the fields that were not chosen."""
    chosen = {name: record[name] for name in names if name in record} if isinstance(record, Mapping) else {}
    if not chosen:
        raise InputError(
            f"the record {reprlib.repr(record)} has none of the fields {reprlib.repr(names)};"
            " give a dict with at least one of them, if only as None"
        )
    return chosen


def looks_like_id(name: str, record: Any) -> bool:
    """Whether a field's name or value suggests that it tells rows apart, as a row id or a time stamp does.

    Examples
    --------
    >>> record = {"row_id": 7, "seen": "2024-05-01 12:00:11", "born": "1815-12-10"}
    >>> [name for name in record if looks_like_id(name, record)]
    ['row_id', 'seen']
    """
    if isinstance(record, str):
        return False
    value = spell(name, record[name]).strip()
    return bool(_ID_VALUE.fullmatch(value) or (_ID_NAME.search(name) and re.search(r"\d|^\S+$", value)))


def _check_fields(fields: list[Any]) -> None:
    if len(fields) > MAX_FIELDS:
        raise LimitError(f"the records have {len(fields):,} field names, over the limit of {MAX_FIELDS}")
    for name in fields:
        check_name(name, "field")


def check_batch(records: Any) -> None:
    """Refuse anything but a collection of records."""
    if isinstance(records, str | Mapping):
        raise InputError("expected a list of records, got one record; pass it to add")
    if hasattr(records, "columns"):  # a frame would yield the names of its columns
        raise InputError('expected a list of records, got a frame; pass its rows, as to_dict("records")')
    if not is_several(records):
        raise InputError(f"expected a list of records, got {reprlib.repr(records)}")


def check_name(name: Any, kind: str) -> None:
    """Refuse the name of a field or a source unless it is text that can be saved."""
    if not isinstance(name, str) or re.search("[\ud800-\udfff]", name):
        raise InputError(f"a {kind}'s name must be a string of valid Unicode, not {reprlib.repr(name)}")


def spell(name: str, value: Any) -> str:
    """The text of the value in the field `name`."""
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return "; ".join(filter(None, (_spell_one(name, item) for item in value)))
    return _spell_one(name, value)


def _spell_one(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas' own missing values
        return ""
    if isinstance(
        value, numbers.Number | np.bool_ | np.datetime64 | datetime.date | datetime.time | uuid.UUID
    ):
        # A column of whole numbers with gaps arrives as floats.
        return str(value).removesuffix(".0") if value == value else ""
    raise InputError(
        f"field {name!r} holds {reprlib.repr(value)}; give text, a number, a date or a flat list"
    )


def _romanize(value: str) -> str:
    value = _VOWEL_POINTS.sub("", unicodedata.normalize("NFKC", html.unescape(value)))
    if value.startswith("["):
        value = _BETWEEN_QUOTES.sub(";", value)
    # No space shows where words end among ideographs, so each is one. Many sound alike, so they also stay.
    sounds = anyascii(_IDEOGRAPH.sub(r" \g<0> ", value))
    words = " ".join([sounds.replace(FIELD_END, " ").replace(PIECES, " "), *_IDEOGRAPH.findall(value)])
    # In other scripts without spaces, overlapping pieces stand in for words, wherever these begin.
    pieces = _PIECE.findall(value)
    return words + PIECES + anyascii(" ".join(pieces)) if pieces else words
