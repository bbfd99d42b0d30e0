"""A model's input, taken from the feature columns of a table."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from openknn.checks import MAX_WIDTH
from openknn.cli.features import (
    PLACE,
    candidates,
    holds_numbers,
    holds_vectors,
    named_by,
    of_model,
    usual,
    usual_ids,
    worded,
)
from openknn.cli.tables import Block, Table
from openknn.cli.tables.binary import Arrays
from openknn.cli.tables.exports import VECTOR, Export
from openknn.cli.tables.objects import Objects
from openknn.cli.tables.reading import STANDARD_INPUT
from openknn.cli.tables.table import RowError
from openknn.cli.terminal import listed, say
from openknn.errors import InputError
from openknn.inputs.columns import Named, column_key


class Vectors:
    """Takes a model's input from tables. For a new model, the first rows fix its width and its names."""

    def __init__(self, model: Any, chosen: Sequence[str], ignored: Sequence[str]) -> None:
        self.chosen, self._ignored = chosen, ignored
        self.is_text = isinstance(model.options.get("encoder"), str)
        self.is_learning = False
        self.names: list[str] | None = model.columns
        self._width: int | None = len(self.names) if self.names else model.width
        self.worded = set(model.categories) if self.names else set()  # the columns that are read as text
        self.on_fault: Callable[[Block, str], None] | None = None  # for a row of a table that forgives
        self._left_out: set[str] = set()

    @property
    def keys(self) -> frozenset[str]:
        """Of the columns that the user or the model asks for by name."""
        given = [name for names in self.chosen for name in [names, *names.split(",")]]
        return frozenset(column_key(PLACE.sub("", name)) for name in given or self.names or ())

    def read(
        self, table: Table, label: str | None, spare: list[str], tags: list[str], are_rows: bool
    ) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block with its vectors or texts.

        `spare` columns are never features, and `tags` are not by default.
        `are_rows` says that a lone column of numbers is no single vector.
        """
        columns, is_settled = self._columns(table, label, [*named_by(self._ignored, table), *spare], tags)
        blocks = table.blocks([*columns, *spare, *(name for name in usual_ids(table) if name in tags)])
        if not are_rows and self._is_one_vector(table):
            blocks = self._as_one_row(blocks)
        for block in blocks:
            if not is_settled:
                columns, is_settled = self._usual_columns(block, columns, tags), True
            yield from self._readable(block, columns)

    def _readable(self, block: Block, columns: list[str]) -> Iterator[tuple[Block, np.ndarray]]:
        """The block with its values. If it has faulty rows, it is halved until each of those is alone."""
        faults = block.table.faults
        try:
            if faults and (lines := faults.keys() & block.lines.tolist()):
                raise RowError(str(faults.pop(lines.pop())) if len(block) == 1 else "")
            values = self._values(block, columns)
        except RowError as error:
            if faults is None or self.on_fault is None:
                raise
            if len(block) == 1:
                self.on_fault(block, str(error))
                return
        else:
            yield block, values
            return
        yield from self._readable(block[: len(block) // 2], columns)
        yield from self._readable(block[len(block) // 2 :], columns)

    def _columns(
        self, table: Table, label: str | None, spare: list[str], tags: list[str]
    ) -> tuple[list[str], bool]:
        """The feature columns and True, or those among which the first rows must decide and False."""
        if self.chosen:
            if not (chosen := [name for name in named_by(self.chosen, table) if name not in spare]):
                raise InputError("--features names no column that is not a label, an id or ignored")
            return chosen, True
        if isinstance(table, Export) and (not self.names or table.features == [VECTOR]):
            return [name for name in table.features if name not in spare], True
        if self.names and table.has_header and not _is_positional(table, self.keys):
            has_most = 2 * len(self.keys.intersection(map(column_key, table.columns))) >= len(self.keys)
            if has_most and isinstance(table, Objects) and table.faults is not None:
                table.expect(name for name in self.names if not PLACE.search(name))
            chosen = of_model(self.names, table)
            accounted = {*chosen, *spare, *tags}
            if self.is_learning:
                left = [name for name in table.columns if name not in accounted]
                self._mention(left, table, ": a model keeps its first features")
            return chosen, True
        return candidates(table, label, spare), False

    def _usual_columns(self, block: Block, columns: list[str], tags: list[str]) -> list[str]:
        table = block.table
        if not self.is_text or any(holds_vectors(block.frame[name]) for name in columns):
            chosen = usual(block, columns, tags, table.has_header and self._width is None)
            told = {*chosen, *table.unnamed.intersection(tags)}  # an index has no name to tell the user
            left = [
                name for name in columns if name not in told and not (table.is_gallery and name == "label")
            ]
            self._mention(left, table, " as features; --features chooses otherwise")
            return chosen
        others = [name for name in columns if name not in tags]
        texts = [name for name in others if name.lower() == "text"] or others
        if len(texts) != 1 or block.frame[texts[0]].dtype.is_nested():
            raise InputError(
                f"say with --features which column of {table.name} holds the text: {listed(columns)}"
            )
        return texts

    def _mention(self, left: list[str], table: Table, reason: str) -> None:
        """Once, however many files have these columns."""
        if not self._left_out.issuperset(left):
            say(f"Not using {listed(left)} of {table.name}{reason}.")
            self._left_out.update(left)

    def _is_one_vector(self, table: Table) -> bool:
        """As numpy's `save` and `savetxt` write one. A pipe may instead be a sensor that sends one number."""
        if len(table.columns) > 1 or self.chosen or self._width == 1:
            return False
        if isinstance(table, Arrays):
            return len(table.shapes[table.columns[0]]) == 1
        return not table.has_header and not self.is_text and table.name != STANDARD_INPUT

    def _as_one_row(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            (column,), table = block.table.columns, block.table
            if not 1 < len(block) <= MAX_WIDTH or not holds_numbers(block.frame[column]):
                yield block
                yield from blocks
                return
            if self._width is None and not isinstance(table, Arrays):
                say(f"Taking {table.name} for one vector; --features 1 makes each line a row.")
            yield Block(table, pl.DataFrame({column: block.numbers([column]).T}), block.lines[:1])

    def _values(self, block: Block, columns: list[str]) -> np.ndarray:
        first = block.frame[columns[0]]
        if self.is_text and len(columns) == 1 and not holds_vectors(first):
            if first.dtype.is_nested():
                raise block.fault(0, first.name, "expected a text, or a list of texts in JSON or YAML")
            texts = first.cast(pl.String).str.strip_chars().replace("", None)
            if texts.null_count():
                raise block.fault(
                    texts.is_null().arg_true()[0], first.name, "the text is empty; drop the row"
                )
            return texts.to_numpy()
        names = _names_of(block, columns) if block.table.has_header else None
        if names and self._width is None:
            self.worded = set(words := worded(block, columns))
            if words and not self.chosen:  # one such as "split" would make all later rows strange
                say(f"Taking {listed(words)} of {block.table.name} for categories; --ignore leaves one out.")
        is_by_name = bool(names and (self.names or self._width is None))
        values = self._cells(block, columns) if is_by_name else block.numbers(columns)
        if self._width is None:
            block.table.check_unique(columns)
            self.names, self._width = names, values.shape[1]
        elif names and self.names:
            try:
                values = Named(names, values).select(self.names)
            except InputError as error:  # the columns are there, so a cell has a vector of the wrong size
                raise RowError(f"{block.table.name}, {block.table.unit} {block.lines[0]}: {error}") from None
        if values.shape[1] != self._width:
            raise (RowError if holds_vectors(first) else InputError)(
                f"the model takes {self._width:,} values a row, but {block.table.name} gives "
                f"{values.shape[1]:,} (in {listed(columns)}); choose columns with --features or --ignore"
            )
        return values

    def _cells(self, block: Block, columns: list[str]) -> np.ndarray:
        """Numbers, with NaN for a blank. Beside categories they are objects."""
        keys = set(map(column_key, self.worded))
        is_worded = [bool(keys) and column_key(name) in keys for name in columns]
        if not any(is_worded):
            return block.numbers(columns, may_be_blank=True)
        return np.hstack(
            [
                _words(block, name) if has_words else block.numbers([name], may_be_blank=True).astype(object)
                for name, has_words in zip(columns, is_worded, strict=True)
            ]
        )


def _words(block: Block, column: str) -> np.ndarray:
    cells = block.frame[column]
    if cells.dtype.is_nested():
        raise block.fault(0, column, "expected a category, got a list; give one value a cell")
    return np.array(cells.to_list(), object)[:, None]


def _is_positional(table: Table, keys: frozenset[str]) -> bool:
    """Whether the table holds bare vectors, which a model with named columns takes by position."""
    if isinstance(table, Arrays):
        return len(table.columns) == 1 or any(len(shape) > 1 for shape in table.shapes.values())
    return table.is_gallery and keys.isdisjoint(map(column_key, table.columns))


def _names_of(block: Block, columns: list[str]) -> list[str] | None:
    """A name for each value. A lone column of vectors needs none, and so fits any later one."""
    is_vector = [holds_vectors(block.frame[name]) for name in columns]
    if is_vector == [True]:
        return None
    names = []
    for name, has_parts in zip(columns, is_vector, strict=True):
        names += [f"{name}[{at}]" for at in range(block[:1].numbers([name]).size)] if has_parts else [name]
    return names
