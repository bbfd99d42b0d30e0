"""Fit a constant, or a plane, to the weighted points around each query."""

import numpy as np

from openknn.jit import helper, kernel

VALUE, VARIANCE, COUNT, SLOPES = range(4)  # the columns of a fit; the slopes, if wanted, fill the rest
FLAT = np.inf  # the ridge that allows no slope

_NEGLIGIBLE = 1e-9  # of a row's greatest weight
_MOST_STEPS = 32  # of conjugate gradients, which bounds the cost on wide data and restrains the slopes there
_TOLERANCE = 1e-10  # of the squared gradient, against its first value


@kernel
def fit_locally(
    points: np.ndarray,
    targets: np.ndarray,
    queries: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
    ridge: float,
    columns: int,
) -> np.ndarray:
    """For each query: the fitted value, the residuals' variance, the effective number of points, the slopes.

    With no `slots`, column i of `weights` is slot i. The penalty on the slopes is worth `ridge` points a
    feature, so it fades where there are many.
    """
    most = slots.shape[1] or len(points)
    fits = np.zeros((len(queries), columns))
    near, shares, residuals = np.empty(most, np.int64), np.empty(most), np.empty(most)
    for row in range(len(queries)):
        count = _gather(slots, weights, row, most, near, shares)
        if not count:
            continue
        first, shift, concentration = targets[near[0]], 0.0, 0.0
        for i in range(count):
            shift += shares[i] * (targets[near[i]] - first)
            concentration += shares[i] * shares[i]
        for i in range(count):
            residuals[i] = targets[near[i]] - first - shift
        fit = fits[row]
        fit[VALUE], fit[COUNT] = first + shift, 1 / concentration
        if ridge < FLAT:
            penalty = ridge * concentration
            fit[VALUE] += _tilt(points, queries[row], near[:count], shares, residuals, penalty, fit[SLOPES:])
        for i in range(count):
            fit[VARIANCE] += shares[i] * residuals[i] * residuals[i]
    return fits


@helper
def _gather(
    slots: np.ndarray, weights: np.ndarray, row: int, most: int, near: np.ndarray, shares: np.ndarray
) -> int:
    """List the slots that have a say, with shares that sum to 1, and return their number."""
    total, count = 0.0, 0
    for column in range(most):
        total += weights[row, np.uint64(column)]
    for column in range(most):
        near[count] = slots[row, column] if len(slots) else column
        shares[count] = weights[row, column] / total
        count += weights[row, column] > _NEGLIGIBLE * total
    return count


@helper(allocates=True)
def _tilt(
    points: np.ndarray,
    query: np.ndarray,
    near: np.ndarray,
    shares: np.ndarray,
    residuals: np.ndarray,
    penalty: float,
    found: np.ndarray,
) -> float:
    """Take a ridge regression's plane out of centred `residuals`, and return its height at the query.

    Conjugate gradients need no matrix of width x width.
    """
    count, width = np.uint64(len(near)), np.uint64(len(query))  # unsigned indices let the loops vectorise
    offsets, along = np.empty((len(query), len(near))), np.empty(len(near))
    centre, slopes, gradient, direction = np.zeros((4, len(query)))
    for i in range(count):
        for j in range(width):
            offsets[j, i] = np.float64(points[np.uint64(near[i]), j]) - query[j]
    spread = 0.0
    for j in range(width):
        mean = 0.0
        for i in range(count):
            mean += shares[i] * offsets[j, i]
        for i in range(count):
            offsets[j, i] -= mean
            spread += shares[i] * offsets[j, i] * offsets[j, i]
        centre[j] = mean
    penalty *= spread
    first = previous = 0.0
    for step in range(min(len(query), _MOST_STEPS)):
        for i in range(count):
            along[i] = shares[i] * residuals[i]
        square = 0.0
        for j in range(width):
            pull = -penalty * slopes[j]
            for i in range(count):
                pull += offsets[j, i] * along[i]
            gradient[j] = pull
            square += pull * pull
        first = first if step else square
        if square <= _TOLERANCE * first or spread <= 1e-20 * _dot(centre, centre):  # or all are copies
            break
        for i in range(count):
            along[i] = 0
        for j in range(width):
            turned = direction[j] = gradient[j] + (square / previous * direction[j] if step else 0.0)
            for i in range(count):
                along[i] += turned * offsets[j, i]
        curvature, previous = penalty * _dot(direction, direction), square
        for i in range(count):
            curvature += shares[i] * along[i] * along[i]
        stride = square / curvature
        for j in range(width):
            slopes[j] += stride * direction[j]
        for i in range(count):
            residuals[i] -= stride * along[i]
    for j in range(len(found)):
        found[j] = slopes[j]
    return -_dot(slopes, centre)


@helper(inline=True)
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
