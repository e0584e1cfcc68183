"""Serves the kubelet's two sockets, and passes its calls on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream

from sublet.dra import messages
from sublet.system.errors import StartError
from sublet.system.files import listen_at
from sublet_statemachine.fraction import RefusedError
from sublet_statemachine.offers import DRIVER

log = logging.getLogger(__name__)

WATCH_SECONDS = 1
_REGISTRATION = "/pluginregistration.Registration"
_NODE = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"


class Claims(Protocol):
    """What the kubelet's calls are passed on to. Both may raise RefusedError or OSError."""

    async def prepare(self, namespace: str, name: str, uid: str) -> list[dict[str, Any]]: ...
    def unprepare(self, uid: str) -> None: ...


class KubeletPlugin:
    def __init__(self, kubelet: Path, claims: Claims) -> None:
        self._registry = kubelet / "plugins_registry" / f"{DRIVER}-reg.sock"
        self._endpoint = kubelet / "plugins" / DRIVER / "dra.sock"
        self._claims = claims
        self.fault: str | None = f"the kubelet has not found {self._registry} yet"

    async def run(self) -> None:
        while True:
            with ExitStack() as serving:
                for path in (self._endpoint, self._registry):
                    await self._serve(path, serving)
                while self._endpoint.exists() and self._registry.exists():
                    await asyncio.sleep(WATCH_SECONDS)

    async def _serve(self, path: Path, serving: ExitStack) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            listener = listen_at(path, 0o600)
        except OSError as error:
            raise StartError(f"cannot listen at {path}: {error}; check --kubelet-dir") from error
        server = Server([self])
        await server.start(sock=listener)
        serving.callback(server.close)
        serving.callback(path.unlink, missing_ok=True)

    def __mapping__(self) -> dict[str, Handler]:
        return {
            f"{_REGISTRATION}/GetInfo": _unary(self._describe, messages.Empty, messages.PluginInfo),
            f"{_REGISTRATION}/NotifyRegistrationStatus": _unary(
                self._registered, messages.RegistrationStatus, messages.Empty
            ),
            f"{_NODE}/NodePrepareResources": _unary(
                self._prepare, messages.Claims, messages.PrepareReply
            ),
            f"{_NODE}/NodeUnprepareResources": _unary(
                self._unprepare, messages.Claims, messages.UnprepareReply
            ),
        }

    async def _describe(self, _: Any) -> Any:
        return messages.PluginInfo(
            type="DRAPlugin",
            name=DRIVER,
            endpoint=str(self._endpoint),
            supported_versions=["v1.DRAPlugin"],
        )

    async def _registered(self, status: Any) -> Any:
        self.fault = None if status.plugin_registered else f"the kubelet says: {status.error}"
        log.info("DRA: %s", self.fault or "registered with the kubelet")
        return messages.Empty()

    async def _prepare(self, request: Any) -> Any:
        reply = messages.PrepareReply()
        for claim in request.claims:
            result = reply.claims[claim.uid]
            try:
                for device in await self._claims.prepare(claim.namespace, claim.name, claim.uid):
                    result.devices.add(**device)
            except (RefusedError, OSError) as error:
                result.error = f"sublet: {error}"
        return reply

    async def _unprepare(self, request: Any) -> Any:
        reply = messages.UnprepareReply()
        for claim in request.claims:
            result = reply.claims[claim.uid]
            try:
                self._claims.unprepare(claim.uid)
            except (RefusedError, OSError) as error:
                result.error = f"sublet: {error}"
        return reply


def _unary(answer: Callable[[Any], Awaitable[Any]], request: Any, reply: Any) -> Handler:
    async def handle(stream: Stream[Any, Any]) -> None:
        await stream.send_message(await answer(await stream.recv_message()))

    return Handler(handle, Cardinality.UNARY_UNARY, request, reply)
