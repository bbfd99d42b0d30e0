"""Turn squared distances into kernel weights."""

from typing import Any

import numpy as np
from numba import types

from openknn.jit import helper, kernel
from openknn.search import lanes
from openknn.search.lanes import BLOCK, Lanes, block_of, load_block, multiply_add
from openknn.search.native import Pointer, as_floats, call_llvm, intrinsic

GAUSSIAN, BOXCAR, EPANECHNIKOV, TRICUBE = range(4)

_RUN = 64 * BLOCK  # weights are summed in float32 for this long, and those sums in float64
_SAFE = 80  # squared widths, at which a Gaussian is still 1e20 times the least float32
_HALF_LOG2_E = 0.5 / np.log(2)
_LARGEST = float(np.finfo(np.float32).max)
# 2**x from -1/2 to 1/2, to a relative error of 2e-7: the Chebyshev interpolant, lowest power first.
_SERIES = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5])
    .convert(kind=np.polynomial.Polynomial)
    .coef.tolist()
)


@intrinsic
def _bits_as_floats(typing: Any, bits: Any) -> Any:
    floats = Lanes(types.float32, bits.count)
    return floats(bits), lambda _, builder, __, values: builder.bitcast(values[0], floats.vector)


@intrinsic
def _root(typing: Any, floats: Any) -> Any:
    name = f"llvm.sqrt.{floats.suffix}"
    return floats(floats), lambda _, builder, __, values: call_llvm(builder, name, floats.vector, values[0])


@helper(inline=True)
def _power_of_two(exponents: Any) -> Any:
    """For exponents of at most zero. Below -126.5, and for NaN, the result is exactly zero."""
    exponents = lanes.greater(exponents, -127.0)
    whole = lanes.to_ints(exponents)
    rest = exponents - lanes.to_floats(whole)
    series = multiply_add(rest, _SERIES[5], _SERIES[4])
    series = multiply_add(multiply_add(series, rest, _SERIES[3]), rest, _SERIES[2])
    series = multiply_add(multiply_add(series, rest, _SERIES[1]), rest, _SERIES[0])
    return series * _bits_as_floats((whole + 127) << 23)


@helper(inline=True)
def _compact(squares: Any, shape: int, reach: float) -> Any:
    """The kernels that end where the squared distance is `reach`."""
    if shape == BOXCAR:  # any excess over `reach`, magnified, takes the 1 away
        return lanes.greater(lanes.lesser((reach - squares) * _LARGEST * _LARGEST + 1.0, 1.0), 0.0)
    ratios = lanes.lesser(squares / reach, 1.0)
    if shape == EPANECHNIKOV:
        return 1.0 - ratios
    rest = 1.0 - ratios * _root(ratios)
    return rest * rest * rest


@helper(inline=True)
def _least(squares: Pointer, columns: int) -> float:
    least = load_block(squares)
    for column in range(BLOCK, columns, BLOCK):
        least = lanes.lesser(load_block(squares + column), least)
    return lanes.least(least)


@kernel(allocates=False, strict=True)
def weigh(
    squares: np.ndarray, shape: int, widths: np.ndarray, weights: np.ndarray, log_sums: np.ndarray
) -> None:
    """Give the log of each row's summed kernel, whose peak is 1, and `weights` in proportion to its terms.

    Rows are whole blocks long, and `weights` may be `squares`. Where a Gaussian could underflow, it is
    taken relative to the nearest point's.
    """
    columns = squares.shape[1]
    for row in range(len(squares)):
        source, target = as_floats(squares) + row * columns, as_floats(weights) + row * columns
        reach, nearest = widths[row] * widths[row], np.float32(0)
        if shape == GAUSSIAN and lanes.least(load_block(source)) > _SAFE * reach:  # one near point would do
            nearest = _least(source, columns)
        rate, total = min(_HALF_LOG2_E / reach, _LARGEST), 0.0
        for start in range(0, columns, _RUN):
            sums = block_of(0.0)
            for column in range(start, min(start + _RUN, columns), BLOCK):
                if shape == GAUSSIAN:
                    terms = _power_of_two((nearest - load_block(source + column)) * rate)
                else:
                    terms = _compact(load_block(source + column), shape, reach)
                lanes.store(target + column, terms)
                sums += terms
            total += lanes.total(sums)
        log_sums[row] = np.log(total) - nearest / (2 * reach)


@kernel(strict=True)
def class_shares(slots: np.ndarray, weights: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """Each code's share of each row's weight. With no `slots`, column i is slot i."""
    shares = np.zeros((len(weights), count))
    for row in range(len(weights)):
        for column in range(slots.shape[1] or len(codes)):
            shares[row, codes[slots[row, column] if len(slots) else column]] += weights[row, column]
        total = 0.0
        for code in range(count):
            total += shares[row, code]
        for code in range(count):
            shares[row, code] /= total
    return shares
