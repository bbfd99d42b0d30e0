"""The Tracker."""

import math
from functools import partial
from typing import Any

import msgspec
import numpy as np

from openknn import archive
from openknn.migration import tracker as migration
from openknn.settings import as_count, as_number
from openknn.tracking import layout as at
from openknn.tracking import motion, reports
from openknn.tracking.appearance import Appearance, may_share
from openknn.tracking.boxes import BoxScene
from openknn.tracking.clock import Clock
from openknn.tracking.frames import Frame, as_frame, as_step
from openknn.tracking.layout import BOX, NO_CLASS, NO_DETECTION, UNCONFIRMED
from openknn.tracking.points import PointScene
from openknn.tracking.scores import UNSCORED, ScoreModel

_MOST_MISSING = 1000  # unseen tracks that a new one is compared with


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
    score : float or None
        That of its latest detection, if it had one.
    class_id : int or None
        That of its detections, if they had one.
    """

    id: int
    position: tuple[float, ...]
    velocity: tuple[float, ...]
    detection: int | None
    score: float | None = None
    class_id: int | None = None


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
        self._patience = as_number(
            patience, "patience", lambda steps: 0 <= steps <= 10_000, "a number of steps from 0 to 10,000"
        )
        self._memory = as_count(memory, "memory", 0, 2**31 - 1)
        self._width: int | None = None
        self._tracks = at.no_tracks(0)
        self._scene: BoxScene | PointScene = BoxScene()
        self._appearance: Appearance | None = None
        self._scores = ScoreModel()
        self._clock = Clock()
        self._next_id = 1

    def update(
        self, detections: Any, scores: Any = None, features: Any = None, dt: float = 1.0, classes: Any = None
    ) -> list[Track]:
        """Take in one frame, and return the confirmed tracks that are in view, by id.

        Parameters
        ----------
        detections : array of shape (n, 1), (n, 2), (n, 3) or (n, 4)
            Points, or boxes as (left, top, right, bottom). Pass an empty list for an empty frame, or for
            one that the detector skipped.
        scores : array of shape (n,), optional
            The detector's confidence, on any scale on which higher is surer.
        features : array of shape (n, width), optional
            Appearance vectors, compared by Euclidean distance. None, or a row of NaN, is a detection
            without one.
        dt : float
            The time since the last frame, in any unit.
        classes : array of shape (n,), optional
            Class ids from 0 up. Different ones never share a track. -1 is a detection of any class.
        """
        feature_width = self._appearance.looks.shape[1] if self._appearance else None
        dt = as_step(dt)
        frame = as_frame(detections, scores, features, classes, self._width, feature_width)
        if self._width is None:
            if not len(frame.points):
                return []
            self._begin(frame.points.shape[1])
            dt = 0.0  # there was no frame before
        if frame.features is not None and self._appearance is None:
            self._appearance = Appearance(frame.features.shape[1], len(self._tracks), self._memory)
        if time := self._clock.tick(dt, is_empty=not len(frame.points)):
            self._advance(frame, *time)
        return self._report(frame.order)

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that make an empty tracker like this one."""
        return {"patience": self._patience, "memory": self._memory}

    def __len__(self) -> int:
        """The number of confirmed tracks whose motion is followed, in view or not."""
        return int(np.count_nonzero(self._tracks[:, at.ID] != UNCONFIRMED))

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
            "format": 2,
            "options": self.options,
            "width": self._width,
            "tracks": self._tracks.copy(),
            "scene": self._scene.state(),
            "appearance": self._appearance and self._appearance.state(),
            "scores": self._scores.state(),
            "clock": self._clock.state(),
            "next_id": self._next_id,
        }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> "Tracker":
        """The tracker that gave this `state`."""
        if "format" not in state:
            state = migration.from_format_1(state)
        tracker = cls(**state["options"])
        if state["width"] is not None:
            tracker._begin(range(1, BOX + 1).index(state["width"]) + 1)
            tracker._scene.restore(state["scene"])
        tracks = tracker._tracks = archive.checked(
            state["tracks"], "f8", None, tracker._tracks.shape[1]
        ).copy()
        if state["appearance"] is not None:
            tracker._appearance = Appearance.from_state(state["appearance"], len(tracks), tracker._memory)
        tracker._scores.restore(state["scores"])
        tracker._clock.restore(state["clock"])
        tracker._next_id = int(state["next_id"])
        is_finite = np.isfinite(np.delete(tracks, at.SCORE, axis=1)).all()
        if not (is_finite and np.isin(tracks[:, at.FIRST_BAND], range(UNSCORED + 1)).all()):
            raise ValueError("a track is out of range")
        return tracker

    def _begin(self, width: int) -> None:
        self._width, self._tracks = width, at.no_tracks(width)
        self._scene = BoxScene() if width == BOX else PointScene(width)

    def _advance(self, frame: Frame, dt: float, stretch: float) -> None:
        scene, appearance, points = self._scene, self._appearance, frame.points
        if isinstance(scene, PointScene) and scene.see(points, dt) and self._next_id == 1:
            # Nothing has been reported yet, so the frames so far can be read again with the better model.
            self._read_again(scene)
        self._retire(dt)
        tracks, marks = self._tracks, self._scores.marks(frame)
        motion.predict(tracks, scene.model, dt, stretch)
        chosen = scene.match(tracks, points, marks, dt, partial(self._weigh_looks, frame.features))
        self._tracks, origins, _ = motion.update(tracks, points, marks, chosen, scene.model, dt)
        scene.learn(self._tracks, len(points) - len(chosen))
        if appearance:
            appearance.select(origins)
            if frame.features is not None:
                self._learn_looks(appearance, frame.features)
        ready = reports.ready(self._tracks, self._scores.learn(self._tracks, marks, len(tracks) > 0))
        if len(ready):
            self._confirm(self._recognize(appearance, ready) if appearance else ready)

    def _read_again(self, scene: PointScene) -> None:
        self._tracks = scene.replay(scene.model, scene.frames[:-1])[0]
        # A replay knows no scores, so they are judged from the next detection on.
        self._tracks[:, [at.QUALITY, at.PEAK_QUALITY]] = 0
        if self._appearance:
            self._appearance.select(np.full(len(self._tracks), -1))

    def _weigh_looks(self, features: np.ndarray | None, pairs: np.ndarray) -> np.ndarray:
        if self._appearance and features is not None:
            rows, columns = pairs[:, at.TRACK].astype(np.intp), pairs[:, at.POINT].astype(np.intp)
            pairs[:, at.FIT : at.GAIN + 1] += self._appearance.evidence(rows, columns, features)[:, None]
        return pairs

    def _learn_looks(self, appearance: Appearance, features: np.ndarray) -> None:
        present = ~np.isnan(features[:, 0])
        detections = self._tracks[:, at.DETECTION].astype(np.intp)
        rows = np.flatnonzero((detections != NO_DETECTION) & present[detections])
        columns, features = (present.cumsum() - 1)[detections[rows]], features[present]
        sure = self._tracks[rows, at.REAL] > reports.CONFIRMED
        appearance.learn(rows[sure], columns[sure], features)
        appearance.see(rows, features[columns])

    def _retire(self, dt: float) -> None:
        """End the tracks that will have been unseen for too long, and remember how they looked."""
        tracks = self._tracks
        ended = tracks[:, at.UNSEEN] > self._patience + 1.5 - dt
        if np.count_nonzero(ended):
            if self._appearance:
                for row in np.flatnonzero(ended & (tracks[:, at.ID] != UNCONFIRMED)).tolist():
                    self._appearance.remember(row, int(tracks[row, at.ID]), int(tracks[row, at.CLASS]))
            self._keep(~ended)

    def _recognize(self, appearance: Appearance, ready: np.ndarray) -> np.ndarray:
        """Give earlier ids to `ready` rows that look like missing tracks. Return those that need new ones."""
        tracks = self._tracks
        is_missing = (tracks[:, at.ID] != UNCONFIRMED) & (tracks[:, at.UNSEEN] > 0)
        missing = np.flatnonzero(is_missing & (appearance.sightings > 0))
        missing = missing[tracks[missing, at.UNSEEN].argsort(kind="stable")[:_MOST_MISSING]]
        looks = appearance.looks[missing]
        unseen, classes = tracks[missing, at.UNSEEN], tracks[missing, at.CLASS]
        kept, strangers = np.ones(len(tracks), bool), np.zeros(len(tracks), bool)
        for row in ready.tolist():
            track, class_id = tracks[row], int(tracks[row, at.CLASS])
            eligible = kept[missing] & (unseen > track[at.AGE]) & may_share(class_id, classes)
            likeness = appearance.likeness(row, class_id, looks, eligible)
            if likeness is None or likeness.odds < likeness.bar:
                # An id cannot be taken back, so a young track that is in doubt waits for another look.
                in_doubt = likeness is not None and likeness.odds >= -likeness.bar
                strangers[row] = not in_doubt or track[at.HITS] >= at.ESTABLISHED
                continue
            if likeness.lost is None:
                twin = missing[likeness.missing]
                track[at.ID], earlier_class = tracks[twin, at.ID], tracks[twin, at.CLASS]
                kept[twin] = False
            else:
                track[at.ID], earlier_class = appearance.recall(likeness.lost)
            track[at.CLASS] = max(class_id, earlier_class)
        self._keep(kept)
        return np.flatnonzero(strangers[kept])

    def _confirm(self, rows: np.ndarray) -> None:
        self._tracks[rows, at.ID] = np.arange(self._next_id, self._next_id + len(rows))
        self._next_id += len(rows)

    def _keep(self, kept: np.ndarray) -> None:
        self._tracks = self._tracks[kept]
        if self._appearance:
            self._appearance.select(np.flatnonzero(kept))

    def _report(self, order: np.ndarray) -> list[Track]:
        clock, width = self._clock, self._width or 0
        rows = reports.shown(self._tracks, order, self._scene.border, clock.step, clock.ahead)
        # Lists of columns, because a list for each track would keep the garbage collector busy.
        ids, detections, scores, classes, *values = rows.take(rows[:, 0].argsort(), axis=0).T.tolist()
        return list(
            map(
                Track,
                map(int, ids),
                zip(*values[:width], strict=True),
                zip(*values[width:], strict=True),
                [None if each == NO_DETECTION else int(each) for each in detections],
                [None if math.isnan(each) else each for each in scores],
                [None if each == NO_CLASS else int(each) for each in classes],
            )
        )
