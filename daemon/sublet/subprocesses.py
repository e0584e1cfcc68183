"""Runs helper programs that may hang in the driver."""

import asyncio
import sys
from pathlib import Path

CUDA_OUT_OF_MEMORY = 2


class HelperError(Exception):
    """The program failed, or did not answer in time."""


async def run(
    command: list[str], environment: dict[str, str], seconds: float, stdin: str = ""
) -> str:
    """What the program prints. It is killed at the deadline."""
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        raise HelperError(f"cannot run {command[0]}: {error.strerror}") from error
    try:
        streams = await asyncio.wait_for(process.communicate(stdin.encode()), seconds)
    except TimeoutError:
        raise HelperError(f"no answer within {seconds:g} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    output, errors = (stream.decode(errors="replace").strip() for stream in streams)
    if process.returncode:
        last_line = (errors or output).rpartition("\n")[2]
        raise HelperError(last_line[:300] or f"exit status {process.returncode}")
    return output


async def run_probe(arguments: list[str], environment: dict[str, str], seconds: float) -> int:
    """CUDA's result for one of the probes of probe.py."""
    program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("probe.py"))]
    return int((await run([*program, *arguments], environment, seconds)).split()[-1])
