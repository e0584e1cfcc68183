"""Runs helper programs that may hang in the driver."""

import asyncio
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class HelperError(Exception):
    """The program failed, or did not answer in time."""


async def run(
    command: list[str], environment: dict[str, str], seconds: float, stdin: str = ""
) -> str:
    """What the program prints."""
    async with running(command, environment, seconds) as process:
        return await output_of(process, stdin)


@asynccontextmanager
async def running(
    command: list[str], environment: dict[str, str], seconds: float
) -> AsyncIterator[Process]:
    """The program is killed at the deadline, or when the block is left."""
    try:
        process = await asyncio.create_subprocess_exec(
            *command, env=environment, stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
    except OSError as error:
        raise HelperError(f"cannot run {command[0]}: {error.strerror}") from error
    try:
        async with asyncio.timeout(seconds):
            yield process
    except TimeoutError:
        raise HelperError(f"no answer within {seconds:.3g} s") from None
    finally:
        if process.returncode is None:
            process.kill()


async def output_of(process: Process, stdin: str = "") -> str:
    streams = await process.communicate(stdin.encode())
    output, errors = (stream.decode(errors="replace").strip() for stream in streams)
    if process.returncode:
        last_line = (errors or output).rpartition("\n")[2]
        raise HelperError(last_line[:300] or f"exit status {process.returncode}")
    return output
