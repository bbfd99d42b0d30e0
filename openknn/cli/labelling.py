"""Labels from cells and from the command line, where everything is text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import polars as pl

from openknn.cli.tables import Block, Table, numerals
from openknn.cli.tables.binary import Arrays
from openknn.cli.tables.table import LABEL_NAMES
from openknn.cli.terminal import listed, say
from openknn.errors import InputError
from openknn.inputs.columns import column_key
from openknn.labels import Label, as_label

_NO_LABEL = {"NA", "N/A", "n/a", "#N/A", "nan", "NaN", "NULL", "null"}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WHOLE_FLOAT = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,]0+|(\.[0-9]+)?[eE]\+[0-9]+)")


class NoLabelsError(InputError):
    def __init__(self, table: Table) -> None:
        self.source = table.name
        super().__init__(
            f"say with --label which column of {table.name} holds the labels: {listed(table.columns, 20)}"
            if len(table.columns) > 1
            else f"{table.name} has one column, so no labels; give --labels FILE, or use `openknn enroll`"
        )


class Spelling:
    """Turns text into labels: a model's own if one is written so, an int for "7", or else a str."""

    def __init__(self, classes: Iterable[Label]) -> None:
        self._labels = {tidy(str(label)): label for label in classes}
        self._labels |= {str(label): label for label in classes}
        self._labels |= {str(label).lower(): label for label in classes if isinstance(label, bool)}
        self._old = set(classes)

    def label(self, text: str, is_typed: bool = False) -> Label:
        """With `is_typed`, the text comes from a format that could have held a number, and stays text."""
        if text in self._labels:
            return self._labels[text]
        if not (text := tidy(text)):
            raise InputError("the label is empty; fill it in, or give unlabelled rows to `openknn observe`")
        new = as_label(text if is_typed else as_written(text))
        return self._labels.setdefault(text, new)

    def column(self, block: Block, column: str) -> np.ndarray:
        """A label for each row."""
        cells = block.frame[column]
        if cells.dtype.is_nested():
            raise block.fault(
                0, column, "a vector is no label; choose another --label, or give --labels FILE"
            )
        is_typed = block.table.is_typed and not cells.dtype.is_numeric()
        texts = (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String).fill_null("")
        distinct = texts.unique(maintain_order=True)
        written = distinct.to_list() if is_typed else _without_needless_points(distinct.to_list())
        labels = np.empty(len(distinct), object)
        for at, text in enumerate(written):
            try:
                is_flag = cells.dtype == pl.Boolean and text
                labels[at] = text == "true" if is_flag else self.label(text, is_typed)
            except InputError as error:
                raise block.fault(texts.index_of(distinct[at]) or 0, column, str(error)) from None
        return labels[texts.cast(pl.Enum(distinct)).to_physical().to_numpy()]

    def mention_slips(self) -> None:
        """Point out new labels that may be mistakes, though "a", "A" and "NA" may well be three classes."""
        if blanks := sorted(_NO_LABEL.intersection(self._labels.values()) - self._old):
            say(f"Taking {listed(blanks)} for a class. If it means no label, `openknn forget` deletes it.")
        families = defaultdict(list)
        for label in dict.fromkeys(self._labels.values()):
            families[column_key(str(label)).rstrip(".")].append(label)
        twins = [labels for labels in families.values() if len(labels) > 1 and set(labels) - self._old]
        if twins:
            others = f", as do {len(twins) - 1:,} more sets" if len(twins) > 1 else ""
            say(
                f"The labels {listed(twins[0])} look alike but are separate classes{others}; "
                "`openknn rename` merges them."
            )


def label_column(table: Table, name: str | None) -> str:
    if name:
        return table.find(name)
    found = usual_labels(table)
    if len(found) != 1:
        raise NoLabelsError(table)
    table.check_unique(found)
    return found[0]


def usual_labels(table: Table) -> list[str]:
    """The columns whose names say that they hold labels. Outside an archive, y may be a coordinate."""
    usual = (*LABEL_NAMES, "y") if isinstance(table, Arrays) else LABEL_NAMES
    return [column for column in table.columns if column_key(column) in usual]


def without_title(labels: np.ndarray) -> np.ndarray:
    """A lone column's labels, less the first if that is plainly the column's name."""
    if len(labels) < 2 or not isinstance(labels[0], str):
        return labels
    is_title = column_key(labels[0]) in LABEL_NAMES or all(type(label) is int for label in labels[1:])
    return labels[is_title:]


def as_written(text: str) -> str | int:
    """An int for "7", but not for "007"."""
    return int(text) if _INTEGER.fullmatch(text) else text


def tidy(text: str) -> str:
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip().strip("\0")
    return re.sub(r"^'(?=[-+=@])", "", text)  # the apostrophe that keeps a spreadsheet from running it


def _without_needless_points(texts: list[str]) -> list[str]:
    """Programs write the classes 1 and 2 as 1.0 and 2.0, but beside 1.5 the label 1.0 stays as it is."""
    if not all(_INTEGER.fullmatch(text) or _WHOLE_FLOAT.fullmatch(text) for text in texts if text):
        return texts
    values = numerals.as_floats(pl.Series(texts), ".")
    return [
        str(int(value)) if _WHOLE_FLOAT.fullmatch(text) and value.is_integer() else text
        for text, value in zip(texts, values, strict=True)
    ]
