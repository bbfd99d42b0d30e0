"""The arrays that the tracker's kernels pass to each other.

Time is counted in typical steps. A box is held as (centre x, centre y, log width, log height), and the noise
of its centre is in units of its own size.
"""

import math
from typing import NamedTuple

import numpy as np

from openknn.jit import helper

BOX = 4  # the width of a detection that is a box
UNCONFIRMED = NO_DETECTION = NO_CLASS = -1
ESTABLISHED = 3  # detections, after which a track's velocity means something

# A track is a row: these columns, and then those of each axis. REAL is the probability that it is an object.
ID, CLASS, REAL, HITS, GAPS, UNSEEN, AGE, DETECTION = range(8)
SCORE, FIRST_BAND, QUALITY, PEAK_QUALITY, AXES = range(8, 13)
# PP, PV and VV are the covariance of position and velocity. INNOVATION is in standard deviations.
POSITION, VELOCITY, PP, PV, VV, INNOVATION, AXIS = range(7)

# A detection's marks are a row, which `ScoreModel.marks` explains.
ITS_CLASS, ITS_SCORE, ITS_BAND, ITS_MERIT, ITS_QUALITY, MARKS = range(6)

# A pair of a track and a detection is a row. FIT is its log-likelihood against a stray detection, GAIN adds
# the log odds that the track is seen at all, and JOLTED is the probability that a jolt came between them.
TRACK, POINT, FIT, GAIN, JOLTED, PAIR = range(6)

# Columns of `Model.noise`, each a standard deviation. SHAKE is common to all tracks, in the caller's unit.
MEASUREMENT, SPEED, ACCELERATION, JOLT, SHAKE, NOISES = range(6)


class Model(NamedTuple):
    noise: np.ndarray  # a row for each axis
    log_density: float  # of the detections that belong to no track
    newborn: float  # the probability that such a detection is real
    detected: float  # the probability that a real object is detected
    hidden: float  # the least belief in an established track after one step unseen
    fading: float  # the power of the time unseen by which that belief falls


def no_tracks(width: int) -> np.ndarray:
    return np.empty((0, AXES + AXIS * width))


@helper(inline=True)
def unit(track: np.ndarray, axis: int) -> float:
    """The unit of an axis's noise."""
    if len(track) != AXES + AXIS * BOX or axis >= 2:
        return 1.0
    return math.exp((track[AXES + 2 * AXIS] + track[AXES + 3 * AXIS]) / 2)


@helper(inline=True)
def is_established(track: np.ndarray) -> bool:
    return track[ID] != UNCONFIRMED and track[HITS] >= ESTABLISHED
