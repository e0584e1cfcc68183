"""Whether this node can take fractional containers, check by check."""

import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sublet.health.self_test import SelfTest
from sublet.node.node import Node
from sublet.nri.plugin import Plugin
from sublet.nvidia.nvml import NO_ANSWER
from sublet.observe.discovery import Discovery
from sublet.observe.survey import Survey
from sublet.services.mps import Mps
from sublet.settings import Engine
from sublet.system import pidfds

if TYPE_CHECKING:
    from sublet.kube.pods import PodWatch

TENANT_BYTES = 128 << 10  # more than the files of a tenant of one GPU take
REHEARSE_SECONDS = 1


@dataclass(frozen=True)
class Check:
    name: str
    reason: str  # of the Node condition, when it fails
    fault: str | None
    fix: str

    def __str__(self) -> str:
        return f"{self.name}: {self.fault or 'ok'}"


@dataclass
class Readiness:
    node: Node
    discovery: Discovery
    survey: Survey
    mps: Mps
    self_test: SelfTest
    plugin: Plugin | None
    pods: "PodWatch | None"
    more_checks: list[Callable[[], Check]] = field(default_factory=list)
    _rehearsal: tuple[float, str | None] = (-math.inf, None)

    def checks(self) -> list[Check]:
        return [*self._checks(), *(check() for check in self.more_checks)]

    def _checks(self) -> Iterator[Check]:
        yield Check(
            "nvml",
            "NvmlUnavailable",
            self.discovery.fault or self._gpu_fault(),
            "Install the NVIDIA driver, and see that `nvidia-smi` works where the daemon runs.",
        )
        if self.plugin:
            yield Check(
                "nri",
                "NriDisconnected",
                self.plugin.fault,
                "Turn NRI on in the container runtime, and check --nri-socket.",
            )
            yield Check(
                "handover",
                "GpusUnreachable",
                self.node.handover.fault(
                    u for u, gpu in self.node.gpus.items() if not gpu.spec.mig
                ),
                "Set the container toolkit or the runtime up as the message says.",
            )
        if self.pods:
            yield Check(
                "pods",
                "PodsNotListed",
                None if self.pods.heard_at else self.pods.fault or "not listed yet",
                "Let the daemon's account list and watch Pods, and check --kubeconfig.",
            )
        if self.mps.state != "stopped":
            yield Check(
                "mps",
                "MpsUnavailable",
                self.mps.fault,
                "Put nvidia-cuda-mps-control on the daemon's PATH, or run it with --no-sm-sharing.",
            )
        if time.monotonic() - self._rehearsal[0] > REHEARSE_SECONDS:
            self._rehearsal = time.monotonic(), self._rehearse_admission()
        yield Check(
            "admission",
            "CannotAdmit",
            self._rehearsal[1],
            "Keep the state folder writable and with room, and allow pidfds (Linux 5.3).",
        )
        fault = self.self_test.fault
        yield Check(
            "self-test",
            "SelfTestFailed",
            fault and f"no allocation was seen refused: {fault}",
            "Run the daemon as root, with the host's cgroup v2 tree mounted writable."
            if self.node.settings.engine is Engine.NATIVE
            else "See that libcuda.so.1 loads for the daemon, and its state folder allows exec.",
        )

    def _gpu_fault(self) -> str | None:
        """One lost GPU counts: the scheduler cannot be told to avoid just that one."""
        faults = {gpu.spec: self.survey.fault_of(gpu) for gpu in self.node.gpus.values()}
        if set(faults.values()) == {NO_ANSWER}:
            return NO_ANSWER
        named = "; ".join(f"{gpu}: {why}" for gpu, why in faults.items() if why)
        return named or (None if faults else "the driver shows no GPU")

    def _rehearse_admission(self) -> str | None:
        """Does what an admission needs of the system, since it can fail where all else works."""
        step = "no process can be followed by a pidfd"
        try:
            with os.fdopen(pidfds.open_process(os.getpid()), "rb", buffering=0) as process:
                pidfds.send_signal(process.fileno(), 0)
            step = "no tenant's files can be stored"
            with tempfile.TemporaryFile(dir=self.node.settings.state.tenants) as file:
                os.posix_fallocate(file.fileno(), 0, TENANT_BYTES)
        except OSError as error:
            return f"{step}: {error.strerror}"
        return None
