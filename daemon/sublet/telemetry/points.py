"""Hands the node's current figures to Prometheus, and to OpenTelemetry as a metric producer.

Observable instruments would not do: the SDK remembers every set of labels that it has seen, so it
grows with each tenant that ever ran, and from the 2,000th on it merges new ones into one series.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    Gauge,
    Metric,
    MetricProducer,
    NumberDataPoint,
    ScopeMetrics,
    Sum,
)
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family

Labels = dict[str, str]
SCRAPE_SECONDS = 10
_UNITS = {"": "", "s": "seconds", "By": "bytes", "%": "percent"}


@dataclass(frozen=True, eq=False)
class Instrument:
    name: str
    unit: str
    description: str


class Point(NamedTuple):
    instrument: Instrument
    labels: Labels
    value: float | None  # None is unknown, and is left out
    counted_since: float | None = None  # wall-clock seconds; makes the instrument a counter


class Producer(MetricProducer):
    def __init__(self, observe: Callable[[], Iterable[Point]]) -> None:
        self._observe = observe
        self._loop = asyncio.get_running_loop()

    def produce(self, timeout_millis: float = 10_000) -> list[ScopeMetrics]:
        metrics = [_metric(*each) for each in self._series(timeout_millis / 1000).items()]
        return [ScopeMetrics(InstrumentationScope("sublet.node"), metrics, "")]

    def collect(self) -> Iterator[Family]:
        """For Prometheus. By way of OpenTelemetry's exporter, a scrape takes twice as long."""
        return (_family(*each) for each in self._series(SCRAPE_SECONDS).items())

    def _series(self, seconds: float) -> dict[Instrument, list[Point]]:
        """Runs on an exporter's thread. Only the event loop may read the daemon's data."""

        async def snapshot() -> list[Point]:
            return list(self._observe())

        series: defaultdict[Instrument, dict[tuple[str, ...], Point]] = defaultdict(dict)
        for point in asyncio.run_coroutine_threadsafe(snapshot(), self._loop).result(seconds):
            if point.value is not None:
                known, key = series[point.instrument], tuple(point.labels.values())
                # Two tenants may have the same name, and a series may appear only once.
                if key in known:
                    point = point._replace(value=point.value + (known[key].value or 0))
                known[key] = point
        return {instrument: list(points.values()) for instrument, points in series.items()}


def _metric(instrument: Instrument, points: list[Point]) -> Metric:
    now = time.time_ns()
    data: Gauge | Sum = Gauge(
        [
            NumberDataPoint(labels, int((since or 0) * 1e9), now, value or 0)
            for _, labels, value, since in points
        ]
    )
    if points[0].counted_since:
        data = Sum(data.data_points, AggregationTemporality.CUMULATIVE, is_monotonic=True)
    return Metric(instrument.name, instrument.description, instrument.unit, data)


def _family(instrument: Instrument, points: list[Point]) -> Family:
    is_counter = bool(points[0].counted_since)
    family = (CounterMetricFamily if is_counter else GaugeMetricFamily)(
        instrument.name.replace(".", "_"), instrument.description, unit=_UNITS[instrument.unit]
    )
    name = f"{family.name}_total" if is_counter else family.name
    for point in points:
        family.add_sample(name, point.labels, point.value or 0)
    return family
