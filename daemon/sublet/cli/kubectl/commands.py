"""The commands of the plugin."""

import json
from collections.abc import Callable
from typing import Any

import click

from sublet.cli import terminal
from sublet.cli.kubectl import story
from sublet.cli.kubectl import top as tables
from sublet.cli.kubectl.cluster import begin_listing
from sublet.cli.options import json_option
from sublet_statemachine.sizes import quote


def _kubectl_options(command: Callable[..., None]) -> Callable[..., None]:
    """These are kubectl's, and have its variables and defaults."""
    for names in (("-n", "--namespace"), ("--context",), ("--kubeconfig",), ("--as",)):
        command = click.option(*names, help="As for kubectl.")(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sublet")
def plugin() -> None:
    """See what your Pods' shares of GPUs are doing."""


@plugin.command()
@click.option("-A", "--all-namespaces", is_flag=True, help="The whole cluster, by node and GPU.")
@click.option("-l", "--selector", help="As for kubectl.")
@_kubectl_options
@json_option
def top(as_json: bool, **flags: Any) -> None:
    """Show what each container uses, borrows and has parked, and who gives way next."""
    rows = tables.rows_of(begin_listing("pods", flags)())
    if as_json:
        click.echo(json.dumps([row.as_json() for row in rows], indent=2))
    elif rows:
        layout = tables.by_gpu if flags["all_namespaces"] else tables.of_namespace
        terminal.show(list(layout(rows)))
    else:
        click.echo("No running Pod here has a fraction of a GPU.")


@plugin.command()
@click.argument("name", metavar="POD")
@_kubectl_options
def explain(name: str, **flags: Any) -> None:
    """Say in words what a Pod's share is doing, and what has happened to it."""
    name = name.removeprefix("pod/").removeprefix("pods/")
    if not name.replace("-", "").replace(".", "").isalnum():
        raise click.BadParameter(f"{quote(name)} is not the name of a Pod", param_hint="POD")
    about = f"involvedObject.kind=Pod,involvedObject.name={name},source=sublet"
    pods = begin_listing("pods", flags | {"field_selector": f"metadata.name={name}"})
    events = begin_listing("events", flags | {"field_selector": about})()
    pod = next(iter(pods()), None)
    if not pod and not events:
        raise click.ClickException(f"this namespace has no Pod {quote(name)}, and no Event of one")
    if pod:  # an earlier Pod may have had its name
        events = [
            each for each in events if each["involvedObject"]["uid"] == pod["metadata"]["uid"]
        ]
    terminal.show(list(story.lines(pod, events)))


def main() -> None:
    plugin(prog_name="kubectl sublet")
