"""JSON: an object or a vector on each line, or one document, indented or not."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import polars as pl

from openknn.cli.tables.galleries import Gallery, Row, is_vector, were_spread
from openknn.cli.tables.layout import lines_of
from openknn.cli.tables.objects import (
    MAX_NESTING,
    Document,
    Objects,
    Part,
    as_frame,
    as_object,
    flat,
    rows_of,
    whole,
)
from openknn.cli.tables.table import Table
from openknn.errors import InputError, LimitError

_OPENING = re.compile(r"""(?:\s*+(?://|```).*)*+\s*+(\{\s*+(["'}]|//)|\[\s*+([-\d\[\]{]|//|".*[]",]\s*\n))""")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_FIRST_ROWS = 20
_REMARK = re.compile(r"(?m)^[ \t]*+(//|```).*")
_GAP = re.compile(r"\s*")
_DECODER, _EXACT = json.JSONDecoder(object_pairs_hook=as_object), json.JSONDecoder()


def opens(text: str) -> bool:
    """Whether a text starts as JSON does."""
    return bool(_OPENING.match(text))


def read_json(
    name: str,
    head: str,
    rest: Iterator[str],
    gallery: Gallery | None,
    faults: dict[int, InputError] | None = None,
) -> Table:
    lines = list(islice(filter(_is_filled, lines_of(head)), 2))
    first = None
    if lines[0].rstrip().endswith(("}", "]")):
        with suppress(InputError):  # the first line of an indented document is no value
            first = _decoded(lines[0], name)[0]
    if (
        isinstance(first, dict)
        and len(lines) == 1
        and rows_of(first, gallery, name, is_alone=True) != [first]
    ):
        head += next(rest, "")  # alone it would be a gallery, so this has to wait for more
        is_line = len(list(islice(filter(_is_filled, lines_of(head)), 2))) > 1
    else:
        is_line = isinstance(first, dict) or is_vector(first)
    if is_line:
        return _Lines(name, chain([head], rest), gallery, faults)
    return Document(name, _decoded(_REMARK.sub("", whole(chain([head], rest), name)), name), gallery)


class _Lines(Objects):
    def __init__(
        self, name: str, pieces: Iterator[str], gallery: Gallery | None, faults: dict[int, InputError] | None
    ) -> None:
        self.name, self._gallery, self.faults = name, gallery, faults
        super().__init__(name, self._read(pieces))

    def _read(self, pieces: Iterator[str]) -> Iterator[Part]:
        before = 0
        for text in pieces:
            count = _count(data := text.encode(), "\n")
            if (first := self._plain_start(text, before)) and (frame := _regular(data, count)) is not None:
                yield flat(frame, first), before + np.arange(1, count + 1)
            else:
                lines = enumerate(text.split("\n"), before + 1)
                rows = [(number, row) for number, line in lines for row in self._rows(line, number)]
                if rows:
                    yield from self._framed(rows)
            before += count

    def _framed(self, rows: list[tuple[int, Row]]) -> Iterator[Part]:
        """Where rows may be faulty, those whose types clash go into separate frames."""
        lines = np.array([at for at, _ in rows])
        try:
            yield as_frame([row for _, row in rows], self.name), lines
        except InputError as error:
            if self.faults is None or len(rows) == 1:
                self._note_fault(rows[0][0], error)
                yield pl.DataFrame(), lines
            else:
                yield from self._framed(rows[: len(rows) // 2])
                yield from self._framed(rows[len(rows) // 2 :])

    def _rows(self, line: str, number: int) -> list[Row]:
        try:
            nodes = _decoded(line, self.name, number) if _is_filled(line) else []
            rows = [
                row for node in nodes for row in rows_of(node, self._gallery, f"{self.name}, line {number}")
            ]
        except InputError as error:
            self._note_fault(number, error)
            return [{}]
        self.is_gallery |= bool(rows) and were_spread(rows, nodes)
        return rows

    def _plain_start(self, text: str, before: int) -> Row | None:
        """The first row, if the first lines are rows just as they are written. Then polars can read all."""
        lines = list(islice(lines_of(text), 2))
        rows = [self._rows(line, number) for number, line in enumerate(lines, before + 1)]
        with suppress(ValueError):
            if rows and rows == [[json.loads(line)] for line in lines]:
                return rows[0][0]
        return None


def _is_filled(line: str) -> bool:
    return bool(line.strip()) and not _REMARK.match(line)


def _decoded(text: str, name: str, line: int | None = None) -> list[Any]:
    """The values in a document, or in that line of a file."""
    place = f"{name}, line {line}" if line else name
    if _depth(re.sub(r'"(?:[^"\\]|\\.?)*+"?', "", text).encode()) > MAX_NESTING:
        raise LimitError(f"{name} nests more than {MAX_NESTING} deep, from line {line or 1} on; flatten it")
    nodes, at, text = [], 0, text.rstrip()
    decoder = _EXACT if '"label_type"' in text else _DECODER  # an export's meta stays as it is
    try:
        while at < len(text):
            node, at = decoder.raw_decode(text, _GAP.match(text, at).end())  # type: ignore[union-attr]
            nodes.append(node)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {line or error.lineno} is not valid JSON: {error.msg.removesuffix(' at').lower()} "
            f"at character {error.colno}; {_cure(text, error.pos)}"
        ) from None
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None
    return nodes


def _cure(text: str, at: int) -> str:
    if text[at : at + 1] in ("]", "}") and text[:at].rstrip().endswith(","):
        return "delete the comma after the last item"
    return "it may have been cut short" if at >= len(text) else "correct it there"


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
                return frame
    return None


def _n_values(frame: pl.DataFrame) -> int:
    nested = (column.struct.unnest() for column in frame if isinstance(column.dtype, pl.Struct))
    return sum(column.count() for column in frame) + sum(map(_n_values, nested))


def _holds_every_value(frame: pl.DataFrame, data: bytes) -> bool:
    """Each value follows a colon. If texts hold colons too, only those after a quote or a space count."""
    if "List(Null)" in str(frame.schema):  # lists that were empty at first have lost their later items
        return False
    found, codes = _n_values(frame), np.frombuffer(data, np.uint8)
    return found == _count(data, ":") or found == ((codes[1:] == ord(":")) & (codes[:-1] <= ord('"'))).sum()


def _count(data: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _depth(data: bytes) -> int:
    """How deep the brackets go. The time that polars takes grows steeply with it."""
    brackets = np.frombuffer(data.translate(None, _NOT_BRACKETS), np.uint8)
    return int(np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1).cumsum().max(initial=0))
