"""Tenants of `sublet exec`."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

from msgspec import Meta

from sublet.node.admission import Admission
from sublet.node.injection import Injection
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.observe.survey import Survey
from sublet.reporting.subjects import Subject
from sublet.services.lifetimes import Lifetimes
from sublet.settings import Engine
from sublet.sources.line import Line, Waiter
from sublet.system.callers import Caller, is_operator
from sublet.system.procfs import Handle
from sublet_statemachine.allowance import check_priority
from sublet_statemachine.fraction import Compute, Fraction, Mode, OnReclaim, RefusedError
from sublet_statemachine.placement import visible
from sublet_statemachine.sizes import LARGEST_SIZE, MIB, quote
from sublet_statemachine.waiting import Wish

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
    gpus: Annotated[list[str], Meta(max_length=64)]
    priority: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    stderr: tuple[int, int] | None = None
    compute_request: Annotated[int, Meta(ge=0, le=100)] = 0
    compute_limit: Annotated[int, Meta(ge=1, le=100)] = 100
    urgent: bool = False
    visible: Annotated[str, Meta(max_length=4096)] | None = None  # its CUDA_VISIBLE_DEVICES
    wait: bool = False
    waiting_since: float | None = None

    def __post_init__(self) -> None:
        if not self.name.isprintable():  # it reaches the terminals of other users
            raise ValueError("the name has control characters")


@dataclass(frozen=True)
class Admitted:
    tenant: Tenant
    given: Injection
    warnings: tuple[str, ...]


class Commands:
    def __init__(
        self, node: Node, admission: Admission, survey: Survey, lifetimes: Lifetimes
    ) -> None:
        self._node = node
        self._admission = admission
        self._survey = survey
        self._lifetimes = lifetimes
        self.line: Line[Admitted] = Line(node)

    async def admit(self, request: ExecRequest, caller: Caller) -> dict[str, Any]:
        process = Handle.open(caller.pid)
        if not process or not caller.may_hand_over(process):
            raise RefusedError("sublet exec must run in the daemon's PID namespace")
        admitted = await self.enter(request, caller, caller.uid)
        admitted.tenant.binding.stderr = request.stderr
        self._lifetimes.anchor(admitted.tenant, process)
        given, warnings = admitted.given, admitted.warnings
        return {"environment": given.environment, "preloads": given.preloads, "warnings": warnings}

    async def enter(self, request: ExecRequest, caller: Caller, user: int) -> Admitted:
        """The tenant has no process yet."""
        subject = Subject(request.name, user=user)

        def admit(fraction: Fraction) -> Admitted:
            return Admitted(*self._admission.admit(subject, fraction, request.priority))

        try:
            since = self.line.place_in_line(request.waiting_since)
            await self._lifetimes.settle()
            wish = await self._patiently(lambda: self._wish(request, user))
            if request.wait:
                return await self.line.wait(Waiter(request.name, wish, caller, since, admit))
            return await self._patiently(lambda: admit(self.line.grant_now(wish)))
        except RefusedError as refusal:
            self._admission.refuse(subject, refusal)
            raise

    async def _patiently[Result](self, attempt: Callable[[], Result]) -> Result:
        """So that one command can follow another at once, in either mode."""
        deadline, gpus = time.monotonic() + PATIENCE_SECONDS, self._node.gpus
        while True:
            try:
                return attempt()
            except RefusedError:
                emptying = [gpu for gpu in gpus.values() if gpu.is_emptying]
                if time.monotonic() > deadline or (gpus.driver and not emptying):
                    raise
            await self._survey.fresh_look(emptying, LOOK_SECONDS)
            await asyncio.sleep(0.002)

    def _wish(self, request: ExecRequest, user: int) -> Wish:
        settings, gpus = self._node.settings, self._node.gpus
        specs = [standing.gpu for standing in gpus.standings().values()]
        if settings.engine is Engine.NATIVE:
            raise RefusedError("the native engine limits containers only; use --engine guard")
        if not is_operator(user):
            check_priority(request.priority)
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
        uuids = [
            name if name.startswith("MIG-") else gpus.named(name).uuid for name in request.gpus
        ]
        fraction = replace(fraction, devices=tuple(dict.fromkeys(uuids)))
        shown = None if request.visible is None else visible(request.visible, specs)
        if hidden := [uuid for uuid in uuids if shown and uuid in gpus and uuid not in shown]:
            raise RefusedError(
                f"CUDA_VISIBLE_DEVICES is {quote(request.visible or '')}, which hides "
                f"{gpus[hidden[0]].spec}; --gpu takes the numbers of `sublet status`"
            )
        return Wish(fraction, shown, None if is_operator(user) else user)
