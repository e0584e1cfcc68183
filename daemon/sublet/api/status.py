"""The node as `sublet status --json` shows it. What is not known is null, never zero."""

import os
import shutil
import time
from typing import Any

from sublet.api.figures import Figures
from sublet.health.readiness import Readiness
from sublet.node.gpus import ManagedGpu
from sublet.node.tenant import Tenant
from sublet.system.cgroups import cgroup_of
from sublet_statemachine.host_budget import HostBudget
from sublet_statemachine.lives import Life
from sublet_statemachine.plan import Plan
from sublet_statemachine.snapshot import Snapshot
from sublet_statemachine.usage import Holding, Usage
from sublet_statemachine.victims import rank


def status(readiness: Readiness, snapshot: Snapshot, figures: Figures) -> dict[str, Any]:
    node, plan = readiness.node, Plan(snapshot, time.monotonic())
    return {
        "node": node.settings.node_name,
        "simulated": bool(node.settings.simulate),
        "driver": node.gpus.driver and node.gpus.driver.version,
        "engine": node.settings.engine,
        "paused": node.overrides.paused,
        "observe_only": node.overrides.observe_only,
        "mps": readiness.mps.state,
        "host_memory": {
            "budget_bytes": snapshot.host.budget,
            "used_bytes": HostBudget(plan).used,
        },
        "faults": [str(check) for check in readiness.checks() if check.fault],
        "gpus": [_gpu(gpu, plan.usages.get(uuid), figures) for uuid, gpu in node.gpus.items()],
        "waiting": figures.waiting(),
        "setup": _setup(readiness),
    }


def _setup(readiness: Readiness) -> dict[str, Any]:
    """What `sublet doctor` needs to see as the daemon sees it."""
    settings, driver = readiness.node.settings, readiness.node.gpus.driver
    return {
        "standalone": settings.standalone,
        "kubeconfig": settings.kubeconfig and str(settings.kubeconfig.absolute()),
        "runtime": readiness.plugin and readiness.plugin.runtime,
        "driver_tried": readiness.discovery.has_tried,
        "driver_limits": driver and driver.has_memory_limits,
        "cgroup_v2": bool(cgroup_of(os.getpid()) or cgroup_of(1)),
        "sm_sharing": settings.contract.sm_sharing,
        "mps_tool": shutil.which(readiness.node.files.mps_tool),
    }


def _gpu(gpu: ManagedGpu, usage: Usage | None, figures: Figures) -> dict[str, Any]:
    spec = gpu.spec
    holdings = usage.holdings if usage else {}
    present = [holding for holding in holdings.values() if holding.tenant in gpu.tenants]
    return {
        "uuid": gpu.uuid,
        "index": spec.index,
        "model": spec.model,
        "state": gpu.mode.state,
        "draining_for": sorted(gpu.drain_causes),
        "total_bytes": spec.total,
        "capacity_bytes": spec.capacity,
        "guaranteed_bytes": gpu.standing.requested,
        "compute_guaranteed": gpu.compute_requested,
        "free_bytes": usage and usage.free,
        "borrowed_bytes": usage and usage.borrowed,
        "unattributed_bytes": usage and usage.unattributed,
        "data_age_seconds": usage and round(time.monotonic() - usage.measured_at, 3),
        "reclaim_order": [holding.name for holding in rank(present)],
        "tenants": [
            _tenant(t, gpu.uuid, holdings.get(t.id), figures) for t in gpu.tenants.values()
        ],
    }


def _tenant(tenant: Tenant, uuid: str, holding: Holding | None, figures: Figures) -> dict[str, Any]:
    processes = holding.processes if holding else ()
    compute, use = tenant.fraction.compute, tenant.binding.time.get(uuid)
    return {
        "name": tenant.name,
        "user": tenant.subject.user,
        "request_bytes": tenant.shares[uuid].request,
        "limit_bytes": tenant.shares[uuid].limit,
        "used_bytes": holding and holding.used,
        "borrowed_bytes": holding and holding.borrowed,
        "parked_bytes": holding and holding.parked,
        "peak_bytes": figures.peak(tenant.id, uuid),
        "suspended_pids": list(tenant.binding.suspended),
        "priority": tenant.grant.priority,
        "mode": tenant.fraction.mode,
        "sm_limit": tenant.fraction.sm_limit,
        "compute_request": compute.request or None,
        "compute_limit": compute.limit if compute.limit < 100 else None,
        "urgent": compute.urgent,
        "compute_used_percent": use and round(use.used_percent, 1),
        "compute_held_percent": use and round(use.held_percent, 1),
        "compute_used_seconds": use and round(use.used_seconds, 3),
        "compute_held_seconds": use and round(use.held_seconds, 3),
        "compute_request_met": use.is_request_met if use and compute.request else None,
        "on_reclaim": tenant.fraction.on_reclaim,
        "enforced_by": tenant.enforced_by,
        "pids": [process.pid for process in processes],
        "leaving_pids": [process.pid for process in processes if process.life is Life.ENDING],
    }
