"""How much more memory the node, and a process's cgroups, can take."""

import os
from contextlib import suppress
from pathlib import Path

from sublet.system import procfs

_CGROUPS = Path("/sys/fs/cgroup")
_FILES = {  # limit, use, and the line of memory.stat for cache that the kernel would drop
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
_NO_LIMIT = 1 << 62  # as cgroup v1 writes it, give or take a page


def node_memory(field: str) -> int:
    return _figures(Path("/proc/meminfo"))[f"{field}:"] * 1024


def memory_cgroups(pid: int) -> list[tuple[str, Path]]:
    """Each as its controller and folder, ancestors included."""
    cgroups = []
    for line in os.fsdecode(procfs.read(pid, "cgroup")).splitlines():
        _, controller, path = line.split(":", 2)
        for each in (Path(path), *Path(path).parents) if controller in _FILES else ():
            cgroups.append((controller, _CGROUPS / controller / each.relative_to("/")))
    return cgroups


def room_in(controller: str, folder: Path) -> int | None:
    """None if it has no limit."""
    limit_file, use_file, cache = _FILES[controller]
    with suppress(OSError, ValueError, KeyError):  # no controller there, or "max"
        if (limit := int((folder / limit_file).read_text())) < _NO_LIMIT:
            used = int((folder / use_file).read_text())
            return limit - used + _figures(folder / "memory.stat")[cache]
    return None


def _figures(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}
