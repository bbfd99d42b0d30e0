"""The named models of one server, in a locked data folder or in memory."""

import inspect
import logging
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock

from openknn import archive
from openknn.errors import InputError, LimitError, NotFoundError, OpenKNNError, StorageError
from openknn.service import snapshots
from openknn.service.forms import METRIC
from openknn.service.hosted import Hosted
from openknn.service.journal import refusal
from openknn.service.operations import DEFAULT_KIND, model_class
from openknn.service.stored import Reader, Stored, founding, is_settled

MAX_MODELS = 200_000
SHARDS_FOLDER = "shards.partial"  # of use only while its server runs
# No dot or slash, so a name stays inside the folder; no capitals, which some file systems do not tell apart.
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")

log = logging.getLogger(__name__)


def model_folder(data: Path, name: str) -> Path:
    return data / f"{_checked(name)}.model"


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r:.80} cannot name a model; use up to 64 small letters, digits, '-' and '_'")
    return name


def new_model(kind: str, options: dict[str, Any]) -> Any:
    known = inspect.signature(model_class(kind)).parameters
    if unknown := options.keys() - known:
        raise InputError(f"there is no option {min(unknown)!r:.80}; choose from {', '.join(known)}")
    return model_class(kind)(**options)


def differences(wanted: dict[str, Any], present: dict[str, Any], names: Iterable[str]) -> list[str]:
    """Those of the names for which two models' options differ."""
    return [name for name in names if METRIC.pack(wanted.get(name)) != METRIC.pack(present.get(name))]


class Catalog:
    """Models by name. Without a folder they live in memory. A stored model is read on first use.

    Several threads may use it at once, each for a model of its own.

    If `store` is set to a ShardedStore before that, a stored recognizer keeps its points there.
    """

    def __init__(
        self, folder: archive.FilePath | None, background: snapshots.Writer = snapshots.copied
    ) -> None:
        self._background = background
        self.store: Any = None
        self.folder = None if folder is None else Path(folder).expanduser().resolve()
        self.opened: dict[str, Hosted] = {}
        self.names: set[str] = set()
        self.encoders: set[str] = set()  # the names of the text encoders that its models have used
        if self.folder:
            self._lock = _claim(self.folder)
            for entry in os.listdir(self.folder):  # noqa: PTH208  (a Path for each model is slow)
                name, _, ending = entry.partition(".")
                if ending == "model" and _NAME.fullmatch(name):
                    self.names.add(name)
                elif ending == "model.partial" or entry == SHARDS_FOLDER:
                    shutil.rmtree(self.folder / entry)

    def __getitem__(self, name: str) -> Hosted:
        if name not in self.opened:
            if name not in self.names or not self.folder:
                raise NotFoundError(f"there is no model {_checked(name)!r}; `create` it, or see `stats`")
            self._hold(name, self._read(model_folder(self.folder, name)))
        return self.opened[name]

    def create(self, name: str, kind: str, options: dict[str, Any]) -> None:
        """Make a model, or check that the one of this name has this kind and these options."""
        model = new_model(kind, options)
        if name not in self.names or (options and kind == self[name].kind and self.is_untouched(name)):
            self.add(name, kind, model)
            return
        if self[name].kind != kind:
            raise InputError(
                f"model {name!r} exists, and is of kind {self[name].kind!r}; choose another name"
            )
        present = self[name].sound_model().options
        for option in differences(model.options, present, options):
            has = f"{option}={present[option]!r}" if option in present else f"the default {option}"
            raise InputError(
                f"model {name!r} has {has}, not {options[option]!r}; leave the option out, change it with "
                "`set_options`, or start another model"
            )

    def add(self, name: str, kind: str, model: Any) -> None:
        if _checked(name) in self.names:
            if not self.is_untouched(name):
                raise InputError(f"model {name!r} exists already; drop it first, or use another data folder")
            self.drop(name)
        if len(self.names) >= MAX_MODELS:
            raise LimitError(f"a server holds at most {MAX_MODELS:,} models; drop one first")
        if self.folder:
            try:
                with founding(model_folder(self.folder, name), kind) as snapshot:
                    archive.write(snapshot, kind, model.state(), private=True)
            except OSError as error:
                raise refusal(error) from error
        self.names.add(name)
        self._hold(name, self._read(model_folder(self.folder, name)) if self.folder else Hosted(kind, model))
        log.info("created model %s (%s)", name, kind)

    def drop(self, name: str) -> None:
        """Delete a model and its files, if there is one. They need not be whole."""
        if _checked(name) not in self.names:
            return
        if hosted := self.opened.get(name):
            hosted.commit()  # writes that are waiting for their replies
            self.opened.pop(name).close(snapshot=False)
        if self.folder:
            folder = model_folder(self.folder, name)
            doomed = folder.rename(f"{folder}.partial")
            self.names.remove(name)
            archive.sync_folder(self.folder)
            shutil.rmtree(doomed)
        self.names.discard(name)
        log.info("dropped model %s", name)

    def put_away(self, name: str) -> None:
        """Close a stored model until its next use."""
        if hosted := self.opened.pop(name, None):
            hosted.close()

    def unsettled(self, names: Iterable[str]) -> list[str]:
        """Those of these closed models whose files are as a crash left them."""
        found = []
        for name in names:
            with suppress(OSError):  # it has been dropped meanwhile
                if (
                    self.folder
                    and name not in self.opened
                    and not is_settled(model_folder(self.folder, name))
                ):
                    found.append(name)
        return found

    def settle(self, name: str) -> None:
        """Replay a closed model's journal into a snapshot, so that what it has deleted leaves its files."""
        if name in self.names and name not in self.opened:
            try:
                self[name]
            except (OpenKNNError, OSError) as error:
                log.error("model %s cannot be opened: %s", name, error)
            self.put_away(name)

    def _hold(self, name: str, hosted: Hosted) -> None:
        self.opened[name] = hosted
        if isinstance(encoder := hosted.sound_model().options.get("encoder"), str):
            self.encoders.add(encoder)

    def _read(self, folder: Path) -> Stored:
        if (store := self.store) is None:
            return Stored(folder, self._background)

        def restore(kind: str, state: archive.State) -> Any:
            sharding = {"store": store} if kind == DEFAULT_KIND else {}
            return model_class(kind).from_state(state, **sharding)

        # A forked child could not reach the shards.
        return Stored(folder, snapshots.copied, Reader(restore=restore, allocate=store.shards.allocate))

    def is_untouched(self, name: str) -> bool:
        """Whether the model is just what a plain `create` makes, so that replacing it loses nothing."""
        kind, model = self[name].kind, self[name].sound_model()

        def saved(each: Any) -> bytes:  # loading may respell a value, as False for 0
            return b"".join(archive.pieces(kind, each.from_state(each.state()).state()))

        return not len(model) and saved(model) == saved(new_model(kind, {}))

    def close(self) -> None:
        while self.opened:
            self.opened.popitem()[1].close()
        if self.folder:
            self._lock.release()


def _claim(folder: Path) -> filelock.BaseFileLock:
    for path in (*reversed(folder.parents), folder):
        if not path.exists():
            path.mkdir(mode=0o700, exist_ok=True)
            archive.sync_folder(path.parent)
    if not any(folder.iterdir()):  # a folder with other things in it keeps its permissions
        folder.chmod(0o700)
    lock = filelock.FileLock(folder / "lock", mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise StorageError(
            f"{folder} is in use; stop its server or close it first, or choose another"
        ) from None
    return lock
