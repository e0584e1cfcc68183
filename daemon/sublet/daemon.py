"""Puts the parts together, and runs them until a signal comes or one of them fails."""

import asyncio
import fcntl
import gc
import logging
import os
import resource
import signal
import sys
import time
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sublet import driver_files, http, readiness, systemd
from sublet.claims import Claims
from sublet.control import Control
from sublet.driver_limits import DriverLimits
from sublet.ending import Ender
from sublet.enforcer import Enforcer
from sublet.guard.server import GuardSockets
from sublet.history import History
from sublet.lifetimes import Lifetimes
from sublet.mps.supervisor import Mps
from sublet.node import Node
from sublet.nri.containers import Containers
from sublet.nri.plugin import Plugin
from sublet.nvml import Nvml
from sublet.parking.resuming import Resumer
from sublet.parking.returning import Returner
from sublet.reports import Reporter
from sublet.self_test import SelfTest
from sublet.settings import Settings
from sublet.state_dir import StartError, StateDir
from sublet.survey import Survey
from sublet.taking import Taker
from sublet.telemetry.service import Telemetry
from sublet.watchdog import Watchdog

if TYPE_CHECKING:
    from sublet.kube.cluster import Cluster
    from sublet.kube.condition import Verdict

log = logging.getLogger(__name__)

FLUSH_SECONDS = 2
# After each system call the event loop waits this long for a thread that computes, as in a scrape.
SWITCH_SECONDS = 0.0001


class Daemon:
    def __init__(self, settings: Settings) -> None:
        _take_state_dir(settings.state)
        self.settings = settings
        self.reporter = Reporter()
        self.node = node = Node(settings, driver_files.load(settings), self.reporter)
        self.nvml = Nvml()
        self.survey = Survey(node, self.nvml)
        self.lifetimes = Lifetimes(node)
        self.mps = Mps(node)
        self.self_test = SelfTest(node, self.nvml)
        ender = Ender(self.mps)
        taker = Taker(node, self.survey, ender)
        self.host_budget = taker.budget
        claims = Claims(node, taker)
        self.returner = Returner(
            node, self.survey, claims, taker, Resumer(node, self.survey, claims, ender)
        )
        self.enforcer = Enforcer(node, self.survey, claims, Watchdog(node, self.survey, ender))
        GuardSockets(node, self.survey, claims, self.mps, taker.spilling)
        self.driver_limits = DriverLimits(node, self.nvml)
        containers = Containers(node, self.lifetimes, self.driver_limits, self.mps)
        socket = settings.nri_socket
        self.plugin = Plugin(socket, containers, settings.required_plugin) if socket else None
        self.cluster = None if settings.standalone else self._join_cluster()
        self.history = History(settings.state, self.reporter, bool(settings.simulate))
        self.telemetry = Telemetry(self)
        self.started_at = time.monotonic()

    def _join_cluster(self) -> "Cluster":
        # The client library is half of the daemon's memory, which a standalone node can keep.
        from sublet.kube.cluster import Cluster
        from sublet.kube.pod_changes import PodChanges

        cluster = Cluster(self.settings, self.reporter)
        PodChanges(cluster.watch, self.node, self.survey, self.lifetimes, self.mps)
        return cluster

    def checks(self) -> list[readiness.Check]:
        return list(readiness.checks(self))

    def _verdict(self) -> "Verdict":
        from sublet.kube.condition import Verdict

        note = " (simulated driver)" if self.settings.simulate else ""
        if failed := [check for check in self.checks() if check.fault]:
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
        self.driver_limits.resume_clearing()
        self.node.restore()
        runner = await http.serve(self)
        control = await Control(self).start()
        log.info("listening on %s:%d", *runner.addresses[0][:2])
        stopper = asyncio.create_task(stop.wait())
        tasks = [asyncio.create_task(loop) for loop in self._loops()]
        done, _ = await asyncio.wait([stopper, *tasks], return_when=asyncio.FIRST_COMPLETED)
        failure = next((task for task in tasks if task in done), None)

        for task in tasks:
            task.cancel()
        control.close()
        self.settings.state.control_socket.unlink(missing_ok=True)
        for card in self.node.cards.values():
            card.page.hold(False)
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
        yield self.returner.run()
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
            yield systemd.keep_informed(lambda: http.is_alive(self))

    async def _run_plugin(self, plugin: Plugin) -> None:
        # A container refused for want of the driver waits many seconds for its next try.
        with suppress(TimeoutError):
            await asyncio.wait_for(self.node.driver_known.wait(), 0.5)
        await plugin.run()


def _take_state_dir(state: StateDir) -> None:
    if any(character in str(state.root) for character in " :\t\n"):
        raise StartError(f"{str(state.root)!r}: the loader allows no space or colon in this path")
    os.umask(0o022)  # tenants of any user read their folders
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        state.root.mkdir(parents=True, exist_ok=True)
        lock = os.open(state.root / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        state.tenants.mkdir(0o711, exist_ok=True)
        state.mps.mkdir(0o711, exist_ok=True)
        for private in (state.gpus, state.libraries, state.history, state.uncleared, state.spare):
            private.mkdir(0o700, exist_ok=True)
    except BlockingIOError:
        raise StartError(f"another sublet daemon is running with {state.root}") from None
    except OSError as error:
        raise StartError(f"cannot use {state.root}: {error.strerror}; set --state-dir") from error
