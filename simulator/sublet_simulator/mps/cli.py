"""nvidia-cuda-mps-control: starts the daemon, or passes commands to it."""

import getopt
import os
import sys
from pathlib import Path

from sublet_simulator import ledger
from sublet_simulator.mps import sockets

USAGE = """\
Usage: nvidia-cuda-mps-control [-d | -f] [-multiuser-server] [-v]
Simulated. Driver 615 adds: [-p PROTOCOL] [-m] [-a FILE] [-q] [COMMAND...]
With no option, commands are read from standard input."""


def main() -> int:
    driver_directory = Path(sys.argv[0]).absolute().parent.parent
    is_615 = ledger.attach(driver_directory).driver >= 615
    pipe_directory = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")).absolute()
    arguments = [word for word in sys.argv[1:] if word != "-multiuser-server"]
    try:
        pairs, command = getopt.getopt(arguments, "dfvmqp:a:" if is_615 else "dfv")
    except getopt.GetoptError:
        print(USAGE)
        return 0  # As the real tool does, which makes `-p 3` on an old driver look like success.
    options = dict(pairs)
    if "-v" in options:
        print(f"Binary version: {13040 if is_615 else 13000}")
        return 0
    if "-q" in options:
        return _send(pipe_directory, ["quit -t 0"])
    if not options.keys() & {"-d", "-f"}:
        lines = [" ".join(command)] if command and is_615 else None
        return _send(pipe_directory, lines)

    # Imported late, since commands are many and must start fast.
    from sublet_simulator.mps import control, settings

    protocol = os.environ.get("CUDA_MPS_PROTOCOL_VERSION", options.get("-p")) if is_615 else "2"
    chosen = settings.Settings(
        driver_directory,
        pipe_directory,
        protocol=3 if protocol == "3" else 2,
        multiuser="-m" in options or "-multiuser-server" in sys.argv,
        max_contexts=60 if is_615 else 48,
    )
    try:
        chosen.configure(Path(options["-a"]) if "-a" in options else None)
        return control.start(chosen, in_background="-d" in options)
    except (OSError, ValueError) as error:
        print(f"Cannot start the MPS control daemon: {error}", file=sys.stderr)
        return 1


def _send(pipe_directory: Path, commands: list[str] | None) -> int:
    try:
        sockets.connect(pipe_directory).close()
        for command in filter(str.strip, commands or sys.stdin):
            with sockets.connect(pipe_directory) as connection:
                connection.sendall(f"command {command.strip()}\n".encode())
                verdict, *lines = connection.makefile().read().split("\n")
            if verdict != "ok":
                print(*lines or ["The MPS control daemon has gone"], file=sys.stderr)
                return 1
            for line in lines:
                print(line, flush=True)
    except OSError:
        print("Cannot find MPS control daemon process", file=sys.stderr)
        return 1
    return 0
