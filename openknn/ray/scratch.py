"""Arrays in a scratch file, for the few steps at which every vector passes through the driver."""

import math
import mmap
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

PIECE_BYTES = 16 * 2**20  # of vectors travel in one call
MEMORY_BYTES = 64 * 2**20  # a larger array goes to a file


def allocate(folder: Path, shape: Any, dtype: Any) -> np.ndarray:
    """Like `np.empty`, but a large array lies in a nameless file, so the system can drop its pages."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MEMORY_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # a mapping that meets a full disk kills the process
            os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), dtype).reshape(shape)


def pieces(count: int, row_bytes: int) -> list[slice]:
    """Cut `count` rows into pieces of at most `PIECE_BYTES`, or of one row.

    >>> pieces(3, PIECE_BYTES // 2)
    [slice(0, 2, None), slice(2, 4, None)]
    """
    step = max(PIECE_BYTES // max(row_bytes, 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]
