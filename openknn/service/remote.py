"""What the two clients share: the verbs from the table, numbered requests, and the reading of replies."""

import secrets
from typing import Any

from openknn.archive import FilePath, replacing
from openknn.errors import InputError, NoReplyError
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
)
from openknn.service.protocol import Reply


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
        if kind not in KINDS:
            raise InputError(f"there is no kind of model {kind!r}; choose from {', '.join(KINDS)}")
        if not timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
        self.timeout, self.model, self.kind = timeout, model, kind
        self._target = Target(address, key, server_key)
        self._verbs = {op.method: op for op in METHODS + PROPERTIES if op.kind == kind}
        self._begin()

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
        operation = vars(self).get("_verbs", {}).get(name)
        if operation is None:
            raise AttributeError(f"{type(self).__name__} has no verb {name!r}")
        if operation in PROPERTIES:
            return self._call(operation, (), {})

        def verb(*args: Any, **kwargs: Any) -> Any:
            return self._call(operation, args, kwargs)

        vars(verb).update(__signature__=operation.signature)
        verb.__name__, verb.__doc__ = name, f"`{KINDS[self.kind]}.{name}`, on the server."
        setattr(self, name, verb)
        return verb

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._verbs})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._target.address!r}, model={self.model!r})"

    def _begin(self) -> None:
        self._name, self._seq = secrets.token_hex(12), 0

    def _call(self, operation: Operation, args: tuple, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _message(
        self, operation: Operation, args: tuple, kwargs: dict[str, Any], oldest: int = 0, model: str = ""
    ) -> bytes:
        """The next request, whose key is the new `_seq`. No reply older than `oldest` is still awaited."""
        self._seq += 1
        request = operation.pack(args, kwargs, model=model or self.model, key=self._seq, detail="packed")
        if operation.writes:
            request.client, request.seq, request.ack = self._name, self._seq, oldest or self._seq
        message = protocol.write_request(request)
        if len(message) > protocol.MAX_UNPACKED_BYTES:
            protocol.MSGPACK.check_size(message)
        return message

    def _result(self, operation: Operation, reply: Reply, attachment: list[Any]) -> Any:
        if reply.error:
            raise reply.error.exception()
        result = operation.unpack(reply.result)
        return (result, attachment) if attachment else result

    def _silence(self, operation: Operation, connected: bool) -> NoReplyError:
        cure = "it may be busy: raise `timeout`" if connected else "is `openknn serve` running there?"
        doubt = " (the write may yet have been applied)" if operation.writes else ""
        return NoReplyError(
            f"no reply to {operation.name} from {self._target.address} in {self.timeout:g} s{doubt}; {cure}"
        )


def write_frames(path: FilePath, frames: list[Any], *, private: bool = False) -> None:
    """Save the file that came with a reply."""
    with replacing(path, private=private) as file:
        file.writelines(frames)
