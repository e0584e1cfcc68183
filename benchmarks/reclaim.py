"""How long a blocked allocation takes, beside the floor: killing the same victims by hand."""

import random
import signal
import statistics
import time
from typing import Any

import click
from harness import GIB, difference, running_daemon, spread

# Both run in the owner's own process, so the same clock times them.
TIMERS = """
import time

def through_sublet(size, pids):
    began = time.monotonic()
    check(plain(size))
    return began, time.monotonic()

def by_hand(size, pids):
    began = time.monotonic()
    assert plain(size) != 0
    for pid in pids:
        os.kill(pid, 9)
    # Retrying blindly would slow the driver down, and flatter sublet.
    while memory_info()["free"] < size or plain(size) != 0:
        time.sleep(0.0005)
    return began, time.monotonic()
"""


def one_round(node: Any, owner: Any, how: str, count: int) -> tuple[float, float]:
    """The milliseconds in all, and those after the last victim had exited."""
    for i in range(count):
        node.execute(f"victim-{i}", GIB // 4, node.part(1), ["--gpu=0"], node.switchboard.command)
    victims = [node.switchboard.accept() for _ in range(count)]
    each = node.part(0.6 / count)
    for victim in victims:
        victim.send(f"open_context() or plain({each})")
    assert not any(victim.receive() for victim in victims)
    gpu = node.gpu()
    size = gpu["free_bytes"] + gpu["borrowed_bytes"] - each // 2  # it takes every one of them
    if how == "by_hand":  # or the daemon's looks would slow the floor down
        node.process.send_signal(signal.SIGSTOP)
    owner.send(f"{how}({size}, {[victim.pid for victim in victims]})")
    assert all(victim.exits() for victim in victims)
    exited, (began, ended) = time.monotonic(), owner.receive()
    node.process.send_signal(signal.SIGCONT)
    owner.free_all()
    node.status()  # waits until the victims are released
    return (ended - began) * 1000, (ended - exited) * 1000


def percentile_99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[98]


def compare(node: Any, owners: dict[str, Any], count: int, rounds: int) -> None:
    times: dict[str, list[tuple[float, float]]] = {how: [] for how in owners}
    for _ in range(rounds):
        for how in random.sample(list(owners), len(owners)):
            times[how].append(one_round(node, owners[how], how, count))
    print(f"{count} victims, {rounds} rounds, in ms")
    for part, title in enumerate(("in all", "after the last exit")):
        ours, floor = ([each[part] for each in times[how]] for how in owners)
        over = difference([a - b for a, b in zip(ours, floor, strict=True)], "+.1f")
        tail = percentile_99(ours) - percentile_99(floor)
        print(f"  {title}: sublet {spread(ours)}, floor {spread(floor)}")
        print(f"    over the floor: p50 {over}, p99 {tail:+.0f}", flush=True)


@click.command(help=__doc__)
@click.option("--rounds", default=40)
@click.option("--victims", multiple=True, default=(1, 2, 8))
@click.option("--simulate", metavar="1x80Gi")
def main(rounds: int, victims: tuple[int, ...], simulate: str | None) -> None:
    with running_daemon(simulate, on_reclaim="terminate") as node:
        tenant = node.tenant("owner", node.part(1) - 2 * GIB)
        owners = {"through_sublet": tenant, "by_hand": node.outsider()}
        for owner in owners.values():
            owner.holding(0).evaluate(f"exec({TIMERS!r}, globals())")
        for count in victims:
            compare(node, owners, count, rounds)


if __name__ == "__main__":
    main()
