"""What the camera does to all boxes at once: it shifts them, and cuts them off at the picture's border."""

import math

import numpy as np

from openknn.jit import helper, kernel
from openknn.tracking import layout as at
from openknn.tracking.layout import AXES, AXIS, BOX, unit

_SHAKES_AVERAGED = 25  # frames
_SLIGHT = 0.02  # a shake's variance over that of a track's own error
_LASTING = 0.15  # the share of a common shift that is taken to go on in the next step
_VOTERS, _PROPOSERS, _MOST_PROPOSALS = 16, 4, 128
_LEAP = 5.0  # the longest sudden shift that is looked for, in sizes of a box
_AGREEMENT = 12.0  # squared Mahalanobis distance

# A border is a row for each axis and side: how far out boxes have reached, and in how many frames.
_REACH, _TOUCHES = range(2)
_PROVEN = 3  # touches


def no_border() -> np.ndarray:
    return np.tile([-math.inf, 0], (2, 2, 1))


@helper(inline=True)
def _is_witness(track: np.ndarray) -> bool:
    """Whether a track's prediction is good enough to show how the camera has moved."""
    return track[at.HITS] >= at.ESTABLISHED and track[at.DETECTION] != at.NO_DETECTION


@helper(inline=True)
def _variance(track: np.ndarray, axis: int, noise: np.ndarray, jolted: float) -> float:
    relative = noise[axis, at.MEASUREMENT] ** 2 + jolted * noise[axis, at.JOLT] ** 2
    return track[AXES + AXIS * axis + at.PP] + unit(track, axis) ** 2 * relative


@helper
def _shift(tracks: np.ndarray, axis: int, shift: float, variance: float, dt: float) -> None:
    for track in tracks:
        state = track[AXES + AXIS * axis :]
        state[at.POSITION] += shift
        state[at.VELOCITY] += _LASTING * shift / max(dt, 1.0)
        state[at.PP] += variance


@kernel(allocates=False)
def follow_shake(
    tracks: np.ndarray,
    points: np.ndarray,
    chosen: np.ndarray,
    noise: np.ndarray,
    shakes: np.ndarray,
    dt: float,
) -> bool:
    """Move all tracks by the common error of the `chosen` pairs. Return whether to choose them again.

    `shakes` has a row for each axis: the running sum of products of two tracks' errors, and that of their
    weights. Errors of a track's own cancel in such products, which leaves the variance of the common one.
    """
    moved = False
    for axis in range(2):
        weights = square_weights = errors = square_errors = sizes = 0.0
        for pair in chosen:
            track = tracks[int(pair[at.TRACK])]
            if _is_witness(track):
                weight = 1 / _variance(track, axis, noise, pair[at.JOLTED])
                error = weight * (points[int(pair[at.POINT]), axis] - track[AXES + AXIS * axis])
                weights, square_weights = weights + weight, square_weights + weight**2
                errors, square_errors = errors + error, square_errors + error**2
                sizes += weight * unit(track, axis)
        if not weights:
            continue
        shake, kept = shakes[axis], 1 - 1 / _SHAKES_AVERAGED
        shake[0] = kept * shake[0] + (errors**2 - square_errors) / weights**2
        # The small last term lets the estimate fade while only one track is in view.
        shake[1] = kept * shake[1] + 1 - square_weights / weights**2 + 0.002
        # A wide gate admits wrong pairs, which would widen it further.
        shake[0] = min(shake[0], shake[1] * (sizes / weights) ** 2)
        if shake[0] > 0:
            variance = 1 / (shake[1] / shake[0] + weights)
            _shift(tracks, axis, errors * variance, variance, dt)
            moved |= shake[0] / shake[1] * square_weights / weights > _SLIGHT
    return moved


@helper
def _agreeing(track: np.ndarray, points: np.ndarray, noise: np.ndarray, across: float, down: float) -> int:
    """The point that best fits a shifted track, if one fits well."""
    best, least = at.NO_DETECTION, _AGREEMENT
    for point in _near(points, track[AXES] + across, math.sqrt(least * _variance(track, 0, noise, 0.5))):
        distance = 0.0
        for axis in range(BOX):
            shift = across if axis == 0 else down if axis == 1 else 0.0
            error = points[point, axis] - track[AXES + AXIS * axis] - shift
            distance += error**2 / _variance(track, axis, noise, 0.5 * (axis < 2))
        if distance < least:
            best, least = point, distance
    return best


