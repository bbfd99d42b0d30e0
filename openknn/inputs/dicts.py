"""Streams of dicts whose keys come and go: whether an absent key is a zero or a blank."""

import contextlib
import itertools
import math
import reprlib
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from openknn.checks import MAX_MAGNITUDE
from openknn.errors import InputError
from openknn.inputs.cells import checked_numbers
from openknn.inputs.columns import Named, as_named
from openknn.inputs.rows import Gappy
from openknn.inputs.vocabulary import Vocabulary

_TRIAL = 32  # dicts that must have the same keys for the stream to count as a table
_WIDE, _SPARSE = 256, 0.05  # a frame with more columns, and a smaller share of nonzeros, is a bag of words
_NOT_ASKED = None, None


class DictStream:
    """Turns dicts of numbers into vectors, and calls `model.widen` when new keys need more room.

    An absent key counts as zero, except in a table: a stream whose first dicts all had the same keys. There
    it is a blank for the model to fill in. Zero stays where the keys themselves may tell classes apart: in a
    dict that lacks most of the table's, and for a key that a new class brings or lacks.

    Examples
    --------
    >>> from openknn import Recognizer
    >>> stream = DictStream(Recognizer())
    >>> stream.admit({"mass": 70, "age": 30})
    array([30., 70.])
    >>> stream.admit({"height": 1.8, "mass": 65})[:4]
    array([ 0. , 65. ,  1.8,  0. ])
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._vocabulary = Vocabulary()
        self._trial: int | None = _TRIAL  # dicts to go until it is a table, or None if it is none
        self._readings: set[Any] = set()  # the table's keys whose absence is a blank
        self._last: tuple[Any, Any] = _NOT_ASKED  # the usual loop learns the dict that it just asked about
        self.has_begun = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": _NOT_ASKED}

    def read(self, x: Mapping[Any, Any]) -> np.ndarray | Gappy:
        """The vector for a query."""
        vector = self._vocabulary.quick(x)
        if vector is None:
            values, blanks = _cells(x)
            return self._vector(values, blanks) if self.has_begun else np.ones(1)  # one answer fits all
        self._last = dict(x), vector
        return vector

    def admit(self, x: Mapping[Any, Any], founds_class: bool = False) -> np.ndarray | Gappy:
        """The vector for a dict that the model is about to learn, perhaps as the first of its class."""
        (asked, vector), self._last = self._last, _NOT_ASKED
        if asked is None or type(x) is not dict or not _are_equal(x, asked):
            vector = self._vocabulary.quick(x)
        if vector is None:
            values, blanks = _cells(x)
            self._take_keys(values, blanks, founds_class)
            x, vector = values, self._vector(values, blanks)
        if self._trial:
            self._trial -= 1
            self._readings.update(key for key in self._first_keys if x.get(key) != 1)  # others are flags
        return vector

    def read_many(self, X: Any) -> np.ndarray | Gappy:
        """`read` for each row of a frame."""
        return self._many(X, lambda row, _: self.read(row), 0)

    def admit_many(self, X: Any, founders: Container[int] = ()) -> np.ndarray | Gappy:
        """`admit` for each row of a frame, or for none if one is refused. `founders` are row numbers."""
        return self._many(X, lambda row, number: self.admit(row, number in founders), self._trial or 0)

    @property
    def _first_keys(self) -> list[Any]:
        return self._vocabulary.layout.names[: self._vocabulary.n_first]

    def _is_row(self, values: Mapping[Any, float]) -> bool:
        """Whether the stream is a table so far, and these are at least half of its values."""
        keys = self._first_keys
        return self._trial is not None and 2 * len(values.keys() & keys) >= len(keys)

    def _take_keys(self, values: Mapping[Any, float], blanks: list[Any], founds_class: bool) -> None:
        is_table, old = self._trial == 0, self._vocabulary
        are_readings = is_table and self._is_row(values) and not founds_class
        new = old.with_keys(values, blanks if len(blanks) < len(values) else (), are_readings)
        if new.layout.width > old.layout.width > 0:
            self._model.widen(new.layout.width)
        self._vocabulary, self.has_begun = new, True
        if is_table and founds_class:
            self._readings &= {*values, *blanks}
        if self._trial and not (self._is_row(values) and self._has_first_keys_only(values, blanks)):
            self._trial, self._readings = None, set()

    def _has_first_keys_only(self, values: Mapping[Any, float], blanks: list[Any]) -> bool:
        return bool(values) and values.keys() <= set(self._first_keys) <= {*values, *blanks}

    def _vector(self, values: Mapping[Any, float], blanks: list[Any]) -> np.ndarray | Gappy:
        """A blank in a frame of bags of words is an absent key."""
        is_table, is_row, layout = self._trial == 0, self._is_row(values), self._vocabulary.layout
        vector = self._vocabulary.vector(values, is_bag=not (is_table and is_row))
        gaps = set(blanks).intersection(self._first_keys) if blanks and (is_table or is_row) else set()
        if is_table and is_row:
            gaps.update(self._readings.difference(values))
        if not (gaps := gaps - layout.empty):
            return vector
        vector[[layout.places[key] for key in gaps]] = np.nan
        return self._gappy(vector)

    def _gappy(self, vectors: np.ndarray) -> Gappy:
        return Gappy(list(map(str, self._first_keys)), vectors)

    def _many(self, X: Any, convert: Callable[..., Any], n_singly: int) -> np.ndarray | Gappy:
        """Rows go one by one, until the rest can only be whole rows of known keys."""
        keys, values = _frame_cells(X)
        is_whole = isinstance(values, np.ndarray) and not np.isnan(values).any()
        vectors = []
        for number, row in enumerate(_dicts(keys, values)):
            if is_whole and number >= n_singly and self._vocabulary.quick(row) is not None:
                break
            vector = convert(row, number)
            vectors.append(vector.values if isinstance(vector, Gappy) else vector)
        layout = self._vocabulary.layout
        matrix = np.zeros((values.shape[0], max(layout.width, 1)))
        for number, vector in enumerate(vectors):
            matrix[number, : len(vector)] = vector
        if len(rest := matrix[len(vectors) :]):
            rest[:, : len(keys)] = Named(keys, values[len(vectors) :]).select(layout.names)
            self._vocabulary.shifted(rest)
        return self._gappy(matrix) if np.isnan(matrix[: len(vectors)]).any() else matrix


def _are_equal(x: dict, other: dict) -> bool:
    try:
        return x == other
    except (ValueError, TypeError):  # an array or pandas' NA among the values
        return False


def _cells(x: Mapping[Any, Any]) -> tuple[Mapping[Any, float], list[Any]]:
    """The checked numbers by key, and the keys that are blank."""
    if not hasattr(x, "items"):
        raise InputError(f"expected a dict of features, got {reprlib.repr(x)}; put a transformer in front")
    with contextlib.suppress(TypeError, OverflowError):
        if type(x) is dict and math.hypot(*x.values()) <= MAX_MAGNITUDE:
            return x, []
    cells = dict(x.items())
    numbers = checked_numbers(list(cells), np.fromiter(cells.values(), object)).tolist() if cells else []
    values = {key: number for key, number in zip(cells, numbers, strict=True) if not math.isnan(number)}
    return values, [key for key in cells if key not in values]


def _frame_cells(X: Any) -> tuple[list[Any], Any]:
    """A frame's keys and checked values. Those of a bag of words are sparse: its zeros are absent keys."""
    if not hasattr(X, "columns"):
        raise InputError(f"expected a pandas or polars frame, got {type(X).__name__}; wrap it in one")
    keys = list(getattr(X, "column_names", X.columns))
    is_sparse = hasattr(X, "sparse") and bool(keys)
    values: Any = (
        sparse.csr_array(X.sparse.to_coo()) if is_sparse else (as_named(X) or Named(keys, X)).select()
    )
    if values.dtype.kind not in "biuf" or (abs(values) > MAX_MAGNITUDE).sum():
        values = checked_numbers(keys, values.toarray() if is_sparse else values)
    if not is_sparse and len(keys) > _WIDE and np.count_nonzero(values) < _SPARSE * values.size:
        values = sparse.csr_array(values)
    return keys, values


def _dicts(keys: list[Any], values: Any) -> Iterator[dict[Any, float]]:
    if isinstance(values, np.ndarray):
        return (dict(zip(keys, row.tolist(), strict=True)) for row in values)
    return (
        {keys[j]: value for j, value in zip(values.indices[a:b], values.data[a:b].tolist(), strict=True)}
        for a, b in itertools.pairwise(values.indptr)
    )
