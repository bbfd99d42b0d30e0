"""The client that waits for each reply."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import zmq

from openknn import archive
from openknn.errors import ForbiddenError, InputError, NotFoundError
from openknn.recognition.results import REEMBEDDED, Example, new_inputs
from openknn.service import protocol
from openknn.service.catalog import model_folder
from openknn.service.link import Link, Target
from openknn.service.operations import OPERATIONS, Operation, Request
from openknn.service.remote import Connection, Pages, Remote, write_frames
from openknn.service.stored import founding

log = logging.getLogger(__name__)


class Client(Remote):
    """A model on a server, with the verbs, properties, results and exceptions of a local one.

    A call outlasts a restart of the server, and a write is applied once however often it has to be sent.
    Threads may share a client, and take turns. It can be pickled, and used after a fork.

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

    def save(self, path: archive.FilePath) -> None:
        """Write the model, as it is at one moment, to a file on this machine."""
        write_frames(path, self._call(OPERATIONS["download"], (), {})[1])

    def examples(self, *args: Any, **kwargs: Any) -> list[Example]:
        """As `Recognizer.examples`. It takes a request for each page, and writes may come in between."""
        pages = Pages(args, kwargs)
        while pages.next is not None:
            pages.add(self._call(pages.operation, (), pages.next))
        return pages.found

    def reembed(self, function: Callable[[Example], Any] | None = None, encoder: str | None = None) -> None:
        """As `Recognizer.reembed`. The function runs here, and its results must fit in one message."""
        examples = [each for origin in REEMBEDDED for each in self.examples(origin=origin)]
        self.replace_vectors(*new_inputs(examples, function), encoder)

    def backup(self, folder: archive.FilePath) -> list[str]:
        """Copy every model that this client may write into a new data folder here, and return their names."""
        folder = Path(folder).resolve()
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; a backup needs a folder of its own")
        models = self.stats()["models"]
        wanted = [name for name, figures in models.items() if not figures.get("read_only")]
        if models and not wanted:
            raise ForbiddenError("this client's key may only read, and a backup needs more")
        if len(wanted) < len(models):
            log.warning("not copying %d models that this key may only read", len(models) - len(wanted))
        folder.parent.mkdir(parents=True, exist_ok=True)
        names = []
        # A backup that broke off must not pass for one of fewer models.
        with tempfile.TemporaryDirectory(".partial", dir=folder.parent) as draft:
            for name in wanted:
                try:
                    kind, frames = self.using(name)._call(OPERATIONS["download"], (), {})
                except NotFoundError:  # it has been dropped meanwhile
                    continue
                names.append(name)
                with founding(model_folder(Path(draft), name), kind) as snapshot:
                    write_frames(snapshot, frames, private=True)
            Path(draft).replace(folder)
        archive.sync_folder(folder.parent)
        return names

    def close(self) -> None:
        """Let go of the connection. A later call makes a new one."""
        if not self._is_borrowing:
            self._connection(_Line).close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._length()

    def _call(self, operation: Operation, args: tuple, kwargs: dict[str, Any]) -> Any:
        request = operation.pack(args, kwargs, model=self.model, detail="packed")
        body, attachment = self._connection(_Line).ask(request, self.timeout)
        return self._result(operation, protocol.read_reply(body), attachment)


class _Line(Connection):
    """One request at a time."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._link: Link | None = None
        self._lock = threading.Lock()

    def ask(self, request: Request, timeout: float) -> tuple[Any, list[Any]]:
        with self._lock:
            message = self._message(request)
            try:
                return self._exchange(request.operation, message, timeout)
            except BaseException:
                self._hang_up()  # so that no late reply is taken for that of the next call
                raise

    def close(self) -> None:
        with self._lock:
            self._hang_up()

    def _exchange(self, operation: Operation, message: bytes, timeout: float) -> tuple[Any, list[Any]]:
        deadline = time.monotonic() + timeout
        link = self._link = self._link or Link(self._target)
        link.send(message)
        while True:
            try:
                return link.receive()
            except zmq.Again:
                broken = link.is_broken()
            if time.monotonic() >= deadline:
                raise self._silence(operation, timeout, not broken)
            if broken:
                self._hang_up()
                link = self._link = Link(self._target)
                link.send(message)

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
