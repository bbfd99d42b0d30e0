"""Identity switches on simulated radar, with and without appearance vectors.

python benchmarks/tracking_radar.py
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from openknn import Tracker

CLUTTER = -1


@dataclass(frozen=True)
class Radar:
    """Targets that cross near the middle of a 1,000 x 1,000 field, and turn a little as they go."""

    targets: int = 12
    frames: int = 100
    clutter: float = 10  # false blips a frame
    detected: float = 0.9
    error: float = 3
    speed: float = 8
    acceleration: float = 0.2
    blur: float = 0.4  # noise of an appearance vector, against the spread between targets

    def sweeps(self, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each frame: the blips, their appearance vectors, and the target behind each, or CLUTTER."""
        rng = np.random.default_rng(seed)
        angles = rng.uniform(0, 2 * np.pi, self.targets)
        headings = np.column_stack([np.cos(angles), np.sin(angles)])
        velocities = headings * self.speed * rng.uniform(0.5, 1, (self.targets, 1))
        looks = rng.normal(size=(self.targets, 16))
        turns = rng.normal(0, self.acceleration, (self.frames, self.targets, 2))
        paths = np.cumsum(velocities + np.cumsum(turns, axis=0), axis=0)
        paths += rng.normal(500, 2 * self.speed, (self.targets, 2)) - paths[self.frames // 2]
        for places in paths:
            seen, strays = np.flatnonzero(rng.random(self.targets) < self.detected), rng.poisson(self.clutter)
            blips = np.vstack([rng.normal(places[seen], self.error), rng.uniform(0, 1000, (strays, 2))])
            features = np.vstack([rng.normal(looks[seen], self.blur), rng.normal(size=(strays, 16))])
            order = rng.permutation(len(blips))
            yield blips[order], features[order], np.append(seen, np.full(strays, CLUTTER))[order]


def run(radar: Radar, seed: int, *, appearance: bool) -> np.ndarray:
    """Identity switches, targets' blips, those of them given to a track, and false blips given to one."""
    tracker, last_id = Tracker(), {}
    switches = blip_count = followed = false = 0
    for blips, features, truth in radar.sweeps(seed):
        blip_count += np.count_nonzero(truth != CLUTTER)
        for track in tracker.update(blips, features=features if appearance else None):
            if track.detection is None:
                continue
            if (target := truth[track.detection]) == CLUTTER:
                false += 1
                continue
            followed += 1
            switches += last_id.get(target, track.id) != track.id
            last_id[target] = track.id
    return np.array([switches, blip_count, followed, false])


SCENES = {
    "As described": Radar(),
    "100 false blips a frame": Radar(clutter=100),
    "30% misses": Radar(detected=0.7),
    "Error above a step's length": Radar(error=10),
    "Vectors drowned in noise": Radar(blur=20),
}

if __name__ == "__main__":
    from report import heading, row  # not on the path of the tests, which import the simulation

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--frames", type=int, default=Radar.frames)
    arguments = parser.parse_args()
    heading(
        "Scene", "Switches, motion only", "With appearance", "Blips followed, motion only", "With appearance"
    )
    for name, scene in SCENES.items():
        radar, seeds = replace(scene, frames=arguments.frames), range(arguments.runs)
        plain, looks = (sum(run(radar, seed, appearance=on) for seed in seeds) for on in (False, True))
        row(name, plain[0], looks[0], f"{plain[2] / plain[1]:.1%}", f"{looks[2] / looks[1]:.1%}")
