"""Which columns of a table are the features."""

import fnmatch
import re
from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from openknn.cli.tables import Block, Table, numerals
from openknn.cli.tables.binary import Arrays
from openknn.cli.tables.galleries import is_vector
from openknn.cli.terminal import listed
from openknn.errors import InputError
from openknn.inputs.cells import ID_NAME, Kind, kind_of

_DATE_NAME = re.compile(r"(?i)(^|[\s_-])(date|datetime|timestamp)$")  # a spreadsheet may save one as a number
# A number with a unit is a feature to correct, not text to pass over.
_MEASURE = re.compile(r"[-+]?[$€£¥]?\s?\d[\d,]*(\.\d+)?\s?([^\W\d]{1,5}|[$€£¥°].?)?")
PLACE = re.compile(r"\[\d+\]$")  # of a value in a column of vectors
_SAMPLED_CELLS = 20_000
_WORDS = pl.String, pl.Categorical, pl.Enum


def named_by(patterns: Sequence[str], table: Table) -> list[str]:
    """The columns that a user means by names, positions or wildcards, given singly or between commas."""
    columns = []
    for given in patterns:
        for name in [given] if given in table.columns else filter(None, given.split(",")):
            fits = re.compile(fnmatch.translate(name), re.IGNORECASE).match
            columns += ("*" in name and list(filter(fits, table.columns))) or [table.find(name)]
    return list(dict.fromkeys(columns))


def usual_ids(table: Table) -> list[str]:
    """The columns that look like identifiers, such as the index that pandas and R write without a name."""
    has_index = table.has_header and table.columns[0] in table.unnamed
    return [name for at, name in enumerate(table.columns) if ID_NAME.search(name) or (has_index and not at)]


def of_model(names: Sequence[str], table: Table) -> list[str]:
    """The columns that hold a model's features. "x[0]" and "x[1]" may be one column of vectors."""
    present = set(table.columns)
    whole = (name if name in present else PLACE.sub("", name) for name in names)
    return table.match(list(dict.fromkeys(whole)))


def candidates(table: Table, label: str | None, spare: Sequence[str]) -> list[str]:
    """The columns that may be features. An archive may hold several sets: take that of the labels."""
    columns = [name for name in table.columns if name not in spare and name != label]
    if isinstance(table, Arrays):
        columns = [name for name in columns if not label or table.shapes[name][0] == table.shapes[label][0]]
        matrices = [name for name in columns if len(table.shapes[name]) > 1]
        if len(matrices) > 1:
            raise InputError(f"{table.name} holds the matrices {listed(matrices)}; choose with --features")
        columns = matrices or columns
    if not columns:
        raise InputError(
            f"{table.name} has no column left to use as a feature; its columns are {listed(table.columns)}"
        )
    return columns


def usual(block: Block, columns: Sequence[str], tags: Sequence[str], with_categories: bool) -> list[str]:
    """The columns of vectors, or if there are none, of numbers and categories other than `tags`."""
    sample = _sample(block, columns)
    chosen = [name for name in columns if holds_vectors(sample[name])]
    tags = [*tags, "text"] if block.table.is_gallery else tags
    measures = [name for name in columns if name not in tags and not _DATE_NAME.search(name)]
    chosen = chosen or [
        name
        for name in measures
        if holds_numbers(sample[name]) or (with_categories and _holds_categories(block.frame[name]))
    ]
    if not chosen:
        raise InputError(
            f"{block.table.name} has no numbers in {listed(columns)}; "
            "for text, make the model with --set encoder=NAME and choose the column with --features"
        )
    return chosen


def worded(block: Block, columns: Sequence[str]) -> list[str]:
    """Those of these columns that hold neither numbers nor vectors."""
    sample = _sample(block, columns)
    return [
        name
        for name in columns
        if sample[name].dtype in _WORDS
        and not (holds_vectors(sample[name]) or holds_numbers(sample[name]))
        and not (numerals.are_blank(sample[name]).all() and not _holds_categories(block.frame[name]))
    ]


def _sample(block: Block, columns: Sequence[str]) -> pl.DataFrame:
    return block.frame.gather_every(max(len(block) // max(_SAMPLED_CELLS // len(columns), 12), 1))


def _holds_categories(cells: pl.Series) -> bool:
    if cells.dtype not in _WORDS or holds_numbers(cells := cells.drop_nulls()):
        return False
    cells = cells.gather_every(1 + len(cells) // _SAMPLED_CELLS)
    if cells.is_unique().all():  # in a few rows, these are more likely the names of files or people
        return False
    with suppress(InputError):  # a type that marks numerals as categories
        return kind_of(cells.name, cells.to_list()) == Kind.CATEGORIES
    return False


def holds_vectors(cells: pl.Series) -> bool:
    if isinstance(cells.dtype, pl.List | pl.Array):
        if cells.dtype.inner == pl.String:
            return is_vector(cells[:1].to_list()[0])
        return cells.dtype.inner.is_numeric() or cells.dtype.inner == pl.Boolean
    return numerals.holds_written_vectors(cells)


def holds_numbers(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric() or cells.dtype == pl.Boolean
    if not cells.cast(pl.Float64, strict=False).null_count():
        return True
    filled = [
        cell for cell in (cell.strip().lower() for cell in cells.drop_nulls()) if cell not in numerals.MISSING
    ]
    count = sum(
        numerals.is_numeral(cell) or cell in ("true", "false") or bool(_MEASURE.fullmatch(cell))
        for cell in filled
    )
    return 0 < len(filled) <= 2 * count
