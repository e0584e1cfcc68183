"""Connects the metrics and traces to the daemon on one side, and to their readers on the other."""

import asyncio
import logging
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from prometheus_client import CollectorRegistry, generate_latest

from sublet.health.readiness import Readiness
from sublet.nvidia.nvml import Nvml
from sublet.reporting.backlog import Backlog
from sublet.settings import Settings
from sublet.system.errors import StartError
from sublet.telemetry import gauges, otlp
from sublet.telemetry.counters import Counters
from sublet.telemetry.metering import Metering
from sublet.telemetry.points import Instrument, Point, Producer
from sublet.telemetry.utilization import Utilization

if TYPE_CHECKING:
    from sublet.telemetry.traces import Traces

log = logging.getLogger(__name__)

WAITING_TRACES = 512
# A daemon's address changes with its Pod, and a Pod that is gone is no longer scraped at all.
UP = Instrument("sublet.up", "", "1, with the name of the node")


class Telemetry:
    def __init__(self, readiness: Readiness, nvml: Nvml, metering: Metering) -> None:
        node, survey = readiness.node, readiness.survey
        reporter = node.reporter
        self.utilization = Utilization(node, survey, nvml, readiness.mps)
        up = Point(UP, {"node": node.settings.node_name}, 1)
        producer = Producer(lambda: [up, *gauges.observe(readiness, metering, self.utilization)])
        self._scraper = ThreadPoolExecutor(1, "scrape")  # the reader takes one scrape at a time
        try:
            counters, traces = self._build(node.settings, producer)
        except StartError:
            raise
        except Exception as error:  # a typo in telemetry must not stop enforcement
            log.warning("nothing is exported, as an OTEL_* variable has a bad value: %r", error)
            with otlp.hiding("OTEL_"):
                counters, traces = self._build(node.settings, producer)

        reporter.on_refused_allocation.append(counters.count_refusal)
        reporter.on_story.append(counters.count_story)

        self._tracing: tuple[Traces, Backlog] | None = None
        if traces:
            self._tracing = traces, Backlog(traces.record, WAITING_TRACES)
            reporter.on_story.append(self._tracing[1].add)

    def _build(self, settings: Settings, producer: Producer) -> "tuple[Counters, Traces | None]":
        resource, traces = _resource(settings), None
        if span_exporter := otlp.span_exporter():
            from sublet.telemetry.traces import Traces

            traces = Traces(resource, span_exporter)
        self._registry = CollectorRegistry()
        self._registry.register(producer)
        readers: list[MetricReader] = [
            PrometheusMetricReader(scope_info_enabled=False, registry=self._registry)
        ]
        if exporter := otlp.metric_exporter():
            readers.append(PeriodicExportingMetricReader(exporter, metric_producers=[producer]))
        with otlp.hiding("OTEL_SDK_DISABLED"):  # it would take the counters from /metrics too
            self._meters = MeterProvider(readers, resource)
        return Counters(self._meters.get_meter("sublet")), traces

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
