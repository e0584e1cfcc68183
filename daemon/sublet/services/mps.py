"""Runs MPS while a GPU needs it, and restarts it when a real client cannot use it."""

import asyncio
import logging
import time
from contextlib import suppress

from sublet.node.gpus import ManagedGpu
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.nvidia.mps_control import Protocol2, Protocol3
from sublet.nvidia.mps_daemon import ControlDaemon
from sublet.nvidia.probing import CUDA_OUT_OF_MEMORY, run_probe
from sublet.reporting.reports import Kind, Notice, Story
from sublet.settings import Engine
from sublet.system.procfs import Handle
from sublet.system.subprocesses import HelperError
from sublet.system.tasks import nap
from sublet_statemachine.fraction import Mode
from sublet_statemachine.modes import DrainCause
from sublet_statemachine.sizes import GIB

log = logging.getLogger(__name__)

WATCH_SECONDS = 1
TERMINATE_SECONDS = 5
STABLE_SECONDS = 300
LONGEST_BACKOFF = 60
# Signs of life too: the GPU is full, or the server has all the clients it takes.
_ALIVE = (0, CUDA_OUT_OF_MEMORY, 808, 809)


class Mps:
    def __init__(self, node: Node) -> None:
        self._node = node
        settings, tool = node.settings, node.files.mps_tool
        self._protocol = (
            Protocol3(tool, settings.state.mps, settings.contract.sm_sharing)
            if settings.engine is Engine.NATIVE
            else Protocol2(tool, settings.state.mps)
        )
        self._daemon = ControlDaemon(self._protocol, settings.detach_mps)
        self._timeout = settings.mps_timeout
        self._wake = asyncio.Event()
        self._up = asyncio.Event()
        self._terminating = asyncio.Lock()  # the server takes one termination at a time
        self._checked_at = float("-inf")
        self.fault: str | None = None
        self._clients: dict[str, Tenant] = {}
        node.tenants.on_arrival.append(self._count)
        node.tenants.on_departure.append(self._count)

    def _count(self, tenant: Tenant) -> None:
        if tenant.grant.is_mps_client:
            if not self._clients.pop(tenant.id, None):
                self._clients[tenant.id] = tenant
            self._wake.set()

    @property
    def pids(self) -> set[int]:
        return set(self._daemon.servers)

    @property
    def state(self) -> str:
        if self.fault or self._up.is_set():
            return "faulted" if self.fault else "running"
        return "starting" if self._is_needed() else "stopped"

    async def until_up(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._up.wait(), seconds)

    async def terminate(self, tenant: Tenant, clients: list[Handle]) -> None:
        """A client that dies with work in flight can take its neighbours with it."""
        if tenant.fraction.mode is not Mode.SM_SHARING or not self._daemon.control:
            return
        try:
            async with asyncio.timeout(TERMINATE_SECONDS + len(clients)), self._terminating:
                if not self._daemon.servers:
                    await self._list_servers()
                for client in clients:
                    await self._terminate(client)
        except (HelperError, TimeoutError) as error:
            log.warning("MPS did not terminate a client of %s: %r", tenant.name, error)
            self._check_soon()

    async def _terminate(self, client: Handle) -> None:
        for server in list(self._daemon.servers):
            try:
                if not client.has_exited():
                    await self._protocol.terminate(server, client.pid, TERMINATE_SECONDS)
            except HelperError as error:  # the others must still have their turn
                log.warning("MPS did not terminate client %d: %s", client.pid, error)
                self._check_soon()

    def _check_soon(self) -> None:
        self._checked_at = float("-inf")
        self._wake.set()

    async def run(self) -> None:
        backoff, failed_at = 0.0, float("-inf")
        restart: Story | None = None
        if self._node.settings.engine is Engine.NATIVE:
            await self._node.gpus.driver_known.wait()
        while True:
            try:
                await self._step()
                if restart:
                    self._recovered(restart)
                restart = None
                await nap(self._wake, WATCH_SECONDS if self._daemon.exists else LONGEST_BACKOFF)
            except (HelperError, OSError) as error:
                restart = self._faulted(restart, str(error))
                await self._daemon.stop(gently=False)
                stable = time.monotonic() - failed_at > STABLE_SECONDS
                backoff = 0.25 if stable else min(2 * backoff, LONGEST_BACKOFF)
                failed_at = time.monotonic()
                self._wake.clear()  # only news from now on may cut the back-off short
                await nap(self._wake, backoff if self._is_needed() else 0)

    def _is_needed(self) -> bool:
        # Without the guard, nothing holds a tenant back until MPS is up: it must be there first.
        return bool(self._clients) or self._node.settings.engine is Engine.NATIVE

    def _gpus(self) -> list[ManagedGpu]:
        return [c for c in self._node.gpus.values() if c.tenants_mode is Mode.SM_SHARING]

    async def _step(self) -> None:
        if not self._is_needed():
            self._up.clear()
            if self._daemon.exists:
                await self._daemon.stop(gently=True)
                log.info("MPS stopped")
            return
        if not self._daemon.exists:
            await self._daemon.start(self._timeout)
            log.info("MPS started")
            self._check_soon()
        if not self._daemon.control or self._daemon.control.has_exited():
            raise HelperError("the control daemon died")
        if any(server.has_exited() for server in self._daemon.servers.values()):
            raise HelperError("the server died")
        if not self.fault:
            self._up.set()
        if time.monotonic() - self._checked_at > self._timeout:
            await self._check_health()
            self._checked_at = time.monotonic()
            self._daemon.trim_logs()
        self._up.set()

    async def _check_health(self) -> None:
        """A restart costs every client its work, so one failure is not enough."""
        try:
            await self._probe()
        except HelperError as error:
            log.warning("MPS failed a health check: %s", error)
            await asyncio.sleep(self._timeout / 4)
            await self._probe()

    async def _probe(self) -> None:
        if await self._list_servers():
            raise HelperError("the server is in FAULT, after an error on the GPU")
        gpus = [gpu for gpu in self._gpus() if gpu.usage]
        if not gpus:
            return
        gpu = max(gpus, key=lambda each: each.usage.free if each.usage else 0)
        roomy = gpu.usage and gpu.usage.free > 2 * GIB  # or its context could cause a reclaim
        environment = self._protocol.environment | {
            "CUDA_MPS_PIPE_DIRECTORY": str(self._protocol.client_pipes),
            "CUDA_VISIBLE_DEVICES": gpu.uuid,
            "LD_PRELOAD": " ".join(self._node.files.preloads()),
        }
        try:
            result = await run_probe(
                ["context" if roomy else "connect"], environment, self._timeout
            )
        except HelperError as error:
            raise HelperError(f"a client could not make a context: {error}") from error
        if result not in _ALIVE:
            raise HelperError(f"a client could not make a context: CUDA error {result}")
        await self._list_servers()
        if not self._daemon.servers and result == 0:
            raise HelperError("a client ran without MPS")

    async def _list_servers(self) -> bool:
        """Returns whether one is faulted."""
        servers = await self._protocol.servers(self._timeout)
        self._daemon.note_servers([server.pid for server in servers])
        return any(server.faulted for server in servers)

    def _faulted(self, restart: Story | None, cause: str) -> Story:
        last_words = self._daemon.last_words()
        self.fault = f"{cause}; its log ends: {last_words}" if last_words else cause
        self._up.clear()
        restart = restart or Story(Kind.MPS_RESTART)
        del restart.steps[8:]  # a restart that never succeeds must not grow for ever
        restart.step("fault", self.fault)
        text = f"MPS is being restarted, and its clients must start anew: {self.fault}"
        subjects = [tenant.subject for tenant in self._clients.values()]
        for subject in [None, *subjects]:
            self._node.reporter.notice(Notice("MpsFault", text, subject, restart.id))
        for gpu in self._gpus():
            gpu.drain_for(DrainCause.MPS_FAULT, True)
        return restart

    def _recovered(self, restart: Story) -> None:
        self.fault = None
        for gpu in self._node.gpus.values():
            gpu.drain_for(DrainCause.MPS_FAULT, False)
        text = "MPS works again" if self._daemon.exists else "MPS is no longer needed"
        self._node.reporter.finish(restart, "recovered", f"{text}, after: {restart.steps[0].text}")
        self._node.reporter.notice(Notice("MpsRecovered", text, story=restart.id, warning=False))
