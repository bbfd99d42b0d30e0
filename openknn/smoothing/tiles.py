"""Squared distances from queries to all points, taken from differences so that nothing cancels."""

import numpy as np

from openknn.jit import kernel
from openknn.search import lanes
from openknn.search.buffer import Buffer, fitted
from openknn.search.lanes import BLOCK, block_of, load_block, multiply_add
from openknn.search.native import as_floats


class Tiles:
    """Points by slot, turned so that one load gives one feature of `BLOCK` of them.

    Unused slots lie at infinity, where every kernel is zero.
    """

    def __init__(self, width: int) -> None:
        self._blocks, self._size = Buffer(np.float32, (width, BLOCK)), 0

    @property
    def columns(self) -> int:
        """The number of points, rounded up to whole blocks."""
        return -(-self._size // BLOCK) * BLOCK

    def extend(self, points: np.ndarray) -> None:
        self._fit(self._size + len(points))
        _write(self._blocks.array, self._size, points)
        self._size += len(points)

    def remove(self, slot: int) -> None:
        """Move the last point into this slot, as an Index does."""
        self._size -= 1
        last = self._size // BLOCK, slice(None), self._size % BLOCK
        self._blocks.array[slot // BLOCK, :, slot % BLOCK] = self._blocks.array[last]
        self._blocks.array[last] = np.inf
        self._fit(self._size)

    def measure(self, queries: np.ndarray, squares: np.ndarray) -> None:
        """Fill `squares`, which has a row of `columns` values for each query."""
        _measure(self._blocks.array, queries, squares)

    def _fit(self, size: int) -> None:
        had = len(self._blocks)
        wanted = -(-fitted(had * BLOCK, size) // BLOCK)
        if wanted != had:
            self._blocks.resize(wanted)
            self._blocks.array[had:] = np.inf


@kernel(allocates=False)
def _write(blocks: np.ndarray, first: int, points: np.ndarray) -> None:
    for i in range(len(points)):
        for j in range(points.shape[1]):
            blocks[(first + i) // BLOCK, j, (first + i) % BLOCK] = points[i, j]


@kernel(allocates=False)
def _measure(blocks: np.ndarray, queries: np.ndarray, squares: np.ndarray) -> None:
    """Each sum runs over the features in order, whether its query goes alone or with three others."""
    (count, width), columns = queries.shape, squares.shape[1]
    for column in range(0, columns, BLOCK):
        block, row = as_floats(blocks) + column * width, 0
        while row < count:
            x, out = as_floats(queries) + row * width, as_floats(squares) + (row * columns + column)
            a = b = c = d = block_of(0.0)
            if row + 4 <= count:
                for j in range(width):
                    values = load_block(block + j * BLOCK)
                    p, q = values - x[j], values - x[j + width]
                    a, b = multiply_add(p, p, a), multiply_add(q, q, b)
                    p, q = values - x[j + 2 * width], values - x[j + 3 * width]
                    c, d = multiply_add(p, p, c), multiply_add(q, q, d)
                lanes.store(out + columns, b)
                lanes.store(out + 2 * columns, c)
                lanes.store(out + 3 * columns, d)
                row += 4
            else:
                for j in range(width):
                    p = load_block(block + j * BLOCK) - x[j]
                    a = multiply_add(p, p, a)
                row += 1
            lanes.store(out, a)
