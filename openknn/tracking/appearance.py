"""What each track looks like, how much a likeness proves, and the Store of the tracks that were lost."""

import math

import numpy as np

from openknn import archive
from openknn.search.store import Store

_SAME, _OTHER = range(2)
_AVERAGED = 10  # a track's look follows about this many detections
_MEMORY = 1000  # distances
_STRONGEST = 12.0  # log odds; one odd vector must not overrule everything else
_LEAST_SPREAD = 0.15


class Appearance:
    """The mean feature vector of each track, and of up to `memory` tracks that have ended.

    The logarithms of squared distances are taken as normal, with one mean and variance within an object and
    another between objects. Both are learned, so features that tell nothing come to count for nothing.
    """

    def __init__(self, width: int, tracks: int, memory: int) -> None:
        self.looks = np.zeros((tracks, width))
        self.sightings = np.zeros(tracks)
        self._memory = memory
        self._moments = np.zeros((2, 3))  # the count, sum and sum of squares of each kind
        self._lost = Store()
        self._lost_tracks: dict[int, int] = {}  # by id in the store, oldest first

    def evidence(self, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The log odds that each feature vector is of the track in that row, rather than of anything else."""
        return self._odds(self._separation(rows, features)) * (self.sightings[rows] > 0)

    def learn(self, rows: np.ndarray, columns: np.ndarray, features: np.ndarray) -> None:
        """Take in the detections `columns` of the established tracks `rows`."""
        known = self.sightings[rows] > 0
        rows, columns = rows[known], columns[known]
        for kind in (_SAME, _OTHER)[: len(features)]:
            # Points are sorted by place, so the next one is the neighbour that could be taken for this one.
            values = self._separation(rows, features[(columns + kind) % len(features)])
            moments = self._moments[kind]
            moments += len(values), values.sum(), values @ values
            moments *= _MEMORY / max(moments[0], _MEMORY)

    def select(self, origins: np.ndarray) -> None:
        """Follow the tracks to their new rows. -1 is a new track."""
        old = origins[origins >= 0]
        looks, sightings = np.zeros((len(origins), self.looks.shape[1])), np.zeros(len(origins))
        looks[: len(old)], sightings[: len(old)] = self.looks[old], self.sightings[old]
        self.looks, self.sightings = looks, sightings

    def see(self, rows: np.ndarray, features: np.ndarray) -> None:
        """Move the looks of these tracks toward their new features."""
        sightings = self.sightings[rows] = np.minimum(self.sightings[rows] + 1, _AVERAGED)
        self.looks[rows] += (features - self.looks[rows]) / sightings[:, None]

    def remember(self, row: int, track: int) -> None:
        """Keep the look of a track that ends, in place of the oldest if memory is full."""
        if self._memory and self.sightings[row]:
            if len(self._lost) == self._memory:
                self._recall(next(iter(self._lost_tracks)))
            self._lost_tracks[self._lost.add(self.looks[row])] = track

    def recognize(self, row: int, missing: np.ndarray) -> tuple[int | None, int | None]:
        """Whom a new track looks like: one of the `missing` rows, a remembered track's id, or neither."""
        if not self.sightings[row] or not self._moments[_SAME, 0]:
            return None, None
        look, missing = self.looks[row], missing[self.sightings[missing] > 0]
        nearest = self._lost.search(look, k=1)
        squares = np.append(np.square(self.looks[missing] - look).sum(1), np.square(nearest.distances))
        if not len(squares):
            return None, None
        best = int(squares.argmin())
        # Both looks are averages. Put back the noise of one detection, as in the distances that were learned.
        noise = math.exp(self._normals()[0]) * (1 - 1 / self.sightings[row])
        separation = _logarithm(squares[best : best + 1] / (1 + 1 / _AVERAGED) + noise, look[None])
        # The more tracks there are to choose from, the likelier it is that a stranger resembles one.
        if self._odds(separation, math.inf)[0] < math.log(3 * (len(missing) + len(self._lost))):
            return None, None
        return (
            (int(missing[best]), None) if best < len(missing) else (None, self._recall(int(nearest.ids[0])))
        )

    def _recall(self, id: int) -> int:
        self._lost.remove(id)
        return self._lost_tracks.pop(id)

    def _separation(self, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The log of the squared distance, allowing for the noise that is left in a young track's look."""
        errors = self.looks[rows] - features
        squares = np.einsum("ij,ij->i", errors, errors) / (1 + 1 / np.maximum(self.sightings[rows], 1))
        return _logarithm(squares, features)

    def _normals(self) -> tuple[float, float, float, float]:
        """The mean and standard deviation within an object, and those between objects."""
        (count, total, squares), (others, other_total, other_squares) = self._moments.tolist()
        mean = total / count
        spread = math.sqrt(max(squares - total * mean + 0.25, 0) / (count + 1))
        # Until two objects have been seen together, suppose that they lie well apart.
        other_mean = other_total / others if others else mean + max(1.5, 4 * spread)
        other_spread = math.sqrt(max(other_squares - other_total * other_mean + 0.25, 0) / (others + 1))
        return mean, max(spread, _LEAST_SPREAD), other_mean, max(other_spread, _LEAST_SPREAD)

    def _odds(self, separations: np.ndarray, strongest: float = _STRONGEST) -> np.ndarray:
        if not self._moments[_SAME, 0]:
            return np.zeros(len(separations))
        mean, spread, other_mean, other_spread = self._normals()
        # One variance for both keeps the odds falling with distance.
        slope = max(other_mean - mean, 0) / ((spread**2 + other_spread**2) / 2)
        return np.clip(slope * ((mean + other_mean) / 2 - separations), -strongest, strongest)

    def state(self) -> archive.State:
        return {
            "looks": self.looks.copy(),
            "sightings": self.sightings.copy(),
            "moments": self._moments.copy(),
            "lost": self._lost.state(),
            "lost_tracks": [list(pair) for pair in self._lost_tracks.items()],
        }

    @classmethod
    def from_state(cls, state: archive.State, tracks: int, memory: int) -> "Appearance":
        appearance = cls(0, 0, memory)
        appearance.looks = archive.checked(state["looks"], "f8", tracks, None).copy()
        appearance.sightings = archive.checked(state["sightings"], "f8", tracks).copy()
        appearance._moments = archive.checked(state["moments"], "f8", 2, 3).copy()
        lost = appearance._lost = Store.from_state(state["lost"])
        ids = appearance._lost_tracks = {int(id): int(track) for id, track in state["lost_tracks"]}
        if not (len(ids) == len(lost) <= memory and all(id in lost for id in ids)):
            raise ValueError("the lost tracks do not fit their store")
        return appearance


def _logarithm(squares: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Identical vectors count as a rounding error apart."""
    return np.log(squares + 1e-12 * np.einsum("ij,ij->i", features, features) + 1e-60)
