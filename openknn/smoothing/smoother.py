"""What every density and regression model does alike: hold points, refit on a count, and save."""

import copy
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from openknn import archive
from openknn.errors import InputError, NotFoundError
from openknn.inputs.intake import Intake
from openknn.migration.smoother import upgraded
from openknn.settings import is_id
from openknn.smoothing.cloud import Cloud
from openknn.smoothing.frames import given_frame
from openknn.transactions import Transactional, UndoLog, changing, peeking, reading

_SETTLED = 2_000  # in a small sliding window, refits thin out to one for about this many changes


class _Counts(msgspec.Struct):
    next_id: int = 0
    changes: int = 0
    due: int = 0  # the number of changes at which to refit
    size_fitted: int = 0


class Smoother(Transactional, ABC):
    """Points that come and go, and a `_fit` to them. Threads may share one."""

    _KIND: ClassVar[str]  # in saved files
    _VALUE: ClassVar[Any]  # the dtype of what is stored beside each vector
    _FIT: ClassVar[Any]  # the struct that `_choose` fills in
    _reads_at_once = False

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._cloud: Any = None  # a Cloud, once the width is known
        self._fit: Any = None
        self._counts = _Counts()
        self._intake = Intake()
        super().__init__(UndoLog())

    @peeking
    def __len__(self) -> int:
        return 0 if self._cloud is None else len(self._cloud)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items() if value is not None)
        return f"<{type(self).__name__} of {len(self):,} points{options}>"

    def __reduce__(self) -> tuple:
        return self.from_state, (self.state(),)

    @property
    @peeking
    def width(self) -> int | None:
        """How many values a vector has. None until one is stored."""
        return self._width

    @property
    @reading
    def columns(self) -> list[str] | None:
        """The first stored point's column names. Later frames and dicts are matched to them."""
        return list(self._intake.columns) if self.width and self._intake.columns else None

    def remove(self, id: int) -> None:
        """Remove a point. An unknown id raises `NotFoundError`."""
        self.remove_many([id])

    @changing
    def remove_many(self, ids: Any) -> None:
        """Remove all of these points, or none if one of them is unknown."""
        ids = ids.tolist() if isinstance(ids, np.ndarray) else ids
        if not isinstance(ids, Iterable):
            raise InputError(f"ids must be a sequence, not {reprlib.repr(ids)}; for one id, use remove")
        slots = {id: self._slot_of(id) for id in ids}
        if slots:
            cloud, rows = self._cloud, list(slots.values())
            self._undo.append((cloud.put_back, cloud.ids[rows], cloud.vectors[rows], cloud.values[rows]))
            self._leaving(cloud.values[rows])
            for id in slots:
                self._cloud.remove(int(id))
            self._changed(len(slots))

    @changing
    def tune(self) -> None:
        """Choose again what the options leave to the data. That also happens as the points change."""
        self._tune()

    def save(self, path: archive.FilePath) -> None:
        """Write the model to one file, atomically."""
        archive.write(path, self._KIND, self.state())

    @classmethod
    def load(cls, path: archive.FilePath) -> Self:
        return cls.from_state(archive.read(path, cls._KIND))

    @reading
    def state(self) -> archive.State:
        return {
            "format": archive.FORMAT,
            "intake": self._intake.state(self.width),
            "options": dict(self._options),
            "cloud": None if self._cloud is None else self._cloud.state(),
            "fit": msgspec.to_builtins(self._fit),
            "counts": msgspec.to_builtins(self._counts),
        }

    @classmethod
    @archive.restoring()
    def from_state(cls, state: archive.State) -> Self:
        state = state if "format" in state else upgraded(state)
        model = cls(**state["options"])
        model._counts = msgspec.convert(state["counts"], _Counts)
        if state["cloud"] is not None:
            model._cloud = Cloud.from_state(state["cloud"], cls._VALUE)
            model._fit = msgspec.convert(state["fit"], cls._FIT)
            if state["cloud"]["ids"].max(initial=-1) >= model._counts.next_id:
                raise ValueError("its ids are beyond its count")
        model._intake = Intake.from_state(state["intake"], model.width)
        return model

    @property
    def _width(self) -> int | None:
        return None if self._cloud is None else self._cloud.frame.width

    @property
    def _patience(self) -> float:
        """The share of the points that may change before a refit."""
        return 0.5

    @abstractmethod
    def _choose(self, cloud: Cloud) -> tuple[Cloud, Any]:
        """The points, of which there is at least one, in the frame that suits them, and the fit to them."""

    def _leaving(self, values: np.ndarray) -> None:
        """Points with these values are about to be removed."""

    def _one(self, x: Any, learning: bool = False) -> np.ndarray:
        return self._intake.vector(x, self._width, learning)[None]

    def _many(self, X: Any, learning: bool = False) -> np.ndarray:
        return self._intake.matrix(X, self._width, learning)

    def _learn(self, vectors: np.ndarray, values: np.ndarray) -> np.ndarray:
        ids = np.arange(self._counts.next_id, self._counts.next_id + len(vectors))
        self._keep()
        if self._cloud:
            self._undo.append((self._cloud.discard, ids))
            self._cloud.add_many(ids, vectors, values)
        elif len(vectors):
            self._cloud = Cloud(given_frame(vectors, self._options["bandwidth"]), ids, vectors, values)
        self._counts.next_id += len(ids)
        self._changed(len(ids))
        return ids

    def _changed(self, count: int) -> None:
        self._keep()
        counts = self._counts
        counts.changes += count
        drift = abs(len(self) - counts.size_fitted)
        if count and (counts.changes >= counts.due or drift >= self._patience * counts.size_fitted):
            self._tune()

    def _tune(self) -> None:
        self._keep()
        counts, size = self._counts, len(self)
        if size:
            self._cloud, self._fit = self._choose(self._cloud)
        counts.due = counts.changes + int(self._patience * max(size, min(counts.changes - size, _SETTLED)))
        counts.size_fitted = size

    def _keep(self) -> None:
        """Call this before replacing the cloud or the fit, or changing the counts."""
        self._undo.keep(self, "_cloud", "_fit", "_counts")
        self._counts = copy.copy(self._counts)

    def _slot_of(self, id: Any) -> int:
        slot = self._cloud.index.slot_of(int(id)) if is_id(id) and len(self) else -1
        if slot < 0:
            raise NotFoundError(f"no point has id {id!r}")
        return slot
