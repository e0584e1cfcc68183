"""The read-only HTTP port. Anybody may reach it, so it must not be able to use up descriptors."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from aiohttp import web

from sublet.enforce.enforcer import Enforcer
from sublet.health.readiness import Readiness
from sublet.settings import Settings
from sublet.system.errors import StartError

PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
MOST_CONNECTIONS = 64
IDLE_SECONDS = 10


async def serve(
    settings: Settings,
    enforcer: Enforcer,
    readiness: Readiness,
    scrape: Callable[[], Awaitable[bytes]],
    page: Iterable[web.RouteDef],
) -> asyncio.Server:
    async def healthz(_: web.Request) -> web.Response:
        if enforcer.is_alive:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="the enforcement loop has stalled\n")

    async def readyz(_: web.Request) -> web.Response:
        checks = readiness.checks()
        lines = [*checks, *(["driver: simulated"] if settings.simulate else [])]
        status = 503 if any(check.fault for check in checks) else 200
        return web.Response(status=status, text="".join(f"{line}\n" for line in lines))

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await scrape(), headers={"Content-Type": PROMETHEUS_TEXT})

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    app.add_routes(page)
    runner = web.AppRunner(app, access_log=None, keepalive_timeout=IDLE_SECONDS)
    await runner.setup()
    assert runner.server
    host, port = settings.listen
    try:
        return await asyncio.get_running_loop().create_server(_bounded(runner.server), host, port)
    except OSError as error:
        raise StartError(f"cannot listen on {host}:{port}: {error.strerror}") from error


def _bounded(server: web.Server) -> Callable[[], web.RequestHandler]:
    """The oldest connection makes way, so that idle ones cannot keep the kubelet's probes out."""

    def connect() -> web.RequestHandler:
        connections = [each for each in server.connections if each.connected]
        for oldest in connections[: 1 - MOST_CONNECTIONS]:
            if oldest.transport:
                oldest.transport.abort()
            oldest.force_close()
        return server()

    return connect
