"""A kernel with a width, and the options that ask for one."""

import numbers
import reprlib
from typing import Any

import msgspec
import numpy as np

from openknn.checks import MAX_MAGNITUDE, as_vector
from openknn.errors import InputError
from openknn.settings import as_choice, as_count
from openknn.smoothing.kernels import KERNELS

MAX_K = 65_536

Bandwidth = float | list[float] | str | None


class Window(msgspec.Struct, frozen=True):
    """A kernel of a fixed `width`, or one that each query stretches to its `k`-th nearest point."""

    kernel: str
    width: float = 1.0
    k: int | None = None

    def __post_init__(self) -> None:
        if self.kernel not in KERNELS or not 0 < self.width < np.inf or (self.k is not None and self.k < 1):
            raise ValueError(f"{self} is no window")


def checked_options(kernel: Any, bandwidth: Any, k: Any, rules: tuple[str, ...]) -> dict[str, Any]:
    """The three options as builtins. `rules` are the names that the bandwidth may be."""
    kernel = as_choice(kernel, "kernel", KERNELS)
    if k is not None:
        if bandwidth is not None:
            raise InputError("bandwidth and k each set the kernel's width; give only one of them")
        # The k-th point lies on the rim, where these kernels are zero.
        k = as_count(k, f"k for the {kernel} kernel", 2 if KERNELS[kernel].outer else 1, MAX_K)
    elif isinstance(bandwidth, str):
        bandwidth = as_choice(bandwidth, "bandwidth rule", rules)
    elif bandwidth is not None:
        bandwidth = _checked_widths(bandwidth)
    return {"kernel": kernel, "bandwidth": bandwidth, "k": k}


def _checked_widths(bandwidth: Any) -> Bandwidth:
    is_single = isinstance(bandwidth, numbers.Real)
    try:
        widths = as_vector([bandwidth] if is_single else bandwidth, None).astype(float)
    except InputError:
        widths = np.zeros(1)
    if isinstance(bandwidth, bool) or widths.min() < 1 / MAX_MAGNITUDE:
        raise InputError(
            f"bandwidth must be a number from {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g},"
            f" or one for each feature; got {reprlib.repr(bandwidth)}"
        )
    return widths.item() if is_single else widths.tolist()
