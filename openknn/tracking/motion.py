"""Each track's constant-velocity Kalman filter, and its probability of being real."""

import math

import numpy as np

from openknn.jit import helper, kernel
from openknn.tracking import layout as at
from openknn.tracking.layout import AXES, AXIS, BOX, Model, is_established, unit

_SURVIVAL = 0.98
_HOPELESS = 0.01
_QUALITIES_AVERAGED = 4
_SWERVE = 0.8  # the share of a box's own speed that a jolt may add to its error
_BLUR = 0.2  # how much a merit of -1 widens a detection's error, as a logarithm
_LARGEST_LOG_SIZE = 80.0


@helper(inline=True)
def error_scale(mark: np.ndarray) -> float:
    """A weak detection is also a less exact one."""
    return math.exp(-_BLUR * min(max(mark[at.ITS_MERIT], -2.0), 2.0))


@helper(inline=True)
def jolt_variance(track: np.ndarray, axis: int, noise: np.ndarray) -> float:
    """What a sharp turn, or a badly drawn box, adds to the variance of one step."""
    variance = (unit(track, axis) * noise[axis, at.JOLT]) ** 2
    if len(noise) == BOX and axis < 2:
        variance += _SWERVE**2 * (track[AXES + at.VELOCITY] ** 2 + track[AXES + AXIS + at.VELOCITY] ** 2)
    return variance


@kernel(allocates=False)
def predict(tracks: np.ndarray, model: Model, dt: float, stretch: float) -> None:
    """Move the tracks on by `dt`. `stretch` is the new typical step over the old one."""
    noise = model.noise
    for track in tracks:
        for axis in range(len(noise)):
            state, size = track[AXES + AXIS * axis :], unit(track, axis)
            pv, vv = state[at.PV] * stretch, state[at.VV] * stretch**2
            if track[at.AGE] == 0:
                vv = (size * noise[axis, at.SPEED]) ** 2
            push = (size * noise[axis, at.ACCELERATION]) ** 2
            state[at.VELOCITY] *= stretch
            state[at.POSITION] += state[at.VELOCITY] * dt
            state[at.PP] += dt * (2 * pv + dt * (vv + dt * push / 3))
            state[at.PV] = pv + dt * (vv + dt * push / 2)
            state[at.VV] = vv + dt * push
            if len(noise) == BOX and axis >= 2:
                state[at.POSITION] = min(max(state[at.POSITION], -_LARGEST_LOG_SIZE), _LARGEST_LOG_SIZE)
        track[at.REAL] *= _SURVIVAL
        if is_established(track):  # misses come in runs, behind an obstacle, so they soon stop being news
            track[at.REAL] = max(track[at.REAL], model.hidden / (1 + track[at.UNSEEN]) ** model.fading)
        track[at.UNSEEN] += dt
        track[at.AGE] += dt


@helper
def _correct(
    track: np.ndarray, point: np.ndarray, mark: np.ndarray, noise: np.ndarray, dt: float, jolted: float
) -> None:
    for axis in range(len(point)):
        state = track[AXES + AXIS * axis :]
        kick = jolted * jolt_variance(track, axis, noise)
        pp, pv, vv = state[at.PP] + kick * dt * dt, state[at.PV], state[at.VV]
        if len(point) != BOX:  # a point has turned; a box has more often been badly drawn
            pv, vv = pv + kick * dt, vv + kick
        variance = (unit(track, axis) * noise[axis, at.MEASUREMENT] * error_scale(mark)) ** 2
        spread, error = pp + variance, point[axis] - state[at.POSITION]
        state[at.POSITION] += pp / spread * error
        state[at.VELOCITY] += pv / spread * error
        state[at.PP], state[at.PV] = pp * variance / spread, pv * variance / spread
        state[at.VV] = max(vv - pv * pv / spread, 0.0)


@helper
def _start(track: np.ndarray, point: np.ndarray, mark: np.ndarray, model: Model) -> None:
    track[at.ID], track[at.CLASS] = at.UNCONFIRMED, at.NO_CLASS
    track[at.FIRST_BAND], track[at.PEAK_QUALITY] = mark[at.ITS_BAND], mark[at.ITS_QUALITY]
    odds = model.newborn / (1 - model.newborn) * math.exp(mark[at.ITS_MERIT])
    track[at.REAL] = odds / (1 + odds)
    for axis in range(len(point)):
        track[AXES + AXIS * axis] = point[axis]
    for axis in range(len(point)):
        error = unit(track, axis) * model.noise[axis, at.MEASUREMENT] * error_scale(mark)
        track[AXES + AXIS * axis + at.PP] = error**2


@helper
def _record(track: np.ndarray, point: int, mark: np.ndarray) -> None:
    track[at.HITS] += 1
    track[at.GAPS] += track[at.DETECTION] == at.NO_DETECTION
    track[at.UNSEEN], track[at.DETECTION], track[at.SCORE] = 0, point, mark[at.ITS_SCORE]
    share = 1 / min(track[at.HITS], _QUALITIES_AVERAGED)
    track[at.QUALITY] += share * (mark[at.ITS_QUALITY] - track[at.QUALITY])
    track[at.PEAK_QUALITY] = max(track[at.PEAK_QUALITY], mark[at.ITS_QUALITY])
    if track[at.CLASS] == at.NO_CLASS:
        track[at.CLASS] = mark[at.ITS_CLASS]


@kernel
def update(
    tracks: np.ndarray, points: np.ndarray, marks: np.ndarray, chosen: np.ndarray, model: Model, dt: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Correct the tracks by the `chosen` pairs, drop the hopeless, and start one on each spare point.

    Returns the new tracks, the old row of each or -1, and the log-likelihood of the frame against all its
    detections being strays.
    """
    result = np.zeros((len(tracks) + len(points), tracks.shape[1]))
    origins = np.empty(len(result), np.int64)
    taken = np.zeros(len(points))
    count = pair = 0
    evidence = 0.0
    for row in range(len(tracks)):
        track = result[count]
        for column in range(len(track)):
            track[column] = tracks[row, column]
        support = 1 - model.detected
        if pair < len(chosen) and chosen[pair, at.TRACK] == row:
            point = int(chosen[pair, at.POINT])
            log_odds = chosen[pair, at.FIT] + marks[point, at.ITS_MERIT]
            support += model.detected * math.exp(min(log_odds, 200.0))
            _correct(track, points[point], marks[point], model.noise, dt, chosen[pair, at.JOLTED])
            _record(track, point, marks[point])
            taken[point] = 1
            pair += 1
        else:
            track[at.DETECTION] = at.NO_DETECTION
        likelihood = 1 - track[at.REAL] + track[at.REAL] * support
        track[at.REAL] *= support / likelihood
        evidence += math.log(likelihood)
        origins[count] = row
        count += is_established(track) or track[at.REAL] > _HOPELESS
    for point in range(len(points)):
        if not taken[point]:
            track = result[count]
            for column in range(len(track)):
                track[column] = 0
            _start(track, points[point], marks[point], model)
            _record(track, point, marks[point])
            origins[count] = -1
            count += 1
    return result[:count], origins[:count], evidence
