"""Each kernel against a plain twin."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.stats import multivariate_normal

from openknn.tracking import camera, layout, motion, reports, scores
from openknn.tracking.appearance import _separations
from openknn.tracking.assignment import assign
from openknn.tracking.boxes import BoxScene
from openknn.tracking.frames import as_frame
from openknn.tracking.gating import gate
from openknn.tracking.nesting import nesting
from openknn.tracking.scores import plain_marks

ERROR, SPEED, PUSH, JOLT = 1.0, 3.0, 0.5, 2.0


def point_model(width):
    return layout.Model(np.tile([ERROR, SPEED, PUSH, JOLT, 0], (width, 1)), -9.0, 0.1, 0.9, 0.2, 1.0)


def started(points, model, marks=None):
    marks = plain_marks(len(points)) if marks is None else marks
    return motion.update(layout.no_tracks(points.shape[1]), points, marks, np.empty((0, 5)), model, 1.0)[0]


def naive_step(mean, covariance, point, dt):
    """One step of a textbook filter of (x, y, vx, vy), and the point's log-likelihood."""

    def both_axes(matrix):
        return np.kron(matrix, np.eye(2))

    move, observe = both_axes([[1, dt], [0, 1]]), both_axes([[1, 0]])
    noise = PUSH**2 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    mean, covariance = move @ mean, move @ covariance @ move.T + both_axes(noise)
    jolt, error = JOLT**2 * both_axes([[dt**2, dt], [dt, 1]]), ERROR**2 * np.eye(2)
    steady, jolted = (
        share * multivariate_normal.pdf(point, observe @ mean, observe @ prior @ observe.T + error)
        for share, prior in ((0.98, covariance), (0.02, covariance + jolt))
    )
    covariance = covariance + jolt * jolted / (steady + jolted)
    gain = covariance @ observe.T @ np.linalg.inv(observe @ covariance @ observe.T + error)
    return (
        mean + gain @ (point - observe @ mean),
        covariance - gain @ observe @ covariance,
        np.log(steady + jolted),
    )


def test_the_filter_equals_the_textbook_one(rng):
    model, point = point_model(2), np.array([5.0, 7.0])
    tracks = started(point[None], model)
    tracks[0, layout.ID] = 1
    mean, covariance = np.append(point, [0, 0]), np.diag([ERROR, ERROR, SPEED, SPEED]) ** 2
    for dt in rng.uniform(0.5, 2, 20):
        point = point + dt * np.array([2, -1]) + rng.normal(size=2)
        mean, covariance, likelihood = naive_step(mean, covariance, point, dt)
        points = np.array([point - 500, point, point + np.array([1, 500])])
        motion.predict(tracks, model, dt, 1.0)
        pairs = gate(tracks, points, plain_marks(3), model, dt)
        assert pairs[:, :3].tolist() == [[0, 1, pytest.approx(likelihood + 9)]]
        tracks = motion.update(tracks, points, plain_marks(3), pairs, model, dt)[0][:1]
    assert reports.shown(tracks, np.arange(3), camera.no_border(), 1.0, 0.0)[0, 4:] == pytest.approx(mean)


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("field", [0, 20, 200])
def test_a_gate_holds_the_nearest_points_of_its_class(rng, width, field):
    model, marks = point_model(width), plain_marks(500)
    points = rng.uniform(0, field, (500, width))
    classes = marks[:, layout.ITS_CLASS] = rng.integers(-1, 3, 500)
    pairs = gate(started(points[:40], model, marks), points, marks, model, 1.0)
    for row in range(40):
        distances = np.square(points - points[row]).sum(1) / (2 * ERROR**2 + JOLT**2)
        allowed = (distances < 30) & ((classes == classes[row]) | (classes < 0) | (classes[row] < 0))
        found = pairs[pairs[:, layout.TRACK] == row, layout.POINT].astype(int)
        assert allowed[found].all()
        assert distances[np.unique(found)].sum() == pytest.approx(np.sort(distances[allowed])[:32].sum())
        assert len(set(found)) == min(allowed.sum(), 32)


