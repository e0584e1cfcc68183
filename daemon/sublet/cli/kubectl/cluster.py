"""Asks kubectl, which knows the user's clusters and credentials."""

import json
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

import click

from sublet.cli.options import printable
from sublet.reporting.pod_shares import BORROWING, PodShare

Json = dict[str, Any]


def begin_listing(kind: str, flags: Mapping[str, str | bool | None]) -> Callable[[], list[Json]]:
    """Returns what waits for the objects, so that several lists can be fetched at once."""
    given = (
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in flags.items()
        if value
    )
    try:
        kubectl = subprocess.Popen(
            ["kubectl", "get", kind, "--output=json", *given],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
    except OSError as error:
        raise click.ClickException(f"cannot run kubectl: {error.strerror}") from None

    def wait() -> list[Json]:
        output, errors = kubectl.communicate()
        if kubectl.returncode:
            raise click.ClickException(printable(errors.strip().rpartition("\n")[2]))
        return list(json.loads(output)["items"])

    return wait


def condition(pod: Json, kind: str) -> Json:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def shares_of(pod: Json) -> list[PodShare]:
    """None once the Pod has ended, whatever its daemon wrote last."""
    if pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return []
    return PodShare.parse_all(condition(pod, BORROWING).get("message", ""))
