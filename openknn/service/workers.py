"""The threads that do the models' work, so that the socket loop never waits for it."""

import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

Job = tuple[Callable[[], Any], Callable[[Any], None]]


class Workers:
    """Up to `most` threads, for one other thread to hand work to.

    A ThreadPoolExecutor would go round all its threads, each with a cold cache and a heap of its own. Here
    the one that finished last gets the next job.

    Attributes
    ----------
    bell : socket
        Becomes readable when there is something to `collect`.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._threads: list[tuple[threading.Thread, SimpleQueue]] = []
        self._idle: list[SimpleQueue] = []  # each thread's inbox
        self._waiting: deque[Job] = deque()
        self._finished: deque[tuple[SimpleQueue, Callable[[], None]]] = deque()
        self.bell, self._rope = socket.socketpair()

    @property
    def are_busy(self) -> bool:
        return len(self._idle) < len(self._threads)

    def start(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """Have a thread call `work`. `collect` will pass its result to `then`, or raise what it raised."""
        if not self._threads:
            self._hire()
        elif not self._idle and len(self._threads) < self._most:
            with suppress(RuntimeError):  # the system allows no more, so the job waits for one that there is
                self._hire()
        if self._idle:
            self._idle.pop().put((work, then))
        else:
            self._waiting.append((work, then))

    def collect(self) -> None:
        self.bell.recv(4_096)
        while self._finished:
            inbox, then = self._finished.popleft()
            if self._waiting:
                inbox.put(self._waiting.popleft())
            else:
                self._idle.append(inbox)
            then()

    def abandon_waiting(self) -> None:
        """Drop the jobs that have not begun."""
        self._waiting.clear()

    def close(self) -> None:
        """Wait for the jobs that have begun."""
        for _, inbox in self._threads:
            inbox.put(None)
        for thread, _ in self._threads:
            thread.join()
        self.bell.close()
        self._rope.close()

    def _hire(self) -> None:
        inbox: SimpleQueue = SimpleQueue()
        thread = threading.Thread(target=self._serve, args=(inbox,), name="worker")
        thread.start()
        self._threads.append((thread, inbox))
        self._idle.append(inbox)

    def _serve(self, inbox: SimpleQueue) -> None:
        while self._do(inbox, inbox.get()):
            self._rope.send(b"\0")

    def _do(self, inbox: SimpleQueue, job: Job | None) -> bool:
        if job is None:
            return False
        work, then = job
        try:
            self._finished.append((inbox, partial(then, work())))
        except BaseException as error:
            self._finished.append((inbox, partial(_raise, error)))
        return True


def _raise(error: BaseException) -> None:
    raise error
