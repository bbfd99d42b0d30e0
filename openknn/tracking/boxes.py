"""How boxes move and how well they are drawn, learned from the frames themselves."""

import math
from collections.abc import Callable

import numpy as np

from openknn import archive
from openknn.jit import kernel
from openknn.tracking import camera
from openknn.tracking import layout as at
from openknn.tracking.assignment import assign
from openknn.tracking.gating import gate
from openknn.tracking.layout import AXES, AXIS, BOX, Model, is_established, unit
from openknn.tracking.motion import error_scale

# A box brings its own unit of length, so all scenes can start alike. A pair is for its centre and its size.
_ERROR, _JOLT, _LEAST_SPEED = (0.065, 0.16), (0.1, 0.4), (0.12, 0.0)
_ACCELERATION_A_PACE, _SPEED_A_PACE = (0.12, 0.045), 3.4
_LOG_DENSITY, _USUAL_STRAYS = -4.2, 0.12  # of strays, where they are this share of the detections
_BELIEFS = 0.13, 0.85, 0.6, 0.6  # the last fields of `Model`

# What is learned of each axis: its pace in sizes a step, and the logs of factors on error and acceleration.
_PACE, _MORE_ERROR, _MORE_ACCELERATION = range(3)
_FIRST_PACE = (0.1, 0.1, 0.01, 0.01)
_LEAST_PACE, _BRISK_PACE, _FASTEST_PACE = 0.008, 0.2, 1.6
_PACE_MEMORY = 750  # sightings
_STRAYS_AVERAGED = 300  # detections
_SETTLED = 5  # detections

# Innovations are steered to this mean square and this correlation, at these rates. A textbook filter would
# have 1 and 0, but a detector's errors last for some frames, and should be smoothed and not followed.
_SQUARE, _SQUARE_RATE = 0.47, 0.0014
_CORRELATION, _CORRELATION_RATE = 0.3, 0.005
_MOST_LESSONS = 20  # a frame; more would all correct the same fault, and overshoot


