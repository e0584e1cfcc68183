"""The read-only HTTP port."""

import time
from typing import TYPE_CHECKING

from aiohttp import web

from sublet.state_dir import StartError
from sublet.survey import OPEN_SECONDS

if TYPE_CHECKING:
    from sublet.daemon import Daemon

PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def is_alive(daemon: "Daemon") -> bool:
    """Every wait of the loop has a deadline. Any other task that ends takes the daemon with it."""
    return time.monotonic() - daemon.enforcer.looked_at < 2 * OPEN_SECONDS


async def serve(daemon: "Daemon") -> web.AppRunner:
    async def healthz(_: web.Request) -> web.Response:
        if is_alive(daemon):
            return web.Response(text="ok\n")
        return web.Response(status=503, text="the enforcement loop has stalled\n")

    async def readyz(_: web.Request) -> web.Response:
        checks = daemon.checks()
        lines = [*checks, *(["driver: simulated"] if daemon.settings.simulate else [])]
        status = 503 if any(check.fault for check in checks) else 200
        return web.Response(status=status, text="".join(f"{line}\n" for line in lines))

    async def metrics(_: web.Request) -> web.Response:
        body = await daemon.telemetry.scrape()
        return web.Response(body=body, headers={"Content-Type": PROMETHEUS_TEXT})

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    host, port = daemon.settings.listen
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise StartError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    return runner
