"""A simulated camera on a car, which passes parked cars and walkers, turns corners and nods on bumps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

PICTURE = np.array([1240.0, 375.0])
_FOCAL_LENGTH, _CAMERA_HEIGHT = 720.0, 1.65  # pixels, metres
_CORNERS = np.array([[x, y, z] for x in (-0.5, 0.5) for y in (0, 1) for z in (-0.5, 0.5)])
CLUTTER = -1


@dataclass(frozen=True)
class Street:
    """Lengths are in metres and times in seconds."""

    size: tuple[float, float, float] = (1.7, 1.5, 4.0)  # an object's width, height and length
    spacing: float = 7.0  # between objects, along the road
    own_speed: float = 0.0  # of the objects
    speed: float = 9.0
    turning: float = 0.25  # radians a second, in the sharpest bend
    nodding: float = 0.003  # radians
    rate: float = 10.0  # frames a second
    frames: int = 300
    error: float = 0.04  # of a box's sides, as a share of its size
    clutter: float = 1.0  # false boxes a frame

    def views(self, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each frame: the true (id, left, top, right, bottom), and the detected (corners, logit, id)."""
        rng = np.random.default_rng(seed)
        times = np.arange(self.frames + int(60 / self.speed * self.rate)) / self.rate
        headings = np.cumsum(self.turning * np.sin(0.5 * times + rng.uniform(0, 6)) ** 3) / self.rate
        road = np.cumsum(np.c_[np.sin(headings), np.cos(headings)], axis=0) * self.speed / self.rate
        real = int(times[-1] * self.speed / self.spacing)
        count = real + int(self.clutter * times[-1] * self.speed / 8)  # things that look like objects
        at = rng.integers(0, len(times), count)
        aside = rng.choice([-1, 1], count) * rng.uniform(2.5, 8, count)
        places = road[at] + aside[:, None] * np.c_[np.cos(headings[at]), -np.sin(headings[at])]
        velocities = rng.normal(0, self.own_speed, (count, 2)) * (0.5, 1)
        shapes = _turned(_CORNERS * self.size * rng.normal(1, 0.07, (count, 1, 3)), -headings[at, None])
        pitch, moods, errors = 0.0, rng.normal(size=count), rng.normal(size=(count, 4))
        for frame in range(self.frames):
            offsets = places + velocities * (times[frame] - times[at, None]) - road[frame]
            corners = _turned(shapes + np.insert(offsets, 1, 0, axis=1)[:, None], headings[frame])
            pitch = 0.7 * pitch + rng.normal(0, self.nodding)
            boxes, depths, shown = _seen(corners, pitch)
            # A detector's errors and doubts last for some frames.
            moods = 0.8 * moods + 0.6 * rng.normal(size=count)
            errors = 0.6 * errors + 0.8 * rng.normal(size=(count, 4))
            ids = np.where(np.arange(count) < real, np.arange(count), CLUTTER)
            logits = np.where(ids == CLUTTER, -1.8 + 1.5 * moods, 10 * shown - depths / 7 + 2 * moods)
            noisy = boxes + self.error * errors * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
            found = (shown > 0.1) & (logits > -1)
            yield np.c_[ids, boxes][(shown > 0.1) & (ids != CLUTTER)], np.c_[noisy, logits, ids][found]


def _turned(corners: np.ndarray, angle: np.ndarray) -> np.ndarray:
    x, y, z = np.moveaxis(corners, -1, 0)
    return np.stack([x * np.cos(angle) - z * np.sin(angle), y, x * np.sin(angle) + z * np.cos(angle)], -1)


def _seen(corners: np.ndarray, pitch: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each object's box, its depth, and the share of it that is neither cut off nor hidden."""
    x, y, z = np.moveaxis(corners, -1, 0)
    depths, z = z.mean(1), np.maximum(z, 0.3)
    pixels = PICTURE / 2 + _FOCAL_LENGTH * np.stack([x / z, (_CAMERA_HEIGHT - y) / z + pitch], -1)
    whole = np.c_[pixels.min(1), pixels.max(1)]
    boxes = np.clip(whole, 0, np.tile(PICTURE, 2))
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    shown = np.sqrt(areas / (whole[:, 2:] - whole[:, :2]).prod(1)) * (depths > 1) * (depths < 55)
    rows = np.flatnonzero(shown)
    near, far = boxes[rows, None], boxes[None, rows]
    shared = (np.minimum(near[..., 2:], far[..., 2:]) - np.maximum(near[..., :2], far[..., :2])).clip(0)
    hidden = shared.prod(-1) * (depths[rows, None] < depths[rows]) / areas[rows]
    shown[rows] *= 1 - hidden.max(0, initial=0) ** 2
    return boxes, depths, shown
