"""The server's sockets. All are opened here, so the rule of who may connect holds for each."""

import os
import socket as stdlib_socket
import threading
from collections import Counter, deque
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import zmq
from zmq.auth.thread import ThreadAuthenticator

from openknn.errors import InputError, ServiceError
from openknn.service import addresses
from openknn.service.dispatch import Call
from openknn.service.keys import Access
from openknn.service.protocol import MAX_MESSAGE_BYTES, MAX_UNPACKED_BYTES

CONNECT = "connect:"  # in front of a stream's address: connect to it, in place of binding it
QUEUE_LENGTH = 1_000  # ZeroMQ's queue for each peer, in each direction
MAX_BACKLOG = 10_000  # messages held for a PUSH socket that no peer can take from
MAX_UNREAD_BYTES = 2**30  # of large replies, for each peer
TURN_LENGTH = 256  # messages taken from one socket before the others get a turn

_DOMAIN = "openknn"
_NOW = int(zmq.DONTWAIT)  # pyzmq's enums are slow on a path taken for each message
_MORE_NOW = int(zmq.SNDMORE | zmq.DONTWAIT)


def check_address(address: str, access: Access | None) -> str:
    """The address as ZeroMQ takes it, unless it would let strangers in."""
    address = addresses.spelled_out(address.removeprefix(CONNECT))
    if not address.startswith(("ipc://", "tcp://")):
        raise InputError(
            f"{address!r} is not an address; write ipc:///path/to/socket or tcp://127.0.0.1:5555"
        )
    if not access and not addresses.is_local(address):
        raise InputError(
            f"{address} is open to strangers; use ipc://PATH or tcp://127.0.0.1:PORT, or make keys with "
            "`openknn keygen` and give --key, with --allow-read or --allow-write"
        )
    return address


class Sockets(ExitStack):
    """Opens sockets, and closes them on exit. With `access`, every one of them speaks CURVE."""

    def __init__(self, access: Access | None, *, streaming: bool = False) -> None:
        super().__init__()
        self._access = access
        self._context = self.enter_context(zmq.Context())
        if streaming:
            starter = threading.Thread(target=_start_patiently, args=(self._context,))
            starter.start()
            starter.join()
        if access:
            authenticator = ThreadAuthenticator(self._context)
            authenticator.configure_curve_callback(_DOMAIN, access)
            authenticator.start()
            self.callback(authenticator.stop)

    def open(self, pattern: str, address: str) -> zmq.Socket:
        socket = self.enter_context(self._context.socket(zmq.SocketType[pattern.upper()]))
        socket.linger, socket.hwm, socket.tcp_keepalive = 1_000, QUEUE_LENGTH, 1
        # ZeroMQ hangs up without a word past this size, so a message that is a little too large gets by.
        socket.maxmsgsize = MAX_MESSAGE_BYTES + MAX_UNPACKED_BYTES
        # A domain also shuts out ZeroMQ's oldest framing, which a web page's HTTP request can pass for.
        socket.zap_domain = _DOMAIN.encode()
        socket.ipv6 = "[" in address
        if self._access:
            socket.curve_publickey, socket.curve_secretkey = self._access.public, self._access.secret
            socket.curve_server = True
        place = check_address(address, self._access)
        try:
            if address.startswith(CONNECT):
                socket.connect(place)
            else:
                self._bind(socket, place)
        except zmq.ZMQError as error:
            raise ServiceError(f"cannot use {place}: {error.strerror}") from None
        return socket

    def _bind(self, socket: zmq.Socket, address: str) -> None:
        path = addresses.socket_file(address)
        if path and path.exists():
            _check_abandoned(path)
        usual = os.umask(0o177)  # the socket file is never, even for a moment, open to others
        try:
            socket.bind(address)
        finally:
            os.umask(usual)
        if path:
            self.callback(path.unlink, missing_ok=True)


def _start_patiently(context: zmq.Context) -> None:
    """Start ZeroMQ's thread under Linux's batch policy, which it inherits from this one.

    On a shared core it would otherwise interrupt the loop at each message sent, for a third of the rate.
    """
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    context.socket(zmq.PAIR).close()


def _check_abandoned(path: Path) -> None:
    """ZeroMQ deletes whatever is at the path that it binds."""
    if not path.is_socket():
        raise InputError(f"{path} exists and is not a socket; choose another path")
    with stdlib_socket.socket(stdlib_socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return
    raise ServiceError(f"another server is listening on {path}; stop it, or choose another path")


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

    def take(self) -> list[Call]:
        """The messages that are waiting, up to a turn's worth."""
        calls: list[Call] = []
        receive, access, room = self.socket.recv, self._access, MAX_UNPACKED_BYTES
        while len(calls) < TURN_LENGTH and room > 0:
            try:
                frame: Any = receive(_NOW, False)
            except zmq.Again:
                break
            frames = [frame.bytes]
            while frame.more:
                frame = receive(_NOW, False)
                frames.append(frame.bytes)
            room -= len(frames[-1])
            call = Call(frames[-1], not access or frame.get("User-Id") in access.writers)
            if len(frames) > 1:
                self._unwrap(call, frames)
            calls.append(call)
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
                self.socket.send(frame, _MORE_NOW)
            self.socket.send(frames[-1], _NOW)
        except zmq.ZMQError:
            return False
        return True


class Outlet:
    """A PUSH or PUB socket that never blocks. What PUSH cannot send yet waits in `backlog`."""

    def __init__(self, socket: zmq.Socket, name: str, dropped: Counter[str]) -> None:
        self.socket, self._name, self._dropped = socket, name, dropped
        self.backlog: deque[bytes] = deque()

    def send(self, messages: list[bytes]) -> None:
        backlog, send = self.backlog, self.socket.send
        backlog.extend(messages)
        try:
            while backlog:
                send(backlog[0], _NOW)
                backlog.popleft()
        except zmq.Again:
            self.shed(MAX_BACKLOG)

    def shed(self, keep: int) -> None:
        """Drop the oldest of the backlog, and count them."""
        while len(self.backlog) > keep:
            self.backlog.popleft()
            self._dropped[self._name] += 1
