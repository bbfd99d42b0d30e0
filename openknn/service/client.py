"""The client that waits for each reply."""

import os
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Self

import zmq

from openknn import archive
from openknn.errors import InputError
from openknn.service import protocol
from openknn.service.catalog import model_folder
from openknn.service.link import Link
from openknn.service.operations import OPERATIONS, Operation
from openknn.service.remote import Remote, write_frames
from openknn.service.stored import founding


class Client(Remote):
    """A model on a server, with the verbs, properties, results and exceptions of a local one.

    A call outlasts a restart of the server, and a write is applied once however often it has to be sent.
    Threads may share a client, and take turns.

    Parameters
    ----------
    address : str, optional
        By default `OPENKNN_ADDRESS`, or else the address of a plain `openknn serve`.
    timeout : float
        Seconds before a call gives up with `NoReplyError`.
    model : str
        Which of the server's models to use.
    kind : {"recognizer", "entities", "tracker"}
        What that model is: a `Recognizer`, an `EntityResolver` or a `Tracker`.
    key, server_key : path, optional
        This client's .key_secret file and the server's .key file, for a server that asks for keys.
        By default `OPENKNN_CLIENT_KEY` and `OPENKNN_SERVER_KEY`.

    Examples
    --------
    >>> from openknn.service.process import ServerProcess
    >>> with ServerProcess() as server, Client(server.address) as client:
    ...     client.learn([0.0, 1.0], "ada"), client.recognize([0.0, 1.0]).label, client.classes
    (0, 'ada', {'ada': 1})
    """

    _link: Link | None

    def save(self, path: archive.FilePath) -> None:
        """Write the model, as it is at one moment, to a file on this machine."""
        write_frames(path, self._call(OPERATIONS["download"], (), {})[1])

    def backup(self, folder: archive.FilePath) -> list[str]:
        """Copy every model into a new data folder on this machine, and return their names."""
        folder = Path(folder).resolve()
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; a backup needs a folder of its own")
        folder.parent.mkdir(parents=True, exist_ok=True)
        names = list(self.stats()["models"])
        # A backup that broke off must not pass for one of fewer models.
        with tempfile.TemporaryDirectory(".partial", dir=folder.parent) as draft:
            for name in names:
                kind, frames = self._call(OPERATIONS["download"], (), {}, name)
                with founding(model_folder(Path(draft), name), kind) as snapshot:
                    write_frames(snapshot, frames, private=True)
            Path(draft).replace(folder)
        archive.sync_folder(folder.parent)
        return names

    def close(self) -> None:
        """Let go of the connection. A later call makes a new one."""
        with self._lock:
            self._hang_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._call(self._verbs["__len__"], (), {})

    def _begin(self) -> None:
        super()._begin()
        self._link, self._lock, self._process = None, threading.Lock(), os.getpid()

    def _call(self, operation: Operation, args: tuple, kwargs: dict[str, Any], model: str = "") -> Any:
        if self._process != os.getpid():
            self._begin()  # a forked child's writes would pass for repeats of its parent's
        with self._lock:
            message = self._message(operation, args, kwargs, model=model)
            try:
                body, attachment = self._exchange(operation, message)
            except BaseException:
                self._hang_up()  # so that no late reply is taken for that of the next call
                raise
        return self._result(operation, protocol.read_reply(body), attachment)

    def _exchange(self, operation: Operation, message: bytes) -> tuple[Any, list[Any]]:
        deadline = time.monotonic() + self.timeout
        link = self._link = self._link or Link(self._target)
        link.send(message)
        while True:
            try:
                return link.receive()
            except zmq.Again:
                broken = link.is_broken()
            if time.monotonic() >= deadline:
                raise self._silence(operation, not broken)
            if broken:
                self._hang_up()
                link = self._link = Link(self._target)
                link.send(message)

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
