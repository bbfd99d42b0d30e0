"""The server's loop: take what waits, answer it in order, commit once, and only then reply."""

import gc
import logging
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import zmq

from openknn.errors import InputError
from openknn.service import addresses, protocol, snapshots
from openknn.service.catalog import SHARDS_FOLDER, Catalog, new_model
from openknn.service.dispatch import Dispatcher
from openknn.service.keys import Access
from openknn.service.operations import DEFAULT_KIND, DEFAULT_MODEL, model_class
from openknn.service.sockets import Inlet, Outlet, Sockets, check_address
from openknn.service.warm_up import wake, warm_up

_TICK_SECONDS = 0.2  # how often an idle server looks for a signal
_UPKEEP_SECONDS = 2.0
_DRAIN_SECONDS = 2.0  # how long a server that was told to stop goes on with what is waiting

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
    metrics: int | None = None
    new_store: Callable[..., Any] | None = None  # makes a ShardedStore, given its `folder`

    def __post_init__(self) -> None:
        streams = [endpoint[1] for endpoint in (self.input, self.output, self.events) if endpoint]
        for address in (self.bind, *streams):
            check_address(address, self.access)
        if self.output and not self.input:
            raise InputError("--output carries the replies to --input; give both")


def serve(settings: Settings) -> None:
    """Run a server until SIGTERM or SIGINT."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the loop runs, stop at once
    catalog = Catalog(settings.data, snapshots.forked if sys.platform == "linux" else snapshots.copied)
    try:
        if settings.new_store and catalog.folder:
            catalog.store = settings.new_store(folder=catalog.folder / SHARDS_FOLDER)
        warm_up(DEFAULT_KIND)
        gc.freeze()  # or each full collection would walk all of numba while clients wait
        _open_models(catalog, settings)
        with Sockets(settings.access, streaming=bool(settings.input)) as sockets:
            Server(Dispatcher(catalog), sockets, settings).run()
    finally:
        catalog.close()
        if catalog.store is not None:
            catalog.store.close()
    log.info("stopped")


def _open_models(catalog: Catalog, settings: Settings) -> None:
    wake(DEFAULT_KIND, new_model(DEFAULT_KIND, settings.options))  # a misspelt encoder must not be stored
    if settings.load:
        catalog.add(DEFAULT_MODEL, DEFAULT_KIND, model_class(DEFAULT_KIND).load(settings.load, catalog.store))
    if settings.options or DEFAULT_MODEL not in catalog.names:
        catalog.create(DEFAULT_MODEL, DEFAULT_KIND, settings.options)
    for name in sorted(catalog.names):
        kind, model = catalog[name].kind, catalog[name].sound_model()
        wake(kind, model)
        log.info("model %s (%s) holds %d", name, kind, len(model))


class Server:
    """The sockets of one server, and the loop over them."""

    def __init__(self, dispatcher: Dispatcher, sockets: Sockets, settings: Settings) -> None:
        self._dispatcher, self._stopping, self._streamed = dispatcher, False, 0
        self._reported: Counter[str] = Counter()
        self._unheard: protocol.Failure | None = None
        self._input = self._output = self._events = None
        if settings.input:
            self._input = Inlet(sockets.open(*settings.input), settings.access)
            if settings.input[0] == "sub":
                self._input.socket.subscribe(settings.topic)
        if settings.output:
            self._output = Outlet(sockets.open(*settings.output), "output", dispatcher.dropped)
        if settings.events:
            self._events = Outlet(sockets.open(*settings.events), "events", dispatcher.dropped)
        self._outlets = [outlet for outlet in (self._output, self._events) if outlet]
        # A PUSH sender can be made to wait. A publisher would drop messages where nobody counts them.
        self._can_pause = bool(settings.input and settings.input[0] == "pull")
        if settings.metrics is not None:
            from openknn.service.metrics import exporting

            sockets.enter_context(exporting(dispatcher.stats, settings.metrics))
        if settings.bind == addresses.default_address():
            addresses.home().mkdir(mode=0o700, parents=True, exist_ok=True)
        self._requests = Inlet(sockets.open("router", settings.bind), settings.access)
        self._requests.socket.router_mandatory = True

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        log.info("listening on %s", self._requests.socket.get_string(zmq.LAST_ENDPOINT))
        tick = time.monotonic()
        while not self._stopping:
            self._turn(_TICK_SECONDS)
            if time.monotonic() > tick + _UPKEEP_SECONDS:
                tick = time.monotonic()
                self._dispatcher.commit(everything=True)  # an idle model's snapshot may be due
                self._report()
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._turn(0.02) and time.monotonic() < deadline:
            pass
        for outlet in self._outlets:
            outlet.shed(0)
        self._report()

    def _report(self) -> None:
        """Log what no client has been told."""
        if (dropped := +self._dispatcher.dropped) != self._reported:
            self._reported = dropped
            log.warning("messages dropped since the start: %s", dict(dropped))
        if self._unheard:
            log.warning("the input's requests are being refused, the latest with %r", self._unheard.message)
            self._unheard = None

    def _stop(self, *_: Any) -> None:
        self._stopping = True

    def _turn(self, patience: float) -> bool:
        """Serve the sockets that are ready, and say whether any was."""
        dispatcher, requests, stream = self._dispatcher, self._requests, self._input
        watched = [(requests.socket, zmq.POLLIN)]
        watched += [(outlet.socket, zmq.POLLOUT) for outlet in self._outlets if outlet.backlog]
        if stream and not (self._can_pause and self._output and self._output.backlog):
            watched.append((stream.socket, zmq.POLLIN))
        ready = dict(zmq.zmq_poll(watched, int(patience * 1_000)))

        asked = requests.take() if requests.socket in ready else []
        streamed = stream.take() if stream and stream.socket in ready else []
        if asked:
            dispatcher.answer(asked, streamed=False)
        if streamed:
            dispatcher.answer(streamed, streamed=True)
        events = dispatcher.commit()

        for call in asked:
            if not requests.reply(call):
                dispatcher.dropped["replies"] += 1
        if self._output:
            for call in streamed:
                self._streamed = call.reply.number = self._streamed + 1
            self._output.send([call.codec.encode(call.reply) for call in streamed])
        elif streamed:
            self._unheard = next((call.reply.error for call in streamed if call.reply.error), self._unheard)
        if self._events:
            self._events.send([protocol.JSON.encode(event) for event in events])
        return bool(ready)
