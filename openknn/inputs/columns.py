"""Values under column names, and how those names are matched to a model's."""

import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from openknn.errors import InputError

_NUMBER = int, float, np.number, np.bool_


class Named:
    """A vector or a batch with a name for each column: a frame, without a frame library.

    Examples
    --------
    >>> Named(["Width", "id", "height"], [2, 17, 3]).select(["height", "width"]).tolist()
    [3, 2]
    """

    __slots__ = ("columns", "values")

    def __init__(self, columns: Sequence[str], values: Any) -> None:
        self.columns, self.values = list(columns), values

    def select(self, wanted: Sequence[str] | None = None) -> np.ndarray:
        """The values of the wanted columns in that order, or of all. They are not yet checked."""
        values = self.values
        positions = None if wanted is None or wanted == self.columns else match(self.columns, wanted)
        if hasattr(values, "columns"):
            return _frame_values(values, positions)
        if not isinstance(values, np.ndarray):
            values = _plain_values(values)
        if values.shape[-1:] != (len(self.columns),):
            raise InputError(f"{len(self.columns)} column names do not fit values of shape {values.shape}")
        return values if positions is None else values.take(positions, axis=-1)

    def refuse_numbers_beside(self, wanted: Sequence[str]) -> None:
        """A model that learns only the wanted columns, which are all here, would lose any other numbers."""
        if len(self.columns) == len(wanted):
            return
        taken = set(match(self.columns, wanted))
        others = (name for position, name in enumerate(self.columns) if position not in taken)
        if lost := [name for name in others if any(map(_is_value, self.select([name]).flat))]:
            raise InputError(
                f"the model has no place for the columns {reprlib.repr(lost)}; "
                f"pass only its own, {reprlib.repr(wanted)}, or start a new model that has them"
            )


def as_named(values: Any) -> Named | None:
    """A frame, a pandas row, a dict or a structured array as `Named`. None for anything without names.

    Columns that are merely numbered have no names.
    """
    if isinstance(values, Named):
        return values
    if isinstance(values, list | tuple):
        return None
    if isinstance(values, Mapping):
        cells = list(values.values())
        holds_columns = bool(cells) and np.ndim(cells[0]) == 1
        return Named(list(map(str, values)), _plain_values(cells).T if holds_columns else cells)
    if isinstance(values, np.ndarray | np.void):
        names = values.dtype.names
        return Named(names, values.tolist()) if names else None
    if hasattr(values, "column_names"):  # Arrow
        return Named(values.column_names, _plain_values([np.asarray(each) for each in values.columns]).T)
    is_frame = hasattr(values, "columns")
    names = list(values.columns if is_frame else values.index if hasattr(values, "iloc") else ())
    if all(isinstance(name, int | np.integer) for name in names):
        return None
    return Named(list(map(str, names)), values if is_frame else values.to_numpy())


def match(found: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each wanted column is among those found, whatever its letter case and word separators.

    Examples
    --------
    >>> match(["id", "Body mass ", "AGE"], ["age", "body_mass"])
    [2, 1]
    """
    exact = {name: position for position, name in enumerate(found)}
    if len(exact) == len(found) and all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    spellings: dict[str, list[int]] = {}
    for position, name in enumerate(found):
        spellings.setdefault(column_key(name), []).append(position)
    claims = Counter(map(column_key, wanted))
    positions, missing = [], []
    for name in wanted:
        alike = spellings.get(column_key(name), [])
        if len(alike) > 1 or claims[column_key(name)] > 1:  # "x" beside "X": only the exact spelling will do
            same = [position for position in alike if found[position] == name]
            alike = same if same or claims[column_key(name)] > 1 else alike
        if len(alike) > 1:
            raise InputError(f"{len(alike)} columns could be {reprlib.repr(name)}; give each its own name")
        positions += alike
        missing += [] if alike else [name]
    if missing:
        raise InputError(
            f"the model needs the columns {reprlib.repr(missing)}, which are not among "
            f"{reprlib.repr(list(found))}; add or rename them"
        )
    return positions


def column_key(name: str) -> str:
    """What two spellings of one column name share. A hyphen before a digit may be a sign, so it stays."""
    return re.sub(r"[\s_]|-(?!\d)", "", unicodedata.normalize("NFKC", name).casefold())


@contextmanager
def naming_columns(names: Sequence[str]) -> Iterator[None]:
    """Turn a check's "column 2" into that column's name."""
    try:
        yield
    except InputError as error:
        message = re.sub(
            r"\bcolumn (\d+) is", lambda at: f"column {names[int(at[1])]!r} is", str(error), count=1
        )
        raise type(error)(message) from None


def _is_value(cell: Any) -> bool:
    return isinstance(cell, _NUMBER) and cell == cell


def _frame_values(frame: Any, positions: list[int] | None) -> np.ndarray:
    if positions is not None:
        frame = getattr(frame, "iloc", frame)[:, positions]
    values = np.asarray(frame)
    if values.dtype.kind == "O":  # pandas does this to bools beside floats, and to its nullable types
        columns = [np.asarray(getattr(frame, "iloc", frame)[:, j]) for j in range(values.shape[1])]
        if columns and all(column.dtype.kind in "biuf" for column in columns):
            return np.column_stack(columns)
    return values


def _plain_values(cells: Any) -> np.ndarray:
    """Numbers as numbers. If there is anything else, objects, so that a check can name the culprit."""
    try:
        values = np.asarray(cells)
    except (ValueError, TypeError):
        return np.asarray(cells, object)
    return values if values.dtype.kind in "biuf" else np.asarray(cells, object)
