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
from sublet.sources.terms import Terms
from sublet.telemetry.metering import Metering

if TYPE_CHECKING:
    from sublet.app.kubernetes import Kubernetes


class Orchestration:
    def __init__(
        self,
        admission: Admission,
        node: Node,
        nvml: Nvml,
        survey: Survey,
        lifetimes: Lifetimes,
        mps: Mps,
        metering: Metering,
    ) -> None:
        self._node, settings = node, node.settings
        self._discovery = Discovery(node, nvml)
        self._limits = DriverLimits(node, nvml)
        terms = Terms(node)
        containers = Containers(terms, admission, lifetimes, self._limits, mps)
        socket = settings.nri_socket
        self._plugin = Plugin(socket, containers, settings.required_plugin) if socket else None
        self._self_test = SelfTest(node, nvml, admission.library)
        self.readiness = Readiness(
            node, self._discovery, survey, mps, self._self_test, self._plugin, pods=None
        )
        self._kubernetes: Kubernetes | None = None
        if not settings.standalone:
            # A standalone node is spared the memory of the client libraries.
            from sublet.app import kubernetes

            self._kubernetes = kubernetes.Kubernetes(
                self.readiness, terms, containers, admission, lifetimes, metering
            )

    def begin(self) -> None:
        """Before the tenants are taken back."""
        if self._plugin:
            self._plugin.lock()
        self._limits.resume_clearing()
        if self._kubernetes:
            self._kubernetes.begin()

    def loops(self) -> Iterator[Coroutine[Any, Any, None]]:
        yield self._discovery.run()
        yield self._self_test.run()
        if self._plugin:
            yield self._run_plugin(self._plugin)
            yield self._node.handover.run()
        if self._kubernetes:
            yield from self._kubernetes.loops()

    async def leave(self) -> None:
        if self._kubernetes:
            await self._kubernetes.leave()

    async def _run_plugin(self, plugin: Plugin) -> None:
        # A container refused for want of the driver waits many seconds for its next try.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._node.gpus.driver_known.wait(), 0.5)
        await plugin.run()
