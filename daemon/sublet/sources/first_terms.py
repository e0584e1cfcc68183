"""The terms with which each container of a Pod was first admitted, for as long as the Pod lasts.

Without them a Pod could raise its own request, by editing the annotation and starting anew.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from sublet.kube.pods import Pod, PodWatch
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.system import records
from sublet_statemachine.fraction import Fraction

log = logging.getLogger(__name__)

SWEEP_SECONDS = 600


@dataclass
class PodRecord:
    containers: dict[str, Fraction] = field(default_factory=dict)


class FirstTerms:
    def __init__(self, node: Node, watch: PodWatch) -> None:
        self._node = node
        self._watch = watch
        self._folder = node.settings.state.pods
        self._pods: dict[str, PodRecord] = {}
        node.tenants.on_arrival.append(self._note)
        watch.on_change.append(self._changed)

    def restore(self) -> None:
        self._folder.mkdir(0o700, exist_ok=True)
        for path in self._folder.glob("*.json"):
            try:
                self._pods[unquote(path.stem)] = records.read(path, PodRecord) or PodRecord()
            except records.DamagedError as damage:
                log.warning("%s; that Pod's annotations are taken as they are", damage)
                records.remove(path)

    def of_pod(self, uid: str) -> dict[str, Fraction]:
        return self._pods.get(uid, PodRecord()).containers

    async def run(self) -> None:
        """Forgets the Pods whose deletion the watch did not see."""
        await self._watch.listed.wait()
        while True:
            for uid in self._pods.keys() - self._watch.pods.keys():
                if not self._node.tenants.of_pod(uid):
                    self._forget(uid)
            await asyncio.sleep(SWEEP_SECONDS)

    def _note(self, tenant: Tenant) -> None:
        if (container := tenant.container) and not tenant.grant.resource_claim:
            record = self._pods.setdefault(container.pod_uid, PodRecord())
            if container.name not in record.containers:
                record.containers[container.name] = tenant.fraction
                asyncio.get_running_loop().call_soon(self._store, container.pod_uid)  # reply first

    def _store(self, uid: str) -> None:
        with suppress(OSError, KeyError):  # the next daemon learns it from the tenant
            records.write(self._path(uid), self._pods[uid])

    def _changed(self, before: Pod | None, after: Pod | None) -> None:
        if before and not after and before.uid in self._pods:
            self._forget(before.uid)

    def _forget(self, uid: str) -> None:
        del self._pods[uid]
        with suppress(OSError):
            records.remove(self._path(uid))

    def _path(self, uid: str) -> Path:
        return self._folder / f"{quote(uid, safe='')}.json"
