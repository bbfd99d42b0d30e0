"""The transforms that tuning chooses among, each fitted to a sample of examples."""

from collections.abc import Iterator

import numpy as np

from openknn.recognition.points.examples import Examples
from openknn.recognition.scoring.transform import TunedTransform
from openknn.search.embedding import choose_origin

_MOST_AXES = 32  # whitening along more would slow every query
_SHRINKAGE = 0.25  # of the covariance toward the identity
_MOST_ROWS = 600
_FINEST = 1e-15  # the squares of much smaller distances vanish in float32


class FeatureStatistics:
    """What a sample of examples shows about each feature, and the transforms that follow from that."""

    def __init__(self, examples: Examples) -> None:
        vectors, codes = examples.vectors[:_MOST_ROWS], examples.codes[:_MOST_ROWS]
        self._origin = choose_origin(vectors)
        self._mean = vectors.mean(axis=0, dtype=float)
        offsets = (vectors - self._mean).astype(np.float32)
        residuals, self._freedom = _residuals(offsets, codes)
        self._n_classes = len(codes) - self._freedom
        self._spread = np.sqrt(np.einsum("ij,ij->j", offsets, offsets, dtype=float) / len(offsets))
        self._within = np.sqrt(
            np.einsum("ij,ij->j", residuals, residuals, dtype=float) / max(self._freedom, 1)
        )
        self._varies = self._spread > 1e-12 * np.abs(self._mean) + 1e-30
        self._lengths = np.einsum("ij,ij->i", vectors, vectors, dtype=float)
        self._radii = np.einsum("ij,ij->i", offsets, offsets, dtype=float)
        self._vectors, self._codes, self._offsets = vectors, codes, offsets

    def usual_transform(self) -> TunedTransform:
        """The best bet before any validation."""
        if self._varies.any() and self._spread.max() < _FINEST:
            return self.scaled()
        unevenness = self._lengths.std() / (self._lengths.mean() or 1)  # none in normalised embeddings
        if self._freedom >= 2 and self._varies.any() and unevenness > 0.01:
            within = np.sort(self._floored(self._within)[self._varies])
            if within[-1] > 20 * within[(len(within) - 1) // 2]:
                return self.scaled()
        # Where all points are about as far from the mean, as embeddings are, the rest of it is noise.
        if self._n_classes >= 8 and len(self._mean) >= 32 and self._radii.std() < 0.3 * self._radii.mean():
            return self.centred()
        # Long vectors that share a direction, and differ a little in length, are embeddings too.
        has_direction = self._n_classes > 1 or 4 * self._mean @ self._mean > self._lengths.mean()
        if len(self._mean) >= 128 and self._origin is None and has_direction and 0.01 < unevenness < 0.5:
            return self.unit_length()
        return self.plain()

    def other_transforms(self) -> Iterator[TunedTransform]:
        """The transforms that this data could tell from the plain one."""
        yield self.plain()
        if not self._varies.any():
            return
        # Zero means something for amounts, such as ink or counts. Elsewhere only the mean is an origin.
        if self._vectors.min() >= 0 and self._lengths.std() > 0.05 * self._lengths.mean():
            yield self.unit_length()
        if len(self._mean) >= 32:
            yield self.centred()
        within = self._floored(self._within)[self._varies]
        if np.log(within).std() > 0.2:
            yield self.scaled()
        if (np.abs(self._offsets).mean(axis=0) < 0.7 * self._spread).mean() > 0.25:  # a normal curve has 0.8
            yield self.tamed()

    def plain(self) -> TunedTransform:
        return _transform("plain", np.zeros_like(self._mean) if self._origin is None else self._origin)

    def unit_length(self) -> TunedTransform:
        return _transform("unit length", np.zeros_like(self._mean), levelled=True)

    def centred(self) -> TunedTransform:
        return _transform("centred, unit length", self._mean, levelled=True)

    def scaled(self) -> TunedTransform:
        return _transform("scaled", self._mean, scale=1 / self._floored(self._within))

    def tamed(self) -> TunedTransform:
        """Scaled, with long tails drawn in."""
        centre = np.sort(self._vectors[:64], axis=0)[min(len(self._vectors), 64) // 2]
        knee = 1 / self._floored(np.abs(self._vectors - centre).mean(axis=0))
        transform = _transform("scaled, tails drawn in", centre, knee=knee)
        residuals = _residuals(transform.project(self._vectors), self._codes)[0]
        transform.features[2] = 1 / self._floored(residuals.std(axis=0, dtype=float))
        return transform

    def selective(self) -> TunedTransform | None:
        """Scaled, with the features that say little of the class turned down. None if there are few such."""
        explained = 1 - (self._within / self._floored(self._spread)) ** 2
        weights = np.sqrt(np.clip(explained / max(explained[self._varies].max(initial=0), 1e-9), 0.01, 1))
        if not self._varies.any() or np.mean(weights[self._varies] < 0.3) < 0.25:
            return None
        weights[~self._varies] = 1
        return _transform("scaled by relevance", self._mean, scale=weights / self._floored(self._within))

    def whitened(self, transform: TunedTransform) -> TunedTransform:
        """The transform, shrunk along the directions in which examples of one class differ most."""
        residuals = _residuals(transform._replace(levelled=False).project(self._vectors), self._codes)[0]
        residuals /= np.abs(residuals).max() or 1
        width, total = residuals.shape[1], float(np.einsum("ij,ij->", residuals, residuals)) + 1e-30
        n_axes = max(min(_MOST_AXES, width, self._freedom), 1)
        basis = residuals[:n_axes].T if width > n_axes else np.eye(width, dtype=np.float32)
        for _ in range(2):  # power iterations find the leading axes without the whole covariance
            basis = np.linalg.qr(residuals.T @ (residuals @ basis))[0]
        along = residuals @ basis
        variances, turn = np.linalg.eigh((along.T @ along).astype(float))
        rest = max(total - variances.sum(), 0) / (width - n_axes) if width > n_axes else variances[0]
        floor = _SHRINKAGE / (1 - _SHRINKAGE) * total / width
        taken = 1 - np.sqrt(np.minimum((max(rest, 0) + floor) / (np.abs(variances) + floor), 1))
        axes = np.ascontiguousarray((basis @ turn * np.sqrt(taken)).T[taken > 0.05], np.float32)
        return transform._replace(name=f"{transform.name}, whitened", axes=axes)

    def _floored(self, spreads: np.ndarray) -> np.ndarray:
        """Spreads that are safe to divide by. A constant feature gets a middling one."""
        spreads = spreads + 0.03 * self._spread
        middling = np.median(spreads[self._varies]) if self._varies.any() else 1.0
        return np.where(self._varies, spreads, middling)


def _transform(
    name: str,
    centre: np.ndarray,
    knee: np.ndarray | float = 0,
    scale: np.ndarray | float = 1,
    levelled: bool = False,
) -> TunedTransform:
    features = np.empty((3, len(centre)))
    features[0], features[1], features[2] = centre, knee, scale
    return TunedTransform(name, features, np.empty((0, len(centre)), np.float32), levelled)


def _residuals(rows: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, int]:
    """Each row less its class's mean, and their degrees of freedom."""
    classes, members = np.unique(codes, return_inverse=True)
    shares = (members == np.arange(len(classes))[:, None]).astype(np.float32)
    means = shares @ rows / shares.sum(axis=1, keepdims=True)
    return rows - means[members], len(rows) - len(classes)
