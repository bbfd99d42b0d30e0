"""`Recognizer.open`: a server's durability for a Python loop, without the server."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Self

from openknn.archive import FilePath
from openknn.errors import InputError, StorageError
from openknn.inputs.intake import Intake
from openknn.recognition.events import Subscribers
from openknn.recognition.results import REEMBEDDED, Example, new_inputs
from openknn.service import protocol
from openknn.service.catalog import Catalog
from openknn.service.hosted import Hosted
from openknn.service.operations import DEFAULT_KIND, DEFAULT_MODEL, METHODS, Operation

_VERBS = {op.method: op for op in METHODS if op.kind == DEFAULT_KIND}
_UPKEEP_SECONDS = 1.0


def open_recognizer(folder: FilePath, **options: Any) -> "DurableRecognizer":
    """The default model of a data folder, made with these options if there is none yet."""
    intake = _own_intake(options.get("encoder"))
    if intake:
        _refuse_texts(options)
        del options["encoder"]
    catalog = Catalog(folder)
    catalog.store = options.get("store")
    try:
        catalog.create(DEFAULT_MODEL, DEFAULT_KIND, options)
        return DurableRecognizer(catalog, intake)
    except BaseException:
        catalog.close()
        raise


class DurableRecognizer:
    """A Recognizer whose every write is on disk when the call returns.

    It holds the folder's lock until `close`, or the end of a `with` block, of the object or of the program.
    """

    __slots__ = (
        "__weakref__",
        "_catalog",
        "_close",
        "_intake",
        "_lock",
        "_process",
        "_stored",
        "_subscribers",
    )

    def __init__(self, catalog: Catalog, intake: Intake | None) -> None:
        self._catalog, self._stored, self._intake = catalog, catalog[DEFAULT_MODEL], intake
        self._lock, self._process = threading.RLock(), os.getpid()
        self._subscribers, closed = Subscribers(), threading.Event()
        self._close = weakref.finalize(self, _close, catalog, self._lock, closed, self._process)
        threading.Thread(target=_keep_up, args=(self._stored, self._lock, closed), daemon=True).start()

    def subscribe(self, callback: Callable[[Any], object]) -> Callable[[], None]:
        """As `Recognizer.subscribe`, but each event comes once the write that caused it is on disk."""
        return self._subscribers.add(callback)

    def set_options(self, **options: Any) -> None:
        """As `Recognizer.set_options`."""
        with self._writing():
            intake = _own_intake(options["encoder"]) if "encoder" in options else self._intake
            if intake:
                _refuse_texts(self.options | options)
                options.pop("encoder", None)
            self._write(_VERBS["set_options"], (), options)
            self._intake = intake

    def reembed(self, function: Callable[[Example], Any] | None = None, encoder: Any = None) -> None:
        """As `Recognizer.reembed`."""
        with self._writing():
            examples = [each for origin in REEMBEDDED for each in self.examples(origin=origin)]
            self.replace_vectors(*new_inputs(examples, function), encoder)

    def replace_vectors(self, ids: Any, X: Any, encoder: Any = None) -> None:
        """As `Recognizer.replace_vectors`."""
        if intake := _own_intake(encoder):
            _refuse_texts(self.options)
            X, encoder = intake.matrix(X, None), None
        with self._writing():
            self._write(_VERBS["replace_vectors"], (ids, X, encoder), {})
            self._intake = intake

    def snapshot(self) -> None:
        """Take a snapshot now, which clears the bytes of removed points from the files."""
        with self._writing():
            self._stored.snapshot()

    def close(self) -> None:
        """Take a last snapshot, and unlock the folder."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._readable(), name)
        operation = _VERBS.get(name)
        if operation is None or not (operation.writes or self._intake):
            return member

        @wraps(member)
        def verb(*args: Any, **kwargs: Any) -> Any:
            if self._intake:
                args, kwargs = (), _encoded(self._intake, operation.signature.bind(*args, **kwargs).arguments)
            return self._write(operation, args, kwargs) if operation.writes else member(*args, **kwargs)

        return verb

    def __len__(self) -> int:
        return len(self._readable())

    def __repr__(self) -> str:
        return f"Recognizer.open({str(self._catalog.folder)!r})"

    def _write(self, operation: Operation, args: tuple, kwargs: dict[str, Any]) -> Any:
        # The model gets what a replay will read, and not what the caller passed.
        request = protocol.MSGPACK.decode_request(protocol.write_request(operation.pack(args, kwargs)))
        with self._writing():
            result = self._stored.call(request)
            for _, event in self._stored.commit():
                self._subscribers.post(event)
            self._subscribers.deliver()
        return result

    def _readable(self) -> Any:
        if self._process != os.getpid():  # the lock's holder may be gone, and the files are the parent's
            return self._stored.model
        with self._lock:
            return self._stored.sound_model()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        if self._process == os.getpid():
            with self._lock:
                if self._catalog.opened:
                    yield
                    return
        raise StorageError(f"{self._catalog.folder} is closed, or another process opened it; open it again")


def _keep_up(stored: Hosted, lock: Any, closed: threading.Event) -> None:
    """Begin the snapshots that fall due while the program makes no write."""
    while not closed.wait(_UPKEEP_SECONDS):
        if lock.acquire(blocking=False):
            try:
                if not closed.is_set():
                    stored.commit()
            except StorageError:
                return  # the next call is told
            finally:
                lock.release()


def _close(catalog: Catalog, lock: Any, closed: threading.Event, process: int) -> None:
    if process == os.getpid():
        with lock:
            closed.set()
            catalog.close()


def _own_intake(encoder: Any) -> Intake | None:
    """No file can hold a function, so it stays out here, and the model gets the vectors that it makes."""
    return None if isinstance(encoder, str | None) else Intake(encoder)


def _refuse_texts(options: dict[str, Any]) -> None:
    if options.get("keep_texts"):
        raise InputError("in a folder, keep_texts needs an encoder with a name; put each text in `meta`")


def _encoded(intake: Intake, arguments: dict[str, Any]) -> dict[str, Any]:
    encoders = {"x": intake.vector, "X": intake.matrix}
    return {
        name: encoders[name](value, None) if name in encoders else value for name, value in arguments.items()
    }
