"""The sockets that carry a stream's replies and the events. They never block."""

import logging
from collections import Counter, deque
from typing import Any

import zmq

from openknn.service.access import NO_RIGHTS, topic
from openknn.service.sockets import MORE_NOW, NOW, Sockets

MAX_BACKLOG = 10_000  # messages held for a PUSH socket that no peer can take from
_SUBSCRIBE, _UNSUBSCRIBE = b"\x01", b"\x00"

log = logging.getLogger(__name__)


class Outlet:
    """A PUSH or PUB socket. What PUSH cannot send yet waits in `backlog`."""

    def __init__(
        self, sockets: Sockets, pattern: str, address: str, name: str, dropped: Counter[str]
    ) -> None:
        self._sockets, self._name, self._dropped = sockets, name, dropped
        self.socket = sockets.open(pattern, address)
        self.backlog: deque[bytes] = deque()

    @property
    def awaited(self) -> int:
        """What to poll the socket for. Call `attend` when it comes."""
        return zmq.POLLOUT if self.backlog else 0

    def attend(self) -> None:
        self.send([], [])

    def send(self, messages: list[bytes], models: list[str]) -> None:
        """Send these messages, each of which is about a model."""
        backlog, send = self.backlog, self.socket.send
        backlog.extend(messages)
        try:
            while backlog:
                send(backlog[0], NOW)
                backlog.popleft()
        except zmq.Again:
            self.shed(MAX_BACKLOG)

    def shed(self, keep: int) -> None:
        """Drop the oldest of the backlog, and count them."""
        while len(self.backlog) > keep:
            self.backlog.popleft()
            self._dropped[self._name] += 1

    def cut_off_peers(self) -> None:
        """They connect again by themselves, and are then checked afresh."""
        self.socket = self._sockets.reopen(self.socket)


class ScopedOutlet(Outlet):
    """A publisher that gives each subscriber only the models that its key may read, with a topic in front."""

    @property
    def awaited(self) -> int:
        return zmq.POLLIN

    def attend(self) -> None:
        """Grant the part of each new subscription that lies within its key's rights."""
        access: Any = self._sockets.access
        while self.socket.poll(0):
            frame: Any = self.socket.recv(copy=False)
            verb, wanted = frame.bytes[:1], frame.bytes[1:]
            if verb == _SUBSCRIBE:
                for prefix in map(str.encode, access.rights.get(frame.get("User-Id"), NO_RIGHTS).reads):
                    if prefix.startswith(wanted) or wanted.startswith(prefix):
                        self.socket.subscribe(max(prefix, wanted, key=len))
            elif verb != _UNSUBSCRIBE:  # after this, ZeroMQ would apply a subscription to the wrong peer
                log.warning("the key %r sent data to the %s socket", frame.get("User-Id"), self._name)
                self.cut_off_peers()

    def send(self, messages: list[bytes], models: list[str]) -> None:
        for message, model in zip(messages, models, strict=True):
            self.socket.send(topic(model).encode(), MORE_NOW)
            self.socket.send(message, NOW)


def open_outlet(sockets: Sockets, pattern: str, address: str, name: str, dropped: Counter[str]) -> Outlet:
    if pattern == "pub" and sockets.access and sockets.access.file:
        return ScopedOutlet(sockets, "xpub", address, name, dropped)
    return Outlet(sockets, pattern, address, name, dropped)
