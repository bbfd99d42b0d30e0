"""From messages to replies: decode, check the right to write, call the models in order, batch what waits."""

import logging
import time
from collections import Counter
from itertools import groupby
from typing import Any

import msgspec

from openknn import archive
from openknn.errors import ForbiddenError, OpenKNNError, ProtocolError, ServiceError
from openknn.service import protocol
from openknn.service.catalog import Catalog
from openknn.service.forms import FORGOTTEN, VERDICT, VERDICTS
from openknn.service.operations import ADMINISTRATION, DEFAULT_KIND, Effect, Operation, Request
from openknn.service.protocol import Codec, Failure, Reply
from openknn.service.verdicts import Detail, spell_verdict, spell_verdicts

log = logging.getLogger(__name__)


class Call(msgspec.Struct, gc=False):
    """One message on its way through the server."""

    message: bytes | None  # None for a message of more than one frame
    may_write: bool
    route: Any = None
    codec: Codec = protocol.JSON
    reply: Any = None
    attachment: Any = ()  # frames that follow the reply


class Dispatcher:
    """Answers calls from a catalog's models. No reply may leave before the next `commit`."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.requests: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter(replies=0, output=0, events=0)
        self._written: set[str] = set()
        self._started = time.monotonic()

    def answer(self, calls: list[Call], *, streamed: bool) -> None:
        """Give each call its reply."""
        accepted = [(call, request) for call in calls if (request := self._accept(call, streamed))]
        for (operation, name, detail), pairs in groupby(accepted, _likeness):
            detail = detail or ("brief" if streamed else "full")
            run = list(pairs)
            self.requests[operation.name] += len(run)
            if operation.writes:
                self._written.add(name)
            if not (operation.batch and len(run) > 1 and self._answer_together(run, name, detail)):
                for call, request in run:
                    self._answer_alone(call, request, detail)

    def commit(self, *, everything: bool = False) -> list[dict[str, Any]]:
        """Put the writes on disk, and return the events that they caused."""
        opened, events = self.catalog.opened, []
        for name in opened.keys() if everything else opened.keys() & self._written:
            for number, event in opened[name].commit():
                events.append({"model": name, "number": number, **msgspec.to_builtins(event)})
        self._written.clear()
        return events

    def stats(self) -> dict[str, Any]:
        return {
            "uptime": time.monotonic() - self._started,
            "durable": self.catalog.folder is not None,
            "requests": dict(self.requests),
            "errors": dict(self.errors),
            "dropped": dict(self.dropped),
            "models": {name: hosted.stats() for name, hosted in sorted(self.catalog.opened.items())},
        }

    def _accept(self, call: Call, streamed: bool) -> Request | None:
        if call.message is None:
            call.reply = Reply(False, error=self._failure(ProtocolError("a request is exactly one frame")))
            return None
        codec = call.codec = protocol.codec_of(call.message)
        try:
            request, key = codec.read_request(call.message)
            operation = request.operation
            if operation.effect is not Effect.READ and not call.may_write:
                raise ForbiddenError(f"this client's key may only read, and {operation.name} needs more")
            if streamed and operation in ADMINISTRATION:
                raise ProtocolError(f"{operation.name} is not taken from a stream; use the request socket")
        except Exception as error:
            call.reply = Reply(False, error=self._failure(error), key=codec.key_of(call.message))
            return None
        call.reply = Reply(True, key=key)
        return request

    def _answer_together(self, run: list[tuple[Call, Request]], name: str, detail: Detail) -> bool:
        try:
            verdicts = self.catalog[name].call_together([request for _, request in run])
        except Exception:
            return False  # nothing has changed, and one by one each request meets its own error
        if verdicts is None:
            return False
        for (call, _), result in zip(run, spell_verdicts(verdicts, detail), strict=True):
            call.reply.result = result
        return True

    def _answer_alone(self, call: Call, request: Request, detail: Detail) -> None:
        operation = request.operation
        try:
            if operation in ADMINISTRATION:
                call.reply.result = self._administer(call, request)
            else:
                call.reply.result = _spell(operation, self.catalog[request.model].call(request), detail)
        except Exception as error:
            call.reply.ok, call.reply.error = False, self._failure(error)

    def _administer(self, call: Call, request: Request) -> Any:
        catalog, name = self.catalog, request.model
        match request.operation.name:
            case "ping":
                return {"protocol": protocol.VERSION}
            case "stats":
                return self.stats()
            case "create":
                self._create(name, **request.operation.arguments(request))
            case "drop":
                catalog.drop(name)
            case "snapshot":
                catalog[name].snapshot()
            case "download":
                hosted = catalog[name]
                call.attachment = list(archive.pieces(hosted.kind, hosted.sound_model().state()))
                return hosted.kind
        return None

    def _create(self, name: str, kind: str = DEFAULT_KIND, options: dict[str, Any] | None = None) -> None:
        # An encoder's name would let a client choose what the server downloads and runs.
        encoders = (hosted.sound_model().options.get("encoder") for hosted in self.catalog.opened.values())
        if options and options.get("encoder") is not None and options["encoder"] not in encoders:
            raise ForbiddenError(
                "a client cannot choose an encoder; start the server with --set encoder=NAME"
            )
        self.catalog.create(name, kind, options or {})

    def _failure(self, error: Exception) -> Failure:
        if not isinstance(error, OpenKNNError):
            log.error("a request failed unexpectedly", exc_info=error)
            error = ServiceError(f"the server failed with {type(error).__name__}; its log has the details")
        self.errors[error.code] += 1
        return Failure.of(error)


def _likeness(pair: tuple[Call, Request]) -> tuple[Operation, str, Detail | None]:
    request = pair[1]
    return request.operation, request.model, request.detail


def _spell(operation: Operation, result: Any, detail: Detail) -> Any:
    if operation.result is VERDICT:
        return spell_verdict(result, detail)
    if operation.result is VERDICTS and detail != "packed":
        return spell_verdicts(result, detail)
    if operation.result is FORGOTTEN and detail != "packed":
        return int(result)
    return operation.result.pack(result)
