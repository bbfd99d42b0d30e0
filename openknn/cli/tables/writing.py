"""Write rows: aligned on a terminal, and as CSV, TSV or JSON Lines anywhere else."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec
import polars as pl

from openknn.archive import FilePath, replacing
from openknn.cli.terminal import aligned, inert, listed
from openknn.errors import InputError

_BY_SUFFIX = {".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_UNWRITTEN = {".parquet", ".npy", ".npz", ".xlsx", ".xls", ".gz"}
_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_HARMLESS = r"^\s*[-+]([\d.,]+([eE][-+]?\d+)?)?\s*$"


class Writer:
    """Takes blocks of rows that have the same columns, and passes each on at once."""

    def __init__(self, file: IO[bytes], format: str, header: bool) -> None:
        self._file, self.format, self._header = file, format, header
        self._columns: list[str] = []
        self._widths: dict[int, int] = {}
        self._frames: list[pl.DataFrame] = []  # Parquet is written in one go

    def write(self, rows: pl.DataFrame | Mapping[str, Any]) -> None:
        """Write a frame, or a dict of columns. If the first has no rows, it still gives the header."""
        frame = rows if isinstance(rows, pl.DataFrame) else pl.DataFrame(dict(rows), strict=False)
        if self.format == "parquet":
            self._frames.append(frame)
            return
        if self.format == "jsonl":
            text = frame.write_ndjson()
        else:
            has_header = self._header and not self._columns
            self._columns = self._columns or frame.columns
            if late := [column for column in frame.columns if column not in self._columns]:
                raise InputError(
                    f"the key {listed(late)} comes after the header was written; use --format jsonl"
                )
            cells = [_flat(frame.get_column(column)) for column in self._columns]
            text = (self._aligned if self.format == "table" else self._delimited)(cells, has_header)
        self._put(text)

    def write_objects(self, rows: list[dict[str, Any]]) -> None:
        """JSON Lines whose values differ in type from row to row, as no frame's can."""
        self._put(msgspec.json.Encoder().encode_lines(rows).decode())

    def finish(self) -> None:
        if self._frames:
            pl.concat(self._frames, rechunk=False).write_parquet(self._file)

    def _put(self, text: str) -> None:
        if self._file.isatty():
            text = "\n".join("\t".join(map(inert, line.split("\t"))) for line in text.split("\n"))
        self._file.write(text.encode())
        self._file.flush()

    def _delimited(self, cells: list[pl.Series], has_header: bool) -> str:
        frames = [pl.DataFrame([[name] for name in self._columns])] if has_header else []
        frames.append(pl.DataFrame(cells))
        separator = "\t" if self.format == "tsv" else ","
        return "".join(
            pl.DataFrame(list(map(_defused, frame))).write_csv(include_header=False, separator=separator)
            for frame in frames
        )

    def _aligned(self, cells: list[pl.Series], has_header: bool) -> str:
        columns = [[inert(column.name)] * has_header + list(map(_shown, column)) for column in cells]
        lines = aligned(columns, [column.dtype.is_numeric() for column in cells], self._widths)
        return "".join(line + "\n" for line in lines)


@contextmanager
def write_table(path: FilePath | None, format: str | None = None, *, header: bool = True) -> Iterator[Writer]:
    """A writer to standard output, or to a file that appears only once it is whole.

    `format` is "table", "csv", "tsv", "jsonl" or, for a file, "parquet". By default it follows the suffix.
    """
    if path is None or str(path) == "-":
        yield Writer(sys.stdout.buffer, format or ("table" if sys.stdout.isatty() else "csv"), header)
        return
    path = Path(path)
    if not format and path.suffix.lower() in _UNWRITTEN:
        raise InputError(f"cannot write {path.suffix} files; end the name in .csv, .tsv or .jsonl")
    is_device = path.exists() and not path.is_file()  # a pipe or /dev/null must not be replaced
    with path.open("wb") if is_device else replacing(path) as file:
        yield (writer := Writer(file, format or _BY_SUFFIX.get(path.suffix.lower(), "csv"), header))
        writer.finish()


def _flat(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
        texts = [None if cell is None else msgspec.json.encode(cell).decode() for cell in cells.to_list()]
        return pl.Series(cells.name, texts, pl.String)
    return cells.cast(pl.String) if cells.dtype in (pl.Categorical, pl.Enum) else cells


def _defused(cells: pl.Series) -> pl.Series:
    """A spreadsheet would run text that starts like a formula. An apostrophe in front keeps it text."""
    if cells.dtype != pl.String or not (is_formula := cells.str.contains(_FORMULA)).any():
        return cells
    is_formula &= ~cells.str.contains(_HARMLESS)
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells).alias(cells.name)


def _shown(cell: Any) -> str:
    return "" if cell is None else inert(f"{cell:.3f}" if isinstance(cell, float) else str(cell))
