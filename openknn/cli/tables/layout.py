"""Find the table in the first lines of a delimited file: its separator, its header, and what lies above."""

import csv
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from openknn.cli.tables.numerals import MISSING, decimal_mark, holds_vector, is_numeral
from openknn.cli.tables.table import LABEL_NAMES, EmptyError
from openknn.cli.terminal import say
from openknn.errors import InputError
from openknn.inputs.columns import column_key

_SEPARATORS = "\t;|,"  # a tie goes to the earlier, since commas also stand in numbers and in prose
_ROWS, _CHARACTERS = 100, 100_000


class Layout(NamedTuple):
    separator: str
    header: list[str]  # with an empty name for each column that has none
    skip: int  # lines before the first row
    cells: int  # in a line, counting empty ones after the last column
    decimal: str | None


class _Row(NamedTuple):
    cells: list[str]
    start: int  # lines before it
    end: int

    @property
    def extent(self) -> int:
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)


def split(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    """A csv reader. Where spaces separate, any run of them does."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def lines_of(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(".*\n", text))


def is_remark(cells: list[str], width: int) -> bool:
    """Whether a row is a comment, or the fence around a table that was copied from Markdown."""
    return cells[0].startswith(("#", "```")) and len(cells) != width


def find_layout(
    text: str, name: str, expected: Sequence[str], has_header: bool | None, first_line: int
) -> Layout:
    """`expected` names mark a row as the header, whatever it looks like."""
    hint = re.match(r'"?sep=(.)"?\n', text)
    separator = hint[1] if hint else _separator(text)
    rows = _sample(text, separator)[bool(hint) :]
    width = _usual(row.extent for row in rows if not is_remark(row.cells, 0)) or _usual(
        r.extent for r in rows
    )
    rows = [row for row in rows if not is_remark(row.cells, width)]
    if not rows:
        raise EmptyError(f"{name} is empty")
    top = _row_naming(rows, expected, width) if has_header is not False else None
    if top is None:
        top = next((at for at, row in enumerate(rows) if _is_full(row, width)), 0)
        if has_header is None:
            place = f"{name}, line {rows[top].start + first_line}"
            is_by_position = len(expected) == 1 and is_numeral(expected[0])
            has_header = _is_header(rows[top], rows[top + 1 :], place, is_by_position)
        if not has_header:  # a short first row of numbers is a fault to report, not a title to pass over
            top = next((at for at, row in enumerate(rows[:top]) if is_numeral(row.cells[0])), top)
    else:
        has_header = True
    first, body = rows[top], rows[top + has_header :]
    width = max(first.extent, min(width, len(first.cells)) if has_header else width)
    header = [re.sub("^# ", "", cell) for cell in first.cells[:width]] if has_header else [""] * width
    decimal = decimal_mark(cell for row in body for cell in row.cells)
    if decimal == separator:  # such a file is rare, so a few cells like "1,2" must not turn 1.234 into 1234
        decimal = None
    return Layout(
        separator,
        header,
        first.end if has_header else first.start,
        max(width, _usual(len(row.cells) for row in body)),
        decimal or (None if separator == ";" or _has_commas(body) else "."),
    )


def _sample(text: str, separator: str) -> list[_Row]:
    reader, start, size = split(islice(lines_of(text), 100 * _ROWS), separator), 0, 0
    rows: list[_Row] = []
    for cells in reader:
        row, start = _Row([cell.strip() for cell in cells], start, reader.line_num), reader.line_num
        if any(row.cells):
            rows.append(row)
            size += len(cells) + sum(map(len, cells))
        if len(rows) >= _ROWS or (size > _CHARACTERS and len(rows) >= 12):
            break
    return rows


def _separator(text: str) -> str:
    def merit(separator: str) -> tuple[float, int]:
        if separator not in text[: 10 * _CHARACTERS]:
            return 0, 0
        widths = [len(row.cells) for row in _sample(text, separator) if not is_remark(row.cells, 0)]
        parted = [width for width in widths if width > 1]
        return len(parted) / max(len(widths), 1), parted.count(_usual(parted))

    (share, _), best = max(((merit(mark), mark) for mark in _SEPARATORS), key=lambda pair: pair[0])
    if share <= 0.5 and merit(" ")[0] > 0.5:
        cells = [cell for row in _sample(text, " ")[1:] for cell in row.cells]
        if 2 * sum(map(is_numeral, cells)) > len(cells):  # or else it is one column of prose
            return " "
    return best


def _usual(counts: Iterable[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _row_naming(rows: list[_Row], expected: Sequence[str], width: int) -> int | None:
    keys = list(map(column_key, expected))
    if all(map(is_numeral, keys)):  # these may be positions, or values that a row has by chance
        first = [column_key(cell) for cell in rows[0].cells if is_numeral(cell)]
        return 0 if len(keys) > 2 and first == keys else None
    for at, row in enumerate(rows):
        if set(keys) <= set(map(column_key, row.cells)) and 2 * row.extent > width:
            is_data = any(map(is_numeral, row.cells)) and any(_is_full(above, width) for above in rows[:at])
            return None if is_data else at
    return None


def _is_full(row: _Row, width: int) -> bool:
    """Whether a row spans the table, as titles and the names of groups of columns do not."""
    return row.extent >= max(width - 1, min(width, 3)) and sum(map(bool, row.cells)) >= width - 1


def _is_header(first: _Row, body: list[_Row], place: str, is_by_position: bool) -> bool:
    """A header has names, and a row of data has values. A row that has both is for the user to settle."""
    if not first.cells[0] and _counts_up(first.cells[1:]):  # pandas heads its index with nothing
        return True
    body = [row for row in body if row.cells != first.cells]
    names, values = [], []
    for at, cell in enumerate(first.cells):
        below = [row.cells[at] for row in body if at < row.extent and row.cells[at].lower() not in MISSING]
        if column_key(cell) in LABEL_NAMES and cell not in below and not is_by_position:
            return True
        if is_numeral(cell) or holds_vector(cell) or cell in below:
            values.append(cell)
        elif cell.lower() not in MISSING and below and all(map(is_numeral, below)):
            names.append(cell)
    # pandas heads the columns of a bare array so, and data may count up by chance.
    if _counts_up(values) and all(map(is_numeral, values)):
        has_fractions = any(is_numeral(cell) and not cell.isdecimal() for row in body for cell in row.cells)
        if len(values) > 2 and (names or (has_fractions and not is_by_position)):
            return True
        if has_fractions or len(values) > 3:
            raise InputError(
                f"{place} counts 0, 1 and on, as names or as values; pass --header or --no-header"
            )
    if names and values:
        raise InputError(
            f"{place} has {reprlib.repr(names[0])} above numbers, as a header would, but also the value "
            f"{reprlib.repr(values[0])}; correct the cell, or pass --header"
        )
    if is_by_position and not names and not values:
        say(f"Taking {place} for a header; --no-header makes it a row.")
    return not values


def _counts_up(cells: list[str]) -> bool:
    numerals = list(filter(is_numeral, cells))
    return len(numerals) > 1 and numerals == [str(count) for count in range(len(numerals))]


def _has_commas(body: list[_Row]) -> bool:
    return any("," in cell and is_numeral(cell) for row in body for cell in row.cells)
