"""`sublet run`, and `sublet withdraw`, which speaks for a daemon that no longer can."""

import os
import socket
from pathlib import Path
from typing import Any

import click

from sublet.cli.check import contract_options
from sublet.cli.options import option, state_option, to_size
from sublet.settings import Engine, Placement, Settings
from sublet.system.errors import StartError

NRI_SOCKET = Path("/var/run/nri/nri.sock")
_FOLDER = click.Path(file_okay=False, path_type=Path, readable=False)
_SECONDS = click.FloatRange(0.1, 3600)

node_name_option = option(
    "--node-name",
    default=lambda: socket.gethostname().lower(),
    show_default="the host's name",
    help="This node's name in Kubernetes.",
)
kubeconfig_option = option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    show_default="the Pod's service account",
    help="Credentials for the API server.",
)


def _to_address(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as '127.0.0.1:2112'")
    return host.strip("[]") or "127.0.0.1", int(port)


def _to_absolute(_context: click.Context, _option: click.Parameter, path: Path) -> Path:
    return path.absolute()


@click.command()
@option(
    "--listen",
    default="127.0.0.1:2112",
    callback=_to_address,
    metavar="HOST:PORT",
    help="Where the page, /healthz, /readyz and /metrics are served.",
)
@node_name_option
@kubeconfig_option
@option(
    "--nri-socket",
    type=click.Path(path_type=Path),
    show_default=f"{NRI_SOCKET}, or none if standalone",
    help="The container runtime's NRI socket.",
)
@option(
    "--nri-plugin-dir",
    type=_FOLDER,
    default="/opt/nri/plugins",
    callback=_to_absolute,
    help="Where on the host the runtime looks for NRI plugins to start.",
)
@option(
    "--placement",
    type=click.Choice([placement.value for placement in Placement]),
    default=Placement.ANNOTATIONS.value,
    callback=lambda _context, _option, name: Placement(name),
    help="Who assigns GPUs: a scheduler that writes annotations, or the stock one through DRA.",
)
@option(
    "--kubelet-dir",
    type=_FOLDER,
    default="/var/lib/kubelet",
    callback=_to_absolute,
    help="The kubelet's --root-dir, for DRA.",
)
@option(
    "--cdi-dir",
    type=_FOLDER,
    default="/var/run/cdi",
    callback=_to_absolute,
    help="Where the runtime reads CDI specifications, for DRA.",
)
@option("--standalone", is_flag=True, help="Run without Kubernetes.")
@option("--simulate", metavar="2x16Gi", help="Use the simulated driver, for tenants too.")
@option(
    "--engine",
    type=click.Choice([engine.value for engine in Engine]),
    default=Engine.GUARD.value,
    callback=lambda _context, _option, name: Engine(name),
    help="native injects no library, and needs driver r615.",
)
@option("--inject-cdi-device", is_flag=True, help="Add each assigned GPU as a CDI device.")
@option(
    "--required-plugin",
    is_flag=True,
    help="Validate creations, so that the runtime's required-plugin check has no gap.",
)
@option("--claim-timeout", type=_SECONDS, default=60, help="Seconds that a claim may wait.")
@option(
    "--host-budget",
    callback=to_size,
    metavar="SIZE",
    show_default="half of the node's memory",
    help="Host memory for all that is suspended or spilled.",
)
@option(
    "--return-delay",
    type=_SECONDS,
    default=5,
    help="Seconds without a claim before parked memory goes back to its GPU.",
)
@option(
    "--suspend-timeout",
    type=click.FloatRange(0.1),
    show_default="never",
    help="Seconds after which a process that is still suspended is ended.",
)
@option(
    "--mps-timeout",
    type=_SECONDS,
    default=30,
    help="Seconds between health checks of MPS, and for each to answer.",
)
@option("--detach-mps", is_flag=True, help="Move MPS to PID 1's cgroups, to outlive a container.")
@option("--observe-only", is_flag=True, help="Report decisions, and end no process.")
@option(
    "--user-request",
    callback=to_size,
    metavar="SIZE",
    show_default="no bound",
    help="The most memory that one user's tenants may be guaranteed in all. Root has no bound.",
)
@option(
    "--user-compute-request",
    type=click.IntRange(0),
    default=100,
    help="The same for compute requests, in percent of one GPU.",
)
@option("--log-level", type=click.Choice(["debug", "info", "warning"]), default="info")
@state_option
@contract_options
def run(log_level: str, nri_socket: Path | None, **options: Any) -> None:
    """Run the daemon."""
    import asyncio
    import logging

    from sublet.app.daemon import Daemon
    from sublet.reporting import logs

    standalone = options["standalone"]
    if not (standalone or options["kubeconfig"] or "KUBERNETES_SERVICE_HOST" in os.environ):
        raise click.UsageError("outside of a Pod, give --kubeconfig or --standalone")
    if standalone and options["placement"] is Placement.DRA:
        raise click.UsageError("--placement dra needs Kubernetes, so not --standalone")
    settings = Settings(nri_socket=nri_socket or (None if standalone else NRI_SOCKET), **options)
    log = logs.configure(log_level, bool(settings.simulate))

    async def serve() -> None:
        status = 1
        try:
            await Daemon(settings).run()
            status = 0
        except StartError as error:
            log.flush()
            click.echo(f"Error: {error}", err=True)
        except Exception:
            logging.getLogger("sublet").exception("the daemon failed")
        log.flush()
        os._exit(status)  # an orderly exit would wait for a thread that hangs in the driver

    asyncio.run(serve())


@click.command()
@node_name_option
@kubeconfig_option
@option("--remove", is_flag=True, help="Delete the condition, as the last step of uninstalling.")
def withdraw(node_name: str, kubeconfig: Path | None, remove: bool) -> None:
    """Set the Node condition to False, as after a crash."""
    import asyncio

    from sublet.kube.api import Api, ApiError
    from sublet.kube.condition import STOPPED, NodeCondition

    async def write() -> None:
        api = Api(kubeconfig)
        condition = NodeCondition(api, node_name)
        try:
            await (condition.remove() if remove else condition.write(STOPPED))
        except ApiError as error:
            raise click.ClickException(f"the condition of {node_name} stands: {error}") from None
        finally:
            await api.close()

    asyncio.run(write())
