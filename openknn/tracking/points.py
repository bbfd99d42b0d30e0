"""How points move and how well they are seen, learned from the frames themselves."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from openknn import archive
from openknn.tracking import camera, layout, motion, reports
from openknn.tracking.assignment import assign
from openknn.tracking.gating import gate
from openknn.tracking.layout import Model
from openknn.tracking.scores import BANDS, plain_marks

_SETTLED = 5  # detections
_WINDOW = 24  # frames
_FITTED_POINTS = 120  # a frame; a fuller scene is fitted on its middle
_FIT_EVERY = 512
_UNSETTLED = 16  # a doubtful fit is repeated as soon as one of this many frames would be
_LEAST_FIELD = 200  # in measurement errors, for one point a frame; more points show the field themselves
_DOUBT = 8  # points
_SURPRISE = 6.0  # strays beyond twice the expected number that show that the scene has changed
# What is fitted, as logarithms: the lengths of `Model.noise`, strays a frame, and the odds of a real stray.
_ERROR, _SPEED, _ACCELERATION, _STRAYS, _NEWBORN = range(5)

Frame = tuple[np.ndarray, float]  # sorted points, and the time since the frame before


class PointScene:
    """Learns the model for points, by replaying the latest frames and keeping what explains them best."""

    def __init__(self, width: int) -> None:
        self.frames: list[Frame] = []
        self._guess = np.zeros(5)
        self._extent, self._crowd = np.ones(width), 1.0
        self._share = 1.0  # of the points, in the part of the scene that was fitted
        self._seen = self._fitted = 0
        self._surprise = 0.0
        self.border = camera.no_border()
        self.model = self._model(self._guess)

    def see(self, points: np.ndarray, dt: float) -> bool:
        """Take in a frame. Return whether the model has been fitted again."""
        self.frames = [*self.frames[1 - _WINDOW :], (points, dt)]
        self._seen += len(points) > 0
        waited = self._seen - self._fitted
        # Once the window has been filled, a later fit has no more frames to learn from.
        wait = self._fitted / 2 if self._fitted <= _WINDOW else min(4 * self._fitted, _FIT_EVERY)
        surprised = self._surprise > _SURPRISE and waited >= 4
        if not (len(points) and (waited >= wait or surprised)):
            return False
        found_tracks = self._fit()
        if self._seen > _UNSETTLED and (surprised or not found_tracks):
            # Clutter says nothing of how objects will move, nor the start of a change of how it will end.
            self._seen = _UNSETTLED
            self.frames = self.frames if found_tracks else self.frames[-_UNSETTLED // 4 :]
        self._fitted, self._surprise = self._seen, 0.0
        return True

    def match(
        self,
        tracks: np.ndarray,
        points: np.ndarray,
        marks: np.ndarray,
        dt: float,
        weigh: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Choose the pairs of the predicted tracks, as `weigh` rates them."""
        return assign(weigh(gate(tracks, points, marks, self.model, dt)), len(points))

    def learn(self, tracks: np.ndarray, strays: int) -> None:
        """Take in the tracks after a frame, of which `strays` are new."""
        self._surprise = max(
            0.0, self._surprise + strays * self._share - 2 * math.exp(self._guess[_STRAYS]) - 0.25
        )

    def replay(self, model: Model, frames: list[Frame]) -> tuple[np.ndarray, float]:
        """The tracks that `model` finds in `frames`, and their evidence."""
        tracks, total = layout.no_tracks(len(self._extent)), 0.0
        for points, dt in frames:
            marks = plain_marks(len(points))
            motion.predict(tracks, model, dt, 1.0)
            chosen = assign(gate(tracks, points, marks, model, dt), len(points))
            tracks, _, evidence = motion.update(tracks, points, marks, chosen, model, dt)
            total += evidence
        return tracks, total

    def _fit(self) -> bool:
        """Fit the model, and return whether it finds a settled track."""
        frames, self._share = _middle(self.frames)
        filled = [points for points, _ in frames if len(points)]
        everything = np.concatenate(filled)
        per_frame = len(everything) / len(frames)
        # A few objects show only a part of the field of view, and objects in a line none of its breadth.
        self._crowd = len(everything) / len(filled)
        extent = math.sqrt(12) * everything.std(0) * (1 + 4 / self._crowd**2)
        self._extent = np.maximum(extent, extent.max() / 5)
        # How far a point lies from the nearest one of the frame before bounds the speeds worth trying.
        gaps = KDTree(filled[-2]).query(filled[-1])[0] if len(filled) > 1 else np.zeros(1)
        least = 1e-5 * self._extent.max() + 1e-9 * np.abs(everything).max() or 1e-30
        gap = max(gaps.mean(), least)
        guesses = [
            np.log([speed / 3, speed, speed / 10, strays, newborn])
            for speed in gap / 3.0 ** np.arange(-1, 5)
            for strays, newborn in ((per_frame / 2, 0.1), (per_frame / 16, 0.8))  # cluttered, and clean
        ]
        guesses.append(np.log([gap, gap / 4, gap / 40, per_frame / 16, 0.8]))  # more noise than motion
        if self._seen > 2:
            guesses.append(self._guess)
        if len(filled) > 1:
            self._guess = self._climb(guesses, partial(self._merit, frames, math.log(least)))
            # A line fits a few points too well, and too narrow a gate does more harm than too wide a one.
            self._guess[_ERROR] += math.log(1 + _DOUBT / len(everything))
        else:
            self._guess = self._guess if self._seen > 2 else guesses[0]
        self.model = self._model(self._guess)
        tracks = self.replay(self.model, frames)[0]
        return bool((tracks[reports.ready(tracks, np.zeros(BANDS + 1)), layout.HITS] > _SETTLED).any())

    @staticmethod
    def _climb(guesses: list[np.ndarray], merit_of: Callable[[np.ndarray], float]) -> np.ndarray:
        """From the best guess, halve or double each value for as long as that helps."""
        merits = [merit_of(guess) for guess in guesses]
        best, guess = max(merits), guesses[int(np.argmax(merits))]
        for step in math.log(2) * np.eye(5)[[_STRAYS, _ERROR, _SPEED, _ACCELERATION, _NEWBORN, _ERROR]]:
            for direction in (-step, step):
                start = guess
                while (merit := merit_of(guess + direction)) > best + 1e-6:
                    best, guess = merit, guess + direction
                if guess is not start:
                    break
        return guess

    def _merit(self, frames: list[Frame], least: float, guess: np.ndarray) -> float:
        """The log-probability of the frames and of the guess."""
        error, speed, acceleration, strays, newborn = guess.tolist()
        # Without bounds, exact data would shrink the gates to nothing.
        if not (
            error > least - 2
            and -4.5 < error - speed < 3
            and -5 < acceleration - speed < 1
            and -4 < newborn < 0
        ):
            return -math.inf
        model = self._model(guess)
        points = sum(len(points) for points, _ in frames)
        prior = -((error - speed + 1) ** 2 + (acceleration - speed + 2.3) ** 2 + (newborn + 2.3) ** 2) / 2
        # The first frame is all strays, so it says nothing of their number.
        later = points - len(frames[0][0])
        counts = later * model.log_density + strays - math.exp(strays) * (len(frames) - 1)
        return prior + counts + self.replay(model, frames)[1]

    def _model(self, guess: np.ndarray) -> Model:
        error, speed, acceleration, strays, newborn = np.exp(guess).tolist()
        width = len(self._extent)
        field = np.maximum(self._extent, _LEAST_FIELD / self._crowd * error)
        log_density = math.log(strays) - float(np.log(field).sum())
        # Where strays are far apart, even a long leap is more likely a known object than a new one.
        jolt = math.hypot(1.5 * speed, 0.02 * math.exp(-log_density / width))
        noise = np.tile([error, speed, acceleration, jolt, 0.0], (width, 1))
        return Model(noise, log_density, newborn / (1 + newborn), 0.85, 0.2, 1.0)

    def state(self) -> archive.State:
        return {
            "frames": [[points.copy(), dt] for points, dt in self.frames],
            "guess": self._guess.copy(),
            "extent": self._extent.copy(),
            "crowd": self._crowd,
            "share": self._share,
            "counts": [self._seen, self._fitted, self._surprise],
        }

    def restore(self, state: archive.State) -> None:
        width = len(self._extent)
        self.frames = [
            (archive.checked(points, "f8", None, width), float(dt)) for points, dt in state["frames"]
        ]
        self._guess = archive.checked(state["guess"], "f8", 5)
        self._extent = archive.checked(state["extent"], "f8", width)
        self._crowd, self._share = float(state["crowd"]), float(state["share"])
        seen, fitted, surprise = state["counts"]
        self._seen, self._fitted, self._surprise = int(seen), int(fitted), float(surprise)
        self.model = self._model(self._guess)


def _middle(frames: list[Frame]) -> tuple[list[Frame], float]:
    """The frames within a cube that holds few enough points to fit quickly, and the share of them in it."""
    everything = np.concatenate([points for points, _ in frames])
    share = _FITTED_POINTS * len(frames) / len(everything)
    if share >= 1:
        return frames, 1.0
    centre = np.median(everything, axis=0)
    radius = np.quantile(np.abs(everything - centre).max(1), share)
    return [(points[np.abs(points - centre).max(1) <= radius], dt) for points, dt in frames], share
