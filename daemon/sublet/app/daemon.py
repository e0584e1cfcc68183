"""Puts the parts together, and runs them until a signal comes or one of them fails."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sublet.actions.deeds import Deeds
from sublet.actions.orders import Orders
from sublet.actions.staging import Staging
from sublet.api import control, http, operator
from sublet.api.guards import GuardSockets
from sublet.app.state_folder import take_state_dir
from sublet.enforce.enforcer import Enforcer
from sublet.health.readiness import Readiness
from sublet.health.self_test import SelfTest
from sublet.node.admission import Admission
from sublet.node.node import Node
from sublet.nri.plugin import Plugin
from sublet.nvidia import driver_files
from sublet.nvidia.nvml import Nvml
from sublet.observe.discovery import Discovery
from sublet.observe.survey import Survey
from sublet.reporting.history import History
from sublet.reporting.reports import Reporter
from sublet.services.driver_limits import DriverLimits
from sublet.services.lifetimes import Lifetimes
from sublet.services.mps import Mps
from sublet.settings import Settings
from sublet.sources.commands import Commands, ExecRequest
from sublet.sources.containers import Containers
from sublet.system import systemd
from sublet.telemetry.service import Telemetry

if TYPE_CHECKING:
    from sublet.kube.cluster import Cluster
    from sublet.kube.condition import Verdict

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
        self.discovery = Discovery(node, nvml)
        self.survey = Survey(node, nvml, orders.taken_by)
        self.lifetimes = Lifetimes(node)
        self.mps = Mps(node)
        self.limits = DriverLimits(node, nvml)
        deeds = Deeds(node, self.survey, orders, self.mps)
        self.enforcer = Enforcer(node, self.survey, deeds, staging)
        GuardSockets(node, self.survey, self.enforcer, self.mps, orders)
        containers = Containers(node, self.admission, self.lifetimes, self.limits, self.mps)
        socket = settings.nri_socket
        self.plugin = Plugin(socket, containers, settings.required_plugin) if socket else None
        self.cluster = None if settings.standalone else self._join_cluster()
        self.self_test = SelfTest(node, nvml, self.admission.library)
        pods = self.cluster.watch if self.cluster else None
        self.readiness = Readiness(
            node, self.discovery, self.survey, self.mps, self.self_test, self.plugin, pods
        )
        self.history = History(settings.state, node.reporter, bool(settings.simulate))
        self.telemetry = Telemetry(self.readiness, nvml)

    def _join_cluster(self) -> "Cluster":
        # The client library is half of the daemon's memory, which a standalone node can keep.
        from sublet.kube.cluster import Cluster
        from sublet.sources.pod_changes import PodChanges

        cluster = Cluster(self.settings, self.node.reporter)
        PodChanges(cluster.watch, self.node, self.admission, self.survey, self.lifetimes, self.mps)
        return cluster

    def _commands(self) -> control.Commands:
        tenants = Commands(self.node, self.admission, self.survey, self.lifetimes)
        operating = operator.commands(self.readiness, self.enforcer, self.lifetimes)
        return {**operating, "exec": (ExecRequest, tenants.admit)}

    def _verdict(self) -> "Verdict":
        from sublet.kube.condition import Verdict

        note = " (simulated driver)" if self.settings.simulate else ""
        if failed := [check for check in self.readiness.checks() if check.fault]:
            return Verdict(False, failed[0].reason, "; ".join(map(str, failed)) + note)
        return Verdict(True, "AllDaemonsReady", "sublet is ready" + note)

    async def run(self) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        if self.plugin:
            self.plugin.lock()
        gc.freeze()  # or each full collection stalls the loop to walk the libraries' objects
        sys.setswitchinterval(SWITCH_SECONDS)
        self.node.overrides.restore(self.node.reporter)
        self.limits.resume_clearing()
        self.node.tenants.restore()
        port = await http.serve(self.settings, self.enforcer, self.readiness, self.telemetry.scrape)
        commands = await control.serve(self.settings.state.control_socket, self._commands())
        log.info("listening on %s:%d", *port.sockets[0].getsockname()[:2])
        stopper = asyncio.create_task(stop.wait())
        tasks = [asyncio.create_task(loop) for loop in self._loops()]
        done, _ = await asyncio.wait([stopper, *tasks], return_when=asyncio.FIRST_COMPLETED)
        failure = next((task for task in tasks if task in done), None)

        for task in tasks:
            task.cancel()
        commands.close()
        self.settings.state.control_socket.unlink(missing_ok=True)
        if self.cluster:
            await self.cluster.leave()
        with suppress(TimeoutError):
            flushing = asyncio.gather(self.history.backlog.flush(), self.telemetry.flush())
            await asyncio.wait_for(flushing, FLUSH_SECONDS)
        if failure:
            raise failure.exception() or RuntimeError(f"{failure.get_coro()} ended")
        log.info("stopped; tenants keep running, and keep their caps")

    def _loops(self) -> Iterator[Coroutine[Any, Any, None]]:
        yield self.enforcer.run()
        yield self.mps.run()
        yield self.discovery.run()
        yield self.lifetimes.run()
        yield self.self_test.run()
        yield self.history.backlog.run()
        yield from self.telemetry.loops()
        if self.plugin:
            yield self._run_plugin(self.plugin)
        if self.cluster:
            yield self.cluster.watch.run()
            yield self.cluster.events.run()
            yield self.cluster.condition.follow(self._verdict)
        if "NOTIFY_SOCKET" in os.environ:
            yield systemd.keep_informed(lambda: self.enforcer.is_alive)

    async def _run_plugin(self, plugin: Plugin) -> None:
        # A container refused for want of the driver waits many seconds for its next try.
        with suppress(TimeoutError):
            await asyncio.wait_for(self.node.gpus.driver_known.wait(), 0.5)
        await plugin.run()
