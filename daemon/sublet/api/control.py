"""The commands' socket: one JSON line in, one out. Only root and the daemon's own user may ask."""

import asyncio
import json
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from sublet.system.files import listen_at
from sublet.system.procfs import Peer, peer_of
from sublet_statemachine.fraction import RefusedError

log = logging.getLogger(__name__)

type Json = dict[str, Any]
# What a command's request is read as, and what answers it.
type Commands = Mapping[str, tuple[type, Callable[[Any, Peer], Awaitable[Json]]]]

REQUEST_SECONDS = 5


@dataclass
class Request:
    command: str


async def serve(path: Path, commands: Commands) -> asyncio.Server:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            answer = await _answer(reader, peer_of(writer.get_extra_info("socket")), commands)
        except (RefusedError, OSError) as error:
            answer = {"error": str(error) or "no request in time"}
        except Exception as error:
            log.exception("a command failed")
            answer = {"error": f"the daemon failed: {error!r}"}
        writer.write(json.dumps(answer).encode() + b"\n")
        writer.close()
        with suppress(OSError):
            await writer.wait_closed()

    return await asyncio.start_unix_server(converse, sock=listen_at(path, 0o600), backlog=1024)


async def _answer(reader: asyncio.StreamReader, peer: Peer, commands: Commands) -> Json:
    if peer.uid not in (0, os.geteuid()):
        raise RefusedError("only root and the daemon's own user may use this socket")
    try:
        line = await asyncio.wait_for(reader.readline(), REQUEST_SECONDS)
        if not (command := commands.get(msgspec.json.decode(line, type=Request).command)):
            raise RefusedError("unknown command; is this sublet newer than the daemon?")
        kind, answer = command
        request: object = msgspec.json.decode(line, type=kind)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise RefusedError(f"malformed request: {str(error)[:200]}") from None
    return await answer(request, peer)
