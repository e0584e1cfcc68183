"""Short ways to write down the core's inputs."""

import itertools

from sublet_statemachine.actions import Claim
from sublet_statemachine.agenda import Agenda, Work
from sublet_statemachine.decide import decide
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.lives import Life
from sublet_statemachine.snapshot import HostMemory, Policy, Snapshot
from sublet_statemachine.usage import ENDING_SECONDS, Account, Gpu, Holding, Process, Usage
from support import GIB

NOW, DEADLINE = 1000, 1054
POLICY = Policy(claim_seconds=54, return_delay=5)
HOST = HostMemory(budget=512 * GIB, available=512 * GIB)
_ids = itertools.count(1000)


def gpu(index=0, total=16 * GIB, capacity=None, mig=False):
    return Gpu(f"GPU-{index}", index, "Model", total, capacity or total, mig)


def holding(name, request, *processes, priority=0, limit=16, ceiling=None, **fields):
    """Sizes are in GiB. A process is a size or a Process."""
    return Holding(
        tenant=name,
        name=name,
        request=int(request * GIB),
        limit=int(limit * GIB),
        ceiling=int((ceiling or limit) * GIB),
        priority=priority,
        processes=tuple(p if isinstance(p, Process) else process(p) for p in processes),
        **fields,
    )


def spiller(name, request, used, spillable=None, spilled=0, pooled=0, misplaced=0, **fields):
    """A tenant of one process, whose guard takes orders."""
    only = process(used, life=Life.PARKED if spilled else Life.RUNNING)
    sizes = {"spilled": spilled, "pooled": pooled, "misplaced": misplaced}
    sizes["spillable"] = used if spillable is None else spillable
    account = Account(only.used, takes_orders=True, **{k: int(v * GIB) for k, v in sizes.items()})
    fields = {"on_reclaim": OnReclaim.SPILL, "parked": int(spilled * GIB)} | fields
    return holding(name, request, only, accounts={only.pid: account}, **fields)


def process(gib, pid=None, **fields):
    return Process(pid or next(_ids), int(gib * GIB), **fields)


def ending(gib, stuck=False):
    return Process.ending(next(_ids), int(gib * GIB), ENDING_SECONDS * stuck)


def usage(free, *holdings, releasing=0, age=0, index=0, **fields):
    by_tenant = {each.tenant: each for each in holdings}
    return Usage(gpu(index), NOW - age, int(free * GIB), by_tenant, releasing * GIB, **fields)


def claim(gib, tenant="owner", index=0, **fields):
    fields = {"opened_at": NOW - 1, "deadline": DEADLINE, "asked_at": NOW - 1} | fields
    return Claim(str(next(_ids)), tenant, f"GPU-{index}", int(gib * GIB), **fields)


def decided(*facts, suspensions=(), host=HOST, policy=POLICY, **agenda):
    """The facts are usages, claims and work in flight."""
    usages = {each.gpu.uuid: each for each in facts if isinstance(each, Usage)}
    claims = {each.id: each for each in facts if isinstance(each, Claim)}
    work = [each for each in facts if isinstance(each, Work)]
    return decide(
        Snapshot(usages, suspensions, host, Agenda(0, claims, work, **agenda), policy), NOW
    )


def of_kind(kind, decision):
    return [action for action in decision.actions if isinstance(action, kind)]


def losses(choice):
    """The sizes, in GiB, of the processes that each victim loses."""
    return {v.holding.name: [p.used / GIB for p in v.processes] for v in choice.victims}
