"""Reads the GPUs and ties each process on them to its tenant. Runs on NVML's thread."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sublet.membership import Roster
from sublet.nvml import Nvml, NvmlError
from sublet.procfs import Handle, read_stat
from sublet_statemachine.ledger import Life

# A process that takes longer than this to die is stuck in the driver.
LEAVING_SECONDS = 10


@dataclass(eq=False)
class Member:
    """A process that NVML lists."""

    handle: Handle
    tenant: str | None
    gone_by: float | None = None  # set while it is leaving

    def leave(self, starting_within: float = 0) -> None:
        """From now on its memory counts as coming back."""
        self.gone_by = time.monotonic() + starting_within + LEAVING_SECONDS

    def life(self, now: float) -> Life:
        if self.gone_by is None:
            return Life.RUNNING
        return Life.LEAVING if now < self.gone_by else Life.STUCK


@dataclass(frozen=True)
class Reading:
    at: float
    free: int
    members: dict[Member, int]


class Sampler:
    def __init__(self, nvml: Nvml) -> None:
        self._nvml = nvml
        self._members: dict[str, dict[int, Member]] = {}

    def read(
        self, careful: Mapping[str, bool], roster: Callable[[], Roster]
    ) -> dict[str, Reading | str]:
        """A reading for each GPU, or why there is none. A careful one also sees who is exiting."""
        readings: dict[str, Reading | str] = {}
        for uuid, is_careful in careful.items():
            try:
                readings[uuid] = self._read(uuid, is_careful, roster)
            except NvmlError as error:
                readings[uuid] = str(error)
        return readings

    def _read(self, uuid: str, careful: bool, roster: Callable[[], Roster]) -> Reading:
        at, free, used = time.monotonic(), self._nvml.free(uuid), self._nvml.processes(uuid)
        known = self._members.get(uuid, {})
        members = {pid: m for pid in used if (m := known.get(pid)) and not _is_recycled(m)}
        if len(members) < len(used):
            members |= self._identify(used.keys() - members.keys(), roster())
            # Only a figure read after the pidfd was opened is sure to be of that very process.
            at, free, used = time.monotonic(), self._nvml.free(uuid), self._nvml.processes(uuid)
        self._members[uuid] = members
        sizes = {member: used[pid] for pid, member in members.items() if pid in used}
        if careful:
            for member in sizes:
                if member.gone_by is None and member.handle.is_leaving():
                    member.leave()
        return Reading(at, free, sizes)

    def _identify(self, pids: set[int], roster: Roster) -> dict[int, Member]:
        found = {}
        for pid in pids:
            # A process on several GPUs is one member, so that all of them see it leave.
            known = (members[pid] for members in self._members.values() if pid in members)
            if member := next((each for each in known if not each.handle.has_exited()), None):
                found[pid] = member
            elif handle := Handle.open(pid):
                found[pid] = Member(handle, roster.tenant_of(pid))
                if (stat := read_stat(pid)) and stat.parent == os.getpid():
                    found[pid].leave()  # our own probe: nobody must give way for its context
            else:  # it died unseen, as during a restart, and its memory is on the way back
                found[pid] = Member(Handle.exited(pid), None)
                found[pid].leave()
        return found


def _is_recycled(member: Member) -> bool:
    return member.handle.has_exited() and Handle.open(member.handle.pid) is not None
