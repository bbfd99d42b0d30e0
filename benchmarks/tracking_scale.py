"""The time of a frame as the boxes grow in number: in a wider picture, and crowded into one.

python benchmarks/tracking_scale.py
"""

import time

import numpy as np

from openknn import Tracker

COUNTS = 20, 200, 2_000, 20_000


def seconds_a_frame(count: int, field: float, feature_width: int, frames: int = 30) -> float:
    """Boxes of 40 x 90 drift in a square `field`. One in twenty is missed, and one in a hundred replaced."""
    rng, tracker, times = np.random.default_rng(0), Tracker(), []
    places, velocities = rng.uniform(0, field, (count, 2)), rng.normal(0, 2, (count, 2))
    looks = rng.normal(size=(count, feature_width))
    for _ in range(frames):
        new, seen = rng.random(count) < 0.01, rng.random(count) < 0.95
        places += velocities
        places[new], looks[new] = rng.uniform(0, field, places[new].shape), rng.normal(size=looks[new].shape)
        boxes = rng.normal(np.hstack([places, places + np.array([40, 90])])[seen], 1)
        scores = rng.uniform(0.5, 1, len(boxes))
        features = rng.normal(looks[seen], 0.3) if feature_width else None
        began = time.process_time()
        tracker.update(boxes, scores, features)
        times.append(time.process_time() - began)
    return float(np.median(times[frames // 2 :]))


if __name__ == "__main__":
    print(f"{'ms a frame':32}" + "".join(f"{count:9,}" for count in COUNTS))
    for name, crowded, width in (
        ("wider", False, 0),
        ("wider, 64-wide vectors", False, 64),
        ("crowded", True, 0),
    ):
        times = [seconds_a_frame(count, 2_000 if crowded else 200 * count**0.5, width) for count in COUNTS]
        print(f"{name:32}" + "".join(f"{1000 * each:9.2f}" for each in times))
