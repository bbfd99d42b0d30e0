import pickle

import numpy as np
import pytest

from benchmarks.tracking_radar import Radar, run
from openknn import Tracker
from openknn.errors import DamagedFileError, InputError, LimitError


def shaped(kind, places):
    """Points, or boxes around them."""
    places = np.reshape(places, (-1, 2)).astype(float)
    return places if kind == "points" else np.hstack([places - (20, 45), places + np.array([20, 45])])


def ids(tracks):
    return {track.detection: track.id for track in tracks if track.detection is not None}


kinds = pytest.mark.parametrize("kind", ["points", "boxes"])


@kinds
@pytest.mark.parametrize("noise", [0, 0.5])
def test_crossing_objects_keep_their_ids(rng, kind, noise):
    tracker = Tracker()
    places = [rng.normal([[6 * t, 3 * t], [243 - 6 * t, 3 * t]], noise) for t in range(40)]
    frames = [tracker.update(shaped(kind, pair)) for pair in places]
    assert frames[0] == []
    assert all(ids(frame) == {0: 1, 1: 2} for frame in frames[3:])
    assert frames[-1][0].position == pytest.approx(shaped(kind, [234, 117])[0], abs=1.5)
    assert frames[-1][1].velocity == pytest.approx((-6, 3), abs=0.5)


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize(("speed", "noise"), [(0, 0), (0, 1), (1, 0), (5, 1)])
def test_one_point_is_one_track(rng, width, speed, noise):
    tracker = Tracker()
    frames = [tracker.update(rng.normal(speed * t, noise, (1, width))) for t in range(30)]
    assert all(ids(frame) == {0: 1} for frame in frames[6:])


@kinds
def test_a_sharp_turn_does_not_break_a_track(kind):
    tracker = Tracker()
    frames = [
        tracker.update(shaped(kind, [[4 * min(t, 25), 4 * max(t - 25, 0)], [900, t]])) for t in range(50)
    ]
    assert all(ids(frame) == {0: 1, 1: 2} for frame in frames[3:])


@kinds
def test_empty_frames_are_bridged_until_patience_ends(kind):
    for patience, expected in ((50, 1), (5, 2)):
        tracker = Tracker(patience=patience)
        assert tracker.update([], [], []) == []
        frames = [tracker.update([] if 20 <= t < 30 else shaped(kind, [5 * t, 0])) for t in range(40)]
        assert (frames[29], ids(frames[-1]), len(tracker)) == ([], {0: expected}, 1)


@kinds
@pytest.mark.parametrize("unit", [1e-3, 3600])
def test_uneven_time_steps_in_any_unit(rng, kind, unit):
    tracker, now = Tracker(), 0
    for frame, dt in enumerate([*rng.uniform(0.3, 2, 30), 0, 8, 1]):
        now += dt
        tracks = tracker.update(
            shaped(kind, rng.normal([[8 * now, 0], [8 * now - 70, 0]], 0.3)), dt=dt * unit
        )
        assert frame < 5 or ids(tracks) == {0: 2, 1: 1}
    assert tracks[0].velocity[0] * unit == pytest.approx(8, rel=0.1)


@kinds
def test_units_and_the_order_of_detections_change_nothing(rng, kind):
    trackers = Tracker(), Tracker()
    for blips, features, truth in Radar(frames=40).sweeps(0):
        detections, scores = shaped(kind, blips), rng.normal(truth >= 0)
        first = trackers[0].update(detections, scores, features)
        second = trackers[1].update(detections[::-1] / 4096 + 3, 50 * scores[::-1] - 9, 1000 * features[::-1])
        assert ids(first) == {len(blips) - 1 - row: id for row, id in ids(second).items()}
    assert len(first) >= 8


def test_clutter_alone_starts_next_to_no_tracks():
    assert sum(run(Radar(targets=0, clutter=30), seed, appearance=False)[3] for seed in range(2)) <= 6


def test_targets_that_come_after_nothing_but_clutter_are_followed():
    tracker, followed = Tracker(), 0
    for blips, _, _ in Radar(targets=0, frames=150).sweeps(0):
        tracker.update(blips)
    for blips, _, truth in Radar(targets=3, frames=50, detected=1).sweeps(1):
        followed += sum(truth[row] >= 0 for row in ids(tracker.update(blips)))
    assert followed > 110


