"""The sockets that requests come from."""

import time
from typing import Any, NamedTuple

import zmq

from openknn.service.access import ALL_RIGHTS, NO_RIGHTS, Access
from openknn.service.calls import Call
from openknn.service.protocol import MAX_UNPACKED_BYTES
from openknn.service.sockets import MORE_NOW, NOW

MAX_UNREAD_BYTES = 2**30  # of large replies, for each peer
_TAKE_LENGTH = 256  # messages taken from one socket before the others get a turn
_LONE_TAKES = 8


class _Unread(NamedTuple):
    """A large reply that ZeroMQ still holds. Its own limit counts messages, whatever their size."""

    peer: bytes
    size: int
    tracker: zmq.MessageTracker


class Inlet:
    """A socket that requests come from."""

    def __init__(self, socket: zmq.Socket, access: Access | None) -> None:
        self.socket, self._access = socket, access
        self._routed, self._titled = socket.type == zmq.ROUTER, socket.type == zmq.SUB
        self._unread: list[_Unread] = []
        self._n_lone = 0  # how many times in a row there was just one message

    def take(self) -> list[Call]:
        """The messages that are waiting, decoded, up to a turn's worth."""
        calls: list[Call] = []
        receive, access, room = self.socket.recv, self._access, MAX_UNPACKED_BYTES
        now = time.perf_counter()
        # Finding that no second message waits costs a lone client a tenth of its time, so look less often.
        most = 1 if self._n_lone % _LONE_TAKES else _TAKE_LENGTH
        while len(calls) < most and room > 0:
            try:
                frame: Any = receive(NOW, False)
            except zmq.Again:
                break
            frames = [frame.bytes]
            while frame.more:
                frame = receive(NOW, False)
                frames.append(frame.bytes)
            size = len(frames[-1])
            room -= size
            call = Call(frames[-1], ALL_RIGHTS, None, size, now)
            if access:
                call.rights = access.rights.get(frame.get("User-Id"), NO_RIGHTS)
            if len(frames) == 2 and self._routed:
                call.route = frames[:1]
            elif len(frames) > 1:
                self._unwrap(call, frames)
            call.admit()
            calls.append(call)
        self._n_lone = self._n_lone + 1 if len(calls) == 1 and self._routed else 0
        return calls

    def _unwrap(self, call: Call, frames: list[bytes]) -> None:
        """Before the request may come a route, ended by an empty frame if a REQ sent it, or a topic."""
        start = int(self._titled)
        if self._routed:
            start = frames.index(b"") + 1 if b"" in frames[:-1] else 1
            call.route = frames[:start]
        if len(frames) != start + 1:
            call.message = None

    def reply(self, call: Call) -> bool:
        """False if the peer has gone, or has not been reading its replies."""
        frames = [*call.route, call.codec.encode(call.reply), *call.attachment]
        size = sum(map(len, frames))
        if size >= zmq.COPY_THRESHOLD:
            self._unread = [large for large in self._unread if not large.tracker.done]
            if sum(large.size for large in self._unread if large.peer == frames[0]) > MAX_UNREAD_BYTES:
                return False
            frames = [zmq.Frame(frame, track=True, copy=False) for frame in frames]
            self._unread.append(_Unread(call.route[0], size, zmq.MessageTracker(*frames)))
        try:
            for frame in frames[:-1]:
                self.socket.send(frame, MORE_NOW)
            self.socket.send(frames[-1], NOW)
        except zmq.ZMQError:
            return False
        return True
