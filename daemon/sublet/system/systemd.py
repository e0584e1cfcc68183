"""Type=notify and the unit's watchdog."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress


async def keep_informed(is_alive: Callable[[], bool]) -> None:
    # Not when ready: systemd would give up on a node that is still waiting for its driver.
    address = os.environ.pop("NOTIFY_SOCKET")
    address = f"\0{address[1:]}" if address.startswith("@") else address
    interval = int(os.environ.get("WATCHDOG_USEC", 60_000_000)) / 3e6
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
        while True:
            with suppress(OSError):
                manager.sendto(b"READY=1\nWATCHDOG=1" if is_alive() else b"STATUS=stalled", address)
            await asyncio.sleep(interval)
