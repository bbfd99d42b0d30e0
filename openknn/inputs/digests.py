"""A short name for an input, by which to tell later that it has not changed."""

import hashlib

import numpy as np


def digest(item: str | np.ndarray) -> str:
    """Of a text, or of a vector's values whatever their type.

    >>> digest(np.float32([1, 2])) == digest(np.array([1, 2])) != digest(np.array([2, 1]))
    True
    """
    data = item.encode(errors="replace") if isinstance(item, str) else item.astype("<f8").tobytes()
    return hashlib.blake2b(data, digest_size=8).hexdigest()
