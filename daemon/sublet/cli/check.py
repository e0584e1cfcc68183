"""`sublet check`, and the options that it shares with `sublet run`."""

import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sublet.cli.options import json_option, option, printable
from sublet_statemachine.annotations import DEFAULT_CONTRACT, Contract
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.sizes import MIB, format_size

if TYPE_CHECKING:
    from sublet.manifests.checking import Finding, FractionalContainer, Rules

_HEADINGS = ("CONTAINER", "REQUEST", "LIMIT", "MODE", "GPUS", "OBJECT")


def contract_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say how annotations are read, as one argument named `contract`."""

    @option(
        "--annotation-prefix",
        default=DEFAULT_CONTRACT.prefix,
        help="What comes before the container's name in an annotation key.",
    )
    @option(
        "--fail-open",
        is_flag=True,
        help="Pass over bad values. A container with a bad size then runs with no cap.",
    )
    @option(
        "--no-sm-sharing",
        is_flag=True,
        help="Refuse the sm-sharing mode.",
    )
    @option(
        "--on-reclaim",
        type=click.Choice([action.value for action in OnReclaim]),
        default=DEFAULT_CONTRACT.on_reclaim.value,
        help="How tenants that do not say give borrowed memory back.",
    )
    @functools.wraps(command)
    def with_contract(
        *arguments: Any,
        annotation_prefix: str,
        fail_open: bool,
        no_sm_sharing: bool,
        on_reclaim: str,
        **others: Any,
    ) -> None:
        contract = Contract(annotation_prefix, fail_open, not no_sm_sharing, OnReclaim(on_reclaim))
        command(*arguments, contract=contract, **others)

    return with_contract


@click.command()
@click.argument("files", metavar="PATH...", nargs=-1, required=True, type=click.Path())
@json_option
@option("--strict", is_flag=True, help="A warning exits with status 1 too.")
@option(
    "--placement",
    type=click.Choice(["annotations", "dra"]),
    default="annotations",
    help="As the nodes run: who gives a Pod its GPU.",
)
@contract_options
def check(
    files: tuple[str, ...], as_json: bool, strict: bool, placement: str, contract: Contract
) -> None:
    """Read manifests as a node would, and list their fractions.

    PATH is YAML or JSON, a folder of such files, or - for standard input. A bad value exits with
    status 1.
    """
    from sublet.manifests.checking import FractionalContainer, Rules
    from sublet.manifests.scheduling import Placement

    containers, failed = [], False
    for path in files:
        for file, finding in _check_path(path, Rules(contract, Placement(placement))):
            if isinstance(finding, FractionalContainer):
                containers.append(finding)
                continue
            failed |= finding.level == "error" or (strict and finding.level == "warning")
            place = "standard input" if file == "-" else file
            parts = finding.level, place, finding.owner, finding.message
            click.echo(printable(": ".join(filter(None, parts))), err=True)
    if as_json:
        click.echo(json.dumps([_as_json(container) for container in containers], indent=2))
    elif containers:
        click.echo(_as_table(containers))
    elif not failed:
        click.echo("No fractional containers.")
    sys.exit(1 if failed else 0)


def _check_path(path: str, rules: "Rules") -> Iterator[tuple[str, "Finding"]]:
    from sublet.manifests.checking import Problem
    from sublet.manifests.folders import SUFFIXES, search

    if path in ("", "-") or not os.access(path, os.R_OK) or not Path(path).is_dir():
        yield from ((path, finding) for finding in _check_file(path, rules))
        return
    try:
        found = list(search(Path(path)))
    except OSError as error:
        yield str(error.filename), Problem("", f"cannot read it: {error.strerror}")
        return
    if not found:
        yield path, Problem("", f"no file in it ends in {', '.join(SUFFIXES)}", "warning")
    for file, why_left_out in found:
        findings = _check_file(str(file), replace(rules, is_manifest=False))
        for finding in [Problem("", why_left_out, "warning")] if why_left_out else findings:
            yield str(file), finding


def _check_file(path: str, rules: "Rules") -> Iterator["Finding"]:
    from sublet.manifests.checking import Problem, check_file

    if path == "-" and sys.stdin is None:
        yield Problem("", "cannot read it: it is closed")
        return
    try:
        with click.open_file(path, "rb") as file:
            yield from check_file(file, rules)
    except OSError as error:
        yield Problem("", f"cannot read it: {error.strerror}")


def _as_json(container: "FractionalContainer") -> dict[str, object]:
    return {
        "container": container.name,
        "request_mib": container.fraction.request // MIB,
        "limit_mib": container.fraction.limit // MIB,
        "mode": container.fraction.mode,
        "devices": container.fraction.devices,
    }


def _as_table(containers: list["FractionalContainer"]) -> str:
    rows = [_HEADINGS, *map(_as_row, containers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    # The object comes last and unpadded, so that one long name does not widen every line.
    return "\n".join("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]) for row in rows)


def _as_row(container: "FractionalContainer") -> tuple[str, ...]:
    fraction = container.fraction
    return (
        printable(container.name),
        format_size(fraction.request),
        format_size(fraction.limit),
        f"{fraction.mode} {fraction.sm_limit}%" if fraction.sm_limit else fraction.mode,
        str(len(fraction.uuids) or "-"),
        printable(container.owner),
    )