@pytest.mark.parametrize("speed", [50, 120])
def test_boxes_that_move_further_than_their_size_are_followed(speed):
    tracker = Tracker()
    frames = [tracker.update(shaped("boxes", [[speed * t, 0], [speed * t, 700]])) for t in range(20)]
    assert all(ids(frame) == {0: 1, 1: 2} for frame in frames[7:])


def test_appearance_tells_a_bounce_from_a_crossing():
    tracker = Tracker()
    for t in range(-20, 20):
        tracks = tracker.update([[-abs(t), 0], [abs(t), 0]], features=np.eye(2))
    assert ids(tracks) == {0: 1, 1: 2}


@pytest.mark.parametrize("nothing", [None, [np.nan, np.nan]])
def test_detections_may_lack_a_vector(nothing):
    tracker = Tracker()
    for t in range(-20, 20):
        features = [[1, 0], [0, 1] if t < -10 or t % 3 else nothing, nothing]
        tracks = tracker.update([[-abs(t), 0], [abs(t), 0], [t, 50]], features=features)
    assert {row: ids(tracks)[row] for row in (0, 1)} == {0: 1, 1: 3}
    assert len(ids(tracker.update([[-20, 0], [20, 0], [20, 50]], features=[nothing] * 3))) == 3


@kinds
def test_classes_never_share_a_track(kind):
    tracker = Tracker()
    for t in range(30):
        place = shaped(kind, [3 * t, 0])
        tracks = tracker.update(place, [0.5 + t], classes=[-1 if t == 10 else 7 if t < 20 else 2])
        if t in (10, 19):
            assert [(track.id, track.class_id, track.score) for track in tracks] == [(1, 7, 0.5 + t)]
    assert [(track.id, track.class_id) for track in tracks] == [(2, 2)]
    assert {(track.score, track.class_id) for track in tracker.update(place + 3)} == {(None, 2)}


@kinds
@pytest.mark.parametrize("gaps", [[2], [3], [8], [60], [4, 3, 5], [5, 5, 5, 5, 5, 10]], ids=str)
def test_a_detector_that_runs_on_some_frames_only(rng, kind, gaps):
    tracker, runs, speed = Tracker(), np.cumsum([0, *gaps * 30])[:25], 12 / gaps[0]
    for frame in range(runs[-1]):
        places = shaped(kind, [[speed * frame, 0], [900 - speed * frame, 200]])
        tracks = tracker.update(rng.normal(places, 0.1) if frame in runs else [], dt=0.04)
        if frame >= runs[5]:
            assert [track.id for track in tracks] == [1, 2]
            assert [track.position for track in tracks] == pytest.approx(places, abs=2)
            assert bool(ids(tracks)) == (frame in runs)
    assert tracks[0].velocity[0] * 0.04 == pytest.approx(speed, rel=0.1)
    assert [tracker.update([]) for _ in range(10 * gaps[0])][-1] == []


def test_appearance_halves_the_identity_switches_on_radar():
    plain, looks = (run(Radar(), 0, appearance=appearance) for appearance in (False, True))
    assert looks[0] <= plain[0] / 2 > 0
    for _, blips, followed, false in (plain, looks):
        assert followed > 0.95 * blips
        assert false < 10


