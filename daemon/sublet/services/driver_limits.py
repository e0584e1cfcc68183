"""The cgroup memory limits of driver r615, which nothing in a container can lift."""

import asyncio
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from sublet.guard.pages import Flags
from sublet.node.node import Node
from sublet.node.tenant import Binding, Member, Tenant
from sublet.nvidia.nvml import UNLIMITED, DriverError, Limits, Nvml, NvmlError
from sublet.reporting.reports import Notice
from sublet.settings import Engine
from sublet.system import records
from sublet.system.cgroups import cgroup_of
from sublet.system.tasks import spawn
from sublet_statemachine.fraction import RefusedError

log = logging.getLogger(__name__)

# The runtime drops a plugin that takes two seconds, and then starts the container unlimited.
SET_SECONDS = 1
LANE = "limits"
RETRY_SECONDS = 1
CLEAR_TRIES = 60
_NOT_SUPPORTED = 3  # NVML's answer where a module option has switched the feature off


@dataclass
class UnclearedRecord:
    """The limits of a tenant that has left."""

    tenant: str
    cgroup: str
    soft: dict[str, int]  # by UUID


class DriverLimits:
    def __init__(self, node: Node, nvml: Nvml) -> None:
        self._node = node
        self._nvml = nvml
        self._following: set[str] = set()
        node.tenants.on_change.append(self.follow)
        node.tenants.on_departure.append(self._departed)
        node.tenants.on_leaving.append(self._left)

    async def apply(self, tenant: Tenant, pid: int, holder: Binding | Member) -> None:
        """Call before the entrypoint runs: memory taken earlier may never be charged."""
        driver, cgroup = self._node.gpus.driver, cgroup_of(pid)
        if not (driver and driver.has_memory_limits and cgroup):
            if tenant.grant.engine is Engine.GUARD:
                return
            if driver and driver.has_memory_limits:
                raise RefusedError("driver limits need cgroup v2 and the host's cgroup namespace")
            raise RefusedError("the NVIDIA driver is not ready to set memory limits")
        holder.cgroup = str(cgroup)
        self._node.tenants.save(tenant)  # first, so that a crash leaves no unknown limit
        try:
            await self._set(tenant, self._wanted(tenant), [holder.cgroup])
        except DriverError as error:
            switched_off = getattr(error.__cause__, "value", None) == _NOT_SUPPORTED
            if not switched_off or tenant.grant.engine is Engine.NATIVE:
                raise RefusedError(
                    f"the driver's memory limit could not be set: {error}"
                ) from error
            holder.cgroup = None  # as on an older driver
            self._node.tenants.save(tenant)

    def follow(self, tenant: Tenant) -> None:
        """Brings the driver's limits in line with the tenant's terms, however long that takes."""
        if tenant.cgroups and tenant.id not in self._following:
            self._following.add(tenant.id)
            spawn(self._follow(tenant))

    async def _follow(self, tenant: Tenant) -> None:
        await self._node.gpus.driver_known.wait()
        taken, reported = None, False
        while tenant.id in self._node.tenants and taken != (wanted := self._wanted(tenant)):
            try:
                await self._set(tenant, wanted, tenant.cgroups)
                taken = wanted
            except DriverError as error:
                if not reported:
                    text = f"the driver has not taken this container's limit yet: {error}"
                    self._node.reporter.notice(Notice("DriverLimitPending", text, tenant.subject))
                taken, reported = None, True
                await self._stop_growth(tenant)
                await asyncio.sleep(RETRY_SECONDS)
        self._following.remove(tenant.id)

    async def _stop_growth(self, tenant: Tenant) -> None:
        """misc refuses a limit below the current use, and takes one that equals it."""
        if tenant.id in self._node.tenants:
            with suppress(DriverError):
                await self._set(tenant, self._wanted(tenant, at_least_used=True), tenant.cgroups)

    def _wanted(self, tenant: Tenant, at_least_used: bool = False) -> dict[str, Limits]:
        wanted = {}
        for gpu in self._node.gpus.of(tenant):
            share = tenant.shares[gpu.uuid]
            holding = gpu.usage and gpu.usage.holdings.get(tenant.id)
            used = holding.used if holding and at_least_used else 0
            hard = min(max(share.limit, used), gpu.spec.total)
            wanted[gpu.uuid] = Limits(share.request, hard)
        return wanted

    async def _set(self, tenant: Tenant, wanted: dict[str, Limits], cgroups: list[str]) -> None:
        def set_and_read_back() -> None:
            for cgroup, (uuid, limits) in product(cgroups, wanted.items()):
                self._nvml.set_limits(uuid, cgroup, limits)  # harmless after the toolkit's hook
                if (found := self._nvml.limits(uuid, cgroup)) != limits:
                    raise DriverError(f"set {limits} and read back {found}")

        await self._nvml.call(LANE, set_and_read_back, seconds=SET_SECONDS)
        tenant.binding.pages.set_flag(Flags.DRIVER_LIMITED)
        self._node.gpus.limits_work = True

    def _departed(self, tenant: Tenant) -> None:
        self._give_up(tenant, tenant.id, tenant.binding.cgroup)
        for member in tenant.binding.members.values():
            self._left(tenant, member)

    def _left(self, tenant: Tenant, member: Member) -> None:
        self._give_up(tenant, member.container.id, member.cgroup)

    def _give_up(self, tenant: Tenant, name: str, cgroup: str | None) -> None:
        if cgroup:
            soft = {uuid: share.request for uuid, share in tenant.shares.items()}
            record = UnclearedRecord(tenant.name, cgroup, soft)
            path = self._node.settings.state.uncleared / f"{name}.json"
            with suppress(OSError):  # a full disk must not keep the limits either
                records.write(path, record)
            spawn(self._clear_on_record(path, record))

    def resume_clearing(self) -> None:
        """Of the limits that an earlier daemon did not get to."""
        for path in self._node.settings.state.uncleared.glob("*.json"):
            record = None
            try:
                record = records.read(path, UnclearedRecord)
            except records.DamagedError as damage:
                text = f"{damage}. The driver may keep the limits of a tenant that has left"
                self._node.reporter.notice(Notice("DamagedRecord", text))
            spawn(self._clear_on_record(path, record))

    async def _clear_on_record(self, path: Path, record: UnclearedRecord | None) -> None:
        if record:
            await self._clear(record.tenant, Path(record.cgroup), record.soft)
        records.remove(path)

    async def _clear(self, name: str, cgroup: Path, left: dict[str, int]) -> None:
        """Races the runtime, which removes the cgroup some milliseconds after the exit."""

        def clear_all() -> None:
            for uuid, soft in list(left.items()):
                with suppress(NvmlError):  # one lost GPU must not keep the others' limits
                    self._clear_one(uuid, cgroup, soft)
                    del left[uuid]

        await self._node.gpus.driver_known.wait()
        failures = 0
        while failures < CLEAR_TRIES:
            with suppress(DriverError):  # a hang is no failure yet
                await self._nvml.call(LANE, clear_all, seconds=SET_SECONDS)
                if not left:
                    return
                failures += 1
            await asyncio.sleep(RETRY_SECONDS)
        log.warning("the driver keeps the limits of %s on %s", name, ", ".join(left))

    def _clear_one(self, uuid: str, cgroup: Path, soft: int) -> None:
        try:
            # dmem has added the soft limit to every ancestor, and takes it back only now.
            self._nvml.set_limits(uuid, str(cgroup), Limits(0, UNLIMITED))
        except NvmlError:
            if cgroup.exists():
                raise
            # misc has no way to name a removed cgroup. Its entry stays, and binds nobody.
            self._take_back_from_ancestors(uuid, cgroup, soft)

    def _take_back_from_ancestors(self, uuid: str, removed: Path, soft: int) -> None:
        """On dmem, a cgroup's soft limit should be the sum of its children's."""
        ancestor = next(parent for parent in removed.parents if parent.exists())
        found = self._limits_of(uuid, ancestor)
        if not found.soft or found.hard != UNLIMITED:  # nothing leaked, or it is somebody's own
            return
        children = next(os.walk(ancestor), ("", [], []))[1]
        owed = sum(self._limits_of(uuid, ancestor / child).soft for child in children)
        if found.soft > owed:
            lowered = Limits(max(owed, found.soft - soft), UNLIMITED)
            self._nvml.set_limits(uuid, str(ancestor), lowered)

    def _limits_of(self, uuid: str, cgroup: Path) -> Limits:
        try:
            return self._nvml.limits(uuid, str(cgroup))
        except NvmlError:  # each backend has its own error for "none"
            return Limits(0, UNLIMITED)
