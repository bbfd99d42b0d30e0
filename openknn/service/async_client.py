"""The asyncio client, which keeps many requests in flight."""

import asyncio
from collections.abc import Callable
from typing import Any, Self
from weakref import WeakValueDictionary

import zmq

from openknn import archive
from openknn.errors import ForbiddenError
from openknn.recognition.results import REEMBEDDED, Example, new_inputs
from openknn.service import protocol
from openknn.service.link import CHECK_SECONDS, Link, Target
from openknn.service.operations import OPERATIONS, Operation, Request
from openknn.service.protocol import Reply
from openknn.service.remote import Connection, Pages, Remote, write_frames

# Requests in flight for one model, and for all: fewer than the replies that a server queues for one client.
WINDOW, SHARED_WINDOW = 256, 900
_READABLE = int(zmq.POLLIN)


class AsyncClient(Remote):
    """`Client` for asyncio: await each verb and property, and `size()` in place of `len`.

    The calls of one event loop share a connection. The server applies each model's in the order in which
    they began, each once, also across a restart. The parameters are those of `Client`.

    Examples
    --------
    >>> import asyncio
    >>> from openknn.service.process import ServerProcess
    >>> async def main(address):
    ...     async with AsyncClient(address) as client:
    ...         return await asyncio.gather(*(client.learn([x, 0.0], "ada") for x in range(3)))
    >>> with ServerProcess() as server:
    ...     asyncio.run(main(server.address))
    [0, 1, 2]
    """

    async def size(self) -> int:
        """What `len` gives for a local model."""
        return await self._length()

    async def save(self, path: archive.FilePath) -> None:
        """Write the model, as it is at one moment, to a file on this machine."""
        _, frames = await self._call(OPERATIONS["download"], (), {})
        await asyncio.to_thread(write_frames, path, frames)

    async def examples(self, *args: Any, **kwargs: Any) -> list[Example]:
        """As `Client.examples`."""
        pages = Pages(args, kwargs)
        while pages.next is not None:
            pages.add(await self._call(pages.operation, (), pages.next))
        return pages.found

    async def reembed(
        self, function: Callable[[Example], Any] | None = None, encoder: str | None = None
    ) -> None:
        """As `Client.reembed`. The function runs in a thread."""
        examples = [each for origin in REEMBEDDED for each in await self.examples(origin=origin)]
        await self.replace_vectors(*await asyncio.to_thread(new_inputs, examples, function), encoder)

    async def close(self) -> None:
        """Let go of this event loop's connection, and cancel the calls that are under way on it."""
        if not self._is_borrowing:
            self._connection(_Pipeline, asyncio.get_running_loop()).close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, operation: Operation, args: tuple, kwargs: dict[str, Any]) -> Any:
        request = operation.pack(args, kwargs, model=self.model, detail="packed", ordered=False)
        pipeline = self._connection(_Pipeline, asyncio.get_running_loop())
        return self._result(operation, *await pipeline.ask(request, self.timeout))


class _Pipeline(Connection):
    """The requests that one event loop has in flight."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._loop, self._connected = asyncio.get_running_loop(), False
        self._link: Link | None = None
        self._unanswered: dict[int, tuple[bytes, asyncio.Future]] = {}  # by key, oldest first
        self._shared_window = asyncio.Semaphore(SHARED_WINDOW)
        self._windows = WeakValueDictionary[str, asyncio.Semaphore]()

    async def ask(self, request: Request, timeout: float) -> tuple[Reply, list[Any]]:
        lane = "" if request.operation.name in ("ping", "stats") else request.model  # they wait for no model
        if (window := self._windows.get(lane)) is None:
            window = self._windows[lane] = asyncio.Semaphore(WINDOW)
        async with window, self._shared_window:
            message = self._message(request, oldest=next(iter(self._unanswered), 0))
            key, answer = self._seq, self._loop.create_future()
            link = self._link or self._connect()
            self._unanswered[key] = message, answer
            try:
                link.send(message)
                self._collect(link)  # ZeroMQ's descriptor signals once, and a send can use the signal up
                async with asyncio.timeout(timeout):
                    return await answer
            except TimeoutError:
                raise self._silence(request.operation, timeout, self._connected) from None
            finally:
                del self._unanswered[key]

    def close(self) -> None:
        for _, answer in self._unanswered.values():
            answer.cancel()
        self._hang_up()

    def is_spent(self) -> bool:
        if self._loop.is_closed() and self._link:
            self._link.close()
        return self._loop.is_closed()

    def _connect(self) -> Link:
        link = self._link = Link(self._target)
        self._loop.add_reader(link.socket.fileno(), self._collect, link)
        self._watch = self._loop.call_later(CHECK_SECONDS, self._check, link)
        return link

    def _collect(self, link: Link) -> None:
        while int(link.socket.get(zmq.EVENTS)) & _READABLE:
            body, attachment = link.receive()
            reply = protocol.read_reply(body)
            _, answer = self._unanswered.get(reply.key, (None, None))
            if answer and not answer.done():
                answer.set_result((reply, attachment))

    def _check(self, link: Link) -> None:
        waiting = [(message, answer) for message, answer in self._unanswered.values() if not answer.done()]
        try:
            self._connected = not link.is_broken()
        except ForbiddenError as error:
            self._hang_up()
            for _, answer in waiting:
                answer.set_exception(error)
            return
        if self._connected:
            self._watch = self._loop.call_later(CHECK_SECONDS, self._check, link)
            return
        self._hang_up()
        if waiting:
            link = self._connect()
            for message, _ in waiting:
                link.send(message)
            self._collect(link)

    def _hang_up(self) -> None:
        if self._link:
            self._watch.cancel()
            self._loop.remove_reader(self._link.socket.fileno())
            self._link.close()
            self._link = None
