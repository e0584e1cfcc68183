"""Keeps this node's ResourceSlice in line with its offers. The kubelet deletes it at each start."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sublet.kube import devices
from sublet.kube.api import Api, ApiError, Json
from sublet.kube.devices import SLICES
from sublet.kube.watch import Watch
from sublet.system.tasks import nap
from sublet_statemachine.offers import CLOSED, DRIVER, Offer

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
RETRY_SECONDS = 2
REPAIR_SECONDS = 300
FAREWELL_SECONDS = 2
_NO_SHARING = (
    "the API server drops the fields that let a device be shared; run Kubernetes 1.36, or turn on "
    "the feature gate DRAConsumableCapacity in the API server, the scheduler and the kubelet"
)


class Slice:
    def __init__(self, api: Api, node_name: str) -> None:
        self._api = api
        self._node_name = node_name
        digest = hashlib.sha256(node_name.encode()).hexdigest()[:8]
        self._name = f"{node_name[:200].rstrip('.-')}-{DRIVER}-{digest}"
        selector = f"spec.nodeName={node_name},spec.driver={DRIVER}"
        self.watch = Watch(api, "ResourceSlice", SLICES, _version_of, fieldSelector=selector)
        self.watch.on_change.append(self._changed)
        self.wake = asyncio.Event()
        self._checked_at = float("-inf")
        self._written: tuple[list[Offer], tuple[str, int]] | None = None
        self.fault: str | None = "not published yet"

    def _changed(self, _before: object, _after: object) -> None:
        self._checked_at = float("-inf")
        self.wake.set()

    async def follow(self, offers: Callable[[], list[Offer]]) -> None:
        while True:
            current, now = offers(), time.monotonic()
            is_written = self._written and self._written[0] == current
            if not is_written or now - self._checked_at > REPAIR_SECONDS:
                try:
                    self._checked_at = now
                    await self._publish(current)
                    self.fault = None
                except ApiError as error:
                    self._failed(error)
                    await asyncio.sleep(RETRY_SECONDS)
            await nap(self.wake, POLL_SECONDS)

    async def close(self) -> None:
        """Pods then wait for any node, and not on this one. The kubelet would take 30 s."""
        if self._written:
            closed = [replace(offer, mode=CLOSED) for offer in self._written[0]]
            with suppress(ApiError, TimeoutError):
                await asyncio.wait_for(self._publish(closed), FAREWELL_SECONDS)

    def _failed(self, error: ApiError) -> None:
        self._written = None
        # An outage takes nothing away from a slice that is there.
        if (self.fault or not (error.may_pass or error.status == 409)) and self.fault != str(error):
            log.warning("the ResourceSlice was not published: %s", error)
            self.fault = str(error)

    async def _publish(self, offers: list[Offer]) -> None:
        stored = await self._stored()
        if stored and self._written == (offers, _version_of(stored)):
            return
        if not stored:  # a slice that cannot be shared would hand out whole GPUs
            _require_sharing(await self._write(None, [devices.probe()], dryRun="All"))
        listed = [devices.device_of(offer) for offer in offers]
        version = await self._api.request("GET", "/version")
        if version["minor"].rstrip("+") == "34":
            listed = devices.padding_for_1_34(offers) + listed
        self._written = offers, _version_of(await self._write(stored, listed))

    async def _stored(self) -> Json | None:
        try:
            return await self._api.request("GET", f"{SLICES}/{self._name}")
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    async def _write(self, stored: Json | None, listed: list[Json], **query: str) -> Json:
        generation = stored["spec"]["pool"]["generation"] + 1 if stored else 1
        pool = {"name": self._node_name, "generation": generation, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": self._node_name, "pool": pool, "devices": listed}
        if stored:
            path = f"{SLICES}/{self._name}"
            return await self._api.request("PUT", path, stored | {"spec": spec}, **query)
        node = await self._api.request("GET", f"/api/v1/nodes/{self._node_name}")
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._node_name}
        owners = [owner | {"uid": node["metadata"]["uid"]}]
        body = {"metadata": {"name": self._name, "ownerReferences": owners}, "spec": spec}
        try:
            return await self._api.request("POST", SLICES, body, **query)
        except ApiError as error:
            raise ApiError(_NO_SHARING, 422) if error.status == 404 else error from None


def _require_sharing(stored: Json) -> None:
    if not all(each.get("allowMultipleAllocations") for each in stored["spec"]["devices"]):
        raise ApiError(_NO_SHARING, 422)


def _version_of(stored: Json) -> tuple[str, int]:
    return stored["metadata"]["uid"], stored["metadata"].get("generation", 0)
