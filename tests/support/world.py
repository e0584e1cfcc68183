"""A node in memory, for the core to decide on: the driver, the guards and the daemon's shell.

It knows what is true, which the core sees only through readings that may be old.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from sublet_statemachine.actions import Claim, Resume, Return, Settle, Spill, Suspend, Swap, Trim
from sublet_statemachine.admission import Standing, admit
from sublet_statemachine.agenda import Agenda, Outcome
from sublet_statemachine.fraction import Fraction, Mode, OnReclaim
from sublet_statemachine.lives import Life
from sublet_statemachine.modes import GpuMode
from sublet_statemachine.snapshot import HostMemory, Policy, Snapshot, Suspension
from sublet_statemachine.usage import Account, Holding, Process, Usage
from support import GIB
from support.usages import gpu

HOST = HostMemory(budget=40 * GIB, available=999 * GIB)
CLAIM_SECONDS = 54


@dataclass(eq=False)
class Tenant:
    name: str
    fraction: Fraction
    priority: int | None


@dataclass(eq=False)
class Program:
    pid: int
    tenant: Tenant | None
    used: Counter = field(default_factory=Counter)  # by GPU
    spilled: Counter = field(default_factory=Counter)  # by GPU
    idle: Counter = field(default_factory=Counter)  # the part of `used` that a trim would free
    suspension: Suspension | None = None  # as on record
    checkpointed: Counter | None = None  # or moved by its guard, which leaves it its context
    is_guarded: bool = True
    is_ending: bool = False

    @property
    def can_run(self):
        return not self.is_ending and self.checkpointed is None

    def movable(self, uuid):
        return max(0, self.used[uuid] - GIB // 2) * (self.pid % 5 > 0)


class World:
    def __init__(self, gpu_count):
        self.now, self.ids = 100.0, itertools.count(1)
        self.gpus = {each.uuid: each for each in (gpu(i, 32 * GIB) for i in range(gpu_count))}
        self.modes = {uuid: GpuMode() for uuid in self.gpus}
        self.tenants, self.programs, self.paused = {}, {}, False
        self.restart()

    def restart(self):
        """What a guard or the driver has begun goes on, and the next daemon is not told."""
        self.agenda, self.readings, self.claimants = Agenda(self.now), {}, {}
        self.frozen_until, self.unlent = getattr(self, "frozen_until", {}), {}

    def tick(self, seconds=0.001):
        self.now += seconds

    def on(self, uuid):
        return [tenant for tenant in self.tenants.values() if uuid in tenant.fraction.uuids]

    def programs_of(self, tenant):
        return [each for each in self.programs.values() if each.tenant is tenant]

    def free(self, uuid):
        return self.gpus[uuid].capacity - sum(each.used[uuid] for each in self.programs.values())

    def kept(self, tenant, uuid):
        return sum(each.used[uuid] for each in self.programs_of(tenant) if not each.is_ending)

    def parked(self, tenant, uuid):
        programs = [each for each in self.programs_of(tenant) if not each.is_ending]
        return sum(each.spilled[uuid] + (each.checkpointed or Counter())[uuid] for each in programs)

    def admit(self, fraction, priority):
        """Raises RefusedError."""
        self.follow_modes()
        standings = {
            uuid: Standing(
                self.gpus[uuid],
                mode.state,
                sum(tenant.fraction.request for tenant in self.on(uuid)),
                last_mode=mode.last_mode,
            )
            for uuid, mode in self.modes.items()
        }
        admit(fraction, standings)
        name = f"tenant-{next(self.ids)}"
        self.tenants[name] = tenant = Tenant(name, fraction, priority)
        self.follow_modes()
        return tenant

    def follow_modes(self):
        for uuid, mode in self.modes.items():
            former = (p for p in self.programs.values() if p.tenant and p.used[uuid])
            residue = any(each.tenant.name not in self.tenants for each in former)
            list(mode.follow(next((t.fraction.mode for t in self.on(uuid)), None), residue, set()))

    def start(self, tenant, **fields):
        program = Program(next(self.ids), tenant, **fields)
        self.programs[program.pid] = program
        return program

    def end(self, program):
        program.is_ending, program.suspension = True, None
        for claim in [key for key, claimant in self.claimants.items() if claimant is program]:
            self.hang_up(claim)

    def hang_up(self, claim):
        del self.claimants[claim]
        if self.agenda.is_open(claim):
            self.agenda.close(claim, self.now)

    def open_claim(self, program, uuid, size):
        times = self.now, self.now + CLAIM_SECONDS, self.now
        claim = Claim(f"claim-{next(self.ids)}", program.tenant.name, uuid, size, *times)
        self.claimants[claim.id] = program
        self.agenda.open(claim)

    def allocate(self, program, uuid, size):
        """As the guard does."""
        tenant = program.tenant
        kept, fraction = self.kept(tenant, uuid), tenant.fraction
        if kept + self.parked(tenant, uuid) + size > fraction.limit:
            return
        room = self.free(uuid) - self.gpus[uuid].headroom - self.unlent.get(uuid, 0)
        if size <= room and self.now >= self.frozen_until.get(uuid, 0):
            program.used[uuid] += size
        elif kept + size <= fraction.request:
            self.open_claim(program, uuid, size)

    def read(self, uuid):
        rows = {p: (p.used[uuid], p.is_ending) for p in self.programs.values() if p.used[uuid]}
        self.readings[uuid] = self.now, self.free(uuid), rows

    def snapshot(self):
        usages = {uuid: self._usage(uuid, *reading) for uuid, reading in self.readings.items()}
        suspensions = [each.suspension for each in self.programs.values() if each.suspension]
        self.agenda.prune(usages, self.tenants, self.now)
        policy = Policy(CLAIM_SECONDS, return_delay=1, harmless=self.paused)
        return Snapshot(usages, suspensions, HOST, self.agenda, policy)

    def _usage(self, uuid, at, free, rows):
        holdings = {tenant.name: self._holding(tenant, uuid, rows) for tenant in self.on(uuid)}
        gone = (row for p, row in rows.items() if p.tenant and p.tenant.name not in self.tenants)
        return Usage(self.gpus[uuid], at, free, holdings, sum(used for used, _ in gone))

    def _holding(self, tenant, uuid, rows):
        fraction, own = tenant.fraction, {p: row for p, row in rows.items() if p.tenant is tenant}
        processes = tuple(
            Process.ending(p.pid, used)
            if is_ending
            else Process(
                p.pid, used, Life.PARKED if p.spilled[uuid] or p.suspension else Life.RUNNING
            )
            for p, (used, is_ending) in own.items()
        )
        moves = fraction.on_reclaim is not OnReclaim.TERMINATE
        accounts = {
            p.pid: Account(
                allocated=p.used[uuid],
                spilled=p.spilled[uuid],
                spillable=p.movable(uuid) * moves,
                takes_orders=not p.suspension,
                pooled=p.idle[uuid],
                misplaced=p.spilled[uuid] * (p.pid % 4 == 0),
            )
            for p in self.programs_of(tenant)
            if p.is_guarded and not p.is_ending
        }
        return Holding(
            *(tenant.name, tenant.name, fraction.request, fraction.limit, fraction.limit),
            priority=tenant.priority,
            processes=processes,
            on_reclaim=fraction.on_reclaim,
            accounts=accounts,
            parked=self.parked(tenant, uuid),
            over_since=0 if sum(each.kept for each in processes) > fraction.limit else None,
            is_mps_client=fraction.mode is Mode.SM_SHARING,
        )

    def begin(self, deed):
        """A step of the driver's checkpoint is on record before it is taken."""
        for program in self._living(deed) if isinstance(deed, Suspend | Resume) else ():
            self._note(program, program.checkpointed or program.used, in_transit=True)

    def take_effect(self, deed, fault=None):
        """`fault` is "refused" for a failure that leaves all as it was, or "stranded"."""
        programs = self._living(deed)
        if fault == "stranded" and isinstance(deed, Suspend | Resume):
            return Outcome(self.now, fault, deed.pids)
        for program in programs:
            fault = fault or self._apply(deed, program)
            if isinstance(deed, Suspend | Resume) and not (fault and isinstance(deed, Settle)):
                self._note(program, program.checkpointed, in_transit=False)
        return Outcome(self.now, fault)

    def _apply(self, deed, program):
        match deed:
            case Spill():
                size = min(deed.sizes[program.pid], program.used[deed.gpu])
                program.used[deed.gpu] -= size
                program.spilled[deed.gpu] += size
            case Return():
                if (size := min(deed.size, program.spilled[deed.gpu])) > self.free(deed.gpu):
                    return "the GPU had no room"
                program.used[deed.gpu] += size
                program.spilled[deed.gpu] -= size
            case Trim():
                program.used[deed.gpu] -= min(
                    program.idle.pop(deed.gpu, 0), program.movable(deed.gpu)
                )
            case Suspend():
                moved = Counter({uuid: program.movable(uuid) for uuid in program.used})
                moved = moved if deed.keeps_contexts else program.used
                program.checkpointed = moved + (program.checkpointed or Counter())
                program.used = program.used - moved
            case Settle() | Swap():
                pass
            case Resume():
                assert all(size <= self.free(uuid) for uuid, size in program.checkpointed.items())
                program.checkpointed, program.used = None, program.used + program.checkpointed
            case _:
                self.end(program)
        return None

    def _living(self, deed):
        return [p for pid in deed.pids if (p := self.programs.get(pid)) and not p.is_ending]

    def _note(self, program, sizes, in_transit):
        whose = program.tenant.name, program.tenant.priority, program.pid
        is_running = sizes is None
        program.suspension = (
            None
            if is_running
            else Suspension(*whose, +sizes, self.now, in_transit, keeps_context=bool(+program.used))
        )
