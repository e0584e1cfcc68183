"""From creating a Pod to its running, under the stock scheduler. Run it inside the test cluster."""

import io
import json
import math
import statistics
import time
from contextlib import closing, redirect_stdout
from pathlib import Path

import click
import harness

from sublet.services.mps_minder import daemon_pid
from sublet.settings import StateDir
from support import eventually
from support.chart import NAMESPACE, Release, condition_becomes
from support.cluster import Pods, api, kubectl, new_namespace

KINDS = {"no fraction": {}, "fraction": {"nvidia.com/container.main.gpu-memory.request": "256Mi"}}


def seconds_to_run(release: Release, namespace: str, kind: str, count: int) -> list[float]:
    """Each container notes the time itself, as a Pod's status has only whole seconds."""
    with closing(Pods(release, namespace, node=None)) as pods:
        folder = release.folder / pods.name("started")
        folder.mkdir()
        spec = {
            "volumes": [{"name": "notes", "hostPath": {"path": str(folder)}}],
            "container": {"volumeMounts": [{"name": "notes", "mountPath": "/notes"}]},
        }
        created = {}
        for name in (f"pod-{number}" for number in range(count)):
            created[name] = time.time()
            script = f"touch /notes/{name}; trap exit TERM; sleep 3600 & wait"
            pods.create(name, KINDS[kind], ["sh", "-c", script], **spec)
        eventually(lambda: len(list(folder.iterdir())) == count, 600)
        seconds = [(folder / name).stat().st_mtime - at for name, at in created.items()]
        api("DELETE", pods.path)
        eventually(lambda: not api("GET", pods.path)["items"], 600)
    return seconds


def preparations() -> list[float]:
    """In milliseconds, from the kubelet's call to the answer, as the daemon logs it."""
    lines = kubectl("logs", f"-n{NAMESPACE}", "daemonset/sublet").splitlines()
    return [each["ms"] for each in map(json.loads, lines) if each["message"] == "prepared"]


def peak_mebibytes(release: Release) -> float:
    pid = daemon_pid(StateDir(release.state))
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / harness.MIB


def describe(values: list[float], unit: str) -> str:
    ninetieth = sorted(values)[math.ceil(0.9 * len(values)) - 1]
    figures = {"median": statistics.median(values), "p90": ninetieth, "max": max(values)}
    return ", ".join(f"{name} {value:.2f} {unit}" for name, value in figures.items())


@click.command()
@click.option("--rounds", default=10, help="How often one Pod is started by itself.")
@click.option("--crowd", default=50, help="How many are started at once.")
def main(rounds: int, crowd: int) -> None:
    release = Release()
    try:
        release.install("--set=placement=dra")
        kubectl("rollout", "status", f"-n{NAMESPACE}", "daemonset/sublet")
        condition_becomes("True", "AllDaemonsReady")
        namespace = new_namespace("benchmark")
        [first] = seconds_to_run(release, namespace, "fraction", 1)
        click.echo(f"a namespace's first Pod with a fraction: {first:.2f} s")
        for count, times in ((1, rounds), (crowd, 1)):
            earlier = len(preparations())
            for kind in KINDS:
                runs = (seconds_to_run(release, namespace, kind, count) for _ in range(times))
                seconds = [each for run in runs for each in run]
                click.echo(f"{count} at once, {kind}: {describe(seconds, 's')}")
            click.echo(f"{count} at once, preparing: {describe(preparations()[earlier:], 'ms')}")
        click.echo(f"the daemon's peak resident memory: {peak_mebibytes(release):.1f} MiB")
    finally:
        with redirect_stdout(io.StringIO()):
            release.close()


if __name__ == "__main__":
    main()
