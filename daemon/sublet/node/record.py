"""A tenant as it is stored, in tenants/ID.json."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

from sublet.guard.opening import OpenFolder
from sublet.node.grant import Grant
from sublet.node.tenant import Binding, Member, Suspended, Tenant
from sublet.system.procfs import Identity


@dataclass(frozen=True)
class TenantRecord(Grant):
    anchor: Identity | None = None
    cgroup: str | None = None
    suspended: list[Suspended] = field(default_factory=list)
    stderr: tuple[int, int] | None = None
    members: list[Member] = field(default_factory=list)

    @classmethod
    def of(cls, tenant: Tenant) -> Self:
        binding = tenant.binding
        return cls(
            **vars(tenant.grant),
            anchor=binding.anchor,
            cgroup=binding.cgroup,
            suspended=list(binding.suspended.values()),
            stderr=binding.stderr,
            members=list(binding.members.values()),
        )

    def bind(self, folder: Path) -> Tenant:
        grant = Grant(**{each.name: getattr(self, each.name) for each in fields(Grant)})
        opened = OpenFolder(folder, len(self.shares))
        suspended = {each.process.pid: each for each in self.suspended}
        binding = Binding(
            folder, opened.pages, opened.listener, self.anchor, self.cgroup, self.stderr, suspended
        )
        binding.members = {member.container.id: member for member in self.members}
        return Tenant(folder.name, grant, binding)
