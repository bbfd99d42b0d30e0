"""What each track looks like, how much a likeness proves, and the Store of the tracks that were lost."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from openknn import archive
from openknn.jit import kernel
from openknn.search.store import Store
from openknn.tracking.layout import NO_CLASS

_SAME, _OTHER = range(2)
_AVERAGED = 10  # a track's look follows about this many detections
_MEMORY = 1000  # distances
_STRONGEST = 12.0  # log odds; one odd vector must not overrule everything else
_LEAST_SPREAD = 0.15


class Likeness(NamedTuple):
    """The earlier track that a new one looks most like."""

    odds: float  # the log odds that they are one object
    bar: float  # what the odds must reach
    missing: int | None  # its place among the missing tracks, or else
    lost: int | None  # the key under which it is remembered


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
        self._lost_tracks: dict[int, tuple[int, int]] = {}  # id and class, by key in the store, oldest first

    def evidence(self, rows: np.ndarray, columns: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The log odds that each detection in `columns` is of the track in `rows`, not of anything else."""
        odds = self._odds(_separations(self.looks, self.sightings, rows, features, columns))
        return np.where(np.isnan(odds), 0.0, odds)

    def learn(self, rows: np.ndarray, columns: np.ndarray, features: np.ndarray) -> None:
        """Take in the detections `columns` of the established tracks `rows`. All `features` are present."""
        known = self.sightings[rows] > 0
        rows, columns = rows[known], columns[known]
        for kind in (_SAME, _OTHER)[: len(features)]:
            # Points are sorted by place, so the next one is the neighbour that could be taken for this one.
            values = _separations(
                self.looks, self.sightings, rows, features, (columns + kind) % len(features)
            )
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

    def remember(self, row: int, track: int, class_id: int) -> None:
        """Keep the look of a track that ends, in place of the oldest if memory is full."""
        if self._memory and self.sightings[row]:
            if len(self._lost) == self._memory:
                self.recall(next(iter(self._lost_tracks)))
            self._lost_tracks[self._lost.add(self.looks[row])] = track, class_id

    def recall(self, key: int) -> tuple[int, int]:
        """The id and class of a remembered track, which is then no longer remembered."""
        self._lost.remove(key)
        return self._lost_tracks.pop(key)

    def likeness(self, row: int, class_id: int, missing: np.ndarray, eligible: np.ndarray) -> Likeness | None:
        """Compare a new track with the `eligible` looks of `missing` tracks, and with remembered ones."""
        choices = np.count_nonzero(eligible) + len(self._lost)
        if not (choices and self.sightings[row] and self._moments[_SAME, 0]):
            return None
        look = self.looks[row]
        squares = np.where(eligible, cdist(look[None], missing, "sqeuclidean")[0], math.inf)
        place = int(squares.argmin()) if len(squares) else None
        key, square = self._nearest_lost(look, class_id)
        if place is not None and squares[place] < square:
            key, square = None, squares[place]
        if square == math.inf:
            return None
        # Both looks are averages. Put back the noise of one detection, as in the distances that were learned.
        noise = math.exp(self._normals()[0]) * (1 - 1 / self.sightings[row])
        separation = _logarithm(float(square / (1 + 1 / _AVERAGED) + noise), float(look @ look))
        odds = self._odds(np.array([separation]), math.inf)[0]
        # The more tracks there are to choose from, the likelier it is that a stranger resembles one.
        return Likeness(odds, math.log(3 * choices), place if key is None else None, key)

    def _nearest_lost(self, look: np.ndarray, class_id: int) -> tuple[int | None, float]:
        """The key of the nearest remembered track that may be of this class, and its squared distance."""
        for k in (1, max(len(self._lost), 1)):
            nearest = self._lost.search(look, k)
            for key, distance in zip(nearest.ids.tolist(), nearest.distances.tolist(), strict=True):
                if may_share(class_id, self._lost_tracks[key][1]):
                    return key, distance**2
        return None, math.inf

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
            "lost_tracks": [[key, *track] for key, track in self._lost_tracks.items()],
        }

    @classmethod
    def from_state(cls, state: archive.State, tracks: int, memory: int) -> "Appearance":
        appearance = cls(0, 0, memory)
        appearance.looks = archive.checked(state["looks"], "f8", tracks, None).copy()
        appearance.sightings = archive.checked(state["sightings"], "f8", tracks).copy()
        appearance._moments = archive.checked(state["moments"], "f8", 2, 3).copy()
        lost = appearance._lost = Store.from_state(state["lost"])
        ids = {int(key): (int(track), int(class_id)) for key, track, class_id in state["lost_tracks"]}
        appearance._lost_tracks = ids
        if not (len(ids) == len(lost) <= memory and all(id in lost for id in ids)):
            raise ValueError("the lost tracks do not fit their store")
        return appearance


def may_share(class_id: int, others: Any) -> Any:
    """Whether a track of this class may be one of the other class, or of each in an array of them."""
    return (others == class_id) | (others == NO_CLASS) | (class_id == NO_CLASS)


@kernel(allocates=False)
def _logarithm(square: float, square_length: float) -> float:
    """Identical vectors count as a rounding error apart."""
    return math.log(square + 1e-12 * square_length + 1e-60)


@kernel
def _separations(
    looks: np.ndarray, sightings: np.ndarray, rows: np.ndarray, features: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Logs of squared distances, less the noise that is left in a young look. NaN if a side has no vector."""
    result = np.empty(len(rows))
    for place in range(len(rows)):
        look, feature, seen = looks[rows[place]], features[columns[place]], sightings[rows[place]]
        square = length = 0.0
        for axis in range(len(look)):
            square += (look[axis] - feature[axis]) ** 2
            length += feature[axis] ** 2
        result[place] = _logarithm(square / (1 + 1 / seen), length) if seen else math.nan
    return result
