"""A message can arrive in the very turn of the loop in which its tenant leaves."""

import asyncio
import socket
from types import SimpleNamespace
from unittest.mock import Mock

from sublet.api.guards import GuardSockets
from sublet.system.files import listen_at, socket_address


async def order_of_events(folder, turns):
    events, tenants = [], SimpleNamespace(on_arrival=[], on_departure=[])
    reporter = SimpleNamespace(refused_allocation=lambda *_: events.append("heard"))
    GuardSockets(SimpleNamespace(tenants=tenants, reporter=reporter), *[Mock()] * 4)
    tenant = Mock(shares={"GPU-0": None})
    tenant.binding.listener = listen_at(folder / "socket", 0o600)
    tenants.on_arrival[0](tenant)
    with socket.socket(socket.AF_UNIX) as line, socket_address(folder / "socket") as address:
        line.connect(address)
        await asyncio.sleep(0.01)
        line.send(b"refused 0\n")
        for _ in range(turns):
            await asyncio.sleep(0)
        tenants.on_departure[0](tenant)
        events.append("left")
        await asyncio.sleep(0.01)
    return tuple(events)


async def test_nothing_is_done_for_a_tenant_that_has_left(tmp_path):
    orders = {await order_of_events(tmp_path, turns) for turns in range(8)}
    assert orders == {("left",), ("heard", "left")}
