"""The cgroup memory limits of driver r615, which nothing in a container can lift."""

import logging
from contextlib import suppress
from pathlib import Path

from sublet import procfs
from sublet.guard.pages import Flags
from sublet.node import Node
from sublet.nvml import UNLIMITED, DriverError, Limits, Nvml, NvmlError
from sublet.reports import Notice
from sublet.settings import Engine
from sublet.tasks import spawn
from sublet.tenant import Tenant
from sublet_statemachine.fraction import RefusedError

log = logging.getLogger(__name__)

# The runtime drops a plugin that takes two seconds, and then starts the container unlimited.
SET_SECONDS = 1
_ROOT = Path("/sys/fs/cgroup")


def cgroup_of(pid: int) -> Path | None:
    """The real leaf. The runtime's own word for it differs by cgroup driver, and crun nests it."""
    unified = _ROOT / "unified" if (_ROOT / "unified/cgroup.procs").exists() else _ROOT
    for line in procfs.read(pid, "cgroup").decode().splitlines():
        if line.startswith("0::/") and line != "0::/" and "/.." not in line:
            return unified / line.removeprefix("0::/")
    return None


class DriverLimits:
    def __init__(self, node: Node, nvml: Nvml) -> None:
        self._node = node
        self._nvml = nvml
        node.on_change.append(lambda tenant: self._if_limited(tenant, change=True))
        node.on_departure.append(lambda tenant: self._if_limited(tenant, change=False))

    async def apply(self, tenant: Tenant, pid: int) -> None:
        """Call before the entrypoint runs: memory taken earlier may never be charged."""
        if not self._node.driver or not self._node.driver.has_memory_limits:
            return
        if not (cgroup := cgroup_of(pid)):
            if tenant.engine is Engine.GUARD:
                return  # cgroup v1, where the feature does not exist
            raise RefusedError("driver limits need cgroup v2 and the host's cgroup namespace")
        tenant.cgroup = str(cgroup)
        self._node.save(tenant)  # first, so that a crash leaves no limit that nobody knows of
        try:
            await self._set(tenant)
        except DriverError as error:
            raise RefusedError(f"the driver's memory limit could not be set: {error}") from error
        if tenant.id in self._node.pages:
            self._node.pages[tenant.id].set_flag(Flags.DRIVER_LIMITED)

    def _wanted(self, tenant: Tenant) -> dict[str, Limits]:
        wanted = {}
        for card in self._node.cards_of(tenant):
            share = tenant.shares[card.gpu.uuid]
            wanted[card.gpu.uuid] = Limits(share.request, min(share.limit, card.gpu.total))
        return wanted

    async def _set(self, tenant: Tenant) -> None:
        cgroup, wanted = str(tenant.cgroup), self._wanted(tenant)

        def set_and_read_back() -> None:
            for uuid, limits in wanted.items():
                self._nvml.set_limits(uuid, cgroup, limits)  # harmless after the toolkit's hook
                if (found := self._nvml.limits(uuid, cgroup)) != limits:
                    raise DriverError(f"set {limits} and read back {found}")

        await self._nvml.call(set_and_read_back, seconds=SET_SECONDS)

    def _if_limited(self, tenant: Tenant, change: bool) -> None:
        if tenant.cgroup:
            spawn(self._change(tenant) if change else self._clear(tenant))

    async def _change(self, tenant: Tenant) -> None:
        try:
            await self._set(tenant)
        except DriverError as error:  # misc refuses a limit below the current use
            text = f"the driver keeps its former limit for this container: {error}"
            self._node.reporter.notice(Notice("DriverLimitUnchanged", text, tenant.subject))

    async def _clear(self, tenant: Tenant) -> None:
        await self._node.driver_known.wait()
        for uuid, limits in self._wanted(tenant).items():
            try:
                cgroup = Path(str(tenant.cgroup))
                await self._nvml.call(self._clear_one, uuid, cgroup, limits, seconds=SET_SECONDS)
            except DriverError as error:
                log.warning("the driver limit of %s was not cleared: %s", tenant.name, error)

    def _clear_one(self, uuid: str, cgroup: Path, limits: Limits) -> None:
        try:
            # The soft limit first: dmem has added it to every ancestor, and takes it back only now.
            self._nvml.set_limits(uuid, str(cgroup), Limits(0, limits.hard))
        except NvmlError:
            if cgroup.exists():
                raise
            self._give_back_to_ancestors(uuid, cgroup)
        with suppress(NvmlError):
            self._nvml.set_limits(uuid, str(cgroup), Limits(0, UNLIMITED))

    def _give_back_to_ancestors(self, uuid: str, cgroup: Path) -> None:
        """The runtime removed the cgroup first. What its ancestors should hold is known."""
        ancestor = next(parent for parent in cgroup.parents if parent.exists())
        owed = sum(
            tenant.shares[uuid].request
            for tenant in list(self._node.tenants.values())
            if tenant.cgroup and uuid in tenant.shares and ancestor in Path(tenant.cgroup).parents
        )
        with suppress(NvmlError):  # misc has nothing there, and leaks nothing upwards
            found = self._nvml.limits(uuid, str(ancestor))
            if found.soft > owed:
                self._nvml.set_limits(uuid, str(ancestor), Limits(owed, found.hard))
