"""Short ways to write down the core's inputs."""

import itertools

from sublet_statemachine.ledger import Gpu, Holding, Process
from support import GIB

_pids = itertools.count(1000)


def gpu(index=0, total=16 * GIB, capacity=None, mig=False):
    return Gpu(f"GPU-{index}", index, "Model", total, capacity or total, mig)


def holding(name, request, *processes, priority=0, limit=16, ceiling=None):
    """Sizes are in GiB. A process is a size or a Process."""
    return Holding(
        tenant=name,
        name=name,
        request=int(request * GIB),
        limit=int(limit * GIB),
        ceiling=int((ceiling or limit) * GIB),
        priority=priority,
        processes=tuple(p if isinstance(p, Process) else process(p) for p in processes),
    )


def process(gib, **fields):
    return Process(next(_pids), int(gib * GIB), **fields)


def losses(choice):
    """The sizes, in GiB, of the processes that each victim loses."""
    return {v.holding.name: [p.used / GIB for p in v.processes] for v in choice.victims}
