"""Starting a server, and its loop: take requests, hand them to the models' threads, and send the replies."""

import gc
import logging
import math
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import zmq
from threadpoolctl import threadpool_limits

from openknn.errors import InputError
from openknn.search.parallel import thread_count
from openknn.service import addresses, loopback, protocol, snapshots
from openknn.service.access import Access, Rights
from openknn.service.budget import Budget
from openknn.service.calls import Call
from openknn.service.catalog import SHARDS_FOLDER, Catalog, differences, new_model
from openknn.service.inlets import Inlet
from openknn.service.operations import DEFAULT_KIND, DEFAULT_MODEL, OPERATIONS, model_class
from openknn.service.outlets import Outlet, open_outlet
from openknn.service.replies import Unanswered
from openknn.service.scheduler import Scheduler
from openknn.service.sockets import Sockets, check_address
from openknn.service.warm_up import wake, warm_up
from openknn.service.workers import Workers

# Past this many unanswered messages, or this many bytes of them, a socket is not read until there is room.
MAX_REQUESTS, MAX_STREAMED = (100_000, 2**30), (1_024, 2**26)
_WORKERS_PER_THREAD = 16  # many wait for the disk, and a few long calls must not hold them all
_SWITCH_SECONDS = 250e-6  # how long a thread may keep the interpreter from another; a verdict needs it often
_TICK_SECONDS = 0.2  # how often an idle server looks for a signal
_UPKEEP_SECONDS = 1.0
_DRAIN_SECONDS = 2.0  # how long a server that was told to stop goes on with what is waiting
_READABLE = int(zmq.POLLIN)

log = logging.getLogger(__name__)

Endpoint = tuple[str, str]  # a socket pattern and an address


@dataclass(frozen=True)
class Settings:
    """What `openknn serve` was told. Its help explains each."""

    bind: str
    data: Path | None
    options: dict[str, Any] = field(default_factory=dict)
    load: Path | None = None
    access: Access | None = None
    input: Endpoint | None = None
    topic: str = ""
    output: Endpoint | None = None
    events: Endpoint | None = None
    metrics: tuple[str, int] | None = None
    budget: float = math.inf
    new_store: Callable[..., Any] | None = None  # makes a ShardedStore, given its `folder`

    def __post_init__(self) -> None:
        streams = [endpoint[1] for endpoint in (self.input, self.output, self.events) if endpoint]
        for address in (self.bind, *streams):
            check_address(address, self.access)
        if self.output and not self.input:
            raise InputError("--output carries the replies to --input; give both")
        if self.access and not self.access.rights:
            raise InputError(
                "no client could connect; list public keys with --allow-read, --allow-write or --access"
            )


