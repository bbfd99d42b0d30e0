"""Open a table. Its format is told by its first bytes, so a pipe or a misnamed file reads the same."""

import gzip
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from openknn.archive import FilePath
from openknn.cli.tables import json_lines, prose, text
from openknn.cli.tables.binary import Arrays, Parquet
from openknn.cli.tables.delimited import Delimited
from openknn.cli.tables.table import Table
from openknn.errors import InputError

_GZIP, _PARQUET, _NPY, _ZIP = b"\x1f\x8b", b"PAR1\x15", b"\x93NUMPY", b"PK\x03\x04"
_NO_TABLES = {
    b"OPENKNN\0": "a model; give the model first",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
}


@contextmanager
def read_table(
    path: FilePath,
    expected: Sequence[str] = (),
    *,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    may_be_prose: bool = False,
) -> Iterator[Table]:
    """The table in a file, or on standard input if `path` is "-".

    Parameters
    ----------
    expected : sequence of str
        Columns that the caller will ask for, which help to find the header.
    header, decimal, encoding : optional
        Whether there is a header, the decimal mark, and the text's encoding. By default the file shows them.
    may_be_prose : bool
        Take each line for one text, unless the first names a column "text".
    """
    is_stdin = str(path) == "-"
    name = "standard input" if is_stdin else str(path)
    if is_stdin and sys.stdin.isatty():
        raise InputError("there are no rows to read; name a file, or pipe one in")
    with ExitStack() as stack:
        stream: Any = sys.stdin.buffer if is_stdin else stack.enter_context(Path(path).open("rb"))
        try:
            head = text.gather(stream)
            if head.startswith(_GZIP):
                stream = gzip.GzipFile(fileobj=_rewound(stream, head, stack))
                head = text.gather(stream)
            table: Table
            if head.startswith(_PARQUET):
                table = Parquet(name, _rewound(stream, head, stack))
            elif head.startswith((_NPY, _ZIP)):
                table = Arrays(name, _rewound(stream, head, stack), is_archive=head.startswith(_ZIP))
            else:
                pieces = text.pieces(stream, _checked(head, name), name, encoding)
                table = _text_table(pieces, name, expected, header, may_be_prose and not header)
            table.decimal = decimal or table.decimal
            yield table
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"cannot unpack {name}: {error}") from error


def _checked(head: bytes, name: str) -> bytes:
    for start, what in _NO_TABLES.items():
        if head.startswith(start):
            raise InputError(f"{name} is {what}")
    return head


def _text_table(
    pieces: Iterator[str], name: str, expected: Sequence[str], header: bool | None, may_be_prose: bool
) -> Table:
    head = next(pieces, "")
    if json_lines.opens(head):
        return json_lines.JsonLines(name, head, pieces)
    if may_be_prose and prose.opens(head):
        return prose.Prose(name, head, pieces)
    return Delimited(name, head, pieces, expected, header)


def _rewound(stream: Any, head: bytes, stack: ExitStack) -> Any:
    """The stream from its start. A pipe goes to a temporary file, as these formats need to seek."""
    if stream.seekable() and not isinstance(stream, gzip.GzipFile):
        stream.seek(0)
        return stream
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(head)
    shutil.copyfileobj(stream, file)
    file.seek(0)
    return file
