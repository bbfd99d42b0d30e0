"""The asyncio client, which keeps many requests in flight."""

import asyncio
from typing import Any, Self

import zmq

from openknn import archive
from openknn.errors import ForbiddenError
from openknn.service import protocol
from openknn.service.link import CHECK_SECONDS, Link
from openknn.service.operations import OPERATIONS, Operation
from openknn.service.remote import Remote, write_frames

WINDOW = 256  # requests in flight, well within the replies that a server queues for one client
_READABLE = int(zmq.POLLIN)


class AsyncClient(Remote):
    """`Client` for asyncio: await each verb and property, and `size()` in place of `len`.

    Calls that run at the same time share one connection, and the server applies them in the order in which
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

    _link: Link | None

    async def size(self) -> int:
        """What `len` gives for a local model."""
        return await self._call(self._verbs["__len__"], (), {})

    async def save(self, path: archive.FilePath) -> None:
        """Write the model, as it is at one moment, to a file on this machine."""
        _, frames = await self._call(OPERATIONS["download"], (), {})
        await asyncio.to_thread(write_frames, path, frames)

    async def close(self) -> None:
        """Let go of the connection, and cancel the calls that are under way."""
        for _, answer in self._unanswered.values():
            answer.cancel()
        self._hang_up()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _begin(self) -> None:
        super()._begin()
        self._link, self._connected = None, False
        self._unanswered: dict[int, tuple[bytes, asyncio.Future]] = {}  # by key, oldest first
        self._window = asyncio.Semaphore(WINDOW)

    async def _call(self, operation: Operation, args: tuple, kwargs: dict[str, Any]) -> Any:
        loop = asyncio.get_running_loop()
        if self._link and self._loop is not loop:
            self._hang_up()
            self._begin()
        async with self._window:
            message = self._message(operation, args, kwargs, oldest=next(iter(self._unanswered), 0))
            key, answer = self._seq, loop.create_future()
            link = self._link or self._connect()
            self._unanswered[key] = message, answer
            try:
                link.send(message)
                self._collect(link)  # ZeroMQ's descriptor signals once, and a send can use the signal up
                async with asyncio.timeout(self.timeout):
                    reply, attachment = await answer
            except TimeoutError:
                raise self._silence(operation, self._connected) from None
            finally:
                del self._unanswered[key]
        return self._result(operation, reply, attachment)

    def _connect(self) -> Link:
        link = self._link = Link(self._target)
        self._loop = asyncio.get_running_loop()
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
