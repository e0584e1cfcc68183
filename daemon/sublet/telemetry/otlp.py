"""The OTLP exporters that the OTEL_* variables ask for. With no endpoint there are none.

Each is imported only when it is wanted, as they bring an HTTP client of their own.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opentelemetry.sdk.metrics.export import MetricExporter

from sublet.system.errors import StartError

if TYPE_CHECKING:  # the SDK for traces reads variables on import, and fails on bad ones
    from opentelemetry.sdk.trace.export import SpanExporter

PROTOCOL = "http/protobuf"


def span_exporter() -> "SpanExporter | None":
    if not _is_wanted("TRACES"):
        return None
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()


def metric_exporter() -> MetricExporter | None:
    if not _is_wanted("METRICS"):
        return None
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter

    return OTLPMetricExporter()


@contextmanager
def hiding(prefix: str) -> Iterator[None]:
    """The SDK reads its variables by itself, with no way to overrule some of them."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(prefix)}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _is_wanted(signal: str) -> bool:
    exporters = os.environ.get(f"OTEL_{signal}_EXPORTER") or "otlp"
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if disabled or "otlp" not in exporters or not _setting(signal, "ENDPOINT"):
        return False
    if (protocol := _setting(signal, "PROTOCOL") or PROTOCOL) != PROTOCOL:
        raise StartError(
            f"OTLP over {protocol!r} is not supported; set OTEL_EXPORTER_OTLP_PROTOCOL to "
            f"{PROTOCOL} and name the collector's HTTP port, usually 4318"
        )
    return True


def _setting(signal: str, name: str) -> str | None:
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}")
    return specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")
