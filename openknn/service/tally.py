"""What a server counts. Nothing here is kept by model, so it stays small with any number of them."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from typing import Any

from openknn.service.calls import Call

LATENCY_BOUNDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Latencies:
    """How many requests took up to each of `LATENCY_BOUNDS` seconds, and lastly how many took longer."""

    __slots__ = ("counts", "seconds")

    def __init__(self) -> None:
        self.counts, self.seconds = [0] * (len(LATENCY_BOUNDS) + 1), 0.0


class Tally:
    """Only the socket loop counts. Any thread may read."""

    def __init__(self) -> None:
        self.latencies: defaultdict[str, Latencies] = defaultdict(Latencies)
        self.errors: Counter[str] = Counter()
        self.verdicts: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter(replies=0, output=0, events=0)
        self._started = time.monotonic()

    def count(self, calls: list[Call]) -> None:
        """These calls have just got their replies."""
        now = time.perf_counter()
        for call in calls:
            if call.reply.error:
                self.errors[call.reply.error.code] += 1
            if call.request is not None:
                latencies, seconds = self.latencies[call.request.operation.name], now - call.arrived
                latencies.counts[bisect_left(LATENCY_BOUNDS, seconds)] += 1
                latencies.seconds += seconds

    def figures(self) -> dict[str, Any]:
        return {
            "uptime": time.monotonic() - self._started,
            "requests": {name: sum(each.counts) for name, each in self.latencies.copy().items()},
            "errors": dict(self.errors),
            "verdicts": {str(status): count for status, count in dict(self.verdicts).items()},
            "dropped": dict(self.dropped),
        }
