"""Arrays that grow and shrink without being copied."""

import contextlib
import ctypes
import math
import mmap
import sys
from typing import Any

import numpy as np

from openknn.search.native import CACHE_LINE

# Linux resizes a mapping by editing page tables. Below this size, and elsewhere, a copy does the job.
_SMALLEST_MAPPING = 1 << 20 if sys.platform == "linux" else math.inf
_HUGE_PAGE = 2 << 20
_NOTHING = np.empty(0, np.uint8)


class Buffer:
    """An `array` of rows that starts on a cache line, at `address`. New rows are zero."""

    def __init__(self, dtype: Any, shape: tuple[int, ...] = (), rows: int = 0) -> None:
        self._dtype, self._shape = np.dtype(dtype), shape
        self.row_bytes = self._dtype.itemsize * math.prod(shape)
        self._memory: Any = _NOTHING
        self._rows = 0
        self.resize(rows)

    def __len__(self) -> int:
        return self._rows

    def resize(self, rows: int) -> None:
        """Change the number of rows. Views of the old array stay readable, but may go stale."""
        size = rows * self.row_bytes
        # Only a mapping of whole huge pages keeps them when it moves. One that is filled at once
        # would pay for the last of them in full, so it is rounded up only if that is a small share.
        grows_gradually = self._rows < rows < 2 * self._rows
        if size >= (_SMALLEST_MAPPING if grows_gradually else 24 * _HUGE_PAGE):
            size += -size % _HUGE_PAGE
        if size != len(self._memory) and (size < _SMALLEST_MAPPING or not self._remap(size)):
            memory = _allocate(size)
            if kept := min(size, len(self._memory)):
                memoryview(memory)[:kept] = memoryview(self._memory)[:kept]
            self._memory = memory
        self._view(rows)

    def mend(self, most: float = math.inf) -> None:
        """Make `array` and `address` sound again, with at most so many rows, after a broken-off `resize`."""
        self._view(int(min(self._rows, len(self._memory) // self.row_bytes, most)))

    def _remap(self, size: int) -> bool:
        if not isinstance(self._memory, mmap.mmap):
            return False
        del self.array
        try:
            self._memory.resize(size)
        except (BufferError, OSError):  # somebody holds a view, which must not be left dangling
            self.mend()
            return False
        return True

    def _view(self, rows: int) -> None:
        values = np.frombuffer(self._memory, self._dtype, rows * self.row_bytes // self._dtype.itemsize)
        self.array = values.reshape(rows, *self._shape)
        self.address, self._rows = self.array.ctypes.data, rows


def fitted(capacity: int, needed: int) -> int:
    """The capacity to have for `needed` rows: the present one, unless it is too small or half empty."""
    if needed > capacity:
        return max(needed, capacity + capacity // 2, 64)
    return capacity if needed >= capacity // 2 else max(needed + needed // 4, min(capacity, 64))


def return_freed_memory() -> None:
    """After a bulk load: glibc would keep tens of megabytes of its working memory for later use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _allocate(size: int) -> Any:
    if size < _SMALLEST_MAPPING:
        spare = np.zeros(size + CACHE_LINE, np.uint8)
        start = -spare.ctypes.data % CACHE_LINE
        return spare[start : start + size]
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size:,} bytes") from error
    with contextlib.suppress(OSError):  # huge pages spare random reads most of their TLB misses
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
