"""From river's feature dicts, whose keys come and go, to vectors of bounded width."""

import contextlib
import functools
import hashlib
import itertools
import math
import numbers
import operator
import reprlib
import struct
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from river.utils import dataframe
from scipy import sparse

from openknn.checks import MAX_MAGNITUDE, MAX_WIDTH
from openknn.errors import InputError, LimitError
from openknn.inputs.rows import Gappy
from openknn.search.space import quick_vector

MOST_SPARE = 1_024  # columns for the keys that the first dict lacked

_FEWEST_SPARE, _GROWTH = 16, 4
_SPREAD = 4  # a hashed key takes this many columns, so that no one collision makes it another key
_TRIAL = 32  # dicts that must have the same keys for the stream to count as a table
_WIDE, _SPARSE = 256, 0.05  # a frame with more columns, and a smaller share of nonzeros, is a bag of words

_packer = functools.lru_cache(maxsize=64)(struct.Struct)  # kept out of `Features`, since it cannot be pickled


class Features:
    """Gives each key a column while there is room, and hashes the keys that come later.

    The first dict's keys have columns of their own for good. The next `MOST_SPARE` keys get one each
    too, in a block that grows in a few steps, and `model.widen` is called at each. Later keys are spread
    over that block with random signs, which nearly keeps distances, and nothing is kept about them.

    An absent key counts as zero, except in a table: a stream whose first dicts all had the same keys.
    There it is a gap for the model to fill in, as None and NaN are. A key that joins a table counts from its
    first value, so that it does not put a row far from all that was learned. Zero stays where the keys
    themselves may tell classes apart: in a dict that lacks most of the table's, and for a key that a new
    class brings or lacks.

    Examples
    --------
    >>> from openknn import Recognizer
    >>> features = Features(Recognizer())
    >>> features.admit({"mass": 70, "age": 30})
    array([30., 70.])
    >>> features.admit({"height": 1.8, "mass": 65})[:4]
    array([ 0. , 65. ,  1.8,  0. ])
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._columns: dict[Hashable, int] = {}
        self._n_first = 0
        self._usual = np.zeros(0)  # by column, the first value of a key that earlier rows had none for
        self._unread: set[Hashable] = set()  # keys that the first dict had blank, and so has each since
        self._is_reading = np.zeros(0, bool)  # for each of a table's first keys: whether its absence is a gap
        self._trial: list[np.ndarray] | None = []
        self._is_table = self._is_shifted = False
        self._pick: Any = None
        self._format = ""
        self._last: tuple[Any, Any] = (
            None,
            None,
        )  # the usual loop learns the dict that it has just asked about

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": (None, None)}

    @property
    def has_begun(self) -> bool:
        return bool(len(self._usual))

    def read(self, x: Mapping[Any, Any]) -> np.ndarray | Gappy:
        """The vector for a query."""
        vector = self._complete(x)
        if vector is None:
            return self._marked(self._partial(_checked(x), x))
        self._last = dict(x), vector
        return vector

    def admit(self, x: Mapping[Any, Any], founds_class: bool = False) -> np.ndarray | Gappy:
        """The vector for a dict that the model is about to learn, perhaps as the first of its class."""
        (asked, vector), self._last = self._last, (None, None)
        if asked is None or type(x) is not dict or not _are_equal(x, asked):
            vector = self._complete(x)
        if vector is None:
            values = _checked(x)
            for key in self._unread & values.keys():
                self._usual[self._columns[key]], self._is_shifted = values[key], True
            self._unread -= values.keys()
            if not self.has_begun and len(x) < 2 * len(values):
                self._unread = x.keys() - values.keys()
            self._place(
                dict.fromkeys(self._unread, 0.0) | values, self._fits_table(values) and not founds_class
            )
            if founds_class and self._is_table:
                self._is_reading &= [key in x for key in self._first_keys()]
            vector = self._partial(values, x)
            if isinstance(marked := self._marked(vector), Gappy):
                return marked
            if len(values) != len(vector):
                self._trial = None
        if self._trial is not None:
            self._note(self._trial, vector)
        return vector

    def read_many(self, X: Any) -> np.ndarray | Gappy:
        """`read` for each row of a frame."""
        return self._many(X, lambda row, _: self.read(row), 0)

    def admit_many(self, X: Any, founders: Container[int] = ()) -> np.ndarray | Gappy:
        """`admit` for each row of a frame, or for none if one is refused. `founders` are row numbers."""
        return self._many(X, lambda row, number: self.admit(row, number in founders), _TRIAL)

    def _complete(self, x: Mapping[Any, Any]) -> np.ndarray | None:
        """The quick way, for a dict with all the known keys and a fit number under each."""
        if type(x) is not dict or len(x) != len(self._columns) or self._pick is None or self._unread:
            return None
        try:
            packed = bytearray(_packer(self._format).pack(*self._pick(x)))
            vector = quick_vector(np.frombuffer(packed), len(self._usual))
        except (KeyError, OverflowError, struct.error, InputError):
            return None
        return self._shifted(vector)

    def _partial(self, values: dict[Hashable, float], x: Mapping[Any, Any]) -> np.ndarray:
        if not len(self._usual):
            return np.ones(1)  # nothing has been learned, so any vector gets the same answer
        fits_table, columns, unplaced = self._fits_table(values), self._columns, {}
        vector = self._usual.copy() if fits_table else np.zeros(len(self._usual))
        if fits_table:
            vector[: self._n_first][self._is_reading] = np.nan
        if len(x) > len(values) and self._takes_blanks(values):
            vector[: self._n_first][[key in x for key in self._first_keys()]] = np.nan
        for key, value in values.items():
            if key in columns:
                vector[columns[key]] = 0 if key in self._unread else value
            elif value:
                unplaced[key] = value
        spare = self._shifted(vector)[self._n_first :]
        if unplaced and len(columns) == self._n_first + MOST_SPARE:
            places, factors = np.hstack([_hashed(key) for key in unplaced])
            shares = factors * np.repeat(list(unplaced.values()), _SPREAD)
            spare += np.bincount(places.astype(int), shares, MOST_SPARE)
        elif unplaced and len(spare) and not fits_table:
            # No learned dict has these keys, so one unused column can stand for them all.
            spare[-1] = math.hypot(*unplaced.values())
        return vector

    def _first_keys(self) -> Iterator[Hashable]:
        return itertools.islice(self._columns, self._n_first)

    def _marked(self, vectors: np.ndarray) -> np.ndarray | Gappy:
        has_gaps = np.isnan(vectors[..., : self._n_first]).any()
        return Gappy(list(map(str, self._first_keys())), vectors) if has_gaps else vectors

    def _fits_table(self, values: dict[Hashable, float]) -> bool:
        return self._is_table and self._has_most_keys(values)

    def _takes_blanks(self, values: dict[Hashable, float]) -> bool:
        """Whether None and NaN are gaps. In a frame of bags of words, they are absent keys."""
        return self._is_table or (self._trial is not None and self._has_most_keys(values))

    def _has_most_keys(self, values: dict[Hashable, float]) -> bool:
        return 2 * sum(key in values for key in self._first_keys()) >= self._n_first

    def _shifted(self, vectors: np.ndarray) -> np.ndarray:
        """Rows from before a key came hold zero for it, so zero must stand for its usual value."""
        if self._is_shifted:
            vectors -= self._usual
        return vectors

    def _place(self, values: dict[Hashable, float], extends_table: bool) -> None:
        """Give columns to the keys that have none, as far as there is room."""
        columns, width = self._columns, len(self._usual)
        n_first = self._n_first if width else len(values)
        if n_first > MAX_WIDTH - MOST_SPARE:
            raise LimitError(f"a dict has {n_first:,} keys; leave out those whose value is zero")
        room = n_first + MOST_SPARE - len(columns)
        fresh = sorted((key for key in values if key not in columns), key=_order)[:room] if room else []
        if width and not fresh:
            return
        n_late = len(columns) + len(fresh) - n_first
        n_spare = _FEWEST_SPARE if n_late or not n_first else 0
        while 0 < n_spare <= n_late and n_spare < MOST_SPARE:
            n_spare *= _GROWTH
        if n_first + n_spare > width:
            if width:
                self._model.widen(n_first + n_spare)
            self._n_first, self._usual = n_first, np.pad(self._usual, (0, n_first + n_spare - width))
        for key in fresh:
            column = columns[key] = len(columns)
            if extends_table and values[key] != 1:  # that may be a flag, which was off until now
                self._usual[column], self._is_shifted = values[key], True
        self._pick = operator.itemgetter(*columns) if len(columns) > 1 else None
        self._format = f"{len(columns)}d{8 * (len(self._usual) - len(columns))}x"  # then zeros

    def _note(self, trial: list[np.ndarray], vector: np.ndarray) -> None:
        trial.append(vector)
        if len(trial) == _TRIAL:
            rows, self._trial = np.array(trial), None
            if np.ptp(rows, axis=0).any():
                self._is_table, self._is_reading = True, (rows != 1).any(axis=0)

    def _many(self, X: Any, convert: Callable[..., Any], n_singly: int) -> np.ndarray | Gappy:
        keys, values = _unpacked(X)
        is_whole = isinstance(values, np.ndarray) and not np.isnan(values).any()
        vectors = []
        for number, row in enumerate(_dicts(keys, values)):
            if number == n_singly and is_whole and self._columns.keys() == set(keys) and not self._unread:
                break
            vector = convert(row, number)
            vectors.append(vector.values if isinstance(vector, Gappy) else vector)
        matrix = np.zeros((values.shape[0], max(len(self._usual), 1)))
        for number, vector in enumerate(vectors):
            matrix[number, : len(vector)] = vector
        if len(rest := matrix[len(vectors) :]):
            rest[:, : len(keys)] = values[len(vectors) :, np.argsort([self._columns[key] for key in keys])]
            self._shifted(rest)
        return self._marked(matrix)


def _are_equal(x: dict, other: dict) -> bool:
    try:
        return x == other
    except (ValueError, TypeError):  # an array or pandas' NA among the values
        return False


def _checked(x: Mapping[Any, Any]) -> dict[Hashable, float]:
    """The values that are not missing, as floats."""
    if not hasattr(x, "items"):
        raise InputError(f"expected a dict of features, got {reprlib.repr(x)}; put a transformer in front")
    values = {}
    for key, value in x.items():
        if type(value) is not float:
            if value is None:
                continue
            if isinstance(value, complex) or not isinstance(value, numbers.Number | np.bool_):
                raise InputError(
                    f"feature {reprlib.repr(key)} is {reprlib.repr(value)}, not a number; "
                    "encode it first or, if it is a category, have one in the first dict too"
                )
            value = math.inf if isinstance(value, int) and abs(value) > MAX_MAGNITUDE else float(value)  # type: ignore[arg-type]
        if -MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
            values[key] = value
        elif not math.isnan(value):
            raise LimitError(
                f"feature {reprlib.repr(key)} is beyond the limit of {MAX_MAGNITUDE:g}; rescale it"
            )
    return values


def _unpacked(X: Any) -> tuple[list[Any], np.ndarray | sparse.csr_array]:
    """A frame's keys and checked values. Those of a bag of words are sparse: its zeros are absent keys."""
    if not hasattr(X, "columns"):
        raise InputError(f"expected a pandas or polars frame, got {type(X).__name__}; wrap it in one")
    frame = dataframe.into_frame(X)
    keys, values = frame.columns, None
    with contextlib.suppress(ValueError, TypeError):
        values = sparse.csr_array(X.sparse.to_coo()) if hasattr(X, "sparse") else dataframe.to_numpy(frame)
    if values is None or (abs(values) > MAX_MAGNITUDE).sum():
        for number, row in enumerate(frame.iter_rows(named=True)):
            try:
                _checked(row)
            except InputError as error:
                raise type(error)(f"row {number}: {error}") from None
        raise InputError("this frame cannot be read as numbers; convert its columns to floats")
    if (
        len(keys) > _WIDE
        and isinstance(values, np.ndarray)
        and np.count_nonzero(values) < _SPARSE * values.size
    ):
        values = sparse.csr_array(values)
    return keys, values


def _dicts(keys: Sequence[Any], values: Any) -> Iterator[dict[Any, float]]:
    if isinstance(values, np.ndarray):
        return (dict(zip(keys, row.tolist(), strict=True)) for row in values)
    return (
        {keys[j]: value for j, value in zip(values.indices[a:b], values.data[a:b].tolist(), strict=True)}
        for a, b in itertools.pairwise(values.indptr)
    )


def _order(key: Hashable) -> tuple[bool, Any]:
    """Columns follow the keys' own order, so that a dict's order changes nothing."""
    return (False, key) if isinstance(key, int | np.integer) else (True, str(key))


@functools.lru_cache(maxsize=2**14)
def _hashed(key: Hashable) -> np.ndarray:
    """A key's column in each part of the spare block, above its factors. The same in every process."""
    digest = hashlib.blake2b(str(key).encode(errors="replace"), digest_size=2 * _SPREAD).digest()
    draws, part = np.frombuffer(digest, "<i2"), MOST_SPARE // _SPREAD
    return np.array([draws % part + part * np.arange(_SPREAD), np.copysign(_SPREAD**-0.5, draws)])
