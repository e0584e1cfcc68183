"""Stays registered with the container runtime, and passes its calls on."""

import asyncio
import fcntl
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from google.protobuf.message import DecodeError

from sublet.nri import framing, messages
from sublet.system.errors import StartError
from sublet.system.files import socket_address
from sublet.system.procfs import peer_of
from sublet_statemachine.fraction import RefusedError

log = logging.getLogger(__name__)

NAME, INDEX = "sublet", "10"
RECONNECT_SECONDS = 0.25  # no fractional container starts while we are away
HANDSHAKE_SECONDS = 10
# A runtime without validation says so only by hanging up, which a restart can do once as well.
VALIDATION_TRIES = 2

_VALIDATE = "ValidateContainerAdjustment"


class Containers(Protocol):
    """What the runtime's events are passed on to. `create` and `start` may raise RefusedError."""

    def configure(self, runtime: str) -> None: ...
    def create(self, pod: Any, container: Any) -> Any: ...
    async def start(self, pod: Any, container: Any) -> None: ...
    def stop(self, container: Any) -> None: ...
    def synchronize(self, snapshot: Any) -> None: ...


class Plugin:
    def __init__(self, socket: Path, containers: Containers, validates: bool) -> None:
        self._socket = socket
        self._containers = containers
        self._wants_validation = validates
        self._rejections = 0  # handshakes in a row that ended at our subscription
        self._folder_lock: int | None = None
        self._snapshot = messages.Snapshot()
        self._configured = False
        self.runtime: str | None = None
        self.fault: str | None = "not connected yet"

    async def run(self) -> None:
        while True:
            try:
                await self._connect()
                fault = "the runtime closed the connection"
            except (OSError, framing.FramingError, DecodeError) as error:
                fault = f"{self._socket}: {str(error) or 'no handshake in time'}"
            rejected = self._validates and self._configured and bool(self.fault)
            if rejected:
                self._rejections += 1
                if not self._validates:
                    log.warning("%s has no NRI validation: --required-plugin is off", self.runtime)
            elif not self.fault:
                self._rejections = 0  # the runtime may come back upgraded
            if fault != self.fault:
                log.warning("NRI: %s", fault)
            self.fault, self._configured = fault, False
            await asyncio.sleep(0 if rejected else RECONNECT_SECONDS)

    @property
    def _validates(self) -> bool:
        return self._wants_validation and self._rejections < VALIDATION_TRIES

    def lock(self) -> None:
        """The runtime would accept two plugins of one name, and each would admit in full."""
        if self._folder_lock is None and self._socket.parent.is_dir():
            self._folder_lock = os.open(self._socket.parent, os.O_RDONLY)
            try:
                fcntl.flock(self._folder_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StartError(f"another sublet daemon is serving {self._socket}") from None

    async def _connect(self) -> None:
        with socket_address(self._socket) as address:
            reader, writer = await asyncio.open_unix_connection(address)
        try:
            self.lock()
            if not peer_of(writer.get_extra_info("socket")).pid:
                raise OSError("the runtime is outside our PID namespace; the Pod needs hostPID")
            self._snapshot = messages.Snapshot()
            writer.write(messages.registration(NAME, INDEX))
            async with asyncio.timeout(HANDSHAKE_SECONDS) as handshake:
                decoder = framing.Decoder()
                while data := await reader.read(1 << 20):
                    for message in decoder.feed(data):
                        writer.write(await self._respond(message))
                    if not self.fault:
                        handshake.reschedule(None)
        finally:
            writer.close()
            with suppress(OSError):
                await writer.wait_closed()

    async def _respond(self, message: framing.Message) -> bytes:
        if message.kind == framing.RESPONSE:
            status = messages.Response.FromString(message.body).status
            if status.code:
                raise OSError(f"registration refused: {status.message}")
        if message.kind != framing.REQUEST:
            return b""
        request = messages.Request.FromString(message.body)
        try:
            reply = await self._call(request.method, request.payload)
            is_known = reply is not None
            response = (
                messages.success(reply) if is_known else messages.failure(messages.UNIMPLEMENTED)
            )
        except RefusedError as refusal:
            response = messages.failure(messages.FAILED_PRECONDITION, f"sublet: {refusal}")
        except DecodeError:
            raise
        except Exception as error:  # hanging up would start the container with no cap
            log.exception("%s failed", request.method)
            response = messages.failure(messages.INTERNAL, f"sublet: {error!r}")
        return messages.reply_to(message, response)

    async def _call(self, method: str, payload: bytes) -> Any:
        if method == "Configure":
            return self._configure(messages.Configuration.FromString(payload))
        if method == "Synchronize":
            return self._synchronize(messages.Snapshot.FromString(payload))
        if method == "StateChange":
            event = messages.StateChange.FromString(payload)
            names = (name for name, number in messages.EVENTS.items() if number == event.event)
            return await self._on_event(next(names, ""), event)
        # Approving is enough: the point is that a validator's silence fails the creation.
        if method in (_VALIDATE, "Shutdown"):
            return messages.Empty()
        if method in messages.EVENTS:
            return await self._on_event(method, messages.ContainerEvent.FromString(payload))
        return None

    def _configure(self, configuration: Any) -> Any:
        self.runtime = f"{configuration.runtime_name} {configuration.runtime_version}"
        self._containers.configure(self.runtime)
        self._configured = True
        return messages.subscription(
            name for name in messages.EVENTS if name != _VALIDATE or self._validates
        )

    def _synchronize(self, piece: Any) -> Any:
        self._snapshot.MergeFrom(piece)
        if not piece.more:
            self._containers.synchronize(self._snapshot)
            self._snapshot, self.fault = messages.Snapshot(), None
            log.info("NRI: registered with %s", self.runtime)
        return messages.SnapshotReply(more=piece.more)

    async def _on_event(self, name: str, event: Any) -> Any:
        if name == "CreateContainer":
            return self._containers.create(event.pod, event.container)
        if name == "StartContainer":
            await self._containers.start(event.pod, event.container)
        elif name in ("StopContainer", "RemoveContainer"):
            self._containers.stop(event.container)
        return messages.Empty()