@helper
def _near(points: np.ndarray, value: float, reach: float) -> range:
    """The rows whose first column, by which they are sorted, is within `reach` of `value`."""
    return range(np.searchsorted(points[:, 0], value - reach), np.searchsorted(points[:, 0], value + reach))


@kernel
def follow_leap(
    tracks: np.ndarray, points: np.ndarray, chosen: np.ndarray, noise: np.ndarray, dt: float
) -> bool:
    """If most tracks have lost their boxes, look for one shift that finds them. Return whether one did."""
    witnesses, count, matched = np.empty(len(tracks), np.int64), 0, 0.0
    for row in range(len(tracks)):
        witnesses[count] = row
        count += _is_witness(tracks[row])
    for pair in chosen:
        matched += _is_witness(tracks[int(pair[at.TRACK])]) * (1 - pair[at.JOLTED])
    if count < 2 or matched > count / 2:
        return False
    voters = witnesses[: count : 1 + (count - 1) // _VOTERS]
    # The nearer of two shifts wins a tie, since a regular pattern of boxes agrees with many.
    most = max(1.5, len(voters) * max(0.6, 2 * matched / count))
    across = down = 0.0
    proposals = 0
    for row in voters[:_PROPOSERS]:
        track, reach = tracks[row], _LEAP * unit(tracks[row], 0)
        for point in _near(points, track[AXES], reach):
            x, y = points[point, 0] - track[AXES], points[point, 1] - track[AXES + AXIS]
            length = math.hypot(x, y) / reach
            if length < 1 and proposals < _MOST_PROPOSALS:
                proposals += 1
                votes = -length / 2
                for voter in voters:
                    votes += _agreeing(tracks[voter], points, noise, x, y) != at.NO_DETECTION
                if votes > most:
                    most, across, down = votes, x, y
    if across == 0 and down == 0:
        return False
    # One box gave the shift, so it has that box's error. All who agree give a better one.
    x = y = agreed = 0.0
    for voter in voters:
        point = _agreeing(tracks[voter], points, noise, across, down)
        if point != at.NO_DETECTION:
            x += points[point, 0] - tracks[voter, AXES]
            y += points[point, 1] - tracks[voter, AXES + AXIS]
            agreed += 1
    _shift(tracks, 0, x / agreed, 0.0, dt)
    _shift(tracks, 1, y / agreed, 0.0, dt)
    return True


@kernel(allocates=False)
def cut_at_border(tracks: np.ndarray, points: np.ndarray, border: np.ndarray) -> None:
    """Learn where the picture ends, and cut off the predicted boxes there as the detector does.

    A border is a place that boxes reach again and again, and never pass.
    """
    for axis in range(2):
        for side in range(2):
            outward, edge = 2 * side - 1, border[axis, side]
            reach, tolerance = -math.inf, 0.0
            for point in points:
                length = math.exp(point[axis + 2])
                if outward * point[axis] + length / 2 > reach:
                    reach, tolerance = outward * point[axis] + length / 2, 1e-3 * length
            if reach > edge[_REACH] + tolerance:
                edge[_REACH], edge[_TOUCHES] = reach, 0
            if not reach > edge[_REACH] - tolerance:
                continue
            edge[_TOUCHES] += 1
            if edge[_TOUCHES] < _PROVEN:
                continue
            for track in tracks:
                centre, size = AXES + AXIS * axis, AXES + AXIS * (axis + 2)
                length = math.exp(track[size])
                excess = outward * track[centre] + length / 2 - reach
                if track[at.DETECTION] != at.NO_DETECTION and 0 < excess < 0.9 * length:
                    track[centre] -= outward * excess / 2
                    track[size] = math.log(length - excess)


@helper
def is_leaving(track: np.ndarray, border: np.ndarray) -> bool:
    """Whether a box is at the picture's border and on its way out."""
    for axis in range(2):
        state, length = track[AXES + AXIS * axis :], math.exp(track[AXES + AXIS * (axis + 2)])
        side = int(state[at.VELOCITY] > 0)
        reach = (2 * side - 1) * state[at.POSITION] + length / 2
        if border[axis, side, _TOUCHES] >= _PROVEN and reach > border[axis, side, _REACH] + 1e-2 * length:
            return True
    return False
