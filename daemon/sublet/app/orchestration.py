"""Puts together the parts that speak to the container runtime and to Kubernetes."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sublet.health.readiness import Readiness
from sublet.health.self_test import SelfTest
from sublet.node.admission import Admission
from sublet.node.node import Node
from sublet.nri.plugin import Plugin
from sublet.nvidia.nvml import Nvml
from sublet.observe.discovery import Discovery
from sublet.observe.survey import Survey
from sublet.services.driver_limits import DriverLimits
from sublet.services.lifetimes import Lifetimes
from sublet.services.mps import Mps
from sublet.sources.containers import Containers

if TYPE_CHECKING:
    from sublet.kube.cluster import Cluster
    from sublet.kube.condition import Verdict


class Orchestration:
    def __init__(
        self,
        admission: Admission,
        node: Node,
        nvml: Nvml,
        survey: Survey,
        lifetimes: Lifetimes,
        mps: Mps,
    ) -> None:
        self._node, settings = node, node.settings
        self._discovery = Discovery(node, nvml)
        self._limits = DriverLimits(node, nvml)
        containers = Containers(node, admission, lifetimes, self._limits, mps)
        socket = settings.nri_socket
        self._plugin = Plugin(socket, containers, settings.required_plugin) if socket else None
        self._cluster: Cluster | None = None
        if not settings.standalone:
            # The client library is half of the daemon's memory, which a standalone node can keep.
            from sublet.kube import cluster
            from sublet.sources.pod_changes import PodChanges

            self._cluster = cluster.Cluster(settings, node.reporter)
            PodChanges(self._cluster.watch, node, admission, survey, lifetimes, mps)
        self._self_test = SelfTest(node, nvml, admission.library)
        pods = self._cluster.watch if self._cluster else None
        self.readiness = Readiness(
            node, self._discovery, survey, mps, self._self_test, self._plugin, pods
        )

    def begin(self) -> None:
        """Before the tenants are taken back."""
        if self._plugin:
            self._plugin.lock()
        self._limits.resume_clearing()

    def loops(self) -> Iterator[Coroutine[Any, Any, None]]:
        yield self._discovery.run()
        yield self._self_test.run()
        if self._plugin:
            yield self._run_plugin(self._plugin)
        if self._cluster:
            yield self._cluster.watch.run()
            yield self._cluster.events.run()
            yield self._cluster.condition.follow(self._verdict)

    async def leave(self) -> None:
        if self._cluster:
            await self._cluster.leave()

    def _verdict(self) -> "Verdict":
        from sublet.kube.condition import Verdict

        note = " (simulated driver)" if self._node.settings.simulate else ""
        if failed := [check for check in self.readiness.checks() if check.fault]:
            return Verdict(False, failed[0].reason, "; ".join(map(str, failed)) + note)
        return Verdict(True, "AllDaemonsReady", "sublet is ready" + note)

    async def _run_plugin(self, plugin: Plugin) -> None:
        # A container refused for want of the driver waits many seconds for its next try.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._node.gpus.driver_known.wait(), 0.5)
        await plugin.run()
