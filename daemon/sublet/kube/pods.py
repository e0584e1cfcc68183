"""Watches this node's Pods."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

from sublet.kube.api import Api, ApiError, GarbledError, Json

log = logging.getLogger(__name__)

WATCH_SECONDS = 60
LONGEST_BACKOFF = 4
_PODS = "/api/v1/pods"
_GONE = 410
_FROM_THE_FUTURE = 504  # our version is ahead of the server's, as after a restore of etcd


@dataclass(frozen=True)
class Pod:
    uid: str
    namespace: str
    name: str
    priority: int
    annotations: dict[str, str]
    containers: tuple[str, ...]
    deleting: bool

    @classmethod
    def from_json(cls, pod: Json) -> Self:
        metadata, spec = pod["metadata"], pod["spec"]
        containers = [*spec.get("initContainers", ()), *spec["containers"]]
        return cls(
            uid=metadata["uid"],
            namespace=metadata["namespace"],
            name=metadata["name"],
            priority=spec.get("priority", 0),
            # The bulk of a Pod's annotations is copies of itself, which none of ours can be.
            annotations={k: v[:4096] for k, v in metadata.get("annotations", {}).items()},
            containers=tuple(container["name"] for container in containers),
            deleting="deletionTimestamp" in metadata,
        )


class PodWatch:
    def __init__(self, api: Api, node_name: str) -> None:
        self._api = api
        self._selector = f"spec.nodeName={node_name}"
        self._version: str | None = None
        self.pods: dict[str, Pod] = {}
        self.on_change: list[Callable[[Pod | None, Pod | None], None]] = []  # before, after
        self.heard_at: float | None = None  # None until the first listing
        self.fault: str | None = None

    async def run(self) -> None:
        backoff = 0.0
        while True:
            began = time.monotonic()
            try:
                if self._version is None:
                    await self._list()
                await self._watch()
            except ApiError as error:
                self._failed(error)
            except (KeyError, TypeError, AttributeError) as error:
                self._failed(GarbledError(f"the answer is not about Pods: {error!r}"))
            lasted = time.monotonic() - began > LONGEST_BACKOFF
            backoff = 0 if lasted else min(2 * backoff + 0.1, LONGEST_BACKOFF)
            await asyncio.sleep(random.uniform(backoff / 2, backoff))

    def _failed(self, error: ApiError) -> None:
        if error.status in (_GONE, _FROM_THE_FUTURE) or isinstance(error, GarbledError):
            self._version = None  # resuming would meet the same again
        if error.status != _GONE and str(error) != self.fault:
            log.warning("the Pod watch failed, and enforcement goes on: %s", error)
            self.fault = str(error)

    async def _list(self) -> None:
        # The API server's cache is cheap to ask, but could take us back in time after the first.
        cached: Json = {"resourceVersion": "0"} if self.heard_at is None else {}
        listing = await self._api.request("GET", _PODS, fieldSelector=self._selector, **cached)
        listed = {pod.uid: pod for pod in map(Pod.from_json, listing["items"])}
        for uid in self.pods.keys() | listed.keys():
            self._update(uid, listed.get(uid))
        self._heard(listing["metadata"]["resourceVersion"])

    async def _watch(self) -> None:
        query = {"fieldSelector": self._selector, "resourceVersion": str(self._version)}
        async with aclosing(self._api.watch(_PODS, WATCH_SECONDS, **query)) as events:
            async for event in events:
                kind, subject = event["type"], event.get("object", {})
                if kind == "ERROR":
                    self._version = None  # whatever it was, a listing is safe
                    raise ApiError(subject.get("message", ""), subject.get("code", 0))
                if kind in ("ADDED", "MODIFIED", "DELETED"):
                    pod = Pod.from_json(subject)
                    self._update(pod.uid, None if kind == "DELETED" else pod)
                elif kind != "BOOKMARK":
                    continue  # of a later Kubernetes
                self._heard(subject["metadata"]["resourceVersion"])
        self._heard(str(self._version))

    def _heard(self, version: str) -> None:
        self._version, self.heard_at, self.fault = version, time.monotonic(), None

    def _update(self, uid: str, pod: Pod | None) -> None:
        before = self.pods.pop(uid, None)
        if pod:
            self.pods[uid] = pod
        if pod != before:
            for subscriber in self.on_change:
                try:
                    subscriber(before, pod)
                except Exception:  # one Pod must not take the daemon down at every start
                    log.exception("a change to Pod %s was not followed", uid)
