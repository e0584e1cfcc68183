"""Whether ordinary borrowers live through reclaims on a real GPU, and what that costs. Needs root,
nvcc, PyTorch, JAX and CuPy. It exits 1 if a borrower is lost or a result differs."""

from pathlib import Path

import calls
import churn
import click
import pytorch
import survival
from harness import peer_option, running_daemon

PARTS = ["survival", "overhead", "churn"]


@click.command(help=__doc__)
@peer_option
@click.option("--case", "cases", multiple=True, type=click.Choice(list(survival.CASES)))
@click.option("--reclaims", default=200)
@click.option("--seed", default=1)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(
    peer: Path | None, cases: tuple[str, ...], reclaims: int, seed: int, parts: tuple[str, ...]
) -> None:
    verdicts = []
    for part in parts or PARTS:
        # With the default, nothing would return between one reclaim and the next.
        with running_daemon(None, *["--return-delay=0.1"] * (part == "churn")) as node:
            if part == "survival":
                verdicts.append(survival.run(node, list(cases or survival.CASES)))
            elif part == "churn":
                verdicts.append(churn.run(node, reclaims, seed))
            else:
                for kind in pytorch.ROUNDS:
                    pytorch.measure(node, kind, None, batches=1)
                calls.measure(node, peer, live=10, count=3, rounds=20)
    raise SystemExit(not all(verdicts))


if __name__ == "__main__":
    main()
