"""The node as `sublet status --json` shows it. What is not known is null, never zero."""

import os
import shutil
import time
from typing import TYPE_CHECKING, Any

from sublet.card import Card
from sublet.driver_limits import cgroup_of
from sublet.tenant import Tenant
from sublet_statemachine.ledger import Holding, Life
from sublet_statemachine.victims import rank

if TYPE_CHECKING:
    from sublet.daemon import Daemon


def status(daemon: "Daemon") -> dict[str, Any]:
    node = daemon.node
    return {
        "node": daemon.settings.node_name,
        "simulated": bool(daemon.settings.simulate),
        "driver": node.driver and node.driver.version,
        "engine": daemon.settings.engine,
        "paused": node.orders.paused,
        "observe_only": node.orders.observe_only,
        "mps": daemon.mps.state,
        "host_memory": {
            "budget_bytes": daemon.host_budget.total,
            "used_bytes": daemon.host_budget.used,
        },
        "faults": [str(check) for check in daemon.checks() if check.fault],
        "gpus": [_gpu(card) for card in node.cards.values()],
        "setup": _setup(daemon),
    }


def _setup(daemon: "Daemon") -> dict[str, Any]:
    """What `sublet doctor` needs to see as the daemon sees it."""
    settings, driver = daemon.settings, daemon.node.driver
    return {
        "standalone": settings.standalone,
        "kubeconfig": settings.kubeconfig and str(settings.kubeconfig.absolute()),
        "runtime": daemon.plugin and daemon.plugin.runtime,
        "driver_tried": daemon.enforcer.looked_at > daemon.started_at,
        "driver_limits": driver and driver.has_memory_limits,
        "cgroup_v2": bool(cgroup_of(os.getpid()) or cgroup_of(1)),
        "sm_sharing": settings.contract.sm_sharing,
        "mps_tool": shutil.which(daemon.node.files.mps_tool),
    }


def _gpu(card: Card) -> dict[str, Any]:
    ledger, gpu = card.ledger, card.gpu
    holdings = {holding.tenant: holding for holding in ledger.holdings} if ledger else {}
    present = [holding for holding in holdings.values() if holding.tenant in card.tenants]
    return {
        "uuid": gpu.uuid,
        "index": gpu.index,
        "model": gpu.model,
        "state": card.mode.state,
        "draining_for": sorted(card.holds),
        "total_bytes": gpu.total,
        "capacity_bytes": gpu.capacity,
        "guaranteed_bytes": card.standing.requested,
        "free_bytes": ledger and ledger.free,
        "borrowed_bytes": ledger and ledger.borrowed,
        "unattributed_bytes": ledger and ledger.unattributed,
        "data_age_seconds": ledger and round(time.monotonic() - ledger.measured_at, 3),
        "reclaim_order": [holding.name for holding in rank(present)],
        "tenants": [_tenant(t, gpu.uuid, holdings.get(t.id)) for t in card.tenants.values()],
    }


def _tenant(tenant: Tenant, uuid: str, holding: Holding | None) -> dict[str, Any]:
    processes = holding.processes if holding else ()
    return {
        "name": tenant.name,
        "request_bytes": tenant.shares[uuid].request,
        "limit_bytes": tenant.shares[uuid].limit,
        "used_bytes": holding and holding.used,
        "borrowed_bytes": holding and holding.borrowed,
        "parked_bytes": holding and holding.parked,
        "suspended_pids": list(tenant.suspended),
        "priority": tenant.priority,
        "mode": tenant.fraction.mode,
        "sm_limit": tenant.fraction.sm_limit,
        "on_reclaim": tenant.fraction.on_reclaim,
        "enforced_by": tenant.enforced_by,
        "pids": [process.pid for process in processes],
        "leaving_pids": [process.pid for process in processes if process.life is Life.LEAVING],
    }
