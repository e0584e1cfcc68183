"""Shows that each variant enforces its cap, since one that does nothing would win every timing."""

from pathlib import Path
from typing import Any

import click
from harness import GIB, peer_variables

from support import OK, OUT_OF_MEMORY

LIMIT = 2 * GIB


def prove(node: Any, peer: Path | None) -> None:
    """Bare is tried too, to show that the GPU had room for what the others refuse."""
    variants = {
        "bare": node.outsider(),
        "sublet": node.tenant("capped", LIMIT),
        "sublet, for a borrower,": node.tenant("borrower", GIB, LIMIT),
    }
    if peer:
        variants[str(peer)] = node.outsider(**peer_variables(peer, LIMIT, node.folder))
    for name, worker in variants.items():
        results = [worker.open_context(), worker.plain(GIB // 2), worker.plain(LIMIT)]
        if results != [OK, OK, OK if name == "bare" else OUT_OF_MEMORY]:
            raise click.ClickException(
                f"{name} does not behave as it should with a cap of 2Gi: a context, 512Mi and "
                f"2Gi more gave the results {results}"
            )
    node.end_tenants()
