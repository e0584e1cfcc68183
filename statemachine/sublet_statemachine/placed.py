"""A container's terms, given what the scheduler placed. Nothing that it counted can be edited."""

from collections.abc import Mapping
from dataclasses import replace

from sublet_statemachine import annotations as keys
from sublet_statemachine.annotations import Contract, Reading, read_container
from sublet_statemachine.fraction import Fraction, Mode, RefusedError
from sublet_statemachine.sizes import MIB, format_size, quote
from sublet_statemachine.templates import portion_of

KAI_MEMORY_LIMIT = "gpu-memory.limit"

# A claim's opaque parameters, and the annotation that each is read like.
_CONTAINER_PARAMETERS = {"limit": keys.LIMIT, "mode": keys.MODE}
_POD_PARAMETERS = {
    "computeLimit": keys.COMPUTE_LIMIT,
    "urgent": keys.URGENT,
    "onReclaim": keys.ON_RECLAIM,
    "smLimit": keys.SM_LIMIT,
}


def held_to(placed: Fraction, wanted: Fraction, has_limit: bool) -> Fraction:
    limit, limit_is_portion = placed.request, placed.request_is_portion
    if has_limit:
        limit, limit_is_portion = max(wanted.limit, limit), wanted.limit_is_portion
    compute = replace(placed.compute, limit=max(wanted.compute.limit, placed.compute.request))
    return replace(
        placed,
        limit=limit,
        limit_is_portion=limit_is_portion,
        on_reclaim=wanted.on_reclaim,
        sm_limit=wanted.sm_limit if placed.mode is Mode.SM_SHARING else None,
        compute=compute,
    )


def idle_edits(running: Fraction, wanted: Fraction, has_request: bool) -> list[str]:
    """What the annotations now ask for, and a running container will not get."""
    terms: list[tuple[str, object, object]] = [
        ("compute request", running.compute.request, wanted.compute.request),
        ("urgent", str(running.compute.urgent).lower(), str(wanted.compute.urgent).lower()),
        ("mode", running.mode, wanted.mode),
        ("on-reclaim", running.on_reclaim, wanted.on_reclaim),
        ("SM limit", running.sm_limit or "none", wanted.sm_limit or "none"),
    ]
    if running.request != wanted.request and (has_request or wanted.request < running.request):
        terms.insert(0, ("request", format_size(running.request), format_size(wanted.request)))
    return [f"{name} stays {old}, not {new}" for name, old, new in terms if old != new]


def read_claim(
    request: int, compute: int, parameters: Mapping[str, object], contract: Contract
) -> Fraction:
    """The fraction of a claim that consumes that much of each GPU. Raises RefusedError."""
    names = {name: contract.key("", suffix) for name, suffix in _CONTAINER_PARAMETERS.items()}
    names |= _POD_PARAMETERS
    if unknown := sorted(parameters.keys() - names.keys() - {"apiVersion", "kind"}):
        raise RefusedError(f"unknown parameter {quote(unknown[0])}; there are {', '.join(names)}")
    spelt = {names[name]: str(value) for name, value in parameters.items() if name in names}
    spelt |= {contract.key("", keys.REQUEST): _size(request), keys.COMPUTE_REQUEST: str(compute)}
    reading = read_container(spelt, "", replace(contract, fail_open=False))
    if reading.fraction:
        return reading.fraction
    text = " | ".join(reading.refusals).replace(contract.key("", keys.REQUEST), "memory")
    for name, key in names.items():
        text = text.replace(key, name)
    raise RefusedError(text)


def spell_out(
    annotations: Mapping[str, str], container: str, placed: Fraction, capacity: int, terms: Contract
) -> Mapping[str, str] | None:
    """The annotations of a container with a claim, with KAI's short keys turned into sizes.

    None if they ask for no fraction, and so leave everything to the claim.
    """
    request_key, limit_key = terms.key(container, keys.REQUEST), terms.key(container, keys.LIMIT)
    if not {keys.KAI_PORTION, keys.KAI_MEMORY} & annotations.keys() or request_key in annotations:
        if not {request_key, limit_key} & annotations.keys():
            return None
        return {key: value for key, value in annotations.items() if key != keys.KAI_PORTION}
    spelt = {request_key: _size(placed.request)}
    portion_keys = (keys.KAI_PORTION_LIMIT, keys.KAI_CONTAINER_PORTION_LIMIT.format(container))
    for key in annotations.keys() & portion_keys:
        spelt[limit_key] = _size(portion_of(_millionths(key, annotations[key]), capacity))
    if KAI_MEMORY_LIMIT in annotations:
        spelt[limit_key] = annotations[KAI_MEMORY_LIMIT]
    return spelt | {key: value for key, value in annotations.items() if key != keys.KAI_PORTION}


def read_placed(
    annotations: Mapping[str, str], container: str, placed: Fraction | None, contract: Contract
) -> Reading:
    reading = read_container(annotations, container, contract)
    if not placed or reading.refusals:
        return reading
    has_limit = bool(reading.fraction) and contract.key(container, keys.LIMIT) in annotations
    return replace(reading, fraction=held_to(placed, reading.fraction or placed, has_limit))


def _millionths(key: str, text: str) -> int:
    try:
        if 0 < float(text) <= 1:
            return round(float(text) * 1_000_000)
    except ValueError:
        pass
    raise RefusedError(f"{key}: invalid portion {quote(text)}: write one such as '0.5'")


def _size(size: int) -> str:
    return f"{size // MIB}Mi"
