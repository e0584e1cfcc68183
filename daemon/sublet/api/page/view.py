"""The node as the page shows it. What is not known is null, never zero."""

import time
from typing import Any

from sublet.api.figures import Figures
from sublet.health.readiness import Readiness
from sublet.node.gpus import ManagedGpu
from sublet.node.tenant import Tenant
from sublet_statemachine.usage import Holding

type Json = dict[str, Any]


def node_view(readiness: Readiness, figures: Figures) -> Json:
    node = readiness.node
    return {
        "node": node.settings.node_name,
        "simulated": bool(node.settings.simulate),
        "harmless": node.overrides.harmless,
        "failing": [check.name for check in readiness.checks() if check.fault],
        "gpus": [gpu_view(gpu, figures) for gpu in node.gpus.values()],
    }


def gpu_view(gpu: ManagedGpu, figures: Figures) -> Json:
    usage = gpu.usage if gpu.usage and gpu.usage.is_fresh(time.monotonic()) else None
    holdings = usage.holdings if usage else {}
    tenants = [_tenant(each, gpu, holdings.get(each.id), figures) for each in gpu.tenants.values()]
    memory = usage and {
        "guaranteed": sum(each.used - each.borrowed for each in holdings.values()),
        "borrowed": usage.borrowed,
        "parked": sum(each.parked for each in holdings.values()),
        "unattributed": usage.unattributed,
        "free": usage.free,
    }
    return {
        "index": gpu.spec.index,
        "state": gpu.mode.state,
        "capacity": gpu.spec.capacity,
        "requested": gpu.requested,
        "memory": memory,
        "compute_requested": gpu.compute_requested,
        **_compute(tenants, figures.mps_utilization(gpu)),
        "tenants": tenants,
    }


def _compute(tenants: list[Json], mps_utilization: float | None) -> Json:
    """Time is only counted where tenants take turns. Elsewhere the driver's utilisation does."""
    timed = [each["time"] for each in tenants if each["time"] is not None]
    busy = [each["utilization"] for each in tenants] + [mps_utilization]
    percents = timed or [each for each in busy if each is not None]
    used = round(min(100, sum(percents)), 1) if percents else None
    return {"compute": used, "compute_is_time": bool(timed)}


def _tenant(tenant: Tenant, gpu: ManagedGpu, holding: Holding | None, figures: Figures) -> Json:
    share, use = tenant.shares[gpu.uuid], tenant.binding.time.get(gpu.uuid)
    return {
        "name": tenant.name,
        "request": share.request,
        "limit": share.limit,
        "used": holding and holding.used,
        "borrowed": holding and holding.borrowed,
        "parked": holding and holding.parked,
        "peak": figures.peak(tenant.id, gpu.uuid),
        "compute_request": tenant.fraction.compute.request,
        "time": use and round(use.used_percent, 1),
        "utilization": figures.utilization(gpu, tenant.id),
    }
