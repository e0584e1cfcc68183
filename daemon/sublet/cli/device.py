"""`sublet device`, and the hook that a runtime calls for each container that has one."""

import json
import os
import stat
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from sublet.cli.client import ask
from sublet.cli.options import option, state_option
from sublet.cli.terms import ask_for_tenant, terms_options
from sublet.settings import StateDir

LONGEST_PRELOADS = 8192


@click.command()
@terms_options
@option("--name", help="What status and reports call it.", default="container")
def device(state: StateDir, name: str, **terms: Any) -> None:
    """Print a CDI device that makes a Docker or Podman container a tenant.

    \b
    docker run --device nvidia.com/gpu=all \\
        --device "$(sublet device --request 4Gi)" IMAGE
    """
    click.echo(ask_for_tenant(state, "device", name, **terms)["device"])


@click.command("device-hook", hidden=True)
@state_option
@click.argument("name")
def device_hook(state: StateDir, name: str) -> None:
    """Make the container whose OCI state is on standard input the device's tenant."""
    try:
        container = json.load(sys.stdin)
        bundle, pid = Path(container["bundle"]), container["pid"]
        root = bundle / json.loads((bundle / "config.json").read_bytes())["root"]["path"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise click.ClickException(f"sublet: no state of a container was given: {error}") from None
    try:
        ask(state, "device-hook", device=name, pid=pid, own_preloads=_own_preloads(root))
    except click.ClickException as error:
        raise click.ClickException(f"sublet: {error.message}") from None


def _own_preloads(root: Path) -> str:
    """The image's list, which ours will cover. Its links would lead to the host's files."""
    with ExitStack() as opened:
        try:
            etc = os.open(root / "etc", os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY)
            opened.callback(os.close, etc)
            found = os.open("ld.so.preload", os.O_PATH | os.O_NOFOLLOW, dir_fd=etc)
            opened.callback(os.close, found)
            if not stat.S_ISREG(os.fstat(found).st_mode):
                return ""
            with Path(f"/proc/self/fd/{found}").open("rb") as file:
                return file.read(LONGEST_PRELOADS).decode(errors="ignore")
        except OSError:
            return ""
