"""The server's sockets. All are opened here, so the rule of who may connect holds for each."""

import os
import socket as stdlib_socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.auth.thread import ThreadAuthenticator

from openknn.errors import InputError, ServiceError
from openknn.service import addresses, loopback
from openknn.service.access import ALL_RIGHTS, CONSUMERS, REQUESTS, SUBSCRIBERS, Access
from openknn.service.protocol import MAX_MESSAGE_BYTES, MAX_UNPACKED_BYTES
from openknn.service.relay import Relay
from openknn.service.watch import Watch

CONNECT = "connect:"  # in front of a stream's address: connect to it, in place of binding it
QUEUE_LENGTH = 1_000  # ZeroMQ's queue for each peer, in each direction

NOW = int(zmq.DONTWAIT)  # pyzmq's enums are slow on a path taken for each message
MORE_NOW = int(zmq.SNDMORE | zmq.DONTWAIT)

_DOMAINS = {"push": CONSUMERS, "pub": SUBSCRIBERS, "xpub": SUBSCRIBERS}
_REBIND_SECONDS = 5.0  # for ZeroMQ's thread to let go of an address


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


class _Open(NamedTuple):
    pattern: str
    address: str
    watch: Watch


class Sockets(ExitStack):
    """Opens sockets, and closes them on exit. With `access`, every one of them speaks CURVE."""

    def __init__(self, access: Access | None, *, streaming: bool = False) -> None:
        super().__init__()
        self.access = access
        self._open: dict[zmq.Socket, _Open] = {}
        self._context = self.enter_context(zmq.Context())
        if streaming:
            starter = threading.Thread(target=_start_patiently, args=(self._context,))
            starter.start()
            starter.join()
        self.callback(self._close_all)
        if access:
            self._authenticate(access)

    def open(self, pattern: str, address: str) -> zmq.Socket:
        place = check_address(address, self.access)
        if place.startswith("ipc://") and loopback.is_needed():
            raise InputError(f"this system has no socket files; write tcp://127.0.0.1:PORT for {place}")
        socket, connects = self._new_socket(pattern, self.access, "[" in address), address.startswith(CONNECT)
        try:
            if not connects and (path := addresses.socket_file(place)):
                _check_abandoned(path)
            endpoint = place
            if pattern in ("pull", "sub") and place.startswith("ipc://"):
                endpoint = self._relayed(place.removeprefix("ipc://"), connects)
            self._open[socket] = _Open(pattern, address, Watch(socket, place, endpoint if connects else None))
            if connects:
                socket.connect(endpoint)
            else:
                self._bind(socket, endpoint)
        except BaseException as error:
            self._close(socket)
            if isinstance(error, zmq.ZMQError | OSError):
                raise ServiceError(f"cannot use {place}: {error.strerror or error}") from None
            raise
        return socket

    def open_for_owner(self, path: Path) -> tuple[zmq.Socket, Access]:
        """The request socket where there are no socket files, and who may use it."""
        access, (public, secret) = Access(zmq.curve_keypair()), zmq.curve_keypair()
        access.rights[public.decode()] = ALL_RIGHTS
        self._authenticate(access)
        socket = self._new_socket("router", access, False)
        self._open[socket] = _Open("router", "", Watch(socket, str(path), None))
        socket.bind("tcp://127.0.0.1:*")
        endpoint = socket.get_string(zmq.LAST_ENDPOINT)
        pointer = loopback.Pointer(endpoint, public.decode(), secret.decode(), access.public.decode())
        self.enter_context(loopback.published(path, pointer))
        return socket, access

    def reopen(self, socket: zmq.Socket) -> zmq.Socket:
        """A new socket in the place of this one."""
        pattern, address, _ = self._open[socket]
        if not address.startswith(CONNECT):
            address = socket.get_string(zmq.LAST_ENDPOINT)
        socket.linger = 0
        self._close(socket)
        deadline = time.monotonic() + _REBIND_SECONDS
        while time.monotonic() < deadline:
            with suppress(ServiceError):
                return self.open(pattern, address)
            time.sleep(0.002)
        return self.open(pattern, address)

    def look_after(self) -> None:
        """Log what has happened to the connections, and mend them."""
        for each in self._open.values():
            each.watch.look()

    def _authenticate(self, access: Access) -> None:
        authenticator = ThreadAuthenticator(self._context)
        for domain in (REQUESTS, SUBSCRIBERS, CONSUMERS):
            authenticator.configure_curve_callback(domain, access)
        authenticator.start()
        self.callback(authenticator.stop)

    def _new_socket(self, pattern: str, access: Access | None, ipv6: bool) -> zmq.Socket:
        socket = self._context.socket(zmq.SocketType[pattern.upper()])
        socket.linger, socket.hwm, socket.ipv6 = 1_000, QUEUE_LENGTH, ipv6
        # A dead host is noticed within half a minute. ZeroMQ's heartbeats would end a paused input instead.
        socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 10
        socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 5, 3
        # ZeroMQ hangs up without a word past this size, so a message that is a little too large gets by.
        socket.maxmsgsize = MAX_MESSAGE_BYTES + MAX_UNPACKED_BYTES
        # A domain also shuts out ZeroMQ's oldest framing, which a web page's HTTP request can pass for.
        socket.zap_domain = _DOMAINS.get(pattern, REQUESTS).encode()
        if access:
            socket.curve_publickey, socket.curve_secretkey = access.public, access.secret
            socket.curve_server = True
        if pattern == "xpub":
            socket.xpub_manual = True
        return socket

    def _relayed(self, public: str, connects: bool) -> str:
        """The endpoint to use in place of an input's socket file."""
        private = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="openknn-")), "input")
        if connects:
            self.callback(Relay(private, public).close)
        else:
            if path := addresses.socket_file(f"ipc://{public}"):
                path.unlink(missing_ok=True)
                self.callback(path.unlink, missing_ok=True)
            with _owner_only():
                self.callback(Relay(public, private).close)
        return f"ipc://{private}"

    def _bind(self, socket: zmq.Socket, address: str) -> None:
        with _owner_only():
            socket.bind(address)
        if path := addresses.socket_file(address):
            self.callback(path.unlink, missing_ok=True)

    def _close(self, socket: zmq.Socket) -> None:
        if socket in self._open:
            self._open.pop(socket).watch.close()
        socket.close()

    def _close_all(self) -> None:
        for socket in list(self._open):
            self._close(socket)


@contextmanager
def _owner_only() -> Iterator[None]:
    """A socket file is never, even for a moment, open to others."""
    usual = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(usual)


def _start_patiently(context: zmq.Context) -> None:
    """Start ZeroMQ's thread under Linux's batch policy, which it inherits from this one.

    On a shared core it would otherwise interrupt the loop at each message sent, for a third of the rate.
    """
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    context.socket(zmq.PAIR).close()


def _check_abandoned(path: Path) -> None:
    """ZeroMQ deletes whatever is at the path that it binds."""
    if not path.exists():
        return
    if not path.is_socket():
        raise InputError(f"{path} exists and is not a socket; choose another path")
    with stdlib_socket.socket(stdlib_socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return
    raise ServiceError(f"another server is listening on {path}; stop it, or choose another path")
