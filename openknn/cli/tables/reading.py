"""Open a table. Its format is told by its first bytes, so a pipe or a misnamed file reads the same."""

import gzip
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from openknn.archive import FilePath
from openknn.cli.tables import json_lines, prose, text, workbook, yaml_text
from openknn.cli.tables.binary import Arrays, Parquet
from openknn.cli.tables.delimited import Delimited
from openknn.cli.tables.galleries import Gallery
from openknn.cli.tables.table import Table
from openknn.errors import InputError

STANDARD_INPUT = "standard input"
_GZIP, _PARQUET, _NPY, _ZIP = b"\x1f\x8b", b"PAR1\x15", b"\x93NUMPY", b"PK\x03\x04"
_NO_TABLES = {
    b"OPENKNN\0": "a model; give the model first",
    b"\xd0\xcf\x11\xe0": "an old or a locked workbook; save it as .xlsx without a password, or as CSV",
    b"\x80\x04\x95": "a pickle, which could run code; save the vectors with numpy.save",
    b"\x80\x05\x95": "a pickle, which could run code; save the vectors with numpy.save",
    **dict.fromkeys(
        (b"\xff\xd8\xff", b"\x89PNG", b"fLaC\0", b"OggS\0"),
        "a picture or a sound; save its embedding, and give that",
    ),
}


@contextmanager
def read_table(
    path: FilePath,
    expected: Sequence[str] = (),
    *,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    may_be_prose: bool = False,
    gallery: Gallery | None = None,
    forgives: bool = False,
) -> Iterator[Table]:
    """The table in a file, or on standard input if `path` is "-".

    Parameters
    ----------
    expected : sequence of str
        Columns that the caller will ask for, which help to find the header.
    header, decimal, encoding : optional
        Whether there is a header, the decimal mark, and the text's encoding. By default the file shows them.
    sheet : str, optional
        Which of a workbook's sheets, if several are filled.
    may_be_prose : bool
        Take each line for one text, unless the first names a column "text".
    gallery : Gallery, optional
        Makes a row of each example that JSON or YAML lists under a label.
    forgives : bool
        Note the lines that cannot be parsed in the table's `faults`, and go on.
    """
    is_stdin = str(path) == "-"
    name = STANDARD_INPUT if is_stdin else str(path)
    if is_stdin and sys.stdin.isatty():
        raise InputError("there are no rows to read; name a file, or pipe one in")
    faults: dict[int, InputError] | None = {} if forgives else None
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
            elif head.startswith(_NPY):
                table = Arrays(name, _rewound(stream, head, stack), is_archive=False)
            elif head.startswith(_ZIP):
                if workbook.is_workbook(file := _rewound(stream, head, stack), name):
                    table = workbook.read_workbook(name, file, sheet, expected, header)
                else:
                    table = Arrays(name, file, is_archive=True)
            else:
                pieces = text.pieces(stream, _checked(head, name), name, encoding)
                table = _text_table(
                    pieces, name, expected, header, may_be_prose and not header, gallery, faults
                )
            table.decimal, table.faults = decimal or table.decimal, faults
            yield table
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"cannot unpack {name}: {error}") from error


def _checked(head: bytes, name: str) -> bytes:
    for start, what in _NO_TABLES.items():
        if head.startswith(start):
            raise InputError(f"{name} is {what}")
    return head


def _text_table(
    pieces: Iterator[str],
    name: str,
    expected: Sequence[str],
    header: bool | None,
    may_be_prose: bool,
    gallery: Gallery | None,
    faults: dict[int, InputError] | None,
) -> Table:
    head = next(pieces, "")
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in (".yaml", ".yml"):
        return yaml_text.read_yaml(name, chain([head], pieces), gallery)
    if json_lines.opens(head):
        return json_lines.read_json(name, head, pieces, gallery, faults)
    if suffix not in (".csv", ".tsv") and header is None and yaml_text.opens(head):
        return yaml_text.read_yaml(name, chain([head], pieces), gallery)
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
