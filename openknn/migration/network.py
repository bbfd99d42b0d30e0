"""A trained network's state of format 1."""

from openknn import archive


def upgraded(state: archive.State) -> archive.State:
    """Those networks were scaled to unit length with no lift."""
    return {**state, "format": 2, "lift": 0.0}
