"""Kernels of the filter. Each track has a constant-velocity Kalman filter and a probability of being real.

Time is counted in typical steps. A box is filtered as (centre x, centre y, log width, log height), and
the noise of its centre is in units of its own size.
"""

import math
from typing import NamedTuple

import numpy as np

from openknn.jit import helper, kernel

BOX = 4  # the width of a detection that is a box
UNCONFIRMED = NO_DETECTION = -1

# A track is a row: these columns, and then those of each axis.
ID, REAL, MERIT, HITS, UNSEEN, AGE, DETECTION, _AXES = range(8)
_POSITION, _VELOCITY, _PP, _PV, _VV, _AXIS = range(6)
# Columns of `Model.noise`, each a standard deviation.
MEASUREMENT, SPEED, ACCELERATION, WANDER, JOLT = range(5)

_GATE = 30.0  # squared Mahalanobis distance
_MOST_PAIRS = 32  # for one track
_JOLTS = 0.02  # the share of steps with a sudden turn, or a shake of the camera
_SURVIVAL = 0.98
_HOPELESS = 0.01
_MERITS_AVERAGED = 4
SETTLED = 5  # detections

# To get an id, and then to be reported, a track must be this surely real and have scores of this merit.
CONFIRMED, _CONFIRMED_MERIT, _CONFIRMED_HITS = 0.99, -0.05, 3
_SHOWN, _SHOWN_MERIT = 0.8, -0.35


class Model(NamedTuple):
    noise: np.ndarray  # a row for each axis
    log_density: float  # of the detections that belong to no track
    newborn: float  # the probability that such a detection is real
    detected: float  # the probability that a real object is detected
    hidden: float  # the least belief in a confirmed track after one step unseen


def no_tracks(width: int) -> np.ndarray:
    return np.empty((0, _AXES + _AXIS * width))


@helper(inline=True)
def _size(track: np.ndarray, axis: int, width: int) -> float:
    """The unit of an axis's noise."""
    if width != BOX or axis >= 2:
        return 1.0
    return math.exp((track[_AXES + 2 * _AXIS] + track[_AXES + 3 * _AXIS]) / 2)


@helper(inline=True)
def _predict(track: np.ndarray, model: Model, dt: float, stretch: float) -> None:
    width = len(model.noise)
    for axis in range(width):
        at, size = _AXES + _AXIS * axis, _size(track, axis, width)
        push, wander = (size * model.noise[axis, ACCELERATION]) ** 2, (size * model.noise[axis, WANDER]) ** 2
        pv, vv = track[at + _PV] * stretch, track[at + _VV] * stretch**2
        track[at + _VELOCITY] *= stretch
        track[at + _POSITION] += track[at + _VELOCITY] * dt
        track[at + _PP] += dt * (2 * pv + wander + dt * (vv + dt * push / 3))
        track[at + _PV] = pv + dt * (vv + dt * push / 2)
        track[at + _VV] = vv + dt * push
    track[REAL] *= _SURVIVAL
    if track[ID] != UNCONFIRMED:  # misses come in runs, behind an obstacle, so they soon stop being news
        track[REAL] = max(track[REAL], model.hidden / (1 + track[UNSEEN]))
    track[UNSEEN] += dt
    track[AGE] += dt


@helper(inline=True)
def _expect(track: np.ndarray, model: Model, dt: float, spread: np.ndarray) -> tuple[float, float]:
    """Fill `spread` with each axis's variance, steady and jolted. Return the log of each case's peak."""
    width = len(model.noise)
    steady = jolted = 1.0
    for axis in range(width):
        size = _size(track, axis, width)
        spread[axis, 0] = track[_AXES + _AXIS * axis + _PP] + (size * model.noise[axis, MEASUREMENT]) ** 2
        spread[axis, 1] = spread[axis, 0] + (size * model.noise[axis, JOLT] * dt) ** 2
        steady *= 2 * math.pi * spread[axis, 0] / size**2
        jolted *= 2 * math.pi * spread[axis, 1] / size**2
    return math.log(1 - _JOLTS) - math.log(steady) / 2, math.log(_JOLTS) - math.log(jolted) / 2


