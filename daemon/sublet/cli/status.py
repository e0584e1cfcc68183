"""`sublet status`."""

import json
import sys
import time
from contextlib import suppress

import click

from sublet.cli import status_text, terminal
from sublet.cli.client import ask
from sublet.cli.options import json_option, option, state_option
from sublet.settings import StateDir

WATCH_SECONDS = 1


@click.command()
@json_option
@option("--watch", is_flag=True, help="Keep it live. With --json, print one line a second.")
@state_option
def status(state: StateDir, as_json: bool, watch: bool) -> None:
    """Show each GPU, its tenants, and who would lose memory next."""
    if watch:
        with suppress(KeyboardInterrupt):
            _watch_screen(state) if sys.stdout.isatty() and not as_json else _stream(state, as_json)
    elif as_json:
        click.echo(json.dumps(ask(state, "status"), indent=2))
    else:
        terminal.show(status_text.lines(ask(state, "status")))


def _frame(state: StateDir, as_json: bool = False) -> list[str]:
    """A watch outlasts a restart of the daemon."""
    try:
        node = ask(state, "status")
    except click.ClickException as error:
        return (
            [json.dumps({"error": error.message})]
            if as_json
            else terminal.wrap(error.message, "! ")
        )
    return [json.dumps(node)] if as_json else status_text.lines(node)


def _stream(state: StateDir, as_json: bool) -> None:
    while True:
        terminal.show(_frame(state, as_json) + ([] if as_json else [""]))
        time.sleep(WATCH_SECONDS)


def _watch_screen(state: StateDir) -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(screen=True, auto_refresh=False) as live:
        while True:
            live.update(Text.from_ansi("\n".join(_frame(state))), refresh=True)
            time.sleep(WATCH_SECONDS)
