"""Puts the parts together, and runs them until a signal comes or one of them fails."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from typing import Any

from sublet.actions.deeds import Deeds
from sublet.actions.orders import Orders
from sublet.actions.staging import Staging
from sublet.api import control, http, operator
from sublet.api.control import Command, Control
from sublet.api.figures import Figures
from sublet.api.guards import GuardSockets
from sublet.api.page.routes import Page
from sublet.api.stories import explain_command
from sublet.app.orchestration import Orchestration
from sublet.app.state_folder import close_sockets, open_sockets, serves_users, take_state_dir
from sublet.enforce.enforcer import Enforcer
from sublet.node.admission import Admission
from sublet.node.node import Node
from sublet.nvidia import driver_files
from sublet.nvidia.nvml import Nvml
from sublet.observe.survey import Survey
from sublet.reporting.history import History
from sublet.reporting.reports import Reporter
from sublet.services.lifetimes import Lifetimes
from sublet.services.mps import Mps
from sublet.settings import Settings
from sublet.sources.commands import Commands, ExecRequest
from sublet.sources.devices import Devices, StartRequest
from sublet.system import systemd
from sublet.system.callers import Caller
from sublet.telemetry.bookkeeping import Bookkeeping
from sublet.telemetry.metering import Metering
from sublet.telemetry.service import Telemetry
from sublet.telemetry.utilization import MPS_SERVER

log = logging.getLogger(__name__)

FLUSH_SECONDS = 2
# After each system call the event loop waits this long for a thread that computes, as in a scrape.
SWITCH_SECONDS = 0.0001


class Daemon:
    def __init__(self, settings: Settings) -> None:
        take_state_dir(settings.state)
        self.settings = settings
        self.node = node = Node(settings, driver_files.load(settings), Reporter())
        self.admission = Admission(node)
        staging = Staging(is_simulated=bool(settings.simulate))
        nvml, orders = Nvml(), Orders(node, staging)
        self.survey = Survey(node, nvml, orders.taken_by)
        self.lifetimes = Lifetimes(node)
        self.mps = Mps(node)
        deeds = Deeds(node, self.survey, orders, self.mps)
        self.enforcer = Enforcer(node, self.survey, deeds, staging)
        GuardSockets(node, self.survey, self.enforcer, self.mps, orders)
        metering = Metering()
        metering.follow(node, self.survey)
        self.orchestration = Orchestration(
            self.admission, node, nvml, self.survey, self.lifetimes, self.mps, metering
        )
        self.readiness = self.orchestration.readiness
        self.history = History(settings.state, node.reporter, bool(settings.simulate))
        self.telemetry = Telemetry(self.readiness, nvml, metering)
        self.bookkeeping = Bookkeeping(node, metering)
        self.commands = Commands(node, self.admission, self.survey, self.lifetimes)
        self.devices = Devices(node, self.commands, self.lifetimes)
        busy, waiting = self.telemetry.utilization.percent, self.commands.line.describe
        self.figures = Figures(metering.peak, busy, lambda gpu: busy(gpu, MPS_SERVER), waiting)
        self.page = Page(self.readiness, self.figures, self.history)

    def _commands(self) -> control.Commands:
        async def store_figures(_: control.Request, __: Caller) -> control.Json:
            await self.lifetimes.settle()
            await self.bookkeeping.save()
            return {}

        return {
            **operator.commands(self.readiness, self.enforcer, self.lifetimes, self.figures),
            "report": Command(control.Request, store_figures),
            "explain": explain_command(self.history),
            "exec": Command(ExecRequest, self.commands.admit, is_for_users=True),
            "device": Command(ExecRequest, self.devices.make, is_for_users=True),
            "device-hook": Command(StartRequest, self.devices.start, is_for_users=True),
        }

    async def run(self) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        self.orchestration.begin()
        gc.freeze()  # or each full collection stalls the loop to walk the libraries' objects
        sys.setswitchinterval(SWITCH_SECONDS)
        self.node.overrides.restore(self.node.reporter)
        self.node.tenants.restore()
        self.devices.restore()
        port = await http.serve(
            self.settings, self.enforcer, self.readiness, self.telemetry.scrape, self.page.routes()
        )
        commands = Control(self._commands(), serves_users(self.settings))
        serving = map(commands.serve, open_sockets(self.settings))
        log.info("listening on %s:%d", *port.sockets[0].getsockname()[:2])
        stopper = asyncio.create_task(stop.wait())
        tasks = [asyncio.create_task(loop) for loop in (*serving, *self._loops())]
        done, _ = await asyncio.wait([stopper, *tasks], return_when=asyncio.FIRST_COMPLETED)
        failure = next((task for task in tasks if task in done), None)

        for task in tasks:
            task.cancel()
        close_sockets(self.settings.state)
        await self.orchestration.leave()
        with suppress(TimeoutError):
            flushing = asyncio.gather(
                self.history.backlog.flush(), self.bookkeeping.save(), self.telemetry.flush()
            )
            await asyncio.wait_for(flushing, FLUSH_SECONDS)
        if failure:
            raise failure.exception() or RuntimeError(f"{failure.get_coro()} ended")
        log.info("stopped; tenants keep running, and keep their caps")

    def _loops(self) -> Iterator[Coroutine[Any, Any, None]]:
        yield self.enforcer.run()
        yield self.mps.run()
        yield self.lifetimes.run()
        yield self.commands.line.run()
        yield self.history.backlog.run()
        yield self.bookkeeping.run()
        yield self.page.last_hour.run()
        yield from self.telemetry.loops()
        yield from self.orchestration.loops()
        if "NOTIFY_SOCKET" in os.environ:
            yield systemd.keep_informed(lambda: self.enforcer.is_alive)
