"""The transforms that tuning chooses among, each fitted to a sample of examples."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from openknn.recognition.points.examples import Examples
from openknn.recognition.scoring.transform import TunedTransform
from openknn.search.embedding import choose_origin

_MOST_AXES = 32  # whitening along more would slow every query
_SHRINKAGE = 0.5  # of the covariance toward the identity
_MOST_ROWS = 600
_FINEST = 1e-15  # the squares of much smaller distances vanish in float32
_WIDE = 32  # with fewer features, a vector's length says too much to be taken out
_UNIT, _HALFWAY = 0.75, 0.5  # the powers of its length that a vector may be divided by
_UNEVEN = 0.2  # where the logs of the features' spreads vary less, scaling changes nothing
_FEWEST_FOR_RANGES = 30
_GLITCH = 5  # the few most extreme rows may stretch a range by no more than this
_WILD = 6  # times the median class's variance
_SURE_ROWS = 30  # a larger class has no more say in the usual variance


class FeatureStatistics:
    """What a sample of examples shows about each feature, and the transforms that follow from that."""

    def __init__(self, examples: Examples) -> None:
        vectors = self._vectors = examples.vectors[:_MOST_ROWS]
        members = self._members = np.unique(examples.codes[:_MOST_ROWS], return_inverse=True)[1]
        self._sizes = np.bincount(members)
        self._in_class = (members == np.arange(len(self._sizes))[:, None]).astype(np.float32)
        self._freedom = len(members) - len(self._sizes)  # of the differences within classes
        self._mean = vectors.mean(axis=0, dtype=float)
        offsets = self._offsets = (vectors - self._mean).astype(np.float32)
        self._spread = _spreads(offsets)
        self._varies = self._spread > 1e-12 * np.abs(self._mean) + 1e-30
        self._lengths = np.einsum("ij,ij->i", vectors, vectors, dtype=float)
        radii = np.einsum("ij,ij->i", offsets, offsets, dtype=float)
        # Where all points are about as far from the mean, as embeddings are, the rest of it is noise.
        self._is_on_sphere = len(self._mean) >= _WIDE and radii.std() < 0.3 * radii.mean()
        self._levelling = _UNIT * bool(self._is_on_sphere and len(self._sizes) >= 8)
        self.rows_per_feature = self._freedom / len(self._mean)

    def usual_transform(self) -> TunedTransform:
        """The best bet before any validation."""
        if not self._varies.any():
            return self.plain()
        if self._spread.max() < _FINEST:
            return self.scaled()
        if self._freedom >= 2 and self._lengths.std() > 0.01 * self._spread @ self._spread:  # not normalised
            if len(self._sizes) == 1 and self._freedom >= _FEWEST_FOR_RANGES and not self._is_embedding:
                return self.ranged()
            within = np.sort(self._within[self._varies])
            if within[-1] > 20 * within[(len(within) - 1) // 2]:
                return self.scaled()
        if self._levelling:
            return self.centred()
        return self.unit_length() if self._is_embedding else self.plain()

    def other_transforms(self) -> Iterator[TunedTransform]:
        """The transforms that this data could tell from the plain one."""
        yield self.plain()
        if not self._varies.any():
            return
        if self._is_on_sphere:
            yield self.centred()
        # Zero means something for amounts, such as ink or counts. Elsewhere only the mean is an origin.
        is_amount = self._vectors.min() >= 0 and self._lengths.std() > 0.05 * self._lengths.mean()
        if is_amount and len(self._mean) >= _WIDE:
            yield self.unit_length()
        unevenness = np.log(self._within[self._varies]).std()
        if unevenness > 2 * _UNEVEN:
            yield self.half_scaled()
        if unevenness > _UNEVEN:
            yield self.scaled()

    def plain(self) -> TunedTransform:
        origin = choose_origin(self._vectors)
        return _transform("plain", np.zeros_like(self._mean) if origin is None else origin)

    def unit_length(self) -> TunedTransform:
        return _transform("unit length", np.zeros_like(self._mean), levelling=_UNIT)

    def centred(self) -> TunedTransform:
        return _transform("centred, unit length", self._mean, levelling=_UNIT)

    def scaled(self) -> TunedTransform:
        """Each feature over its usual spread within a class."""
        return self._with_scale("scaled", 1 / self._within)

    def half_scaled(self) -> TunedTransform:
        """Halfway between plain and scaled, for features whose sizes say something of their worth."""
        return self._with_scale("half scaled", self._within**-0.5)

    def ranged(self) -> TunedTransform:
        """Each feature over its range, for one class, where no validation can choose a transform.

        That evens out units. Unlike a spread, it does not blow up a pixel or a flag that is seldom on.
        """
        ordered = np.sort(self._tamed_points, axis=0)
        glitches = 1 + len(ordered) // 200
        ranges = ordered[-1 - glitches] - ordered[glitches]
        ranges = np.minimum(np.where(ranges > 0, _GLITCH * ranges, np.inf), ordered[-1] - ordered[0])
        return self._with_scale("scaled by range", 1 / self._floored(ranges))

    def selective(self) -> TunedTransform | None:
        """Scaled, with the features that say little of the class turned down. None if there are few such."""
        if not self._varies.any():
            return None
        points = self._tamed_points
        explained = (
            1 - (_spreads(self._residuals(points)) / self._floored(points.std(axis=0, dtype=float))) ** 2
        )
        weights = np.sqrt(np.clip(explained / max(explained[self._varies].max(), 1e-9), 0.01, 1))
        if np.mean(weights[self._varies] < 0.3) < 0.25:
            return None
        weights[~self._varies] = 1
        return self._with_scale("scaled by relevance", weights / self._within)

    def whitened(self, transform: TunedTransform) -> TunedTransform:
        """The transform, shrunk along the directions in which examples of one class differ most."""
        residuals = self._residuals(transform._replace(levelling=0.0).project(self._vectors))
        # At unit length, the rows of a wild class count no more than any others.
        residuals /= np.sqrt(np.einsum("ij,ij->i", residuals, residuals, dtype=float))[:, None] + 1e-30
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

    def levelled(self, transform: TunedTransform) -> TunedTransform | None:
        """The transform with far points drawn in, for classes that differ mainly in their direction."""
        if transform.levelling or transform.out_width < _WIDE:
            return None
        return transform._replace(name=f"{transform.name}, levelled", levelling=_HALFWAY)

    @cached_property
    def _is_embedding(self) -> bool:
        """Whether these are long vectors that share a direction, and differ a little in length."""
        has_direction = len(self._sizes) > 1 or 4 * self._mean @ self._mean > self._lengths.mean()
        is_even = 0.01 * self._lengths.mean() < self._lengths.std() < 0.5 * self._lengths.mean()
        return len(self._mean) >= 128 and has_direction and is_even and choose_origin(self._vectors) is None

    @cached_property
    def _tamed(self) -> TunedTransform:
        """What every scaling starts from: centred, and with the tails drawn in if many are long."""
        is_long = np.abs(self._offsets).mean(axis=0) < 0.7 * self._spread  # a normal curve has 0.8
        if is_long.mean() <= 0.25:
            return _transform("", self._mean)
        centre = _medians(self._vectors[:64])
        knee = 1 / self._floored(np.abs(self._vectors - centre).mean(axis=0) + 0.03 * self._spread)
        return _transform(", tails drawn in", centre, knee=knee)

    @cached_property
    def _tamed_points(self) -> np.ndarray:
        return self._tamed.project(self._vectors) if self._tamed.name else self._offsets

    @cached_property
    def _within(self) -> np.ndarray:
        """Each feature's spread within a class, where a wild class counts only as a rather wide one."""
        points, has_kin = self._tamed_points, self._sizes > 1
        spread = self._floored(_spreads(points))
        if not self._freedom:
            return spread
        freedoms = self._sizes[has_kin] - 1
        squares = self._in_class[has_kin] @ (self._residuals(points) / spread.astype(np.float32)) ** 2
        variances = squares / freedoms[:, None]
        typical = _medians(variances)
        # A feature that is constant in most classes, such as a rare flag, has no typical variance to go by.
        limits = np.where(typical > 1e-12, _WILD * typical, np.inf)
        variance = np.average(np.minimum(variances, limits), axis=0, weights=np.minimum(freedoms, _SURE_ROWS))
        bulk = 10 * _medians(np.abs(points[:64] - _medians(points[:64])))
        floor = 0.03 * np.where(bulk > 0, np.minimum(bulk, spread), spread)
        return self._floored(np.sqrt(variance) * spread + floor)

    def _with_scale(self, name: str, scale: np.ndarray) -> TunedTransform:
        centre, knee, _ = self._tamed.features
        return _transform(name + self._tamed.name, centre, knee, scale, self._levelling)

    def _residuals(self, rows: np.ndarray) -> np.ndarray:
        """Each row less its class's mean."""
        return rows - (self._in_class @ rows / self._sizes[:, None].astype(np.float32))[self._members]

    def _floored(self, spreads: np.ndarray) -> np.ndarray:
        """Spreads that are safe to divide by. A constant feature gets a middling one."""
        varies = self._varies & (spreads > 0)
        return np.where(varies, spreads, np.median(spreads[varies]) if varies.any() else 1.0).astype(float)


def _medians(rows: np.ndarray) -> np.ndarray:
    """Of each column. Of two middle values, the lower."""
    return np.sort(rows, axis=0)[(len(rows) - 1) // 2]


def _spreads(offsets: np.ndarray) -> np.ndarray:
    """The root mean square of each column."""
    return np.sqrt(np.einsum("ij,ij->j", offsets, offsets, dtype=float) / len(offsets))


def _transform(
    name: str,
    centre: np.ndarray,
    knee: np.ndarray | float = 0,
    scale: np.ndarray | float = 1,
    levelling: float = 0.0,
) -> TunedTransform:
    features = np.empty((3, len(centre)))
    features[0], features[1], features[2] = centre, knee, scale
    return TunedTransform(name, features, np.empty((0, len(centre)), np.float32), levelling)
