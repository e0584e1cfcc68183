"""The structured log: one JSON object a line, on standard error."""

import json
import logging
import os
import queue
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

WAITING_LINES = 4096
QUIET_SECONDS = 60
# Other people's faults: a collector that is down, or a client that sends nonsense.
_OUTSIDE = ("opentelemetry.exporter", "aiohttp.server")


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


class QuietLibraries(logging.Filter):
    """What a library repeats for every try or request is worth one line a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("sublet"):
            return True
        place = record.pathname, record.lineno
        if abs(record.created - self._last.get(place, 0)) < QUIET_SECONDS:
            return False
        self._last[place] = record.created
        if record.name.startswith(_OUTSIDE):
            error, record.exc_info = record.exc_info and record.exc_info[1], None
            record.msg, record.args = record.getMessage() + (f": {error!r}"[:300] * bool(error)), ()
            record.levelname = "WARNING"
        return True


class BackgroundHandler(logging.Handler):
    """Never makes the caller wait. If the reader stalls, lines are dropped and counted."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str] = queue.Queue(WAITING_LINES)
        self._dropped = 0
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._dropped:
                text = f"{self._dropped} lines were dropped, as the log was not being read"
                gap = logging.makeLogRecord({"levelname": "WARNING", "msg": text})
                self._lines.put_nowait(self.format(gap))
                self._dropped = 0
            self._lines.put_nowait(self.format(record))
        except queue.Full:
            self._dropped += 1

    def flush(self) -> None:
        deadline = time.monotonic() + 1
        while self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.001)

    def _write(self) -> None:
        while True:
            line = f"{self._lines.get()}\n".encode()
            with suppress(OSError):
                while line and sys.stderr:
                    line = line[os.write(sys.stderr.fileno(), line) :]
            self._lines.task_done()


def configure(level: str, simulated: bool) -> logging.Handler:
    handler = BackgroundHandler()
    handler.setFormatter(JsonFormatter(simulated))
    handler.addFilter(QuietLibraries())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("sublet").setLevel(level.upper())
    return handler
