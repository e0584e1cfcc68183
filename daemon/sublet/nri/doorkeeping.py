"""The doorkeeper's own process, which refuses fractional containers that the daemon has not seen.

It serves the socket in NRI_PLUGIN_SOCKET, and ends with it. It runs with none of the daemon's
files at hand, so it imports all that it needs at its start, and only from this package.
"""

import fcntl
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from sublet.nri import framing, messages

NAME, INDEX = "sublet-doorkeeper", "99"  # after the daemon, whose adjustments it then sees
SEEN = "sublet/seen"  # the mark: an annotation that the daemon gives the container
CLAIMS = "/.sublet-claims/"


class Doorkeeping:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._is_dismissed = False

    def serve(self, runtime: socket.socket) -> None:
        runtime.sendall(messages.registration(NAME, INDEX))
        decoder = framing.Decoder()
        while not self._is_dismissed and (data := runtime.recv(1 << 20)):
            for call in decoder.feed(data):
                if call.kind == framing.REQUEST:
                    response = self._answer(messages.Request.FromString(call.body))
                    runtime.sendall(messages.reply_to(call, response))

    def _answer(self, request: Any) -> Any:
        if request.method == "Configure":
            return messages.success(messages.subscription(["CreateContainer"]))
        if request.method == "Synchronize":
            if not (more := messages.Snapshot.FromString(request.payload).more):
                self._report_for_duty()
            return messages.success(messages.SnapshotReply(more=more))
        if request.method == "CreateContainer":
            return self._judge(messages.ContainerEvent.FromString(request.payload))
        if request.method == "Shutdown":
            return messages.success(messages.Empty())
        return messages.failure(messages.UNIMPLEMENTED)

    def _report_for_duty(self) -> None:
        """The lock lasts as long as this process, which is how the daemon knows."""
        with suppress(FileNotFoundError):
            fcntl.flock(os.open(self._state / "doorkeeper/on-duty", os.O_RDONLY), fcntl.LOCK_SH)

    def _judge(self, event: Any) -> Any:
        try:
            prefix = (self._state / "doorkeeper/prefix").read_bytes().decode()
        except FileNotFoundError:  # sublet has been removed
            self._is_dismissed = True
            return messages.success(messages.Empty())
        if not _has_fraction(event.pod, event.container, prefix) or self._was_seen(event.container):
            return messages.success(messages.Empty())
        return messages.failure(
            messages.FAILED_PRECONDITION,
            "sublet: the daemon is away, and nothing would cap this container's GPU memory; it "
            "starts once the daemon is back. If sublet was uninstalled, remove this folder on the "
            f"node: {self._state}",
        )

    def _was_seen(self, container: Any) -> bool:
        # Release 0.1.0 leaves no mark, but always a mount.
        ours = (f"{self._state}/tenants/", f"{self._state}/mps/")
        return SEEN in container.annotations or any(
            mount.source.startswith(ours) for mount in container.mounts
        )


def _has_fraction(pod: Any, container: Any, prefix: str) -> bool:
    keys = (f"{prefix}{container.name}.gpu-memory.{size}" for size in ("request", "limit"))
    return any(key in pod.annotations for key in keys) or any(
        mount.destination.startswith(CLAIMS) for mount in container.mounts
    )


def main() -> None:
    if "--leave-container" in sys.argv:  # or it would keep that container's mounts alive
        with suppress(OSError), Path("/proc/1/ns/mnt").open("rb") as mounts:
            os.setns(mounts, os.CLONE_NEWNS)
    with socket.socket(fileno=int(os.environ["NRI_PLUGIN_SOCKET"])) as runtime:
        runtime.setblocking(True)
        Doorkeeping(Path(sys.argv[1])).serve(runtime)
