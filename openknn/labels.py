"""What may serve as a label, and the small integer codes that stand for labels in kernels."""

import bisect
import contextlib
import itertools
import reprlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from openknn.errors import InputError, LimitError, NotFoundError
from openknn.records import as_column, for_each_row
from openknn.transactions import NO_UNDO, UndoLog

Label: TypeAlias = str | int | bool

MAX_LABEL_LENGTH = 1_000
_PAGE = 256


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
    if values is None:
        raise InputError("labels must be a sequence with one for each row, not None")
    labels = as_column(values, "labels", count)
    if set(map(type, labels)) in ({int}, {str}):  # then equal values are one label, which is checked once
        with contextlib.suppress(InputError):
            for label in set(labels):
                as_label(label)
            return labels
    return for_each_row(as_label, labels)


class Labels(Sequence[Any]):
    """Labels by code, with None at a free code. It never changes, so a verdict can keep it.

    A changed copy shares all other pages with it, and so costs little at any number of classes.
    """

    __slots__ = ("_pages",)

    def __init__(self, pages: Iterable[list[Label | None]] = ()) -> None:
        self._pages = list(pages)

    def __len__(self) -> int:
        return (len(self._pages) - 1) * _PAGE + len(self._pages[-1]) if self._pages else 0

    def __getitem__(self, code: Any) -> Any:
        return self._pages[code // _PAGE][code % _PAGE]

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._pages)

    def updated(self, labels: Mapping[int, Label | None]) -> "Labels":
        """A copy with other labels at these codes. New codes must follow on from the last, in order."""
        copy, own = Labels(self._pages), set()
        for code, label in labels.items():
            page, place = divmod(code, _PAGE)
            if page not in own:
                own.add(page)
                copy._pages[page : page + 1] = [list(self._pages[page]) if page < len(self._pages) else []]
            copy._pages[page][place : place + 1] = [label]
        return copy


class Codebook:
    """Labels by code and codes by label. The code of a label that has gone is used again."""

    def __init__(self, labels: Iterable[Label | None] = (), undo: UndoLog = NO_UNDO) -> None:
        self.labels, self._undo = Labels().updated(dict(enumerate(labels))), undo
        self._indexed: Labels | None = None  # the labels that the lookups below agree with
        self.mend()

    def mend(self) -> None:
        """Make the lookups again, if a rollback has restored other labels."""
        if self._indexed is not self.labels:
            self.codes = {label: code for code, label in enumerate(self.labels) if label is not None}
            self._kinds = Counter(map(type, self.codes))
            self._free = [code for code, label in enumerate(self.labels) if label is None]
            self._indexed = self.labels

    def code_of(self, label: Any) -> int | None:
        """The code of a plain str, int or bool, or else None. `True` does not find the class 1."""
        return self.codes.get(label) if self._kinds.get(type(label)) else None

    def find(self, label: Any) -> int:
        """The code of a label that must exist."""
        if (code := self.code_of(label := as_label(label))) is None:
            raise NotFoundError(f"there is no class {label!r}; `classes` lists those that exist")
        return code

    def check(self, labels: Sequence[Label]) -> None:
        """Refuse bools beside ints, which Python takes for equal (`True == 1`)."""
        kinds = set(+self._kinds)
        for label in dict(zip(map(type, labels), labels, strict=True)).values():  # one of each type
            kinds.add(type(label))
            if bool in kinds and int in kinds:
                raise InputError(f"label {label!r} would mix bools with ints, and True == 1; use one kind")

    def encode(self, labels: Sequence[Label]) -> list[int]:
        """The code of each checked label, newly made if need be."""
        self.check(labels)
        if new := [label for label in dict.fromkeys(labels) if label not in self.codes]:
            unused = itertools.chain(reversed(self._free), itertools.count(len(self.labels)))
            self.assign(dict(zip(unused, new, strict=False)))
        return [self.codes[label] for label in labels]

    def assign(self, labels: Mapping[int, Label | None]) -> None:
        """Give each of these codes a label that no other has, or free it."""
        before, count = self.labels, len(self.labels)
        self._undo.keep(self, "labels")
        self._indexed = None
        self.labels = before.updated(labels)
        for code, label in labels.items():
            if code < count and (old := before[code]) is not None:
                del self.codes[old]
                self._kinds[type(old)] -= 1
            elif code < count:
                del self._free[bisect.bisect_left(self._free, code)]
            if label is None:
                bisect.insort(self._free, code)
            else:
                self.codes[label] = code
                self._kinds[type(label)] += 1
        self._indexed = self.labels
