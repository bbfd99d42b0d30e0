"""Files as a model takes them: batches of vectors or texts, with their labels and ids."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from openknn.cli import features as choosing
from openknn.cli.labelling import Spelling, label_column, usual_labels, without_title
from openknn.cli.tables import Block, Table, read_table
from openknn.cli.tables.binary import Arrays
from openknn.cli.tables.delimited import Delimited
from openknn.cli.terminal import listed, say
from openknn.errors import InputError
from openknn.inputs import text
from openknn.inputs.columns import Named

_ROWS = 2**15  # in a batch, which bounds the memory of its verdicts
_TEXTS = 2**10
_LESSON_ROWS, _LESSON_VALUES = 2**21, 2**24
_MESSAGE_ROWS = 250_000  # the most that a server takes at once


@dataclass(frozen=True)
class Batch:
    values: np.ndarray  # a vector or a text for each row
    names: list[str] | None
    labels: Any
    block: Block

    @property
    def X(self) -> Any:
        return _for_model(self.values, self.names)

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Turn a model's "row 7" into the place in the file."""
        try:
            yield
        except InputError as error:
            table, lines = self.block.table, self.block.lines
            message = re.sub(
                r"\brow (\d+)", lambda row: f"{table.unit} {lines[int(row[1])]}", str(error), count=1
            )
            raise type(error)(f"{table.name}: {message}") from None


