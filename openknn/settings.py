"""Checks on the counts and names that callers give as options."""

import numbers
import reprlib
from collections.abc import Collection
from typing import Any

from openknn.errors import InputError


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
