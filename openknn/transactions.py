"""Calls that are applied entirely or not at all, whatever breaks them off.

Before a part changes anything, it logs the step that takes the change back: the undo logging of databases
(Gray and Reuter 1993). A call that ends well empties the log, and any other plays it backwards.
"""

import functools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, MutableMapping, Sized
from typing import Any, Concatenate, ParamSpec, TypeVar

from openknn.errors import OpenKNNError

_Owner = TypeVar("_Owner", bound="Transactional")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_owners: "weakref.WeakSet[Transactional]" = weakref.WeakSet()


class Checkpoint(tuple):
    """A first step that restores everything by itself, so that a long call need not log all its changes."""


class UndoLog(deque):
    """Steps, each a function and its arguments.

    A step may find its change made in full, in part or not at all, and may itself be broken off and run
    again. It must put things right in each case.

    Examples
    --------
    >>> undo, sizes = UndoLog(), {"ada": 1}
    >>> undo.keep_item(sizes, "bo")
    >>> sizes["bo"] = 2
    >>> undo.roll_back()
    >>> sizes
    {'ada': 1}
    """

    def keep(self, owner: object, *names: str) -> None:
        """Call this before assigning to these attributes."""
        for name in names:
            self.append((setattr, owner, name, getattr(owner, name)))

    def keep_item(self, mapping: MutableMapping, key: Any) -> None:
        self.append((mapping.__setitem__, key, mapping[key]) if key in mapping else (mapping.pop, key, None))

    def keep_rows(self, array: Any, rows: Any) -> None:
        self.append((array.__setitem__, rows, array[rows].copy()))

    def trim(self) -> None:
        """Drop the steps that a `Checkpoint` makes needless. Call it where the model is whole."""
        if self and isinstance(self[0], Checkpoint):
            while len(self) > 1:
                self.pop()

    def roll_back(self) -> None:
        while self:
            function, *arguments = self[-1]
            function(*arguments)
            self.pop()


NO_UNDO = UndoLog(maxlen=0)  # for scratch copies, which a failed call simply drops


class Transactional:
    """A model that threads may share, whose methods are marked `reading`, `peeking` or `changing`."""

    _waiting: Sized = ()  # what `_deliver` hands on once a change is final

    def __init__(self, undo: UndoLog) -> None:
        self._undo = undo
        self._is_broken_off = False  # stays set until the rollback is through, so the next call can finish it
        self._make_locks()
        _owners.add(self)

    def _make_locks(self) -> None:
        self._lock = threading.RLock()
        self._write_lock: Any = self._lock

    def _mend(self) -> None:
        """After a rollback, make again whatever is derived from the things that it restored."""

    def _deliver(self) -> None:
        """Hand on what is `_waiting`."""

    def _recover(self) -> None:
        self._undo.roll_back()
        self._mend()
        self._is_broken_off = False

    def _prepare(self) -> None:
        """Make sure of a whole model, where the last call was broken off or is still under way."""
        if not self._is_broken_off:
            raise OpenKNNError(
                "this call interrupts another that is changing the model, as from a signal handler;"
                " set a flag there, and make the call once the other has returned"
            )
        self._recover()


def reading(
    method: Callable[Concatenate[_Owner, _Arguments], _Result],
) -> Callable[Concatenate[_Owner, _Arguments], _Result]:
    """Run a method that changes nothing under its model's lock."""

    @functools.wraps(method)
    def call(self: _Owner, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with self._lock:
            if self._is_broken_off or self._undo:
                self._prepare()
            return method(self, *args, **kwargs)

    return call


def peeking(method: Callable[[_Owner], _Result]) -> Callable[[_Owner], _Result]:
    """`reading`, for a size or the like, which is safe to read in the middle of a change too."""

    @functools.wraps(method)
    def call(self: _Owner) -> _Result:
        with self._lock:
            if self._is_broken_off:
                self._recover()
            return method(self)

    return call


def changing(
    method: Callable[Concatenate[_Owner, _Arguments], _Result],
) -> Callable[Concatenate[_Owner, _Arguments], _Result]:
    """Run a method as one transaction. It is no context manager, as Ctrl-C can land in one's `__exit__`."""

    @functools.wraps(method)
    def call(self: _Owner, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with self._write_lock:
            if self._is_broken_off or self._undo:
                self._prepare()
            try:
                result = method(self, *args, **kwargs)
                self._undo.clear()
            except BaseException:
                self._is_broken_off = True
                self._recover()
                raise
            if self._waiting:
                self._deliver()
        return result

    return call


def _take_over_from_lost_threads() -> None:
    """A forked child has only the thread that forked, so it takes back what the others had begun."""
    for owner in list(_owners):
        if owner._lock.acquire(blocking=False):
            owner._lock.release()
        else:
            owner._make_locks()
            owner._is_broken_off = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_take_over_from_lost_threads)
