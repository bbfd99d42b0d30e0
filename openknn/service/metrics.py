"""The server's `stats` for Prometheus, on loopback."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from openknn.errors import ServiceError

try:
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
except ImportError:
    raise ServiceError("--metrics needs another package: install openknn's `prometheus` extra") from None

_COUNTERS = {
    "requests": ("op", "Requests taken"),
    "errors": ("code", "Requests that were answered with an error"),
    "dropped": ("socket", "Messages that no peer could take"),
}
_GAUGES = {"size": "Points, records or tracks held", "journal_bytes": "Size of the newest journal"}

log = logging.getLogger(__name__)


class _Collector:
    def __init__(self, stats: Callable[[], dict[str, Any]]) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        stats = self._stats()
        for name, (label, meaning) in _COUNTERS.items():
            counter = CounterMetricFamily(f"openknn_{name}", meaning, labels=[label])
            for value, count in stats[name].items():
                counter.add_metric([value], count)
            yield counter
        for name, meaning in _GAUGES.items():
            gauge = GaugeMetricFamily(f"openknn_model_{name}", meaning, labels=["model"])
            for model, figures in stats["models"].items():
                gauge.add_metric([model], figures.get(name, 0))
            yield gauge


@contextmanager
def exporting(stats: Callable[[], dict[str, Any]], port: int) -> Iterator[None]:
    """Serve /metrics from a thread while the block runs."""
    registry = CollectorRegistry()
    registry.register(_Collector(stats))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise ServiceError(f"cannot serve metrics on port {port}: {error.strerror}; choose another") from None
    log.info("metrics at http://127.0.0.1:%d/metrics", server.server_port)
    with server:
        try:
            yield
        finally:
            server.shutdown()
