"""A model as the service holds it: called through requests, each write once, its events numbered."""

from typing import Any

import msgspec

from openknn.errors import InputError, ProtocolError
from openknn.recognition.results import Forgotten
from openknn.service.operations import PROPERTIES, Effect, Request
from openknn.service.protocol import MSGPACK
from openknn.service.receipts import UNKNOWN, Receipts


class Hosted:
    """A model in memory. `Stored` adds the disk."""

    def __init__(self, kind: str, model: Any) -> None:
        self.kind = kind
        self._events: list[tuple[int, Any]] = []
        self._adopt(model, Receipts(), 0)

    def sound_model(self) -> Any:
        """The model, for reading."""
        return self.model

    def call(self, request: Request) -> Any:
        """The result of a request. A write that comes a second time gets its first result."""
        operation = request.operation
        if operation.kind != self.kind:
            raise InputError(
                f"model {request.model!r} is of kind {self.kind!r}, which has no {operation.name}"
            )
        self.sound_model()
        if not operation.writes or getattr(request, "dry_run", False):
            return self._run([request])
        if self._receipts.has(request):
            return self._first_result(request)
        return self._write([request])

    def call_together(self, requests: list[Request]) -> Any:
        """The verdicts for requests of one operation, from one batch. None if they must go one by one."""
        operation = requests[0].operation
        if operation.kind != self.kind:
            return None
        self.sound_model()
        if not operation.writes:
            return self._run(requests)
        numbered = [request for request in requests if request.client is not None]
        distinct = {(request.client, request.seq) for request in numbered}
        if len(distinct) < len(numbered) or any(map(self._receipts.has, numbered)):
            return None
        return self._write(requests)

    def commit(self) -> list[tuple[int, Any]]:
        """Make the writes so far safe to acknowledge, and return their events, each with its number."""
        events, self._events = self._events, []
        self._size = len(self.model)
        return events

    def stats(self) -> dict[str, Any]:
        """As of the last commit. It leaves the model alone, so any thread may ask."""
        return {"kind": self.kind, "size": self._size, "events": self._event_count}

    def snapshot(self) -> None:
        """Leave on disk the present state and nothing older."""

    def close(self, *, snapshot: bool = True) -> None:
        """Let go of the files. The memory goes with the last reference, and waits for no collection."""
        if self._unsubscribe:
            self._unsubscribe()

    def _adopt(self, model: Any, receipts: Receipts, event_count: int) -> None:
        self.model, self._receipts, self._event_count = model, receipts, event_count
        self._size = len(model)
        self._unsubscribe = model.subscribe(self._note) if hasattr(model, "subscribe") else None

    def _note(self, event: Any) -> None:
        self._event_count += 1
        self._events.append((self._event_count, event))

    def _first_result(self, request: Request) -> Any:
        try:
            return request.operation.unpack(msgspec.msgpack.decode(self._receipts.result(request)))
        except msgspec.ValidationError:
            raise ProtocolError(f"seq {request.seq} was another write's; give each a higher one") from None

    def _write(self, requests: list[Request]) -> Any:
        result = self._run(requests)
        self._keep_receipts(requests, result)
        return result

    def _keep_receipts(self, requests: list[Any], result: Any) -> None:
        operation = requests[0].operation
        if operation.effect is Effect.ERASE:
            self._receipts.give_up_reports()  # they may hold the labels, refs or meta that are erased
        if isinstance(result, Forgotten):
            result = Forgotten(result, result.observations, [None] * len(result.observations))
        for row, request in enumerate(requests):
            if request.client is not None:
                own = result if len(requests) == 1 or result is UNKNOWN else result[row]
                encoded = None if own is UNKNOWN else MSGPACK.encode(operation.result.pack(own))
                self._receipts.keep(request, encoded)

    def _run(self, requests: list[Any]) -> Any:
        operation = requests[0].operation
        if len(requests) > 1:
            return getattr(self.model, operation.batch)(**operation.batch_arguments(requests))
        member = getattr(self.model, operation.method)
        return member if operation in PROPERTIES else member(**operation.arguments(requests[0]))
