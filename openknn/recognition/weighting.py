"""Learn the weights of a class's traits and of a verdict's signs, leaving the usual ones only on evidence."""

import numpy as np

from openknn.recognition.judge import N_TRAITS

# In the order of the traits and signs in `judge`.
USUAL_MERIT = np.array([-1.0, 0, 0, 0.02, 0])
SUPPORT_ALONE = np.array([0.0, 0, 0, 1, 0])  # makes each probability a share of the votes
USUAL_NOVELTY = np.array([0.6, 0, 0, 0, 0.4, 0])
USUAL_SHARPNESS = 12.0

_MERIT_FREEDOM = np.array([0.0, 0.25, 0.15, 0.1, 0.5])
_PAIRS = 2_000
_STEPS = 12


def merit_weights(
    traits: np.ndarray, present: np.ndarray, is_true: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """Weights under which a softmax of the merits gives the true class its due probability.

    `traits` has a row for each query and each of its cases; the masks mark the cases that exist,
    and that of the true class.
    """
    contested = is_true.any(axis=1) & (present.sum(axis=1) > 1)
    traits, present, is_true = traits[contested, :, :N_TRAITS], present[contested], is_true[contested]
    if not len(traits):
        return usual
    sharpness = np.abs(usual).max()
    covariance = np.outer(usual, usual) * 0.5**2 + np.diag((sharpness * (_MERIT_FREEDOM + 1e-3)) ** 2)
    leads = traits[is_true][:, None] - traits
    return _most_likely(leads, present, usual, np.linalg.inv(covariance))


def novelty_weights(known: np.ndarray, hidden: np.ndarray, caution: float) -> np.ndarray:
    """Weights under which examples of a hidden class most often come out stranger than known ones.

    They keep the scale of the usual weights. `caution` is the cost of leaving those, for each sign in
    its own standard deviations.
    """
    both = np.concatenate([known, hidden])
    spreads, usual_spread = both.std(axis=0) + 1e-3, (both @ USUAL_NOVELTY).std() + 1e-3
    turns = np.arange(_PAIRS)
    leads = np.zeros((_PAIRS, 2, both.shape[1]))
    leads[:, 1] = hidden[turns % len(hidden)] - known[(turns * 7 + turns // len(hidden)) % len(known)]
    usual = 2 * USUAL_NOVELTY / usual_spread
    covariance = np.outer(usual, usual) * 4 + np.diag(1 / (_PAIRS * caution * spreads**2))
    weights = _most_likely(leads, np.ones((_PAIRS, 2), bool), usual, np.linalg.inv(covariance))
    if weights[0] <= 0:  # whatever the hidden classes say, farther must be stranger
        return USUAL_NOVELTY
    return weights * usual_spread / ((both @ weights).std() + 1e-3)


def _most_likely(
    leads: np.ndarray, present: np.ndarray, usual: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """Logistic regression with a normal prior, by Newton's method.

    `leads[i, c]` is the right option's features less those of option c.
    """
    n_rows, n_options, n_features = leads.shape
    # Options come first, so that numpy sums over them along whole rows.
    flat, absent = leads.transpose(2, 1, 0).reshape(n_features, -1), ~present.T
    weights = usual / 4  # Newton's steps overshoot from a start that is too sure
    for _ in range(_STEPS):
        logits = -(weights @ flat).reshape(n_options, n_rows)
        logits[absent] = -np.inf
        chances = np.exp(logits - logits.max(axis=0))
        chances /= chances.sum(axis=0)
        weighted = flat * chances.ravel()
        expected = weighted.reshape(n_features, n_options, n_rows).sum(axis=1)
        gradient = expected.sum(axis=1) - precision @ (weights - usual)
        step = np.linalg.solve(weighted @ flat.T - expected @ expected.T + precision, gradient)
        weights = weights + step
        if step @ gradient < 0.5:
            return weights
    return usual
