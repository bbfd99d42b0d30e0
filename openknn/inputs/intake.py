"""A model's front door: whatever callers pass comes out as checked vectors in the model's column order."""

import copy
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from openknn.archive import State, checked
from openknn.checks import as_matrix, as_vector
from openknn.errors import InputError
from openknn.inputs import text
from openknn.inputs.columns import Named, as_named, match, naming_columns
from openknn.inputs.layout import Layout
from openknn.records import rows_of
from openknn.search.space import quick_vector


class Intake:
    """`as_vector` and `as_matrix` for a model that remembers column names and may have an encoder.

    Both take the model's width, which is None until it has stored a point. Until then each input
    replaces `columns`, so the names that last are those of the first point stored. Other columns are
    passed over, but for `learning` one of numbers is refused, since its values would be lost.

    Parameters
    ----------
    encoder : str or function, optional
        The name of a text embedding model, which is loaded when the first text comes. Or a function
        from one item to its vector, or an object whose `encode` takes a list of items.

    Examples
    --------
    >>> intake = Intake()
    >>> intake.vector({"mass": 70, "age": 30}, None)
    array([70., 30.])
    >>> intake.vector({"Age": 41, "Mass": 65}, 2)
    array([65., 41.])
    """

    def __init__(self, encoder: Any = None, layout: Layout | None = None) -> None:
        if not (encoder is None or callable(encoder) or (encoder != "" and hasattr(encoder, "encode"))):
            raise InputError(f"encoder must be a model's name or a function; got {reprlib.repr(encoder)}")
        self.encoder, self.layout = encoder, layout
        self._fingerprint: np.ndarray | None = None  # of a named encoder, from when the model was saved

    @property
    def columns(self) -> list[str] | None:
        return None if self.layout is None else self.layout.names

    def under(self, layout: Layout) -> "Intake":
        intake = copy.copy(self)
        intake.layout = layout
        return intake

    def vector(self, x: Any, width: int | None, learning: bool = False) -> np.ndarray:
        if self.encoder is not None:
            x = self.encoded([x])[0]
        elif width and type(x) is np.ndarray and x.dtype.names is None:
            return quick_vector(x, width)
        elif isinstance(x, str):
            raise _needs_encoder(x)
        return self._checked(as_vector, x, width, learning)

    def matrix(self, X: Any, width: int | None, learning: bool = False) -> np.ndarray:
        if hasattr(X, "to_list"):  # one column of a frame, holding texts or vectors
            X = X.to_list()
        if self.encoder is not None:
            X = self.encoded(X)
        first = X[0] if isinstance(X, list | tuple) and X else None
        if isinstance(first, str):
            raise _needs_encoder(first)
        if isinstance(X, list | tuple) and any(map(_needs_own_check, set(map(type, X)))):
            return self._stacked(X, width, learning)
        return self._checked(as_matrix, X, width, learning)

    def with_texts(self, X: Any) -> tuple[Any, list[str | None] | None]:
        """The batch, in a form that can be read again, and each of its items that is a text."""
        X = X.to_list() if hasattr(X, "to_list") else list(X) if isinstance(X, Iterator) else X
        if self.encoder is None or not (isinstance(X, list | tuple) or np.ndim(X) == 1):
            return X, None
        return X, [item if isinstance(item, str) else None for item in X]

    def state(self, width: int | None) -> State:
        """A file holds no code, so of a function it notes only that there was one."""
        encoder = self.encoder if isinstance(self.encoder, str | None) else True
        state: State = {"encoder": encoder, "columns": self.columns if width else None}
        if width and self.layout and (self.layout.categories or self.layout.empty):
            state["layout"] = msgspec.to_builtins(self.layout) | {
                name: sorted(getattr(self.layout, name)) for name in ("empty", "untaught")
            }
        if width and isinstance(encoder, str):
            state["fingerprint"] = (
                text.fingerprint(encoder) if self._fingerprint is None else self._fingerprint
            )
        return state

    @classmethod
    def from_state(cls, state: State, width: int | None, encoder: Any = None) -> "Intake":
        columns = msgspec.convert(state["columns"], list[str] | None)
        layout = None if columns is None else Layout(columns, len(columns))
        if state.get("layout") is not None:
            layout = msgspec.convert(state["layout"], Layout)
        if layout is not None:
            layout.check(width)
        if encoder is None:
            encoder = _lost_function if state["encoder"] is True else state["encoder"]
        intake = cls(encoder, layout)
        if state.get("fingerprint") is not None:
            intake._fingerprint = checked(state["fingerprint"], np.float32, None)
        return intake

    def encoded(self, items: Any) -> Any:
        encoder = self.encoder
        if not np.iterable(items) or issubclass(type(items), str | bytes | Mapping):
            raise InputError(f"expected a batch, got {reprlib.repr(items)}; wrap a single item in a list")
        if isinstance(encoder, str):
            return text.encode(encoder, items, self._fingerprint)
        items = list(rows_of(items))
        if hasattr(encoder, "encode") and items:
            return encoder.encode(items)
        return [_one_row(encoder(item)) for item in items]

    def _checked(
        self, check: Callable[..., np.ndarray], values: Any, width: int | None, learning: bool
    ) -> np.ndarray:
        named, columns = as_named(values), self.columns
        if width is None:
            columns = named.columns if named else None  # threads may be asking an empty model at once
            self.layout = Layout(named.columns, len(named.columns)) if named else None
            if named:
                match(named.columns, named.columns)  # refuses a name that is used twice
        if named is None:
            return check(values, width)
        names, values = columns or named.columns, named.select(columns)
        if learning:
            named.refuse_numbers_beside(names)
        with naming_columns(names):
            return check(values, width)

    def _stacked(self, rows: Any, width: int | None, learning: bool) -> np.ndarray:
        """A batch whose rows are checked one by one."""
        vectors = []
        for number, row in enumerate(rows):
            try:
                vectors.append(self._checked(as_vector, row, width, learning))
            except InputError as error:
                raise type(error)(f"row {number}: {error}") from None
            width = len(vectors[0])
        return np.array(vectors)


def _is_named_kind(kind: type) -> bool:
    return issubclass(kind, Mapping | Named | np.void) or hasattr(kind, "iloc")


def _needs_own_check(kind: type) -> bool:
    """Rows with names, tensors and sparse rows, which numpy cannot stack."""
    return _is_named_kind(kind) or hasattr(kind, "detach") or hasattr(kind, "toarray")


def _one_row(vector: Any) -> Any:
    """A network's output for one item may be a tensor, with a batch axis."""
    return vector if _is_named_kind(type(vector)) else as_vector(vector, None)


def _needs_encoder(item: str) -> InputError:
    return InputError(
        f"expected numbers, got the text {reprlib.repr(item)}; to pass text, give the model an `encoder`"
    )


def _lost_function(item: Any) -> Any:
    raise InputError(
        "this model was saved with an encoder function, which a file cannot hold; "
        "set `model.encoder` to that function again, or to None to pass vectors"
    )
