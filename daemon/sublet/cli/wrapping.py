"""Tells when a command only asks a container engine to run something, which we could not cap."""

import re
from collections.abc import Sequence
from pathlib import PurePath

import click

_ENGINES = ("docker", "podman", "nerdctl", "docker-compose", "podman-compose")
_STARTING = ("run", "create", "start", "restart", "exec", "up", "play")
_PREFIXES = ("sudo", "doas", "env", "nohup", "nice", "time", "timeout", "setsid", "stdbuf")
_SHELLS = ("sh", "bash", "dash", "zsh")


def check_not_wrapped(command: Sequence[str]) -> None:
    program = PurePath(command[0]).name
    if program in (*_ENGINES, *_PREFIXES) and (engine := _engine_in(command)):
        raise click.ClickException(_explain(engine))
    # A script may well start a database in a container, and then use the GPU itself.
    if program in _SHELLS and (engine := _engine_in(re.split(r"[\s;&|(]+", " ".join(command)))):
        click.echo(f"sublet: warning: {_explain(engine)}", err=True)


def _engine_in(words: Sequence[str]) -> str | None:
    for at, word in enumerate(words):
        if PurePath(word).name in _ENGINES and any(each in _STARTING for each in words[at + 1 :]):
            return PurePath(word).name.removesuffix("-compose")
    return None


def _explain(engine: str) -> str:
    return (
        f"a container that {engine} starts is outside this tenant, so nothing would cap it. Give "
        "the container a CDI device with the same options instead:\n"
        f'  {engine} run --device nvidia.com/gpu=all --device "$(sublet device --request 4Gi)" ...'
    )
