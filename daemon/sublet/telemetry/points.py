"""Hands the node's current figures to OpenTelemetry, as a metric producer.

Observable instruments would not do: the SDK remembers every set of labels that it has seen, so it
grows with each tenant that ever ran, and from the 2,000th on it merges new ones into one series.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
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

Labels = dict[str, str]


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
        """Runs on an exporter's thread. Only the event loop may read the daemon's data."""

        async def snapshot() -> list[Point]:
            return list(self._observe())

        points = asyncio.run_coroutine_threadsafe(snapshot(), self._loop)
        by_instrument: defaultdict[Instrument, list[Point]] = defaultdict(list)
        for point in points.result(timeout_millis / 1000):
            by_instrument[point.instrument].append(point)
        metrics = [_metric(*each) for each in by_instrument.items()]
        known = [metric for metric in metrics if metric.data.data_points]
        return [ScopeMetrics(InstrumentationScope("sublet.node"), known, "")]


def _metric(instrument: Instrument, points: list[Point]) -> Metric:
    now = time.time_ns()
    series: dict[tuple[str, ...], NumberDataPoint] = {}
    for _, labels, value, since in points:
        if value is not None:
            key = tuple(labels.values())
            # Two tenants may have the same name, and a series may appear only once.
            total = value + series[key].value if key in series else value
            series[key] = NumberDataPoint(labels, int((since or 0) * 1e9), now, total)
    data: Gauge | Sum = Gauge(list(series.values()))
    if points[0].counted_since:
        data = Sum(data.data_points, AggregationTemporality.CUMULATIVE, is_monotonic=True)
    return Metric(instrument.name, instrument.description, instrument.unit, data)
