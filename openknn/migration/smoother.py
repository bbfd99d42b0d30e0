"""The state of a density or a regression of format 1, which knew no column names."""

from openknn.archive import State


def upgraded(old: State) -> State:
    return old | {"format": 2, "intake": {"encoder": None, "columns": None}}
