"""What tells one build of openknn from another. Only the same build is sure to repeat a call exactly."""

import functools
import hashlib
from pathlib import Path

import numpy as np


@functools.cache
def this_build() -> bytes:
    """A digest of the source, the numerical libraries and the processor."""
    import numba
    import scipy
    from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

    versions = np.__version__, numba.__version__, scipy.__version__
    digest = hashlib.sha256(repr((versions, get_host_cpu_name(), get_host_cpu_features().flatten())).encode())
    package = Path(__file__).parent.parent
    for path in sorted(package.rglob("*.*")):
        if "__pycache__" not in path.parts and path.is_file():
            digest.update(path.read_bytes())
    return digest.digest()[:16]