class BoxScene:
    """Learns the boxes' pace, their noise, the camera's shake and the picture's border."""

    def __init__(self) -> None:
        self._learned = np.column_stack([_FIRST_PACE, np.zeros((BOX, 2))])
        self._counts = np.array([10.0, 0.0])  # the sightings behind the pace, and behind the factors
        self._strays = _USUAL_STRAYS
        self._shakes = np.zeros((2, 2))
        self.border = camera.no_border()
        self.model = Model(np.zeros((BOX, at.NOISES)), 0.0, *_BELIEFS)
        self._adapt()

    def match(
        self,
        tracks: np.ndarray,
        points: np.ndarray,
        marks: np.ndarray,
        dt: float,
        weigh: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Move the predicted tracks as the camera has moved, and choose their pairs as `weigh` rates them."""
        model, noise = self.model, self.model.noise

        def choose() -> np.ndarray:
            return assign(weigh(gate(tracks, points, marks, model, dt)), len(points))

        camera.cut_at_border(tracks, points, self.border)
        chosen = choose()
        if camera.follow_leap(tracks, points, chosen, noise, dt):
            chosen = choose()
        if camera.follow_shake(tracks, points, chosen, noise, self._shakes, dt):
            noise[:, at.SHAKE] = 0  # it has been taken out
            chosen = choose()
        _learn_noise(tracks, points, marks, chosen, noise, self._learned, self._counts)
        if len(tracks) and len(points):
            share = len(points) / (len(points) + _STRAYS_AVERAGED)
            self._strays += share * (1 - len(chosen) / len(points) - self._strays)
        return chosen

    def learn(self, tracks: np.ndarray, strays: int) -> None:
        """Take in the tracks after a frame, of which `strays` are new."""
        _learn_pace(tracks, strays, self._learned, self._counts)
        self._adapt()

    def _adapt(self) -> None:
        noise = self.model.noise
        self.model = Model(noise, _set_noise(noise, self._learned, self._shakes, self._strays), *_BELIEFS)

    def state(self) -> archive.State:
        return {
            "learned": self._learned.copy(),
            "counts": self._counts.copy(),
            "strays": self._strays,
            "shakes": self._shakes.copy(),
            "border": self.border.copy(),
        }

    def restore(self, state: archive.State) -> None:
        self._learned = archive.checked(state["learned"], "f8", BOX, 3).copy()
        self._counts = archive.checked(state["counts"], "f8", 2).copy()
        self._strays = float(state["strays"])
        self._shakes = archive.checked(state["shakes"], "f8", 2, 2).copy()
        self.border = archive.checked(state["border"], "f8", 2, 2, 2).copy()
        self._adapt()


@kernel(allocates=False)
def _set_noise(noise: np.ndarray, learned: np.ndarray, shakes: np.ndarray, strays: float) -> float:
    """Fill in the model's noise, and return its log density of strays."""
    # The upper bound keeps failed matches from making the next ones harder.
    log_density = _LOG_DENSITY + math.log(min(max(strays / _USUAL_STRAYS, 0.4), 1.3))
    for axis in range(BOX):
        kind, pace = axis // 2, learned[axis, _PACE] + _LEAST_PACE
        noise[axis, at.MEASUREMENT] = _ERROR[kind] * math.exp(learned[axis, _MORE_ERROR])
        noise[axis, at.SPEED] = math.hypot(_SPEED_A_PACE * pace, _LEAST_SPEED[kind])
        agility = _ACCELERATION_A_PACE[kind] * math.exp(learned[axis, _MORE_ACCELERATION])
        noise[axis, at.ACCELERATION], noise[axis, at.JOLT] = agility * pace, _JOLT[kind]
        if axis < 2:
            products, weights = shakes[axis, 0], shakes[axis, 1]
            noise[axis, at.SHAKE] = math.sqrt(products / weights) if products > 0 else 0.0
            # A wide gate spreads a track's belief thinly, so strays must be taken to be as thinly spread.
            log_density -= math.log(max(pace / _BRISK_PACE, 1.0))
    return log_density


@kernel(allocates=False)
def _learn_noise(
    tracks: np.ndarray,
    points: np.ndarray,
    marks: np.ndarray,
    chosen: np.ndarray,
    noise: np.ndarray,
    learned: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Adapt the filter to its innovations (Mehra 1970).

    Large ones ask for more noise of both kinds. Those that keep their sign show that the filter lags, and
    ask for more acceleration and less error.
    """
    share = min(_MOST_LESSONS / max(len(chosen), 1), 1.0)
    for pair in chosen:
        track, point = tracks[int(pair[at.TRACK])], int(pair[at.POINT])
        teaches = is_established(track) and track[at.HITS] > 3 and track[at.DETECTION] != at.NO_DETECTION
        counts[1] += teaches * share
        rate = teaches * share * (1 + 300 / (counts[1] + 30))  # the first lessons count most
        for axis in range(BOX):
            state, factors = track[AXES + AXIS * axis :], learned[axis]
            error = unit(track, axis) * noise[axis, at.MEASUREMENT] * error_scale(marks[point])
            innovation = (points[point, axis] - state[at.POSITION]) / math.sqrt(state[at.PP] + error**2)
            innovation = min(max(innovation, -2.5), 2.5)
            excess = rate * _SQUARE_RATE * (innovation**2 - _SQUARE)
            lag = rate * _CORRELATION_RATE * innovation * (state[at.INNOVATION] - _CORRELATION * innovation)
            factors[_MORE_ERROR] = min(max(factors[_MORE_ERROR] + excess - lag, -2.0), 1.0)
            factors[_MORE_ACCELERATION] = min(max(factors[_MORE_ACCELERATION] + excess + lag, -0.7), 2.5)
            state[at.INNOVATION] = innovation


@kernel(allocates=False)
def _learn_pace(tracks: np.ndarray, strays: int, learned: np.ndarray, counts: np.ndarray) -> None:
    linked = False
    for track in tracks:
        linked |= track[at.HITS] > 1
        if is_established(track) and track[at.HITS] > _SETTLED and track[at.DETECTION] != at.NO_DETECTION:
            counts[0] = min(counts[0] + 1, _PACE_MEMORY)
            for axis in range(BOX):
                pace = min(abs(track[AXES + AXIS * axis + at.VELOCITY]) / unit(track, axis), _FASTEST_PACE)
                learned[axis, _PACE] += (pace - learned[axis, _PACE]) / counts[0]
    if 0 < strays < len(tracks) and not linked:  # perhaps because they move too far
        for axis in range(2):
            learned[axis, _PACE] = min(2 * learned[axis, _PACE], _FASTEST_PACE)
