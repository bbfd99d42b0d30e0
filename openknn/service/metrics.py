"""The server's figures for Prometheus. No series is for one model, as there may be very many."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from openknn.errors import ServiceError
from openknn.service.scheduler import Scheduler
from openknn.service.tally import LATENCY_BOUNDS

try:
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
except ImportError:
    raise ServiceError("--metrics needs another package: install openknn's `prometheus` extra") from None

_COUNTERS = {
    "requests": ("op", "Requests answered"),
    "errors": ("code", "Requests that were answered with an error"),
    "verdicts": ("status", "Verdicts given"),
    "dropped": ("socket", "Messages that no peer could take"),
}
_GAUGES = {
    "models": "Models held, open or not",
    "open_models": "Models in memory",
    "open_points": "Points, records and tracks of the open models",
    "journal_bytes": "Size of the open models' newest journals",
    "budget_used_bytes": "What the open models count for against the memory budget",
    "waiting_requests": "Requests that wait for their model's turn",
}
_BUCKETS = [*(str(float(bound)) for bound in LATENCY_BOUNDS), "+Inf"]

log = logging.getLogger(__name__)


class _Collector:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def collect(self) -> Iterator[Metric]:
        tally = self._scheduler.tally
        figures = tally.figures()
        for name, (label, meaning) in _COUNTERS.items():
            counter = CounterMetricFamily(f"openknn_{name}", meaning, labels=[label])
            for value, count in figures[name].items():
                counter.add_metric([value], count)
            yield counter
        histogram = HistogramMetricFamily(
            "openknn_request_seconds", "From reading a request to having its reply", labels=["op"]
        )
        for name, latencies in tally.latencies.copy().items():
            buckets = zip(_BUCKETS, itertools.accumulate(latencies.counts), strict=True)
            histogram.add_metric([name], list(buckets), latencies.seconds)
        yield histogram
        for name, figure in self._scheduler.gauges().items():
            yield GaugeMetricFamily(f"openknn_{name}", _GAUGES[name], figure)


@contextmanager
def exporting(scheduler: Scheduler, host: str, port: int) -> Iterator[None]:
    """Serve /metrics from a thread while the block runs."""
    registry = CollectorRegistry()
    registry.register(_Collector(scheduler))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise ServiceError(
            f"cannot serve metrics on port {port} of {host}: {error.strerror}; choose another"
        ) from None
    log.info("metrics at http://%s:%d/metrics", host, server.server_port)
    with server:
        try:
            yield
        finally:
            server.shutdown()
