"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import polars as pl

from openknn.cli.tables.layout import find_layout, is_remark, lines_of, split
from openknn.cli.tables.numerals import is_numeral
from openknn.cli.tables.table import Table
from openknn.cli.tables.text import MAX_LINE
from openknn.cli.terminal import say
from openknn.errors import InputError

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum):?")


class Delimited(Table):
    """polars reads each piece whose lines are its rows. The slower csv module reads the others."""

    is_typed = False

    def __init__(
        self,
        name: str,
        head: str,
        rest: Iterator[str],
        expected: Sequence[str],
        has_header: bool | None,
        first_line: int = 1,
    ) -> None:
        csv.field_size_limit(MAX_LINE)
        self._layout = find_layout(head, name, expected, has_header, first_line)
        self._first_line = first_line
        super().__init__(name, self._layout.header)
        self.decimal = self._layout.decimal
        self._pieces = chain([head[sum(map(len, islice(lines_of(head), self._layout.skip))) :]], rest)
        edge = re.escape(self._layout.separator) + "\n"
        quoted = rf'(?<![^{edge}])(?:"[^"\n]*+")++(?![^{edge}])'
        self._is_well_quoted = re.compile(rf'(?:[^"]*+{quoted})*+[^"]*+').fullmatch

    def _frames(self, columns: list[str]) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        before = self._layout.skip + self._first_line - 1
        for text in filter(None, self._pieces):
            if (frame := self._regular(text)) is not None:
                lines, count = np.arange(1, len(frame) + 1), len(frame)
            else:
                frame, lines, count = self._irregular(text, before)
            yield self._tidied(frame, before + lines)
            before += count

    def _regular(self, text: str) -> pl.DataFrame | None:
        separator, width = self._layout.separator, len(self.columns)
        if ('"' in text and not self._is_well_quoted(text)) or not separator.isascii():
            return None
        marks = ["#", "```", " "] if separator == " " else ["#", "```"]
        if any(mark[0] in text and (text.startswith(mark) or "\n" + mark in text) for mark in marks):
            return None
        if separator == " " and "  " in text:
            return None
        header = separator.join(f"c{at}" for at in range(self._layout.cells))
        try:
            frame = pl.read_csv(f"{header}\n{text}".encode(), separator=separator, infer_schema=False)
        except pl.exceptions.PolarsError:
            return None
        cells = frame.get_columns()
        if any(column.null_count() < len(frame) for column in cells[width:]):
            return None
        if separator != " " and " " in text and separator + " " in text:  # as the csv module does
            cells = [column.str.strip_chars_start(" ").replace("", None) for column in cells]
        return pl.DataFrame(dict(zip(self.columns, cells[:width], strict=True)))

    def _irregular(self, text: str, before: int) -> tuple[pl.DataFrame, np.ndarray, int]:
        """The rows, the line of each, and the count of lines read. A cell may reach into later pieces."""
        count, width = text.count("\n"), len(self.columns)

        def source() -> Iterator[str]:
            nonlocal count
            yield from lines_of(text)
            for piece in self._pieces:
                count += piece.count("\n")
                yield from lines_of(piece)
            raise csv.Error

        reader, rows, lines = split(source(), self._layout.separator), [], []
        while (line := reader.line_num + 1) <= count:
            try:
                cells = next(reader)
            except csv.Error:
                raise InputError(f"{self.name}, line {before + line}: a quote is never closed") from None
            if not cells or is_remark(cells, self._layout.cells):
                continue
            if any(map(str.strip, cells[width:])):
                error = InputError(
                    f"{self.name}, line {before + line} has {len(cells)} cells for {width} columns; "
                    f"name every column, and put quotes around any text that holds {self._layout.separator!r}"
                )
                self._note_fault(before + line, error)
            rows.append(cells[:width] + [""] * (width - len(cells)))
            lines.append(line)
        frame = pl.DataFrame(rows, dict.fromkeys(self.columns, pl.String), orient="row")
        return frame.select(pl.all().replace("", None)), np.array(lines, int), count

    def _tidied(self, frame: pl.DataFrame, lines: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
        """Without empty rows, the header again (as in files joined by `cat`), and a closing row of totals."""
        first = frame.to_series().str.strip_chars().fill_null("")
        doubtful = first.is_in(["", self._layout.header[0]]).arg_true()
        if len(doubtful):
            cells = [column.str.strip_chars().fill_null("") for column in frame[doubtful]]
            is_spare = np.all([(column == "").to_numpy() for column in cells], axis=0)
            if len(cells) > 1:
                titled = zip(cells, self._layout.header, strict=True)
                is_spare |= np.all([(column == title).to_numpy() for column, title in titled], axis=0)
            kept = np.delete(np.arange(len(frame)), doubtful.to_numpy()[is_spare])
            frame, lines = (frame, lines) if len(kept) == len(frame) else (frame[kept], lines[kept])
        if _ends_in_totals(frame):
            say(f"Left out {self.unit} {lines[-1]} of {self.name}, a row of totals.")
            return frame[:-1], lines[:-1]
        return frame, lines


def _ends_in_totals(frame: pl.DataFrame) -> bool:
    if len(frame) < 3:
        return False
    filled = [(at, cell) for at, cell in enumerate(frame.row(-1)) if cell and cell.strip()]
    (at, word), others = filled[0], filled[1:]
    is_alone = _TOTAL.fullmatch(word.strip()) and (frame.to_series(at) == word).sum() == 1
    return bool(is_alone and others) and all(is_numeral(cell) for _, cell in others)
