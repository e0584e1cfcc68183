"""The node, its GPUs and their tenants as they are now. What is not known is left out."""

import time
from collections.abc import Iterator

from sublet.health.readiness import Readiness
from sublet.node.gpus import ManagedGpu
from sublet.node.tenant import Tenant
from sublet.telemetry import upstream
from sublet.telemetry.metering import Meter, Metering
from sublet.telemetry.points import Instrument, Labels, Point
from sublet.telemetry.utilization import MPS_SERVER, Utilization
from sublet_statemachine.modes import DrainCause, State
from sublet_statemachine.usage import Holding, Usage

MPS_STATES = ("stopped", "starting", "running", "faulted")

SIMULATED = Instrument("sublet.simulated", "", "1 if the driver is simulated")
PAUSED = Instrument("sublet.paused", "", "1 after sublet pause")
OBSERVE_ONLY = Instrument("sublet.observe_only", "", "1 with --observe-only")
CHECK_OK = Instrument("sublet.check.ok", "", "1 if this readiness check passes")
MPS_STATE = Instrument("sublet.mps.state", "", "1 for the state that MPS is in")
POD_CACHE_AGE = Instrument("sublet.pod_cache.age", "s", "Since the Pod watch last heard anything")

GPU_MODE = Instrument("sublet.gpu.mode", "", "1 for the mode that the GPU is in")
GPU_LOST = Instrument("sublet.gpu.lost", "", "1 if the driver can no longer read the GPU")
GPU_DATA_AGE = Instrument("sublet.gpu.data_age", "s", "Since the GPU was last read")
GPU_CAPACITY = Instrument("sublet.gpu.capacity", "By", "The total less the driver's reserve")
GPU_GUARANTEED = Instrument("sublet.gpu.guaranteed", "By", "The sum of the tenants' requests")
GPU_BORROWED = Instrument("sublet.gpu.borrowed", "By", "Held by tenants above their requests")
GPU_FREE = Instrument("sublet.gpu.free", "By", "Held by nobody")
GPU_UNATTRIBUTED = Instrument("sublet.gpu.unattributed", "By", "In use, and by no tenant")
GPU_MPS_BUSY = Instrument(
    "sublet.gpu.mps_sm_utilization", "%", "Of all MPS clients together; the driver gives no split"
)

TENANT_INFO = Instrument("sublet.tenant.info", "", "The tenant's terms, and what enforces them")
TENANT_REQUEST = Instrument("sublet.tenant.request", "By", "Guaranteed memory")
TENANT_LIMIT = Instrument("sublet.tenant.limit", "By", "The cap")
TENANT_USED = Instrument("sublet.tenant.used", "By", "Held by its processes, contexts included")
TENANT_PEAK = Instrument("sublet.tenant.peak", "By", "The most that this daemon saw it hold")
TENANT_BORROWED = Instrument("sublet.tenant.borrowed", "By", "Held above its request")
TENANT_PARKED = Instrument("sublet.tenant.parked", "By", "In host memory: spilled or suspended")
TENANT_BUSY = Instrument("sublet.tenant.sm_utilization", "%", "Time in kernels; absent under MPS")
TENANT_REFUSALS = Instrument("sublet.tenant.refused_allocations", "", "Refused by the guard")

GPU_TIME_GUARANTEED = Instrument("sublet.gpu.compute_guaranteed", "%", "The compute requests' sum")
TIME_REQUEST = Instrument("sublet.tenant.compute_request", "%", "Guaranteed part of the GPU's time")
TIME_LIMIT = Instrument("sublet.tenant.compute_limit", "%", "The most that it may take of that")
TIME_USED = Instrument("sublet.tenant.compute_used", "s", "Its part of the GPU's time")
TIME_HELD = Instrument("sublet.tenant.compute_held", "s", "Time that its work waited at the gate")
TIME_MET = Instrument("sublet.tenant.compute_request_met", "", "1 if it was, over the last 2 s")


