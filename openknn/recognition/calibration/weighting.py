"""Learn the weights of the class and novelty features, leaving the usual ones only on evidence."""

import numpy as np

from openknn.recognition.scoring.rule import (
    CENTRE,
    HYPERPLANE,
    N_CLASS_FEATURES,
    N_NOVELTY_FEATURES,
    NEAREST,
    SECOND,
    SMALLNESS,
)

# In the order of the class and novelty features in `apply_rule`.
USUAL_LOGIT = np.array([-1.0, 0, 0, 0, 0.02, 0])
SUPPORT_ALONE = np.array([0.0, 0, 0, 0, 1, 0])  # makes each probability a share of the votes
USUAL_NOVELTY = np.array([0.6, 0, 0, 0, 0, 0.4, 0, 0])
USUAL_SHARPNESS = 12.0

_LOGIT_FREEDOM = np.array([0.0, 0.25, 0.3, 0.15, 0.1, 0.3])
# What the logit weights put on each of the four distances, given that three features are ratios to the first.
# None may be positive, or a copy of an example could be taken for another class.
_ON_DISTANCES = np.vstack([[1.0, -1, -1, -1, 0, 0], np.eye(N_CLASS_FEATURES)[[NEAREST, SECOND, CENTRE]]])
_CLEAN = 0.02  # so few labels that their neighbours contradict may all be hard cases
_PAIRS = 2_000
_STEPS = 20


class ClassChoice:
    """Held-out examples, each with the classes that compete for it.

    `class_features` is as `apply_rule` leaves it. The masks mark the candidates that exist, and the one that
    is the example's label.
    """

    def __init__(self, class_features: np.ndarray, present: np.ndarray, is_true: np.ndarray) -> None:
        self._class_features, self._present, self._is_true = (
            class_features[:, :, :N_CLASS_FEATURES],
            present,
            is_true,
        )
        self._unlisted = ~is_true.any(axis=1)
        contradicted = self._unlisted & (class_features[:, :, N_CLASS_FEATURES].max(axis=1) > 0.9)
        self.mislabelled = contradicted & (contradicted.mean() > _CLEAN)

    def logit_weights(self, usual: np.ndarray, n_classes: int) -> np.ndarray:
        """Weights under which a softmax of the logits gives each class its due probability."""
        contested = ~self._unlisted & (self._present.sum(axis=1) > 1)
        if not contested.any():
            return usual
        class_features, freedom = (
            self._class_features[contested],
            np.abs(usual).max() * (_LOGIT_FREEDOM + 1e-3),
        )
        precision = np.linalg.inv(np.outer(usual, usual) / 4 + np.diag(freedom**2))
        leads, fluke = (
            class_features[self._is_true[contested]][:, None] - class_features,
            self.mislabelled.mean() / n_classes,
        )
        weights = _most_likely(leads, self._present[contested], usual, precision, _ON_DISTANCES, fluke)
        return weights * self._damping(weights) if self._unlisted.mean() > 0.01 else weights

    def _damping(self, weights: np.ndarray) -> float:
        """The factor that brings confidence down to accuracy, counting labels that were not even listed."""
        logits = np.where(self._present, self._class_features @ weights, -np.inf)[~self.mislabelled]
        accuracy = self._is_true[~self.mislabelled][np.arange(len(logits)), logits.argmax(axis=1)].mean()
        behind, factors = (logits - logits.max(axis=1, keepdims=True)).T, (0.1, 0.3, 0.5, 0.75, 1.0)
        confidences = [np.mean(1 / np.exp(factor * behind).sum(axis=0)) for factor in factors]
        return float(np.interp(accuracy, confidences, factors))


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
    leads[:, :, SMALLNESS] = 0  # the few small classes of a sample cannot speak for the next one
    covariance = np.outer(usual, usual) * 4 + np.diag(1 / (_PAIRS * caution * spreads**2))
    weights = _most_likely(
        leads, np.ones((_PAIRS, 2), bool), usual, np.linalg.inv(covariance), np.empty((0, N_NOVELTY_FEATURES))
    )
    if weights[HYPERPLANE] <= 0:  # whatever the hidden classes say, farther must be stranger
        return USUAL_NOVELTY
    return weights * usual_spread / ((both @ weights).std() + 1e-3)


def _most_likely(
    leads: np.ndarray,
    present: np.ndarray,
    usual: np.ndarray,
    precision: np.ndarray,
    limits: np.ndarray,
    fluke: float = 0.0,
) -> np.ndarray:
    """Logistic regression with a normal prior, by Newton's method, keeping `limits @ weights <= 0`.

    `leads[i, c]` is the right option's features less those of option c. A row counts less as the chance
    of its right option falls toward `fluke`.
    """
    n_rows, n_options, n_features = leads.shape
    # Options come first, so that numpy sums over them along whole rows.
    flat, absent = leads.transpose(2, 1, 0).reshape(n_features, -1), ~present.T
    weights, step, height = usual / 4, 0 * usual, -np.inf  # from a start that is too sure, steps overshoot
    for _ in range(_STEPS):
        tried = weights + step
        logits = -(tried @ flat).reshape(n_options, n_rows)
        logits[absent] = -np.inf
        most = logits.max(axis=0)
        chances = np.exp(logits - most)
        totals, pull = chances.sum(axis=0), precision @ (tried - usual)
        right = np.exp(-np.minimum(most, 100)) / totals
        reached = np.log(right + fluke).sum() - pull @ (tried - usual) / 2
        if not reached > height:
            step /= 3
            continue
        weights, height, trust = tried, reached, right / (right + fluke)
        weighted = flat * (chances * (trust / totals)).ravel()
        expected = weighted.reshape(n_features, n_options, n_rows).sum(axis=1)
        gradient = expected.sum(axis=1) - pull
        covariance = np.linalg.inv(weighted @ flat.T - expected / trust @ expected.T + precision)
        step = _within(limits, weights + covariance @ gradient, covariance) - weights
        if step @ gradient < 0.5:
            break
    return weights


def _within(limits: np.ndarray, best: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The likeliest weights near `best` once each limit that they break is held at zero, worst first."""
    weights = best
    held: list[int] = []
    while len(held) < len(limits) and (limits @ weights).max() > 1e-6:
        held.append(int((limits @ weights).argmax()))
        pulls = covariance @ limits[held].T
        weights = best - pulls @ np.linalg.lstsq(limits[held] @ pulls, limits[held] @ best)[0]
    return weights
