"""Which tenant a process belongs to, going by what the kernel says of it.

Reading a process's files can block while it is stuck in the driver: keep this off the event loop.
"""

import os
from collections.abc import Iterable
from functools import cache

from sublet import procfs
from sublet.guard.folder import LIBRARY
from sublet.procfs import Handle
from sublet.tenant import Tenant


class Roster:
    """A snapshot of the tenants, safe to hand to another thread."""

    def __init__(self, tenants: Iterable[Tenant]) -> None:
        self._containers: dict[str, str] = {}
        self._commands: dict[tuple[int, int], str | None] = {}
        self._guards: dict[bytes, str] = {}
        for tenant in tenants:
            if tenant.container:
                self._containers[tenant.container.id] = tenant.id
            elif tenant.anchor:
                anchor = tenant.anchor.pid, tenant.anchor.started
                # A tenant that execs `sublet exec` anchors two, and only the guard tells which.
                self._commands[anchor] = None if anchor in self._commands else tenant.id
                self._guards[os.fsencode(tenant.folder / LIBRARY)] = tenant.id

    def tenant_of(self, pid: int) -> str | None:
        return self.quick_tenant_of(pid) or self._by_guard(pid)

    def quick_tenant_of(self, pid: int) -> str | None:
        """Never blocks, and misses the orphans of `sublet exec`."""
        return self._by_cgroup(pid) or self._by_ancestry(pid)

    def _by_cgroup(self, pid: int) -> str | None:
        ids = procfs.container_ids(pid) if self._containers else []
        return next((self._containers[each] for each in ids if each in self._containers), None)

    def _by_ancestry(self, pid: int) -> str | None:
        while self._commands and (stat := procfs.read_stat(pid)):
            if (pid, stat.started) in self._commands:
                return self._commands[pid, stat.started]
            pid = stat.parent
        return None

    def _by_guard(self, pid: int) -> str | None:
        """Finds orphans. In mid-exec only the environment tells; setproctitle leaves only maps."""
        for name in ("environ", "maps") if self._guards else ():
            text = procfs.read(pid, name)
            for guard, tenant in self._guards.items():
                if guard in text:
                    return tenant
        return None


def find_member(tenant: Tenant) -> Handle | None:
    """The tenant's oldest process."""
    roster = Roster([tenant])
    earliest = tenant.anchor.started if tenant.anchor else 0
    stat_of = cache(procfs.read_stat)
    for _ in range(2):  # a process can fork and exit between the listing and its turn
        by_age = sorted((stat.started, pid) for pid in procfs.all_pids() if (stat := stat_of(pid)))
        for started, pid in by_age:
            if started >= earliest and (handle := Handle.open(pid)) and roster.tenant_of(pid):
                return handle
    return None
