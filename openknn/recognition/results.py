"""What a Recognizer says of the points that it holds, and of those that it has erased."""

import reprlib
from collections.abc import Callable
from typing import Any, Self

import msgspec
import numpy as np

from openknn.errors import InputError
from openknn.labels import Label
from openknn.records import Session

ORIGINS = ("taught", "self-labelled", "merged", "denied", "observed", "reserve")
REEMBEDDED = (None, "denied", "reserve")  # the listings whose points need a new vector


class Example(msgspec.Struct, frozen=True, eq=False, gc=False):
    """One point that a model holds.

    Attributes
    ----------
    id : int
    label : str, int, bool or None
        Its class, or the class that a denial denies. An observation has none.
    ref, meta, session
        As they were given, or None.
    weight : float
    origin : str
        "taught" by a user, "self-labelled" by `name` or `auto_enroll`, or "merged" by pruning. Only when
        asked for: "denied", "observed", or in the "reserve" that a pruned model calibrates on.
    vector : numpy.ndarray
    text : str or None
        What the vector was made from, with `keep_texts=True`.
    row : dict or None
        The vector as named cells, if the model has categories or empty columns.
    """

    id: int
    label: Label | None
    ref: str | None
    meta: Any
    session: Session | None
    weight: float
    origin: str
    vector: np.ndarray
    text: str | None
    row: dict[str, Any] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Example) and self.as_dict() == other.as_dict()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        shown = ("id", "label", "ref", "meta", "session", "origin")
        fields = (f"{name}={value!r}" for name in shown if (value := getattr(self, name)) is not None)
        return f"Example({', '.join(fields)})"

    def as_dict(self) -> dict[str, Any]:
        """Every field, as builtins."""
        fields = msgspec.structs.asdict(self) | {"vector": self.vector.tolist()}
        return {name: value for name, value in fields.items() if name != "row" or value is not None}


class Forgotten(int):
    """The number of examples that `forget` erased, with the observations that went with them.

    Attributes
    ----------
    observations : list of int
        Their ids, oldest first.
    refs : list of str or None
        The ref of each of those observations.
    mixed : list of labels
        After forgetting a session: the classes in which pruning has merged several sessions, and which may
        therefore still hold a share of it. Only forgetting such a class erases that.
    """

    observations: list[int]
    refs: list[str | None]
    mixed: list[Label]

    def __new__(cls, examples: int, observations: Any = (), refs: Any = (), mixed: Any = ()) -> Self:
        report = super().__new__(cls, examples)
        report.observations, report.refs, report.mixed = list(observations), list(refs), list(mixed)
        return report

    def __repr__(self) -> str:
        mixed = f", perhaps still mixed into {reprlib.repr(self.mixed)}" if self.mixed else ""
        return f"Forgotten({self:,} examples, {len(self.observations):,} observations{mixed})"

    __str__ = int.__repr__

    def as_dict(self) -> dict[str, Any]:
        return {
            "examples": int(self),
            "observations": self.observations,
            "refs": self.refs,
            "mixed": self.mixed,
        }


def new_inputs(
    examples: list[Example], function: Callable[[Example], Any] | None
) -> tuple[list[int], list[Any]]:
    """The first half of `reembed`, which runs where the function is: the ids, and what to encode for each."""
    if not (function is None or callable(function)):
        raise InputError(
            f"reembed takes a function of one example; got {function!r:.80}. Give a name as encoder="
        )
    ids, inputs = [], []
    for example in examples:
        if (new := example.text if function is None else function(example)) is not None:
            ids.append(example.id)
            inputs.append(new)
        elif example.origin != "merged":
            cure = (
                "it has no kept text, so give a function"
                if function is None
                else "the function returned None"
            )
            raise InputError(f"there is no new input for {example!r:.200}: {cure}")
    return ids, inputs
