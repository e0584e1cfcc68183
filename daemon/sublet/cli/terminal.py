"""Text for people: as wide as the terminal, and plain when it goes to a file."""

import os
import pwd
import shutil
import textwrap
from functools import cache

import click

from sublet.cli.options import printable
from sublet_statemachine.sizes import format_size

WIDEST = 100


def width() -> int:
    return max(40, min(shutil.get_terminal_size().columns, WIDEST))


def wrap(text: str, lead: str = "") -> list[str]:
    """Lines that hang from `lead`. Names and IDs stay whole, so that they can be copied."""
    lines = textwrap.wrap(
        printable(text), width() - len(lead), break_long_words=False, break_on_hyphens=False
    )
    return [(" " * len(lead) if number else lead) + line for number, line in enumerate(lines)]


def styled(lines: list[str], colour: str | None = None, bold: bool | None = None) -> list[str]:
    return [click.style(line, fg=colour, bold=bold) for line in lines]


def size(count: int | None) -> str:
    return "?" if count is None else format_size(count) if count else "0"


@cache
def user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def show(lines: list[str]) -> None:
    click.echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)
