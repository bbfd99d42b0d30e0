"""The check on the weights that users give their examples."""

import numbers
import reprlib
from typing import Any

import numpy as np

from openknn.errors import InputError

_LIGHTEST, _HEAVIEST = 1e-9, 1e9


def as_weight(value: Any, what: str = "weight") -> float:
    is_number = type(value) is float or isinstance(value, numbers.Real)
    if not (is_number and _LIGHTEST <= value <= _HEAVIEST):
        raise InputError(
            f"{what} is {reprlib.repr(value)}; give a number from {_LIGHTEST:g} to {_HEAVIEST:g},"
            " or leave out an example that should not count"
        )
    return float(value)


def as_weights(values: Any, count: int) -> np.ndarray:
    """One checked weight for each of `count` rows. None weighs all alike."""
    if values is None:
        return np.ones(count)
    values = np.asarray(values, object)
    if values.shape != (count,):
        raise InputError(
            f"got {count} rows but weights of shape {values.shape}; give one weight for each row"
        )
    return np.array([as_weight(value, f"the weight of row {row}") for row, value in enumerate(values)])
