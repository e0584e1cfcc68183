"""Tenants of `sublet device`: containers of Docker and Podman.

A device is a set of terms on chosen GPUs. It is admitted when it is made, so that the room is there
for its container, and again for each later start. One container has it at a time.
"""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from sublet.node.command_variables import numbering_of
from sublet.node.injection import DRIVER_FOLDER, PIPE_FOLDERS, Mount
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.reporting.reports import Kind, Story
from sublet.reporting.subjects import Subject
from sublet.services.lifetimes import Lifetimes
from sublet.sources import device_specs
from sublet.sources.commands import Commands, ExecRequest
from sublet.sources.doorways import Doorway
from sublet.system import records
from sublet.system.callers import Caller
from sublet.system.places import DEVICES
from sublet.system.procfs import Handle
from sublet_statemachine.fraction import Mode, RefusedError

log = logging.getLogger(__name__)

MOST_PER_USER = 256
HOLD_SECONDS = 15  # short, as a mistyped `docker run` leaves the room unused until then


@dataclass
class StartRequest:
    device: Annotated[str, Meta(max_length=64)]
    pid: Annotated[int, Meta(ge=1, le=2**31 - 1)]
    own_preloads: Annotated[str, Meta(max_length=8192)]  # the image's /etc/ld.so.preload


@dataclass(frozen=True)
class Device:
    user: int
    terms: ExecRequest
    variables: dict[str, str]
    tenant: str  # its latest
    used_at: float


class Devices:
    def __init__(self, node: Node, commands: Commands, lifetimes: Lifetimes) -> None:
        self._node = node
        self._commands = commands
        self._lifetimes = lifetimes
        self._folder = node.settings.state.root / DEVICES
        self._devices: dict[str, Device] = {}  # by name
        self._starting: set[str] = set()
        node.tenants.on_departure.append(self._close_doorway)

    def restore(self) -> None:
        """After the tenants. A reboot has cleared the CDI files."""
        for path in self._folder.glob("*.json"):
            try:
                if device := records.read(path, Device):
                    self._devices[path.stem] = device
                    if tenant := self._node.tenants.get(device.tenant):
                        self._doorway(path.stem).link_socket(tenant)
                    self._publish(path.stem, device)
            except (records.DamagedError, OSError) as error:
                log.warning("device %s starts no container until it is made anew: %s", path, error)

    async def make(self, request: ExecRequest, caller: Caller) -> dict[str, Any]:
        if not self._node.settings.standalone:
            raise RefusedError("on a Kubernetes node containers get their share as Pods")
        admitted = await self._commands.enter(request, caller, caller.uid)
        name, tenant = secrets.token_hex(6), admitted.tenant
        terms = replace(request, gpus=list(tenant.shares), visible=None, wait=False)
        device = Device(caller.uid, terms, self._variables(tenant), tenant.id, time.time())
        try:
            self._folder.mkdir(0o711, exist_ok=True)
            self._make_room_for(caller.uid)
            self._doorway(name).make(caller.uid)
            self._store(name, device)
            self._publish(name, device)
        except OSError as error:
            self._node.tenants.release(tenant)
            self._remove(name)
            raise RefusedError(
                f"cannot make the device: {error}; the daemon must be able to write "
                f"{device_specs.FOLDER}, and its state folder must take access lists"
            ) from None
        if not request.wait:  # room that was waited for is held for as long as any container's
            asyncio.get_running_loop().call_later(HOLD_SECONDS, self._release_unused, tenant)
        return {"device": f"{device_specs.KIND}={name}", "warnings": admitted.warnings}

    async def start(self, request: StartRequest, caller: Caller) -> dict[str, Any]:
        """The container's process exists, and has not run its entrypoint yet."""
        await self._lifetimes.settle()
        device = self._devices.get(request.device)
        if not device or not (caller.is_operator or caller.uid == device.user):
            raise RefusedError("this device is gone or another user's; run `sublet device`")
        try:
            await self._start(request, caller, device)
        except RefusedError as refusal:
            # crun discards what a hook says, which leaves `sublet explain` to tell it.
            subject = Subject(device.terms.name, user=device.user)
            story = Story(Kind.ADMISSION, subject, {"device": request.device})
            self._node.reporter.finish(story, "refused", str(refusal))
            raise
        return {}

    async def _start(self, request: StartRequest, caller: Caller, device: Device) -> None:
        name = request.device
        process = Handle.open(request.pid)
        if not process or not caller.may_hand_over(process):
            raise RefusedError("the container's process is gone, or is not yours")
        tenant = self._node.tenants.get(device.tenant)
        if name in self._starting or (tenant and tenant.binding.anchor):
            raise RefusedError("another container has this device; run `sublet device` for each")
        self._starting.add(name)
        try:
            tenant = (
                tenant or (await self._commands.enter(device.terms, caller, device.user)).tenant
            )
        finally:
            self._starting.remove(name)
        self._lifetimes.anchor(tenant, process)  # if we fail from here on, the runtime ends it
        self._store(name, replace(device, tenant=tenant.id, used_at=time.time()))
        preloads = [*self._node.files.preloads(DRIVER_FOLDER), request.own_preloads]
        self._doorway(name).lead_to(tenant, self._variables(tenant), preloads)

    def _release_unused(self, tenant: Tenant) -> None:
        if not tenant.binding.anchor:
            self._node.tenants.release(tenant)

    def _variables(self, tenant: Tenant) -> dict[str, str]:
        variables = numbering_of(tenant, self._node.gpus)
        variables["CUDA_MPS_PIPE_DIRECTORY"] = PIPE_FOLDERS[tenant.fraction.mode]
        if tenant.fraction.sm_limit:
            variables["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = str(tenant.fraction.sm_limit)
        return variables

    def _publish(self, name: str, device: Device) -> None:
        state, mounts = self._node.settings.state, self._doorway(name).mounts
        if driver := self._node.files.folder:
            mounts.append(Mount(driver, DRIVER_FOLDER, writable=True))
        if device.terms.mode is Mode.SM_SHARING:
            inside = Path(PIPE_FOLDERS[Mode.SM_SHARING])
            mounts.append(Mount(state.mps / "pipes", inside, writable=True))
        device_specs.write(name, state.root, device.variables, mounts)

    def _doorway(self, name: str) -> Doorway:
        return Doorway(self._folder / name)

    def _store(self, name: str, device: Device) -> None:
        self._devices[name] = device
        records.write(self._folder / f"{name}.json", device)

    def _close_doorway(self, tenant: Tenant) -> None:
        for name, device in () if tenant.container else self._devices.items():
            if device.tenant == tenant.id:
                self._doorway(name).close()

    def _make_room_for(self, user: int) -> None:
        """Nobody tells us when a container is removed, so the longest unused devices go."""
        theirs = {name: each for name, each in self._devices.items() if each.user == user}
        unused = [name for name, each in theirs.items() if each.tenant not in self._node.tenants]
        unused.sort(key=lambda name: theirs[name].used_at)
        for name in unused[: max(0, len(theirs) + 1 - MOST_PER_USER)]:
            self._remove(name)

    def _remove(self, name: str) -> None:
        self._devices.pop(name, None)
        self._doorway(name).remove()
        with suppress(OSError):
            records.remove(self._folder / f"{name}.json")
            device_specs.remove(name)
