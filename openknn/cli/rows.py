"""Files as a model takes them: batches of vectors or texts, with their labels and ids."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openknn.cli import features as choosing
from openknn.cli.labelling import Spelling, label_column, usual_labels, without_title
from openknn.cli.marks import Marks
from openknn.cli.sources import Source, sources
from openknn.cli.tables import Block, Table, read_table
from openknn.cli.tables.delimited import Delimited
from openknn.cli.tables.exports import Export, is_export
from openknn.cli.tables.galleries import Gallery
from openknn.cli.tables.table import EmptyError
from openknn.cli.terminal import counted, listed, say
from openknn.cli.vectors import Vectors
from openknn.errors import InputError
from openknn.inputs import text
from openknn.inputs.columns import Named

_ROWS = 2**15  # in a batch, which bounds the memory of its verdicts
_TEXTS = 2**10
_LESSON_ROWS, _LESSON_VALUES = 2**21, 2**24
_MESSAGE_ROWS = 250_000  # the most that a server takes at once


@dataclass(frozen=True)
class Batch:
    values: np.ndarray  # a vector, a row of cells or a text for each row
    names: list[str] | None
    labels: Any
    block: Block
    source: Source
    marks: dict[str, list[Any]]  # the rows' "refs", "metas", "sessions" and "weights", if they have any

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


class Lesson(NamedTuple):
    """Rows to learn in one call."""

    values: np.ndarray
    names: list[str] | None
    labels: np.ndarray
    marks: dict[str, list[Any]]

    @property
    def X(self) -> Any:
        return _for_model(self.values, self.names)

    def take(self, rows: list[int]) -> "Lesson":
        marks = {name: [column[row] for row in rows] for name, column in self.marks.items()}
        return Lesson(self.values[rows], self.names, self.labels[rows], marks)


class Rows:
    """The rows of files, folders or standard input, fitted to a model. Keywords are the user's options.

    Rows have labels if `label` is among the keywords, even as None. Or else `of_class` gives its label to
    all but those that a gallery lists under another. Such rows have `Marks` too, as do those `is_observed`.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        model: Any,
        *,
        features: Sequence[str],
        ignore: Sequence[str],
        id: Sequence[str],
        session: str | None = None,
        in_session: str | None = None,
        meta: Sequence[str] = (),
        of_class: str | None = None,
        needs_refs: str | None = None,
        is_observed: bool = False,
        **reading: Any,
    ) -> None:
        self._paths, self._reading, self._id, self._of_class = paths, reading, id, of_class
        self._is_labelled = "label" in reading
        self._needs_marks = self._is_labelled or bool(of_class) or is_observed
        self._label, self._labels = reading.pop("label", None), reading.pop("labels", None)
        self._model, self._n_faults = model, 0
        self._encoder = model.options.get("encoder")
        self._vectors = Vectors(model, features, ignore)
        self._marks = Marks(id, session, in_session, meta, needs_refs)
        self.id_columns: list[str] = []  # of the latest file
        self.spelling = Spelling(model.classes if self._is_labelled or of_class else ())

    def __iter__(self) -> Iterator[Batch]:
        labels, count = self._labels_apart() if self._labels else None, 0
        for source, table in self._tables():
            for batch in self._batches(source, table, None if labels is None else labels[count:]):
                count += len(batch.block)
                yield batch
        if labels is not None and count != len(labels):
            cure = "; if the first is a header, name it with --label" * (len(labels) == count + 1)
            raise InputError(f"there are {count:,} rows but {len(labels):,} labels in {self._labels}{cure}")
        if self._is_labelled:
            self.spelling.mention_slips()

    @property
    def flaws(self) -> list[str]:
        """The fields in which a verdict on these rows can name columns."""
        return ["missing"] * bool(self._vectors.names) + ["unseen"] * bool(self._vectors.worded)

    def forgive(self, report: Callable[[Block, str], None]) -> None:
        """Go on past a row of standard input that cannot be read, and tell `report` of it in its turn."""

        def on_fault(block: Block, message: str) -> None:
            self._n_faults += 1
            say(message)
            report(block, message)

        self._vectors.on_fault = on_fault

    def finish(self) -> None:
        """Fail if any row was forgiven. Call it when all that came of the others is safe."""
        if self._n_faults:
            raise InputError(f"{counted(self._n_faults, 'row')} of standard input could not be read")

    def lessons(self, is_remote: bool) -> Iterator[Lesson]:
        """The rows in large parts, since a model tunes itself better and less often on more rows at once."""
        most = 16 * _TEXTS if self._vectors.is_text else _MESSAGE_ROWS if is_remote else _LESSON_ROWS
        parts: list[Lesson] = []
        count = 0
        self._vectors.is_learning = True
        for batch in self:
            count += len(batch.values)
            is_full = count > most or count * batch.values[:1].size > _LESSON_VALUES
            if parts and (is_full or batch.values.ndim != parts[0].values.ndim):
                yield _joined(parts)
                count = len(batch.values)
            self._marks.check_distinct(batch.block, batch.marks.get("refs", ()))
            parts.append(Lesson(batch.values, batch.names, batch.labels, batch.marks))
        if not parts:
            raise InputError("there are no rows to read")
        yield _joined(parts)

    def whole(self) -> Lesson:
        """All the rows at once."""
        parts = list(self.lessons(is_remote=False))
        if len({part.values.ndim for part in parts}) > 1:
            raise InputError("the rows are partly texts and partly vectors; give one kind at a time")
        return _joined(parts)

    def vectors(self, values: np.ndarray) -> np.ndarray:
        """A batch's values, with texts and categories encoded and blanks filled in, for a model in memory."""
        if (
            values.ndim == 2
            and (names := self._vectors.names)
            and (self._vectors.worded or np.isnan(values).any())
        ):
            from openknn.recognition.keeper import vectors_of

            return vectors_of(self._model, Named(names, values))
        return np.asarray(text.encode(self._encoder, values.tolist())) if values.ndim == 1 else values

    def _tables(self) -> Iterator[tuple[Source, Table]]:
        empty = []
        for source in sources(self._paths):
            expected = [self._label] if self._label and not self._labels else self._vectors.names or ()
            gallery = Gallery(self._label, self._vectors.keys)
            try:
                with read_table(
                    source.path,
                    expected,
                    may_be_prose=self._may_be_prose(source),
                    gallery=gallery,
                    forgives=self._vectors.on_fault is not None and str(source.path) == "-",
                    **self._reading,
                ) as table:
                    yield source, Export(table) if is_export(table.columns) else table
            except EmptyError:
                if source.name is None:
                    raise
                empty.append(source.name)
        if empty:
            say(f"Found no examples in {counted(len(empty), 'file')}: {listed(empty, 3)}.")

    def _may_be_prose(self, source: Source) -> bool:
        needs_labels = self._is_labelled and not self._labels and (self._label or source.label is None)
        is_table = {".csv", ".tsv"} & set(map(str.lower, source.path.suffixes))
        return self._vectors.is_text and not (
            self._vectors.chosen or self._marks.names_columns or needs_labels or is_table
        )

    def _batches(self, source: Source, table: Table, labels: np.ndarray | None) -> Iterator[Batch]:
        label = self._label_column(source, table) if labels is None else None
        ids = choosing.named_by(self._id, table) if self._id else choosing.usual_ids(table)
        self.id_columns = ids
        tags = [*ids, *([label] if label else usual_labels(table))]
        spare = [*self._marks.begin(table, source), *filter(None, [label])]
        for whole, values in self._vectors.read(table, label, spare, tags, are_rows=labels is not None):
            marks = self._marks.of(whole, values) if self._needs_marks else {}
            y = self.spelling.column(whole, label) if label else labels
            if (exported := marks.pop("labels", None)) and labels is None:
                y = np.array(exported, object)
            if labels is not None:
                if len(labels) < len(whole):
                    raise InputError(f"{table.name} has more rows than {self._labels} has labels")
                labels = labels[len(whole) :]
            elif y is None and (self._is_labelled or self._of_class):
                y = np.full(len(whole), self.spelling.label(self._label_of(source)), object)
            step, names = _TEXTS if self._vectors.is_text else _ROWS, self._vectors.names
            for start in range(0, len(whole), step):
                rows = slice(start, min(start + step, len(whole)))
                own = {name: column[rows] for name, column in marks.items()}
                yield Batch(values[rows], names, None if y is None else y[rows], whole[rows], source, own)

    def _label_column(self, source: Source, table: Table) -> str | None:
        if isinstance(table, Export):
            return None
        if self._of_class:
            return "label" if table.is_gallery and "label" in table.columns else None
        if not self._is_labelled or (source.label and not self._label and not usual_labels(table)):
            return None
        return label_column(table, self._label)

    def _label_of(self, source: Source) -> str:
        """The folders within a class's own folder are its sittings, say, and no other classes."""
        if self._of_class and not (source.is_in_class and self._of_class not in str(source.name).split("/")):
            return self._of_class
        return source.label or ""

    def _labels_apart(self) -> np.ndarray:
        reading: dict[str, Any] = self._reading | {"header": bool(self._label)}
        with read_table(self._labels, [self._label] if self._label else (), **reading) as table:
            column = table.columns[0] if len(table.columns) == 1 else label_column(table, self._label)
            parts = [self.spelling.column(block, column) for block in table.blocks([column])]
        labels = np.concatenate(parts or [np.empty(0, object)])
        return without_title(labels) if isinstance(table, Delimited) and not table.has_header else labels


def _joined(parts: list[Lesson]) -> Lesson:
    """Empties the list, so that the parts are freed before the model needs memory."""
    values, names, labels, _ = zip(*parts, strict=True)
    marks: dict[str, list[Any]] = {name: [] for part in parts for name in part.marks}
    for name, column in marks.items():
        for part in parts:
            column += part.marks.get(name) or [1.0 if name == "weights" else None] * len(part.values)
    parts.clear()
    return Lesson(np.concatenate(values), names[-1], np.concatenate(labels), marks)


def _for_model(values: np.ndarray, names: list[str] | None) -> Any:
    return values.tolist() if values.ndim == 1 else Named(names, values) if names else values
