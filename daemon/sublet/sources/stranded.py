"""Pods that were bound to a drained GPU. They fail, so that their controllers replace them."""

import asyncio

from sublet.kube.api import Api
from sublet.kube.disruptions import hand_back
from sublet.node.node import Node
from sublet.reporting.reports import Notice
from sublet.reporting.subjects import Container, Subject
from sublet.sources.first_terms import FirstTerms
from sublet.system.tasks import spawn

# Also the pace at which Pods fail under a scheduler that goes on choosing that GPU.
PATIENCE_SECONDS = 10


class Stranded:
    def __init__(self, node: Node, api: Api, first: FirstTerms) -> None:
        self._node = node
        self._api = api
        self._first = first
        self._waiting: set[str] = set()

    def add(self, container: Container, uuid: str) -> None:
        if container.pod_uid not in self._waiting:
            self._waiting.add(container.pod_uid)
            spawn(self._hand_back(container, uuid))

    async def _hand_back(self, container: Container, uuid: str) -> None:
        await asyncio.sleep(PATIENCE_SECONDS)
        if uuid in self._node.overrides.drained and not self._first.of_pod(container.pod_uid):
            why = f"{self._node.gpus[uuid].spec} is drained, so this Pod cannot start on it"
            if await hand_back(self._api, container, why):
                self._node.reporter.notice(Notice("HandedBack", why, Subject.of(container)))
        self._waiting.remove(container.pod_uid)
