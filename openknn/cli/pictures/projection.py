"""Two axes to draw many features on."""

import numpy as np

from openknn.cli.evaluation.peers import Gaussians, feature_spread

_MEANS = 50
_SPREAD_WITHIN = 0.01  # the say of a class's own spread, which settles the axes that few classes leave open


class Projection:
    """Onto the plane where the classes' means lie best apart, measured by the spread within classes."""

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        spread = feature_spread(X)
        self._centre, self._spread = X.mean(axis=0, dtype=float), spread + 1e-3 * np.median(spread)
        scaled = (X - self._centre) / self._spread
        self._gaussians = Gaussians(scaled, y)
        means = self._gaussians.whitened(self._gaussians.means[:: len(self._gaussians.means) // _MEANS + 1])
        first, second = np.triu_indices(len(means), 1)
        # Each pair of classes has the same say, or one distant class would squeeze all the others together.
        gaps = _unit_rows(means[first] - means[second])
        rows = _unit_rows(self._gaussians.whitened(scaled[:: len(X) // 500 + 1])) * np.sqrt(_SPREAD_WITHIN)
        self._axes = np.linalg.svd(np.vstack([gaps, rows]), full_matrices=False)[2][:2]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        flat = self._gaussians.whitened((X - self._centre) / self._spread) @ self._axes.T
        return np.pad(flat, [(0, 0), (0, 2 - flat.shape[1])])


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows of one length, such that their squares add up to 1."""
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300) / np.sqrt(max(len(rows), 1))
