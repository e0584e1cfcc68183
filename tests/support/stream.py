"""Fractional Pods that keep starting, while a test takes parts of the node away."""

import threading
import time
from contextlib import contextmanager

from support import eventually

# Each run of a container leaves a line, so one that is replaced later is still found out.
_SCRIPT = "test -e /.sublet/libsublet.so && echo capped $0 >>{0} || echo UNCAPPED $0 >>{0}"
PAUSE_SECONDS = 1
MOST_WAITING = 3  # so that a slow machine is not buried


@contextmanager
def pods_starting(pods, annotations):
    """Yields what waits for the next to run. In the end all must have run, and capped."""
    folder = pods.daemon.folder / pods.name("stream")
    folder.mkdir()
    (log := folder / "log").touch()
    spec = {
        "restartPolicy": "OnFailure",  # a runtime that restarts fails what it was starting
        "volumes": [{"name": "log", "hostPath": {"path": str(folder)}}],
        "container": {"volumeMounts": [{"name": "log", "mountPath": str(folder)}]},
    }
    names, ending, over, errors = set(), threading.Event(), threading.Event(), []

    def ran():
        return set(log.read_text().split()[1::2])

    def keep_going():
        try:
            while not over.is_set():
                waiting = names - ran()
                for name in waiting:  # after a failure the kubelet would wait for up to 90 s
                    pods.annotate(name, "hurry", str(time.monotonic() // 3))
                if len(waiting) < MOST_WAITING and not ending.is_set():
                    names.add(name := f"stream-{len(names)}")
                    pods.create(name, annotations, ["sh", "-c", _SCRIPT.format(log), name], **spec)
                over.wait(PAUSE_SECONDS)
        except Exception as error:
            errors.append(error)

    def next_runs():
        earlier = set(names)
        eventually(lambda: errors or ran() - earlier, 90)

    thread = threading.Thread(target=keep_going)
    thread.start()
    try:
        yield next_runs
        ending.set()
        eventually(lambda: errors or names <= ran(), 90)
    finally:
        over.set()
        thread.join()
    assert not errors
    assert "UNCAPPED" not in log.read_text(), log.read_text()
