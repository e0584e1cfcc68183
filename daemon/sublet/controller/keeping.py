"""Keeps a ResourceClaimTemplate for each wish of a waiting Pod. Kubernetes does the rest."""

import asyncio
import hashlib
import json
import logging
import time
from collections import Counter
from collections.abc import Coroutine
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sublet.controller.templates import MOST_ALTERNATIVES, claim_of
from sublet.kube.api import Api, ApiError, Json
from sublet.kube.devices import RESOURCES, SIZE, SLICES
from sublet.kube.pods import PODS
from sublet.kube.watch import Watch
from sublet.system.tasks import nap
from sublet_statemachine.offers import DRIVER
from sublet_statemachine.templates import Wish

log = logging.getLogger(__name__)

LABELS = {"app.kubernetes.io/managed-by": "sublet"}
DIGEST = "sublet/digest"
KEEP_SECONDS = 24 * 3600  # so that most Pods find theirs there
RETRY_SECONDS = 2
IDLE_SECONDS = 600

type Place = tuple[str, str]  # namespace and name


@dataclass(frozen=True)
class Template:
    place: Place
    digest: str
    created: float


class Templates:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._pods = Watch(api, "Pod", PODS, _named_by, fieldSelector="spec.nodeName=")
        self._slices = Watch(
            api, "ResourceSlice", SLICES, _sizes_in, fieldSelector=f"spec.driver={DRIVER}"
        )
        self._templates = Watch(
            api,
            "ResourceClaimTemplate",
            f"{RESOURCES}/resourceclaimtemplates",
            _template,
            labelSelector=",".join(map("=".join, LABELS.items())),
        )
        self._wake = asyncio.Event()

    async def run(self) -> None:
        watches: list[Watch[Any]] = [self._pods, self._slices, self._templates]
        async with asyncio.TaskGroup() as tasks:
            for watch in watches:
                watch.on_change.append(lambda _before, _after: self._wake.set())
                tasks.create_task(watch.run())
            for watch in watches:
                await watch.listed.wait()
            while True:
                await nap(self._wake, IDLE_SECONDS if await self._reconcile() else RETRY_SECONDS)

    async def _reconcile(self) -> bool:
        """Whether all went well. One namespace's trouble holds up no other."""
        counts = Counter(size for sizes in self._slices.items.values() for size in sizes)
        sizes = sorted(sorted(counts, key=lambda size: (-counts[size], size))[:MOST_ALTERNATIVES])
        wanted = {place for places in self._pods.items.values() for place in places}
        missing, results = set(wanted), []
        for uid, template in list(self._templates.items.items()):
            claim = _claim_for(template.place, sizes)
            is_old = template.place not in wanted and time.time() - template.created > KEEP_SECONDS
            if is_old or (claim and _digest(claim) != template.digest):
                results.append(await _went_well(self._delete(template.place, uid)))
            else:
                missing.discard(template.place)
        for place in missing:
            if claim := _claim_for(place, sizes):
                results.append(await _went_well(self._create(place, claim)))
        return all(results)

    async def _create(self, place: Place, claim: Json) -> None:
        kind = await self._api.request("GET", f"{RESOURCES}/deviceclasses/{DRIVER}")
        owner = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "name": DRIVER}
        metadata = {
            "name": place[1],
            "labels": LABELS,
            "annotations": {DIGEST: _digest(claim)},
            "ownerReferences": [owner | {"uid": kind["metadata"]["uid"]}],  # goes with the chart
        }
        body = {"metadata": metadata, "spec": {"spec": claim}}
        await self._api.request("POST", _path(place[0]), body)
        log.info("made the template %s/%s", *place)

    async def _delete(self, place: Place, uid: str) -> None:
        only_that = {"preconditions": {"uid": uid}}
        await self._api.request("DELETE", f"{_path(place[0])}/{place[1]}", only_that)


async def _went_well(request: Coroutine[Any, Any, None]) -> bool:
    try:
        await request
    except ApiError as error:
        if error.status not in (404, 409):  # those mean that a watch is behind
            log.warning("a template was not written: %s", error)
        return False
    return True


def _path(namespace: str) -> str:
    return f"{RESOURCES}/namespaces/{namespace}/resourceclaimtemplates"


def _claim_for(place: Place, sizes: list[int]) -> Json | None:
    wish = Wish.from_name(place[1])
    return claim_of(wish, sizes) if wish else None


def _digest(claim: Json) -> str:
    return hashlib.sha256(json.dumps(claim, sort_keys=True).encode()).hexdigest()[:16]


def _named_by(pod: Json) -> tuple[Place, ...]:
    entries = pod["spec"].get("resourceClaims", ())
    names = (each.get("resourceClaimTemplateName", "") for each in entries)
    return tuple((pod["metadata"]["namespace"], name) for name in names if Wish.from_name(name))


def _sizes_in(resource_slice: Json) -> tuple[int, ...]:
    attributes = (each.get("attributes", {}) for each in resource_slice["spec"].get("devices", ()))
    return tuple(each[SIZE]["int"] for each in attributes if SIZE in each)


def _template(template: Json) -> Template:
    metadata = template["metadata"]
    return Template(
        (metadata["namespace"], metadata["name"]),
        metadata.get("annotations", {}).get(DIGEST, ""),
        datetime.fromisoformat(metadata["creationTimestamp"]).timestamp(),
    )
