"""Turns notices into Kubernetes Events, at a rate that a busy node cannot raise."""

import asyncio
import logging
import time
from collections import OrderedDict
from contextlib import suppress

from sublet.kube.api import Api, ApiError, Json, timestamp
from sublet.reporting.reports import Notice
from sublet.system.tasks import RateLimit

log = logging.getLogger(__name__)

EVENTS_PER_SECOND = 2
EVENT_BURST = 100
QUEUE_LENGTH = 500
# For each Pod and reason, so that one tenant's errors cannot crowd out another's reclaim.
EVENTS_PER_WINDOW = 10
WINDOW_SECONDS = 300
LONGEST_MESSAGE = 1024
RETRY_SECONDS = 2
TRIES = 150  # or one Event that a webhook fails on would hold up all others for good
WARM_UP_SECONDS = 10  # a starting API server forbids everything until it has read its roles
_ROUTINE = ("Admitted", "ModeChanged")


class Events:
    def __init__(self, api: Api, node_name: str, simulated: bool) -> None:
        self._api = api
        self._node_name = node_name
        self._prefix = "[simulated driver] " if simulated else ""
        self._queue: asyncio.Queue[Json] = asyncio.Queue(QUEUE_LENGTH)
        self._unreachable_at = float("-inf")
        self._windows: OrderedDict[tuple[str, str], tuple[float, set[str]]] = OrderedDict()

    def add(self, notice: Notice) -> None:
        if notice.reason in _ROUTINE and not notice.warning:
            return
        if self._is_news(notice):
            with suppress(asyncio.QueueFull):  # the log has it all the same
                self._queue.put_nowait(self._event(notice))

    async def run(self) -> None:
        rate = RateLimit(EVENTS_PER_SECOND, EVENT_BURST)
        while True:
            event = await self._queue.get()
            try:
                await rate.wait()
                for _ in range(TRIES):
                    if await self._post(event):
                        break
                    await asyncio.sleep(RETRY_SECONDS)
            finally:
                self._queue.task_done()

    async def flush(self) -> None:
        await self._queue.join()

    async def _post(self, event: Json) -> bool:
        """False if it is worth another try."""
        namespace = event["metadata"]["namespace"]
        try:
            await self._api.request("POST", f"/api/v1/namespaces/{namespace}/events", event)
        except ApiError as error:
            if error.may_pass:
                self._unreachable_at = time.monotonic()
                return False
            if error.status == 403 and time.monotonic() - self._unreachable_at < WARM_UP_SECONDS:
                return False
            if error.status != 409:  # an earlier try got through after all
                log.warning("an Event was refused: %s", error)
        return True

    def _is_news(self, notice: Notice) -> bool:
        now = time.monotonic()
        while self._windows and now - next(iter(self._windows.values()))[0] > WINDOW_SECONDS:
            self._windows.popitem(last=False)
        container = notice.subject and notice.subject.container
        key = (container.pod_uid if container else "", notice.reason)
        _, sent = self._windows.setdefault(key, (now, set()))
        if notice.message in sent or len(sent) >= EVENTS_PER_WINDOW:
            return False
        sent.add(notice.message)
        return True

    def _event(self, notice: Notice) -> Json:
        # kubectl looks for a Node's Events under a UID that is the Node's name.
        about = {"kind": "Node", "name": self._node_name, "uid": self._node_name}
        if pod := notice.subject and notice.subject.container:
            about = {"kind": "Pod", "name": pod.pod, "uid": pod.pod_uid, "namespace": pod.namespace}
        now = timestamp()
        return {
            "metadata": {
                "name": f"{about['name'][:200].rstrip('.-')}.{time.time_ns():x}",
                "namespace": about.get("namespace", "default"),
                "annotations": {"sublet/trace-id": notice.story} if notice.story else {},
            },
            "involvedObject": {"apiVersion": "v1", **about},
            "type": "Warning" if notice.warning else "Normal",
            "reason": notice.reason,
            "message": (self._prefix + notice.message)[:LONGEST_MESSAGE],
            "source": {"component": "sublet", "host": self._node_name},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
