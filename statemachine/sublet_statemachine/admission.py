"""Whether a tenant may start, and with how much of each GPU."""

from collections.abc import Mapping
from dataclasses import dataclass

from sublet_statemachine.fraction import Fraction, Mode, RefusedError
from sublet_statemachine.modes import DrainCause, State
from sublet_statemachine.sizes import MIB, format_size
from sublet_statemachine.usage import Gpu


class DrainedError(RefusedError):
    """By the operator, so it will not pass by itself."""

    def __init__(self, message: str, uuid: str) -> None:
        super().__init__(message)
        self.uuid = uuid


@dataclass(frozen=True)
class Standing:
    """What admission needs to know of a GPU."""

    gpu: Gpu
    state: State
    requested: int
    drain_causes: frozenset[DrainCause] = frozenset()
    last_mode: Mode | None = None  # of tenants that have left, and may still hold memory
    compute_requested: int = 0


@dataclass(frozen=True)
class Share:
    request: int
    limit: int


@dataclass(frozen=True)
class Admission:
    shares: dict[str, Share]
    warnings: tuple[str, ...]


def share_of(fraction: Fraction, gpu: Gpu) -> Share:
    def scaled(size: int, is_portion: bool) -> int:
        return max(MIB, size * gpu.capacity // gpu.total // MIB * MIB) if is_portion else size

    request = scaled(fraction.request, fraction.request_is_portion)
    return Share(request, max(request, scaled(fraction.limit, fraction.limit_is_portion)))


def admit(fraction: Fraction, standings: Mapping[str, Standing]) -> Admission:
    """Admits on all of the fraction's GPUs, or raises RefusedError."""
    if not fraction.uuids:
        raise RefusedError(
            "no assigned device: the scheduler did not write the .gpus.devices annotation; "
            "check the Pod's schedulerName"
        )
    shares, warnings = {}, []
    for uuid in fraction.uuids:
        standing = _find(uuid, standings)
        _check_mode(fraction, standing)
        _check_time(fraction, standing)
        shares[uuid] = share_of(fraction, standing.gpu)
        warnings += _check_room(shares[uuid], standing)
    return Admission(shares, tuple(warnings))


def _find(uuid: str, standings: Mapping[str, Standing]) -> Standing:
    if uuid.startswith("MIG-"):
        raise RefusedError(f"{uuid[:64]!r} is a MIG device; only whole GPUs can be shared")
    if uuid not in standings:
        known = ", ".join(standings) or "none"
        raise RefusedError(f"unknown GPU {uuid[:64]!r}; this node has {known}")
    if standings[uuid].gpu.mig:
        raise RefusedError(f"{standings[uuid].gpu} is in MIG mode; only whole GPUs can be shared")
    return standings[uuid]


def _check_mode(fraction: Fraction, standing: Standing) -> None:
    if standing.state is State.DRAINING:
        if not standing.drain_causes and standing.last_mode is fraction.mode:
            return
        leaving = "its last tenant is still leaving, and had the other mode"
        why = ", ".join(sorted(standing.drain_causes)) or leaving
        text = f"{standing.gpu} is draining ({why})"
        if DrainCause.OPERATOR in standing.drain_causes:
            remedy = f"`sublet undrain {standing.gpu.index}` opens it again"
            raise DrainedError(f"{text}; {remedy}", standing.gpu.uuid)
        raise RefusedError(f"{text}; try again when that is over")
    if standing.state not in (State.IDLE, State(fraction.mode)):
        raise RefusedError(
            f"mixed modes: {standing.gpu} is in {standing.state} mode and cannot run "
            f"{fraction.mode} until its tenants have left; use that mode or another GPU"
        )


def _check_time(fraction: Fraction, standing: Standing) -> None:
    if standing.compute_requested + fraction.compute.request > 100:
        raise RefusedError(
            f"compute overcommitted: {standing.compute_requested}% of the time of {standing.gpu} "
            f"is already guaranteed, so a compute request of {fraction.compute.request} does not "
            "fit; lower it or use another GPU"
        )


def _check_room(share: Share, standing: Standing) -> list[str]:
    gpu, requested = standing.gpu, standing.requested + share.request
    if requested > gpu.total:
        raise RefusedError(
            f"overcommitted: {gpu} has {format_size(gpu.total)}, of which "
            f"{format_size(standing.requested)} is already guaranteed, so a request of "
            f"{format_size(share.request)} does not fit; lower it or use another GPU"
        )
    if requested > gpu.capacity:
        return [
            f"requests on {gpu} exceed its capacity by {format_size(requested - gpu.capacity)}, "
            f"because the driver keeps {format_size(gpu.total - gpu.capacity)}; its tenants "
            "cannot all reach their requests at once unless one is lowered"
        ]
    return []
