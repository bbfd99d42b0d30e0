"""Calls that are applied entirely or not at all, whatever breaks them off.

Before a part changes anything, it logs the step that takes the change back: the undo logging of databases
(Gray and Reuter 1993). A call that ends well empties the log, and any other plays it backwards.

Readers do not take turns. Each thread has a lock of its own, its seat, which it holds while it reads. A
writer closes the model to new readers, and then waits at each seat. Locks are taken by a plain `with`, so
that Ctrl-C can leave none held.
"""

import functools
import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, MutableMapping, Sized
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from openknn.errors import OpenKNNError

_Owner = TypeVar("_Owner", bound="Transactional")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# `memo(function, *arguments)` makes that call, unless it has been made since the model last changed.
Memo: TypeAlias = Callable[..., Any]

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


class _Visitor(threading.local):
    """Each thread's `seat`. It leaves the `seats` when the thread ends, so that no writer need wait at it."""

    def __init__(self, seats: set[weakref.ref], new_seat: Callable[[], Any]) -> None:
        self._seats = seats
        self.take(new_seat())

    def take(self, seat: Any) -> None:
        self._seats.add(weakref.ref(seat, self._seats.discard))
        self.seat = seat


class Transactional:
    """A model that threads may share, whose methods are marked `reading`, `peeking` or `changing`."""

    _waiting: Sized = ()  # what `_deliver` hands on once a change is final
    _reads_at_once = True  # if not, all threads share one seat

    def __init__(self, undo: UndoLog) -> None:
        self._undo = undo
        self._memo = functools.lru_cache(operator.call)  # a `Memo` for readers, which threads may share
        self._is_broken_off = False  # stays set until the rollback is through, so the next call can finish it
        self._make_locks()
        _owners.add(self)

    def _make_locks(self) -> None:
        lock: Any = threading.RLock()
        self._lock = self._write_lock = lock
        self._seats: set[weakref.ref] = set()
        self._visitor = _Visitor(self._seats, threading.RLock if self._reads_at_once else lambda: lock)
        self._is_open = False  # to readers; the first one sees to it that the model is whole

    def _mend(self) -> None:
        """After a rollback, make again whatever is derived from the things that it restored."""

    def _deliver(self) -> None:
        """Hand on what is `_waiting`."""

    def _recover(self) -> None:
        self._undo.roll_back()
        self._mend()
        self._memo.cache_clear()
        self._is_broken_off = False

    def _prepare(self) -> None:
        """Make sure of a whole model, where the last call was broken off or is still under way."""
        if not self._is_broken_off:
            raise OpenKNNError(
                "this call interrupts another that is changing the model, as from a signal handler;"
                " set a flag there, and make the call once the other has returned"
            )
        self._recover()

    def _wait_to_read(self, is_peeking: bool) -> bool:
        """Return True once the model is open; or False, if this thread is inside a call already."""
        if self._lock._is_owned():
            if self._is_broken_off or (self._undo and not is_peeking):
                self._prepare()
            return False
        if self._visitor.seat._is_owned():  # the writer that has closed it is waiting for this thread
            return False
        with self._lock:
            if self._is_broken_off or self._undo:
                self._prepare()
            self._is_open = True
        return True

    def _out_of_seat(self, write: Callable[[], _Result]) -> _Result:
        """Make a change inside a reading call. Two threads that kept their seats would deadlock."""
        seat = self._visitor.seat
        held = seat._release_save()
        try:
            with self._lock:
                try:
                    return write()
                finally:
                    seat._acquire_restore(held)  # before another writer can begin
        finally:
            if not seat._is_owned():
                seat._acquire_restore(held)


def reading(
    method: Callable[Concatenate[_Owner, _Arguments], _Result], is_peeking: bool = False
) -> Callable[Concatenate[_Owner, _Arguments], _Result]:
    """Run a method that changes nothing, not even working memory: beside other such, but beside no change."""

    @functools.wraps(method)
    def call(self: _Owner, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        while True:
            with self._visitor.seat:
                if self._is_open:
                    return method(self, *args, **kwargs)
            if not self._wait_to_read(is_peeking):
                return method(self, *args, **kwargs)

    return call


def peeking(method: Callable[[_Owner], _Result]) -> Callable[[_Owner], _Result]:
    """`reading`, for a size or the like, which is safe to read in the middle of a change too."""
    return reading(method, is_peeking=True)


def changing(
    method: Callable[Concatenate[_Owner, _Arguments], _Result],
) -> Callable[Concatenate[_Owner, _Arguments], _Result]:
    """Run a method as one transaction. It is no context manager, as Ctrl-C can land in one's `__exit__`."""

    @functools.wraps(method)
    def call(self: _Owner, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        seats, own = self._seats, self._visitor.seat
        if own._is_owned() and not self._lock._is_owned():
            return self._out_of_seat(functools.partial(call, self, *args, **kwargs))
        with self._write_lock:
            was_open, self._is_open = self._is_open, False
            for seat in [*seats] if len(seats) > 1 else ():
                with seat() or own:  # its thread may have ended just now
                    pass
            if self._is_broken_off or self._undo:
                self._prepare()
            try:
                result = method(self, *args, **kwargs)
                self._memo.cache_clear()
                self._undo.clear()
            except BaseException:
                self._is_broken_off = True
                self._recover()
                raise
            if self._waiting:
                self._deliver()
            self._is_open = was_open and not self._is_broken_off  # a callback's own change may have failed
        return result

    return call


def _take_over_from_lost_threads() -> None:
    """A forked child has only the thread that forked, so it takes back what the others had begun."""
    for owner in list(_owners):
        seat = owner._visitor.seat
        if owner._lock.acquire(blocking=False):
            owner._lock.release()
            owner._seats.clear()
            owner._visitor.take(seat)
        else:
            owner._make_locks()
            owner._is_broken_off = True
            if seat._is_owned():
                owner._visitor.take(seat)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_take_over_from_lost_threads)
