"""Tenants of `sublet exec`."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import Annotated, Any

from msgspec import Meta

from sublet.node.admission import Admission
from sublet.node.node import Node
from sublet.observe.survey import Survey
from sublet.reporting.subjects import Subject
from sublet.services.lifetimes import Lifetimes
from sublet.settings import Engine
from sublet.system.procfs import Handle, Peer
from sublet_statemachine.admission import admit
from sublet_statemachine.fraction import Compute, Fraction, Mode, OnReclaim, RefusedError
from sublet_statemachine.placement import place
from sublet_statemachine.sizes import LARGEST_SIZE, MIB

LOOK_SECONDS = 0.5
PATIENCE_SECONDS = 5  # for a GPU whose last tenant is leaving, or a driver that is starting

Size = Annotated[int, Meta(ge=MIB, le=LARGEST_SIZE)]


@dataclass
class ExecRequest:
    name: Annotated[str, Meta(min_length=1, max_length=253)]
    request: Size
    limit: Size
    mode: Mode
    on_reclaim: OnReclaim | None
    sm_limit: Annotated[int, Meta(ge=1, le=100)] | None
    gpus: list[str]
    priority: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    stderr: tuple[int, int] | None = None
    compute_request: Annotated[int, Meta(ge=0, le=100)] = 0
    compute_limit: Annotated[int, Meta(ge=1, le=100)] = 100
    urgent: bool = False


class Commands:
    def __init__(
        self, node: Node, admission: Admission, survey: Survey, lifetimes: Lifetimes
    ) -> None:
        self._node = node
        self._admission = admission
        self._survey = survey
        self._lifetimes = lifetimes

    async def admit(self, request: ExecRequest, peer: Peer) -> dict[str, Any]:
        subject = Subject(request.name)
        try:
            if not (process := Handle.open(peer.pid)):
                raise RefusedError("sublet exec must run in the daemon's PID namespace")
            fraction = await self._place_patiently(request)
            tenant, given, warnings = self._admission.admit(subject, fraction, request.priority)
        except RefusedError as refusal:
            self._admission.refuse(subject, refusal)
            raise
        tenant.binding.stderr = request.stderr
        self._lifetimes.anchor(tenant, process)
        return {"environment": given.environment, "preloads": given.preloads, "warnings": warnings}

    async def _place_patiently(self, request: ExecRequest) -> Fraction:
        """So that one command can follow another at once, in either mode."""
        deadline, gpus = time.monotonic() + PATIENCE_SECONDS, self._node.gpus
        await self._lifetimes.settle()
        while True:
            try:
                return self._place(request)
            except RefusedError:
                emptying = [gpu for gpu in gpus.values() if gpu.is_emptying]
                if time.monotonic() > deadline or (gpus.driver and not emptying):
                    raise
            await self._survey.fresh_look(emptying, LOOK_SECONDS)
            await asyncio.sleep(0.002)

    def _place(self, request: ExecRequest) -> Fraction:
        settings, gpus = self._node.settings, self._node.gpus
        standings = gpus.standings()
        if settings.engine is Engine.NATIVE:
            raise RefusedError("the native engine limits containers only; use --engine guard")
        fraction = Fraction(
            request=request.request,
            limit=request.limit,
            mode=request.mode,
            on_reclaim=request.on_reclaim or settings.contract.on_reclaim,
            sm_limit=request.sm_limit,
            compute=Compute(request.compute_request, request.compute_limit, request.urgent),
        )
        if fraction.mode is Mode.SM_SHARING and not settings.contract.sm_sharing:
            raise RefusedError("sm-sharing disabled: the daemon runs with --no-sm-sharing")
        if not request.gpus:
            return place(fraction, standings)
        uuids = [
            name if name.startswith("MIG-") else gpus.named(name).uuid for name in request.gpus
        ]
        fraction = replace(fraction, devices=tuple(dict.fromkeys(uuids)))
        admit(fraction, standings)
        return fraction
