"""Who may connect, and which models each key may read and write."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from openknn.archive import FilePath
from openknn.errors import InputError
from openknn.service import keys

# ZeroMQ names a socket's domain when it asks whether a key may connect.
REQUESTS, SUBSCRIBERS, CONSUMERS = "requests", "subscribers", "consumers"
_PATTERN = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}\*?|\*")

log = logging.getLogger(__name__)


def topic(model: str) -> str:
    """A model's name with an end, so that one test of a prefix serves for whole names too."""
    return f"{model}/"


class Rights(NamedTuple):
    """The prefixes of the topics of the models that a key may read, and may write."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()

    def may_read(self, model: str) -> bool:
        return topic(model).startswith(self.reads)

    def may_write(self, model: str) -> bool:
        return topic(model).startswith(self.writes)

    def reads_all_of(self, other: "Rights") -> bool:
        return all(prefix.startswith(self.reads) for prefix in other.reads)


NO_RIGHTS, ALL_RIGHTS = Rights(), Rights(("",), ("",))


class _Grant(msgspec.Struct, forbid_unknown_fields=True):
    keys: Annotated[str, msgspec.Meta(min_length=1)]  # an empty path would mean every key beside the file
    read: list[str] = []
    write: list[str] = []


class _AccessFile(msgspec.Struct, forbid_unknown_fields=True):
    allow: list[_Grant] = []


class Access:
    """A server's own key pair, and the rights of its clients' public keys.

    Parameters
    ----------
    readers, writers : paths
        Key files, or folders of .key files, with rights to every model.
    file : path, optional
        A TOML file that gives keys rights to some models. See docs/service.md.
    """

    def __init__(
        self,
        pair: tuple[bytes, bytes],
        readers: Iterable[FilePath] = (),
        writers: Iterable[FilePath] = (),
        file: FilePath | None = None,
    ) -> None:
        self.public, self.secret = pair
        self.file = Path(file) if file else None
        self._grants = [_Grant(os.fspath(path), read=["*"]) for path in readers]
        self._grants += [_Grant(os.fspath(path), write=["*"]) for path in writers]
        self._listeners: set[str] = set()  # the keys that have been let in to the output or the events
        self.rights = self.read_lists()

    def read_lists(self) -> dict[str, Rights]:
        """Each key's rights, as the files give them now."""
        rights: dict[str, Rights] = {}
        for grant in self._grants + (_read_grants(self.file) if self.file else []):
            reads, writes = _prefixes(grant.read + grant.write), _prefixes(grant.write)
            place = Path(grant.keys)
            for file in place.glob("*.key") if place.is_dir() else [place]:
                key = keys.public_key(file).decode()
                before = rights.get(key, NO_RIGHTS)
                rights[key] = Rights(before.reads + reads, before.writes + writes)
        return rights

    def adopt(self, rights: dict[str, Rights]) -> bool:
        """Go by these rights from now on. Return whether a listener has lost any, and must be cut off."""
        before, self.rights = self.rights, rights
        losers = {
            key
            for key in list(self._listeners)
            if not rights.get(key, NO_RIGHTS).reads_all_of(before.get(key, ALL_RIGHTS))
        }
        self._listeners -= losers
        return bool(losers)

    def callback(self, domain: str, key: bytes) -> bool:
        """What pyzmq's authenticator asks about each client that connects."""
        name = key.decode()
        if domain != REQUESTS and name in self.rights:
            self._listeners.add(name)  # before its rights are read, so that a reload cannot miss it
        rights = self.rights.get(name, NO_RIGHTS)
        if not rights.reads:
            log.warning("turned away the unlisted key %r", name)
            return False
        if domain == CONSUMERS and not rights.reads_all_of(ALL_RIGHTS):
            log.warning(
                "turned away the key %r from a PUSH socket, which carries every model's messages", name
            )
            return False
        return True


def _read_grants(file: Path) -> list[_Grant]:
    try:
        grants = msgspec.toml.decode(file.read_text("utf-8-sig"), type=_AccessFile).allow
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise InputError(
            f"cannot read {file} ({error}); write [[allow]] tables with `keys`, `read` and `write`, in UTF-8"
        ) from None
    return [_Grant(str(file.parent / grant.keys), grant.read, grant.write) for grant in grants]


def _prefixes(patterns: list[str]) -> tuple[str, ...]:
    for pattern in patterns:
        if not _PATTERN.fullmatch(pattern):
            raise InputError(f"{pattern!r:.80} matches no model; write a name, or the start of one and a *")
    return tuple(pattern[:-1] if pattern.endswith("*") else topic(pattern) for pattern in patterns)
