"""Which of the open models to close, so that memory follows the models that are in use."""

import time
from collections import OrderedDict
from collections.abc import Container
from typing import NamedTuple

from openknn.service.hosted import Hosted
from openknn.service.operations import DEFAULT_MODEL
from openknn.service.stored import Stored

IDLE_SECONDS = 30.0
_LEAST_BYTES = 2**20  # what a model counts for, however small, which also bounds the number that are open
# In multiples of the time that a model took to open: how long it must have been idle to be closed for room,
# and to be closed in any case. So opening again takes a small share of the time, whatever the budget.
_WAIT_FOR_ROOM, _WAIT_IN_ANY_CASE = 10, 1_000


class _Use(NamedTuple):
    size: int
    at: float
    opening_seconds: float


class Budget:
    """The open, stored models by their last use. The default model stays open, and does not count."""

    def __init__(self, limit: float) -> None:
        self.limit, self.used = limit, 0
        self._uses: OrderedDict[str, _Use] = OrderedDict()

    def note(self, name: str, hosted: Hosted | None) -> None:
        """This model has just been used, or is no longer open."""
        if before := self._uses.pop(name, None):
            self.used -= before.size
        if isinstance(hosted, Stored) and name != DEFAULT_MODEL:
            size = max(hosted.memory_bytes, _LEAST_BYTES)
            self._uses[name] = _Use(size, time.monotonic(), hosted.opening_seconds)
            self.used += size

    def surplus(self, busy: Container[str]) -> list[str]:
        """The models to close for room, which then count as closed. The latest to be used is spared."""
        now, excess, names = time.monotonic(), self.used - self.limit, []
        for name, use in self._uses.items():
            if excess <= 0 or name == next(reversed(self._uses)):
                break
            if name not in busy and now > use.at + _WAIT_FOR_ROOM * use.opening_seconds:
                names.append(name)
                excess -= use.size
        for name in names:
            self.note(name, None)
        return names

    def is_idle(self, name: str) -> bool:
        """Whether this model should be closed although there is room."""
        if not (use := self._uses.get(name)):
            return False
        return time.monotonic() > use.at + max(IDLE_SECONDS, _WAIT_IN_ANY_CASE * use.opening_seconds)
