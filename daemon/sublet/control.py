"""The commands' socket: one JSON line in, one out. Only root and the daemon's own user may ask."""

import asyncio
import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from sublet import procfs
from sublet.procfs import Handle, Peer
from sublet.reports import Notice
from sublet.settings import Engine
from sublet.state_dir import listen_at
from sublet.status import status
from sublet.tenant import Subject
from sublet_statemachine.admission import place
from sublet_statemachine.fraction import Fraction, Mode, OnReclaim, RefusedError
from sublet_statemachine.modes import Hold

if TYPE_CHECKING:
    from sublet.daemon import Daemon

Json = dict[str, Any]
REQUEST_SECONDS = 5
LOOK_SECONDS = 0.5
PATIENCE_SECONDS = 5  # for a GPU whose last tenant is leaving, or a driver that is starting


class Control:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon
        self._node = daemon.node

    async def start(self) -> asyncio.Server:
        listener = listen_at(self._node.settings.state.control_socket, 0o600)
        return await asyncio.start_unix_server(self._serve, sock=listener, backlog=1024)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = procfs.peer_of(writer.get_extra_info("socket"))
        try:
            if peer.uid not in (0, os.geteuid()):
                raise RefusedError("only root and the daemon's own user may use this socket")
            request = json.loads(await asyncio.wait_for(reader.readline(), REQUEST_SECONDS))
            answer = await self._answer(request, peer)
        except (RefusedError, OSError) as error:
            answer = {"error": str(error) or "no request in time"}
        except (ValueError, KeyError, TypeError) as error:
            answer = {"error": f"malformed request: {error!r}"}
        writer.write(json.dumps(answer).encode() + b"\n")
        writer.close()
        with suppress(OSError):
            await writer.wait_closed()

    async def _answer(self, request: Json, peer: Peer) -> Json:
        match request["command"]:
            case "status":
                await self._catch_up()
                return status(self._daemon)
            case "exec":
                return await self._exec(request, peer)
            case "drain" | "undrain" as command:
                return self._drain(request["gpu"], command == "drain")
            case "pause" | "resume" as command:
                return self._pause(command == "pause")
            case "checks":
                await self._daemon.self_test.once()
                return {"checks": [asdict(check) for check in self._daemon.checks()]}
        raise RefusedError("unknown command; is this sublet newer than the daemon?")

    async def _catch_up(self) -> None:
        await self._daemon.lifetimes.settle()
        await self._daemon.survey.fresh_look(list(self._node.cards.values()), LOOK_SECONDS)

    async def _exec(self, request: Json, peer: Peer) -> Json:
        subject = Subject(request["name"])
        try:
            process = Handle.open(peer.pid)
            if not process:
                raise RefusedError("sublet exec must run in the daemon's PID namespace")
            await self._until_gpus_settle()
            tenant = self._node.admit(subject, self._fraction(request), int(request["priority"]))
        except RefusedError as refusal:
            self._node.refuse(subject, refusal)
            raise
        self._daemon.lifetimes.anchor(tenant, process)
        given = self._node.injection(tenant)
        return {
            "environment": given.environment,
            "preloads": given.preloads,
            "warnings": tenant.warnings,
        }

    async def _until_gpus_settle(self) -> None:
        """So that one command can follow another at once."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        await self._daemon.lifetimes.settle()
        while time.monotonic() < deadline:
            emptying = [card for card in self._node.cards.values() if card.is_emptying]
            if self._node.driver and not emptying:
                return
            await self._daemon.survey.fresh_look(emptying, LOOK_SECONDS)
            await asyncio.sleep(0.002)

    def _fraction(self, request: Json) -> Fraction:
        settings, standings = self._node.settings, self._node.standings()
        if settings.engine is Engine.NATIVE:
            raise RefusedError("the native engine limits containers only; use --engine guard")
        fraction = Fraction(
            request=int(request["request"]),
            limit=int(request["limit"]),
            mode=Mode(request["mode"]),
            on_reclaim=OnReclaim(request["on_reclaim"] or settings.contract.on_reclaim),
            sm_limit=request["sm_limit"],
        )
        if fraction.mode is Mode.SM_SHARING and not settings.contract.sm_sharing:
            raise RefusedError("sm-sharing disabled: the daemon runs with --no-sm-sharing")
        if not request["gpus"]:
            return place(fraction, standings)
        uuids = [
            name if name.startswith("MIG-") else self._node.card_named(name).gpu.uuid
            for name in request["gpus"]
        ]
        return replace(fraction, devices=tuple(dict.fromkeys(uuids)))

    def _drain(self, name: str, drained: bool) -> Json:
        card = self._node.card_named(name)
        self._node.orders.drain(card.gpu.uuid, drained)
        card.hold(Hold.OPERATOR, drained)
        return {"gpu": str(card.gpu), "state": card.mode.state, "tenants": len(card.tenants)}

    def _pause(self, paused: bool) -> Json:
        self._node.orders.pause(paused)
        notice = Notice("Unpaused", "reclaim and the watchdog act again", warning=False)
        if paused:
            notice = Notice("Paused", "decisions are reported, and no process is ended")
        self._node.reporter.notice(notice)
        return {"observe_only": self._node.orders.observe_only}
