"""`sublet explain`. Whoever can read the history needs no daemon. Other users ask it."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from sublet.cli import terminal
from sublet.cli.client import ask
from sublet.cli.options import json_option, printable, state_option
from sublet.settings import StateDir
from sublet.system.errors import StartError

Json = dict[str, Any]

LISTED = 10
SHORT_ID = 8


@click.command()
@click.argument("prefix", metavar="[ID]", required=False)
@json_option
@state_option
def explain(state: StateDir, prefix: str | None, as_json: bool) -> None:
    """Tell what happened, step by step.

    ID is from an Event, the log or a victim's last words; its first few characters will do.
    With none, list what happened lately and explain the latest reclaim.
    """
    if prefix:
        story = _only(prefix, _read(state, prefix.lower()))
        terminal.show([json.dumps(story, indent=2)] if as_json else list(_timeline(story)))
        return
    stories = [story for story in _read(state, "") if story["shelf"] != "routine"]
    latest = next((story for story in stories if story["kind"] == "reclaim"), None)
    if as_json:
        click.echo(json.dumps({"recent": stories[:LISTED], "latest_reclaim": latest}, indent=2))
    elif stories:
        terminal.show([*_listing(stories[:LISTED]), *(["", *_timeline(latest)] if latest else [])])
    else:
        click.echo("Nothing to explain: no reclaim, denied claim or fault is on record.")


def _read(state: StateDir, prefix: str) -> list[Json]:
    """Newest first."""
    import msgspec

    from sublet.reporting import history

    try:
        stories = history.read(state, prefix, _warn)
        newest_first = sorted(stories, key=lambda each: -each[1].start)
        return [msgspec.to_builtins(story) | {"shelf": shelf} for shelf, story in newest_first]
    except FileNotFoundError:
        problem = f"no daemon has run with {state.root}; set SUBLET_STATE_DIR to its state folder"
    except PermissionError:
        return list(ask(state, "explain", prefix=printable(prefix)[:64])["stories"])
    except (OSError, StartError) as error:
        problem = str(error)
    raise click.ClickException(problem)


def _warn(damage: Exception) -> None:
    click.echo(printable(f"warning: {damage}"), err=True)


def _only(prefix: str, stories: list[Json]) -> Json:
    if not stories:
        raise click.ClickException(
            f"nothing on record has the ID {prefix[:64]!r}; it may be from another node, or too "
            "old. `sublet explain` lists the recent ones"
        )
    if len(stories) > 1:
        listing = "\n".join(_listing(stories[:LISTED]))
        raise click.ClickException(f"{len(stories)} IDs start with {prefix!r}:\n{listing}")
    return stories[0]


def _listing(stories: list[Json]) -> Iterator[str]:
    yield f"{'ID':<{SHORT_ID}}  {'WHEN':<14}  {'WHAT':<20}  FOR"
    for story in reversed(stories):
        what = f"{story['kind']}, {story['outcome']}"
        who = story["subject"]["name"] if story["subject"] else "the node"
        when = f"{_time(story):%m-%d %H:%M:%S}"
        yield printable(f"{story['id'][:SHORT_ID]}  {when}  {what:<20}  {who}")


def _timeline(story: Json) -> Iterator[str]:
    kind = story["kind"][0].upper() + story["kind"][1:]
    yield click.style(f"{kind} {story['id']}: {story['outcome']}", bold=True)
    simulated = ", on the simulated driver" if story["simulated"] else ""
    yield f"{_time(story):%Y-%m-%d %H:%M:%S %Z}{simulated}"
    yield ""
    for step in story["steps"]:
        text = terminal.wrap(step["text"], _offset(step["start"] - story["start"]))
        yield from terminal.styled(text, "red") if "action" in step["attributes"] else text
        for note in step["notes"]:
            yield from terminal.wrap(note, " " * len(_offset(0)) + "- ")
    if story["end"] is None:
        yield from terminal.wrap(
            "the record ends here: it is still going on, or the daemon stopped"
        )
    else:
        yield from terminal.wrap(story["summary"], _offset(story["end"] - story["start"]))


def _time(story: Json) -> datetime:
    return datetime.fromtimestamp(story["start"]).astimezone()


def _offset(seconds: float) -> str:
    return f"{seconds:7.3f} s  "
