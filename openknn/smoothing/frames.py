"""Frames: the maps after which a kernel is round."""

from collections.abc import Iterator

import numpy as np

from openknn.errors import InputError
from openknn.search.embedding import Embedding
from openknn.smoothing.window import Bandwidth

_SINGULAR = 1e-7  # a correlation matrix with a smaller eigenvalue would magnify float32's rounding
_UNEVEN = 1.1  # spreads that differ less than this are not worth a frame of their own


def given_frame(vectors: np.ndarray, bandwidth: Bandwidth) -> Embedding:
    """The data's own units, or those of a bandwidth for each feature. The origin only saves precision."""
    width, scale = vectors.shape[1], None
    if isinstance(bandwidth, list):
        if len(bandwidth) != width:
            raise InputError(f"got {width} features but {len(bandwidth)} bandwidths; give one for each")
        scale = 1 / np.array(bandwidth)
    sample = np.sort(vectors[:: len(vectors) // 64 | 1], axis=0)
    return Embedding(width, origin=sample[len(sample) // 2], scale=scale)


class Spread:
    """How vectors vary about their mean, or about the means of their classes."""

    def __init__(self, vectors: np.ndarray, codes: np.ndarray | None = None) -> None:
        self._origin = vectors.mean(axis=0)
        self._offsets, self._freedom = vectors - self._origin, len(vectors) - 1
        overall = np.sqrt(np.einsum("ij,ij->j", self._offsets, self._offsets) / max(self._freedom, 1))
        spreads, floor = overall, 1e-13 * np.abs(self._origin) + 1e-100
        if codes is not None:
            sums, sizes = np.zeros((codes.max() + 1, len(overall))), np.bincount(codes)
            np.add.at(sums, codes, self._offsets)
            self._offsets -= (sums / np.maximum(sizes, 1)[:, None])[codes]
            self._freedom = len(vectors) - int(np.count_nonzero(sizes))
            within = np.sqrt(np.einsum("ij,ij->j", self._offsets, self._offsets) / max(self._freedom, 1))
            spreads = np.maximum(within, 0.01 * overall) if self._freedom else overall
        varies = overall > floor
        self._typical = np.sqrt(np.mean(spreads[varies] ** 2)) if varies.any() else 1.0
        self._spreads = np.where(varies, spreads, self._typical)

    def plain(self) -> Embedding:
        return self._frame(np.full(len(self._origin), self._typical))

    def standardised(self) -> Embedding:
        return self._frame(self._spreads)

    def whitened(self) -> Embedding:
        """The frame of unit covariance. If the covariance is singular, correlations are ignored."""
        if 1 < len(self._origin) <= self._freedom:
            covariance = self._offsets.T @ self._offsets / self._freedom
            values, axes = np.linalg.eigh(covariance / np.outer(self._spreads, self._spreads))
            if values[0] > _SINGULAR:
                return self._frame(self._spreads, axes / np.sqrt(values))
        return self.standardised()

    def frames(self, whiten: bool) -> Iterator[Embedding]:
        """Those that differ, each with a variance of about 1 a feature."""
        yield self.standardised()
        if self._spreads.max() > _UNEVEN * self._spreads.min():
            yield self.plain()
        if whiten and (frame := self.whitened()).matrix is not None:
            yield frame

    def _frame(self, spreads: np.ndarray, matrix: np.ndarray | None = None) -> Embedding:
        return Embedding(len(spreads), origin=self._origin, scale=1 / spreads, matrix=matrix)


def log_stretch(frame: Embedding) -> float:
    """The log of the factor by which a frame enlarges volumes."""
    scaled = 0.0 if frame.scale is None else np.log(frame.scale).sum()
    return float(scaled + (0.0 if frame.matrix is None else np.linalg.slogdet(frame.matrix.astype(float))[1]))


def in_data_units(frame: Embedding, offsets: np.ndarray) -> np.ndarray:
    """The differences between vectors that a frame turns into these differences between points."""
    if frame.matrix is not None:
        offsets = offsets @ np.linalg.inv(frame.matrix.astype(float))
    return offsets if frame.scale is None else offsets / frame.scale


def kernel_widths(frame: Embedding, width: float) -> np.ndarray:
    """How wide a kernel that is round in the frame is along each of the data's features."""
    if frame.matrix is None:
        return in_data_units(frame, np.full(frame.width, width))
    return np.linalg.norm(in_data_units(frame, width * np.eye(frame.width)), axis=0)