def test_low_scores_that_flicker_start_no_track(rng):
    tracker = Tracker()
    for t in range(60):
        ghosts = [[300 * ghost + 50 * (t // 4), 500 + 300 * (t // 4)] for ghost in range(3)]
        boxes = shaped("boxes", [[t, 0], [300, t], *ghosts])
        tracks = tracker.update(boxes, rng.normal([90, 60, 20, 20, 20]))
        assert t < 30 or set(ids(tracks)) == {0, 1}


def visit(tracker, rng, looks, absence, classes=None):
    """Show each of `looks` at a new place for a while, and return their ids."""
    places = rng.uniform(0, 50_000, (len(looks), 2))
    for t in range(10):
        tracks = tracker.update(shaped("boxes", places + t), features=rng.normal(looks, 0.2), classes=classes)
    for _ in range(absence):
        tracker.update([])
    return [ids(tracks)[row] for row in range(len(looks))]


@pytest.mark.parametrize("together", [1, 3])
@pytest.mark.parametrize("absence", [2, 80])
def test_a_lost_track_is_recognised_elsewhere_and_a_stranger_is_not(rng, together, absence):
    tracker, known, strangers = Tracker(), *rng.normal(size=(2, together, 32))
    first = visit(tracker, rng, known, absence)
    assert not set(first) & set(visit(tracker, rng, strangers, absence))
    assert visit(tracker, rng, known, absence) == first


@pytest.mark.parametrize("absence", [2, 80])
def test_a_lost_track_is_not_recognised_in_another_class(rng, absence):
    tracker, looks = Tracker(), rng.normal(size=(2, 32))
    assert sorted(first := visit(tracker, rng, looks, absence, [0, 1])) == [1, 2]
    assert sorted(visit(tracker, rng, looks, absence, [1, 0])) == [3, 4]
    assert visit(tracker, rng, looks, absence, [0, 1]) == first


def test_only_the_latest_lost_tracks_are_remembered(rng):
    tracker, looks = Tracker(memory=4, patience=3), rng.normal(size=(3, 2, 32))
    first = [visit(tracker, rng, pair, 6) for pair in looks]
    assert visit(tracker, rng, looks[1], 0) == first[1]
    assert min(visit(tracker, rng, looks[0], 0)) == 7


@kinds
def test_a_loaded_tracker_goes_on_as_the_saved_one(tmp_path, rng, kind):
    tracker, twin = Tracker(patience=2), Tracker(patience=2)
    for blips, features, truth in Radar(frames=50, detected=0.7).sweeps(1):
        twin.save(tmp_path / "tracker")
        twin = pickle.loads(pickle.dumps(Tracker.load(tmp_path / "tracker")))
        features[rng.random(len(blips)) < 0.2] = np.nan
        frame = shaped(kind, blips), rng.normal(truth >= 0), features, rng.uniform(0.9, 1.1), truth % 3
        assert twin.update(*frame) == tracker.update(*frame)
        assert twin.update([]) == tracker.update([])
    assert len(tracker) > 5


def test_an_altered_state_is_refused():
    tracker = Tracker()
    tracker.update([[1, 2]], features=[[3, 4]])
    state = tracker.state()
    for change in (
        {"width": 3},
        {"width": 9},
        {"tracks": np.tile(state["tracks"], (2, 1))},
        {"tracks": state["tracks"] + 99},
        {"clock": state["clock"] | {"step": 0}},
    ):
        with pytest.raises(DamagedFileError):
            Tracker.from_state(state | change)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"detections": [[10, 10, 5, 5]]}, InputError, r"box 0 is .*\(left, top, right, bottom\)"),
        ({"detections": [[1, 2]]}, InputError, "detections: expected 4 values"),
        ({"detections": [[0, 0, np.nan, 1]]}, InputError, "row 0, column 2 is nan"),
        ({"detections": np.ones((20_001, 4))}, LimitError, "20,001 detections"),
        ({"scores": [1, 2]}, InputError, "scores: expected 1"),
        ({"features": [[1, 2], [3, 4]]}, InputError, "2 features for 1 detections"),
        ({"features": [[1, 2, 3]]}, InputError, "features: expected 2"),
        ({"features": [None, None]}, InputError, "2 features for 1 detections"),
        ({"features": [[1, np.nan]]}, InputError, "features: row 0, column 1 is nan"),
        ({"classes": [0.5]}, InputError, "0.5 is no class id"),
        ({"classes": ["car"]}, InputError, "classes: column 0 is 'car', not a number"),
        ({"dt": -1}, InputError, "dt is the time since"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(arguments, error, message):
    tracker, boxes = Tracker(), np.array([[0.0, 0, 4, 9]])
    tracker.update(boxes, [0.5], [[1, 2]])
    before = pickle.dumps(tracker)
    with pytest.raises(error, match=message):
        tracker.update(**{"detections": boxes} | arguments)
    assert pickle.dumps(tracker) == before
    assert boxes.tolist() == [[0, 0, 4, 9]]
