"""Pictures, which need the `plot` extra."""

from importlib.util import find_spec

if not find_spec("matplotlib"):
    raise ImportError("pictures need matplotlib; install openknn's `plot` extra")
