"""The Tracker."""

from typing import Any

import msgspec
import numpy as np

from openknn import archive
from openknn.errors import InputError
from openknn.tracking import motion
from openknn.tracking import scores as scoring
from openknn.tracking.appearance import Appearance
from openknn.tracking.assignment import assign
from openknn.tracking.frames import as_frame, as_step
from openknn.tracking.motion import AGE, BOX, DETECTION, ID, NO_DETECTION, REAL, UNCONFIRMED, UNSEEN
from openknn.tracking.scenes import BoxScene, PointScene

_STEPS_AVERAGED = 50
_LONGEST_STEP = 1e6


class Track(msgspec.Struct, frozen=True, gc=False):
    """An object in the present frame.

    Attributes
    ----------
    id : int
        From 1 up. An id is never given to another object.
    position : tuple of float
        The filtered point, or box (left, top, right, bottom).
    velocity : tuple of float
        That of the point or of the box's centre, per unit of `dt`.
    detection : int or None
        The row of this frame's detections that it was matched to. None if it was missed and is predicted.
    """

    id: int
    position: tuple[float, ...]
    velocity: tuple[float, ...]
    detection: int | None


class Tracker:
    """Follows points or boxes from frame to frame, and gives each object an id.

    No default depends on the unit of length or of time, or on the scale of scores or features.

    Parameters
    ----------
    patience : float
        For how many typical steps the motion of an unseen track is predicted.
    memory : int
        How many tracks beyond that are remembered by appearance, to get their ids back when they return.

    Examples
    --------
    >>> tracker = Tracker()
    >>> for x in range(0, 50, 5):
    ...     tracks = tracker.update([[x, 0, x + 40, 90], [300 - x, 0, 340 - x, 90]])
    >>> [(track.id, track.detection, round(track.velocity[0])) for track in tracks]
    [(1, 0, 5), (2, 1, -5)]
    """

    def __init__(self, *, patience: float = 50, memory: int = 1000) -> None:
        if not (isinstance(patience, int | float | np.floating | np.integer) and 0 <= patience <= 10_000):
            raise InputError(f"patience must be a number of steps from 0 to 10,000, not {patience!r}")
        if not (isinstance(memory, int | np.integer) and 0 <= memory < 2**31):
            raise InputError(f"memory must be a whole number of tracks, 0 or more, not {memory!r}")
        self._patience, self._memory = float(patience), int(memory)
        self._width: int | None = None
        self._tracks = motion.no_tracks(0)
        self._scene: BoxScene | PointScene = BoxScene()
        self._appearance: Appearance | None = None
        self._score_tally = np.zeros(scoring.TALLY_SIZE)
        self._step, self._steps = 1.0, 0  # the typical dt, and how many it is drawn from
        self._next_id = 1

    def update(
        self, detections: Any, scores: Any = None, features: Any = None, dt: float = 1.0
    ) -> list[Track]:
        """Take in one frame, and return the confirmed tracks that are in view, by id.

        Parameters
        ----------
        detections : array of shape (n, 1), (n, 2), (n, 3) or (n, 4)
            Points, or boxes as (left, top, right, bottom). Pass an empty list for an empty frame.
        scores : array of shape (n,), optional
            The detector's confidence, on any scale on which higher is surer.
        features : array of shape (n, width), optional
            Appearance vectors, compared by Euclidean distance.
        dt : float
            The time since the last frame, in any unit.
        """
        feature_width = self._appearance.looks.shape[1] if self._appearance else None
        dt = as_step(dt)
        points, order, scores, features = as_frame(detections, scores, features, self._width, feature_width)
        if self._width is None:
            if not len(points):
                return []
            self._begin(points.shape[1])
            dt = 0.0  # there was no frame before
        if features is not None and self._appearance is None:
            self._appearance = Appearance(features.shape[1], len(self._tracks), self._memory)
        steps, stretch = self._in_steps(dt)
        self._advance(points, scores, features, steps, stretch)
        return self._report(order)

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that make an empty tracker like this one."""
        return {"patience": self._patience, "memory": self._memory}

    def __len__(self) -> int:
        """The number of confirmed tracks whose motion is followed, in view or not."""
        return int(np.count_nonzero(self._tracks[:, ID] != UNCONFIRMED))

    def __repr__(self) -> str:
        return f"<Tracker: following {len(self):,} of {self._next_id - 1:,} tracks>"

    def __reduce__(self) -> tuple:
        return self.from_state, (self.state(),)

    def save(self, path: archive.FilePath) -> None:
        """Write the tracker to one file."""
        archive.write(path, "tracker", self.state())

    @classmethod
    def load(cls, path: archive.FilePath) -> "Tracker":
        """The tracker that `save` wrote. It goes on exactly as the saved one would."""
        return cls.from_state(archive.read(path, "tracker"))

    def state(self) -> archive.State:
        """A copy of everything that the tracker knows, as builtins and arrays."""
        return {
            "options": self.options,
            "width": self._width,
            "tracks": self._tracks.copy(),
            "scene": self._scene.state(),
            "appearance": self._appearance and self._appearance.state(),
            "score_tally": self._score_tally.copy(),
            "step": [self._step, self._steps],
            "next_id": self._next_id,
        }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> "Tracker":
        """The tracker that gave this `state`."""
        tracker = cls(**state["options"])
        if state["width"] is not None:
            tracker._begin(range(1, BOX + 1).index(state["width"]) + 1)
            tracker._scene.restore(state["scene"])
        tracks = tracker._tracks = archive.checked(
            state["tracks"], "f8", None, tracker._tracks.shape[1]
        ).copy()
        if state["appearance"] is not None:
            tracker._appearance = Appearance.from_state(state["appearance"], len(tracks), tracker._memory)
        tracker._score_tally = archive.checked(state["score_tally"], "f8", scoring.TALLY_SIZE).copy()
        tracker._step, tracker._steps = as_step(state["step"][0]), int(state["step"][1])
        tracker._next_id = int(state["next_id"])
        if not (np.isfinite(tracks).all() and tracker._step > 0 and tracker._steps >= 0):
            raise ValueError("a track or the time step is out of range")
        return tracker

    def _begin(self, width: int) -> None:
        self._width, self._tracks = width, motion.no_tracks(width)
        self._scene = BoxScene() if width == BOX else PointScene(width)

    def _in_steps(self, dt: float) -> tuple[float, float]:
        """`dt` in typical steps, and the factor by which the typical step has just changed."""
        if dt == 0:
            return 0.0, 1.0
        self._steps = min(self._steps + 1, _STEPS_AVERAGED)
        if self._steps == 1:
            self._step = dt
        # A geometric mean, which one long pause hardly moves.
        stretch = min(max(dt / self._step, 0.01), 100) ** (1 / self._steps)
        self._step *= stretch
        return min(dt / self._step, _LONGEST_STEP), stretch

    def _advance(
        self,
        points: np.ndarray,
        scores: np.ndarray | None,
        features: np.ndarray | None,
        dt: float,
        stretch: float,
    ) -> None:
        scene, appearance = self._scene, self._appearance
        if isinstance(scene, PointScene) and scene.see(points, dt) and self._next_id == 1:
            # Nothing has been reported yet, so the frames so far can be read again with the better model.
            self._tracks = scene.replay(scene.model, scene.frames[:-1])[0]
            if appearance:
                appearance.select(np.full(len(self._tracks), -1))
        self._retire(dt)
        tracks, model = self._tracks, scene.model
        pairs = motion.gate(tracks, points, model, dt, stretch)
        if appearance and features is not None:
            rows, columns = pairs[:, :2].T.astype(np.intp)
            pairs[:, 2:4] += appearance.evidence(rows, features[columns])[:, None]
        chosen = assign(pairs, len(tracks), len(points))
        merit = np.zeros(len(points))
        if scores is not None:
            merit = scoring.merit(self._score_tally, scores)
            scoring.learn(self._score_tally, scores, chosen)
        self._tracks, origins, _ = motion.update(tracks, points, merit, chosen, model, dt)
        scene.learn(self._tracks, len(points) - len(chosen))
        if appearance:
            appearance.select(origins)
            if features is not None:
                self._learn_looks(appearance, features)
        self._confirm()

    def _learn_looks(self, appearance: Appearance, features: np.ndarray) -> None:
        rows = np.flatnonzero(self._tracks[:, DETECTION] != NO_DETECTION)
        columns = self._tracks[rows, DETECTION].astype(np.intp)
        sure = self._tracks[rows, REAL] > motion.CONFIRMED
        appearance.learn(rows[sure], columns[sure], features)
        appearance.see(rows, features[columns])

    def _retire(self, dt: float) -> None:
        """End the tracks that will have been unseen for too long, and remember how they looked."""
        tracks = self._tracks
        ended = tracks[:, UNSEEN] > self._patience + 1.5 - dt
        if np.count_nonzero(ended):
            if self._appearance:
                for row in np.flatnonzero(ended & (tracks[:, ID] != UNCONFIRMED)).tolist():
                    self._appearance.remember(row, int(tracks[row, ID]))
            self._keep(~ended)

    def _confirm(self) -> None:
        """Give an id to each track that has proved real: an earlier one, if it looks like a missing track."""
        tracks = self._tracks
        ready = motion.ready(tracks)
        replaced = []
        for row in ready.tolist():
            twin = id = None
            if self._appearance:
                missing = (tracks[:, ID] != UNCONFIRMED) & (tracks[:, UNSEEN] > tracks[row, AGE])
                twin, id = self._appearance.recognize(row, np.flatnonzero(missing))
            if twin is not None:
                id, tracks[twin, ID] = tracks[twin, ID], UNCONFIRMED
                replaced.append(twin)
            elif id is None:
                id, self._next_id = self._next_id, self._next_id + 1
            tracks[row, ID] = id
        if replaced:
            self._keep(~np.isin(np.arange(len(tracks)), replaced))

    def _keep(self, kept: np.ndarray) -> None:
        self._tracks = self._tracks[kept]
        if self._appearance:
            self._appearance.select(np.flatnonzero(kept))

    def _report(self, order: np.ndarray) -> list[Track]:
        width = self._width or 0
        rows = motion.shown(self._tracks, order, self._step).tolist()
        rows.sort()
        return [
            Track(int(id), tuple(values[:width]), tuple(values[width:]), int(seen) if seen >= 0 else None)
            for id, seen, *values in rows
        ]
