"""A container's first process. The kernel has to agree, since we may signal it."""

from typing import Any

from sublet.system import procfs
from sublet.system.procfs import Handle


def process_of(container: Any) -> Handle | None:
    """The one that the runtime names."""
    return _open(container.pid, container.id) if container.pid else None


def find_process(container_id: str) -> Handle | None:
    """For when the runtime names none. It reads all of /proc: keep it off the event loop."""
    members = [pid for pid in procfs.all_pids() if container_id in procfs.container_ids(pid)]
    by_age = sorted((stat.started, pid) for pid in members if (stat := procfs.read_stat(pid)))
    return _open(by_age[0][1], container_id) if by_age else None


def _open(pid: int, container_id: str) -> Handle | None:
    process = Handle.open(pid)
    return process if container_id in procfs.container_ids(pid) else None
