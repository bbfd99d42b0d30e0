"""The textbook rules that a model is compared with. Each gives a class and a novelty for every query."""

from collections.abc import Iterator

import numpy as np

from openknn.search.store import Store

_K = 5
_SHRINKAGE = 0.1
_RESIDUALS = 4_000  # enough for a covariance

Answers = tuple[np.ndarray, np.ndarray]


def peers(X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> Iterator[tuple[str, Answers]]:
    """Each rule's name and answers, given training rows and their class codes."""
    yield f"{_K}-NN", _nearest_neighbors(X, y, queries)
    centre, spread = X.mean(axis=0, dtype=float), feature_spread(X)
    X, queries = (((rows - centre) / spread).clip(-1e9, 1e9) for rows in (X, queries))
    yield f"{_K}-NN, scaled", _nearest_neighbors(X, y, queries)
    gaussians = Gaussians(X, y)
    store = Store()
    store.add_many(gaussians.whitened(gaussians.means))
    nearest = store.search_many(gaussians.whitened(queries), 1)
    yield "Gaussian", (gaussians.classes[nearest.ids[:, 0]], nearest.distances[:, 0])


def feature_spread(X: np.ndarray) -> np.ndarray:
    spread = X.std(axis=0, dtype=float)
    return np.where(spread > 0, spread, spread.max() or 1)


class Gaussians:
    """A Gaussian for each class, with one covariance that is shrunk toward a sphere."""

    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        self.classes, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
        self.means = np.add.reduceat(X[codes.argsort()], sizes.cumsum() - sizes) / sizes[:, None]
        some = np.random.default_rng(0).permutation(len(X))[:_RESIDUALS]
        _, lengths, self._axes = np.linalg.svd(X[some] - self.means[codes[some]], full_matrices=False)
        floor = _SHRINKAGE * (lengths**2).sum() / X.shape[1] or 1
        self._cuts = 1 - np.sqrt(floor / ((1 - _SHRINKAGE) * lengths**2 + floor))

    def whitened(self, X: np.ndarray) -> np.ndarray:
        """Rows between which Euclidean distance is in proportion to Mahalanobis distance."""
        return X - (X @ self._axes.T * self._cuts) @ self._axes


def _nearest_neighbors(X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> Answers:
    """A vote weighted by nearness. Novelty is the distance to the nearest, which beats that to the K-th."""
    store = Store()
    store.add_many(X)
    found = store.search_many(queries, _K)
    codes, weights = y[found.ids], 1 / (found.distances.astype(float) + 1e-12)
    votes = ((codes[:, :, None] == codes[:, None, :]) * weights[:, None, :]).sum(axis=2)
    return codes[np.arange(len(codes)), votes.argmax(axis=1)], found.distances[:, 0]
