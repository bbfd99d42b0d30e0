"""One connection from a client to a server."""

import os
import weakref
from typing import Any

import zmq
from zmq.utils.monitor import parse_monitor_message

from openknn.archive import FilePath
from openknn.errors import ForbiddenError, InputError
from openknn.service import addresses, keys

CHECK_SECONDS = 0.1  # how long a client waits for a reply before it looks at the connection

_ALIVE = (zmq.EVENT_CONNECT_DELAYED, zmq.EVENT_CONNECTED, zmq.EVENT_HANDSHAKE_SUCCEEDED)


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


class Link:
    """A DEALER socket that never reconnects by itself.

    ZeroMQ would deliver later requests to a restarted server ahead of those that the old one took with it.
    So a broken link is replaced, and the client sends all that is unanswered again, in order.
    """

    def __init__(self, target: Target) -> None:
        self._address, self._last_event = target.address, None
        socket: zmq.Socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket = socket
        socket.linger, socket.reconnect_ivl, socket.hwm, socket.ipv6 = 0, -1, 0, "[" in target.address
        socket.rcvtimeo = int(CHECK_SECONDS * 1_000)
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 5, 1
        if target.keys:
            socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = target.keys
        self._monitor = socket.get_monitor_socket(addr=f"inproc://monitor-{os.urandom(8).hex()}")
        self.close = weakref.finalize(self, _close, socket, self._monitor, os.getpid())
        try:
            socket.connect(target.address)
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
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise ForbiddenError(f"the server at {self._address} does not list this client's key")
            if event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
                raise ForbiddenError(
                    f"no handshake with {self._address}; check that both ends use keys, or neither"
                )
            self._last_event = event
        return self._last_event not in _ALIVE


def _close(socket: zmq.Socket, monitor: zmq.Socket, process: int) -> None:
    """In this order, or ZeroMQ's thread could wait for ever to hand an event to the monitor."""
    if process == os.getpid():  # a forked child must leave its parent's sockets alone
        socket.disable_monitor()
        monitor.close(0)
        socket.close()
