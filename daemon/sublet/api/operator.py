"""What the operator's commands do."""

from dataclasses import asdict, dataclass

from sublet.api.control import Command, Commands, Json, Request
from sublet.api.figures import Figures
from sublet.api.status import status
from sublet.enforce.enforcer import Enforcer
from sublet.health.readiness import Readiness
from sublet.reporting.reports import Notice
from sublet.services.lifetimes import Lifetimes
from sublet.system.callers import Caller
from sublet_statemachine.modes import DrainCause

LOOK_SECONDS = 0.5


@dataclass
class DrainRequest(Request):
    gpu: str


def commands(
    readiness: Readiness, enforcer: Enforcer, lifetimes: Lifetimes, figures: Figures
) -> Commands:
    node = readiness.node

    async def show(_: Request, __: Caller) -> Json:
        await lifetimes.settle()
        await readiness.survey.fresh_look(node.gpus.values(), LOOK_SECONDS)
        return status(readiness, enforcer.snapshot(), figures)

    async def check(_: Request, caller: Caller) -> Json:
        if caller.is_operator:  # the test takes GPU memory, so users get its last result
            await readiness.self_test.once()
        return {"checks": [asdict(each) for each in readiness.checks()]}

    async def drain(request: DrainRequest, _: Caller) -> Json:
        gpu, drained = node.gpus.named(request.gpu), request.command == "drain"
        node.overrides.drain(gpu.uuid, drained)
        gpu.drain_for(DrainCause.OPERATOR, drained)
        return {"gpu": str(gpu.spec), "state": gpu.mode.state, "tenants": len(gpu.tenants)}

    async def pause(request: Request, _: Caller) -> Json:
        node.overrides.pause(request.command == "pause")
        notice = Notice("Unpaused", "reclaim and the watchdog act again", warning=False)
        if node.overrides.paused:
            notice = Notice("Paused", "decisions are reported, and no process is ended")
        node.reporter.notice(notice)
        return {"observe_only": node.overrides.observe_only}

    return {
        "status": Command(Request, show, is_for_users=True),
        "checks": Command(Request, check, is_for_users=True),
        "drain": Command(DrainRequest, drain),
        "undrain": Command(DrainRequest, drain),
        "pause": Command(Request, pause),
        "resume": Command(Request, pause),
    }
