"""The commands' sockets: one JSON line in, and one out after any that say why it must wait.

The operator has a socket that users cannot reach, so nothing that they do keeps it from working.
"""

import asyncio
import json
import logging
import socket
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec

from sublet.system.callers import Caller, is_operator
from sublet.system.procfs import peer_of
from sublet.system.tasks import RateLimit, spawn
from sublet_statemachine.fraction import RefusedError

log = logging.getLogger(__name__)

type Json = dict[str, Any]


class Command(NamedTuple):
    kind: type  # that its request is read as
    answer: Callable[[Any, Caller], Awaitable[Json]]
    is_for_users: bool = False


type Commands = Mapping[str, Command]

REQUEST_SECONDS = 5
USER_CONNECTIONS = 128
USER_REQUESTS_PER_SECOND = 10
USER_BURST = 200
ALL_USERS_CONNECTIONS = 1024
ALL_USERS_PER_SECOND = 300


@dataclass
class Request:
    command: str


class Control:
    def __init__(self, commands: Commands, serves_users: bool) -> None:
        self._commands = commands
        self._serves_users = serves_users
        self._connections: Counter[int] = Counter()  # of each user
        self._rate_of = lru_cache(ALL_USERS_CONNECTIONS)(
            lambda _uid: RateLimit(USER_REQUESTS_PER_SECOND, USER_BURST)
        )

    async def serve(self, listener: socket.socket) -> None:
        """A flood waits in the socket's backlog, at no cost to us."""
        rate = RateLimit(ALL_USERS_PER_SECOND, USER_BURST)
        with listener:
            while True:
                try:
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # out of descriptors, for now
                    await asyncio.sleep(0.05)
                    continue
                if is_operator(uid := peer_of(connection).uid):
                    spawn(self._converse(connection))
                else:
                    self._let_user_in(uid, connection)
                    await rate.wait()
                await asyncio.sleep(0)

    def _let_user_in(self, uid: int, connection: socket.socket) -> None:
        def leave(_: object) -> None:
            self._connections -= Counter([uid])

        counts = self._connections
        if not self._serves_users:
            _turn_away(connection, "only root and the daemon's own user may use this daemon")
        elif counts[uid] >= USER_CONNECTIONS:
            _turn_away(connection, f"you have {USER_CONNECTIONS} commands under way; end some")
        elif counts.total() >= ALL_USERS_CONNECTIONS:
            _turn_away(connection, "too many users' commands are under way; try again later")
        else:
            counts[uid] += 1
            spawn(self._converse(connection)).add_done_callback(leave)

    async def _converse(self, connection: socket.socket) -> None:
        peer = peer_of(connection)
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        caller = Caller(peer.pid, peer.uid, partial(_tell_why_waiting, writer), reader.at_eof)
        try:
            answer = await self._answer(reader, caller)
        except (RefusedError, OSError) as error:
            answer = {"error": str(error) or "no request in time"}
        except Exception as error:
            log.exception("a command failed")
            answer = {"error": f"the daemon failed: {error!r}"}
        writer.write(_line(answer))
        writer.close()
        try:
            await asyncio.wait_for(writer.wait_closed(), REQUEST_SECONDS)
        except OSError:
            writer.transport.abort()

    async def _answer(self, reader: asyncio.StreamReader, caller: Caller) -> Json:
        if not caller.is_operator:
            await self._rate_of(caller.uid).wait()
        try:
            line = await asyncio.wait_for(reader.readline(), REQUEST_SECONDS)
            name = msgspec.json.decode(line, type=Request).command
            if not (command := self._commands.get(name)):
                raise RefusedError("unknown command; is this sublet newer than the daemon?")
            if not command.is_for_users and not caller.is_operator:
                raise RefusedError(f"only root and the daemon's own user may run `sublet {name}`")
            request: object = msgspec.json.decode(line, type=command.kind)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise RefusedError(f"malformed request: {str(error)[:200]}") from None
        return await command.answer(request, caller)


def _line(message: Json) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _turn_away(connection: socket.socket, why: str) -> None:
    with connection, suppress(OSError):
        connection.send(_line({"error": why}))


def _tell_why_waiting(writer: asyncio.StreamWriter, why: str) -> None:
    if not writer.is_closing() and not writer.transport.get_write_buffer_size():
        writer.write(_line({"waiting_for": why}))
