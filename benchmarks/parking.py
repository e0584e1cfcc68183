"""Taking 8 GiB back from a tenant that holds 32 GiB on a real GPU: by spill, and by checkpoint."""

import time
from typing import Any

import click
from harness import GIB, KERNELS, running_daemon


def take_back(node: Any, action: str, notice: float) -> str:
    """`notice` is how long the owner's request has been at risk when it allocates."""
    borrower = node.tenant("borrower", GIB, 40 * GIB, f"--on-reclaim={action}").holding(0)
    borrower.load(KERNELS)
    borrower.keep_ticking()
    owner = node.tenant("owner", node.part(1) - 24 * GIB).holding(0)
    size = node.gpu()["free_bytes"] - 24 * GIB
    assert borrower.plain(32 * GIB) == 0
    time.sleep(notice)
    borrower.evaluate("gaps.clear()")
    began = time.monotonic()
    assert owner.plain(size) == 0
    report = f"{time.monotonic() - began:.2f} s"
    if action == "spill":
        time.sleep(0.1)
        gaps, parked = borrower.evaluate("gaps"), node.tenants()["borrower"]["parked_bytes"]
        report += f" for {parked / GIB:.2f} GiB; the borrower's longest pause {max(gaps):.2f} s"
        report += f", and {sum(gaps):.2f} s in all"
    assert not node.notices("FellBack")
    node.end_tenants()
    return report


@click.command(help=__doc__)
@click.option("--rounds", default=3)
def main(rounds: int) -> None:
    with running_daemon() as node:
        for _ in range(rounds):
            print("spill, with no notice:", take_back(node, "spill", 0), flush=True)
            print("spill, with 3 s of notice:", take_back(node, "spill", 3), flush=True)
        print("checkpoint:", take_back(node, "suspend", 0))


if __name__ == "__main__":
    main()
