"""A tracker of boxes that release 0.1.0 saved. Run with that release, this file writes it afresh."""

from pathlib import Path

import numpy as np
import pytest

from openknn import Tracker

FILE = Path(__file__).with_name("boxes-format-1.knn")
LOOKS = np.random.default_rng(0).normal(size=(3, 16))


def frame(t, present):
    """Three walkers, each with its own score and look. The third comes back far from where it left."""
    places = np.array([[3 * t, 0], [400, 2 * t], [800 + 5000 * (t > 20), 0]])[present]
    looks = np.random.default_rng(t).normal(LOOKS, 0.1)[present]
    return np.hstack([places, places + np.array([40, 90])]), np.array([0.9, 0.7, 0.8])[present], looks, 0.5


def test_its_tracks_its_pace_and_its_memory_are_kept():
    tracker = Tracker.load(FILE)
    assert (tracker.options, len(tracker)) == ({"patience": 5, "memory": 9}, 2)
    tracks = tracker.update(*frame(30, [0, 1]))
    assert [(track.id, track.detection, track.score) for track in tracks] == [(1, 0, 0.9), (2, 1, 0.7)]
    assert [track.velocity for track in tracks] == pytest.approx(np.array([[6, 0], [0, 4]]), abs=0.1)
    for t in range(31, 36):
        tracks = tracker.update(*frame(t, [0, 1, 2]))
    assert [(track.id, track.detection) for track in tracks] == [(1, 0), (2, 1), (3, 2)]
    assert Tracker.from_state(tracker.state()).update([]) == tracker.update([])


if __name__ == "__main__":
    old = Tracker(patience=5, memory=9)
    for step in range(30):
        old.update(*frame(step, [0, 1, 2] if step < 15 else [0, 1]))
    old.save(FILE)
