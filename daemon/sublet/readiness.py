"""Whether this node can take fractional containers, check by check."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sublet import pidfds
from sublet.settings import Engine

if TYPE_CHECKING:
    from sublet.daemon import Daemon


@dataclass(frozen=True)
class Check:
    name: str
    reason: str  # of the Node condition, when it fails
    fault: str | None
    fix: str

    def __str__(self) -> str:
        return f"{self.name}: {self.fault or 'ok'}"


def checks(daemon: "Daemon") -> Iterator[Check]:
    yield Check(
        "nvml",
        "NvmlUnavailable",
        daemon.survey.fault or _gpu_fault(daemon),
        "Install the NVIDIA driver, and see that `nvidia-smi` works where the daemon runs.",
    )
    if daemon.plugin:
        yield Check(
            "nri",
            "NriDisconnected",
            daemon.plugin.fault,
            "Turn NRI on in the container runtime, and check --nri-socket.",
        )
    if daemon.cluster:
        watch = daemon.cluster.watch
        yield Check(
            "pods",
            "PodsNotListed",
            None if watch.heard_at else watch.fault or "not listed yet",
            "Let the daemon's account list and watch Pods, and check --kubeconfig.",
        )
    if daemon.mps.state != "stopped":
        yield Check(
            "mps",
            "MpsUnavailable",
            daemon.mps.fault,
            "Put nvidia-cuda-mps-control on the daemon's PATH, or run it with --no-sm-sharing.",
        )
    yield Check(
        "admission",
        "CannotAdmit",
        _admission_fault(),
        "Run Linux 5.3 or newer, and let the daemon call pidfd_open and pidfd_send_signal.",
    )
    native = daemon.settings.engine is Engine.NATIVE
    yield Check(
        "self-test",
        "SelfTestFailed",
        daemon.self_test.fault and f"no allocation was seen refused: {daemon.self_test.fault}",
        "Run the daemon as root, with the host's cgroup v2 tree mounted writable."
        if native
        else "See that libcuda.so.1 loads for the daemon, and that the state folder allows exec.",
    )


def _gpu_fault(daemon: "Daemon") -> str | None:
    """One lost GPU counts: the scheduler cannot be told to avoid just that one."""
    node = daemon.node
    if lost := [f"{node.cards[uuid].gpu}: {why}" for uuid, why in daemon.survey.lost.items()]:
        return "; ".join(lost)
    return None if node.cards else "the driver shows no GPU"


def _admission_fault() -> str | None:
    try:
        pidfd = pidfds.open_process(os.getpid())
        try:
            pidfds.send_signal(pidfd, 0)
        finally:
            os.close(pidfd)
    except OSError as error:
        return f"no process can be followed by a pidfd: {error.strerror}"
    return None
