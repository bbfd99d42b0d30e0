"""What a user is told about why a point is strange."""

import msgspec

from openknn.labels import Label


class Feature(msgspec.Struct, frozen=True):
    """One feature of a point, beside what the nearest class expects of it.

    Attributes
    ----------
    name : str or int
        The column's name or, where columns have none, its position from 0.
    value, expected : float, str or None
        The point's value, and the usual one among the class's examples that are most like the point.
    deviation : float
        How far above or below that the value lies, in standard deviations of those examples.
    """

    name: str | int
    value: float | str | None
    expected: float | str | None
    deviation: float

    def __str__(self) -> str:
        """
        >>> print(Feature("flow", 45.123456, 41.0, 7.2))
        flow is 45.12, expected 41
        """
        name = self.name if isinstance(self.name, str) else f"feature {self.name}"
        return f"{name} is {_shown(self.value, self.expected)}, expected {_shown(self.expected, self.value)}"


class Explanation(msgspec.Struct, frozen=True):
    """Why a point got its verdict.

    Attributes
    ----------
    status : str
        "known", "novel" or "ood".
    candidate : str, int, bool or None
        The nearest class, with which the point is compared. If it is None, the lists are empty.
    features : list of Feature
        Those that lie farthest from what the class expects, farthest first.
    examples : list of int
        The ids of the class's examples that decided it, nearest first.
    refs : list of str or None
        Theirs.
    """

    status: str
    candidate: Label | None
    features: list[Feature]
    examples: list[int]
    refs: list[str | None]

    def __str__(self) -> str:
        if self.candidate is None:
            return f"{self.status}, with no class to compare it with"
        otherwise = "as expected" if self.status == "known" else "no value stands out"
        return f"{self.status}, nearest to {self.candidate!r}: {in_words(self.features) or otherwise}"


def in_words(features: list[Feature]) -> str:
    """The first few, down to half the deviation of the first."""
    return "; ".join(
        str(each) for each in features[:3] if 2 * abs(each.deviation) >= abs(features[0].deviation)
    )


def _shown(value: float | str | None, other: float | str | None) -> str:
    """With enough digits to tell it from the other.

    >>> _shown(2705.2, 2705.4), _shown(54321.0, 3.0), _shown("udp", "tcp")
    ('2705.2', '54321', "'udp'")
    """
    if not (isinstance(value, float) and isinstance(other, float)):
        return "another" if value is None else repr(value)
    fewest = max(len(f"{abs(value):.0f}"), 4) if abs(value) < 1e9 else 4
    texts = (f"{value:.{n}g}" for n in range(fewest, 17) if f"{value:.{n}g}" != f"{other:.{n}g}")
    return next(texts, f"{value:g}")
