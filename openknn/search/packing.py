"""Forms: the types in which rows are kept. A row takes a narrow one only if that gives back every bit."""

from typing import Any

import numpy as np

from openknn.jit import helper, kernel
from openknn.search.native import Pointer, as_bytes, as_doubles, as_floats, as_ints, as_shorts

# Narrowest first. Kernels know neither type of 16-bit float, so both lie in integers.
UINT8, INT8, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = range(6)
DTYPES = tuple(map(np.dtype, ("u1", "i1", "u2", "u2", "f4", "f8")))
FORM_OF = {DTYPES[FLOAT32]: FLOAT32, DTYPES[FLOAT64]: FLOAT64}
ANY_FORM = (1 << len(DTYPES)) - 1  # a set of forms has a bit for each

_RUN = 1_024  # values between two looks at whether any form is still in doubt
_HALF_STEP = np.float32(2.0**-24)  # the smallest half float
_HALF_NORMAL = np.float32(2.0**-14)  # the smallest with an exponent
_HALF_LARGEST = np.float32(65_504)
_HALF_BIAS = 112 << 10  # by which its exponent lies below a float32's


def forms_that_hold(rows: np.ndarray) -> int:
    """The set of forms that hold all of these floats exactly.

    >>> [narrowest(forms_that_hold(np.array([value]))) for value in (200.0, -3.0, 0.5, 2.0**40, 4097.0, 0.1)]
    [0, 1, 2, 3, 4, 5]
    """
    return _forms_that_hold(rows.ravel())


def narrowest(forms: int) -> int:
    return (forms & -forms).bit_length() - 1


def is_narrow(rows: np.ndarray) -> bool:
    """Whether these floats could be kept in less room than float32 takes."""
    return narrowest(forms_that_hold(rows)) < FLOAT32


def packed(rows: np.ndarray, form: int) -> np.ndarray:
    """Floats, in a form that holds them. It may be `rows` itself."""
    if form not in (FLOAT16, BFLOAT16):
        return np.ascontiguousarray(rows, DTYPES[form])
    shorts = np.empty(rows.shape, DTYPES[form])
    _pack_shorts(np.ascontiguousarray(rows, np.float32).ravel(), form, shorts.ravel())
    return shorts


def unpacked(rows: np.ndarray, form: int, dtype: np.dtype) -> np.ndarray:
    """The floats that rows of some form stand for. It may be `rows` itself."""
    if form in (FLOAT16, BFLOAT16):
        shorts, rows = rows.ravel(), np.empty(rows.shape, np.float32)
        _unpack_shorts(shorts, form, rows.ravel())
    return rows.astype(dtype, copy=False)


@helper(strict=True)
def unpack(row: Pointer, form: int, width: int, values: Pointer) -> None:
    """Write a row out as the floats, of either size, that `values` points to."""
    if form == FLOAT32:
        for j in range(width):
            values[j] = as_floats(row)[j]
    elif form == FLOAT64:
        for j in range(width):
            values[j] = as_doubles(row)[j]
    elif form == UINT8:
        for j in range(width):
            values[j] = np.float32(row[j])
    elif form == INT8:
        for j in range(width):
            values[j] = np.float32(np.int8(row[j]))
    elif form == FLOAT16:
        for j in range(width):
            values[j] = _from_half(as_shorts(row)[j])
    else:
        for j in range(width):
            values[j] = np.uint32(as_shorts(row)[j] << 16).view(np.float32)


@helper(strict=True, inline=True)
def _from_half(bits: int) -> Any:
    """By integers, as not every processor has an instruction for it."""
    size = np.int32(bits & 0x7FFF)
    normal = np.uint32(size + _HALF_BIAS << 13).view(np.float32)
    value = np.float32(size) * _HALF_STEP if size < 0x400 else normal
    return -value if bits & 0x8000 else value


@kernel(strict=True, allocates=False)
def _unpack_shorts(shorts: np.ndarray, form: int, values: np.ndarray) -> None:
    unpack(as_bytes(shorts), form, len(shorts), as_floats(values))


@kernel(strict=True, allocates=False)
def _pack_shorts(values: np.ndarray, form: int, shorts: np.ndarray) -> None:
    for j in range(len(values)):
        bits, size = as_ints(values)[j], abs(values[j])
        half = np.int32(size / _HALF_STEP) if size < _HALF_NORMAL else (bits >> 13 & 0x3FFFF) - _HALF_BIAS
        shorts[j] = bits >> 16 if form == BFLOAT16 else bits >> 16 & 0x8000 | half


@kernel(strict=True, allocates=False, holds_gil=True)
def _forms_that_hold(values: np.ndarray) -> int:
    forms, sure = ANY_FORM, 1 << FLOAT64 | (values.itemsize == 4) << FLOAT32
    for first in range(0, len(values), _RUN):
        for j in range(np.uint64(first), np.uint64(min(first + _RUN, len(values)))):
            value = np.float32(values[j])
            bits, steps = np.float32(value).view(np.uint32), value / _HALF_STEP
            is_whole = (np.floor(value) == value) & (bits != 1 << 31)  # no byte is a negative zero
            is_half = (bits & 0x1FFF == 0) & (abs(value) <= _HALF_LARGEST) & (np.floor(steps) == steps)
            own = (is_whole & (value >= 0) & (value < 256)) << UINT8
            own |= (is_whole & (value >= -128) & (value < 128)) << INT8
            own |= is_half << FLOAT16 | (bits & 0xFFFF == 0) << BFLOAT16 | 1 << FLOAT32
            forms &= (own if value == values[j] else 0) | 1 << FLOAT64
        if forms == sure:
            break
    return forms
