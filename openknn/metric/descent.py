"""Fit a linear map in rounds: look up neighbours, then improve the map for those pairs alone.

No step holds more than a few numbers for each point, so memory is linear in the points.
"""

from typing import NamedTuple

import numpy as np

from openknn.metric.examples import Examples
from openknn.metric.fitting import Job
from openknn.metric.linear import Linear
from openknn.metric.objectives import Objective
from openknn.metric.pairs import add_pair_gradient, pair_squares

MOST_DIRECTIONS = 256  # wider data is first cut to its leading principal directions
_ROUNDS, _STEPS = 6, 6
_WIDE_ROUNDS, _WIDE_RANK = 2, 32  # a narrow map starts wider, or it would stick to its first directions
_MOST_ANCHORS = 10_000  # in one round; every point can still be a partner
_SAMPLE = 4_000
_DECAY = 12  # on the map's size, for a large map can pick out single neighbours and so learn noise


class _Pairs(NamedTuple):
    anchors: np.ndarray
    friends: np.ndarray
    rivals: np.ndarray


def fit_linear(job: Job, objective: Objective, rank: int | None) -> Linear:
    examples = Examples(job.start.transform(job.examples.X), job.examples.codes)
    axes = principal_axes(examples.X[:_SAMPLE], max(MOST_DIRECTIONS, rank or 0), job.rng)
    examples = examples._replace(X=examples.X @ axes)
    width = axes.shape[1]
    rank = rank or width
    matrix = prior = np.eye(width, min(width, max(rank, _WIDE_RANK)), dtype=np.float32)
    for round in job.steps(_ROUNDS):
        if round == _WIDE_ROUNDS and rank < matrix.shape[1]:
            kept = principal_axes(examples.X[:_SAMPLE] @ matrix, rank, job.rng)
            matrix, prior = matrix @ kept, prior @ kept
        pairs = _find_pairs(examples, matrix, objective, job.rng)
        if not round:
            matrix = prior = matrix * _unit(examples.X @ matrix, pairs)
        matrix = _improve(matrix, prior, examples.X, pairs, objective)
    return Linear(job.start.scale[:, None] * (axes @ matrix), job.start.centre)


def principal_axes(X: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` orthonormal columns along which centred rows vary most, the leading one first."""
    width = X.shape[1]
    basis = (
        np.eye(width, dtype=np.float32)
        if width <= 2 * count
        else rng.standard_normal((width, count + 8), np.float32)
    )
    if width > 2 * count:
        for _ in range(3):  # power iterations find them without the whole covariance
            basis = np.linalg.qr(X.T @ (X @ basis))[0]
    along = X @ basis
    return basis @ np.linalg.eigh(along.T @ along)[1][:, : -count - 1 : -1]


def _find_pairs(
    examples: Examples, matrix: np.ndarray, objective: Objective, rng: np.random.Generator
) -> _Pairs:
    anchors = np.flatnonzero(np.bincount(examples.codes)[examples.codes] > 1)
    anchors = rng.permutation(anchors)[:_MOST_ANCHORS]
    anchors = anchors[np.argsort(examples.codes[anchors], kind="stable")]  # classmates share their partners
    if not examples.codes.any():  # without labels, only the given neighbours and chance can teach
        strangers = rng.integers(len(examples.X), size=(len(anchors), objective.rivals))
        return _Pairs(anchors, examples.friends(anchors, objective.friends), strangers)
    mapped = examples._replace(X=examples.X @ matrix)
    return _Pairs(
        anchors, mapped.friends(anchors, objective.friends), mapped.rivals(anchors, objective.rivals)
    )


def _unit(points: np.ndarray, pairs: _Pairs) -> float:
    """The factor at which the objectives can tell near rivals from far ones."""
    squares = pair_squares(points, pairs.anchors, pairs.rivals)
    squares = squares[np.isfinite(squares) & (squares > 0)]
    return float(np.sqrt(4 / np.median(squares))) if len(squares) else 1.0


def _weights(friends: np.ndarray, outlying: float) -> np.ndarray:
    """Each anchor's say, which is below 1 where its friends are far, lest outliers decide the fit."""
    nearest = friends[:, :3]
    reach = np.where(np.isfinite(nearest), nearest, 0).max(axis=1)
    usual = outlying * np.median(reach)
    return usual / np.maximum(reach, usual) if usual else np.ones_like(reach)


def _improve(
    matrix: np.ndarray, prior: np.ndarray, X: np.ndarray, pairs: _Pairs, objective: Objective
) -> np.ndarray:
    from scipy.optimize import minimize

    anchors, *partners = pairs
    unit = float(np.sqrt(np.vdot(prior, prior) / prior.shape[1]))
    weights = _weights(pair_squares(X @ matrix, anchors, pairs.friends), objective.outlying)
    share = len(anchors) / len(X)
    stiffness, decay = share * objective.stiffness, share * min(_DECAY, len(X) / 50)

    def moved(change: np.ndarray) -> np.ndarray:
        return matrix + (unit * change).astype(np.float32).reshape(matrix.shape)

    def loss_and_gradient(change: np.ndarray) -> tuple[float, np.ndarray]:
        trial = moved(change)
        points = X @ trial
        losses, *slopes = objective.loss(*(pair_squares(points, anchors, each) for each in partners))
        forces = np.zeros_like(points)
        for each, slope in zip(partners, slopes, strict=True):
            add_pair_gradient(points, anchors, each, weights[:, None] * slope, forces)
        strain = (trial - prior * (np.vdot(trial, prior) / np.vdot(prior, prior))) / unit  # scale is free
        penalty = stiffness * np.vdot(strain, strain) + decay * np.vdot(trial, trial)
        gradient = unit * (X.T @ forces + 2 * decay * trial) + 2 * stiffness * strain
        return float(np.sum(weights * losses, dtype=float) + penalty), gradient.ravel().astype(float)

    options = {"maxiter": _STEPS, "maxfun": 2 * _STEPS}
    return moved(
        minimize(loss_and_gradient, np.zeros(matrix.size), method="L-BFGS-B", jac=True, options=options).x
    )
