"""`sublet status`."""

import json

import click

from sublet.cli.client import ask
from sublet.cli.options import json_option, state_option
from sublet.state_dir import StateDir


@click.command()
@json_option
@state_option
def status(state: StateDir, as_json: bool) -> None:
    """Show each GPU, its tenants, and who would lose memory next."""
    click.echo(json.dumps(ask(state, "status"), indent=2))
