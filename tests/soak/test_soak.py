"""Random tenants, claims, kills and restarts against a real daemon, with the invariants checked.

SOAK_SECONDS sets the length and SOAK_SEED the history.
"""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually

SECONDS = float(os.environ.get("SOAK_SECONDS", "15"))
SEED = int(os.environ.get("SOAK_SEED", "0"))
GPUS = (0, 1)
KINDS = ["plain", "plain", "virtual", "array", "stream_ordered", "graph"]
MOST_REQUESTED = 13 * GIB
CONTEXT = 128 * MIB  # at most, as is what a pool rounds up by

NVML_ROWS = """
def nvml_rows(gpu):
    nvml, handle, count = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p(), c_uint(256)
    rows = (c_uint64 * 3 * count.value)()
    check(nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByIndex_v2(gpu, byref(handle)))
    check(nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle, byref(count), rows))
    return [(row[0] & 0xFFFFFFFF, row[1]) for row in rows[: count.value]]
"""


@dataclass
class Tenant:
    name: str
    gpus: list
    mode: str
    request: int
    limit: int
    parent: object  # holds no memory, so it is never a victim
    workers: dict = field(default_factory=dict)  # worker: its GPU


class Soak:
    """Each step ends at rest, so that NVML can say exactly who was a borrower before the next."""

    def __init__(self, daemon):
        self.daemon, self.chance = daemon, random.Random(SEED)
        self.tenants, self.tally = [], Counter()
        self.witness = daemon.outsider()
        self.witness.evaluate(f"exec({NVML_ROWS!r}, globals())")

    def on(self, gpu):
        return [tenant for tenant in self.tenants if gpu in tenant.gpus]

    def rows(self):
        return [dict(self.witness.nvml_rows(gpu)) for gpu in GPUS]

    def used(self, rows):
        """Bytes by tenant's name and GPU, straight from NVML."""
        return {
            (tenant.name, gpu): sum(rows[gpu].get(worker.pid, 0) for worker in tenant.workers)
            for tenant in self.tenants
            for gpu in GPUS
        }

    def step(self):
        weights = {self.arrive: 6, self.grow: 16, self.allocate: 55, self.free: 10, self.kill: 4}
        weights |= {self.leave: 3, self.restart: 0.5}
        [action] = self.chance.choices(list(weights), weights.values())
        (action if self.tenants else self.arrive)()
        self.tally["steps"] += 1
        self.check()

    def check(self):
        used = self.used(self.rows())
        for tenant in self.tenants:
            assert all(worker.is_alive() for worker in [tenant.parent, *tenant.workers]), tenant
            assert all(used[tenant.name, gpu] <= tenant.limit for gpu in GPUS), (tenant, used)
        for gpu, shown in enumerate(self.daemon.status()["gpus"]):
            modes = {tenant.mode for tenant in self.on(gpu)}
            assert modes in (set(), {shown["state"]})
            expected = {tenant.name: used[tenant.name, gpu] for tenant in self.on(gpu)}
            assert {each["name"]: each["used_bytes"] for each in shown["tenants"]} == expected

    def arrive(self):
        gpus = self.chance.sample(GPUS, self.chance.choice([1, 1, 1, 2]))
        modes = {tenant.mode for gpu in gpus for tenant in self.on(gpu)}
        mode = self.chance.choice(sorted(modes) or ["time-slicing", "sm-sharing"])
        request = self.chance.choice([1, 1, 2, 4, 6]) * GIB
        limit = self.chance.choice([request, 12 * GIB, 15 * GIB])
        options = [f"--gpu={gpu}" for gpu in gpus]
        options += [f"--mode={mode}", f"--priority={self.chance.randrange(3)}"]
        if any(sum(t.request for t in self.on(gpu)) + request > MOST_REQUESTED for gpu in gpus):
            self.leave()
        elif len(modes) > 1:
            refusal = self.daemon.sublet("exec", f"--request={request}", *options, "true")
            assert "mixed modes" in refusal.stderr
        else:
            name = f"tenant-{self.tally['steps']}"
            parent = self.daemon.tenant(name, request, limit, *options[1:], gpu=gpus[0])
            parent.evaluate(f"__import__('signal').signal({signal.SIGCHLD:d}, 1) and 0")
            self.tenants.append(Tenant(name, gpus, mode, request, limit, parent))
            self.tally[mode] += 1

    def grow(self):
        tenant = self.chance.choice(self.tenants)
        if len(tenant.workers) < 4:
            worker, ordinal = tenant.parent.forked(), self.chance.randrange(len(tenant.gpus))
            tenant.workers[worker] = tenant.gpus[ordinal]
            if self.attempt([(tenant, worker, f"open_context({ordinal})", 0)]) != [OK]:
                self.end(tenant, worker)

    def allocate(self):
        """Up to three tenants at the same moment."""
        tenants = [tenant for tenant in self.tenants if tenant.workers]
        calls = []
        for tenant in self.chance.sample(tenants, min(len(tenants), self.chance.randint(1, 3))):
            worker = self.chance.choice(list(tenant.workers))
            size = self.chance.randint(1, 6) * self.chance.choice([tenant.request // 8, GIB])
            calls.append((tenant, worker, f"{self.chance.choice(KINDS)}({size})", size))
        self.attempt(calls)

    def attempt(self, calls):
        listed = self.rows()
        before = self.used(listed)
        for _, worker, expression, _ in calls:
            with suppress(ConnectionError):  # it may be the first call's victim already
                worker.send(expression)
        results = [answer_of(worker) for _, worker, _, _ in calls]
        eventually(self.nobody_is_leaving)
        claimed, peak, still_listed = set(), dict(before), self.rows()
        for (tenant, worker, expression, size), result in zip(calls, results, strict=True):
            place = tenant.name, (gpu := tenant.workers[worker])
            peak[place] += size + CONTEXT
            # The guard gives up idle pool memory first, which can bring it within its request.
            held = listed[gpu].get(worker.pid, 0) + size * (result == OK)
            given_up = max(0, held - still_listed[gpu].get(worker.pid, held))
            if before[place] - given_up < tenant.request:
                claimed.add(gpu)
            allowed = [OK] if peak[place] <= tenant.request else [OK, OUT_OF_MEMORY, *VICTIM]
            assert result in allowed, (tenant, expression, before)
            self.tally[f"result {result}"] += 1
        for tenant in self.tenants:
            for worker, gpu in list(tenant.workers.items()):
                # MPS takes a victim off NVML's list before it is killed.
                if worker.is_alive() and worker.pid not in listed[gpu].keys() - still_listed[gpu]:
                    continue
                assert worker.exits(10), ("lost its memory and lives", tenant)
                assert gpu in claimed, ("harmed without a claim", tenant, calls, before)
                assert peak[tenant.name, gpu] > tenant.request, ("no borrower", tenant, before)
                self.end(tenant, worker)
                self.tally["victims"] += 1
        return results

    def nobody_is_leaving(self):
        """Memory that others free can serve a claim while MPS is still ending its victims."""
        gpus = self.daemon.status()["gpus"]
        return not any(tenant["leaving_pids"] for gpu in gpus for tenant in gpu["tenants"])

    def end(self, tenant, worker):
        worker.kill()
        self.hang_up(worker)
        del tenant.workers[worker]

    def hang_up(self, worker):
        if worker in self.daemon.switchboard.workers:
            self.daemon.switchboard.workers.remove(worker)
            worker.close()

    def some_workers(self):
        workers = [(tenant, worker) for tenant in self.tenants for worker in tenant.workers]
        return self.chance.sample(workers, min(1, len(workers)))

    def free(self):
        for _, worker in self.some_workers():
            worker.free_all()

    def kill(self):
        for tenant, worker in self.some_workers():
            self.end(tenant, worker)

    def leave(self):
        tenant = self.tenants.pop(self.chance.randrange(len(self.tenants)))
        workers = [tenant.parent, *tenant.workers]
        for worker in self.chance.sample(workers, len(workers)):
            worker.kill()
            self.hang_up(worker)
        eventually(lambda: tenant.name not in self.daemon.tenants(tenant.gpus[0]))

    def restart(self):
        self.daemon.restart(self.chance.choice([signal.SIGKILL, signal.SIGTERM]))
        self.tally["restarts"] += 1


# A victim that is in mid-call gets no answer, or first hears from MPS that it was terminated.
VICTIM = [None, 810]


def answer_of(worker):
    try:
        return worker.receive()
    except (AssertionError, ConnectionError):
        assert worker.exits(10)
        return None


def footprint(daemon):
    """The daemon's descriptors, and the files that it keeps beyond its bounded history and logs."""
    kept = [path for path in daemon.state.rglob("*") if not path.is_socket()]
    bounded = [daemon.state / name for name in ("history", "mps/logs", "mps/pipes")]
    files = {path for path in kept if not any(map(path.is_relative_to, bounded))}
    return len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir())), files


@pytest.mark.timeout(SECONDS + 180)
def test_the_invariants_hold_and_nothing_leaks(daemon):
    descriptors, files = footprint(daemon)
    soak, end = Soak(daemon), time.monotonic() + SECONDS
    try:
        while time.monotonic() < end or not (soak.tally["victims"] and soak.tally["restarts"]):
            soak.step()
        while soak.tenants:
            soak.leave()
    finally:
        print(f"seed {SEED}: {dict(soak.tally)}")
    eventually(lambda: [gpu["state"] for gpu in daemon.status()["gpus"]] == ["idle"] * len(GPUS))
    eventually(lambda: not any(map(soak.witness.nvml_rows, GPUS)) and not daemon.mps_processes())
    eventually(lambda: footprint(daemon)[0] <= descriptors)
    assert footprint(daemon)[1] == files
    assert not daemon.notices("OverLimit") and not daemon.notices("MpsFault")
