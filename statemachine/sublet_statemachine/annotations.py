"""The annotation contract: what a Pod's annotations ask for, container by container."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import TypeVar

from sublet_statemachine.fraction import Compute, Fraction, Mode, OnReclaim, RefusedError
from sublet_statemachine.sizes import parse_size, quote

# A container's keys are the contract's prefix, its name, and one of these.
REQUEST = ".gpu-memory.request"
LIMIT = ".gpu-memory.limit"
MODE = ".gpu-compute.mode"
DEVICES = ".gpus.devices"
CONTAINER_SUFFIXES = (REQUEST, LIMIT, MODE, DEVICES)

# KAI refuses unknown keys under NVIDIA's prefix, so ours have their own. They cover the Pod.
POD_PREFIX = "sublet/"
ON_RECLAIM = POD_PREFIX + "on-reclaim"
SM_LIMIT = POD_PREFIX + "sm-limit"
COMPUTE_REQUEST = POD_PREFIX + "compute-request"
COMPUTE_LIMIT = POD_PREFIX + "compute-limit"
URGENT = POD_PREFIX + "urgent"
POD_KEYS = (ON_RECLAIM, SM_LIMIT, COMPUTE_REQUEST, COMPUTE_LIMIT, URGENT)

# KAI turns these into sizes before the Pod reaches a node, and leaves them on the Pod.
KAI_PORTION = "gpu-fraction"
KAI_MEMORY = "gpu-memory"
KAI_TARGET = "gpu-fraction-container-name"
KAI_PORTION_LIMIT = "gpu-fraction.limit"
KAI_CONTAINER_PORTION_LIMIT = "kai.scheduler/container.{}.gpu-memory.portion.limit"

_POD_ENDS = tuple("/" + key.removeprefix(POD_PREFIX) for key in POD_KEYS if key != URGENT)
_DEVICE = re.compile(r"(?:[^\s/=]+/[^\s/=]+=)?(?:GPU|MIG)-[^\s=]+")

# Finding the closest spelling is slow, and a Pod's author chooses how much of it there is.
MOST_SUSPICIOUS_KEYS = 10
_MOST_COMPARED = 8
_LONGEST_COMPARED_TEXT = 80

Value = TypeVar("Value")
Choice = TypeVar("Choice", bound=StrEnum)


@dataclass(frozen=True)
class Contract:
    prefix: str = "nvidia.com/container."
    fail_open: bool = False  # treat a bad value as absent, and a bad size as no fraction
    sm_sharing: bool = True
    on_reclaim: OnReclaim = OnReclaim.SPILL  # for Pods that do not say

    def key(self, container: str, suffix: str) -> str:
        return self.prefix + container + suffix


DEFAULT_CONTRACT = Contract()


@dataclass(frozen=True)
class Reading:
    fraction: Fraction | None = None
    refusals: tuple[str, ...] = ()  # each names a key, its value and the fix
    forgiven: tuple[str, ...] = ()  # what would have been refusals but for fail-open


def read_container(annotations: Mapping[str, str], container: str, contract: Contract) -> Reading:
    """The container's fraction, if it has one, and each bad value."""
    if not _has_size(annotations, container, contract):
        return Reading()
    faults: list[str] = []

    def read(key: str, parse: Callable[[str], Value]) -> Value | None:
        try:
            return parse(annotations[key]) if key in annotations else None
        except ValueError as error:
            faults.append(f"{key}: {error}")
            return None

    request_key, limit_key = contract.key(container, REQUEST), contract.key(container, LIMIT)
    request, limit = read(request_key, parse_size), read(limit_key, parse_size)
    request, limit = (None, None) if faults else (request or limit, limit or request)
    mode = read(contract.key(container, MODE), lambda text: _parse_mode(text, contract))
    devices = read(contract.key(container, DEVICES), _parse_devices)
    on_reclaim = read(ON_RECLAIM, lambda text: _parse_choice(text, OnReclaim, "reclaim action"))
    sm_limit = read(SM_LIMIT, _parse_percent)
    if sm_limit and mode is not Mode.SM_SHARING and not _shares_sms(annotations, contract):
        faults.append(
            f"{SM_LIMIT}: {quote(annotations[SM_LIMIT])} needs an {Mode.SM_SHARING} container, "
            f"and this Pod has none; set {contract.key(container, MODE)} to "
            f"'{Mode.SM_SHARING}' or remove the SM limit"
        )
    compute = _compute_of(
        read(COMPUTE_REQUEST, lambda text: _parse_percent(text, lowest=0)),
        read(COMPUTE_LIMIT, _parse_percent),
        read(URGENT, _parse_truth),
        faults,
    )

    refusals, forgiven = ([], faults) if contract.fail_open else (faults, [])
    # Upstream fails such a container even under fail-open, in the toolkit's hook.
    if request and limit and request > limit:
        refusals.append(
            f"request above limit: {request_key} is {quote(annotations[request_key])} but "
            f"{limit_key} is {quote(annotations[limit_key])}; raise the limit or lower the request"
        )
    if refusals or not request or not limit:
        return Reading(None, tuple(refusals), tuple(forgiven))
    request_is_portion, limit_is_portion = _find_portions(annotations, container, contract)
    fraction = Fraction(
        request=request,
        limit=limit,
        mode=mode or Mode.TIME_SLICING,
        devices=devices or (),
        request_is_portion=request_is_portion,
        limit_is_portion=limit_is_portion,
        on_reclaim=on_reclaim or contract.on_reclaim,
        sm_limit=sm_limit if mode is Mode.SM_SHARING else None,
        compute=compute,
    )
    return Reading(fraction, forgiven=tuple(forgiven))


