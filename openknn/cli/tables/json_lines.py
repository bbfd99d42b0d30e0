"""JSON Lines, with an object or a vector on each line, or one JSON array of them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import polars as pl

from openknn.cli.tables.table import Table
from openknn.cli.tables.text import MAX_LINE
from openknn.errors import InputError, LimitError

_OPENING = re.compile(r"(?:\s*+(?://|```).*)*+\s*+(\{\s*[\"}]|\[\s*[-\d\[\]{])")
MAX_NESTING = 32
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_FIRST_ROWS = 20
_REMARKS = ("//", "```")


def opens(text: str) -> bool:
    """Whether a text starts as JSON does."""
    return bool(_OPENING.match(text))


class JsonLines(Table):
    """The columns are the keys in the first block, and those of nested objects are joined by a dot."""

    def __init__(self, name: str, head: str, rest: Iterator[str]) -> None:
        self.name = name
        is_array = re.match(r"\s*\[\s*[\[\]{]", head)
        parts = iter([self._array(chain([head], rest))]) if is_array else self._lines(chain([head], rest))
        first = next(parts, None)
        if first is None or not first[0].width:
            raise InputError(f"{name} is empty")
        super().__init__(name, [column * (column != "1") for column in first[0].columns])
        self._parts = chain([first], parts)

    def _frames(self, columns: list[str]) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        for frame, lines in self._parts:
            present = set(frame.columns)
            absent = [pl.Series(name, [None] * len(lines)) for name in self.columns if name not in present]
            yield frame.with_columns(absent), lines

    def _array(self, pieces: Iterator[str]) -> tuple[pl.DataFrame, np.ndarray]:
        text, self.unit = "", "item"
        for piece in pieces:
            if len(text := text + piece) > MAX_LINE:
                raise LimitError(f"{self.name} is one array of over {MAX_LINE:,} characters; use JSON Lines")
        rows = self._decoded(text, self.name)
        return self._frame(rows), np.arange(1, len(rows) + 1)

    def _lines(self, pieces: Iterator[str]) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        before = 0
        for text in pieces:
            count = _count(data := text.encode(), "\n")
            if (frame := _regular(data, count)) is not None:
                yield frame, before + np.arange(1, count + 1)
            else:
                lines = enumerate(map(str.strip, text.split("\n")), before + 1)
                rows = {
                    number: self._decoded(line, f"{self.name}, line {number}")
                    for number, line in lines
                    if line and not line.startswith(_REMARKS)
                }
                if rows:
                    yield self._frame(list(rows.values())), np.array(list(rows))
            before += count

    def _decoded(self, text: str, place: str) -> Any:
        if _depth(re.sub(r'"(?:[^"\\]|\\.?)*+"?', "", text).encode()) > MAX_NESTING:
            raise LimitError(f"{place} nests more than {MAX_NESTING} deep; flatten it")
        try:
            return msgspec.json.decode(text, type=dict | list)
        except msgspec.DecodeError as error:
            raise InputError(f"{place}: {error}; each line must hold one JSON object or vector") from None

    def _frame(self, rows: list[Any]) -> pl.DataFrame:
        records = [row if isinstance(row, dict) else {"1": row} for row in rows]
        try:
            return _flat(
                pl.read_ndjson(msgspec.json.Encoder().encode_lines(records), infer_schema_length=None)
            )
        except pl.exceptions.PolarsError as error:
            if not rows:
                return pl.DataFrame()
            raise InputError(f"{self.name}: each key needs one kind of value in all rows ({error})") from None


def _regular(data: bytes, count: int) -> pl.DataFrame | None:
    """The rows, if each line is an object."""
    is_flat = b"[" not in data and _count(data, "{") == count
    if not is_flat and _depth(data) > MAX_NESTING:
        return None
    # Taking keys and types from the first rows is several times as fast. It holds if no value went missing.
    for rows_inspected in _FIRST_ROWS, None:
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_ndjson(data, infer_schema_length=rows_inspected)
            if len(frame) == count and (not rows_inspected or _holds_every_value(frame, data)):
                return _flat(frame)
    return None


def _n_values(frame: pl.DataFrame) -> int:
    nested = (column.struct.unnest() for column in frame if isinstance(column.dtype, pl.Struct))
    return sum(column.count() for column in frame) + sum(map(_n_values, nested))


def _holds_every_value(frame: pl.DataFrame, data: bytes) -> bool:
    """Each value follows a colon. If texts hold colons too, only those after a quote or a space count."""
    found, codes = _n_values(frame), np.frombuffer(data, np.uint8)
    return found == _count(data, ":") or found == ((codes[1:] == ord(":")) & (codes[:-1] <= ord('"'))).sum()


def _count(data: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _depth(data: bytes) -> int:
    """How deep the brackets go. The time that polars takes grows steeply with it."""
    brackets = np.frombuffer(data.translate(None, _NOT_BRACKETS), np.uint8)
    return int(np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1).cumsum().max(initial=0))


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    while nested := [column.name for column in frame if isinstance(column.dtype, pl.Struct)]:
        frame = frame.unnest(nested, separator=".")
    return frame