@kernel
def gate(tracks: np.ndarray, points: np.ndarray, model: Model, dt: float, stretch: float) -> np.ndarray:
    """Move the tracks on by `dt`, and list the detections inside each one's gate.

    `points` is sorted by its first column. `stretch` is the new typical step over the old one.
    Rows are (track, detection, log-likelihood against a stray detection, the same plus the track's prior
    log odds of being seen, the probability of a jolt).
    """
    pairs = np.empty((len(tracks) * min(len(points), _MOST_PAIRS), 5))
    spread = np.empty((points.shape[1], 2))
    count = 0
    for row in range(len(tracks)):
        track = tracks[row]
        _predict(track, model, dt, stretch)
        steady_peak, jolted_peak = _expect(track, model, dt, spread)
        seen = track[REAL] * model.detected
        reach, first = math.sqrt(_GATE * spread[0, 1]), count
        for point in range(_first_above(points, track[_AXES] - reach), len(points)):
            if points[point, 0] > track[_AXES] + reach:
                break
            steady = jolted = 0.0
            for axis in range(points.shape[1]):
                error = (points[point, axis] - track[_AXES + _AXIS * axis]) ** 2
                steady, jolted = steady + error / spread[axis, 0], jolted + error / spread[axis, 1]
            if jolted < _GATE:
                odds = math.exp(steady_peak - jolted_peak + (jolted - steady) / 2)
                fit = jolted_peak - jolted / 2 + math.log1p(odds) - model.log_density
                place = count if count - first < _MOST_PAIRS else _worst(pairs, first, count)
                if place == count or fit > pairs[place, 2]:
                    pairs[place, 0], pairs[place, 1], pairs[place, 2] = row, point, fit
                    pairs[place, 3], pairs[place, 4] = fit + math.log(seen / (1 - seen)), 1 / (1 + odds)
                    count += place == count
    return pairs[:count]


@helper(inline=True)
def _first_above(points: np.ndarray, value: float) -> int:
    low, high = 0, len(points)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if points[middle, 0] < value else (low, middle)
    return low


@helper(inline=True)
def _worst(pairs: np.ndarray, start: int, stop: int) -> int:
    worst = start
    for place in range(start, stop):
        worst = place if pairs[place, 2] < pairs[worst, 2] else worst
    return worst


@helper(inline=True)
def _correct(track: np.ndarray, point: np.ndarray, model: Model, dt: float, jolt: float) -> None:
    width = len(point)
    for axis in range(width):
        at, size = _AXES + _AXIS * axis, _size(track, axis, width)
        kick = jolt * (size * model.noise[axis, JOLT]) ** 2
        pp, pv, vv = track[at + _PP] + kick * dt * dt, track[at + _PV], track[at + _VV]
        if width != BOX:  # a point has turned; a box has only been shaken or badly drawn
            pv, vv = pv + kick * dt, vv + kick
        variance = (size * model.noise[axis, MEASUREMENT]) ** 2
        spread, error = pp + variance, point[axis] - track[at + _POSITION]
        track[at + _POSITION] += pp / spread * error
        track[at + _VELOCITY] += pv / spread * error
        track[at + _PP], track[at + _PV] = pp * variance / spread, pv * variance / spread
        track[at + _VV] = max(vv - pv * pv / spread, 0.0)


@helper(inline=True)
def _start(track: np.ndarray, point: np.ndarray, model: Model) -> None:
    width = len(point)
    track[ID], track[HITS] = UNCONFIRMED, 1
    for axis in range(width):
        track[_AXES + _AXIS * axis] = point[axis]
    for axis in range(width):
        at, size = _AXES + _AXIS * axis, _size(track, axis, width)
        track[at + _PP] = (size * model.noise[axis, MEASUREMENT]) ** 2
        track[at + _VV] = (size * model.noise[axis, SPEED]) ** 2