@pytest.mark.parametrize("ties", [False, True])
def test_the_assignment_is_the_best_there_is(rng, ties):
    for _ in range(300):
        shape = rng.integers(0, 40, 2)
        gains = rng.normal(2, 2, shape).round(0 if ties else 9) * (rng.random(shape) < rng.random())
        pairs = np.array([[row, column, 0, gains[row, column], 0] for row, column in np.argwhere(gains)])
        chosen = assign(pairs.reshape(-1, 5), shape[1])
        best = gains.clip(0)[linear_sum_assignment(gains.clip(0), maximize=True)].sum()
        assert chosen[:, 3].sum() == pytest.approx(best)
        assert (
            len(set(chosen[:, 0]))
            == len(set(chosen[:, 1]))
            == np.count_nonzero(chosen[:, 3] > 0)
            == len(chosen)
        )


def test_nesting_is_the_most_area_shared_with_a_stronger_box(rng):
    corners = rng.uniform(0, 900, (200, 2))
    boxes = np.hstack([corners, corners + rng.uniform(10, 120, (200, 2))])
    frame = as_frame(boxes, rng.random(200), None, None, None, None)
    first, second = boxes[frame.order, None], boxes[frame.order]
    shared = (np.minimum(first, second)[..., 2:] - np.maximum(first, second)[..., :2]).clip(0).prod(-1)
    areas = (second[:, 2:] - second[:, :2]).prod(1)
    shares = shared / np.minimum(areas[:, None], areas) * (frame.scores[:, None] < frame.scores)
    found = nesting(frame.points, plain_marks(200), frame.scores)
    assert found == pytest.approx((2 * shares.max(1) - 1).clip(0))
    assert found.max() == pytest.approx(1)


def test_the_common_shift_is_the_posterior_mean(rng):
    model, shakes = BoxScene().model, np.zeros((2, 2))
    places = np.column_stack([rng.uniform(0, 900, (6, 2)), rng.uniform(3, 4, (6, 2))])
    tracks, points = started(places, model), places + np.append([4, -7], [0, 0])
    tracks[:, layout.HITS] = 5
    chosen = np.column_stack([range(6), range(6), np.zeros((6, 3))])
    assert camera.follow_shake(tracks, points, chosen, model.noise, shakes, 1.0)
    variances = shakes[:, 0] / shakes[:, 1]
    assert variances == pytest.approx([16, 49], rel=0.01)
    own = np.diag(2 * model.noise[0, layout.MEASUREMENT] ** 2 * np.exp(places[:, 2:].sum(1)))
    for axis, variance in enumerate(variances):
        shift = variance * np.linalg.solve(own + variance, points[:, axis] - places[:, axis]).sum()
        assert tracks[:, layout.AXES + layout.AXIS * axis] == pytest.approx(places[:, axis] + shift)


def test_a_scores_merit_is_the_log_odds_that_it_continues_a_track():
    model, frame = (
        scores.ScoreModel(),
        as_frame(np.arange(20)[:, None], np.repeat([-40, 70], 10), *[None] * 4),
    )
    tracks = started(frame.points, point_model(1))
    tracks[[*range(2), *range(10, 19)], layout.HITS] = 9
    for _ in range(300):
        marks = model.marks(frame)
        model.learn(tracks, marks, True)
    expected = np.log(np.array([2 / 8, 9 / 1]) / (11 / 9))
    assert marks[[0, -1], layout.ITS_MERIT] == pytest.approx(expected, abs=0.06)


def test_separations_are_log_squared_distances_or_nan_without_a_vector(rng):
    looks, features, sightings = rng.normal(size=(5, 9)), rng.normal(size=(4, 9)), np.arange(5.0)
    features[2] = np.nan
    rows, columns = np.indices((5, 4)).reshape(2, -1)
    squares = np.square(looks[1:, None] - features).sum(-1) / (1 + 1 / sightings[1:, None])
    expected = np.append(np.full(4, np.nan), np.log(squares))
    assert _separations(looks, sightings, rows, features, columns) == pytest.approx(expected, nan_ok=True)
