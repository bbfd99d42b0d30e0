"""What JSON and YAML share: nested objects and lists, read as rows."""

import reprlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import polars as pl

from openknn.cli.tables import exports
from openknn.cli.tables.galleries import Gallery, Row, is_vector, were_spread
from openknn.cli.tables.table import EmptyError, Table
from openknn.cli.tables.text import MAX_LINE
from openknn.errors import InputError, LimitError
from openknn.inputs.columns import column_key

MAX_NESTING = 32
_NO_KEY = "1"  # of a vector that stands alone

Part = tuple[pl.DataFrame, np.ndarray]


class Objects(Table):
    """The columns are the keys in the first block, and those of nested objects are joined by a dot."""

    def __init__(self, name: str, parts: Iterator[Part]) -> None:
        first = next((part for part in parts if part[0].width), None)
        if first is None:
            raise EmptyError(f"{name} is empty")
        columns = first[0].columns
        super().__init__(name, [""] if columns == [_NO_KEY] else columns)
        self._names = dict(zip(columns, self.columns, strict=True))
        self._parts = chain([first], parts)

    def expect(self, keys: Iterable[str]) -> None:
        """Make columns of keys that the first rows lack and later ones may have."""
        present = set(map(column_key, self.columns))
        for key in (key for key in keys if column_key(key) not in present):
            self._names[key] = key
            self._header.append(key)
            self.columns.append(key)

    def _frames(self, columns: list[str]) -> Iterator[Part]:
        for frame, lines in self._parts:
            present = set(frame.columns)
            absent = [pl.Series(key, [None] * len(lines)) for key in self._names if key not in present]
            yield pl.DataFrame([*frame, *absent]).rename(self._names), lines


class Document(Objects):
    """A file that was read whole: a list of rows, one row, or a gallery."""

    unit = "item"

    def __init__(self, name: str, nodes: list[Any], gallery: Gallery | None) -> None:
        if len(nodes) == 1 and isinstance(nodes[0], list) and not is_vector(nodes[0]):
            nodes, is_alone = nodes[0], False
            if {str, dict} <= set(map(type, nodes)):
                odd = next(node for node in nodes if isinstance(node, dict))
                raise InputError(f"{name}: {reprlib.repr(odd)} is among texts; put it in quotes if it is one")
        else:
            is_alone = len(nodes) == 1
        rows = [row for node in nodes for row in rows_of(node, gallery, name, is_alone)]
        places = np.arange(1, len(rows) + 1)
        if were_spread(rows, nodes):
            self.unit, places = "example", _places(rows)
            self.is_gallery = True
            self.is_typed = not is_alone  # a key is text, whatever it stands for
        super().__init__(name, iter([(as_frame(rows, name), places)]))


def whole(pieces: Iterable[str], name: str) -> str:
    text = ""
    for piece in pieces:
        if len(text := text + piece) > MAX_LINE:
            raise LimitError(f"{name} is one document of over {MAX_LINE:,} characters; use JSON Lines")
    return text


def as_object(pairs: Sequence[tuple[str, Any]]) -> Row | list[Any]:
    """An object, or a vector if it is numbers under the keys 0, 1, 2, as JavaScript saves a Float32Array."""
    node = dict(pairs)
    if len(node) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {reprlib.repr(key)} is there twice; join the two, or rename one")
    if "0" in node and all(type(node.get(str(at))) in (int, float) for at in range(len(node))):
        return [node[str(at)] for at in range(len(node))]
    return node


def rows_of(node: Any, gallery: Gallery | None, place: str, is_alone: bool = False) -> list[Row]:
    if not isinstance(node, dict):
        return [] if node is None else [{"text" if isinstance(node, str) else _NO_KEY: node}]
    if gallery and exports.is_export(node):
        return [exports.as_cells(node)]
    try:
        return list(gallery.rows(node, is_alone)) if gallery else [node]
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def as_frame(rows: list[Row], name: str) -> pl.DataFrame:
    if not rows:
        return pl.DataFrame()
    try:
        frame = pl.read_ndjson(msgspec.json.Encoder().encode_lines(rows), infer_schema_length=None)
    except UnicodeError:
        raise InputError(f"{name} holds half of a surrogate pair, which is no text; save it again") from None
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{name}: each key needs one kind of value in all rows ({error})") from None
    return flat(frame, rows[0])


def flat(frame: pl.DataFrame, first: Row) -> pl.DataFrame:
    """Nested keys as columns, in the order of the first row. polars shuffles the keys of a large object."""
    ranks = {key: rank for rank, key in enumerate(_keys(first))}
    columns = sorted(_leaves(frame, ""), key=lambda column: ranks.get(column.name, len(ranks)))
    if twice := [key for key, count in Counter(column.name for column in columns).items() if count > 1]:
        raise InputError(f"the key {reprlib.repr(twice[0])} is also that of a nested object; rename one")
    return pl.DataFrame(columns)


def _leaves(frame: pl.DataFrame, prefix: str) -> Iterator[pl.Series]:
    for column in frame:
        if isinstance(column.dtype, pl.Struct):
            yield from _leaves(column.struct.unnest(), f"{prefix}{column.name}.")
        else:
            yield column.alias(prefix + column.name)


def _keys(row: Row) -> Iterator[str]:
    for key, cell in row.items():
        yield from (f"{key}.{inner}" for inner in _keys(cell)) if isinstance(cell, dict) else [key]


def _places(rows: list[Row]) -> np.ndarray:
    """Such as "3 of 'ada'", which a person can find in the file."""
    counts: Counter[str] = Counter()
    places = []
    for row in rows:
        counts[label := reprlib.repr(row["label"])] += 1
        places.append(f"{counts[label]} of {label}")
    return np.array(places, object)
