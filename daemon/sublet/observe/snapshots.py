"""Gathers all that the core decides on."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from sublet.node.node import Node
from sublet.system import host_memory
from sublet.system.procfs import Handle
from sublet_statemachine.agenda import Agenda
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.snapshot import HostMemory, Policy, Snapshot, Suspension
from sublet_statemachine.usage import Usage

# The guard gives up at the claim timeout; it should hear the reason before that.
DEADLINE_SHARE = 0.9
HOST_SECONDS = 0.25  # how old the figures of host memory may be


class Snapshots:
    def __init__(self, node: Node, staging_ready: Callable[[], int]) -> None:
        self._staging_ready = staging_ready
        self._node = node
        self._budget = node.settings.host_budget or host_memory.node_memory("MemTotal") // 2
        self._host = HostMemory(self._budget, 0)
        self._host_read_at = -math.inf

    @property
    def policy(self) -> Policy:
        settings = self._node.settings
        return Policy(
            claim_seconds=DEADLINE_SHARE * settings.claim_timeout,
            return_delay=settings.return_delay,
            suspend_timeout=settings.suspend_timeout,
            harmless=self._node.overrides.harmless,
        )

    def take(self, agenda: Agenda) -> Snapshot:
        usages = {uuid: gpu.usage for uuid, gpu in self._node.gpus.items() if gpu.usage}
        suspensions = list(self._suspensions()) if self._node.gpus.driver else []
        return Snapshot(usages, suspensions, self._read_host(usages, agenda), agenda, self.policy)

    def _suspensions(self) -> Iterator[Suspension]:
        for tenant in list(self._node.tenants.with_suspensions):
            binding, priority = tenant.binding, tenant.grant.priority
            for pid, entry in list(binding.suspended.items()):
                if Handle.reopen(entry.process):
                    yield Suspension(
                        tenant.id,
                        priority,
                        pid,
                        entry.sizes,
                        entry.since,
                        entry.in_transit,
                        binding.is_deleted,
                        keeps_context=not entry.is_checkpointed,
                    )
                else:
                    self._node.tenants.forget_suspension(tenant, pid)

    def _read_host(self, usages: Mapping[str, Usage], agenda: Agenda) -> HostMemory:
        claimed = {claim.gpu for claim in agenda.claims.values()}
        holdings = [
            holding
            for uuid, usage in usages.items()
            for holding in (usage.holdings.values() if uuid in claimed else ())
            if holding.on_reclaim is not OnReclaim.TERMINATE and holding.borrowed
        ]
        pids = {process.pid for holding in holdings for process in holding.processes}
        is_old = time.monotonic() - self._host_read_at > HOST_SECONDS
        is_needed = any(usage.spillers for usage in usages.values())
        if is_needed and (is_old or not pids <= self._host.cgroup_rooms.keys()):
            known = {} if is_old else self._host.cgroup_rooms
            room_in = cache(host_memory.room_in)
            rooms = {
                pid: {
                    str(folder): room
                    for controller, folder in host_memory.memory_cgroups(pid)
                    if (room := room_in(controller, folder)) is not None
                }
                for pid in pids - known.keys()
            }
            available = host_memory.node_memory("MemAvailable") + self._staging_ready()
            self._host = HostMemory(self._budget, available, {**known, **rooms})
            self._host_read_at = time.monotonic() if is_old else self._host_read_at
        return self._host
