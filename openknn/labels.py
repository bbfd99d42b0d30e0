"""What may serve as a label, and the small integer codes that stand for labels in kernels."""

import reprlib
from collections.abc import Iterable
from typing import Any, TypeAlias

from openknn.errors import InputError, LimitError, NotFoundError

Label: TypeAlias = str | int | bool

MAX_LABEL_LENGTH = 1_000


def as_label(value: Any) -> Label:
    """The value as a plain str, int or bool; numpy and tensor scalars count as their Python twins."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise LimitError(f"a label of {value.bit_length()} bits does not fit in 64; pass it as a str")
        return int(value)
    if isinstance(value, str):
        if len(value) > MAX_LABEL_LENGTH:
            raise LimitError(f"label {reprlib.repr(value)} is longer than {MAX_LABEL_LENGTH} characters")
        try:
            return value.encode().decode()  # also strips a subclass, such as an enum
        except UnicodeEncodeError:
            raise InputError(f"label {reprlib.repr(value)} is not valid Unicode; decode it first") from None
    raise InputError(
        f"label {reprlib.repr(value)} is a {type(value).__name__}; convert it to a str, an int or a bool"
    )


def as_labels(values: Any, count: int) -> list[Label]:
    """One checked label for each of `count` rows."""
    if isinstance(values, str | bytes | dict | set) or not isinstance(values, Iterable):
        raise InputError(f"labels must be a sequence with one for each row, not {reprlib.repr(values)}")
    labels = []
    for row, value in enumerate(values.tolist() if hasattr(values, "tolist") else values):
        try:
            labels.append(as_label(value))
        except InputError as error:
            raise type(error)(f"row {row}: {error}") from None
    if len(labels) != count:
        raise InputError(f"got {count} rows but {len(labels)} labels; give one label for each row")
    return labels


class Codebook:
    """Labels by code and codes by label. The code of a label that has gone is used again."""

    def __init__(self, labels: Iterable[Label | None] = ()) -> None:
        # Verdicts keep a reference to this list, so no label in it is ever overwritten.
        self.labels = list(labels)
        self.codes = {label: code for code, label in enumerate(self.labels) if label is not None}
        self._kinds = set(map(type, self.codes))
        self._free = [code for code, label in enumerate(self.labels) if label is None]

    def check(self, labels: Iterable[Label]) -> None:
        """Refuse bools beside ints, which Python takes for equal (`True == 1`)."""
        kinds = set(self._kinds)
        for label in labels:
            kinds.add(type(label))
            if bool in kinds and int in kinds:
                raise InputError(f"label {label!r} would mix bools with ints, and True == 1; use one kind")

    def encode(self, label: Any) -> int:
        """The label's code, newly made if need be."""
        if type(label) in self._kinds and label in self.codes:
            return self.codes[label]
        label = as_label(label)
        self.check([label])
        if label not in self.codes:
            code = self.codes[label] = self._free.pop() if self._free else len(self.labels)
            self.labels[code : code + 1] = [label]
            self._kinds.add(type(label))
        return self.codes[label]

    def find(self, label: Any) -> int:
        """The code of a label that must exist."""
        label = as_label(label)
        if type(label) not in self._kinds or label not in self.codes:
            raise NotFoundError(f"there is no class {label!r}; `classes` lists those that exist")
        return self.codes[label]

    def replaced(self, code: int, label: Label | None) -> "Codebook":
        """A codebook in which the code has another label, or none."""
        return Codebook([*self.labels[:code], label, *self.labels[code + 1 :]])