def serve(settings: Settings) -> None:
    """Run a server until SIGTERM or SIGINT."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the loop runs, stop at once
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # The shards are one resource, for which the models take turns.
    n_workers = 1 if settings.new_store else _WORKERS_PER_THREAD * thread_count()
    catalog = Catalog(settings.data, snapshots.forked if sys.platform == "linux" else snapshots.copied)
    try:
        if settings.new_store and catalog.folder:
            catalog.store = settings.new_store(folder=catalog.folder / SHARDS_FOLDER)
        warm_up()
        # BLAS's threads know nothing of a quota, and a fork hangs if it finds them at work.
        threadpool_limits(1, "blas")
        gc.freeze()  # or each full collection would walk all of numba while clients wait
        _open_default_model(catalog, settings)
        sys.setswitchinterval(_SWITCH_SECONDS)
        with (
            Sockets(settings.access, streaming=bool(settings.input)) as sockets,
            closing(Workers(n_workers)) as workers,
        ):
            Server(catalog, sockets, workers, settings).run()
    finally:
        catalog.close()
        if catalog.store is not None:
            catalog.store.close()
    log.info("stopped")


def _open_default_model(catalog: Catalog, settings: Settings) -> None:
    options = settings.options
    wanted = new_model(DEFAULT_KIND, options)
    wake(wanted)  # a misspelt encoder must not be stored
    is_new = DEFAULT_MODEL not in catalog.names or catalog.is_untouched(DEFAULT_MODEL)
    if settings.load and is_new:
        catalog.add(DEFAULT_MODEL, DEFAULT_KIND, model_class(DEFAULT_KIND).load(settings.load, catalog.store))
    elif settings.load:
        log.info("%s is not loaded, as the data folder has a default model already", settings.load)
    elif is_new and (options or DEFAULT_MODEL not in catalog.names):
        catalog.create(DEFAULT_MODEL, DEFAULT_KIND, options)
    hosted = catalog[DEFAULT_MODEL]
    if names := differences(wanted.options, hosted.sound_model().options, options):
        request = OPERATIONS["set_options"].pack((), {name: options[name] for name in names})
        hosted.call(protocol.MSGPACK.decode_request(protocol.write_request(request)))
        hosted.commit()
        log.info("changed the default model's %s", ", ".join(names))
    wake(hosted.sound_model())
    log.info(
        "model %s holds %d, and there are %d in all",
        DEFAULT_MODEL,
        len(hosted.sound_model()),
        len(catalog.names),
    )


class Server:
    """The sockets of one server, and the loop over them."""

    def __init__(self, catalog: Catalog, sockets: Sockets, workers: Workers, settings: Settings) -> None:
        self._sockets, self._workers, self._unanswered = sockets, workers, Unanswered()
        self._scheduler = Scheduler(catalog, workers, Budget(settings.budget), self._deliver)
        self._dropped = self._scheduler.tally.dropped
        self._is_stopping = self._should_reload = self._is_reloading = False
        self._bell, self._n_streamed = workers.bell.fileno(), 0
        self._reported: Counter[str] = Counter()
        self._unheard: protocol.Failure | None = None
        self._input = None
        if settings.input:
            self._input = Inlet(sockets.open(*settings.input), settings.access)
            if settings.input[0] == "sub":
                self._input.socket.subscribe(settings.topic)
        self._output = self._open_outlet(settings.output, "output")
        self._events = self._open_outlet(settings.events, "events")
        self._outlets = [outlet for outlet in (self._output, self._events) if outlet]
        # A PUSH sender can be made to wait. A publisher would drop messages where nobody counts them.
        self._can_pause = bool(settings.input and settings.input[0] == "pull")
        if settings.metrics:
            from openknn.service.metrics import exporting

            sockets.enter_context(exporting(self._scheduler, *settings.metrics))
        self._open_requests(settings)

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_is_stopping", True))
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_should_reload", True))
        log.info("listening on %s", self._address)
        upkeep_at = time.monotonic() + _UPKEEP_SECONDS
        while not self._is_stopping:
            self._attend(_TICK_SECONDS)
            if self._should_reload and not self._is_reloading:
                self._reload()
            if time.monotonic() > upkeep_at:
                upkeep_at = time.monotonic() + _UPKEEP_SECONDS
                self._scheduler.tick()
                self._sockets.look_after()
                self._report()
        self._drain()

    def _open_outlet(self, endpoint: Endpoint | None, name: str) -> Outlet | None:
        return open_outlet(self._sockets, *endpoint, name, self._dropped) if endpoint else None

    def _open_requests(self, settings: Settings) -> None:
        if settings.bind == addresses.default_address():
            addresses.home().mkdir(mode=0o700, parents=True, exist_ok=True)
        if loopback.is_needed() and not settings.access and (path := addresses.socket_file(settings.bind)):
            self._requests, self._address = Inlet(*self._sockets.open_for_owner(path)), settings.bind
        else:
            self._requests = Inlet(self._sockets.open("router", settings.bind), settings.access)
            self._address = self._requests.socket.get_string(zmq.LAST_ENDPOINT)
        self._requests.socket.router_mandatory = True

    def _attend(self, patience: float) -> bool:
        """Serve the sockets that are ready, and say whether any was."""
        watched: list[tuple[Any, int]] = [(self._bell, _READABLE)]
        for outlet in self._outlets:
            if outlet.awaited:
                watched.append((outlet.socket, outlet.awaited))
        if self._unanswered.requests.is_below(*MAX_REQUESTS):
            watched.append((self._requests.socket, _READABLE))
        if self._input and self._has_room_for_the_stream():
            watched.append((self._input.socket, _READABLE))
        ready = zmq.zmq_poll(watched, int(patience * 1_000))
        for socket, _ in ready:
            if socket is self._requests.socket:
                self._take(self._requests)
            elif socket == self._bell:
                self._workers.collect()
            elif self._input and socket is self._input.socket:
                self._take(self._input)
            else:
                for outlet in self._outlets:
                    outlet.attend()
        return bool(ready)

    def _has_room_for_the_stream(self) -> bool:
        is_blocked = self._can_pause and self._output and self._output.backlog
        return not is_blocked and self._unanswered.stream.is_below(*MAX_STREAMED)

    def _take(self, inlet: Inlet) -> None:
        calls = inlet.take()
        self._unanswered.add(calls)
        self._scheduler.take(calls)

    def _deliver(self, answered: list[Call], events: list[dict[str, Any]]) -> None:
        streamed = []
        for call in self._unanswered.release(answered):
            if call.route is None:
                streamed.append(call)
            elif not self._requests.reply(call):
                self._dropped["replies"] += 1
        if streamed and self._output:
            for call in streamed:
                self._n_streamed = call.reply.number = self._n_streamed + 1
            models = [call.request.model if call.request else call.meant_for for call in streamed]
            self._output.send([call.codec.encode(call.reply) for call in streamed], models)
        elif streamed:
            self._unheard = next((call.reply.error for call in streamed if call.reply.error), self._unheard)
        if events and self._events:
            self._events.send(list(map(protocol.JSON.encode, events)), [event["model"] for event in events])

    def _reload(self) -> None:
        """Read the lists of keys again. There may be many files, so it is done off the loop."""
        self._should_reload = False
        if not (access := self._sockets.access):
            return

        def read() -> dict[str, Rights] | None:
            try:
                return access.read_lists()
            except (InputError, OSError) as error:
                log.error("the lists of keys stay as they were: %s", error)
                return None

        def adopt(rights: dict[str, Rights] | None) -> None:
            self._is_reloading = False
            if rights is not None:
                if access.adopt(rights):
                    for outlet in self._outlets:
                        outlet.cut_off_peers()
                log.info("reloaded the lists, which have %d keys", len(rights))

        self._is_reloading = True
        self._workers.start(read, adopt)

    def _drain(self) -> None:
        """Go on for a moment with what is waiting, and then finish only what has begun."""
        deadline, unanswered = time.monotonic() + _DRAIN_SECONDS, self._unanswered
        while time.monotonic() < deadline:
            if not (self._attend(0.02) or unanswered.requests.count or unanswered.stream.count):
                break
        self._scheduler.stop()
        while self._workers.are_busy:
            self._workers.collect()
        for outlet in self._outlets:
            outlet.shed(0)
        if unanswered.stream.count:
            log.warning("stopped with %d of the input's requests unanswered", unanswered.stream.count)
        self._report()

    def _report(self) -> None:
        """Log what no client has been told."""
        if (dropped := +self._dropped) != self._reported:
            self._reported = dropped
            log.warning("messages dropped since the start: %s", dict(dropped))
        if self._unheard:
            log.warning("the input's requests are being refused, the latest with %r", self._unheard.message)
            self._unheard = None
