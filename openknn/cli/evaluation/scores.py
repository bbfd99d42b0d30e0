"""What a set of trials shows."""

from collections import Counter
from typing import Any

import msgspec
import numpy as np

from openknn.cli.evaluation.trials import OURS, Trial

FALSE_ACCEPTS = np.linspace(0, 1, 501)  # where the curves are measured
_PAIRS = 5


class Score(msgspec.Struct, frozen=True):
    """One rule's results. A share is None if there was no row to measure it on.

    Attributes
    ----------
    accuracy
        The share of rows of known classes whose best class is right, were none turned away.
    open_set_error
        The chance that such a row is misnamed, or scored stranger than one of an unseen class.
    named_right
        The share of them that is accepted and named right, with as many strangers let in as openknn lets in.
    curve
        The same share at each of `FALSE_ACCEPTS`.
    """

    rule: str
    accuracy: float | None
    open_set_error: float | None
    named_right: float | None
    curve: list[float]


class Confusion(msgspec.Struct, frozen=True):
    """How many rows of one class were accepted as another, and their share of that class's rows."""

    label: Any
    taken_for: Any
    rows: int
    share: float


class Evaluation(msgspec.Struct, frozen=True):
    """The first four shares are at openknn's own threshold: three of the known rows, one of the strangers."""

    method: str
    known_rows: int
    stranger_rows: int
    named_right: float | None
    misnamed: float | None
    false_reject: float | None
    false_accept: float | None
    scores: list[Score]
    confused: list[Confusion]  # known classes
    mistaken: list[Confusion]  # unseen classes


def evaluated(trials: list[Trial], labels: list[Any], method: str) -> Evaluation:
    truth, is_stranger, is_accepted = (
        np.concatenate([trial[field] for trial in trials]) for field in range(3)
    )
    candidates = np.concatenate([trial.answers[OURS][0] for trial in trials])
    is_known, is_wrong = ~is_stranger, is_accepted & (candidates != truth)

    def confusions(among: np.ndarray) -> list[Confusion]:
        pairs = Counter(zip(truth[among & is_wrong], candidates[among & is_wrong], strict=True))
        sizes = np.bincount(truth[among])
        return [
            Confusion(labels[a], labels[b], n, float(n / sizes[a])) for (a, b), n in pairs.most_common(_PAIRS)
        ]

    return Evaluation(
        method,
        int(is_known.sum()),
        int(is_stranger.sum()),
        _share((is_accepted & ~is_wrong)[is_known]),
        _share(is_wrong[is_known]),
        _share(~is_accepted[is_known]),
        _share(is_accepted[is_stranger]),
        [_score(rule, trials) for rule in trials[0].answers],
        confusions(is_known),
        confusions(is_stranger),
    )


def _score(rule: str, trials: list[Trial]) -> Score:
    """Novelty has no scale across trials, so each known row is ranked among its own trial's strangers."""
    rights, prices, allowances = [], [], []
    for truth, is_stranger, is_accepted, answers in trials:
        candidates, novelty = answers[rule]
        rights.append((candidates == truth)[~is_stranger])
        if is_stranger.any():
            strangers = np.sort(novelty[is_stranger])
            # The share of strangers that comes in with each known row.
            prices.append(np.searchsorted(strangers, novelty[~is_stranger], "right") / len(strangers))
            allowances.append(np.full(len(prices[-1]), is_accepted[is_stranger].mean()))
    is_right = np.concatenate(rights)
    if len(prices) < len(trials) or not len(is_right):
        return Score(rule, _share(is_right), None, None, [])
    price = np.where(is_right, np.concatenate(prices), np.inf)
    curve = np.searchsorted(np.sort(price), FALSE_ACCEPTS, "right") / len(price)
    named_right = _share(price <= np.concatenate(allowances))
    return Score(rule, _share(is_right), float(price.clip(max=1).mean()), named_right, curve.tolist())


def _share(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None
