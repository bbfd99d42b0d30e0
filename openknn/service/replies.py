"""Replies in the order of their requests, although models finish in any order."""

from collections import deque
from typing import Any

from openknn.service.calls import Call


class Unanswered:
    """The calls whose replies have not been sent, by connection. The stream counts as one connection.

    Attributes
    ----------
    requests, stream : Load
        How much has been taken from each socket, and is still held.
    """

    def __init__(self) -> None:
        self._queues: dict[Any, deque[Call]] = {}
        self.requests, self.stream = Load(), Load()

    def add(self, calls: list[Call]) -> None:
        for call in calls:
            load = self.stream if call.route is None else self.requests
            load.count += 1
            load.size += call.size
            if call.is_ordered:
                peer = call.route and call.route[0]
                if peer not in self._queues:
                    self._queues[peer] = deque()
                self._queues[peer].append(call)

    def release(self, answered: list[Call]) -> list[Call]:
        """The calls whose replies can be sent, now that these have theirs."""
        ready = []
        for call in answered:
            call.is_answered = True
            if not call.is_ordered:
                ready.append(call)
                continue
            peer = call.route and call.route[0]
            queue = self._queues[peer]
            while queue and queue[0].is_answered:
                ready.append(queue.popleft())
            if not queue:
                del self._queues[peer]
        for call in ready:
            load = self.stream if call.route is None else self.requests
            load.count -= 1
            load.size -= call.size
        return ready


class Load:
    """A number of messages, and their bytes."""

    __slots__ = ("count", "size")

    def __init__(self) -> None:
        self.count = self.size = 0

    def is_below(self, count: int, size: int) -> bool:
        return self.count < count and self.size < size
