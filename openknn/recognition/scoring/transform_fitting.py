"""The transforms that tuning chooses among, each fitted to a sample of examples."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from openknn.recognition.points.examples import Examples
from openknn.recognition.scoring.transform import TunedTransform
from openknn.search.embedding import choose_origin

_MOST_ROWS = 600
_FINEST = 1e-15  # the squares of much smaller distances vanish in float32
_WIDE = 32  # with fewer features, a vector's length says too much to be taken out
_UNIT, _SLIGHTLY = 0.75, 0.25  # the powers of its length that a vector may be divided by
_UNEVEN = 0.2  # where the logs of the features' spreads vary less, scaling changes nothing
_HINTS = -1.0, 0.5  # the least and the greatest log of a scaled feature's spread
_ONLY_UNITS = 3.5  # a standard deviation of the logs of the features' spreads
_FEWEST_FOR_ONE_CLASS = 30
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

    @property
    def is_table(self) -> bool:
        """Whether the features seem to be measurements, each of its own, and not an encoder's output."""
        if len(self._sizes) > 1:
            return bool(self._varies.any()) and not self._is_on_sphere
        return self._freedom >= _FEWEST_FOR_ONE_CLASS and not (self._is_normalised or self._is_embedding)

    def usual_transform(self) -> TunedTransform:
        """The best bet before any validation."""
        if not self._varies.any():
            return self.plain()
        if self._spread.max() < _FINEST:
            return self.scaled()
        if len(self._sizes) == 1 and self.is_table:
            return self.scaled()
        if self._freedom >= 2 and not self._is_normalised:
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
        if np.log(self._within[self._varies]).std() > _UNEVEN:
            yield self.scaled()

    def plain(self) -> TunedTransform:
        origin = choose_origin(self._vectors)
        return _transform("plain", np.zeros_like(self._mean) if origin is None else origin)

    def unit_length(self) -> TunedTransform:
        return _transform("unit length", np.zeros_like(self._mean), levelling=_UNIT)

    def centred(self) -> TunedTransform:
        return _transform("centred, unit length", self._mean, levelling=_UNIT)

    def scaled(self) -> TunedTransform:
        """Each feature over its usual spread within a class, but for a hint of its size.

        A small feature is often mostly noise, so size says something of worth. But it may also be only a
        matter of units, so the hint is bounded, and fades where sizes differ by orders of magnitude.
        """
        is_normal = len(self._sizes) == 1 and self._freedom >= _FEWEST_FOR_ONE_CLASS
        sizes = np.log(self._ranges if is_normal else self._within)
        hints = np.clip((sizes - _medians(sizes)) / 2, *_HINTS) / (1 + (sizes.std() / _ONLY_UNITS) ** 4)
        return self._with_scale("scaled", np.exp(hints - sizes))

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

    @cached_property
    def _is_normalised(self) -> bool:
        return bool(self._lengths.std() <= 0.01 * self._spread @ self._spread)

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

    @property
    def _ranges(self) -> np.ndarray:
        """For a lone class. Unlike a spread, a range does not blow up a pixel that is seldom on."""
        ordered = np.sort(self._tamed_points, axis=0)
        glitches = 1 + len(ordered) // 200
        ranges = ordered[-1 - glitches] - ordered[glitches]
        return self._floored(
            np.minimum(np.where(ranges > 0, _GLITCH * ranges, np.inf), ordered[-1] - ordered[0])
        )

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
        limits = np.where(typical > 1e-8, _WILD * typical, np.inf)
        variance = np.average(np.minimum(variances, limits), axis=0, weights=np.minimum(freedoms, _SURE_ROWS))
        bulk = 10 * _medians(np.abs(points[:64] - _medians(points[:64])))
        floor = 0.03 * np.where(bulk > 0, np.minimum(bulk, spread), spread)
        return self._floored(np.sqrt(variance) * spread + floor)

    def _with_scale(self, name: str, scale: np.ndarray) -> TunedTransform:
        centre, knee, _ = self._tamed.features
        # Classes of many features, such as faults, differ in direction more than in distance.
        levelling = self._levelling or _SLIGHTLY * (len(self._sizes) > 1 and len(scale) >= _WIDE)
        return _transform(name + self._tamed.name, centre, knee, scale, levelling)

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
