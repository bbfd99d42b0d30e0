"""Tables as records for `openknn resolve`."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from openknn.cli.features import named_by, usual_ids
from openknn.cli.tables import Table, read_table
from openknn.cli.tables.numerals import MISSING
from openknn.cli.terminal import progress
from openknn.entities import EntityResolver
from openknn.errors import InputError
from openknn.inputs.columns import column_key


class Records:
    """The rows of some files as one table, and the choice of the columns to compare.

    Attributes
    ----------
    compared, row_ids : list of str
        The columns to compare, and those left out because they are ids that only tell rows apart.
    """

    def __init__(
        self,
        files: Sequence[Path],
        source: str | None,
        features: Sequence[str],
        ignore: Sequence[str],
        reading: dict[str, Any],
    ) -> None:
        self.has_header = len(files) > 1
        self._names: dict[str, str] = {}  # by key, each column as the first file spells it
        self._places: list[tuple[str, Any]] = []  # for each block, what its rows are called and their lines
        self._ids: set[str] = set()
        self._named: dict[str, list[str]] = {pattern: [] for pattern in (*features, *ignore)}
        frames = [self._read(file, reading, len(files) == 1) for file in files]
        for pattern, matches in self._named.items():
            if not matches:
                option = "--ignore" if pattern in ignore else "--features"
                raise InputError(f"no file has all the columns {pattern!r}; give one {option} for each")
        columns = list(self._names.values())
        if len(files) > 1:
            name = _free("file", columns)
            frames = [
                frame.with_columns(pl.lit(str(file)).alias(name))
                for frame, file in zip(frames, files, strict=True)
            ]
        self._frame = pl.concat(frames, how="diagonal_relaxed")
        self._source = source and Table("the table", self._frame.columns).find(source)
        chosen, ignored = ({*chain(*map(self._named.__getitem__, each))} for each in (features, ignore))
        left_out = {self._source, *ignored}
        columns = [
            column for column in columns if column not in left_out and (column in chosen or not chosen)
        ]
        ids = self._ids - chosen
        self.row_ids = [column for column in columns if column in ids and _only_numbers_rows(column, frames)]
        self.compared = [column for column in columns if column not in self.row_ids]
        if not self.compared:
            raise InputError("no column is left to compare; ignore fewer, or add some that are not ids")

    def resolved(self, resolver: EntityResolver) -> pl.DataFrame:
        """The table with a column of entities, numbered from 1 in the order of their first rows."""
        rows = self._frame.select(map(_without_gaps, self._frame.select(self.compared))).iter_rows(named=True)
        with progress("Resolving", len(self._frame)) as bar:
            for row, source, (place, line) in zip(rows, self._sources(), self._lines(), strict=True):
                try:
                    resolver.add(row, source)
                except InputError as error:
                    raise type(error)(f"{place} {line}: {error}") from None
                bar.update()
        numbers: dict[int, int] = {}
        entities = [
            numbers.setdefault(resolver.entity(row), len(numbers) + 1) for row in range(len(resolver))
        ]
        return self._frame.with_columns(pl.Series(_free("entity", self._frame.columns), entities, pl.Int64))

    def _read(self, file: Path, reading: dict[str, Any], is_alone: bool) -> pl.DataFrame:
        with read_table(file, **reading) as table:
            blocks = list(table.blocks())
        self.has_header |= table.has_header
        self._places += [(f"{table.name}, {table.unit}", block.lines) for block in blocks]
        frames = [pl.DataFrame(schema=table.columns), *(block.frame for block in blocks)]
        frame = pl.concat(frames, how="diagonal_relaxed")
        names: dict[str, str] = {}
        for column in frame.columns:
            name = self._names.setdefault(column_key(column), column)
            # Two columns of one file stay apart, however alike their names are.
            names[column] = self._names.setdefault(f" {column}", column) if name in names.values() else name
        self._ids.update(names[column] for column in usual_ids(table))
        for pattern, matches in self._named.items():
            with nullcontext() if is_alone else suppress(InputError):  # another file may have it
                matches.extend(names[column] for column in named_by([pattern], table))
        return frame.rename(names)

    def _sources(self) -> list[str | None]:
        if not self._source:
            return [None] * len(self._frame)
        cells = _without_gaps(self._frame.get_column(self._source))
        return [None if cell is None else str(cell).strip().casefold() for cell in cells]

    def _lines(self) -> Iterator[tuple[str, int]]:
        return ((place, line) for place, lines in self._places for line in lines)


def _only_numbers_rows(column: str, frames: list[pl.DataFrame]) -> bool:
    """An id that repeats, as a tax id does, is evidence, unless that is only each file counting its rows."""
    cells = [
        frame.get_column(column).drop_nulls().cast(pl.String) for frame in frames if column in frame.columns
    ]
    return pl.concat(cells).is_unique().all() or all(map(_counts_up, cells))


def _counts_up(cells: pl.Series) -> bool:
    steps = cells.cast(pl.Int64, strict=False).sort().diff()
    return 2 * (steps == 1).sum() >= len(cells) - 1 and cells.is_unique().all()


def _without_gaps(cells: pl.Series) -> pl.Series:
    """Null for the words that stand for a missing value."""
    if cells.dtype != pl.String:
        return cells
    return cells.set(cells.str.strip_chars().str.to_lowercase().is_in(["", *MISSING]).fill_null(False), None)


def _free(name: str, taken: Sequence[str]) -> str:
    while column_key(name) in map(column_key, taken):
        name = f"new_{name}"
    return name
