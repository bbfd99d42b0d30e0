"""The ref, session and meta of each row, as the user's options and the row's source give them."""

import math
import re
import reprlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from openknn.cli.features import named_by
from openknn.cli.labelling import as_written, tidy
from openknn.cli.sources import Source
from openknn.cli.tables import Block, Table
from openknn.cli.tables.exports import Export
from openknn.errors import InputError
from openknn.inputs.columns import column_key
from openknn.inputs.digests import digest

_FRACTION = re.compile(r"-?(0|[1-9]\d*)\.\d+([eE][-+]?\d+)?")


class Marks:
    """Reads them table by table, as the keywords of `learn_many`.

    A row in a folder always has a ref. With `needs_refs` every row has: the cell of a column called ref or
    id, or else a digest of its content behind `needs_refs`, which stays as other rows come and go.
    """

    def __init__(
        self,
        ids: Sequence[str],
        session: str | None,
        in_session: str | None,
        meta: Sequence[str],
        needs_refs: str | None,
    ) -> None:
        if session and in_session:
            raise InputError("--session names a column, and --in-session one session for all rows; give one")
        self._ids, self._session, self._in_session, self._meta = ids, session, in_session, meta
        self._needs_refs, self.names_columns = needs_refs, bool(ids or session or meta)
        self._copies: Counter[str] = Counter()
        self._seen: set[str] = set()

    def begin(self, table: Table, source: Source) -> list[str]:
        """Turn to a table, and return the columns that this takes from it."""
        self._source, self._is_first = source, True
        self._ref_columns = named_by(self._ids, table)
        if self._needs_refs is not None and not self._ids and not isinstance(table, Export):
            usual = ["ref"] if table.is_gallery else ["ref", "id"]  # a gallery's id may be that of a class
            self._ref_columns = [name for key in usual for name in table.columns if column_key(name) == key][
                :1
            ]
        self._session_columns = [table.find(self._session)] if self._session else []
        self._meta_columns = named_by(self._meta, table)
        return [*self._ref_columns, *self._session_columns, *self._meta_columns]

    def of(self, block: Block, values: np.ndarray) -> dict[str, list[Any]]:
        marks = block.table.records(block) if isinstance(block.table, Export) else {}
        if self._ref_columns:
            marks["refs"] = self._written_refs(block)
        if self._needs_refs is not None or (self._source.name and "refs" not in marks):
            marks["refs"] = self._filled(marks.get("refs") or [None] * len(block), values)
        for column in self._session_columns:
            marks["sessions"] = [as_written(cell) if cell else None for cell in texts_of(block.frame[column])]
        if self._in_session:
            marks["sessions"] = [as_written(tidy(self._in_session))] * len(block)
        if self._meta_columns:
            columns = [_plain(block.frame[name], block.table.is_typed) for name in self._meta_columns]
            marks["metas"] = [
                dict(zip(self._meta_columns, row, strict=True)) for row in zip(*columns, strict=True)
            ]
        self._is_first = False
        return marks

    def check_distinct(self, block: Block, refs: Sequence[str | None]) -> None:
        """A second row with the same ref would take the place of the first."""
        for row, ref in enumerate(refs):
            if ref in self._seen:
                raise InputError(
                    f"{block.table.name}, {block.table.unit} {block.lines[row]}: an earlier row has the ref "
                    f"{reprlib.repr(ref)} too; give --id columns that tell rows apart, and others to --meta"
                )
            if ref is not None:
                self._seen.add(ref)

    def _written_refs(self, block: Block) -> list[str | None]:
        rows = zip(*(texts_of(block.frame[name]) for name in self._ref_columns), strict=True)
        within = f"{self._source.name}#" if self._source.name and not self._ids else ""
        return [within + "/".join(cells) if any(cells) else None for cells in rows]

    def _filled(self, refs: list[str | None], values: np.ndarray) -> list[str | None]:
        name = self._source.name
        if name and refs == [None] and self._is_first and values.ndim == 2:  # the file is this one vector
            return [name]
        prefix = f"{name or self._needs_refs}#" if name or self._needs_refs else ""
        return [
            ref or self._numbered(prefix + digest(repr(value.tolist()) if _has_words(value) else value))
            for ref, value in zip(refs, values, strict=True)
        ]

    def _numbered(self, ref: str) -> str:
        self._copies[ref] += 1
        return ref if self._copies[ref] == 1 else f"{ref}-{self._copies[ref]}"


def _has_words(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "O"


def texts_of(cells: pl.Series) -> list[str]:
    if cells.dtype.is_nested():
        raise InputError(f"the column {cells.name!r} holds lists, which are no ids or sessions; name another")
    if cells.dtype.is_float():  # as pandas stores whole numbers that have gaps
        return [text.removesuffix(".0") for text in cells.fill_nan(None).cast(pl.String).fill_null("")]
    return list(map(tidy, cells.cast(pl.String).fill_null("")))


def _plain(cells: pl.Series, is_typed: bool) -> list[Any]:
    """The cells as values of JSON. In CSV, what is written as a plain number is one."""
    if is_typed or cells.dtype != pl.String:
        return msgspec.json.decode(msgspec.json.encode(cells.to_list()))
    return [
        float(text)
        if _FRACTION.fullmatch(text) and math.isfinite(float(text))
        else as_written(text)
        if text
        else None
        for text in texts_of(cells)
    ]
