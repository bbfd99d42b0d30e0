"""Checks on the ids, and on the counts, numbers and names, that callers give as arguments and options."""

import numbers
import reprlib
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from openknn.errors import InputError


def is_id(value: Any) -> bool:
    """Whether the value could be the id of a point, a record or a group."""
    return (type(value) is int or isinstance(value, np.integer)) and 0 <= int(value) < 2**63


def as_count(value: Any, name: str, least: int = 1, most: int = 2**63 - 1) -> int:
    """The value as a plain int within these limits.

    >>> as_count(2.5, "k")
    Traceback (most recent call last):
    openknn.errors.InputError: k must be a whole number of 1 or more; got 2.5
    """
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        wanted = f"of {least} or more" if most == 2**63 - 1 else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {wanted}; got {reprlib.repr(value)}")
    return int(value)


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """The one of `choices` that the value spells, in any letter case.

    >>> as_choice("Boxcar", "kernel", ["gaussian", "boxcar"])
    'boxcar'
    """
    if not isinstance(value, str) or value.lower() not in choices:
        raise InputError(f"unknown {name} {reprlib.repr(value)}; choose from {', '.join(choices)}")
    return value.lower()


def as_number(value: Any, name: str, fits: Callable[[Any], bool], wanted: str) -> float:
    """The value as a plain float, if it is a number that `fits`.

    >>> as_number(5, "recall", lambda share: 0 < share <= 1, "above 0 and at most 1")
    Traceback (most recent call last):
    openknn.errors.InputError: recall must be above 0 and at most 1; got 5
    """
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not fits(value):
        raise InputError(f"{name} must be {wanted}; got {reprlib.repr(value)}")
    return float(
        max(min(value, sys.float_info.max), -sys.float_info.max) if isinstance(value, int) else value
    )


def as_switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False; got {reprlib.repr(value)}")
    return bool(value)
