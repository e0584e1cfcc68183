"""Puts together the parts that a node has only in a cluster."""

from collections.abc import Coroutine, Iterator
from typing import Any

from sublet.app.dra_driver import DraDriver
from sublet.health.readiness import Check, Readiness
from sublet.kube.cluster import Cluster
from sublet.kube.condition import Verdict
from sublet.node.admission import Admission
from sublet.nri.doorkeeper import Doorkeeper
from sublet.services.lifetimes import Lifetimes
from sublet.settings import Placement
from sublet.sources.containers import Containers
from sublet.sources.first_terms import FirstTerms
from sublet.sources.pod_changes import PodChanges
from sublet.sources.stranded import Stranded
from sublet.sources.terms import Terms
from sublet.telemetry.metering import Metering
from sublet.telemetry.pod_status import PodStatus


class Kubernetes:
    def __init__(
        self,
        readiness: Readiness,
        terms: Terms,
        containers: Containers,
        admission: Admission,
        lifetimes: Lifetimes,
        metering: Metering,
    ) -> None:
        self._readiness = readiness
        self._node = node = readiness.node
        settings = node.settings
        self._cluster = cluster = Cluster(settings, node.reporter)
        readiness.pods = cluster.watch
        terms.first = self._first = FirstTerms(node, cluster.watch)
        PodChanges(cluster.watch, terms, admission, readiness.survey, lifetimes, readiness.mps)
        containers.on_drained_gpu.append(Stranded(node, cluster.api, self._first).add)
        self._pod_status = PodStatus(node, cluster.api, metering.peak)
        assert settings.nri_socket
        self._doorkeeper = Doorkeeper(
            settings.state, settings.nri_socket, settings.nri_plugin_dir, settings.contract.prefix
        )
        readiness.more_checks.append(self._check_doorkeeper)
        is_dra = settings.placement is Placement.DRA
        self._driver = DraDriver(readiness, terms, cluster) if is_dra else None

    def begin(self) -> None:
        self._first.restore()
        if self._driver:
            self._driver.reservations.restore()

    def loops(self) -> Iterator[Coroutine[Any, Any, None]]:
        plugin = self._readiness.plugin
        yield self._cluster.watch.run()
        yield self._cluster.events.run()
        yield self._cluster.condition.follow(self._verdict)
        yield self._first.run()
        yield self._pod_status.run()
        yield self._doorkeeper.run(lambda: bool(plugin and not plugin.fault))
        if self._driver:
            yield from self._driver.loops()

    async def leave(self) -> None:
        if self._driver:
            await self._driver.leave()
        await self._cluster.leave()

    def _check_doorkeeper(self) -> Check:
        fix = "Run the daemon as root, with a state folder that can be written."
        return Check("doorkeeper", "NoDoorkeeper", self._doorkeeper.fault, fix)

    def _verdict(self) -> Verdict:
        node = self._node
        note = " (simulated driver)" if node.settings.simulate else ""
        if failed := [check for check in self._readiness.checks() if check.fault]:
            return Verdict(False, failed[0].reason, "; ".join(map(str, failed)) + note)
        drained = [gpu.spec for gpu in node.gpus.values() if gpu.uuid in node.overrides.drained]
        if drained and not self._driver:
            text = f"{drained[0]} is drained, and the scheduler cannot be told to avoid just that"
            return Verdict(False, "GpuDrained", text + note)
        return Verdict(True, "AllDaemonsReady", "sublet is ready" + note)
