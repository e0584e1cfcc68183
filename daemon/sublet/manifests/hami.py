"""HAMi's resource names, which nothing on a node of ours offers, and what to write instead."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from sublet_statemachine.annotations import (
    COMPUTE_LIMIT,
    COMPUTE_REQUEST,
    KAI_PORTION,
    KAI_TARGET,
    REQUEST,
    Contract,
)
from sublet_statemachine.sizes import quote

WHOLE_GPUS = "nvidia.com/gpu"
MEMORY = "nvidia.com/gpumem"  # MiB
PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"  # percent
PRIORITY = "nvidia.com/priority"  # 0 goes first
NUM_DEVICES = "gpu-fraction-num-devices"

_COUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(k|Ki)?")
_FACTORS = {None: 1, "k": 1000, "Ki": 1024}


def explain(
    container: str, is_first: bool, resources: Mapping[str, str], contract: Contract
) -> Iterator[str]:
    if not (theirs := [name for name in (MEMORY, PERCENT, CORES, PRIORITY) if name in resources]):
        return
    counts = {name: _count(text) for name, text in resources.items()}
    start = f"container {quote(container)} asks for HAMi's {', '.join(theirs)}, which sublet lacks"
    if MEMORY not in resources and counts.get(PERCENT) == 100:
        yield f"{start}; for whole GPUs, keep only {WHOLE_GPUS}"
        return
    equivalent = dict(_memory(container, is_first, counts, contract))
    if (gpus := counts.get(WHOLE_GPUS) or 1) > 1:
        equivalent[NUM_DEVICES] = str(gpus)
    if 0 < (cores := counts.get(CORES) or 0) <= 100:
        equivalent |= {COMPUTE_REQUEST: str(cores), COMPUTE_LIMIT: str(cores)}
    written = ", ".join(f'{key}: "{value}"' for key, value in equivalent.items())
    removed = "those" if len(theirs) > 1 else "it"
    removed += f" and {WHOLE_GPUS}" if WHOLE_GPUS in resources else ""
    urgent = "; for work that must go first, see sublet/urgent" if PRIORITY in resources else ""
    yield f"{start}; remove {removed}, and give the Pod the annotations {{{written}}}{urgent}"


def _memory(
    container: str, is_first: bool, counts: Mapping[str, int | None], contract: Contract
) -> Iterator[tuple[str, str]]:
    if MEMORY not in counts and 0 < (percent := counts.get(PERCENT) or 0) < 100:
        yield KAI_PORTION, str(percent / 100)
        if not is_first:
            yield KAI_TARGET, container
    else:
        mib = counts.get(MEMORY)
        yield contract.key(container, REQUEST), f"{mib}Mi" if mib else "<size>"


def _count(text: str) -> int | None:
    found = _COUNT.fullmatch(text.strip())
    return int(Decimal(found[1]) * _FACTORS[found[2]]) if found else None
