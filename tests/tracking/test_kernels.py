"""The filter against matrix algebra, and the assignment against trying everything."""

from itertools import permutations

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from openknn.tracking import motion, scores
from openknn.tracking.assignment import assign

ERROR, SPEED, PUSH, WANDER, JOLT = 1.0, 3.0, 0.5, 0.2, 2.0


def naive_step(mean, covariance, point, dt):
    """One step of a textbook filter of (x, y, vx, vy), and the point's log-likelihood."""

    def both_axes(matrix):
        return np.kron(matrix, np.eye(2))

    move, observe = both_axes([[1, dt], [0, 1]]), both_axes([[1, 0]])
    noise = PUSH**2 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]) + np.diag([WANDER**2 * dt, 0])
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
    model = motion.Model(np.tile([ERROR, SPEED, PUSH, WANDER, JOLT], (2, 1)), -9.0, 0.1, 0.9, 0.2)
    point = np.array([5.0, 7.0])
    tracks = motion.update(motion.no_tracks(2), point[None], np.zeros(1), np.empty((0, 5)), model, 1.0)[0]
    tracks[0, motion.ID] = 1
    mean, covariance = np.append(point, [0, 0]), np.diag([ERROR, ERROR, SPEED, SPEED]) ** 2
    for dt in rng.uniform(0.5, 2, 20):
        point = point + dt * np.array([2, -1]) + rng.normal(size=2)
        mean, covariance, likelihood = naive_step(mean, covariance, point, dt)
        points = np.array([point - 500, point, point + np.array([1, 500])])
        pairs = motion.gate(tracks, points, model, dt, 1.0)
        assert pairs[:, :3].tolist() == [[0, 1, pytest.approx(likelihood + 9)]]
        tracks = motion.update(tracks, points, np.zeros(3), pairs, model, dt)[0][:1]
    assert motion.shown(tracks, np.arange(3), 1.0)[0, 2:] == pytest.approx(mean)


def test_a_crowded_gate_keeps_the_nearest_points(rng):
    model = motion.Model(np.array([[ERROR, SPEED, PUSH, WANDER, JOLT]]), -9.0, 0.1, 0.9, 0.2)
    tracks = motion.update(motion.no_tracks(1), np.zeros((1, 1)), np.zeros(1), np.empty((0, 5)), model, 1.0)[
        0
    ]
    points = np.sort(rng.uniform(-5, 5, 100))
    pairs = motion.gate(tracks, points[:, None].copy(), model, 1.0, 1.0)
    assert set(pairs[:, 1]) == set(np.abs(points).argsort()[:32])


@pytest.mark.parametrize("size", [5, 500])  # the dense solver, and the sparse one
def test_the_assignment_is_the_best_there_is(rng, size):
    for _ in range(20):
        gains = rng.normal(1, 2, (5, 5)) * (rng.random((5, 5)) < 0.6)
        pairs = np.array([[row, column, 0, gains[row, column], 0] for row, column in np.argwhere(gains)])
        chosen = assign(pairs, size, size)
        best = max(np.maximum(gains[range(5), columns], 0).sum() for columns in permutations(range(5)))
        assert chosen[:, 3].sum() == pytest.approx(best)
        assert len(set(chosen[:, 0])) == len(set(chosen[:, 1])) == len(chosen)


def test_a_scores_merit_is_the_log_odds_that_it_continues_a_track(rng):
    tally, values = np.zeros(scores.TALLY_SIZE), np.repeat([-40.0, 70.0], 10)
    for _ in range(300):
        chosen = np.zeros((11, 5))
        chosen[:, 1] = [*range(2), *range(10, 19)]
        scores.learn(tally, values, chosen)
    expected = np.log(np.array([2 / 8, 9 / 1]) / (11 / 9))
    assert scores.merit(tally, np.array([-40.0, 70.0])) == pytest.approx(expected, abs=0.06)
