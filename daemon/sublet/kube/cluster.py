"""All that the daemon does with the API server. None of it holds enforcement up."""

import asyncio
import logging
from contextlib import suppress

from sublet.kube.api import Api, ApiError
from sublet.kube.condition import STOPPED, NodeCondition
from sublet.kube.disruptions import mark_disrupted
from sublet.kube.events import Events
from sublet.kube.pods import PodWatch
from sublet.reporting.reports import Reporter
from sublet.reporting.subjects import Container
from sublet.settings import Settings
from sublet.system.tasks import spawn

log = logging.getLogger(__name__)

FAREWELL_SECONDS = 3


class Cluster:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self.api = Api(settings.kubeconfig)
        self.watch = PodWatch(self.api, settings.node_name)
        self.events = Events(self.api, settings.node_name, bool(settings.simulate))
        self.condition = NodeCondition(self.api, settings.node_name)
        reporter.on_notice.append(self.events.add)
        reporter.on_disruption.append(self._mark_disrupted)

    def _mark_disrupted(self, container: Container, why: str) -> None:
        spawn(mark_disrupted(self.api, container, why))

    async def leave(self) -> None:
        """KAI ignores timestamps, so a True left behind would stay valid for ever."""
        try:
            await asyncio.wait_for(self.condition.write(STOPPED), FAREWELL_SECONDS)
        except (ApiError, TimeoutError) as error:
            log.warning("the Node condition was not set to False: %r", error)
        sender = asyncio.create_task(self.events.run())
        with suppress(TimeoutError):
            await asyncio.wait_for(self.events.flush(), 1)
        sender.cancel()
        await self.api.close()
