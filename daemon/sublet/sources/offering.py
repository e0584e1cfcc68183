"""What this node offers the stock scheduler now."""

from sublet.health.readiness import Readiness
from sublet.node.gpus import ManagedGpu
from sublet.settings import Engine
from sublet.sources.reservations import Reservations
from sublet_statemachine.fraction import Mode
from sublet_statemachine.offers import Offer, offer_of

# These close some GPUs or one mode, or are about the offers themselves.
_PARTIAL_CHECKS = ("nvml", "mps", "slice")


def offers_of(readiness: Readiness, reservations: Reservations) -> list[Offer]:
    node, engine, modes = readiness.node, readiness.node.settings.engine, set(Mode)
    if readiness.mps.fault or node.gpus.sm_sharing_fault or not node.settings.contract.sm_sharing:
        modes.remove(Mode.SM_SHARING)
    if any(check.fault and check.name not in _PARTIAL_CHECKS for check in readiness.checks()):
        modes.clear()
    return [
        _offer(gpu, reservations, set() if readiness.survey.fault_of(gpu) else modes, engine)
        for gpu in sorted(node.gpus.values(), key=lambda gpu: gpu.spec.index)
    ]


def _offer(gpu: ManagedGpu, reservations: Reservations, modes: set[Mode], engine: Engine) -> Offer:
    unclaimed = [tenant for tenant in gpu.tenants.values() if not tenant.grant.resource_claim]
    memory = sum(tenant.shares[gpu.uuid].request for tenant in unclaimed)
    compute = sum(tenant.fraction.compute.request for tenant in unclaimed)
    if engine is Engine.NATIVE:  # only the guard can guarantee time
        compute = 100
    claimed = next((each.mode for each in reservations.on(gpu.uuid)), None)
    return offer_of(gpu.standing, claimed, modes, (memory, compute))
