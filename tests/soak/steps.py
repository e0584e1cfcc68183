"""What the soak does to a node, one step at a time."""

import random
import signal
import time
from pathlib import Path

from soak.invariants import Watch
from soak.model import CONTEXT, GPUS, Process, Tenant
from sublet_simulator import faults
from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually, turns
from support.programs import ROOT

PROGRAMS = (
    *turns.PROGRAMS,
    ROOT / "tests/scenarios/programs/contents.py",
    ROOT / "tests/scenarios/programs/moving.py",
    ROOT / "tests/guard/programs/habits.py",
    ROOT / "tests/daemon/enforce/mischief.py",
    Path(__file__).with_name("program.py"),
)
KINDS = ["plain"] * 4 + ["stream_ordered", "pool", "own_mapping", "array", "graph"]
ACTIONS = "spill", "spill", "suspend", "suspend", "terminate"
MODES = "time-slicing", "sm-sharing"
STEP = 32 * MIB
TOTAL, MOST_REQUESTED = 4 * GIB, 3 * GIB + 512 * MIB


def programmed(worker):
    for program in PROGRAMS:
        worker.load(str(program))
    return worker


class Soak:
    def __init__(self, daemon, seed):
        self.daemon, self.chance, self.tenants, self.count = daemon, random.Random(seed), [], 0
        self.watch = Watch(daemon, self.tenants, programmed(daemon.outsider()))
        self.outsider = programmed(daemon.outsider()).holding(0)
        assert self.outsider.take("plain", 64 * MIB, 1) == OK
        self.weights = {
            **{
                self.arrive: 8,
                self.fork: 12,
                self.allocate: 30,
                self.free: 12,
                self.shrink: 6,
                self.work: 12,
            },
            **{self.verify: 8, self.kill: 2, self.leave: 1, self.compare: 1},
            **{self.stop: 1, self.close_descriptors: 2, self.vandalize: 0.2, self.vacate: 0.2},
            **{self.kill_daemon: 0.4, self.blind_daemon: 0.1, self.contend: 0.3},
        }

    def step(self, action=None):
        [drawn] = self.chance.choices(list(self.weights), self.weights.values())
        action = action or (drawn if self.tenants else self.arrive)
        self.count, self.watch.began = self.count + 1, time.monotonic()
        self.watch.look()
        self.watch.tally[action.__name__] += action() is not False
        self.settle()

    def settle(self):
        """Waits for every answer but those of suspended processes."""
        watch = self.watch
        while True:
            for process in watch.processes():
                if process.call and process.worker.has_answered(0.002 * (not process.is_suspended)):
                    watch.mark(process.tenant)
                    watch.judge(process, process.answer())
                if not process.call and process.worker.exits(0):
                    watch.check_ended(process)
                    self.end(process)
            watch.look()
            watch.check_state()
            watch.check_notices()
            waiting = [process for process in watch.processes() if process.call]
            for process in waiting:
                watch.check_waiting(process)
            if all(process.is_suspended for process in waiting):
                return

    def ready(self, most=1, where=lambda process: True):
        """Some processes that can be given a call, each of another tenant."""
        processes = [each for each in self.watch.processes() if where(each) and not each.call]
        processes = [p for p in processes if not (p.is_suspended or p.tenant.is_vandal)]
        self.chance.shuffle(processes)
        return list({process.tenant: process for process in processes}.values())[:most]

    def on(self, gpu):
        return [tenant for tenant in self.tenants if gpu in tenant.gpus]

    def arrive(self):
        pick = self.chance.choice
        gpus = self.chance.sample(pick([GPUS, *[GPUS[:2], GPUS[2:]] * 5]), pick([1, 1, 1, 2]))
        modes = {tenant.mode for gpu in gpus for tenant in self.on(gpu)}
        mode = pick(sorted(modes) or [*MODES, *[MODES[gpus[0] // 2]] * 4])
        request, action = pick([1, 2, 4, 6]) * 256 * MIB, pick(ACTIONS)
        limit, compute = pick([request, 3 * GIB, 3 * GIB + 768 * MIB]), pick([0, 0, 0, 20, 40])
        if any(sum(t.request for t in self.on(gpu)) + request > MOST_REQUESTED for gpu in gpus):
            return self.leave()
        if any(sum(t.compute for t in self.on(gpu)) + compute > 80 for gpu in gpus):
            compute = 0
        options = [f"--gpu={gpu}" for gpu in gpus] + [f"--mode={mode}", f"--on-reclaim={action}"]
        options += [f"--priority={self.chance.randrange(3)}", f"--compute-request={compute}"]
        options += pick([[], ["--compute-limit=60"], ["--urgent"] * bool(compute)])
        if len(modes) > 1:
            refusal = self.daemon.sublet("exec", f"--request={request}", *options, "true")
            assert "mixed modes" in refusal.stderr
            return False
        name = f"tenant-{self.count}"
        parent = programmed(self.daemon.tenant(name, request, limit, *options[1:], gpu=gpus[0]))
        parent.evaluate(f"__import__('signal').signal({signal.SIGCHLD:d}, 1) and 0")
        self.tenants.append(Tenant(name, gpus, mode, request, limit, action, compute, parent))
        self.watch.tally[mode] += 1
        return True

    def fork(self):
        tenant = self.chance.choice(self.tenants)
        gpu = self.chance.choice(tenant.gpus)
        if len(tenant.processes) == 3 or tenant.is_vandal:
            return False
        allowed = self.watch.results_allowed(tenant, gpu, CONTEXT)
        tenant.processes.append(process := Process(tenant.parent.forked(), tenant, gpu))
        process.send(f"open_context({tenant.gpus.index(gpu)})", (OK, *allowed), CONTEXT)
        self.watch.mark(tenant)
        process.worker.has_answered(60)
        result = process.answer()
        self.watch.judge(process, result)
        if result == OUT_OF_MEMORY:
            self.end(process)
        return True

    def allocate(self, processes=None):
        """Up to three tenants at the same moment."""
        for process in processes or self.ready(self.chance.randint(1, 3)):
            tenant, free = process.tenant, self.watch.status[process.gpu]["free_bytes"] or 0
            size = self.chance.randint(1, 6) * tenant.request // 8
            most = min(free, tenant.limit - tenant.live(process.gpu)) // STEP * STEP - 4 * STEP
            if most > 0 and self.chance.random() < 0.4:
                size = most
            allowed = self.watch.results_allowed(tenant, process.gpu, size)
            word = self.chance.randrange(1 << 30)
            process.send(f"take({self.chance.choice(KINDS)!r}, {size}, {word})", allowed, size)
            self.watch.mark(tenant)

    def free(self):
        for process in self.ready(where=lambda each: each.blocks):
            process.blocks.pop(index := self.chance.randrange(len(process.blocks)))
            process.send(f"drop({index})")

    def shrink(self):
        """Which makes room for what is parked, and for claims of its own."""
        for process in self.ready(where=lambda each: each.blocks):
            process.send(f"any(drop(0) for _ in range({len(process.blocks)}))")
            process.blocks.clear()

    def work(self):
        """While another allocates, so that memory is moved from under queued kernels."""
        for process in self.ready(2, where=lambda each: each.blocks):
            index = self.chance.randrange(len(process.blocks))
            process.send(f"work({index}, {self.chance.choice([1, 5, 30])})")
        self.allocate()

    def verify(self):
        for process in self.ready(4):
            process.send("wrong_blocks()")

    def compare(self):
        """9: what is no tenant is never changed, and a tenant is never without its cap."""
        self.watch.check_figures()
        assert self.outsider.memory_info()["device_total"] > MOST_REQUESTED
        assert self.outsider.wrong_blocks() == 0
        for process in self.ready(4):
            process.send("memory_info()['total']", (process.tenant.limit,))

    def stop(self):
        """12, as are the next two: the others' claims are served all the same."""
        for process in self.ready():
            process.worker.kill(signal.SIGSTOP)
            process.send("wrong_blocks()")
            self.allocate(self.ready(3, lambda each: each.gpu == process.gpu))  # noqa: B023
            time.sleep(self.chance.choice([0.02, 0.1, 0.5]))
            process.worker.kill(signal.SIGCONT)

    def close_descriptors(self):
        """A client of MPS would close the driver's socket with the guard's."""
        for process in self.ready(where=lambda each: each.tenant.mode != "sm-sharing"):
            process.send("close_descriptors() and 0")

    def vandalize(self):
        for process in self.ready(where=lambda each: not each.tenant.compute):
            process.tenant.is_vandal = True
            process.send("scribble_on_ledger()")

    def kill_daemon(self):
        """8 and 9, often in mid-reclaim."""
        self.allocate(self.ready(3))
        time.sleep(self.chance.choice([0, 0.002, 0.01, 0.05]))
        self.daemon.stop(self.chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        for process in self.ready(3):
            process.send(f"plain({process.tenant.limit + 2 * MIB})", (OUT_OF_MEMORY,))
        assert "ran" not in self.daemon.sublet("exec", "--request=1Gi", "echo", "ran").stdout
        self.daemon.start()

    def blind_daemon(self):
        """7: nobody is harmed on stale figures."""
        faults.hang_nvml(self.daemon.simulator)
        eventually(lambda: "NVML does not answer" in self.daemon.get("/readyz")[1])
        self.watch.check_notices()
        for process in self.ready(4):
            size = process.tenant.request // 2
            process.send(f"take('plain', {size}, {self.count})", (OK, OUT_OF_MEMORY), size)
            self.watch.mark(process.tenant)
        time.sleep(0.5)
        assert not self.watch.check_notices()
        faults.clear(self.daemon.simulator)
        eventually(lambda: self.daemon.get("/readyz")[0] == 200)

    def contend(self):
        """11: a tenant gets its compute request, and what it leaves goes to the others."""
        calm = filter(self.nothing_waits_for, self.chance.sample(GPUS, len(GPUS)))
        fields = (self.ready(4, lambda each, gpu=gpu: each.gpu == gpu) for gpu in calm)
        rivals = next((f for f in fields if f[1:] and any(p.tenant.compute for p in f)), None)
        if not rivals:
            return False
        for process in rivals:
            process.worker.prepare_batch(1, 10)
        workers = turns.busy(*(process.worker for process in rivals))

        def is_met():
            got = turns.percents(*workers, seconds=1)
            wanted = (process.tenant.compute - 5 for process in rivals)
            return sum(got) > 75 and all(a >= b for a, b in zip(got, wanted, strict=True))

        eventually(is_met)
        for worker in workers:
            worker.rest()
        return True

    def nothing_waits_for(self, gpu):
        """What returns can claim its way back, and so suspend a rival."""
        return not any(self.watch.shown[each.name, gpu]["parked_bytes"] for each in self.on(gpu))

    def kill(self):
        for process in self.ready():
            self.end(process)

    def end(self, process):
        self.hang_up(process.worker)
        process.tenant.processes.remove(process)
        process.tenant.killed_at = time.monotonic()

    def hang_up(self, worker):
        worker.kill()
        self.daemon.switchboard.workers.remove(worker)
        worker.close()

    def vacate(self):
        """So that the GPU can change its mode."""
        for tenant in self.on(self.chance.choice(GPUS)):
            self.leave(tenant)

    def leave(self, tenant=None):
        self.tenants.remove(tenant := tenant or self.chance.choice(self.tenants))
        workers = [tenant.parent, *(process.worker for process in tenant.processes)]
        for worker in self.chance.sample(workers, len(workers)):
            self.hang_up(worker)
        eventually(lambda: tenant.name not in self.daemon.tenants(tenant.gpus[0]))
