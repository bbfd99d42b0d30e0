"""An export: a model's examples as a table that `learn` reads back whole.

Its own columns come first. The features follow as `vector`, or as `vector.NAME` if they have names, so that a
feature may be called "weight" too. A table cannot tell 7 from "7", so two columns give the types.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from openknn.cli.tables.table import Block, Table
from openknn.errors import InputError

TYPE_NAMES = {str: "text", int: "integer", bool: "boolean"}
TYPE_COLUMNS = "label_type", "session_type"
VECTOR = "vector"
_OWN = "label", "ref", "session", "weight", "meta", *TYPE_COLUMNS
_RECORD = "\0record"  # the column that carries the export's own along with the features
# What a spreadsheet would run or a reader would trim, and so the apostrophe itself.
_NEEDS_APOSTROPHE = re.compile(r"['\s=+@-]")


def is_export(columns: Any) -> bool:
    return all(name in columns for name in _OWN)


def guarded(text: str | None) -> str | None:
    """A text as a cell of CSV. Reading takes one apostrophe off again.

    >>> guarded("=1+1"), guarded("'tis"), guarded("ada")
    ("'=1+1", "''tis", 'ada')
    """
    if text and re.search("[\r\0]", text):
        raise InputError(f"CSV would not keep the control character in {text!r:.80}; export to .jsonl")
    return "'" + text if text and _NEEDS_APOSTROPHE.match(text) else text


def as_cells(row: dict[str, Any]) -> dict[str, Any]:
    """A row of JSON Lines as the other formats hold it, with one type in each column."""
    texts = {name: None if row[name] is None else as_text(row[name]) for name in ("label", "session")}
    return (
        row | texts | {"meta": None if row["meta"] is None else json.dumps(row["meta"], ensure_ascii=False)}
    )


def as_text(value: str | int | bool) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class Export(Table):
    """An export's features under their own names. The rest of each row comes from `records`."""

    def __init__(self, table: Table) -> None:
        self._table, self.unit, self.decimal = table, table.unit, table.decimal
        self.faults = table.faults
        self._kept = [name for name in table.columns if name.partition(".")[0] == VECTOR]
        if not self._kept:
            raise InputError(f"{table.name} is an export without its column {VECTOR!r}; export it again")
        names = [name.removeprefix(f"{VECTOR}.") for name in self._kept]
        has_texts = "text" in table.columns and "text" not in names
        super().__init__(table.name, names + ["text"] * has_texts)
        self.features = self.columns[: len(names)]
        self._kept += ["text"] * has_texts

    def records(self, block: Block) -> dict[str, list[Any]]:
        """The block's "labels", "refs", "sessions", "metas" and "weights"."""
        own = Block(self._table, block.frame[_RECORD].struct.unnest(), block.lines)
        return {
            "labels": typed(own, "label"),
            "refs": unguarded(own, "ref").to_list(),
            "sessions": typed(own, "session"),
            "metas": [_decoded(own, row, cell) for row, cell in enumerate(unguarded(own, "meta"))],
            "weights": own.numbers(["weight"])[:, 0].tolist(),
        }

    def _frames(self, columns: list[str]) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        for block in self._table.blocks([*_OWN, *self._kept]):
            kept = [
                unguarded(block, cells.name) if cells.dtype == pl.String else cells
                for cells in block.frame.select(self._kept)
            ]
            frame = pl.DataFrame(dict(zip(self.columns, kept, strict=True)))
            yield frame.hstack([block.frame.select(_OWN).to_struct(_RECORD)]), block.lines


def unguarded(block: Block, column: str) -> pl.Series:
    """A column of texts as they were before `guarded`."""
    cells = block.frame[column].cast(pl.String)
    return cells if block.table.is_typed else cells.str.strip_prefix("'")


def typed(block: Block, column: str) -> list[Any]:
    """The labels or the sessions, each of the type that its row gives."""
    cells = list(zip(unguarded(block, column), block.frame[f"{column}_type"], strict=True))
    values = {}
    for row, (text, kind) in enumerate(cells):
        if (text, kind) not in values:
            try:
                values[text, kind] = _value(text, kind)
            except (ValueError, KeyError):
                problem = f"{text!r} is not of the type {kind!r}; correct it, or set {column}_type to text"
                raise block.fault(row, column, problem) from None
            if text is None and column == "label":
                raise block.fault(row, column, "the label is empty; fill it in, or drop the row")
    return [values[cell] for cell in cells]


def _value(text: str | None, kind: str | None) -> Any:
    if text is None or kind in (None, TYPE_NAMES[str]):
        return text
    return int(text) if kind == TYPE_NAMES[int] else {"true": True, "false": False}[text.lower()]


def _decoded(block: Block, row: int, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        raise block.fault(row, "meta", "this is not JSON; correct it, or empty the cell") from None
