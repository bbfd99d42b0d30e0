"""Frames, dicts and lists of dicts as the cells of one table."""

import difflib
import functools
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from openknn.errors import InputError
from openknn.inputs.columns import Named, as_named, column_key, match

_ALIKE = 0.8  # how close a stray key must be to an absent one to pass for a slip of the pen


class Gappy(msgspec.Struct):
    """A vector or a batch that goes by position, yet may have NaN under the `names` of its first values."""

    names: list[str]
    values: np.ndarray


def table_of_row(x: Any, wanted: Sequence[str] | None) -> Named | None:
    """One row, with a blank for each wanted column that it lacks. None for anything without names."""
    named = as_named(x)
    if named is None:
        return None
    cells = named.select()
    if cells.ndim == 2 and len(cells) != 1:
        raise InputError(f"expected one row, got {len(cells):,}; pass a batch to the _many call")
    absent = _absent(tuple(named.columns), tuple(wanted)) if wanted and cells.ndim == 1 else []
    return Named(
        [*named.columns, *absent], np.append(cells, [None] * len(absent)) if absent else cells.ravel()
    )


def table_of_batch(X: Any, wanted: Sequence[str] | None) -> Named | None:
    """A frame as it is, or a list of rows under the wanted columns and any others that they have."""
    if not isinstance(X, list | tuple):
        return as_named(X)
    rows = as_dicts(X)
    if not rows:
        return None
    names: dict[str, int] = {name: at for at, name in enumerate(wanted or ())}
    alike: dict[tuple[Any, ...], list[int]] = {}
    for number, row in enumerate(rows):
        alike.setdefault(tuple(row), []).append(number)
    places = {}
    for keys, numbers in alike.items():
        try:
            places[keys] = _places(tuple(map(str, keys)), names, wanted)
        except InputError as error:
            raise InputError(f"row {numbers[0]}: {error}") from None
    cells = np.full((len(rows), len(names)), None, object)
    for keys, numbers in alike.items():
        values = (cell for number in numbers for cell in rows[number].values())
        block = np.fromiter(values, object, len(numbers) * len(keys))
        cells[np.ix_(numbers, places[keys])] = block.reshape(len(numbers), len(keys))
    return Named(list(names), cells)


def as_dicts(rows: Sequence[Any]) -> Sequence[Mapping[Any, Any]] | None:
    """None unless each row has names."""
    if set(map(type, rows)) == {dict}:
        return rows
    dicts = []
    for row in rows:
        named = None if isinstance(row, str) else as_named(row)
        if named is None or len(set(named.columns)) < len(named.columns):
            return None
        if (cells := named.select()).size != len(named.columns):
            return None
        dicts.append(dict(zip(named.columns, cells.ravel().tolist(), strict=True)))
    return dicts


def _places(keys: tuple[str, ...], names: dict[str, int], wanted: Sequence[str] | None) -> list[int]:
    """Where these keys are among `names`, to which new ones are added."""
    if wanted:
        _absent(keys, tuple(wanted))
    strays = [key for key in keys if key not in names]
    spellings = set(map(column_key, strays))
    present = [name for name in names if spellings and name not in keys and column_key(name) in spellings]
    respelled = {strays[at]: name for name, at in zip(present, match(strays, present), strict=True)}
    return [names.setdefault(respelled.get(key, key), len(names)) for key in keys]


@functools.lru_cache(maxsize=64)
def _absent(keys: tuple[str, ...], wanted: tuple[str, ...]) -> list[str]:
    """The wanted columns that a row lacks. It is refused if it has none, or seems to misspell one."""
    found, own = set(map(column_key, keys)), set(map(column_key, wanted))
    absent = [name for name in wanted if column_key(name) not in found]
    if len(absent) == len(wanted):
        match(keys, wanted)
    strays = [key for key in keys if column_key(key) not in own]
    for name in absent[:16]:
        if close := difflib.get_close_matches(name, strays[:64], 1, _ALIKE):
            raise InputError(
                f"the model needs the column {reprlib.repr(name)}, but the row has {reprlib.repr(close[0])};"
                " rename it, or pass None for the former"
            )
    return absent
