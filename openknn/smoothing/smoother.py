"""What every density and regression model does alike: hold points, refit on a count, and save."""

import numbers
import reprlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from openknn import archive
from openknn.checks import as_matrix, as_vector
from openknn.errors import InputError, NotFoundError
from openknn.smoothing.cloud import Cloud
from openknn.smoothing.frames import given_frame

_SETTLED = 2_000  # in a small sliding window, refits thin out to one for about this many changes


class _Counts(msgspec.Struct):
    next_id: int = 0
    changes: int = 0
    due: int = 0  # the number of changes at which to refit
    size_fitted: int = 0


class Smoother(ABC):
    """Points that come and go, and a `_fit` to them. Threads may share one."""

    _KIND: ClassVar[str]  # in saved files
    _VALUE: ClassVar[Any]  # the dtype of what is stored beside each vector
    _FIT: ClassVar[Any]  # the struct that `_choose` fills in

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._cloud: Any = None  # a Cloud, once the width is known
        self._fit: Any = None
        self._counts = _Counts()
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return 0 if self._cloud is None else len(self._cloud)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items() if value is not None)
        return f"<{type(self).__name__} of {len(self):,} points{options}>"

    def __reduce__(self) -> tuple:
        return self.from_state, (self.state(),)

    @property
    def width(self) -> int | None:
        """How many values a vector has. None until one is stored."""
        return None if self._cloud is None else self._cloud.frame.width

    def remove(self, id: int) -> None:
        """Remove a point. An unknown id raises `NotFoundError`."""
        self.remove_many([id])

    def remove_many(self, ids: Any) -> None:
        """Remove all of these points, or none if one of them is unknown."""
        ids = ids.tolist() if isinstance(ids, np.ndarray) else ids
        if not isinstance(ids, Iterable):
            raise InputError(f"ids must be a sequence, not {reprlib.repr(ids)}; for one id, use remove")
        with self._lock:
            slots = {id: self._slot_of(id) for id in ids}
            if slots:
                self._leaving(self._cloud.values[list(slots.values())])
                for id in slots:
                    self._cloud.remove(int(id))
                self._changed(len(slots))

    def tune(self) -> None:
        """Choose again what the options leave to the data. That also happens as the points change."""
        with self._lock:
            counts, size = self._counts, len(self)
            if size:
                self._cloud, self._fit = self._choose(self._cloud)
            counts.due = counts.changes + int(
                self._patience * max(size, min(counts.changes - size, _SETTLED))
            )
            counts.size_fitted = size

    def save(self, path: archive.FilePath) -> None:
        """Write the model to one file, atomically."""
        archive.write(path, self._KIND, self.state())

    @classmethod
    def load(cls, path: archive.FilePath) -> Self:
        return cls.from_state(archive.read(path, cls._KIND))

    def state(self) -> archive.State:
        with self._lock:
            return {
                "options": dict(self._options),
                "cloud": None if self._cloud is None else self._cloud.state(),
                "fit": msgspec.to_builtins(self._fit),
                "counts": msgspec.to_builtins(self._counts),
            }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> Self:
        model = cls(**state["options"])
        model._counts = msgspec.convert(state["counts"], _Counts)
        if state["cloud"] is not None:
            model._cloud = Cloud.from_state(state["cloud"], cls._VALUE)
            model._fit = msgspec.convert(state["fit"], cls._FIT)
            if state["cloud"]["ids"].max(initial=-1) >= model._counts.next_id:
                raise ValueError("its ids are beyond its count")
        return model

    @property
    def _patience(self) -> float:
        """The share of the points that may change before a refit."""
        return 0.5

    @abstractmethod
    def _choose(self, cloud: Cloud) -> tuple[Cloud, Any]:
        """The points, of which there is at least one, in the frame that suits them, and the fit to them."""

    def _leaving(self, values: np.ndarray) -> None:  # noqa: B027
        """Points with these values are about to be removed."""

    def _one(self, x: Any) -> np.ndarray:
        return as_vector(x, self.width)[None]

    def _many(self, X: Any) -> np.ndarray:
        return as_matrix(X, self.width)

    def _learn(self, vectors: np.ndarray, values: np.ndarray) -> np.ndarray:
        ids = self._add(vectors, values)
        self._changed(len(ids))
        return ids

    def _add(self, vectors: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Store checked rows, or raise and store none. Call `_changed` next."""
        ids = np.arange(self._counts.next_id, self._counts.next_id + len(vectors))
        if len(self):
            self._cloud.add_many(ids, vectors, values)
        elif len(vectors):
            self._cloud = Cloud(given_frame(vectors, self._options["bandwidth"]), ids, vectors, values)
        self._counts.next_id += len(ids)
        return ids

    def _changed(self, count: int) -> None:
        counts = self._counts
        counts.changes += count
        drift = abs(len(self) - counts.size_fitted)
        if count and (counts.changes >= counts.due or drift >= self._patience * counts.size_fitted):
            self.tune()

    def _slot_of(self, id: Any) -> int:
        is_id = isinstance(id, numbers.Integral) and not isinstance(id, bool) and 0 <= int(id) < 2**63
        slot = self._cloud.index.slot_of(int(id)) if is_id and len(self) else -1
        if slot < 0:
            raise NotFoundError(f"no point has id {id!r}")
        return slot
