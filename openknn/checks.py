"""Turn what callers pass as vectors into arrays that kernels can trust."""

import numbers
import reprlib
from typing import Any

import numpy as np

from openknn.errors import InputError, LimitError

MAX_WIDTH = 65_536
MAX_MAGNITUDE = 1e15  # squared distances at the greatest width still fit float32

_SAFE_SQUARE = MAX_MAGNITUDE**2 / 2
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def as_vector(x: Any, width: int | None) -> np.ndarray:
    """Check one vector, and return it as a contiguous, writable float32 or float64 array.

    The result may be `x` itself: copy it to keep it, and never write to it. Types that float32 cannot
    hold exactly become float64. A `width` of None accepts any width up to `MAX_WIDTH`.

    Examples
    --------
    >>> as_vector([1, 2, 3], 3)
    array([1., 2., 3.])
    >>> as_vector([1, float("nan")], None)
    Traceback (most recent call last):
    openknn.errors.InputError: column 1 is nan; fill in or drop missing and infinite values
    """
    if not (type(x) is np.ndarray and x.shape == (width,) and x.dtype in _FLOATS and x.flags.carray):
        x = _as_array(x, width)
        if x.ndim == 2 and len(x) == 1:  # a sparse row, or a model's output for one input
            x = x[0]
        if x.ndim != 1:
            raise InputError(
                f"expected one vector, got shape {x.shape}; flatten it, or pass a batch to the _many call"
            )
        _check_width(len(x), width)
        x = _as_floats(x)
    if not float(np.vdot(x, x)) < _SAFE_SQUARE:
        _check_values(x)
    return x


def as_matrix(X: Any, width: int | None) -> np.ndarray:
    """Check a batch with one vector a row, as `as_vector` checks one. An empty list is a batch of no rows.

    Examples
    --------
    >>> as_matrix([[1, 2], [3, "four"]], 2)
    Traceback (most recent call last):
    openknn.errors.InputError: row 1, column 1 is 'four', not a number; encode it as numbers first
    """
    X = _as_array(X, width)
    if X.shape in ((0,), (0, 0)):
        return np.empty((0, width or 0), np.float32)
    if X.ndim != 2:
        cure = "wrap a single vector in a list" if X.ndim < 2 else "flatten each item to one row"
        raise InputError(f"expected a batch with one vector a row, got shape {X.shape}; {cure}")
    _check_width(X.shape[1], width)
    X = _as_floats(X)
    if len(X) and not -MAX_MAGNITUDE <= float(X.min()) <= float(X.max()) <= MAX_MAGNITUDE:
        _check_values(X)
    return X


def _as_array(values: Any, width: int | None) -> np.ndarray:
    if hasattr(type(values), "toarray"):  # scipy.sparse: a wrong width could be vast once dense
        _check_width(values.shape[-1], width)
        return values.toarray()
    if hasattr(type(values), "detach"):  # a tensor that tracks gradients refuses to convert
        values = values.detach()
        if values.is_floating_point() and values.element_size() < 4:  # numpy has no bfloat16
            values = values.float()
    if hasattr(type(values), "filled"):  # numpy.ma: what lies under the mask is not data
        values = values.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(_uneven_rows(values, width) or f"cannot read this as numbers: {error}") from None
    if array.ndim == 0:
        raise InputError(f"expected a list or array of numbers, got {reprlib.repr(values)}")
    # One text value makes numpy turn the numbers beside it into text, which would hide the culprit.
    return np.asarray(values, object) if array.dtype.kind in "US" else array


def _uneven_rows(rows: Any, width: int | None) -> str | None:
    if isinstance(rows, list | tuple) and all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        expected = width or len(rows[0])
        for number, row in enumerate(rows):
            if len(row) != expected:
                return f"row {number} has {len(row)} values, expected {expected}; all rows need one width"
    return None


def _check_width(found: int, width: int | None) -> None:
    if width is not None and found != width:
        raise InputError(f"expected {width} values in a vector, got {found}; all vectors need one width")
    if found == 0:
        raise InputError("a vector needs at least one value, got none")
    if found > MAX_WIDTH:
        raise LimitError(f"a vector has {found:,} values, over the limit of {MAX_WIDTH:,}; reduce its width")


def _as_floats(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "O":
        for place, value in np.ndenumerate(array):
            if not isinstance(value, numbers.Number | np.bool_) or isinstance(value, complex):
                cure = "fill in or drop missing values" if value is None else "encode it as numbers first"
                raise InputError(f"{_name(place)} is {reprlib.repr(value)}, not a number; {cure}")
            if isinstance(value, int) and abs(value) > MAX_MAGNITUDE:  # it may not even fit float64
                raise _too_large(place, f"an integer of {value.bit_length()} bits")
    elif array.dtype.kind not in "biuf":
        raise InputError(f"expected real numbers, got {array.dtype} values; convert them to floats")
    array = np.ascontiguousarray(array, np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
    # numba would compile every kernel a second time for a read-only or unaligned array.
    return array if array.flags.carray else array.copy()


def _check_values(array: np.ndarray) -> None:
    good = np.abs(array) <= MAX_MAGNITUDE
    if not good.all():
        place = np.unravel_index(good.argmin(), array.shape)
        if np.isfinite(array[place]):
            raise _too_large(place, f"{array[place]:.3g}")
        raise InputError(f"{_name(place)} is {array[place]}; fill in or drop missing and infinite values")


def _too_large(place: tuple, value: str) -> LimitError:
    return LimitError(f"{_name(place)} is {value}, beyond the limit of {MAX_MAGNITUDE:g}; rescale the column")


def _name(place: tuple) -> str:
    return f"row {place[0]}, column {place[1]}" if len(place) == 2 else f"column {place[0]}"
