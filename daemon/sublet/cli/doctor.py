"""`sublet doctor`."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

import click

from sublet.cli import terminal
from sublet.cli.options import json_option, option, state_option
from sublet.cli.run import NRI_SOCKET, kubeconfig_option, node_name_option
from sublet.settings import Engine, StateDir


@click.command()
@node_name_option
@kubeconfig_option
@option("--nri-socket", type=click.Path(path_type=Path), help="The runtime's NRI socket.")
@option("--simulate", metavar="2x16Gi", help="Use the simulated driver.")
@option("--engine", type=click.Choice([each.value for each in Engine]), default=Engine.GUARD.value)
@json_option
@state_option
def doctor(
    state: StateDir,
    node_name: str,
    kubeconfig: Path | None,
    nri_socket: Path | None,
    simulate: str | None,
    engine: str,
    as_json: bool,
) -> None:
    """Check this node, and give the fix for each failure.

    A running daemon is checked as it is set up. If there is none, the options say how one would be.
    """
    from sublet.cli import diagnosis
    from sublet.cli.diagnosis import Finding, Result
    from sublet.cli.temporary_daemon import temporary_daemon

    if diagnosis.is_listening(state):
        findings = [Finding("daemon", Result.OK, f"running with {state.root}")]
        findings += diagnosis.examine(state)
    else:
        text = f"none is running with {state.root}, so a temporary one was used"
        findings = [Finding("daemon", Result.WARN, text, "Start one with `sublet run`.")]
        in_cluster = bool(kubeconfig) or "KUBERNETES_SERVICE_HOST" in os.environ
        with temporary_daemon(simulate, f"--node-name={node_name}") as temporary:
            nri_socket = nri_socket or (NRI_SOCKET if in_cluster else None)
            plan = diagnosis.Plan(engine, in_cluster, kubeconfig, nri_socket)
            findings += diagnosis.examine(temporary, plan)
    if as_json:
        click.echo(json.dumps([asdict(finding) for finding in findings], indent=2))
    else:
        terminal.show([line for finding in findings for line in finding.lines()])
    sys.exit(any(finding.result is Result.FAIL for finding in findings))
