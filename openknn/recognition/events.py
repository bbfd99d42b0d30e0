"""What a Recognizer tells its subscribers."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Literal

import msgspec

from openknn.labels import Label


class Event(msgspec.Struct, frozen=True, tag_field="event"):
    """Something that happened to a model."""


class ClassAdded(Event, frozen=True, tag="class_added"):
    """A label has its first point. `group` is the group that became the class, if one did."""

    label: Label
    group: int | None = None


class GroupFound(Event, frozen=True, tag="group_found"):
    """Novel points have recurred often enough to form a group."""

    group: int
    size: int


class Drift(Event, frozen=True, tag="drift"):
    """The share of examples that are misnamed, or of observations that are rejected, has risen to `rate`."""

    signal: Literal["errors", "rejections"]
    rate: float
    expected: float


class Subscribers:
    """Keeps events `waiting` until the call that caused them has left the model whole."""

    def __init__(self) -> None:
        self.waiting: deque[Event] = deque()
        self._callbacks: dict[object, Callable[[Event], object]] = {}

    def add(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Return the function that takes the callback off again."""
        ticket = object()
        self._callbacks[ticket] = callback

        def unsubscribe() -> None:
            self._callbacks.pop(ticket, None)

        return unsubscribe

    def post(self, event: Event) -> None:
        if self._callbacks:
            self.waiting.append(event)

    def deliver(self) -> None:
        while self.waiting:
            event = self.waiting.popleft()
            for callback in list(self._callbacks.values()):
                try:
                    callback(event)
                except Exception:  # the call has taken effect, so its caller must still get the result
                    logging.getLogger("openknn").exception("a subscriber failed on %r", event)
