"""A relay between two socket files, which keeps the last messages of a producer that closes.

When an ipc peer closes while a socket's queue is full, ZeroMQ drops what is still in the kernel's buffer
(libzmq issue 4660). A peer that only shuts its sending side loses nothing. So ZeroMQ talks to this relay,
which passes on every byte and then does just that.
"""

import re
import socket
import threading
from contextlib import suppress
from pathlib import Path

_CHUNK_BYTES = 2**18
_RETRY_SECONDS = 0.1


class Relay:
    """Joins each connection that is made to `source` to a new one to `target`."""

    def __init__(self, source: Path | str, target: Path | str) -> None:
        self._source, self._target = _native(source), _native(target)
        self._closed = threading.Event()
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            self._listener.bind(self._source)
        except OSError:
            self._listener.close()
            raise
        self._listener.listen(socket.SOMAXCONN)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        """Take no more connections. The present ones end with ZeroMQ's side of them."""
        self._closed.set()
        with suppress(OSError), socket.socket(socket.AF_UNIX) as knock:  # nothing else wakes `accept`
            knock.connect(self._source)

    def _accept(self) -> None:
        with self._listener:
            while not self._closed.is_set():
                try:
                    threading.Thread(target=self._join, args=self._listener.accept()[:1], daemon=True).start()
                except (OSError, RuntimeError):  # out of descriptors or threads, for now
                    self._closed.wait(_RETRY_SECONDS)

    def _join(self, near: socket.socket) -> None:
        with near, suppress(OSError, RuntimeError), socket.socket(socket.AF_UNIX) as far:
            while far.connect_ex(self._target):
                if self._closed.wait(_RETRY_SECONDS) or not _is_open(near):
                    return
            back = threading.Thread(target=_pass_on, args=(far, near), daemon=True)
            back.start()
            _pass_on(near, far)
            back.join()


def _native(place: Path | str) -> str:
    """ZeroMQ writes @ for the zero byte that begins an abstract socket's name."""
    return re.sub("^@", "\0", str(place))


def _is_open(connection: socket.socket) -> bool:
    try:
        connection.send(b"")
    except OSError:
        return False
    return True


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    with suppress(OSError):
        while size := source.recv_into(buffer):
            target.sendall(buffer[:size])
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
