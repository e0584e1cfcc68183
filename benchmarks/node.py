"""What the daemon costs on a full simulated node. Run it inside the test cluster of tests/lab.

The API server is real. The node has no kubelet: a scripted runtime runs its Pods' containers.
"""

import io
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click
from harness import GIB, MIB, milliseconds, spread

from sublet.kube.condition import REPAIR_SECONDS
from sublet.kube.watch import WATCH_SECONDS
from support.cluster import IMAGE, PODS, api, fraction
from support.daemon import Daemon
from support.runtime import Container, Runtime, unpack

GPUS, TENANTS, NODES = 8, 110, 5000
REQUEST = 512 * MIB
REST_SECONDS = 4  # spans two polls of utilization


class PodContainer(Container):
    uid = ""

    def pod_message(self) -> dict[int, Any]:
        message: dict[int, Any] = super().pod_message()
        return message | {3: self.uid or self.pod}


class Node:
    def __init__(self, name: str, daemon: Daemon, runtime: Runtime) -> None:
        self.name = name
        self.daemon = daemon
        self.runtime = runtime
        self.containers: list[PodContainer] = []

    def start(self) -> None:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.runtime.connect_node, self.containers)
            self.daemon.start()

    def grow_to(self, count: int) -> None:
        for number in range(len(self.containers), count):
            container = self._container(number)
            self._create(container)
            self._run(container)
            self.containers.append(container)

    def pass_through(self, count: int) -> None:
        """Short tenants. One in a hundred gets as far as using its GPU."""
        for number in range(count):
            container = self._container(number)
            self._create(container)
            if number % 100 == 0:
                self._run(container)
                container.kill()
            self.runtime.announce("RemoveContainer", container)
            api("DELETE", f"{PODS}/{container.pod}?gracePeriodSeconds=0")

    def _container(self, number: int) -> PodContainer:
        annotations = fraction(REQUEST, 2 * GIB, gpus=[number % GPUS])
        container = PodContainer(f"tenant-{secrets.token_hex(8)}", annotations)
        spec = {
            "nodeName": self.name,
            "containers": [{"name": "main", "image": IMAGE}],
            "tolerations": [{"operator": "Exists"}],
        }
        metadata = {"name": container.pod, "annotations": annotations}
        container.uid = api("POST", PODS, {"metadata": metadata, "spec": spec})["metadata"]["uid"]
        return container

    def _create(self, container: PodContainer) -> None:
        event = {1: container.pod_message(), 2: container.message()}
        container.adjust(unpack(b"".join(self.runtime.call("CreateContainer", event)[1])))

    def _run(self, container: PodContainer) -> None:
        self.runtime.start(self.runtime.spawn(container, self.daemon.switchboard.command))
        self.daemon.switchboard.accept().holding(64 * MIB)

    def resident_mib(self) -> float:
        pages = Path(f"/proc/{self.daemon.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE") / MIB

    def cpu_percent(self) -> float:
        clock = ~self.daemon.process.pid << 3 | 2  # as clock_getcpuclockid(3) makes it
        before = time.clock_gettime(clock)
        time.sleep(REST_SECONDS)
        return (time.clock_gettime(clock) - before) / REST_SECONDS * 100

    def scrape(self) -> None:
        assert self.daemon.get("/metrics")[0] == 200

    def command(self, *arguments: str) -> None:
        self.daemon.sublet(*arguments, check=True)

    def restart_ms(self) -> float:
        self.daemon.stop()
        return milliseconds(self.start)


def close_quietly(daemon: Daemon) -> None:
    with redirect_stdout(io.StringIO()):  # its log
        daemon.close()


@contextmanager
def running_node() -> Iterator[Node]:
    name = f"benchmark-{secrets.token_hex(4)}"
    with ExitStack() as cleanup:
        api("POST", "/api/v1/nodes", {"metadata": {"name": name}})
        cleanup.callback(api, "DELETE", f"/api/v1/nodes/{name}")
        pods = f"{PODS}?fieldSelector=spec.nodeName={name}&gracePeriodSeconds=0"
        cleanup.callback(api, "DELETE", pods)
        runtime = Runtime()
        cleanup.callback(runtime.close)
        daemon = Daemon(
            f"--node-name={name}",
            f"--kubeconfig={os.environ['KUBECONFIG']}",
            f"--nri-socket={runtime.socket}",
            f"--simulate={GPUS}x80Gi",
        )
        cleanup.callback(close_quietly, daemon)
        node = Node(name, daemon, runtime)
        node.start()
        yield node


def report(node: Node, rounds: int) -> None:
    print(f"{len(node.containers)} tenants and Pods, load {os.getloadavg()[0]:.1f}")
    time.sleep(2)
    print(f"  CPU at rest, % of a core: {spread([node.cpu_percent() for _ in range(5)], 2)}")
    works: dict[str, Callable[[], object]] = {
        "/metrics": node.scrape,
        "sublet status": lambda: node.command("status"),
        "sublet exec true": lambda: node.command("exec", "--request=1Mi", "true"),
        "Python doing nothing": lambda: subprocess.run([sys.executable, "-c", ""], check=True),
    }
    times: dict[str, list[float]] = {name: [] for name in works}
    resident = []
    for _ in range(rounds):
        for name, work in works.items():
            times[name].append(milliseconds(work))
            time.sleep(0.05)  # or the end of one would count against the next
        resident.append(node.resident_mib())
    for name, values in times.items():
        print(f"  {name}, ms: {spread(values)}")
    print(f"  resident, MiB: {spread(resident, 1)}")
    print(f"  restart until ready, ms: {spread([node.restart_ms() for _ in range(5)])}", flush=True)


def full(rounds: int) -> None:
    with running_node() as node:
        node.grow_to(TENANTS)
        report(node, rounds)


def turnover(_rounds: int) -> None:
    with running_node() as node:
        node.grow_to(TENANTS)
        for passed in range(0, 10_001, 1000):
            node.pass_through(1000 if passed else 0)
            node.scrape()
            print(f"after {passed:,} short tenants: {node.resident_mib():.1f} MiB", flush=True)


def requests(_rounds: int) -> None:
    # The watch is renewed; the Node and KAI's configuration are read, and written only if wrong.
    rate = 1 / WATCH_SECONDS + 2 / REPAIR_SECONDS
    print(f"API requests at rest, from the intervals: {rate * 3600:.0f} an hour for each node,")
    print(f"  {rate * NODES:.0f} a second and {NODES:,} open watches for {NODES:,} nodes")


PARTS = {part.__name__: part for part in (full, turnover, requests)}


@click.command(help=__doc__)
@click.option("--rounds", default=15)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(rounds: int, parts: tuple[str, ...]) -> None:
    for name in parts or PARTS:
        PARTS[name](rounds)


if __name__ == "__main__":
    main()
