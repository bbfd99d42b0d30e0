"""The detections that each track could have made, and how likely each is."""

import math

import numpy as np

from openknn.jit import helper, kernel
from openknn.tracking import layout as at
from openknn.tracking import tree
from openknn.tracking.layout import AXES, AXIS, Model, unit
from openknn.tracking.motion import error_scale, jolt_variance

GATE = 30.0  # squared Mahalanobis distance
JOLTS = 0.02  # the share of steps with a jolt


@kernel
def gate(tracks: np.ndarray, points: np.ndarray, marks: np.ndarray, model: Model, dt: float) -> np.ndarray:
    """The pairs of each predicted track with the nearest detections of its class inside its gate."""
    width, noise = points.shape[1], model.noise
    pairs = np.empty((len(tracks) * min(len(points), tree.MOST), at.PAIR))
    if not len(pairs):
        return pairs
    index = tree.build(points, marks)
    variances = np.empty((width, 3))  # of the prediction, of a usual measurement, and of a jolt
    centre, weights = np.empty(width), np.empty(width)
    count = 0
    for row in range(len(tracks)):
        track = tracks[row]
        for axis in range(width):
            variances[axis, 0] = track[AXES + AXIS * axis + at.PP] + noise[axis, at.SHAKE] ** 2
            variances[axis, 1] = (unit(track, axis) * noise[axis, at.MEASUREMENT]) ** 2
            variances[axis, 2] = jolt_variance(track, axis, noise) * dt**2
            centre[axis] = track[AXES + AXIS * axis]
            weights[axis] = 1 / (GATE * (variances[axis, 0] + variances[axis, 1] + variances[axis, 2]))
        seen = track[at.REAL] * model.detected
        prior = math.log(seen / (1 - seen))
        offset = 2 * math.log(unit(track, 0)) - model.log_density  # a box's density is per its own area
        for point in tree.nearest(index, centre, weights, track[at.CLASS]):
            pair = pairs[count]
            scale = error_scale(marks[point])
            density, pair[at.JOLTED] = _log_density(track, points[point], variances, scale)
            pair[at.TRACK], pair[at.POINT], pair[at.FIT] = row, point, density + offset
            pair[at.GAIN] = pair[at.FIT] + prior + min(marks[point, at.ITS_MERIT], 1.0)
            count += 1
    return pairs[:count]


@helper(inline=True)
def _log_density(
    track: np.ndarray, point: np.ndarray, variances: np.ndarray, scale: float
) -> tuple[float, float]:
    """That of a mixture of a steady and a jolted step, and the share of the jolted one."""
    steady = jolted = 0.0
    volume = widening = 1.0
    for axis in range(len(point)):
        narrow = variances[axis, 0] + variances[axis, 1] * scale**2
        wide = narrow + variances[axis, 2]
        square = (point[axis] - track[AXES + AXIS * axis]) ** 2
        steady, jolted = steady + square / narrow, jolted + square / wide
        volume *= 2 * math.pi * wide
        widening *= wide / narrow
    odds = (1 - JOLTS) / JOLTS * math.sqrt(widening) * math.exp((jolted - steady) / 2)
    return math.log(JOLTS * (1 + odds) / math.sqrt(volume)) - jolted / 2, 1 / (1 + odds)
