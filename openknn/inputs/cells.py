"""What the cells of a table hold: numbers, categories, free text or nothing."""

import datetime
import numbers
import re
import reprlib
import uuid
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from openknn.checks import as_matrix, as_vector
from openknn.errors import InputError
from openknn.inputs.columns import naming_columns

BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?"})
ID_NAME = re.compile(
    r"(?i)^(index|row|#|no\.?|unnamed: 0|__index_level_0__)$|(^|[\s_-])id$|(?-i:[a-z]I[dD])$"
)
MOST_CATEGORIES = 256  # in one column

_FEWEST_IDS, _FEWEST_UNIQUE = 16, 6  # so many values are no categories if they hardly recur, or never
_MOST_WORDS, _MOST_CHARACTERS = 4, 64  # of a usual category
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{2,4}|\d\d?:\d\d")
_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_, type(None)})


class Kind(Enum):
    NUMBERS, CATEGORIES, TEXT, EMPTY = range(4)


def is_blank(cell: Any) -> bool:
    """None, NaN, pandas' own kinds of these, or a text that stands for nothing."""
    if isinstance(cell, str):
        return cell.strip().lower() in BLANKS
    if isinstance(cell, float | np.floating):
        return bool(np.isnan(cell))
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def is_number(cell: Any) -> bool:
    return isinstance(cell, numbers.Number | np.bool_)


def as_category(cell: Any) -> str | None:
    """None for a blank cell.

    >>> as_category(" tcp "), as_category(80.0), as_category("N/A")
    ('tcp', '80', None)
    """
    if is_blank(cell):
        return None
    return str(cell).removesuffix(".0") if is_number(cell) else str(cell).strip()


def as_numbers(cells: np.ndarray) -> np.ndarray:
    """Blank cells become NaN. What is no number stays, so that a check can name it."""
    if not _PLAIN_NUMBERS.issuperset(map(type, cells.flat)):
        cells = np.frompyfunc(lambda cell: None if is_blank(cell) else cell, 1, 1)(cells)
        if not all(cell is None or is_number(cell) for cell in cells.flat):
            return cells
    try:
        return cells.astype(np.float64)
    except (OverflowError, TypeError):
        return cells


def checked_numbers(names: Sequence[Any], cells: np.ndarray) -> np.ndarray:
    """One row or several as floats, with NaN for a blank. Any other cell is refused by its column's name."""
    numbers = as_numbers(cells) if cells.dtype.kind == "O" else cells
    if numbers.dtype.kind in "biuf":
        is_gap = np.isnan(numbers)
    else:  # the check is going to refuse one of these
        is_gap = np.frompyfunc(is_blank, 1, 1)(numbers).astype(bool)
    numbers = np.where(is_gap, 0, numbers) if (has_gaps := is_gap.any()) else numbers
    with naming_columns(names):
        numbers = as_matrix(numbers, None) if cells.ndim == 2 else as_vector(numbers, None)
    return np.where(is_gap, np.nan, numbers) if has_gaps else numbers


def kind_of(name: str, cells: Sequence[Any]) -> Kind:
    """What a column holds, going by its first cells. TEXT is free text, ids and dates.

    >>> kind_of("colour", ["red", None, "green"]), kind_of("seen", ["2026-05-01"])
    (<Kind.CATEGORIES: 1>, <Kind.TEXT: 2>)
    """
    filled = [cell for cell in cells if not is_blank(cell)]
    if not filled:
        return Kind.EMPTY
    if isinstance(filled[0], datetime.date | datetime.time | np.datetime64 | uuid.UUID):
        return Kind.TEXT
    texts = [cell.strip() for cell in filled if isinstance(cell, str)]
    if 2 * len(texts) <= len(filled):
        return Kind.NUMBERS
    distinct = set(texts)
    is_prose = 2 * sum(map(_is_prose, distinct)) > len(distinct) and 2 * len(distinct) > len(texts)
    is_dates = all(map(_MOMENT.match, distinct))
    if ID_NAME.search(name) or name.lower() == "text" or is_prose or is_dates:
        return Kind.TEXT
    if 2 * len(numerals := list(filter(_NUMERAL.fullmatch, texts))) > len(filled):
        raise InputError(
            f"column {name!r} holds numbers as text, such as {reprlib.repr(numerals[0])}; "
            "convert them, or put a letter in front if they are categories"
        )
    never_recur = len(distinct) == len(texts) >= _FEWEST_UNIQUE
    return Kind.TEXT if never_recur or are_ids(len(distinct), len(texts)) else Kind.CATEGORIES


def are_ids(n_distinct: int, n_rows: int) -> bool:
    """Whether nearly each row has a value of its own."""
    return n_distinct >= _FEWEST_IDS and n_distinct > 0.8 * n_rows


def _is_prose(text: str) -> bool:
    return len(text) > _MOST_CHARACTERS or len(text.split()) > _MOST_WORDS
