"""An estimate of the memory that a model takes."""

import gc
from typing import Any

import numpy as np

_FEW = 32  # a container with more items holds one for each point, and is not worth looking into


def array_bytes(model: Any) -> int:
    """The size of the arrays in a model's parts, with the room that they keep spare.

    >>> from openknn import Store
    >>> store = Store()
    >>> ids = store.add_many(np.ones((1_000, 250), "f4"))
    >>> 1e6 < array_bytes(store) < 3e6
    True
    """
    sizes: dict[int, int] = {}  # of each array's memory, which views share
    seen, waiting = set(), [model]
    while waiting:
        part = waiting.pop()
        if isinstance(part, np.ndarray):
            owner = part if part.base is None else part.base
            sizes[id(owner)] = getattr(owner, "nbytes", part.nbytes)
        elif id(part) not in seen and _is_worth_opening(part):
            seen.add(id(part))
            waiting += gc.get_referents(part)
    return sum(sizes.values())


def _is_worth_opening(part: Any) -> bool:
    if type(part) in (dict, list, tuple):
        return len(part) <= _FEW
    return type(part).__module__.startswith("openknn.")
