import json
import os
import subprocess
import sys

from support import GIB, OK
from support.daemon import Daemon

FLOOD = """
import logging, os, sys
from sublet.reporting import logs
handler, log = logs.configure("info", False), logging.getLogger("sublet")
for number in range(10_000):
    log.info("line %d", number)
print(flush=True), sys.stdin.readline(), handler.flush(), log.info("last"), handler.flush()
"""


def test_lines_that_nobody_reads_are_dropped_and_counted():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", FLOOD], text=True, **pipes) as process:
        process.stdout.readline()
        messages = [json.loads(line)["message"] for line in process.communicate()[1].splitlines()]
    dropped = sum(int(each.split()[0]) for each in messages if "were dropped" in each)
    kept = sum(each.startswith("line ") for each in messages)
    assert dropped and dropped + kept == 10_000 and messages[-1] == "last"


def test_a_log_that_is_not_read_stops_no_claim():
    daemon = Daemon("--standalone", "--simulate=1x16Gi")
    os.mkfifo(log := daemon.folder / "log")
    with os.fdopen(os.open(log, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as pipe:
        try:
            daemon.start()
            while pipe.write(b"\n"):
                pass
            daemon.tenant("borrower", GIB, 16 * GIB).holding(14 * GIB)
            assert daemon.tenant("owner", 8 * GIB).holding(0).plain(7 * GIB) == OK
            assert daemon.get("/healthz")[0] == 200 and daemon.stop() == 0
        finally:
            log.unlink()
            log.touch()
            daemon.close()
