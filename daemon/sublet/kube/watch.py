"""Keeps a copy of some objects, by listing them and then watching."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import aclosing

from sublet.kube.api import Api, ApiError, GarbledError, Json

log = logging.getLogger(__name__)

WATCH_SECONDS = 60
LONGEST_BACKOFF = 4
_GONE = 410
_FROM_THE_FUTURE = 504  # our version is ahead of the server's, as after a restore of etcd


class Watch[Item]:
    def __init__(
        self, api: Api, kind: str, path: str, parse: Callable[[Json], Item], **selectors: str
    ) -> None:
        self._api = api
        self._kind = kind
        self._path = path
        self._parse = parse
        self._selectors = selectors
        self._version: str | None = None
        self.items: dict[str, Item] = {}  # by UID
        self.on_change: list[Callable[[Item | None, Item | None], None]] = []  # before, after
        self.listed = asyncio.Event()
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
                self._failed(GarbledError(f"the answer is not about {self._kind}s: {error!r}"))
            lasted = time.monotonic() - began > LONGEST_BACKOFF
            backoff = 0 if lasted else min(2 * backoff + 0.1, LONGEST_BACKOFF)
            await asyncio.sleep(random.uniform(backoff / 2, backoff))

    def _failed(self, error: ApiError) -> None:
        if error.status in (_GONE, _FROM_THE_FUTURE) or isinstance(error, GarbledError):
            self._version = None  # resuming would meet the same again
        if error.status != _GONE and str(error) != self.fault:
            log.warning("the %s watch failed, and is tried again: %s", self._kind, error)
            self.fault = str(error)

    async def _list(self) -> None:
        # The API server's cache is cheap to ask, but could take us back in time after the first.
        query: Json = self._selectors | ({"resourceVersion": "0"} if self.heard_at is None else {})
        listing = await self._api.request("GET", self._path, **query)
        listed = {each["metadata"]["uid"]: self._parse(each) for each in listing["items"]}
        for uid in self.items.keys() | listed.keys():
            self._update(uid, listed.get(uid))
        self._heard(listing["metadata"]["resourceVersion"])
        self.listed.set()

    async def _watch(self) -> None:
        query = self._selectors | {"resourceVersion": str(self._version)}
        async with aclosing(self._api.watch(self._path, WATCH_SECONDS, **query)) as events:
            async for event in events:
                kind, subject = event["type"], event.get("object", {})
                if kind == "ERROR":
                    self._version = None  # whatever it was, a listing is safe
                    raise ApiError(subject.get("message", ""), subject.get("code", 0))
                if kind in ("ADDED", "MODIFIED", "DELETED"):
                    item = self._parse(subject)
                    self._update(subject["metadata"]["uid"], None if kind == "DELETED" else item)
                elif kind != "BOOKMARK":
                    continue  # of a later Kubernetes
                self._heard(subject["metadata"]["resourceVersion"])
        self._heard(str(self._version))

    def _heard(self, version: str) -> None:
        self._version, self.heard_at, self.fault = version, time.monotonic(), None

    def _update(self, uid: str, item: Item | None) -> None:
        before = self.items.pop(uid, None)
        if item is not None:
            self.items[uid] = item
        if item != before:
            for subscriber in self.on_change:
                try:
                    subscriber(before, item)
                except Exception:  # one object must not take the daemon down at every start
                    log.exception("a change to %s %s was not followed", self._kind, uid)
