"""The MODEL argument: a file, a data folder or a server's address, behind the same verbs."""

import inspect
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openknn.cli.terminal import counted, listed, say
from openknn.errors import InputError, NotFoundError

if TYPE_CHECKING:
    from openknn.recognition.recognizer import Recognizer

_USUAL_SERVER = "server://"
_GREETING, _PATIENCE = 3.0, 3_600.0  # seconds for a server's first reply, and for each later one


def is_address(place: str) -> bool:
    return "://" in place


def is_live(place: str) -> bool:
    """Whether each change is kept as it is made, as on a server or in a data folder."""
    return is_address(place) or Path(place, "default.model").is_dir()


def is_model(place: str) -> bool:
    """Whether this is a model rather than a table."""
    if not Path(place).is_file():
        return is_live(place)
    with Path(place).open("rb") as file:
        return file.read(8) == b"OPENKNN\0"


@contextmanager
def consulting(place: str) -> Iterator[Any]:
    """A model to ask."""
    if is_live(place):
        with _connected(place) if is_address(place) else _opened(place, {}) as model:
            yield model
    else:
        yield _loaded(place)


@contextmanager
def changing(place: str, settings: dict[str, Any] | None = None) -> Iterator[Any]:
    """A model to change. Given `settings`, even none, it is made if it is missing.

    A file is saved only if the block ends well. Other commands that would change it wait until then.
    """
    if is_address(place):
        with _connected(place) as client:
            if settings is not None and (settings or client.model not in client.stats()["models"]):
                client.create(**settings)
            yield client
        return
    if is_live(place):
        with _opened(place, settings or {}) as model:
            yield model
        return
    path = Path(place).resolve()
    if settings is None or path.is_dir():
        _check_is_there(place)
    if not path.parent.is_dir():
        raise NotFoundError(f"there is no folder {Path(place).parent}; make it first")
    with _locked(path):
        model = _loaded(place) if path.exists() or settings is None else new_model(settings)
        wanted = new_model(settings).options if settings else {}
        if any(wanted.get(name) != model.options.get(name) for name in settings or ()):
            raise InputError(
                f"{place} has other options already; leave out --set, or change them with `openknn set`"
            )
        yield model
        model.save(place)


def copy_of(place: str) -> "Recognizer":
    """The model in this process, to try things on."""
    if not is_live(place):
        return _loaded(place)
    with consulting(place) as model, tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        return _loaded(f"{folder}/model")


def new_model(settings: dict[str, Any]) -> "Recognizer":
    from openknn.recognition.recognizer import Recognizer

    names = list(inspect.signature(Recognizer).parameters)
    if unknown := [name for name in settings if name not in names]:
        raise InputError(f"there is no option {listed(unknown)}; choose from {', '.join(names)}")
    return Recognizer(**settings)


def size_of(model: Any) -> str:
    classes = counted(len(model.classes), "class", "classes")
    features = counted(len(model.columns or ()) or model.width or 0, "feature")
    return f"{counted(len(model), 'point')} of {features} in {classes}"


def options_of(model: Any) -> dict[str, Any]:
    """With a metric object as the name of its type."""
    return {
        name: value if isinstance(value, str | int | float) else type(value).__name__
        for name, value in model.options.items()
    }


def mention_replaced(model: Any, size_if_all_were_new: int) -> None:
    """A model that merges or drops points itself may be smaller for that reason, so nothing is said of it."""
    count = size_if_all_were_new - len(model)
    if count > 0 and not model.options.keys() & {"max_points", "drift", "half_life"}:
        say(f"{counted(count, 'row')} took the place of an example with the same ref.")


def _check_is_there(place: str) -> None:
    if Path(place).is_dir():
        raise InputError(f"{place} is a folder with no default model; name a model file or a server first")
    if not Path(place).exists():
        raise NotFoundError(f"there is no model {place}; `openknn learn {place} FILE` makes one")


def _loaded(place: str) -> "Recognizer":
    _check_is_there(place)
    if not is_model(place):
        raise InputError(f"{place} is not a model; name the model first, and then the files")
    from openknn.recognition.recognizer import Recognizer

    return Recognizer.load(place)


def _opened(place: str, settings: dict[str, Any]) -> Any:
    from openknn.recognition.recognizer import Recognizer

    return Recognizer.open(place, **settings)


@contextmanager
def _connected(place: str) -> Iterator[Any]:
    from openknn.service.client import Client
    from openknn.service.operations import DEFAULT_MODEL

    address, _, name = place.partition("#")
    with Client(
        None if address == _USUAL_SERVER else address, _GREETING, model=name or DEFAULT_MODEL
    ) as client:
        client.ping()
        client.timeout = _PATIENCE
        yield client


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_name(f".{path.name}.lock"))  # not the model itself, which a save replaces
    try:
        lock.acquire(timeout=1)
    except Timeout:
        say(f"Waiting for another command to finish with {path.name}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
