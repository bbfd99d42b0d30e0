"""What lets a client send a write again: the results of the writes that it may not have heard back about."""

from collections.abc import Callable
from typing import Any

import msgspec

from openknn.errors import ExpiredError
from openknn.service.operations import Request

MAX_CLIENTS = 10_000
MAX_UNANSWERED = 1_024  # for each client
MAX_BYTES = 64 * 2**20  # of results, beyond the newest
UNKNOWN = object()  # stands for the result of a write that was applied, where that cannot be had


class _Sender(msgspec.Struct, array_like=True):
    floor: int = 0  # every write below this is settled
    results: dict[int, bytes | None] = {}  # by seq, oldest first; None once the result is given up


class Receipts:
    """Encoded results by client and sequence number. Replaying the journal rebuilds them."""

    def __init__(self, state: Any = None) -> None:
        self._senders = msgspec.convert(state or {}, dict[str | None, _Sender])  # the last to write is last
        self._bytes = sum(map(_size, self._senders.values()))

    def state(self) -> dict[Any, Any]:
        return {client: [sender.floor, dict(sender.results)] for client, sender in self._senders.items()}

    def has(self, request: Request) -> bool:
        """Whether this write must not be applied, as it has been already or was given up."""
        sender = self._senders.get(request.client)
        if sender is None or request.seq is None:
            return False
        return request.seq < sender.floor or request.seq in sender.results

    def result(self, request: Request) -> bytes:
        sender = self._senders[request.client]
        if result := sender.results.get(request.seq or 0):
            return result
        fate = "was applied" if request.seq in sender.results else "is older than the client's later writes"
        raise ExpiredError(f"write {request.seq} {fate}, and its result is not held; do not send it again")

    def keep(self, request: Request, result: bytes | None) -> None:
        if self._bytes > MAX_BYTES:
            self._make_room()
        sender = self._senders.pop(request.client, None) or _Sender()
        self._senders[request.client] = sender
        sender.results[request.seq or 0] = result
        sender.floor = max(sender.floor, min(request.ack, request.seq or 0))
        self._bytes += len(result or b"")
        while sender.results:
            oldest = next(iter(sender.results))
            if oldest >= sender.floor and len(sender.results) <= MAX_UNANSWERED:
                break
            self._bytes -= len(sender.results.pop(oldest) or b"")
            sender.floor = max(sender.floor, oldest + 1)
        if len(self._senders) > MAX_CLIENTS:
            self._bytes -= _size(self._senders.pop(next(iter(self._senders))))

    def give_up_reports(self) -> None:
        """Drop all results but ids and counts. Their writes still count as applied."""
        for sender in self._senders.values():
            for seq, result in sender.results.items():
                if result and not _is_bare(result):
                    sender.results[seq] = None
                    self._bytes -= len(result)

    def rewrite(self, change: Callable[[bytes], bytes]) -> None:
        """Replace each result that is held."""
        for sender in self._senders.values():
            for seq, result in sender.results.items():
                if result:
                    changed = sender.results[seq] = change(result)
                    self._bytes += len(changed) - len(result)

    def _make_room(self) -> None:
        for sender in self._senders.values():
            if self._bytes <= MAX_BYTES // 2:
                return
            self._bytes -= _size(sender)
            sender.results = dict.fromkeys(sender.results)


def _is_bare(result: bytes) -> bool:
    try:
        msgspec.msgpack.decode(result, type=int | list[int] | None)
    except msgspec.ValidationError:
        return False
    return True


def _size(sender: _Sender) -> int:
    return sum(len(result) for result in sender.results.values() if result)
