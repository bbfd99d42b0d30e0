"""The leading principal axes of a table's points, by subspace iteration on a sample, in short steps."""

from collections.abc import Generator

import numpy as np

from openknn.search.table import Table

_ROUNDS = 3
_ROWS_AN_AXIS = 16  # in the sample
_FEWEST_ROWS = 2048
_PRODUCTS_A_STEP = 1 << 25


def leading_axes(
    table: Table, origin: np.ndarray, count: int, rng: np.random.Generator
) -> Generator[None, None, np.ndarray]:
    """Yield between steps, in which the table may change. Return `count` axes as columns, longest first."""
    slots = np.sort(rng.choice(table.size, min(max(_ROWS_AN_AXIS * count, _FEWEST_ROWS), table.size), False))
    rows = _PRODUCTS_A_STEP // (table.width * count) + 1
    axes = _directions(table, rng.choice(slots, count), origin).T @ rng.standard_normal((count, count), "f4")
    for _ in range(_ROUNDS):
        sums = np.zeros_like(axes)
        for first in range(0, len(slots), rows):
            yield
            sums += _stretched(_directions(table, slots[first : first + rows], origin), axes)
        yield
        axes = _orthonormal(sums)
    return axes


def _directions(table: Table, slots: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Offsets of length one, so that no outlier outweighs the other points."""
    offsets = table.points_in(np.minimum(slots, table.size - 1)) - origin
    offsets /= np.sqrt(np.einsum("ij,ij->i", offsets, offsets))[:, None] + np.float32(1e-18)
    return offsets


def _stretched(directions: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return directions.T @ (directions @ axes)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """The left singular vectors. Those that rounding would decide come out as zero."""
    columns = columns.astype(np.float64)
    squares, turn = np.linalg.eigh(columns.T @ columns)
    scales = np.where(squares > 1e-10 * squares[-1], 1 / np.sqrt(np.abs(squares) + 1e-300), 0)
    return (columns @ (turn * scales))[:, ::-1].astype(np.float32)
