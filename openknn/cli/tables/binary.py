"""Parquet, and numpy's .npy and .npz."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.lib import format as npy

from openknn.checks import MAX_WIDTH
from openknn.cli.tables.table import BLOCK_BYTES, Table
from openknn.cli.terminal import listed
from openknn.errors import InputError, LimitError, OpenKNNError


class Parquet(Table):
    unit = "row"

    def __init__(self, name: str, file: IO[bytes]) -> None:
        with reading(name):
            self._scan = pl.scan_parquet(file)
            super().__init__(name, self._scan.collect_schema().names())

    def _frames(self, columns: list[str]) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        with reading(self.name):
            positions = {name: position for position, name in enumerate(self.columns)}
            scan, done = self._scan.select(pl.nth([positions[name] for name in columns])), 0
            row_bytes = int(scan.head(1).collect().estimated_size()) + 8
            for frame in scan.collect_batches(chunk_size=max(BLOCK_BYTES // row_bytes, 1)):
                frame.columns = columns
                yield frame, done + np.arange(1, len(frame) + 1)
                done += len(frame)


class Arrays(Table):
    """Each array is a column, whose cells are vectors if it has more than one axis."""

    unit = "row"

    def __init__(self, name: str, file: IO[bytes], is_archive: bool) -> None:
        with reading(name):
            streams = {"": file}
            if is_archive:
                archive = zipfile.ZipFile(file)
                members = [member for member in archive.namelist() if member.endswith(".npy")]
                streams = {member.removesuffix(".npy"): archive.open(member) for member in members}
            arrays = {title: _Array(stream) for title, stream in streams.items()}
        arrays = {title: array for title, array in arrays.items() if array.shape}
        if not arrays:
            raise InputError(f"{name} holds no array of rows; unpack an archive, or save a workbook as .xlsx")
        super().__init__(name, list(arrays))
        self._arrays = dict(zip(self.columns, arrays.values(), strict=True))
        self.shapes = {column: array.shape for column, array in self._arrays.items()}

    def _frames(self, columns: list[str]) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        arrays = {column: self._arrays[column] for column in columns}
        count, *others = {array.shape[0] for array in arrays.values()}
        if others:
            raise InputError(f"{self.name}: {listed(columns)} differ in length; choose with --features")
        step = max(BLOCK_BYTES // max(sum(array.row_bytes for array in arrays.values()), 8), 1)
        for start in range(0, count, step):
            size = min(step, count - start)
            with reading(self.name):
                frame = pl.DataFrame({column: array.take(size) for column, array in arrays.items()})
            yield frame, start + np.arange(1, size + 1)


class _Array:
    """An array that is read from its stream some rows at a time."""

    def __init__(self, stream: IO[bytes]) -> None:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
        )
        self.shape, self._is_by_column, self._dtype = read_header(stream)
        self._stream, self._width = stream, math.prod(self.shape[1:])
        self.row_bytes = self._width * self._dtype.itemsize
        self._unread: Any = None

    def take(self, count: int) -> np.ndarray:
        if self._dtype.kind not in "biufUS":
            raise ValueError(f"it holds {self._dtype} values, not plain numbers or text")
        if not 0 < self._width <= MAX_WIDTH:
            raise LimitError(f"a row has {self._width:,} values; it must have from 1 to {MAX_WIDTH:,}")
        if not self._is_by_column:
            rows = self._read(count)
        else:  # every row is spread over the whole file
            if self._unread is None:
                self._unread = self._read(self.shape[0]).reshape(self.shape, order="F")
            rows, self._unread = self._unread[:count], self._unread[count:]
        rows = rows.astype(str if self._dtype.kind == "S" else self._dtype.newbyteorder("="), copy=False)
        return rows.reshape(count, -1) if self._width > 1 else rows.reshape(count)

    def _read(self, count: int) -> np.ndarray:
        return np.frombuffer(self._stream.read(count * self.row_bytes), self._dtype, count * self._width)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """The libraries raise errors of many kinds for a damaged file."""
    try:
        yield
    except OpenKNNError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise InputError(f"cannot read {name}: {error}; save it again") from error
