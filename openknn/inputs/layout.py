"""Where the columns of a table lie in a vector."""

import functools
import itertools
import operator
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from openknn.checks import MAX_WIDTH, as_matrix
from openknn.errors import InputError
from openknn.inputs.cells import MOST_CATEGORIES, Kind, as_category, checked_numbers, kind_of
from openknn.search.space import quick_vector

UNUSED = -1

_FEWEST_SPARE = 8
_SAMPLE = 2_000  # cells that decide a column's kind


class Layout(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """Position j of a vector is column j's number. Each category has a flag at some later position.

    A column of categories has a flag at its own position too, for any value that has none. A blank cell of
    either kind is NaN at its column's own position, until it is filled in.

    Examples
    --------
    >>> cells = np.array([[150, "red"], [6, "green"], [None, "blue"]], object)
    >>> layout = Layout.of(["mass", "colour"], cells[:2])
    >>> layout.vectors(cells).tolist()
    [[150.0, 0.0, 1.0, 0.0], [6.0, 0.0, 0.0, 1.0], [nan, 1.0, 0.0, 0.0]]
    >>> layout.row(layout.vectors(cells)[0])
    {'mass': 150.0, 'colour': 'red'}
    """

    names: list[str]
    width: int
    categories: dict[str, dict[str, int]] = {}  # the position of each, by column
    empty: frozenset[str] = frozenset()  # columns that have had no value yet, and so count for nothing
    untaught: frozenset[int] = frozenset()  # flags that came with unlabelled rows

    @classmethod
    def of(cls, names: Sequence[str], cells: np.ndarray) -> "Layout":
        """For a model's first rows. Columns of free text, ids or dates are left out."""
        kinds = {name: _kind(name, column) for name, column in zip(names, cells.T, strict=True)}
        kept = [name for name in names if kinds[name] != Kind.TEXT]
        if all(kinds[name] == Kind.EMPTY for name in kept):
            raise InputError(
                "the columns hold neither numbers nor categories; to pass text, give the model an `encoder`"
            )
        layout = cls(
            kept,
            len(kept),
            {name: {} for name in kept if kinds[name] == Kind.CATEGORIES},
            frozenset(name for name in kept if kinds[name] == Kind.EMPTY),
        )
        if layout.categories:
            cells = cells[:, [kinds[name] != Kind.TEXT for name in names]]
            layout = layout.with_categories(cells, MAX_WIDTH, lambda flags: False)
        return msgspec.structs.replace(layout, width=len(kept) + len(layout.flags))

    def check(self, width: int | None) -> None:
        """For a layout that was read from a file."""
        flags, names = self.flags, set(self.names)
        is_inside = all(len(self.names) <= position < self.width for position in flags)
        if not (len(self.names) <= self.width == width and is_inside and len(set(flags)) == len(flags)):
            raise ValueError("its column names do not fit its width")
        if not (names >= {*self.categories, *self.empty} and self.untaught <= set(flags)):
            raise ValueError("its categories do not fit its columns")

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, msgspec.structs.astuple(self)

    @functools.cached_property
    def places(self) -> dict[str, int]:
        """Each column's own position."""
        return {name: position for position, name in enumerate(self.names)}

    @functools.cached_property
    def flags(self) -> list[int]:
        """The positions of all the categories."""
        return [position for own in self.categories.values() for position in own.values()]

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """The column that each position belongs to, or UNUSED."""
        owners = np.full(self.width, UNUSED)
        owners[: len(self.names)] = np.arange(len(self.names))
        for name, own in self.categories.items():
            owners[list(own.values())] = self.places[name]
        return owners

    @functools.cached_property
    def doubtful(self) -> list[int]:
        """The flags that perhaps no example has."""
        return sorted([*self.untaught, *map(self.places.__getitem__, self.categories)])

    # From cells to vectors and back

    def quick(self, row: dict[Any, Any]) -> np.ndarray | None:
        """The vector of a dict with a fit number or a taught category in each column, or else None."""
        pack, pick, lookups = self._packing
        try:
            vector = np.frombuffer(bytearray(pack(*pick(row))))
            for name, taught in lookups:
                vector[taught[row[name]]] = 1.0
            return quick_vector(vector, self.width)
        except (KeyError, TypeError, OverflowError, struct.error, InputError):
            return None

    def quick_many(self, rows: Sequence[dict[Any, Any]]) -> np.ndarray | None:
        pack, pick, lookups = self._packing
        try:
            values = np.frombuffer(bytearray().join(itertools.starmap(pack, map(pick, rows))))
            starts = np.arange(0, len(values), self.width)
            for name, taught in lookups:
                flags = map(taught.__getitem__, map(operator.itemgetter(name), rows))
                values[starts + np.fromiter(flags, np.int64, len(rows))] = 1.0
            return as_matrix(values.reshape(len(rows), -1), self.width)
        except (KeyError, TypeError, OverflowError, struct.error, InputError):
            return None

    def vectors(self, cells: np.ndarray) -> np.ndarray:
        """Checked vectors from one row of cells, or from several, in the order of `names`."""
        numbers = cells
        if unread := [self.places[name] for name in (*self.categories, *self.empty)]:
            numbers = cells.copy()
            numbers[..., unread] = 0
        return self._flagged(np.atleast_2d(checked_numbers(self.names, numbers)), np.atleast_2d(cells))

    def row(self, vector: np.ndarray) -> dict[str, Any]:
        """A vector as cells. That of a merged point has the commonest category."""
        row: dict[str, Any] = dict(zip(self.names, vector.tolist(), strict=False))
        for name, own in self.categories.items():
            best = max(own, key=lambda category: vector[own[category]], default=None)
            row[name] = best if best is not None and vector[own[best]] > row[name] else None
        return row | dict.fromkeys(self.empty)

    # Changes

    def with_kinds(self, cells: np.ndarray) -> "Layout":
        """Put to use the empty columns in which these rows have numbers or categories."""
        kinds = {name: _kind(name, cells[:, self.places[name]]) for name in sorted(self.empty)}
        empty = frozenset(name for name, kind in kinds.items() if kind in (Kind.EMPTY, Kind.TEXT))
        if empty == self.empty:
            return self
        fresh: dict[str, dict[str, int]] = {name: {} for name in kinds if kinds[name] == Kind.CATEGORIES}
        return msgspec.structs.replace(self, categories=self.categories | fresh, empty=empty)

    def with_categories(
        self, cells: np.ndarray, most_width: int, are_ids: Callable[[list[int]], bool]
    ) -> "Layout":
        """Give a flag to each new category, commonest first, as far as there is room.

        `are_ids` says of the flags that a column has whether it should get no more.
        """
        used = set(self.flags)
        free = (position for position in range(len(self.names), most_width) if position not in used)
        categories, last = dict(self.categories), UNUSED
        for name, own in self.categories.items():
            counts = Counter(_categories(cells[:, self.places[name]]))
            fresh = [each for each, _ in counts.most_common() if each is not None and each not in own]
            if fresh and not are_ids(list(own.values())):
                placed = dict(zip(fresh[: MOST_CATEGORIES - len(own)], free, strict=False))
                categories[name], last = own | placed, max([last, *placed.values()])
        if last == UNUSED:
            return self
        width = self.width
        if last >= width:  # a wider model must be tuned again, so leave room for more
            width = min(last + 1 + max((last - len(self.names)) // 2, _FEWEST_SPARE), most_width)
        return msgspec.structs.replace(self, categories=categories, width=width)

    def with_untaught(self, flags: Iterable[int]) -> "Layout":
        flags = frozenset(flags)
        return self if flags == self.untaught else msgspec.structs.replace(self, untaught=flags)

    def without(self, flags: Collection[int]) -> "Layout":
        """Free these positions, and keep no word of their categories."""
        categories = {
            name: {category: position for category, position in own.items() if position not in flags}
            for name, own in self.categories.items()
        }
        return msgspec.structs.replace(self, categories=categories, untaught=self.untaught.difference(flags))

    def _flagged(self, numbers: np.ndarray, cells: np.ndarray) -> np.ndarray:
        if not self.categories:
            return numbers
        vectors, rows = np.zeros((len(cells), self.width)), np.arange(len(cells))
        vectors[:, : len(self.names)] = numbers
        for name, own in self.categories.items():
            place = self.places[name]
            categories = _categories(cells[:, place])
            flags = [own.get(category or "", place) for category in categories]
            vectors[rows, flags] = [np.nan if category is None else 1 for category in categories]
        return vectors

    @functools.cached_property
    def _packing(self) -> tuple[Any, Any, list[tuple[str, Mapping[str, int]]]]:
        """What packs a row's numbers among zeros, what picks them from a dict, and the taught flags."""
        names = [name for name in self.names if name not in self.categories and name not in self.empty]
        format = "".join(
            "8x" if name in self.categories or name in self.empty else "d" for name in self.names
        )
        pick = operator.itemgetter(*names) if len(names) > 1 else lambda row: [row[name] for name in names]
        lookups: list[tuple[str, Mapping[str, int]]] = [
            (name, {category: flag for category, flag in own.items() if flag not in self.untaught})
            for name, own in self.categories.items()
        ]
        return struct.Struct(f"{format}{8 * (self.width - len(self.names))}x").pack, pick, lookups


def _kind(name: str, cells: np.ndarray) -> Kind:
    if cells.dtype.kind != "O":
        return Kind.EMPTY if np.isnan(cells).all() else Kind.NUMBERS
    if all(type(cell) in (float, int) and cell == cell for cell in cells[:8]):
        return Kind.NUMBERS
    kind = kind_of(name, cells[:: 1 + len(cells) // _SAMPLE].tolist())
    return kind_of(name, cells.tolist()) if kind == Kind.EMPTY else kind


def _categories(cells: np.ndarray) -> list[str | None]:
    """Each distinct cell is read once."""
    column = cells.tolist()
    try:
        known = {cell: as_category(cell) for cell in set(column)}
    except TypeError:
        raise InputError("a column of categories holds a list or a dict; give one value a cell") from None
    return list(map(known.__getitem__, column))