def _compute_of(
    request: int | None, limit: int | None, urgent: bool | None, faults: list[str]
) -> Compute:
    if any(fault.startswith(COMPUTE_REQUEST) for fault in faults):
        urgent = False  # one fault is enough
    try:
        return Compute(request or 0, limit or 100, bool(urgent))
    except RefusedError as refusal:
        faults.append(f"{COMPUTE_LIMIT if request else URGENT}: {refusal}")
        return Compute(limit=limit or 100)


def _has_size(annotations: Mapping[str, str], container: str, contract: Contract) -> bool:
    return (
        contract.key(container, REQUEST) in annotations
        or contract.key(container, LIMIT) in annotations
    )


def _fractional_names(annotations: Mapping[str, str], contract: Contract) -> set[str]:
    return {
        key.removeprefix(contract.prefix).removesuffix(suffix)
        for key in annotations
        for suffix in (REQUEST, LIMIT)
        if key.startswith(contract.prefix) and key.endswith(suffix)
    }


def _shares_sms(annotations: Mapping[str, str], contract: Contract) -> bool:
    return any(
        annotations.get(contract.key(name, MODE), "").strip() == Mode.SM_SHARING
        for name in _fractional_names(annotations, contract)
    )


def _find_portions(
    annotations: Mapping[str, str], container: str, contract: Contract
) -> tuple[bool, bool]:
    """Whether KAI worked out the request, and the limit, from a portion of the GPU."""
    if KAI_PORTION not in annotations:
        return False, False
    named = annotations.get(KAI_TARGET)
    # KAI allows one fractional container. Among several, sizes were written by hand: exact.
    if ({named} if named else _fractional_names(annotations, contract)) != {container}:
        return False, False
    if contract.key(container, LIMIT) not in annotations:
        return True, True
    limit_is_portion = (
        KAI_PORTION_LIMIT in annotations
        or KAI_CONTAINER_PORTION_LIMIT.format(container) in annotations
    )
    return contract.key(container, REQUEST) in annotations or limit_is_portion, limit_is_portion


def _parse_choice[Choice: StrEnum](text: str, choices: type[Choice], noun: str) -> Choice:
    try:
        return choices(text.strip())
    except ValueError:
        allowed = " or ".join(repr(choice.value) for choice in choices)
        raise ValueError(f"invalid {noun} {quote(text)}: write {allowed}") from None


