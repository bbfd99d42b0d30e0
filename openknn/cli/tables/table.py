"""What every format is read into: a table that comes in blocks of rows."""

import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from openknn.checks import MAX_MAGNITUDE, MAX_WIDTH
from openknn.cli.tables import numerals
from openknn.cli.terminal import listed
from openknn.errors import InputError, LimitError
from openknn.inputs.columns import column_key, match

BLOCK_BYTES = 8 * 2**20
MAX_COLUMNS = 2 * MAX_WIDTH
LABEL_NAMES = "label", "class", "target"


class EmptyError(InputError):
    """The file holds no rows, nor even a header."""


class RowError(InputError):
    """One row cannot be read, though the others may be."""


class Table:
    """An open table. `blocks` can be called once.

    Attributes
    ----------
    name : str
        The file's, for messages.
    columns : list of str
        Distinct names. A column that has none is called by its position, counting from 1.
    unnamed : set of str
        The columns that have no name of their own.
    decimal : {".", ",", None}
        The decimal mark, if the user gave it or the first rows show it.
    is_typed : bool
        Whether the format tells the text "7" from the number 7.
    is_gallery : bool
        Whether the file lists examples under their labels.
    faults : dict or None
        If it is a dict, a line that cannot be parsed still gives a row, and its error is noted here.
    """

    unit = "line"  # what a message calls a row
    decimal: str | None = "."
    is_typed = True
    is_gallery = False
    faults: dict[int, InputError] | None = None

    def __init__(self, name: str, header: Sequence[str]) -> None:
        if len(header) > MAX_COLUMNS:
            raise LimitError(f"{name} has {len(header):,} columns, over the limit of {MAX_COLUMNS:,}")
        self.name, self._header = name, [title or str(at) for at, title in enumerate(header, 1)]
        columns: dict[str, None] = {}
        for position, title in enumerate(self._header, 1):
            # polars would take such a title for a pattern.
            title += " " * (title == "*" or title[0] + title[-1] == "^$")
            while title in columns:
                title = f"{title}_{position}"
            columns[title] = None
        self.columns = list(columns)
        self.unnamed = {column for column, title in zip(columns, header, strict=True) if not title}

    @property
    def has_header(self) -> bool:
        return len(self.unnamed) < len(self.columns)

    def find(self, name: str) -> str:
        """The column that a user means: by name in any letter case, or by position (-1 is the last)."""
        is_position = name.removeprefix("-").isdecimal() and 0 < abs(int(name[:9])) <= len(self.columns)
        if is_position and column_key(name) not in map(column_key, self._header):
            return self.columns[int(name) - (int(name) > 0)]
        return self.match([name])[0]

    def match(self, names: Sequence[str]) -> list[str]:
        """The columns that have these names."""
        keys = set(map(column_key, self._header))
        if missing := [name for name in names if column_key(name) not in keys]:
            found = (
                f"its columns are {listed(self.columns, 20)}"
                if self.has_header
                else "it has no header, so give a position"
            )
            raise InputError(f"{self.name} has no column {listed(missing)}; {found}")
        return [self.columns[position] for position in match(self._header, names)]

    def check_unique(self, columns: Sequence[str]) -> None:
        """Refuse columns whose name in the file is another column's too."""
        titles = dict(zip(self.columns, self._header, strict=True))
        match(self._header, [titles[column] for column in columns])

    def blocks(self, columns: Sequence[str] | None = None) -> Iterator["Block"]:
        """The rows, a few megabytes at a time, or as they come from a pipe. Empty rows are left out.

        The blocks have at least the given columns, which are all by default.
        """
        for frame, lines in self._frames(list(dict.fromkeys(columns or self.columns))):
            if len(frame):
                yield Block(self, frame, lines)

    def _note_fault(self, line: int, error: InputError) -> None:
        if self.faults is None:
            raise error
        self.faults[line] = error

    def _frames(self, columns: list[str]) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        raise NotImplementedError


@dataclass(frozen=True)
class Block:
    """Some rows of a table, and the line of each. Cells of a CSV file are text as written, or null."""

    table: Table
    frame: pl.DataFrame
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        return replace(self, frame=self.frame[rows], lines=self.lines[rows])

    def records(self) -> list[dict[str, Any]]:
        return self.frame.to_dicts()

    def fault(self, row: int, column: str, problem: str) -> InputError:
        """An error that says where a cell is."""
        table = self.table
        return RowError(f"{table.name}, {table.unit} {self.lines[row]}, column {column!r}: {problem}")

    def numbers(self, columns: Sequence[str], may_be_blank: bool = False) -> np.ndarray:
        """These columns as a float matrix. A column of vectors gives as many as its vectors have values.

        Any cell that is not a finite number is an error, but with `may_be_blank` a blank one is NaN.
        """
        parts = [self._floats(self.frame.get_column(column)) for column in columns]
        matrix = parts[0] if len(parts) == 1 else _side_by_side(parts)
        if (
            not -MAX_MAGNITUDE
            <= float(matrix.min(initial=0))
            <= float(matrix.max(initial=0))
            <= MAX_MAGNITUDE
        ):
            is_bad, ends = ~(np.abs(matrix) <= MAX_MAGNITUDE), np.cumsum([part.shape[1] for part in parts])
            for column, part, end in zip(columns, parts, ends, strict=True):
                if may_be_blank and part.shape[1] == 1 and is_bad[:, end - 1].any():
                    is_bad[:, end - 1] &= ~numerals.are_blank(self.frame[column])
            if is_bad.any():
                row, place = map(int, np.argwhere(is_bad)[0])
                column = columns[int(np.searchsorted(ends, place, "right"))]
                raise self.fault(row, column, _complaint(self.frame[row, column], matrix[row, place]))
        return matrix

    def _floats(self, cells: pl.Series) -> np.ndarray:
        """A matrix with a row for each cell, and NaN for what is no number."""
        if numerals.holds_written_vectors(cells):
            cells = cells.str.extract_all(r"[^\s,\[\]]+")
        if not isinstance(cells.dtype, pl.List | pl.Array):
            return numerals.as_floats(cells, self.table.decimal)[:, None]
        sizes = (cells.list if isinstance(cells.dtype, pl.List) else cells.arr).len().fill_null(0).to_numpy()
        if len(odd := np.flatnonzero((sizes != sizes[0]) | (sizes == 0))):
            found, wanted = sizes[odd[0]], sizes[0] or "some"
            raise self.fault(odd[0], cells.name, f"expected {wanted} values in the vector, got {found}")
        return numerals.as_floats(cells.explode(), ".").reshape(len(cells), -1)


def _side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    # Stacking them as rows and turning the result is kinder to the cache than writing column by column.
    return np.ascontiguousarray(np.concatenate([part.T for part in parts]).T)


def _complaint(cell: Any, value: float) -> str:
    if np.isfinite(value):
        return f"{value:.3g} is beyond the limit of {MAX_MAGNITUDE:g}; rescale the column, or leave it out"
    if isinstance(cell, pl.Series):
        return "the vector holds a value that is not a finite number; correct it, or drop the row"
    if cell is None or not str(cell).strip():
        return "the cell is empty; fill it in, or drop the row"
    if numerals.is_ambiguous(str(cell).strip()):
        return f"{cell!r} may have a decimal mark or a thousands mark; pass --decimal . or --decimal ,"
    return f"{reprlib.repr(cell)} is not a finite number; correct it, or drop the row"
