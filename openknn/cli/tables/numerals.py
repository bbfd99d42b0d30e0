"""Numbers as people and spreadsheets write them: 1,234.5 and 1.234,5 and 1 234,5 and (4.7)."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import polars as pl

from openknn.inputs.cells import BLANKS

_NO_NUMBER = BLANKS | {"none", "-"}  # the last two could be categories
MISSING = _NO_NUMBER | {"inf", "-inf"}

_NUMERAL = re.compile(r"[-+(\u2212]?(\d[\d.,'\u2019\s]*|[.,]\d+)([eE][-+]?\d+)?[-)%]?")
_DATE = re.compile(r"\d+\.\d\d?\.\d+")
AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_LAST_MARK = re.compile(r"[-+]?(?:\d*|[\d\s]+|\d+(?:\.\d{3})+(?=,)|\d+(?:,\d{3})+(?=\.))([.,])\d+(?:[eE].*)?")
_SPELLINGS = [
    ("\u2212", "-"),
    (r"^\((.*)\)$", "-$1"),
    (r"^(\d.*)-$", "-$1"),
    (r"(\d)[\s'\u2019](\d{3})\b", "$1$2"),
    (r"(\d)[\s'\u2019](\d{3})\b", "$1$2"),  # matches cannot overlap, so one pass takes every other gap
    (r"\s*%$", "e-2"),
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
]


def is_numeral(text: str) -> bool:
    text = unicodedata.normalize("NFKC", text).strip()
    return bool(_NUMERAL.fullmatch(text)) and not _DATE.fullmatch(text)


def is_ambiguous(text: str) -> bool:
    """Whether this is a thousand times more in some countries than in others, as 1,234 is."""
    return bool(re.match(AMBIGUOUS, text))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells leave no doubt of."""
    numerals = (_LAST_MARK.fullmatch(cell) for cell in map(str.strip, cells) if not is_ambiguous(cell))
    marks = [numeral[1] for numeral in numerals if numeral]
    return max(".,", key=marks.count) if marks else None


def holds_written_vectors(cells: pl.Series) -> bool:
    """Whether the cells look like "[0.1, 0.2]", as a column of embeddings does in a CSV file."""
    return cells.dtype == pl.String and holds_vector(cells[0] or "")


def holds_vector(text: str) -> bool:
    return bool(re.match(r"\s*\[[-+\s]*[\d.]", text))


def as_floats(cells: pl.Series, decimal: str | None) -> np.ndarray:
    """The cells' values, with NaN for each that is no number or is ambiguous."""
    if cells.dtype in (pl.Categorical, pl.Enum):
        cells = cells.cast(pl.String)
    if cells.dtype == pl.String:
        return _parsed(cells, decimal).to_numpy()
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        return np.full(len(cells), np.nan)
    is_narrow = cells.dtype in (pl.Float16, pl.Float32, pl.Boolean, pl.Int8, pl.UInt8, pl.Int16, pl.UInt16)
    return cells.cast(pl.Float32 if is_narrow else pl.Float64).to_numpy()


def are_blank(cells: pl.Series) -> np.ndarray:
    """Mark the cells of a column of numbers that are empty, or say that they are."""
    if cells.dtype.is_nested():
        return np.zeros(len(cells), bool)
    texts = cells.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
    return texts.is_in(list(_NO_NUMBER)).to_numpy()


def _parsed(cells: pl.Series, decimal: str | None) -> pl.Series:
    if decimal == "." or not cells.str.contains(".", literal=True).any():
        plain = cells.str.replace(",", ".", literal=True) if decimal == "," else cells
        values = plain.cast(pl.Float64, strict=False)
        if values.null_count() == cells.null_count():
            return values
    text = pl.first().str.normalize("NFKC").str.strip_chars()
    for pattern, replacement in _SPELLINGS:
        text = text.str.replace_all(pattern, replacement)
    tidy = cells.to_frame().select(text).to_series()
    is_in_doubt = tidy.str.contains(AMBIGUOUS)
    if is_in_doubt.any():
        decimal = decimal_mark(tidy.drop_nulls().head(1_000)) or decimal
    for mark in ".,":
        is_grouped = tidy.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([.,&&[^{mark}]]\d*)?$")
        if mark == decimal:
            is_grouped &= ~is_in_doubt
        tidy = tidy.str.replace_all(mark, "", literal=True).zip_with(is_grouped.fill_null(False), tidy)
    values = tidy.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return values if decimal else values.set(is_in_doubt.fill_null(False), None)
