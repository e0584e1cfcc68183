"""Which tenant a process belongs to, going by what the kernel says of it.

Reading a process's files can block while it is stuck in the driver: keep this off the event loop.
"""

import os
import re
from collections.abc import Container as Among
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from sublet.guard.folder import LIBRARY
from sublet.node.tenant import Tenant
from sublet.reporting.subjects import Container
from sublet.system import procfs
from sublet.system.procfs import Handle, Identity

_GUARD = re.compile(rb"/([0-9a-f]{24})/" + re.escape(os.fsencode(LIBRARY)))


class TenantIndex:
    """Finds a tenant's ID. Other threads may ask while the event loop changes it."""

    def __init__(self) -> None:
        self._containers: dict[str, str] = {}
        self._anchors: dict[tuple[int, int], frozenset[str]] = {}  # of `sublet exec`
        self._commands: set[str] = set()
        self._earliest = float("inf")  # no member has started before this

    @classmethod
    def of(cls, tenants: Iterable[Tenant]) -> Self:
        index = cls()
        for tenant in tenants:
            index.add(tenant.binding.folder, tenant.container, tenant.binding.anchor)
            for member in list(tenant.binding.members.values()):
                index.add(tenant.binding.folder, member.container, member.anchor)
        return index

    def add(self, folder: Path, container: Container | None, anchor: Identity | None) -> None:
        self._earliest = min(self._earliest, anchor.started if anchor else 0)
        if container:
            self._containers[container.id] = folder.name
        elif anchor:
            key = anchor.pid, anchor.started
            self._anchors[key] = self._anchors.get(key, frozenset()) | {folder.name}
            self._commands.add(folder.name)

    def remove(self, folder: Path, container: Container | None, anchor: Identity | None) -> None:
        if container and self._containers.get(container.id) == folder.name:
            del self._containers[container.id]
        elif anchor and not container:
            key = anchor.pid, anchor.started
            if others := self._anchors.pop(key) - {folder.name}:
                self._anchors[key] = others
            self._commands.discard(folder.name)

    def tenant_of(self, pid: int) -> str | None:
        return self.quick_tenant_of(pid) or next(self._by_guard(pid), None)

    def quick_tenant_of(self, pid: int) -> str | None:
        """Never blocks, and misses the orphans of `sublet exec`."""
        return next(self._by_cgroup(pid), None) or self._by_ancestry(pid)

    def find_members(self, others: Among[int] = ()) -> dict[str, Handle]:
        """The oldest process of each tenant that has one, in one pass over all but `others`."""
        members: dict[str, Handle] = {}
        seen: set[int] = set()
        for _ in range(2):  # a process can fork and exit between the listing and its turn
            pids = [pid for pid in procfs.all_pids() if pid not in seen and pid not in others]
            seen.update(pids)
            stats = ((procfs.read_stat(pid), pid) for pid in pids)
            for started, pid in sorted((stat.started, pid) for stat, pid in stats if stat):
                if started >= self._earliest and (handle := Handle.open(pid)):
                    for tenant in (*self._by_cgroup(pid), *self._by_guard(pid)):
                        members.setdefault(tenant, handle)
        return members

    def _by_cgroup(self, pid: int) -> Iterator[str]:
        ids = procfs.container_ids(pid) if self._containers else []
        return filter(None, map(self._containers.get, ids))

    def _by_ancestry(self, pid: int) -> str | None:
        while self._anchors and (stat := procfs.read_stat(pid)):
            if tenants := self._anchors.get((pid, stat.started)):
                # A tenant that execs `sublet exec` anchors two, and only the guard tells which.
                return min(tenants) if len(tenants) == 1 else None
            pid = stat.parent
        return None

    def _by_guard(self, pid: int) -> Iterator[str]:
        """Finds orphans. In mid-exec only the environment tells; setproctitle leaves only maps."""
        for name in ("environ", "maps") if self._commands else ():
            if guards := procfs.search(pid, name, _GUARD):
                yield from (each for each in guards if each in self._commands)
                return


def is_in_use(folder: Path) -> bool:
    """Whether any process has this tenant's guard, or has its folder mounted."""
    name = os.fsencode(f"/{folder.name}")
    files = ("environ", "maps", "mountinfo")
    return any(name in procfs.read(pid, file) for pid in procfs.all_pids() for file in files)
