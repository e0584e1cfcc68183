"""A borrower that is spilled or suspended ends bit-identical to one that was left alone."""

import importlib.util
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import GIB, MIB, OK, eventually
from support.daemon import Daemon

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).with_name("programs")
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    if not shutil.which("nvcc") or not importlib.util.find_spec("torch"):
        pytest.skip("needs nvcc and PyTorch")
    stress = tmp_path_factory.mktemp("stress") / "stress"
    compiler = ["nvcc", "-O2", "-std=c++20", "-arch=native", "-o", stress]
    subprocess.run([*compiler, PROGRAMS / "stress.cu"], check=True)
    return {"train": [sys.executable, PROGRAMS / "train.py"], "stress": [stress]}


@pytest.fixture
def node():
    daemon = Daemon("--standalone", "--return-delay=0.1")
    yield daemon.start()
    daemon.close()


def say(process, line):
    print(line, file=process.stdin, flush=True)


@pytest.mark.parametrize(("action", "rounds"), [("spill", 20), ("suspend", 5)])
def test_training_and_stress_end_bit_identical(node, commands, action, rounds):
    options = [f"--on-reclaim={action}"]
    tenants = {n: node.execute(n, GIB, 16 * GIB, options, c, **PIPES) for n, c in commands.items()}
    references = {name: subprocess.Popen(command, **PIPES) for name, command in commands.items()}
    node.commands += references.values()
    for process in [*tenants.values(), *references.values()]:
        assert process.stdout.readline() == "ready\n", [node.stderr_of(name) for name in tenants]
    owner = node.tenant("owner", node.part(1) - 2 * GIB).holding(0)
    for process in tenants.values():
        say(process, "go")
    time.sleep(0.5)
    assert owner.plain(node.gpu()["free_bytes"] - GIB) == OK

    def parked():
        return [
            tenant["parked_bytes"] for name, tenant in node.tenants().items() if name in tenants
        ]

    for _ in range(rounds):
        gpu = node.gpu()
        taken = "used_bytes" if action == "suspend" else "borrowed_bytes"  # so that both must give
        wanted = sum(tenant[taken] for tenant in gpu["tenants"] if tenant["name"] in tenants)
        assert owner.plain(gpu["free_bytes"] + wanted - 256 * MIB) == OK
        eventually(lambda: all(parked()), 10)
        time.sleep(0.15)  # they work on host memory, or not at all
        owner.free_latest()
        eventually(lambda: not any(parked()) and len(node.gpu()["reclaim_order"]) == 2, 20)
        time.sleep(0.25 if action == "suspend" else 0.05)
        assert not node.notices("FellBack")
    owner.free_all()

    results = {name: process.communicate("stop\n")[0] for name, process in tenants.items()}
    print("steps and digests:", results)
    for name, result in results.items():
        assert int(result.split()[0]) > 5 * rounds, node.stderr_of(name)
        say(references[name], result.split()[0])
    assert {name: each.stdout.readline() for name, each in references.items()} == results
    assert node.await_notices({"spill": "Spilled", "suspend": "Suspended"}[action], 2 * rounds)


def test_memory_that_can_move_looks_like_one_allocation(node):
    worker = node.tenant("a", GIB, 8 * GIB, "--on-reclaim=spill").holding(2 * GIB)
    inside = f"c_uint64(latest.value + {GIB})"
    ask = f"cuda.cuMemGetAddressRange_v2(byref(a := c_uint64()), byref(n := c_size_t()), {inside})"
    assert worker.evaluate(f"{ask}, a.value == latest.value, n.value") == [OK, True, 2 * GIB]
