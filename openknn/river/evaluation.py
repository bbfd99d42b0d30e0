"""Progressive validation that counts the points on which a classifier gives no answer."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec
from river.base.estimator import unwrap_estimator


class OpenSetScore(msgspec.Struct, frozen=True):
    """How a classifier fared on a stream. A share of no points is None.

    Attributes
    ----------
    points : int
    coverage : float or None
        The share of points that were given a class.
    accuracy : float or None
        The share of those that were given the right one.
    overall : float or None
        The share of all points that were handled rightly: named if their class had been learned, and
        turned away if not.
    false_reject : float or None
        The share of points of learned classes that were turned away.
    unseen : int
        How many points were of a class that had not been learned.
    false_accept : float or None
        The share of those that were given a class.
    """

    points: int
    coverage: float | None
    accuracy: float | None
    overall: float | None
    false_reject: float | None
    unseen: int
    false_accept: float | None

    def __repr__(self) -> str:
        shares = self.accuracy, self.coverage, self.overall, self.false_reject, self.false_accept
        accuracy, coverage, overall, rejects, accepts = (
            "n/a" if each is None else f"{each:.1%}" for each in shares
        )
        return (
            f"accuracy {accuracy} at coverage {coverage}; overall {overall} of {self.points:,} points; "
            f"false rejects {rejects}; false accepts {accepts} of {self.unseen:,} unseen"
        )


def progressive_open_set_score(
    dataset: Iterable[tuple[Any, ...]], model: Any, hidden: Iterable[Any] = (), print_every: int = 0
) -> OpenSetScore:
    """Predict each point and then learn it, as river's `progressive_val_score` does.

    Parameters
    ----------
    dataset : iterable of (x, y)
    model : river classifier or pipeline
        Any will do. It turns a point away by predicting None, or its `unknown_label`.
    hidden : iterable of labels
        Classes that are never learned, so that all their points should be turned away. Without any,
        only the first point of each class is unseen.
    print_every : int
        Print the score so far after each run of this many points.

    Examples
    --------
    >>> from river import datasets
    >>> from openknn.river import OpenSetClassifier
    >>> progressive_open_set_score(datasets.ImageSegments().take(500), OpenSetClassifier(), hidden=["grass"])
    accuracy ...% at coverage ...%; overall ...% of 500 points; false rejects ...%; false accepts ...
    """
    hidden = {hidden} if isinstance(hidden, str | int) else set(hidden)
    final = unwrap_estimator(model)
    learned, refusals = set(getattr(getattr(final, "recognizer", None), "classes", ())), {None}
    refusals.add(getattr(final, "unknown_label", None))
    outcomes: Counter[str] = Counter()
    for count, (x, y, *extra) in enumerate(dataset, 1):
        answer = model.predict_one(x)
        if y not in learned:
            outcomes["caught" if answer in refusals else "let in"] += 1
        else:
            outcomes["right" if answer == y else "turned away" if answer in refusals else "wrong"] += 1
        if y not in hidden:
            model.learn_one(x, y, **(extra[0] if extra else {}))
            learned.add(y)
        if print_every and count % print_every == 0:
            print(_score(outcomes))
    return _score(outcomes)


def _score(outcomes: Counter[str]) -> OpenSetScore:
    points, unseen = outcomes.total(), outcomes["caught"] + outcomes["let in"]
    answered = points - outcomes["caught"] - outcomes["turned away"]
    return OpenSetScore(
        points=points,
        coverage=_share(answered, points),
        accuracy=_share(outcomes["right"], answered),
        overall=_share(outcomes["right"] + outcomes["caught"], points),
        false_reject=_share(outcomes["turned away"], points - unseen),
        unseen=unseen,
        false_accept=_share(outcomes["let in"], unseen),
    )


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
