"""`sublet drain`, `undrain`, `pause` and `resume`."""

import click

from sublet.cli.client import ask
from sublet.cli.options import state_option
from sublet.settings import StateDir


@click.command()
@click.argument("gpu")
@state_option
def drain(state: StateDir, gpu: str) -> None:
    """Admit nobody to a GPU (index or UUID). Its tenants keep running."""
    answer = ask(state, "drain", gpu=gpu)
    click.echo(f"{answer['gpu']} is draining. Tenants still on it: {answer['tenants']}.")


@click.command()
@click.argument("gpu")
@state_option
def undrain(state: StateDir, gpu: str) -> None:
    """Open a drained GPU again."""
    answer = ask(state, "undrain", gpu=gpu)
    click.echo(f"{answer['gpu']} is no longer held by a drain. Its state: {answer['state']}.")


@click.command()
@state_option
def pause(state: StateDir) -> None:
    """End no process until `sublet resume`. Caps and admission still apply."""
    ask(state, "pause")
    click.echo("Paused: reclaims and the watchdog are reported, and nobody is harmed.")


@click.command()
@state_option
def resume(state: StateDir) -> None:
    """Let reclaim and the watchdog act again."""
    observing = ask(state, "resume")["observe_only"]
    click.echo("Resumed, but the daemon runs with --observe-only." if observing else "Resumed.")
