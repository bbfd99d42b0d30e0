"""What the two clients share: the verbs from the table, numbered requests, and the reading of replies."""

import copy
import os
import secrets
from collections.abc import Hashable
from typing import Any, Self

from openknn.archive import FilePath, replacing
from openknn.errors import InputError, NoReplyError
from openknn.recognition.results import Example
from openknn.service import protocol
from openknn.service.link import Target
from openknn.service.operations import (
    DEFAULT_KIND,
    DEFAULT_MODEL,
    KINDS,
    METHODS,
    OPERATIONS,
    PROPERTIES,
    Operation,
    Request,
)
from openknn.service.protocol import Reply

_VERBS = {kind: {op.method: op for op in METHODS + PROPERTIES if op.kind == kind} for kind in KINDS}
_READ_ONLY = {operation.method for operation in PROPERTIES} | {"encoder"}


class Connection:
    """A numbered run of requests from one process. A subclass carries them."""

    def __init__(self, target: Target) -> None:
        self._target, self._name, self._seq = target, secrets.token_hex(12), 0

    def is_spent(self) -> bool:
        """Whether it can never be used again. If so, it has let go of its sockets."""
        return False

    def _message(self, request: Request, oldest: int = 0) -> bytes:
        """The next request, whose key is the new `_seq`. No reply older than `oldest` is still awaited."""
        self._seq += 1
        request.key = self._seq  # type: ignore[assignment]  # only the server leaves it undecoded
        if request.operation.writes:
            request.client, request.seq, request.ack = self._name, self._seq, oldest or self._seq
        message = protocol.write_request(request)
        if len(message) > protocol.MAX_UNPACKED_BYTES:
            protocol.MSGPACK.check_size(message)
        return message

    def _silence(self, operation: Operation, timeout: float, connected: bool) -> NoReplyError:
        cure = "it may be busy: raise `timeout`" if connected else "is `openknn serve` running there?"
        doubt = " (the write may yet have been applied)" if operation.writes else ""
        return NoReplyError(
            f"no reply to {operation.name} from {self._target.address} in {timeout:g} s{doubt}; {cure}"
        )


class Pages:
    """The requests for one call of `examples`, as a server gives only a page at a time."""

    operation = OPERATIONS["examples"]

    def __init__(self, args: tuple, kwargs: dict[str, Any]) -> None:
        self.found: list[Example] = []
        self.next: dict[str, Any] | None = self.operation.signature.bind(*args, **kwargs).arguments

    def add(self, page: list[Example]) -> None:
        """Take the reply to `next`, which then becomes None or the arguments for the page after."""
        self.found += page
        asked = self.next or {}
        limit = asked.get("limit") and asked["limit"] - len(page)
        self.next = asked | {"after": page[-1].id, "limit": limit} if page and limit != 0 else None


class Remote:
    """A model on a server. A subclass says how `_call` waits."""

    def __init__(
        self,
        address: str | None = None,
        timeout: float = 60.0,
        *,
        model: str = DEFAULT_MODEL,
        kind: str = DEFAULT_KIND,
        key: FilePath | None = None,
        server_key: FilePath | None = None,
    ) -> None:
        if not timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
        self.timeout, self.model, self.kind = timeout, model, _checked(kind)
        self._target = Target(address, key, server_key)
        self._is_borrowing = False  # whether the connection is another client's to close
        self._connections: dict[tuple[int, Hashable], Any] = {}  # by process, and by what else divides them

    def using(self, model: str, kind: str | None = None) -> Self:
        """A client of another model, on this client's connection. It is cheap, and needs no closing."""
        other = copy.copy(self)
        other._is_borrowing = True
        other.model, other.kind, other._connections = model, _checked(kind or self.kind), self._connections
        return other

    def ping(self) -> Any:
        """The version of the server's protocol."""
        return self._call(OPERATIONS["ping"], (), {})

    def stats(self) -> Any:
        """The server's counts of requests, errors and dropped messages, and its models."""
        return self._call(OPERATIONS["stats"], (), {})

    def create(self, **options: Any) -> Any:
        """Make this client's model with these options. It may exist already, if it has them."""
        return self._call(OPERATIONS["create"], (self.kind, options), {})

    def drop(self) -> Any:
        """Delete this client's model and its files."""
        return self._call(OPERATIONS["drop"], (), {})

    def snapshot(self) -> Any:
        """Take a snapshot now, which clears the bytes of removed points from the server's files."""
        return self._call(OPERATIONS["snapshot"], (), {})

    def __getattr__(self, name: str) -> Any:
        operation = _VERBS.get(vars(self).get("kind", ""), {}).get(name)
        if operation is None:
            raise AttributeError(f"{type(self).__name__} has no verb {name!r}")
        if operation in PROPERTIES:
            return self._call(operation, (), {})

        def verb(*args: Any, **kwargs: Any) -> Any:
            return self._call(operation, args, kwargs)

        vars(verb).update(__signature__=operation.signature)
        verb.__name__, verb.__doc__ = name, f"`{KINDS[self.kind]}.{name}`, on the server."
        vars(self)[name] = verb
        return verb

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _READ_ONLY:
            raise AttributeError(f"{name} is the model's, and cannot be set; `set_options` changes an option")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own connection. A pickle holds the client's secret key, if it has one."""
        own = {name: value for name, value in vars(self).items() if name not in _VERBS[self.kind]}
        return own | {"_connections": {}, "_is_borrowing": False}

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_VERBS[self.kind]})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._target.address!r}, model={self.model!r})"

    def _call(self, operation: Operation, args: tuple, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _length(self) -> Any:
        return self._call(_VERBS[self.kind]["__len__"], (), {})

    def _connection(self, new: type[Connection], scope: Hashable = None) -> Any:
        """This process's own. On its parent's, a forked child's writes would pass for repeats."""
        connections, key = self._connections, (os.getpid(), scope)
        if key not in connections:
            for other, connection in connections.copy().items():
                if other[0] != key[0] or connection.is_spent():
                    connections.pop(other, None)
            connections.setdefault(key, new(self._target))
        return connections[key]

    def _result(self, operation: Operation, reply: Reply, attachment: list[Any]) -> Any:
        if reply.error:
            raise reply.error.exception()
        result = operation.unpack(reply.report or reply.result)
        return (result, attachment) if attachment else result


def _checked(kind: str) -> str:
    if kind not in KINDS:
        raise InputError(f"there is no kind of model {kind!r}; choose from {', '.join(KINDS)}")
    return kind


def write_frames(path: FilePath, frames: list[Any], *, private: bool = False) -> None:
    """Save the file that came with a reply."""
    with replacing(path, private=private) as file:
        file.writelines(frames)
