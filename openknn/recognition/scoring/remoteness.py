"""How far a point lies from the bulk of recent points, for streams whose anomalies get learned too."""

from collections import deque

import numpy as np

_WINDOW, _REFIT, _FEWEST = 512, 128, 16
_FENCE = 1.5  # interquartile ranges above the third quartile, as in a box plot


class Remoteness:
    """Anomalies that recur are each other's neighbours, and so look normal. They cannot move a median."""

    def __init__(self) -> None:
        self._recent: deque[np.ndarray] = deque(maxlen=_WINDOW)
        self._due = _FEWEST
        self._centre, self._distances, self._fence = np.zeros(0), np.zeros(0), np.inf

    def learn(self, vector: np.ndarray) -> None:
        if self._recent and len(vector) > len(self._recent[0]):
            padding = 0, len(vector) - len(self._recent[0])
            self._recent, self._due = deque((np.pad(each, padding) for each in self._recent), _WINDOW), 0
        self._recent.append(vector.copy())
        self._due -= 1
        if self._due <= 0:
            rows = np.array(self._recent)
            self._centre, self._due = np.median(rows, axis=0), min(len(rows), _REFIT)
            self._distances = np.sort(np.linalg.norm(rows - self._centre, axis=1))
            low, high = self._distances[[len(rows) // 4, 3 * len(rows) // 4]]
            self._fence = high + _FENCE * (high - low) if len(rows) >= _FEWEST else np.inf

    def share_nearer(self, vector: np.ndarray) -> float:
        """The share of recent points that are nearer to the bulk, if this one is far out. Otherwise zero."""
        if self._fence == np.inf or (distance := np.linalg.norm(vector - self._centre)) <= self._fence:
            return 0.0
        return int(self._distances.searchsorted(distance)) / (len(self._distances) + 1)
