"""Follow two aircraft through clutter. One vanishes for a while, and is known again by its signature."""

import numpy as np

from openknn import Tracker

rng = np.random.default_rng(0)
signatures = rng.normal(size=(2, 16))
tracker = Tracker(patience=10)

for sweep in range(90):
    aircraft = [[200 * sweep, 100 * sweep], [18_000 - 200 * sweep, 2_000 + 50 * sweep]]  # metres
    in_view = 1 if 35 <= sweep < 65 else 2
    blips = np.vstack([rng.normal(aircraft[:in_view], 30), rng.uniform(0, 18_000, (8, 2))])
    features = np.vstack([rng.normal(signatures[:in_view], 0.3), rng.normal(size=(8, 16))])
    tracks = tracker.update(blips, features=features, dt=4)  # a sweep takes four seconds
    if sweep % 10 == 9:
        print(f"sweep {sweep}")
        for track in tracks:
            x, y = track.position
            print(f"  track {track.id} at ({x:,.0f}, {y:,.0f}) m, {np.hypot(*track.velocity):.0f} m/s")