def _parse_mode(text: str, contract: Contract) -> Mode:
    mode = _parse_choice(text, Mode, "compute mode")
    if mode is Mode.SM_SHARING and not contract.sm_sharing:
        raise ValueError(
            f"sm-sharing disabled on this node, so {quote(text)} is refused: write "
            f"'{Mode.TIME_SLICING}', or run the daemon without --no-sm-sharing"
        )
    return mode


def _parse_devices(text: str) -> tuple[str, ...]:
    devices = tuple(entry.strip() for entry in text.split(",")) if text.strip() else ()
    for device in devices:
        if not _DEVICE.fullmatch(device):
            place = "" if device == text else f" in {quote(text)}"
            raise ValueError(
                f"device is not a UUID: {quote(device)}{place}; write 'GPU-...' as "
                "`nvidia-smi -L` shows it, with commas between several"
            )
    return devices


def _parse_percent(text: str, lowest: int = 1) -> int:
    percent = re.fullmatch(r"0*([1-9]?[0-9]|100) ?%?", text.strip())
    if not percent or int(percent[1]) < lowest:
        raise ValueError(
            f"invalid percent {quote(text)}: write a whole number from {lowest} to 100, "
            "such as '50'"
        )
    return int(percent[1])


def _parse_truth(text: str) -> bool:
    if (word := text.strip().lower()) not in ("true", "false"):
        raise ValueError(f"invalid value {quote(text)}: write 'true' or 'false'")
    return word == "true"


def suspicious_keys(
    annotations: Mapping[str, str],
    containers: Collection[str],
    contract: Contract = DEFAULT_CONTRACT,
) -> list[str]:
    """A warning for each key that seems meant for us but has no effect."""
    resembling = [key for key in annotations if resembles_our_key(key, contract)]
    if not resembling:
        return []
    valid = {contract.key(name, suffix) for name in containers for suffix in CONTAINER_SUFFIXES}
    # Sorted, because NRI delivers annotations in no fixed order.
    unknown = sorted(set(resembling).difference(valid, POD_KEYS))
    warnings = [_explain_key(key, containers, contract) for key in unknown[:MOST_SUSPICIOUS_KEYS]]
    if len(unknown) > MOST_SUSPICIOUS_KEYS:
        warnings.append(f"{len(unknown) - MOST_SUSPICIOUS_KEYS} more keys have no effect either")
    return warnings


def resembles_our_key(key: str, contract: Contract) -> bool:
    """True of our keys and their near misses: either the start or the end is right."""
    key = key.lower()
    return (
        key.startswith((contract.prefix.lower(), POD_PREFIX))
        or key.endswith((*CONTAINER_SUFFIXES, *_POD_ENDS))
        or (key.startswith(contract.prefix.lower()[:-1]) and "gpu" in key)
    )


def _explain_key(key: str, containers: Collection[str], contract: Contract) -> str:
    name, dot, rest = key.removeprefix(contract.prefix).partition(".")
    if key.startswith(contract.prefix) and dot + rest in CONTAINER_SUFFIXES:
        cause = f"the Pod has no container named {quote(name)}"
        meant = contract.key(_closest(name, containers), dot + rest)
    else:
        cause = "it is not a known key"
        # A whole word of the key, so that "app" is not taken for "app-2".
        words = re.split(r"[./]", key[:_LONGEST_COMPARED_TEXT])
        name = next((word for word in words if word in containers), "") or _closest(key, containers)
        container_keys = [contract.key(name, suffix) for suffix in CONTAINER_SUFFIXES]
        meant = _closest(key.lower(), [*container_keys, *POD_KEYS])
    return f"{quote(key)} has no effect, as {cause}; did you mean {quote(meant)}?"


def _closest(text: str, candidates: Iterable[str]) -> str:
    whole = {name[:_LONGEST_COMPARED_TEXT]: name for name in islice(candidates, _MOST_COMPARED)}
    matches = difflib.get_close_matches(text[:_LONGEST_COMPARED_TEXT], whole, n=1, cutoff=0)
    return whole[matches[0]] if matches else "<container>"
