"""What a Recognizer tells its subscribers."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from openknn.labels import Label
from openknn.records import Session
from openknn.transactions import NO_UNDO, UndoLog

MAX_EVENT_RECORDS = 100


class Event(msgspec.Struct, frozen=True, tag_field="event", kw_only=True):
    """Something that happened to a model.

    `refs`, `metas` and `sessions` are those of the first points that caused it, or empty if these have none.
    """

    refs: list[str | None] = []
    metas: list[Any] = []
    sessions: list[Session | None] = []

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in msgspec.structs.asdict(self).items() if value != [])
        return f"{type(self).__name__}({', '.join(fields)})"

    def __hash__(self) -> int:
        return hash(tuple(value for value in msgspec.structs.astuple(self) if not isinstance(value, list)))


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


class EpisodeEvent(Event, frozen=True):
    """News of a run of strange observations from one source.

    Attributes
    ----------
    episode : int
    session : str, int or None
        The source.
    first, last : int
        The ids of its first and its latest strange observation.
    at : int or None
        The id of the observation that brought the news. None if the episode was named or dismissed.
    size : int
        How many of its observations were rejected.
    features : list of str or int
        The names of those that make it strange, most of all first.
    """

    episode: int
    session: Session | None
    first: int
    last: int
    at: int | None
    size: int
    features: list[str | int]


class EpisodeStarted(EpisodeEvent, frozen=True, tag="episode_started"):
    """A source's observations have been strange for longer than chance would have it."""


class EpisodeEnded(EpisodeEvent, frozen=True, tag="episode_ended"):
    """The source is back to normal, or its episode was named or dismissed."""


class Subscribers:
    """Keeps events `waiting` until the call that caused them has left the model whole."""

    def __init__(self, undo: UndoLog = NO_UNDO) -> None:
        self._undo = undo
        self.waiting: deque[Event] = deque()
        self._callbacks: dict[object, Callable[[Event], object]] = {}

    @property
    def has_subscribers(self) -> bool:
        return bool(self._callbacks)

    def add(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Return the function that takes the callback off again."""
        ticket = object()
        self._callbacks[ticket] = callback

        def unsubscribe() -> None:
            self._callbacks.pop(ticket, None)

        return unsubscribe

    def take_over(self, other: "Subscribers") -> None:
        self._callbacks = other._callbacks

    def post(self, event: Event) -> None:
        if self._callbacks:
            self._undo.append((self._keep_first, len(self.waiting)))
            self.waiting.append(event)

    def deliver(self) -> None:
        while self.waiting:
            event = self.waiting.popleft()
            for callback in list(self._callbacks.values()):
                try:
                    callback(event)
                except Exception:  # the call has taken effect, so its caller must still get the result
                    logging.getLogger("openknn").exception("a subscriber failed on %r", event)

    def _keep_first(self, count: int) -> None:
        while len(self.waiting) > count:
            self.waiting.pop()
