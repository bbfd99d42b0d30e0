"""One sheet of an .xlsx workbook. It is read as CSV would be, so titles and totals are passed over alike."""

import re
import zipfile
from collections.abc import Sequence
from typing import IO, Any

import polars as pl

from openknn.cli.tables import numerals
from openknn.cli.tables.binary import reading
from openknn.cli.tables.delimited import Delimited
from openknn.cli.tables.table import EmptyError
from openknn.cli.terminal import listed, say
from openknn.errors import InputError, LimitError

_MAX_BYTES, _MAX_CELLS = 2**29, 2**25
_EXTENT = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')


def is_workbook(file: IO[bytes], name: str) -> bool:
    with reading(name):
        return "xl/workbook.xml" in zipfile.ZipFile(file).namelist()


def read_workbook(
    name: str, file: IO[bytes], sheet: str | None, expected: Sequence[str], has_header: bool | None
) -> Delimited:
    import fastexcel

    with reading(name):
        _check_size(zipfile.ZipFile(file), name)
        file.seek(0)
        book = fastexcel.read_excel(file.read())
        title, texts = _chosen(book, name, sheet)
        values = _cells(book, title, "float").to_polars()
    cells = list(map(_exact, texts.to_polars(), values))
    if any(column.str.contains(r"^[-+]?[\d.]+,\d+$").any() for column in cells):
        # Texts such as 1,5 set the decimal mark, and must not turn the true number 1.234 into 1234.
        cells = list(map(_beyond_doubt, cells, values))
    text = pl.DataFrame(cells).write_csv(include_header=False, separator="\t")
    table = Delimited(
        name, "sep=\t\n" + text.replace("\r\n", "\n"), iter(()), expected, has_header, first_line=0
    )
    table.unit = "row"
    return table


def _check_size(archive: zipfile.ZipFile, name: str) -> None:
    """The library holds every cell up to the last row and column, even an empty one."""
    if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
        raise LimitError(f"{name} unpacks to over {_MAX_BYTES:,} bytes; save the sheet as CSV")
    for member in archive.namelist():
        if member.startswith("xl/worksheets/") and (
            extent := _EXTENT.search(archive.open(member).read(4096))
        ):
            width = sum(26**at * (letter - ord("@")) for at, letter in enumerate(reversed(extent[1])))
            if width * int(extent[2]) > _MAX_CELLS:
                raise LimitError(
                    f"a sheet of {name} reaches to {extent[1].decode()}{int(extent[2])}, which is over "
                    f"{_MAX_CELLS:,} cells; delete stray cells, or save the sheet as CSV"
                )


def _chosen(book: Any, name: str, wanted: str | None) -> tuple[str, Any]:
    titles = book.sheet_names
    if wanted is not None:
        if not (found := [title for title in titles if title.casefold() == wanted.casefold()]):
            raise InputError(f"{name} has no sheet {wanted!r}; its sheets are {listed(titles, 20)}")
        return found[0], _cells(book, found[0], "string")
    sheets = ((title, _cells(book, title, "string")) for title in titles)
    filled = {title: sheet for title, sheet in sheets if sheet.width and sheet.visible == "visible"}
    if not filled:
        raise EmptyError(f"{name} is empty")
    tables = {title: sheet for title, sheet in filled.items() if min(sheet.width, sheet.height) > 1} or filled
    if len(tables) > 1:
        raise InputError(f"{name} has the sheets {listed(list(tables), 20)}; choose one with --sheet")
    if len(filled) > 1:
        say(f"Reading the sheet {listed(list(tables))} of {name}; --sheet chooses another.")
    return tables.popitem()


def _cells(book: Any, title: str, dtype: str) -> Any:
    return book.load_sheet(title, header_row=None, skip_rows=0, dtypes=dtype)


def _exact(texts: pl.Series, values: pl.Series) -> pl.Series:
    """The library rounds a number to nine decimals when it gives it as text."""
    is_rounded = texts.cast(pl.Float64, strict=False) != values
    return values.cast(pl.String).zip_with(is_rounded.fill_null(False), texts)


def _beyond_doubt(texts: pl.Series, values: pl.Series) -> pl.Series:
    is_in_doubt = texts.str.contains(numerals.AMBIGUOUS) & values.is_not_null()
    return (texts + "0").zip_with(is_in_doubt.fill_null(False), texts)
