"""The structured log: one JSON object a line, on standard error."""

import json
import logging
from datetime import UTC, datetime


class JsonFormatter(logging.Formatter):
    def __init__(self, simulated: bool) -> None:
        super().__init__()
        self._simulated = simulated

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
            "error": record.exc_info and self.formatException(record.exc_info),
            "simulated": self._simulated,
        }
        return json.dumps({key: value for key, value in line.items() if value})


class QuietExporters(logging.Filter):
    """A collector that is down is worth a warning a minute, not an error for every try."""

    _last = float("-inf")

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("opentelemetry.exporter"):
            return True
        if abs(record.created - self._last) < 60:
            return False
        self._last, record.levelname = record.created, "WARNING"
        return True


def configure(level: str, simulated: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(simulated))
    handler.addFilter(QuietExporters())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("sublet").setLevel(level.upper())