def observe(readiness: Readiness, metering: Metering, utilization: Utilization) -> Iterator[Point]:
    now = time.monotonic()
    yield from _node(readiness, now)
    for uuid, gpu in readiness.node.gpus.items():
        labels = {"gpu": str(gpu.spec.index), "gpu_uuid": uuid}
        usage = gpu.usage if gpu.usage and gpu.usage.is_fresh(now) else None
        yield Point(GPU_LOST, labels, int(DrainCause.GPU_LOST in gpu.drain_causes))
        yield Point(GPU_DATA_AGE, labels, now - gpu.usage.measured_at if gpu.usage else None)
        yield Point(GPU_MPS_BUSY, labels, utilization.percent(gpu, MPS_SERVER))
        yield from _gpu(gpu, labels, usage)
        holdings = usage.holdings if usage else {}
        busy = {tenant: utilization.percent(gpu, tenant) for tenant in gpu.tenants}
        for tenant in gpu.tenants.values():
            own = _tenant_labels(tenant) | labels
            yield from _terms(tenant, uuid, own)
            meter = metering.meters[tenant.id][uuid]
            yield from _use(holdings.get(tenant.id), meter, own)
            yield from _time(tenant, uuid, meter, own)
            yield Point(TENANT_BUSY, own, busy[tenant.id])
        yield from upstream.points(gpu, labels, holdings, busy)
    yield from metering.points()


def _node(readiness: Readiness, now: float) -> Iterator[Point]:
    yield Point(SIMULATED, {}, int(bool(readiness.node.settings.simulate)))
    yield Point(PAUSED, {}, int(readiness.node.overrides.paused))
    yield Point(OBSERVE_ONLY, {}, int(readiness.node.overrides.observe_only))
    for check in readiness.checks():
        yield Point(CHECK_OK, {"check": check.name}, int(not check.fault))
    for state in MPS_STATES:
        yield Point(MPS_STATE, {"state": state}, int(state == readiness.mps.state))
    if readiness.pods and readiness.pods.heard_at:
        yield Point(POD_CACHE_AGE, {}, now - readiness.pods.heard_at)


def _gpu(gpu: ManagedGpu, labels: Labels, usage: Usage | None) -> Iterator[Point]:
    standing = gpu.standing
    for state in State:
        yield Point(GPU_MODE, labels | {"mode": state.value}, int(state is standing.state))
    yield Point(GPU_CAPACITY, labels, gpu.spec.capacity)
    yield Point(GPU_GUARANTEED, labels, standing.requested)
    yield Point(GPU_TIME_GUARANTEED, labels, standing.compute_requested)
    yield Point(GPU_BORROWED, labels, usage.borrowed if usage else None)
    yield Point(GPU_FREE, labels, usage.free if usage else None)
    yield Point(GPU_UNATTRIBUTED, labels, usage.unattributed if usage else None)


def _tenant_labels(tenant: Tenant) -> Labels:
    if not (container := tenant.container):
        return {"tenant": tenant.name}
    names = {"namespace": container.namespace, "pod": container.pod, "container": container.name}
    return {"tenant": tenant.name} | names


def _terms(tenant: Tenant, uuid: str, labels: Labels) -> Iterator[Point]:
    terms = {
        "enforced_by": ",".join(tenant.enforced_by) or "nothing",
        "mode": tenant.fraction.mode.value,
        "on_reclaim": tenant.fraction.on_reclaim.value,
        "urgent": str(tenant.fraction.compute.urgent).lower(),
    }
    yield Point(TENANT_INFO, labels | terms, 1)
    yield Point(TENANT_REQUEST, labels, tenant.shares[uuid].request)
    yield Point(TENANT_LIMIT, labels, tenant.shares[uuid].limit)


def _use(holding: Holding | None, meter: Meter, labels: Labels) -> Iterator[Point]:
    yield Point(TENANT_USED, labels, holding.used if holding else None)
    yield Point(TENANT_BORROWED, labels, holding.borrowed if holding else None)
    yield Point(TENANT_PARKED, labels, holding.parked if holding else None)
    yield Point(TENANT_PEAK, labels, meter.peak)
    yield Point(TENANT_REFUSALS, labels, meter.refusals, meter.started)


def _time(tenant: Tenant, uuid: str, meter: Meter, labels: Labels) -> Iterator[Point]:
    compute = tenant.fraction.compute
    yield Point(TIME_REQUEST, labels, compute.request or None)
    yield Point(TIME_LIMIT, labels, compute.limit if compute.limit < 100 else None)
    if use := tenant.binding.time.get(uuid):
        yield Point(TIME_USED, labels, use.used_seconds, meter.started)
        yield Point(TIME_HELD, labels, use.held_seconds, meter.started)
        yield Point(TIME_MET, labels, int(use.is_request_met) if compute.request else None)
