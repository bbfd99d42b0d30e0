"""Adapt a transform to the steps between neighbours: shorten those within a class, and lengthen the others.

Steps to near hits and near misses weigh the features, as in Kira and Rendell (1992), "The Feature Selection
Problem". The hits then give the axes to whiten, as in Bar-Hillel et al. (2005), "Learning a Mahalanobis
Metric from Equivalence Constraints". Unlike offsets from a mean, they suit a class of several clusters.
"""

import numpy as np

from openknn.recognition.points.examples import Examples
from openknn.recognition.scoring.transform import Transform, TunedTransform

MOST_ROWS = 400

_SUFFIX = ", whitened"
_HITS = 3
_MOST_AXES = 32  # whitening along more would slow every query
_RELEVANCE, _RELEVANCE_FLOOR = 0.35, 0.2  # a power of the ratio of misses to hits, and what is added to both
# Shares of the mean variance that are added along every axis. A lone class has no others to blur, and its
# faults often lie where it hardly varies.
_SHRINKAGE, _LONE_SHRINKAGE = 0.1, 0.03
_ROWS_A_FEATURE = 5  # with so few, the share is doubled
_SLIGHT = 0.05  # an axis that would shrink by less is not worth its time


def adapted(transform: TunedTransform, examples: Examples) -> TunedTransform:
    """A transform that has no axes yet, fitted to some examples. Give `MOST_ROWS` at most."""
    points = transform.project(examples.vectors)
    hits, misses = _steps(points - points.mean(axis=0), examples.codes)
    if not len(hits):
        return transform
    features = transform.features.copy()
    if len(misses):
        weights = (
            (_mean_squares(misses) + _RELEVANCE_FLOOR) / (_mean_squares(hits) + _RELEVANCE_FLOOR)
        ) ** _RELEVANCE
        features[2] *= weights
        hits = _directions(hits * weights)
    shrinkage = _SHRINKAGE if len(misses) else _LONE_SHRINKAGE
    axes = _whitening_axes(hits, shrinkage * (1 + _ROWS_A_FEATURE * transform.out_width / len(points)))
    return transform._replace(name=transform.name + _SUFFIX, features=features, axes=axes)


def is_adapted(transform: Transform) -> bool:
    return transform.name.endswith(_SUFFIX)


def _steps(points: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The directions from each point to the nearest few of its class, and to the nearest of another."""
    points = points / (np.abs(points).max() or 1)  # so that no square overflows
    squares = np.einsum("ij,ij->i", points, points) / 2 - points @ points.T  # in the order of the distances
    np.fill_diagonal(squares, np.inf)
    is_kin, rows = codes[:, None] == codes, np.arange(len(points))
    own, others = np.where(is_kin, squares, np.inf), np.where(is_kin, np.inf, squares)

    def take_nearest(squares: np.ndarray) -> np.ndarray:
        nearest = squares.argmin(axis=1)
        is_found = squares[rows, nearest] < np.inf
        squares[rows, nearest] = np.inf
        return _directions((points - points[nearest])[is_found])

    return np.vstack([take_nearest(own) for _ in range(_HITS)]), take_nearest(others)


def _directions(steps: np.ndarray) -> np.ndarray:
    """At unit length, the steps of a wild class count no more than any others."""
    lengths = np.sqrt(np.einsum("ij,ij->i", steps, steps))
    return steps[lengths > 0] / lengths[lengths > 0, None]


def _mean_squares(directions: np.ndarray) -> np.ndarray:
    """Of each feature, where the average feature has one."""
    return np.einsum("ij,ij->j", directions, directions) * (directions.shape[1] / len(directions))


def _whitening_axes(directions: np.ndarray, floor: float) -> np.ndarray:
    count, width = directions.shape
    n_axes = min(_MOST_AXES, width, count)
    basis = np.eye(width, dtype=np.float32) if width == n_axes else directions[:n_axes].T
    # Power iterations find the leading axes without the whole covariance.
    for _ in range(2 * (width > n_axes)):
        basis = np.linalg.qr(directions.T @ (directions @ basis))[0]
    along = directions @ basis
    variances, turn = np.linalg.eigh((along.T @ along).astype(float) * width / count)
    rest = (width - variances.sum()) / (width - n_axes) if width > n_axes else variances[0]
    taken = 1 - np.sqrt(np.minimum((max(rest, 0) + floor) / (np.abs(variances) + floor), 1))
    return np.ascontiguousarray((basis @ turn * np.sqrt(taken)).T[taken > _SLIGHT], np.float32)
