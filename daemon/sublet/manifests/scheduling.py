"""What would keep a Pod from getting its share: the scheduler's own keys, and who places it."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from sublet.manifests.hami import NUM_DEVICES, WHOLE_GPUS
from sublet_statemachine.annotations import KAI_MEMORY, KAI_PORTION, KAI_PORTION_LIMIT, KAI_TARGET
from sublet_statemachine.fraction import Fraction
from sublet_statemachine.sizes import MIB, format_size, quote

STOCK, KAI, HAMI = "default-scheduler", "kai-scheduler", "hami-scheduler"
CONTEXT = 520 * MIB  # as measured on an H200

_NUMBER = re.compile(r"\+?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_COUNT = re.compile(r"\+?0*([1-9][0-9]{0,17})")


class Placement(StrEnum):
    ANNOTATIONS = "annotations"
    DRA = "dra"


@dataclass(frozen=True)
class PodSpec:
    annotations: Mapping[str, str]
    fractions: Mapping[str, Fraction]  # by container
    scheduler: str
    node: str
    wants_whole_gpus: bool

    @property
    def needs_placing(self) -> bool:
        if self.fractions:
            return not all(each.devices for each in self.fractions.values())
        return KAI_PORTION in self.annotations or KAI_MEMORY in self.annotations


def bad_values(
    annotations: Mapping[str, str], containers: Collection[str], placement: Placement
) -> Iterator[str]:
    portion = _portion(annotations.get(KAI_PORTION, ""), placement)
    for key in (KAI_PORTION, KAI_PORTION_LIMIT):
        if key in annotations and not _portion(text := annotations[key], placement):
            yield f"{key}: invalid portion {quote(text)}: {_fix_portion(text, placement)}"
    limit = _portion(annotations.get(KAI_PORTION_LIMIT, ""), placement)
    if limit and (KAI_PORTION not in annotations or (portion and limit <= portion)):
        yield f"{KAI_PORTION_LIMIT} needs a smaller {KAI_PORTION} beside it"
    for key, what in ((KAI_MEMORY, "MiB, such as '3500'"), (NUM_DEVICES, "GPUs, such as '2'")):
        if key in annotations and not _COUNT.fullmatch(text := annotations[key]):
            yield f"{key}: invalid value {quote(text)}: write a whole number of {what}"
    if KAI_PORTION in annotations and KAI_MEMORY in annotations:
        yield f"{KAI_PORTION} and {KAI_MEMORY} both give the size; keep one"
    if KAI_TARGET in annotations and (name := annotations[KAI_TARGET]) not in containers:
        yield f"{KAI_TARGET}: the Pod has no container named {quote(name)}"


def _portion(text: str, placement: Placement) -> float | None:
    """KAI takes no portion of 1. Under DRA it is the only safe way to a whole GPU."""
    value = float(text) if _NUMBER.fullmatch(text) else 0
    return value if 0 < value < 1 or (value == 1 and placement is Placement.DRA) else None


def _fix_portion(text: str, placement: Placement) -> str:
    number = text.strip().removesuffix("%").strip().replace(",", ".")
    value = float(number) if _NUMBER.fullmatch(number) else 0
    value /= 100 if "%" in text or value >= 2 else 1
    if value == 1 and placement is Placement.ANNOTATIONS:
        return f"for a whole GPU, ask for the resource {WHOLE_GPUS}"
    if 0 < value <= 1:
        return f"did you mean '{value:g}'?"
    return "write a number above 0 and below 1, such as '0.5'"


def too_small(pod: PodSpec) -> Iterator[str]:
    limits = {f"the limit of {quote(name)}": each.limit for name, each in pod.fractions.items()}
    mib = _COUNT.fullmatch(pod.annotations.get(KAI_MEMORY, ""))
    if mib and not limits and f"{KAI_MEMORY}.limit" not in pod.annotations:
        limits[KAI_MEMORY] = int(mib[1]) * MIB
    for what, limit in limits.items():
        if limit <= CONTEXT:
            yield (
                f"{what} is {format_size(limit)}, and a CUDA context alone takes about "
                f"{format_size(CONTEXT)} on an H200; raise it to at least 1Gi"
            )


def why_unplaced(pod: PodSpec, placement: Placement) -> Iterator[str]:
    if pod.needs_placing and (why := _why_unplaced(pod, placement)):
        yield f"no scheduler would give this Pod a GPU: {why}"


def _why_unplaced(pod: PodSpec, placement: Placement) -> str | None:
    """Any other name may be a profile of the stock scheduler, or of one that writes the devices."""
    scheduler = pod.scheduler or STOCK
    if pod.node:
        return "nodeName passes the scheduler by; use a nodeSelector"
    if placement is Placement.DRA:
        if scheduler in (KAI, HAMI):
            return "with --placement dra the stock scheduler places it; remove schedulerName"
    elif scheduler in (STOCK, HAMI):
        return (
            f"{scheduler} does not write .gpus.devices; set schedulerName: {KAI}, or give "
            "--placement dra if the nodes run with that"
        )
    if scheduler == KAI and len(pod.fractions) > 1:
        return "KAI takes one fractional container in a Pod"
    if scheduler == KAI and pod.wants_whole_gpus:
        return f"KAI takes no fraction beside {WHOLE_GPUS}; remove that"
    return None
