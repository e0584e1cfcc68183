"""Random rounds in which owners ask for their requests on a GPU that borrowers have filled."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import Any

import click
from harness import GIB, MIB, running_daemon

BORROWERS = 5
MARGIN = 64 * MIB


@dataclass
class Borrower:
    name: str
    worker: Any
    priority: int


def refill(node: Any, borrowers: list[Borrower], rng: random.Random, round: int) -> None:
    newcomers = {
        f"borrower-{round}-{i}": rng.randrange(3) for i in range(BORROWERS - len(borrowers))
    }
    for name, priority in newcomers.items():
        worker = node.tenant(name, node.part(0.04), node.part(1), f"--priority={priority}")
        borrowers.append(Borrower(name, worker, priority))
    # Some stay within their requests, and the others share what is left.
    weights = [rng.choice([0, rng.random(), rng.random()]) for _ in borrowers[1:]] + [1]
    rng.shuffle(weights)
    for borrower in borrowers:
        borrower.worker.send("free_all() if context else open_context()")
    assert not any(borrower.worker.receive() for borrower in borrowers)
    room = node.gpu()["free_bytes"] * rng.uniform(0.75, 0.9)
    for borrower, weight in zip(borrowers, weights, strict=True):
        assert borrower.worker.plain(int(room * weight / sum(weights)) or GIB // 2) == 0


def wrong_victims(gpu: Any, victims: list[Borrower], asked: int, alone: bool) -> int:
    """Judged from the figures before the claim, without the product's own rules."""
    tenants, shortfall = {each["name"]: each for each in gpu["tenants"]}, asked - gpu["free_bytes"]
    freed, wrong = sum(tenants[victim.name]["used_bytes"] for victim in victims), 0
    for victim in victims:
        own = tenants[victim.name]
        lower = [t for t in tenants.values() if t["priority"] < victim.priority]
        by_lower = sum(t["used_bytes"] for t in lower if t["used_bytes"] > t["request_bytes"])
        needless = alone and freed - own["used_bytes"] > shortfall + MARGIN
        wrong += (
            own["used_bytes"] <= own["request_bytes"] or needless or by_lower > shortfall + MARGIN
        )
    return wrong


@click.command(help=__doc__)
@click.option("--rounds", default=200)
@click.option("--seed", default=1)
@click.option("--simulate", metavar="1x80Gi")
def main(rounds: int, seed: int, simulate: str | None) -> None:
    rng, counts, borrowers = random.Random(seed), Counter[str](), list[Borrower]()
    with running_daemon(simulate, on_reclaim="terminate") as node:
        owners = [node.tenant(f"owner-{i}", node.part(0.38)).holding(0) for i in range(2)]
        for round in range(rounds):
            refill(node, borrowers, rng, round)
            asking = {
                o: node.part(rng.uniform(0.26, 0.36))
                for o in rng.sample(owners, rng.choice([1, 2]))
            }
            gpu = node.gpu()
            for owner, size in asking.items():
                owner.send(f"plain({size})")
            counts["served"] += sum(owner.receive() == 0 for owner in asking)
            counts["allocations"] += len(asking)
            victims = [borrower for borrower in borrowers if not borrower.worker.is_alive()]
            counts["victims"] += len(victims)
            counts["rounds with several victims"] += len(victims) > 1
            counts["wrong victims"] += wrong_victims(
                gpu, victims, sum(asking.values()), len(asking) == 1
            )
            borrowers = [borrower for borrower in borrowers if borrower not in victims]
            assert all(victim.worker.exits() for victim in victims)
            for owner in asking:
                owner.free_all()
    print(f"{rounds} rounds:", ", ".join(f"{name} {count}" for name, count in counts.items()))


if __name__ == "__main__":
    main()
