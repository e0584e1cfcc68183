"""An OTLP receiver on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(message):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in message.attributes}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/traces":
            self.server.traces += ExportTraceServiceRequest.FromString(body).resource_spans
        else:
            self.server.metrics += ExportMetricsServiceRequest.FromString(body).resource_metrics
        self.server.answering.wait()
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.traces, self.metrics = [], []
        self.answering = threading.Event()
        self.answering.set()
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "OTEL_METRIC_EXPORT_INTERVAL": "200",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A daemon may hang up before it is answered."""

    def spans(self, trace_id):
        spans = [s for batch in self.traces for scope in batch.scope_spans for s in scope.spans]
        return [span for span in spans if span.trace_id.hex() == trace_id]

    def latest_metrics(self):
        scopes = self.metrics[-1].scope_metrics if self.metrics else []
        return {metric.name: metric for scope in scopes for metric in scope.metrics}
