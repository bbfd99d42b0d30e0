"""One connection from a client to a server."""

import os
import socket as stdlib_socket
import weakref
from typing import Any

import zmq
from zmq.utils.monitor import parse_monitor_message

from openknn.archive import FilePath
from openknn.errors import ForbiddenError, InputError
from openknn.service import addresses, keys, loopback

CHECK_SECONDS = 0.1  # how long a client waits for a reply before it looks at the connection

_ALIVE = (zmq.EVENT_CONNECT_DELAYED, zmq.EVENT_CONNECTED, zmq.EVENT_HANDSHAKE_SUCCEEDED)
_GREETING, _GREETING_SECONDS = b"\xff", 0.5  # how ZeroMQ begins each connection
_MAX_SOCKETS = 65_535


class _Context(zmq.Context):
    """Its `instance` is apart from the program's own, which allows only a few hundred links."""

    _instance = None


class Target:
    """A server's address and the keys for it, from the arguments or else from the environment."""

    def __init__(self, address: str | None, key: FilePath | None, server_key: FilePath | None) -> None:
        address = address or os.environ.get("OPENKNN_ADDRESS") or addresses.default_address()
        self.address = addresses.spelled_out(address)
        key = key or os.environ.get("OPENKNN_CLIENT_KEY")
        server_key = server_key or os.environ.get("OPENKNN_SERVER_KEY")
        self.keys = (*keys.key_pair(key), keys.public_key(server_key)) if key and server_key else None
        if not self.keys and (key or server_key):
            raise InputError(
                "give both `key`, your .key_secret file, and `server_key`, the server's .key file"
            )
        if not self.address.startswith(("ipc://", "tcp://")):
            raise InputError(f"{address!r} is not an address; write ipc:///path/to/socket or tcp://HOST:PORT")
        self.failed_handshakes = 0  # since the last that succeeded
        self._has_greeted = False

    def locate(self) -> tuple[str, tuple[bytes, ...] | None] | None:
        """The endpoint and the keys to connect with now. None while the server has yet to say."""
        if not (loopback.is_needed() and (path := addresses.socket_file(self.address))):
            return self.address, self.keys
        pointer = loopback.read(path)
        return pointer and (pointer.endpoint, tuple(map(str.encode, pointer[1:])))

    def note_failed_handshake(self) -> None:
        """A server hangs up on a wrong key without a word, but so does a proxy whose server is down."""
        self.failed_handshakes += 1
        if self.failed_handshakes > 2 and self._has_greeted:
            self.failed_handshakes = 0
            cause = (
                "`server_key` is not that server's public key, or it uses no keys"
                if self.keys
                else "it asks for keys; give `key` and `server_key`"
            )
            raise ForbiddenError(f"the server at {self.address} refuses the handshake: {cause}")
        self._has_greeted = self.failed_handshakes > 1 and _greets(self.address)


def _greets(address: str) -> bool:
    """Whether ZeroMQ itself answers there."""
    scheme, _, place = address.partition("://")
    if scheme != "tcp":
        return True
    host, _, port = place.rpartition(":")
    try:
        with stdlib_socket.create_connection((host.strip("[]"), int(port)), _GREETING_SECONDS) as connection:
            return connection.recv(1) == _GREETING
    except (OSError, ValueError):
        return False


class Link:
    """A DEALER socket that never reconnects by itself.

    ZeroMQ would deliver later requests to a restarted server ahead of those that the old one took with it.
    So a broken link is replaced, and the client sends all that is unanswered again, in order.
    """

    def __init__(self, target: Target) -> None:
        self._target, self._last_event = target, None
        endpoint, curve_keys = target.locate() or (None, None)
        context = _Context.instance()
        context.max_sockets = _MAX_SOCKETS
        socket: zmq.Socket = context.socket(zmq.DEALER)
        self.socket = socket
        socket.linger, socket.reconnect_ivl, socket.hwm, socket.ipv6 = 0, -1, 0, "[" in target.address
        socket.rcvtimeo = int(CHECK_SECONDS * 1_000)
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 5, 1
        if curve_keys:
            socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = curve_keys
        self._monitor = socket.get_monitor_socket(addr=f"inproc://monitor-{os.urandom(8).hex()}")
        self.close = weakref.finalize(self, _close, socket, self._monitor, os.getpid())
        try:
            if endpoint:
                socket.connect(endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise InputError(f"cannot use the address {target.address!r}: {error.strerror}") from None

    def send(self, message: bytes) -> None:
        try:  # noqa: SIM105  (`suppress` costs as much as the send)
            self.socket.send(message, 1, False)  # DONTWAIT
        except zmq.Again:
            pass  # the link has broken, as the wait for the reply will find

    def receive(self) -> tuple[Any, list[Any]]:
        """A reply and the frames attached to it. Raises `zmq.Again` after `CHECK_SECONDS`."""
        frame: Any = self.socket.recv(0, False)
        return frame, self.socket.recv_multipart(copy=False) if frame.more else []

    def is_broken(self) -> bool:
        while self._monitor.poll(0):
            event: Any = parse_monitor_message(self._monitor.recv_multipart())["event"]
            target = self._target
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise ForbiddenError(f"the server at {target.address} does not list this client's key")
            if event in (zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL, zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL):
                target.note_failed_handshake()
            elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                target.failed_handshakes = 0
            self._last_event = event
        return self._last_event not in _ALIVE


def _close(socket: zmq.Socket, monitor: zmq.Socket, process: int) -> None:
    """In this order, or ZeroMQ's thread could wait for ever to hand an event to the monitor."""
    if process == os.getpid():  # a forked child must leave its parent's sockets alone
        socket.disable_monitor()
        monitor.close(0)
        socket.close()
