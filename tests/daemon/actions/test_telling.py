"""The write is a stand-in, since a starved thread and a dead file server cannot be had at will."""

import threading
import time
from types import SimpleNamespace

from sublet.actions import telling
from sublet.system import stderr

TENANT = SimpleNamespace(binding=SimpleNamespace(termination_log=None, stderr=None))


async def test_a_write_that_is_only_slow_is_waited_for(monkeypatch):
    written = []

    def write(pids, line, known_log):
        time.sleep(3 * telling.HURRIED_SECONDS)
        written.append(line)

    monkeypatch.setattr(stderr, "tell", write)
    monkeypatch.setattr(telling, "PATIENT_SECONDS", 30)
    await telling.Teller().tell(TENANT, [1], "ended", is_last=True)
    assert written == ["sublet: ended\n"]


async def test_a_write_that_hangs_is_waited_for_only_once(monkeypatch):
    server_is_back, written = threading.Event(), []

    def write(pids, line, known_log):
        server_is_back.wait(20)
        written.append(line)

    monkeypatch.setattr(stderr, "tell", write)
    teller = telling.Teller()
    await teller.tell(TENANT, [1], "first")
    monkeypatch.setattr(telling, "PATIENT_SECONDS", 30)
    for _ in range(3):
        await teller.tell(TENANT, [1], "later")
    assert not written
    server_is_back.set()
