"""A tracker's state, from format 1 to format 2."""

import numpy as np

from openknn.archive import State

_BOX, _BANDS, _NO_CLASS = 4, 16, -1


def from_format_1(state: State) -> State:
    """Keep the tracks, their ids and looks, and what was learned of motion, scores and time."""
    state = dict(state)
    frame, frames = state.pop("step")
    state["clock"] = {"step": frame, "frame": [frame, frames], "gaps": [1, 0], "saved": [0.0, 0]}
    state["scores"] = _scores(state.pop("score_tally"))
    state["tracks"] = _tracks(state["tracks"])
    if state["width"] == _BOX:
        state["scene"] = _box_scene(state["scene"])
    if appearance := state["appearance"]:
        lost = [[key, track, _NO_CLASS] for key, track in appearance["lost_tracks"]]
        state["appearance"] = appearance | {"lost_tracks": lost}
    return state | {"format": 2}


def _tracks(old: np.ndarray) -> np.ndarray:
    ids, real, merit, hits, unseen, age, detection = old[:, :7].T
    quality = 4 * (merit + 0.35)  # a track was reported from a merit of -0.35, and now is from a quality of 0
    classes, gaps, scores, bands = (np.full(len(old), value) for value in (_NO_CLASS, 0, np.nan, _BANDS))
    columns = [ids, classes, real, hits, gaps, unseen, age, detection, scores, bands, quality, quality]
    for start in range(7, old.shape[1], 5):  # each axis gains its latest innovation
        columns += [*old[:, start : start + 5].T, np.zeros(len(old))]
    return np.ascontiguousarray(np.column_stack(columns))


def _box_scene(old: State) -> State:
    return {
        "learned": np.column_stack([old["speeds"] / float(old["count"]), np.zeros((_BOX, 2))]),
        "counts": np.array([old["count"], 0.0]),
        "strays": 0.12,
        "shakes": np.zeros((2, 2)),
        "border": np.tile([-np.inf, 0], (2, 2, 1)),
    }


def _scores(old: np.ndarray) -> State:
    """Scores were counted in bins of equal width, and now are in bands of equally many, with a sample."""
    _, mean, variance = old[:3]
    seen, continued = (np.append(0, counts.cumsum()) for counts in old[3:].reshape(2, _BANDS))
    edges = mean + np.sqrt(variance) * np.linspace(-3, 3, _BANDS + 1)
    sample = np.interp(np.random.default_rng(0).uniform(0, seen[-1], min(int(seen[-1]), 1000)), seen, edges)
    bands = np.linspace(0, seen[-1], _BANDS + 1)
    tally = np.zeros((4, _BANDS + 1))
    tally[:2, :_BANDS] = np.diff(bands), np.diff(np.interp(bands, seen, continued))
    return {"sample": sample, "tally": tally}