class Rows:
    """The rows of some files, or of standard input, fitted to a model. Keywords are the user's options."""

    def __init__(
        self,
        paths: Sequence[Path],
        model: Any,
        *,
        features: Sequence[str],
        ignore: Sequence[str],
        id: Sequence[str],
        **reading: Any,
    ) -> None:
        self._paths, self._reading = paths or [Path("-")], reading
        self._features, self._ignore, self._id = features, ignore, id
        self._is_labelled = "label" in reading
        self._label, self._labels = reading.pop("label", None), reading.pop("labels", None)
        self._encoder = model.options.get("encoder")
        self._is_text = isinstance(self._encoder, str)
        self._names, self._width = model.columns, model.width
        self._is_learning = False
        self.id_columns: list[str] = []  # of the latest file
        self._spelling = Spelling(model.classes if self._is_labelled else ())

    def __iter__(self) -> Iterator[Batch]:
        labels, count = self._labels_apart() if self._labels else None, 0
        needs_columns = self._features or self._id or (self._is_labelled and not self._labels)
        takes_bare_text = self._is_text and not needs_columns
        for path in self._paths:
            expected = [self._label] if self._label and not self._labels else self._names or ()
            may_be_prose = takes_bare_text and not {".csv", ".tsv"} & set(map(str.lower, path.suffixes))
            with read_table(path, expected, may_be_prose=may_be_prose, **self._reading) as table:
                for batch in self._batches(table, None if labels is None else labels[count:]):
                    count += len(batch.block)
                    yield batch
        if labels is not None and count != len(labels):
            cure = "; if the first is a header, name it with --label" * (len(labels) == count + 1)
            raise InputError(f"there are {count:,} rows but {len(labels):,} labels in {self._labels}{cure}")
        self._spelling.mention_slips()

    def lessons(self, is_remote: bool) -> Iterator[tuple[Any, Any]]:
        """X and y in large parts, since a model tunes itself better and less often on more rows at once."""
        most = 16 * _TEXTS if self._is_text else _MESSAGE_ROWS if is_remote else _LESSON_ROWS
        values: list[np.ndarray] = []
        labels: list[Any] = []
        self._is_learning = True
        for batch in self:
            rows = sum(map(len, values)) + len(batch.values)
            if values and (rows > most or rows * batch.values[:1].size > _LESSON_VALUES):
                yield self._joined(values, labels)
            values.append(batch.values)
            labels.append(batch.labels)
        yield self._joined(values, labels)

    def _joined(self, values: list[np.ndarray], labels: list[Any]) -> tuple[Any, Any]:
        """Empties the lists, so that the parts are freed before the model needs memory."""
        if not values:
            raise InputError("there are no rows to read")
        X, y = np.concatenate(values), np.concatenate(labels) if self._is_labelled else None
        values.clear()
        labels.clear()
        return _for_model(X, self._names), y

    def vectors(self, values: np.ndarray) -> np.ndarray:
        """A batch's values, with texts encoded."""
        return np.asarray(text.encode(self._encoder, values.tolist())) if values.ndim == 1 else values

    def _batches(self, table: Table, labels: np.ndarray | None) -> Iterator[Batch]:
        label = label_column(table, self._label) if self._is_labelled and labels is None else None
        ids = choosing.named_by(self._id, table) if self._id else choosing.usual_ids(table)
        columns, is_settled = self._columns(table, label, ids)
        self.id_columns = ids
        for whole in table.blocks([*columns, *ids, *filter(None, [label])]):
            if not is_settled:
                tags = ids if label else ids + usual_labels(table)
                columns, is_settled = self._usual_columns(whole, columns, tags), True
            values, names = self._values(whole, columns)
            y = self._spelling.column(whole, label) if label else labels
            if labels is not None:
                if len(labels) < len(whole):
                    raise InputError(f"{table.name} has more rows than {self._labels} has labels")
                labels = labels[len(whole) :]
            step = _TEXTS if self._is_text else _ROWS
            for start in range(0, len(whole), step):
                rows = slice(start, min(start + step, len(whole)))
                yield Batch(values[rows], names, None if y is None else y[rows], whole[rows])

    def _columns(self, table: Table, label: str | None, ids: list[str]) -> tuple[list[str], bool]:
        """The feature columns and True, or those among which the first rows must decide and False."""
        spare = choosing.named_by(self._ignore, table) + (ids if self._id else [])
        if self._features:
            chosen = [
                name for name in choosing.named_by(self._features, table) if name not in [*spare, label]
            ]
            if not chosen:
                raise InputError("--features names no column that is not a label, an id or ignored")
            return chosen, True
        is_matrix = isinstance(table, Arrays) and any(len(shape) > 1 for shape in table.shapes.values())
        if self._names and table.has_header and not is_matrix:
            chosen = choosing.of_model(self._names, table)
            accounted = {*chosen, *spare, *ids, *([label] if label else usual_labels(table))}
            if self._is_learning and (left := [name for name in table.columns if name not in accounted]):
                say(f"Not using {listed(left)} of {table.name}: a model keeps its first features.")
            return chosen, True
        return choosing.candidates(table, label, spare), False

    def _usual_columns(self, block: Block, columns: list[str], tags: list[str]) -> list[str]:
        """`tags` are the columns of ids and labels."""
        if not self._is_text or any(choosing.holds_vectors(block.frame[name]) for name in columns):
            return choosing.numeric(block, columns, tags)
        others = [name for name in columns if name not in tags]
        texts = [name for name in others if name.lower() == "text"] or others
        if len(texts) != 1:
            raise InputError(
                f"say with --features which column of {block.table.name} holds the text: {listed(columns)}"
            )
        return texts

    def _values(self, block: Block, columns: list[str]) -> tuple[np.ndarray, list[str] | None]:
        """The features in the model's order, and their names. For a new model, the first rows fix both."""
        first = block.frame[columns[0]]
        if self._is_text and len(columns) == 1 and not choosing.holds_vectors(first):
            texts = first.cast(pl.String).str.strip_chars().replace("", None)
            if texts.null_count():
                raise block.fault(
                    texts.is_null().arg_true()[0], first.name, "the text is empty; drop the row"
                )
            return texts.to_numpy(), None
        values = block.numbers(columns)
        names = _names_of(block, columns) if block.table.has_header else None
        if self._width is None:
            block.table.check_unique(columns)
            self._names, self._width = names, values.shape[1]
        elif names and self._names:
            values = Named(names, values).select(self._names)
        if values.shape[1] != self._width:
            raise InputError(
                f"the model takes {self._width:,} values a row, but {block.table.name} gives "
                f"{values.shape[1]:,} (in {listed(columns)}); choose columns with --features or --ignore"
            )
        return values, self._names

    def _labels_apart(self) -> np.ndarray:
        reading: dict[str, Any] = self._reading | {"header": bool(self._label)}
        with read_table(self._labels, [self._label] if self._label else (), **reading) as table:
            column = table.columns[0] if len(table.columns) == 1 else label_column(table, self._label)
            parts = [self._spelling.column(block, column) for block in table.blocks([column])]
        labels = np.concatenate(parts or [np.empty(0, object)])
        return without_title(labels) if isinstance(table, Delimited) and not table.has_header else labels


def _names_of(block: Block, columns: list[str]) -> list[str] | None:
    """A name for each value. A lone column of vectors needs none, and so fits any later one."""
    is_vector = [choosing.holds_vectors(block.frame[name]) for name in columns]
    if is_vector == [True]:
        return None
    names = []
    for name, has_parts in zip(columns, is_vector, strict=True):
        names += [f"{name}[{at}]" for at in range(block[:1].numbers([name]).size)] if has_parts else [name]
    return names


def _for_model(values: np.ndarray, names: list[str] | None) -> Any:
    return values.tolist() if values.ndim == 1 else Named(names, values) if names else values
