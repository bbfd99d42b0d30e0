"""Plain text, with one text on each line."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from openknn.cli.tables.table import Table

_HEADER = re.compile(r'(?i)\s*+(.*[,;\t])?[" ]*+text[" ]*+([,;\t].*)?\n')


def opens(text: str) -> bool:
    """Whether the first line is a text, and not a header with a column called "text"."""
    return not _HEADER.match(text)


class Prose(Table):
    def __init__(self, name: str, head: str, rest: Iterator[str]) -> None:
        super().__init__(name, ["text"])
        self._pieces = chain([head], rest)

    def _frames(self, columns: list[str]) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        before = 0
        for piece in self._pieces:
            texts = pl.Series("text", piece.split("\n")[:-1], pl.String)
            filled = (texts.str.strip_chars() != "").arg_true()
            yield texts.gather(filled).to_frame(), before + 1 + filled.to_numpy().astype(int)
            before += len(texts)
