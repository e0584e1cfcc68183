"""How this node hands a GPU to a container."""

import asyncio
from collections.abc import Iterable

from sublet.nvidia import toolkit
from sublet.settings import HOST, Settings
from sublet_statemachine.fraction import RefusedError
from sublet_statemachine.routes import Route, Toolkit, route_to

READ_SECONDS = 2


class Handover:
    def __init__(self, settings: Settings) -> None:
        self._host = settings.state.simulator / "host" if settings.simulate else HOST
        self._inject = settings.inject_cdi_device
        self.toolkit = toolkit.read(self._host) if settings.nri_socket else Toolkit()
        self.runtime: str | None = None  # its name and version

    async def run(self) -> None:
        """The toolkit and the device plugin may be set up after the daemon has started."""
        while True:
            await asyncio.sleep(READ_SECONDS)
            self.toolkit = await asyncio.to_thread(toolkit.read, self._host)

    def routes_to(self, devices: Iterable[str]) -> list[Route]:
        """Raises RefusedError."""
        return [route_to(device, self.toolkit, self.runtime, self._inject) for device in devices]

    def fault(self, uuids: Iterable[str]) -> str | None:
        try:
            self.routes_to(uuids)
        except RefusedError as refusal:
            return str(refusal)
        return None
