"""How long a blocked allocation takes, beside the floor: killing the same victims by hand."""

import statistics
from typing import Any

import click
from harness import GIB, running_daemon, spread

# Both run in the owner's own process, so the same clock times them.
TIMERS = """
import time

def through_sublet(size, pids):
    began = time.monotonic()
    check(plain(size))
    return (time.monotonic() - began) * 1000

def by_hand(size, pids):
    began = time.monotonic()
    assert plain(size) != 0
    for pid in pids:
        os.kill(pid, 9)
    # Retrying blindly would slow the driver down, and flatter sublet.
    while memory_info()["free"] < size or plain(size) != 0:
        time.sleep(0.0005)
    return (time.monotonic() - began) * 1000
"""


def one_round(node: Any, owner: Any, how: str, count: int) -> float:
    for i in range(count):
        node.execute(f"victim-{i}", GIB // 4, node.part(1), ["--gpu=0"], node.switchboard.command)
    victims = [node.switchboard.accept() for _ in range(count)]
    each = node.part(0.6 / count)
    for victim in victims:
        victim.send(f"open_context() or plain({each})")
    assert not any(victim.receive() for victim in victims)
    gpu = node.gpu()
    size = gpu["free_bytes"] + gpu["borrowed_bytes"] - each // 2  # it takes every one of them
    milliseconds = getattr(owner, how)(size, [victim.pid for victim in victims])
    assert all(victim.exits() for victim in victims)
    owner.free_all()
    return float(milliseconds)


def percentile_99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[98]


@click.command(help=__doc__)
@click.option("--rounds", default=30, help="With one victim; with more there are fewer.")
@click.option("--simulate", metavar="1x80Gi")
def main(rounds: int, simulate: str | None) -> None:
    with running_daemon(simulate) as node:
        tenant = node.tenant("owner", node.part(1) - 2 * GIB)
        owners = {"through_sublet": tenant, "by_hand": node.outsider()}
        for owner in owners.values():
            owner.holding(0).evaluate(f"exec({TIMERS!r}, globals())")
        for count, share in {1: 1, 2: 2 / 3, 8: 1 / 3}.items():
            times: dict[str, list[float]] = {how: [] for how in owners}
            for _ in range(round(rounds * share)):
                for how, owner in owners.items():
                    times[how].append(one_round(node, owner, how, count))
            ours, floor = times.values()
            print(f"{count} victims, {len(ours)} rounds, in ms")
            print(f"  sublet {spread(ours)}, floor {spread(floor)}")
            over_median = statistics.median(ours) - statistics.median(floor)
            over_tail = percentile_99(ours) - percentile_99(floor)
            print(f"  over the floor: p50 {over_median:+.0f}, p99 {over_tail:+.0f}", flush=True)


if __name__ == "__main__":
    main()