@kernel
def update(
    tracks: np.ndarray, points: np.ndarray, merit: np.ndarray, chosen: np.ndarray, model: Model, dt: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Correct the tracks by the `chosen` rows of `gate`, drop the hopeless, start one on each spare point.

    `merit` is what each point's score says of its being real, in log odds. Returns the new tracks, the old
    row of each or -1, and the log-likelihood of the frame against all its detections being strays.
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
        support, track[DETECTION] = 1 - model.detected, NO_DETECTION
        if pair < len(chosen) and chosen[pair, 0] == row:
            point = int(chosen[pair, 1])
            support += model.detected * math.exp(min(chosen[pair, 2] + merit[point], 200.0))
            _correct(track, points[point], model, dt, chosen[pair, 4])
            track[HITS] += 1
            track[MERIT] += (merit[point] - track[MERIT]) / min(track[HITS], _MERITS_AVERAGED)
            track[UNSEEN], track[DETECTION], taken[point] = 0, point, 1
            pair += 1
        likelihood = 1 - track[REAL] + track[REAL] * support
        track[REAL] *= support / likelihood
        evidence += math.log(likelihood)
        origins[count] = row
        count += track[ID] != UNCONFIRMED or track[REAL] > _HOPELESS
    for point in range(len(points)):
        if not taken[point]:
            track = result[count]
            for column in range(len(track)):
                track[column] = 0
            _start(track, points[point], model)
            odds = model.newborn / (1 - model.newborn) * math.exp(merit[point])
            track[REAL], track[DETECTION], origins[count] = odds / (1 + odds), point, -1
            track[MERIT] = merit[point]
            count += 1
    return result[:count], origins[:count], evidence


@kernel(allocates=False)
def total_speed(tracks: np.ndarray, totals: np.ndarray) -> int:
    """Add to `totals` the speed along each axis of the settled tracks in view. Return their number."""
    count = 0
    for track in tracks:
        if track[HITS] > SETTLED and track[DETECTION] != NO_DETECTION and track[ID] != UNCONFIRMED:
            count += 1
            for axis in range(len(totals)):
                totals[axis] += abs(track[_AXES + _AXIS * axis + _VELOCITY]) / _size(track, axis, len(totals))
    return count


@kernel
def ready(tracks: np.ndarray) -> np.ndarray:
    """The rows of the tracks that have just earned an id."""
    rows, count = np.empty(len(tracks), np.int64), 0
    for row in range(len(tracks)):
        track = tracks[row]
        proved = (
            track[REAL] > CONFIRMED and track[HITS] >= _CONFIRMED_HITS and track[MERIT] > _CONFIRMED_MERIT
        )
        rows[count] = row
        count += proved and track[ID] == UNCONFIRMED
    return rows[:count]


@kernel
def shown(tracks: np.ndarray, order: np.ndarray, step: float) -> np.ndarray:
    """Rows of (id, detection, position..., velocity...) for the tracks to report.

    All are as the caller knows them: detections by their `order`, boxes by corners, time with this `step`.
    """
    width = (tracks.shape[1] - _AXES) // _AXIS
    moving = 2 if width == BOX else width
    rows, count = np.empty((len(tracks), 2 + width + moving)), 0
    for track in tracks:
        if track[ID] != UNCONFIRMED and track[REAL] > _SHOWN and track[MERIT] > _SHOWN_MERIT:
            row = rows[count]
            row[0], row[1] = (
                track[ID],
                order[int(track[DETECTION])] if track[DETECTION] >= 0 else NO_DETECTION,
            )
            for axis in range(moving):
                at = _AXES + _AXIS * axis
                row[2 + axis], row[2 + width + axis] = track[at + _POSITION], track[at + _VELOCITY] / step
                if width == BOX:
                    half = math.exp(track[at + 2 * _AXIS]) / 2
                    row[2 + axis], row[4 + axis] = track[at] - half, track[at] + half
            count += 1
    return rows[:count]
