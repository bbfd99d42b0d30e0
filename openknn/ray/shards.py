"""The driver's hold on its shards: calling them, and what happens while one is missing."""

import itertools
import logging
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from openknn import archive
from openknn.errors import InputError, StorageError
from openknn.ray import scratch
from openknn.ray.shard import Shard
from openknn.settings import as_count

MAX_SHARDS = 4_096
_START_SECONDS = 120.0  # a cluster may first have to add nodes
_RETRY_SECONDS = 1.0
_SECOND_LOOK_SECONDS = 0.1

log = logging.getLogger(__name__)


class Shards:
    """A Ray actor for each shard, with a folder of its own. Several indexes can share them, a part each."""

    def __init__(
        self, count: int, folder: archive.FilePath | None, address: str | None, timeout: float
    ) -> None:
        count = as_count(count, "shards", most=MAX_SHARDS)
        if not isinstance(timeout, int | float) or not 0 < timeout < 1e9:
            raise InputError(f"timeout must be a number of seconds above 0; got {timeout!r}")
        self._ray = ray = _connect(address)
        self._errors = ray.exceptions
        if folder is not None:
            folder = Path(folder).expanduser().resolve()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._temporary = tempfile.TemporaryDirectory(
            prefix="shards-", dir=folder, ignore_cleanup_errors=True
        )
        self.folder = Path(self._temporary.name)
        self._numbers, self._thread = itertools.count(), _Thread()
        self._parts: set[int] = set()
        self._unused: list[int] = []
        self._unanswered: dict[int, Any] = {}  # the ping of each shard that was found missing
        # Ray places at random what asks for nothing, and a sliver of a core would keep a whole task out.
        needs = {"num_cpus": 0, "memory": 2**20}
        actor = ray.remote(**needs, max_restarts=-1, max_task_retries=-1, concurrency_groups={"ping": 1})(
            Shard
        )
        self.actors: list[Any] = []
        try:
            for shard, place in zip(range(count), itertools.cycle(_places(ray))):
                (self.folder / str(shard)).mkdir(mode=0o700)
                self.actors.append(actor.options(scheduling_strategy=place).remote(self.folder / str(shard)))
            self.timeout = max(float(timeout), _START_SECONDS)
            self.sizes()
        except BaseException:
            self.close()
            raise
        self.timeout = float(timeout)

    def __len__(self) -> int:
        return len(self.actors)

    def sizes(self) -> list[int]:
        """How many points each shard holds, of all indexes."""
        return self.ask_all("open", list(self._parts.difference(self._unused)))

    def allocate(self, shape: Any, dtype: Any) -> np.ndarray:
        return scratch.allocate(self.folder, shape, dtype)

    def new_part(self, owner: object, arguments: tuple) -> int:
        """Have each shard make an `Index(*arguments)`, to last as long as `owner`. Return its number."""
        self.drop_unused()
        part = next(self._numbers)
        weakref.finalize(owner, self._unused.append, part)  # calling Ray from a finalizer could deadlock
        self.ask_all("create", part, arguments)
        self._parts.add(part)
        return part

    def drop_unused(self) -> None:
        if unused := self._unused[:]:
            self._parts.difference_update(unused)
            self.ask_all("drop", unused)
            self._unused[:] = [part for part in self._unused if part not in unused]

    def ask_all(self, method: str, *arguments: Any) -> list[Any]:
        return list(self.ask(method, dict.fromkeys(range(len(self)), arguments)).values())

    def ask(self, method: str, arguments: Mapping[int, tuple]) -> dict[int, Any]:
        """Call a method of some shards at once, each with its own arguments."""
        if not self.actors:
            raise StorageError("the ShardedStore is closed; make another, and load the model into it")
        if not self._thread.writes:
            for shard, ping in list(self._unanswered.items()):  # or each call would wait out the timeout
                self._fetch(shard, ping, _SECOND_LOOK_SECONDS)
                self._unanswered.pop(shard, None)

        def call(shard: int) -> Any:
            return getattr(self.actors[shard], method).remote(*arguments[shard])

        calls, results = {shard: call(shard) for shard in arguments}, {}
        for shard in calls:
            while shard not in results:
                try:
                    results[shard] = self._result(shard, calls[shard])
                except StorageError as error:
                    if not self._thread.writes or isinstance(error.__cause__, self._errors.ActorDiedError):
                        raise
                    log.warning("a change that has begun is waiting: %s", error)
                    time.sleep(_RETRY_SECONDS)
                    calls[shard] = call(shard)
        return results

    def changing(self, lock: Any = None) -> "_Change":
        """A context for a change of several steps, which a missing shard must not leave half made.

        Entering takes `lock`, and fails unless every shard is there. Inside, calls wait for a lost one.
        """
        return _Change(self, lock or threading.RLock(), self._thread)

    def close(self) -> None:
        """End the actors and delete their files."""
        while self.actors:
            actor = self.actors.pop()
            if self._ray.is_initialized():
                self._ray.kill(actor)
        self._temporary.cleanup()

    def _result(self, shard: int, call: Any) -> Any:
        """A call may take as long as it needs, while its shard shows that it is there."""
        while not self._ray.wait([call], timeout=self.timeout / 2)[0]:
            ping = self._unanswered[shard] = (
                self.actors[shard].ping.options(concurrency_group="ping").remote()
            )
            self._fetch(shard, ping, self.timeout / 2)
            self._unanswered.pop(shard, None)
        return self._fetch(shard, call, self.timeout)

    def _fetch(self, shard: int, call: Any, seconds: float) -> Any:
        try:
            return self._ray.get(call, timeout=seconds)
        except self._errors.RayTaskError as error:
            raise error.cause from None
        except self._errors.ActorDiedError as error:
            raise StorageError(f"shard {shard} has been ended for good; load the model again") from error
        except self._errors.RayError as error:
            raise StorageError(
                f"shard {shard} of {len(self)} is missing; Ray brings it back once a node can take it, so "
                "see `ray status` and try again"
            ) from error


class _Thread(threading.local):
    writes = 0  # how many `changing` blocks this thread is in


class _Change:
    def __init__(self, shards: Shards, lock: Any, thread: _Thread) -> None:
        self._shards, self._lock, self._thread = shards, lock, thread

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            if not self._thread.writes:
                self._shards.sizes()
        except BaseException:
            self._lock.release()
            raise
        self._thread.writes += 1

    def __exit__(self, failure: Any, *_: object) -> None:
        try:
            if failure is None:
                self._shards.drop_unused()
        finally:
            self._thread.writes -= 1
            self._lock.release()


def _places(ray: Any) -> list[Any]:
    """A wish for each node that has cores. Ray goes elsewhere if that node is lost."""
    prefer = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    return [prefer(node, soft=True) for node in nodes] or ["DEFAULT"]


def _connect(address: str | None) -> Any:
    try:
        import ray
    except ImportError:
        raise InputError("sharding needs Ray; install openknn's `ray` extra") from None
    if not ray.is_initialized():
        try:
            # Ray's own defaults are to ask for a token and, for a cluster started so, to send no statistics.
            ray.init(address, include_dashboard=False)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise InputError(f"cannot join the Ray cluster at {address!r}: {error}") from error
    return ray
