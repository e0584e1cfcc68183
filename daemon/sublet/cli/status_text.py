"""The node's status, laid out for people."""

import os
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import click

from sublet.cli import terminal
from sublet.cli.options import printable
from sublet_statemachine.usage import FRESH_SECONDS

Json = dict[str, Any]

NEXT_VICTIMS = 3
_COLUMNS = ("request", "limit", "used", "borrowed")


def lines(node: Json) -> list[str]:
    facts = f"driver {node['driver'] or 'unknown'}, engine {node['engine']}, MPS {node['mps']}"
    text = terminal.wrap(f"Node {node['node']}: {facts}")
    for notice in _notices(node):
        text += terminal.styled(terminal.wrap(notice, "! "), "yellow")
    for fault in node["faults"]:
        text += terminal.styled(
            terminal.wrap(f"Not ready: {fault}. Run `sublet doctor`.", "! "), "red"
        )
    for gpu in node["gpus"]:
        text += ["", *_gpu(gpu)]
    if waiting := node.get("waiting"):
        text += ["", *_waiting(waiting)]
    return text


def _waiting(waiting: list[Json]) -> Iterator[str]:
    yield click.style("Waiting for room, in order:", bold=True)
    for each in waiting:
        who = f"{each['name']} (PID {each['pid']} of {terminal.user(each['user'])})"
        yield from terminal.wrap(
            f"{who}: {each['reason']}", f"{terminal.size(each['request_bytes']):>9}  "
        )


def _notices(node: Json) -> Iterator[str]:
    if node["simulated"]:
        yield "The driver is simulated: these GPUs are not real."
    if node["paused"]:
        yield "Paused: nobody is harmed, so guarantees can fail. Run `sublet resume`."
    if node["observe_only"]:
        yield "Running with --observe-only: nobody is harmed, so guarantees can fail."


def _gpu(gpu: Json) -> Iterator[str]:
    state = gpu["state"] + "".join(f" ({why})" for why in gpu["draining_for"])
    requested = (
        f"{terminal.size(gpu['guaranteed_bytes'])} of {terminal.size(gpu['capacity_bytes'])}"
    )
    title = f"GPU {gpu['index']}, {gpu['model']}: {state}, {requested} requested"
    yield from terminal.styled(terminal.wrap(title), bold=True)
    age = gpu["data_age_seconds"]
    if age is None:
        yield from terminal.styled(["! The driver gives no figures for this GPU."], "red")
    else:
        if age > FRESH_SECONDS:
            stale = f"Stale: these figures are {age:.0f} s old, and nobody is harmed on them."
            yield from terminal.styled(terminal.wrap(stale, "! "), "yellow")
        yield from _bar(gpu)
    if gpu["tenants"]:
        yield from _tenants(gpu["tenants"])
    if gpu["tenants"] and age is not None:
        yield from terminal.wrap(_next_victims(gpu["reclaim_order"]), "Next to lose memory: ")
    if any(tenant["compute_used_percent"] is not None for tenant in gpu["tenants"]):
        yield from _time(gpu["tenants"])


def _bar(gpu: Json) -> Iterator[str]:
    free, borrowed, other = gpu["free_bytes"], gpu["borrowed_bytes"], gpu["unattributed_bytes"]
    parts = [
        ("#", "green", "guaranteed", max(0, gpu["capacity_bytes"] - free - borrowed - other)),
        ("+", "yellow", "borrowed", borrowed),
        ("x", "red", "unattributed", other),
        (".", None, "free", free),
    ]
    cells, sums = terminal.width() - 2, list(accumulate((part[3] for part in parts), initial=0))
    edges = [round(cells * total / sums[-1]) for total in sums]
    bar, legend = "", []
    for (mark, colour, name, size), (left, right) in zip(parts, pairwise(edges), strict=True):
        bar += click.style(mark * (right - left), fg=colour)
        if size or name != "unattributed":
            legend.append(f"{click.style(mark, fg=colour)} {name} {terminal.size(size)}")
    yield f"[{bar}]"
    yield " " + "   ".join(legend)


def _tenants(tenants: list[Json]) -> Iterator[str]:
    """The name comes last, where it can be of any length."""
    yield "".join(f"{column.upper():>9}" for column in _COLUMNS) + "  PRIORITY  TENANT"
    for tenant in tenants:
        sizes = "".join(f"{terminal.size(tenant[f'{column}_bytes']):>9}" for column in _COLUMNS)
        priority = "?" if tenant["priority"] is None else tenant["priority"]
        whose = f" ({terminal.user(tenant['user'])})" if _is_anothers(tenant) else ""
        yield f"{sizes}{priority:>10}  {printable(tenant['name'] + whose)}"
        if tenant["parked_bytes"]:
            how = "suspended" if tenant["suspended_pids"] else "spilled"
            yield f"{'':48}({terminal.size(tenant['parked_bytes'])} {how} to the host)"


def _is_anothers(tenant: Json) -> bool:
    return tenant.get("user") not in (None, os.geteuid())


def _time(tenants: list[Json]) -> Iterator[str]:
    yield "Percent of the GPU's time, over the last 2 s:"
    yield "  REQUEST    LIMIT     USED     HELD       MET  TENANT"
    for tenant in tenants:
        keys = ("request", "limit", "used_percent", "held_percent")
        percents = (tenant[f"compute_{key}"] for key in keys)
        cells = "".join(f"{'-' if each is None else round(each):>9}" for each in percents)
        met = {None: "-", True: "yes", False: "no"}[tenant["compute_request_met"]]
        yield f"{cells}{met:>10}  {printable(tenant['name'])}{' (urgent)' * tenant['urgent']}"


def _next_victims(order: list[str]) -> str:
    more = [f"{len(order) - NEXT_VICTIMS} more"] if len(order) > NEXT_VICTIMS else []
    return ", then ".join(order[:NEXT_VICTIMS] + more) or "nobody, as nothing is borrowed"
