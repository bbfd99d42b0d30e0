"""Who runs when: each model's requests in order, and different models at once. All here is on the loop."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from openknn.service import protocol
from openknn.service.access import ALL_RIGHTS, Rights
from openknn.service.budget import Budget
from openknn.service.calls import PING, STATS, Call
from openknn.service.catalog import Catalog
from openknn.service.dispatch import Turn
from openknn.service.operations import OPERATIONS
from openknn.service.stored import Stored
from openknn.service.tally import Tally
from openknn.service.workers import Workers

TURN_LENGTH = 256  # requests that a model takes before their replies are sent
QUICK_SECONDS = 250e-6  # a verdict that takes less is not worth the way to another thread and back
_SWEEP_LENGTH = 200  # folders that one chore looks through
_RECOGNIZE = OPERATIONS["recognize"]
_CLOSED, _READ_ONLY = {"open": False}, {"read_only": True}

Deliver = Callable[[list[Call], list[dict[str, Any]]], None]


class Scheduler:
    """Takes calls, and hands them to `deliver` with their events once they may be answered."""

    def __init__(self, catalog: Catalog, workers: Workers, budget: Budget, deliver: Deliver) -> None:
        self.tally = Tally()
        self._catalog, self._workers, self._budget, self._deliver = catalog, workers, budget, deliver
        self._busy: dict[str, deque[Call]] = {}  # the models that a thread has, and the calls that wait
        self._quick: set[str] = set()  # the models whose last turn was one quick verdict
        self._chores: deque[str] = deque()  # the models to look after, one at a time
        self._is_doing_chores = self._is_stopping = False
        self._unswept = iter(list(catalog.names) if catalog.folder else [])

    def take(self, calls: list[Call]) -> None:
        answered: list[Call] = []
        by_model: dict[str, list[Call]] = {}
        for call in calls:
            if (request := call.request) is None:
                answered.append(call)
            elif request.operation is PING:
                call.reply.result = {"protocol": protocol.VERSION}
                answered.append(call)
            elif request.operation is STATS:
                call.reply.result = self.stats(call.rights)
                answered.append(call)
            else:
                by_model.setdefault(request.model, []).append(call)
        if answered:
            self.tally.count(answered)
            self._deliver(answered, [])
        for name, own in by_model.items():
            if name in self._busy:
                self._busy[name].extend(own)
            elif name in self._quick and _is_one_vector(own):
                turn = Turn(self._catalog, name, own)
                self._finish(turn, _timed(turn))
            else:
                self._busy[name] = deque(own)
                self._go_on(name)

    def tick(self) -> None:
        """See to the snapshots that have fallen due, and to the models that nobody uses."""
        self._make_room()
        if not self._is_doing_chores:
            for name, hosted in self._catalog.opened.copy().items():
                if isinstance(hosted, Stored) and (hosted.is_snapshot_due() or self._budget.is_idle(name)):
                    self._chores.append(name)
            self._next_chore()

    def stop(self) -> None:
        """Begin nothing more."""
        self._is_stopping = True
        self._workers.abandon_waiting()

    def stats(self, rights: Rights = ALL_RIGHTS) -> dict[str, Any]:
        names, opened = list(self._catalog.names), self._catalog.opened.copy()
        models = dict.fromkeys(
            sorted(names if rights is ALL_RIGHTS else filter(rights.may_read, names)), _CLOSED
        )
        models |= {name: {"open": True} | hosted.stats() for name, hosted in opened.items() if name in models}
        if rights is not ALL_RIGHTS:
            models |= {name: own | _READ_ONLY for name, own in models.items() if not rights.may_write(name)}
        return self.tally.figures() | {"durable": self._catalog.folder is not None, "models": models}

    def gauges(self) -> dict[str, int]:
        """Sums over all models. Any thread may ask."""
        figures = [hosted.stats() for hosted in self._catalog.opened.copy().values()]
        return {
            "models": len(self._catalog.names),
            "open_models": len(figures),
            "open_points": sum(each["size"] for each in figures),
            "journal_bytes": sum(each.get("journal_bytes", 0) for each in figures),
            "budget_used_bytes": self._budget.used,
            "waiting_requests": sum(map(len, self._busy.copy().values())),
        }

    def _go_on(self, name: str) -> None:
        """Give a model that no thread has its next turn, if any call waits."""
        if (waiting := self._busy[name]) and not self._is_stopping:
            calls = [waiting.popleft() for _ in range(min(len(waiting), TURN_LENGTH))]
            turn = Turn(self._catalog, name, calls)
            self._workers.start(partial(_timed, turn), partial(self._finish, turn))
        else:
            del self._busy[name]

    def _finish(self, turn: Turn, seconds: float) -> None:
        name, tally = turn.model, self.tally
        hosted = self._catalog.opened.get(name)
        if seconds < QUICK_SECONDS and _is_one_vector(turn.calls) and turn.calls[0].reply.ok:
            self._quick.add(name)
        else:
            self._quick.discard(name)
        if name in self._busy:
            self._go_on(name)
        self._deliver(turn.calls, turn.events)
        tally.count(turn.calls)
        if len(turn.statuses) == 1:
            tally.verdicts[turn.statuses[0]] += 1
        else:
            tally.verdicts.update(turn.statuses)
        self._budget.note(name, hosted)
        if self._budget.used > self._budget.limit:
            self._make_room()

    def _make_room(self) -> None:
        for name in self._budget.surplus(self._busy):
            self._occupy(name, partial(self._catalog.put_away, name))

    def _next_chore(self) -> None:
        self._is_doing_chores = not self._is_stopping
        while self._chores and self._is_doing_chores:
            if (name := self._chores.popleft()) not in self._busy:
                self._occupy(name, self._chore_for(name), self._next_chore)
                return
        if self._is_doing_chores and (names := list(itertools.islice(self._unswept, _SWEEP_LENGTH))):
            self._workers.start(partial(self._catalog.unsettled, names), self._swept)
        else:
            self._is_doing_chores = False

    def _swept(self, unsettled: list[str]) -> None:
        self._chores += unsettled
        self._is_doing_chores = False
        self.tick()

    def _chore_for(self, name: str) -> Callable[[], None]:
        if self._budget.is_idle(name):
            self._budget.note(name, None)
            return partial(self._catalog.put_away, name)
        hosted = self._catalog.opened.get(name)
        return hosted.keep_up if isinstance(hosted, Stored) else partial(self._catalog.settle, name)

    def _occupy(self, name: str, work: Callable[[], None], then: Callable[[], None] | None = None) -> None:
        """Do something to a model that no thread has. Its calls wait meanwhile."""

        def release(_: None) -> None:
            self._go_on(name)
            if then:
                then()

        self._busy[name] = deque()
        self._quick.discard(name)
        self._workers.start(work, release)


def _timed(turn: Turn) -> float:
    started = time.perf_counter()
    turn.run()
    return time.perf_counter() - started


def _is_one_vector(calls: list[Call]) -> bool:
    """Whether this is a lone `recognize`, and not of a text, which can take any time to encode."""
    request = calls[0].request
    return len(calls) == 1 and request.operation is _RECOGNIZE and type(request.x) is not str
