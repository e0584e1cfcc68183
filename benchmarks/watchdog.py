"""How long a process lives after it has got past the guard and over its limit."""

import random
import time

import click
from harness import GIB, running_daemon, spread


@click.command(help=__doc__)
@click.option("--rounds", default=15)
@click.option("--simulate", metavar="1x16Gi")
def main(rounds: int, simulate: str | None) -> None:
    lived = []
    with running_daemon(simulate) as node:
        for round in range(rounds):
            cheat = node.tenant(f"cheat-{round}", 2 * GIB).holding(0)
            time.sleep(random.uniform(0.05, 0.15))  # any phase of the daemon's loop
            began = time.monotonic()  # before the allocation, so the figure errs on the long side
            cheat.send(f"past_the_guard({4 * GIB})")
            assert cheat.exits()
            lived.append((time.monotonic() - began) * 1000)
    print(f"from the allocation until the process is gone, ms: {spread(lived)}")


if __name__ == "__main__":
    main()
