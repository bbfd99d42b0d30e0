"""Which tracks get an id, and which are reported."""

import math

import numpy as np

from openknn.jit import helper, kernel
from openknn.tracking import layout as at
from openknn.tracking.camera import is_leaving
from openknn.tracking.layout import AXES, AXIS, BOX, unit

CONFIRMED, _CONFIRMED_BOX = 0.99, 0.95  # probabilities of being real
_CONFIRMED_QUALITY = 0.25  # an id is then kept in view down to a quality of 0
# Where new boxes with such a score last this often, one detection is enough, or two are.
_AT_ONCE, _AT_SECOND = 0.55, 0.1
_AT_ONCE_A_QUALITY = 0.08
_PEAK_SHARE, _GAP_COST = 0.3, 4.0
# A missed point is reported while it is this surely real. A missed box needs this quality, and is reported
# for so many steps while its place is known to this share of its size.
_MISSED_POINT = 0.8
_MISSED_QUALITY, _MISSED_STEPS, _MISSED_ERROR = 2.0, 3.5, 0.12


@helper(inline=True)
def _quality(track: np.ndarray) -> float:
    """The log odds that a track is worth reporting. An object that was once seen well is seldom false."""
    scores = (1 - _PEAK_SHARE) * track[at.QUALITY] + _PEAK_SHARE * track[at.PEAK_QUALITY]
    return scores - _GAP_COST * track[at.GAPS] / track[at.HITS]


@kernel
def ready(tracks: np.ndarray, lasting: np.ndarray) -> np.ndarray:
    """The rows of the tracks that have just earned an id. `lasting` is from `ScoreModel.learn`."""
    rows, count = np.empty(len(tracks), np.int64), 0
    for row in range(len(tracks)):
        track = tracks[row]
        if track[at.ID] != at.UNCONFIRMED or track[at.DETECTION] == at.NO_DETECTION:
            continue
        if len(track) == AXES + AXIS * BOX:
            chance = lasting[int(track[at.FIRST_BAND])]
            hits = 2 if chance > _AT_SECOND else at.ESTABLISHED
            at_once = chance + _AT_ONCE_A_QUALITY * min(_quality(track), 3.0) > _AT_ONCE
            proved = at_once or (track[at.HITS] >= hits and track[at.REAL] > _CONFIRMED_BOX)
        else:
            proved = track[at.HITS] >= at.ESTABLISHED and track[at.REAL] > CONFIRMED
        rows[count] = row
        count += proved and _quality(track) > _CONFIRMED_QUALITY
    return rows[:count]


@helper
def _is_shown(track: np.ndarray, border: np.ndarray) -> bool:
    if track[at.ID] == at.UNCONFIRMED or _quality(track) <= 0:
        return False
    if len(track) != AXES + AXIS * BOX:
        return track[at.REAL] > _MISSED_POINT
    if track[at.DETECTION] != at.NO_DETECTION:
        return True
    is_recent = track[at.UNSEEN] < _MISSED_STEPS
    is_placed = is_recent and track[AXES + at.PP] < (_MISSED_ERROR * unit(track, 0)) ** 2
    return is_placed and _quality(track) > _MISSED_QUALITY and not is_leaving(track, border)


@kernel
def shown(tracks: np.ndarray, order: np.ndarray, border: np.ndarray, step: float, ahead: float) -> np.ndarray:
    """Rows of (id, detection, score, class, position..., velocity...) for the tracks to report.

    All are as the caller knows them: detections by their `order`, boxes by corners, time with this `step`.
    Between two runs of the detector `order` is empty, and the tracks are carried `ahead` by so many steps.
    """
    width = (tracks.shape[1] - AXES) // AXIS
    moving = 2 if width == BOX else width
    rows, count = np.empty((len(tracks), 4 + width + moving)), 0
    for track in tracks:
        if not _is_shown(track, border):
            continue
        row, detection = rows[count], int(track[at.DETECTION])
        row[0], row[2], row[3] = track[at.ID], track[at.SCORE], track[at.CLASS]
        row[1] = order[detection] if 0 <= detection < len(order) else at.NO_DETECTION
        for axis in range(moving):
            state = track[AXES + AXIS * axis :]
            centre = state[at.POSITION] + ahead * state[at.VELOCITY]
            row[4 + axis], row[4 + width + axis] = centre, state[at.VELOCITY] / step
            if width == BOX:
                size = state[2 * AXIS :]
                half = math.exp(size[at.POSITION] + min(ahead, 2.0) * size[at.VELOCITY]) / 2
                row[4 + axis], row[6 + axis] = centre - half, centre + half
        count += 1
    return rows[:count]
