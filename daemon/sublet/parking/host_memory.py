"""Whether the host can take more, since surviving a reclaim must never cause an OOM kill."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sublet import procfs
from sublet_statemachine.sizes import GIB, MIB, format_size

# What must stay free besides, as the processes go on allocating.
CGROUP_MARGIN = 256 * MIB
NODE_MARGIN = GIB
_CGROUPS = Path("/sys/fs/cgroup")
_FILES = {  # limit, use, and the line of memory.stat for cache that the kernel would drop
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def node_memory(field: str) -> int:
    return _figures(Path("/proc/meminfo"))[f"{field}:"] * 1024


def lack_of_room(pid: int, size: int, promised: int) -> str | None:
    """`promised` is what other moves under way have yet to take."""
    available = node_memory("MemAvailable") - promised
    if size + NODE_MARGIN > available:
        return f"the node has only {format_size(max(0, available))} of memory available"
    for room in _cgroup_rooms(pid):
        if size + promised + CGROUP_MARGIN > room:
            return f"its memory limit leaves only {format_size(max(0, room - promised))}"
    return None


def _cgroup_rooms(pid: int) -> Iterator[int]:
    for line in procfs.read(pid, "cgroup").decode().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in _FILES:
            continue
        limit, use, cache = _FILES[controllers]
        for cgroup in (Path(path), *Path(path).parents):
            folder = _CGROUPS / controllers / cgroup.relative_to("/")
            with suppress(FileNotFoundError, ValueError):  # no controller there, or "max"
                held = int((folder / use).read_text()) - _figures(folder / "memory.stat")[cache]
                yield int((folder / limit).read_text()) - held


def _figures(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}
