"""What is particular to boxes: a camera that moves, a picture that ends, and a detector's habits."""

from collections import Counter

import numpy as np
import pytest

from openknn import Tracker
from tests.tracking.street import CLUTTER, Street
from tests.tracking.test_tracker import ids, shaped


def walkers(rng, count=8):
    places, velocities = rng.uniform(0, 1000, (count, 2)), rng.normal(0, 1.5, (count, 2))
    return [rng.normal(places + t * velocities, 0.5) for t in range(80)]


@pytest.mark.parametrize("camera", ["shaken", "bumped", "whipped round", "swaying"])
def test_a_motion_common_to_all_boxes_breaks_no_track(rng, camera):
    t = np.arange(80)[:, None]
    shifts = {
        "shaken": rng.normal(0, 30, (80, 2)) * (t > 10),
        "bumped": (t >= 40) * np.array([150, -90]),
        "whipped round": (t - 30).clip(0, 20) * np.array([90, 0]),
        "swaying": 200 * np.sin(t / np.array([3, 5])) * (t / 20).clip(0, 1),
    }[camera]
    tracker = Tracker()
    frames = [tracker.update(shaped("boxes", each)) for each in walkers(rng) + shifts[:, None]]
    assert len(ids(frames[5])) == 8
    assert all(ids(frame) == ids(frames[5]) for frame in frames[5:])


def test_a_hidden_box_moves_with_the_camera(rng):
    tracker, frames = Tracker(), []
    for t, places in enumerate(walkers(rng)):
        seen = places[:-1] if 30 <= t < 45 else places
        frames.append(tracker.update(shaped("boxes", seen + np.array([120 * (t > 35), 0]))))
    assert ids(frames[-1]) == ids(frames[20])


def test_a_fast_box_may_turn_among_still_ones(rng):
    tracker, still = Tracker(), rng.uniform(2000, 4000, (15, 2))
    for _ in range(100):
        tracker.update(shaped("boxes", rng.normal(still, 0.2)))
    path = [[25 * min(t, 20), 25 * max(t - 20, 0)] for t in range(40)]
    frames = [tracker.update(shaped("boxes", [place, *still])) for place in path]
    assert {ids(frame).get(0) for frame in frames[3:]} == {16}


def test_a_box_that_has_left_the_picture_is_not_reported():
    tracker = Tracker()
    for t in range(31):
        boxes = [[100, 0, 140, 90], [300 + 10 * t, 0, min(400 + 10 * t, 620), 90]]
        assert all(track.position[2] < 621 for track in tracker.update(boxes) if t > 24)
    assert [(track.id, track.detection) for track in tracker.update([])] == [(1, None)]


@pytest.mark.parametrize("cut", [-1, 2, 5])  # all detections, the sure ones, and the very surest
def test_from_a_moving_car_most_sure_boxes_keep_one_id(cut):
    tracker, given, true, false = Tracker(), Counter(), 0, []
    for _, found in Street().views(11):
        found = found[found[:, 4] > cut]
        is_sure = (found[:, 5] != CLUTTER) & (found[:, 4] > 2)
        true += is_sure.sum()
        followed = ids(tracker.update(found[:, :4], found[:, 4]))
        false += [row in followed for row in np.flatnonzero(found[:, 5] == CLUTTER)]
        for row, id in followed.items():
            given[found[row, 5], id] += is_sure[row]
    longest = {target: count for (target, _), count in reversed(given.most_common())}
    assert sum(longest.values()) > 0.85 * true
    assert cut > 0 or np.mean(false) < 0.25


@pytest.mark.parametrize("scores", [[0.9, 0.8, 0.1], [1, 1, 1], [1, 1, 0], None])
def test_a_steady_box_is_reported_whatever_its_score(scores):
    tracker = Tracker()
    frames = [tracker.update(shaped("boxes", [[t, 0], [300, t], [600, 0]]), scores) for t in range(60)]
    assert all(len(frame) == 3 for frame in frames[1:])


@pytest.mark.parametrize("rate", [0.1, 1, 10])  # false boxes a frame
def test_false_boxes_alone_start_next_to_no_tracks(rng, rate):
    tracker, found = Tracker(), set()
    for _ in range(300):
        corners = rng.uniform(0, (1920, 1080), (rng.poisson(rate), 2))
        boxes = np.hstack([corners, corners + rng.uniform(20, 100, (len(corners), 1)) * (1, 2)])
        found |= {track.id for track in tracker.update(boxes)}
    assert len(found) <= 2 + 0.01 * 300 * rate


def test_a_new_box_is_reported_at_once_where_new_boxes_last():
    tracker = Tracker()
    for t in range(60):
        tracks = tracker.update(shaped("boxes", [[200 * each, t] for each in range(1 + t // 3)]))
        assert t < 30 or len(tracks) == 1 + t // 3
