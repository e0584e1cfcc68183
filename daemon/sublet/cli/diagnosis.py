"""What `sublet doctor` concludes from a daemon's checks and status."""

import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import click

from sublet.cli import terminal
from sublet.cli.client import ask
from sublet.settings import Engine, StateDir
from sublet.system.files import socket_address

Json = dict[str, Any]

CHECKS_SECONDS = 130  # the self-test may have to wait for one that is under way
PERMISSIONS = (
    ("list", "pods"),
    ("watch", "pods"),
    ("create", "events"),
    ("get", "nodes"),
    ("patch", "nodes/status"),
)
_FURTHER_CHECKS = {
    "handover": "nothing in the toolkit's or the runtime's settings keeps GPUs from containers",
    "doorkeeper": "the doorkeeper holds fractional containers back while the daemon is away",
    "kubelet": "registered as a DRA driver",
    "slice": "this node's GPUs are published",
}
_SHORT_NAMES = {"doorkeeper": "door"}
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Result(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"
    SKIP = "skip"


_COLOURS = {Result.OK: "green", Result.WARN: "yellow", Result.FAIL: "red", Result.SKIP: None}


@dataclass(frozen=True)
class Finding:
    name: str
    result: Result
    text: str
    fix: str | None = None

    def lines(self) -> Iterator[str]:
        lead = f"{self.result:<5} {self.name:<8} "
        first, *rest = terminal.wrap(self.text, lead)
        yield click.style(first[:5], fg=_COLOURS[self.result]) + first[5:]
        yield from rest
        if self.fix:
            yield from terminal.wrap(f"Fix: {self.fix}", " " * len(lead))


@dataclass(frozen=True)
class Plan:
    """How a daemon is set up, or would be."""

    engine: str
    in_cluster: bool
    kubeconfig: Path | None
    nri_socket: Path | None = None


def is_listening(state: StateDir) -> bool:
    """One that hangs, or will not talk to this user, counts: asking it then says so."""
    return not isinstance(
        _try_socket(state.control_socket), FileNotFoundError | ConnectionRefusedError
    )


def examine(state: StateDir, plan: Plan | None = None) -> Iterator[Finding]:
    checks = {check["name"]: check for check in ask(state, "checks", CHECKS_SECONDS)["checks"]}
    node = ask(state, "status")
    setup = node["setup"]
    kubeconfig = setup["kubeconfig"] and Path(setup["kubeconfig"])
    plan = plan or Plan(node["engine"], not setup["standalone"], kubeconfig)
    native = plan.engine == Engine.NATIVE
    yield _from_check("driver", checks["nvml"], f"{node['driver']}, GPUs: {len(node['gpus'])}")
    if native and not setup["driver_limits"]:
        fix = "Use the default engine, guard, or install a newer driver."
        yield Finding("engine", Result.FAIL, "native needs the limits of driver r615", fix)
    yield _from_check("cap", checks["self-test"], "an allocation over a limit was refused")
    yield _from_check("tenants", checks["admission"], "their files can be stored")
    if "nri" in checks:
        yield _from_check("runtime", checks["nri"], f"connected to {setup['runtime']} by NRI")
    else:
        yield _runtime(plan.nri_socket)
    yield _cgroups(setup, native)
    if "mps" in checks:
        yield _from_check("MPS", checks["mps"], node["mps"])
    else:
        yield _idle_mps(setup, native)
    yield _permissions(plan, node["node"])
    if "pods" in checks:
        yield _from_check("Pods", checks["pods"], "this node's Pods are listed")
    for name, text in _FURTHER_CHECKS.items():
        if name in checks:
            yield _from_check(_SHORT_NAMES.get(name, name), checks[name], text)
    if node["paused"] or node["observe_only"]:
        fix = "Run `sublet resume`, and run the daemon without --observe-only."
        yield Finding("reclaim", Result.WARN, "only reported, so guarantees can fail", fix)


def _try_socket(path: Path) -> OSError | None:
    try:
        with socket.socket(socket.AF_UNIX) as connection, socket_address(path) as address:
            connection.settimeout(2)
            connection.connect(address)
    except OSError as error:
        return error
    return None


def _from_check(name: str, check: Json, text: str) -> Finding:
    if check["fault"]:
        return Finding(name, Result.FAIL, check["fault"], check["fix"])
    return Finding(name, Result.OK, text)


def _runtime(nri_socket: Path | None) -> Finding:
    if not nri_socket:
        return Finding("runtime", Result.SKIP, "standalone, with no --nri-socket")
    if error := _try_socket(nri_socket):
        fix = "Turn NRI on in the container runtime, check --nri-socket, and run as root."
        return Finding("runtime", Result.FAIL, f"{nri_socket}: {error.strerror or error}", fix)
    return Finding("runtime", Result.OK, f"NRI listens at {nri_socket}")


def _cgroups(setup: Json, native: bool) -> Finding:
    if setup["cgroup_v2"]:
        return Finding("cgroups", Result.OK, "the v2 tree is visible")
    if not setup["driver_limits"]:
        return Finding("cgroups", Result.OK, "no v2 tree is visible, and only r615 would use one")
    return Finding(
        "cgroups",
        Result.FAIL if native else Result.WARN,
        "the host's v2 tree is not visible, so the driver's own limits cannot be set",
        "Boot with cgroup v2, and run the daemon in the host's PID and cgroup namespaces.",
    )


def _idle_mps(setup: Json, native: bool) -> Finding:
    if not setup["sm_sharing"]:
        return Finding("MPS", Result.SKIP, "sm-sharing is turned off")
    if setup["mps_tool"]:
        return Finding("MPS", Result.OK, "installed; it starts when it is needed")
    return Finding(
        "MPS",
        Result.FAIL if native else Result.WARN,
        "not installed; sm-sharing and the native engine need it",
        "Put nvidia-cuda-mps-control on the daemon's PATH, or run it with --no-sm-sharing.",
    )


def _permissions(plan: Plan, node_name: str) -> Finding:
    if not plan.in_cluster:
        return Finding("RBAC", Result.SKIP, "standalone, with no --kubeconfig")
    if not plan.kubeconfig and "KUBERNETES_SERVICE_HOST" not in os.environ:
        return Finding("RBAC", Result.SKIP, "run this in the daemon's Pod to check its account")
    import asyncio

    from sublet.kube.api import ApiError

    try:
        missing = asyncio.run(_missing_permissions(plan.kubeconfig, node_name))
    except ApiError as error:
        fix = "Check --kubeconfig, and that this node reaches the API server."
        return Finding("RBAC", Result.FAIL, f"the API server could not be asked: {error}", fix)
    if missing:
        fix = "Add these to the account's ClusterRole; the Helm chart's has them all."
        return Finding("RBAC", Result.FAIL, f"the account may not {', '.join(missing)}", fix)
    return Finding("RBAC", Result.OK, "the account may do all that the daemon needs")


async def _missing_permissions(kubeconfig: Path | None, node_name: str) -> list[str]:
    from sublet.kube.api import Api

    api, missing = Api(kubeconfig), []
    try:
        for verb, path in PERMISSIONS:
            resource, _, subresource = path.partition("/")
            name = node_name if resource == "nodes" else ""
            asked = {"verb": verb, "resource": resource, "subresource": subresource, "name": name}
            review = await api.request("POST", _REVIEWS, {"spec": {"resourceAttributes": asked}})
            if not review["status"]["allowed"]:
                missing.append(f"{verb} {path}")
    finally:
        await api.close()
    return missing
