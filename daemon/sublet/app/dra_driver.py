"""Puts together the parts that serve the stock scheduler."""

from collections.abc import Coroutine, Iterator
from functools import partial
from typing import Any

from sublet.dra.plugin import KubeletPlugin
from sublet.health.readiness import Check, Readiness
from sublet.kube.cluster import Cluster
from sublet.kube.slices import Slice
from sublet.sources.offering import offers_of
from sublet.sources.reservations import Reservations
from sublet.sources.terms import Terms


class DraDriver:
    def __init__(self, readiness: Readiness, terms: Terms, cluster: Cluster) -> None:
        node = readiness.node
        terms.reservations = self.reservations = Reservations(node, cluster.api, cluster.watch)
        self._plugin = KubeletPlugin(node.settings.kubelet_dir, self.reservations)
        self._slice = Slice(cluster.api, node.settings.node_name)
        self._offers = partial(offers_of, readiness, self.reservations)
        self.reservations.on_change.append(self._slice.wake.set)
        readiness.more_checks += [self._check_slice, self._check_kubelet]

    def loops(self) -> Iterator[Coroutine[Any, Any, None]]:
        yield self._plugin.run()
        yield self._slice.watch.run()
        yield self._slice.follow(self._offers)

    async def leave(self) -> None:
        await self._slice.close()

    def _check_slice(self) -> Check:
        fix = "Run Kubernetes 1.36 or newer, and let the daemon's account write ResourceSlices."
        return Check("slice", "GpusNotPublished", self._slice.fault, fix)

    def _check_kubelet(self) -> Check:
        fix = "Set --kubelet-dir to the kubelet's --root-dir, and mount it at the same path."
        return Check("kubelet", "KubeletDisconnected", self._plugin.fault, fix)
