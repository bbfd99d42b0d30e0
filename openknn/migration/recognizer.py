"""A Recognizer's state of format 1. All that was fitted is left behind, so it is fitted again on opening."""

import numpy as np

from openknn.archive import State

_INFERRED, _MERGED = 1, 2


def upgraded(old: State) -> State:
    reserve, ageing = old["upkeep"]["sample"], old["ageing"]
    return {
        "format": 2,
        **{name: old[name] for name in ("options", "intake", "labels", "next_id", "drift")},
        "examples": old["decider"] and _examples(old["decider"]["gallery"]["examples"]),
        "reserve": reserve and reserve | {"examples": _examples(reserve["examples"])},
        "observations": old["discovery"] and _observations(old["discovery"]),
        "records": {"ids": [], "records": []},
        "monitor": {"sources": [], "ended": [], "next_episode": 0},
        "ageing": {
            "count": ageing["examples"],
            "marks": ageing["marks"],
            "renewed": np.empty((0, 2), np.int64),
        },
        "fitted": None,
    }


def _examples(old: State) -> State:
    """Only its weight showed that a self-labelled point had been merged."""
    is_merged = (old["sources"] == _INFERRED) & (old["weights"] > 1)
    origins = np.where(is_merged, np.uint8(_INFERRED | _MERGED), old["sources"])
    return {name: old[name] for name in ("ids", "vectors", "codes", "weights")} | {
        "origins": origins,
        "sessions": None,
    }


def _observations(old: State) -> State:
    """Held points had no session."""
    marks = old["held"]["marks"]
    wider = np.zeros(len(marks), [*marks.dtype.descr, ("session", "<i8")])
    for name in marks.dtype.names:
        wider[name] = marks[name]
    return old | {"held": old["held"] | {"marks": wider}}
