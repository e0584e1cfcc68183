"""Connects the metrics and traces to the daemon on one side, and to their readers on the other."""

import asyncio
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from prometheus_client import CollectorRegistry, generate_latest

from sublet.backlog import Backlog
from sublet.settings import Settings
from sublet.telemetry import gauges, otlp
from sublet.telemetry.counters import Counters
from sublet.telemetry.points import Producer
from sublet.telemetry.traces import Traces
from sublet.telemetry.usage import Usage
from sublet.telemetry.utilization import Utilization

if TYPE_CHECKING:
    from sublet.daemon import Daemon

WAITING_TRACES = 512


class Telemetry:
    def __init__(self, daemon: "Daemon") -> None:
        node, reporter, resource = daemon.node, daemon.reporter, _resource(daemon.settings)
        usage = Usage()
        self.utilization = Utilization(node, daemon.survey, daemon.nvml, daemon.mps)
        producer = Producer(lambda: gauges.observe(daemon, usage, self.utilization))
        self._registry = CollectorRegistry()
        self._scraper = ThreadPoolExecutor(1, "scrape")  # the reader takes one scrape at a time
        self._registry.register(producer)
        readers: list[MetricReader] = [
            PrometheusMetricReader(scope_info_enabled=False, registry=self._registry)
        ]
        if exporter := otlp.metric_exporter():
            readers.append(PeriodicExportingMetricReader(exporter, metric_producers=[producer]))
        self._meters = MeterProvider(readers, resource)
        counters = Counters(self._meters.get_meter("sublet"))

        node.on_arrival.append(usage.arrive)
        node.on_departure.append(usage.depart)
        daemon.enforcer.on_ledger.append(usage.measure)
        reporter.on_refused_allocation += [usage.count_refusal, counters.count_refusal]
        reporter.on_story.append(counters.count_story)

        self._tracing: tuple[Traces, Backlog] | None = None
        if span_exporter := otlp.span_exporter():
            traces = Traces(resource, span_exporter)
            self._tracing = traces, Backlog(traces.record, WAITING_TRACES)
            reporter.on_story.append(self._tracing[1].add)

    def loops(self) -> Iterator[Coroutine[Any, Any, None]]:
        yield self.utilization.run()
        if self._tracing:
            yield self._tracing[1].run()

    async def scrape(self) -> bytes:
        return await asyncio.wrap_future(self._scraper.submit(generate_latest, self._registry))

    async def flush(self) -> None:
        """Sends what is left. A collector can make this last, so give it a deadline."""
        await asyncio.gather(asyncio.to_thread(self._meters.shutdown), self._flush_traces())

    async def _flush_traces(self) -> None:
        if self._tracing:
            traces, backlog = self._tracing
            await backlog.flush()
            await asyncio.to_thread(traces.provider.shutdown)


def _resource(settings: Settings) -> Resource:
    defaults = {
        "service.name": "sublet",
        "service.version": version("sublet"),
        "host.name" if settings.standalone else "k8s.node.name": settings.node_name,
        "sublet.simulated": str(bool(settings.simulate)).lower(),
    }
    return Resource.create(defaults).merge(OTELResourceDetector().detect())
