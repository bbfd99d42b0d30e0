"""Watching a socket's connections: log what goes wrong, and connect again where ZeroMQ gives up."""

import errno
import logging
import os
import time
from typing import Any

import zmq
from zmq.utils.monitor import parse_monitor_message

_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_TRYING = zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_CONNECT_DELAYED | zmq.EVENT_CONNECTED
_PATIENCE_SECONDS = 1.0  # for ZeroMQ to try again by itself
_QUIET_SECONDS = 60.0  # between warnings about handshakes, which a retrying peer fails many times a second

log = logging.getLogger(__name__)


class Watch:
    """`endpoint` is what the socket connects to, or None if it binds. `address` is what the user wrote."""

    def __init__(self, socket: zmq.Socket, address: str, endpoint: str | None) -> None:
        self._socket, self._address, self._endpoint = socket, address, endpoint
        self._is_up = False
        self._lost_at: float | None = None
        self._quiet_until = 0.0
        events: Any = _FAILED
        if endpoint:
            events |= _TRYING | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED
        place = f"inproc://watch-{os.urandom(8).hex()}"
        socket.monitor(place, events)
        self._monitor = socket.context.socket(zmq.PAIR)
        self._monitor.hwm = 0  # ZeroMQ's thread would wait for room
        self._monitor.connect(place)

    def look(self) -> None:
        while self._monitor.poll(0):
            self._note(parse_monitor_message(self._monitor.recv_multipart())["event"])
        is_abandoned = self._lost_at is not None and time.monotonic() > self._lost_at + _PATIENCE_SECONDS
        # After a protocol error ZeroMQ never tries again. Disconnecting drops what has not been read.
        if is_abandoned and self._endpoint and not self._socket.poll(0):
            self._lost_at = None
            try:
                self._socket.disconnect(self._endpoint)
            except zmq.ZMQError as error:
                if error.errno != errno.ENOENT:  # it has forgotten the endpoint too
                    raise
            self._socket.connect(self._endpoint)

    def close(self) -> None:
        if not self._socket.closed:
            self._socket.monitor(None, 0)
        self._monitor.close(0)

    def _note(self, event: Any) -> None:
        if event & _TRYING:
            self._lost_at = None
        elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._is_up = True
            log.info("connected to %s", self._address)
        elif event == zmq.EVENT_DISCONNECTED:
            if self._is_up:
                log.warning("lost the connection to %s; trying again", self._address)
            self._is_up, self._lost_at = False, time.monotonic()
        elif time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.warning(
                "a handshake on %s failed: the peer has the wrong server key or kind of socket, only one end "
                "uses keys, or it does not speak ZeroMQ",
                self._address,
            )
