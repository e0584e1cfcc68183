"""Tells KAI whether this node takes fractional Pods."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from sublet.kube.api import MERGE, STRATEGIC_MERGE, Api, ApiError, Json, timestamp

log = logging.getLogger(__name__)

CONDITION = "gpu-fractioning.nvidia.com/Ready"
CONFIG = "/apis/gpu-fractioning.kai.scheduler/v1alpha1/gpufractioningconfigs/default"
POLL_SECONDS = 0.25
RETRY_SECONDS = 2
REPAIR_SECONDS = 300  # in case the Node was registered anew, or somebody edited it


@dataclass(frozen=True)
class Verdict:
    ready: bool
    reason: str
    message: str


STOPPED = Verdict(False, "DaemonStopped", "sublet is not running on this node")


class NodeCondition:
    def __init__(self, api: Api, node_name: str) -> None:
        self._api = api
        self._node = f"/api/v1/nodes/{node_name}"
        self.fault: str | None = None

    async def follow(self, verdict: Callable[[], Verdict]) -> None:
        written, written_at = None, 0.0
        while True:
            current = verdict()
            if current != written or time.monotonic() - written_at > REPAIR_SECONDS:
                try:
                    await self.write(current)
                    if current.ready:
                        await self._keep_config_ready()
                    written, written_at, self.fault = current, time.monotonic(), None
                except ApiError as error:
                    if str(error) != self.fault:
                        log.warning("the Node condition was not written: %s", error)
                    written, self.fault = None, str(error)
                    await asyncio.sleep(RETRY_SECONDS)
            await asyncio.sleep(POLL_SECONDS)

    async def write(self, verdict: Verdict) -> None:
        node = await self._api.request("GET", self._node)
        if condition := _updated(node, CONDITION, verdict):
            patch = {"status": {"conditions": [condition]}}
            await self._api.request("PATCH", f"{self._node}/status", patch, STRATEGIC_MERGE)

    async def remove(self) -> None:
        patch = {"status": {"conditions": [{"type": CONDITION, "$patch": "delete"}]}}
        await self._api.request("PATCH", f"{self._node}/status", patch, STRATEGIC_MERGE)

    async def _keep_config_ready(self) -> None:
        """KAI's operator reports its dependencies from this object. Nothing else hangs on it."""
        try:
            config = await self._api.request("GET", CONFIG)
            verdict = Verdict(True, "AllComponentsReady", "sublet serves this cluster's fractions")
            if condition := _updated(config, "Ready", verdict):
                patch = {"status": {"conditions": [condition]}}
                await self._api.request("PATCH", f"{CONFIG}/status", patch, MERGE)
        except ApiError as error:
            if error.status not in (403, 404):  # the chart was told to leave it out
                raise


def _updated(resource: Json, kind: str, verdict: Verdict) -> Json | None:
    """The condition to write, or None if the resource has it already."""
    conditions = resource.get("status", {}).get("conditions", [])
    old: Json = next((each for each in conditions if each["type"] == kind), {})
    new = {
        "type": kind,
        "status": str(verdict.ready),
        "reason": verdict.reason,
        "message": verdict.message,
    }
    if new.items() <= old.items():
        return None
    now = timestamp()
    since = old.get("lastTransitionTime", now) if old.get("status") == new["status"] else now
    return new | {"lastTransitionTime": since}
