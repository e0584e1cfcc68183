"""Which cgroups a process is in."""

import os
from pathlib import Path

from sublet.system import procfs

_ROOT = Path("/sys/fs/cgroup")


def unified_root() -> Path:
    return _ROOT / "unified" if (_ROOT / "unified/cgroup.procs").exists() else _ROOT


def cgroup_of(pid: int) -> Path | None:
    """The real leaf. The runtime's own word for it differs by cgroup driver, and crun nests it."""
    for line in os.fsdecode(procfs.read(pid, "cgroup")).splitlines():
        if line.startswith("0::/") and line != "0::/" and "/.." not in line:
            return unified_root() / line.removeprefix("0::/")
    return None


def join_cgroups_of_init(pid: int) -> None:
    """When our container or unit stops, everything left in its cgroups is killed."""
    for line in procfs.read(1, "cgroup").decode().splitlines():
        _, controllers, path = line.split(":", 2)
        hierarchy = _ROOT / (controllers.removeprefix("name=") or "unified")
        if not controllers and not hierarchy.exists():
            hierarchy = _ROOT
        members = hierarchy / path.lstrip("/") / "cgroup.procs"
        if members.exists():
            members.write_text(str(pid))
