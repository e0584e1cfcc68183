"""For borrowers.py: many reclaims among borrowers that allocate, free and capture graphs."""

import random
import subprocess
import sys
import time
from typing import Any

from harness import GIB, MIB, TESTS, spread
from survival import PIPES, allocator

from support import eventually

PROGRAMS = TESTS / "gpu/programs"
REQUEST = GIB


def run(node: Any, rounds: int, seed: int) -> bool:
    stress, chance = node.folder / "stress", random.Random(seed)
    compiler = ["nvcc", "-O2", "-std=c++20", "-arch=native", "-o", stress, PROGRAMS / "stress.cu"]
    train = [sys.executable, PROGRAMS / "train.py"]
    commands = {
        "expandable": (train, allocator("expandable_segments:True")),
        "async": (train, allocator("backend:cudaMallocAsync")),
        "stress": ([stress], {}),
    }
    tenants, references = {}, {}
    for name, (command, variables) in commands.items():
        if name == "stress":
            subprocess.run(compiler, check=True)
        environment = node.environment | variables
        tenants[name] = node.execute(name, REQUEST, 16 * GIB, [], command, env=environment, **PIPES)
        references[name] = subprocess.Popen(command, env=environment, **PIPES)
    node.commands += references.values()
    for process in (*tenants.values(), *references.values()):
        assert process.stdout.readline() == "ready\n", [node.stderr_of(name) for name in tenants]
    owner = node.tenant("owner", node.part(1) - len(tenants) * REQUEST).holding(0)
    for process in tenants.values():
        print("go", file=process.stdin, flush=True)
    time.sleep(1)
    assert owner.plain(node.gpu()["free_bytes"] - GIB) == 0

    waits = []
    while len(node.notices("ClaimServed")) < rounds:
        assert all(each.poll() is None for each in tenants.values()), "a borrower has ended"
        eventually(lambda: node.gpu()["borrowed_bytes"] > GIB // 2)
        time.sleep(chance.uniform(0, 0.1))
        gpu, began = node.gpu(), time.monotonic()
        size = gpu["free_bytes"] + round(chance.uniform(0, 0.8) * gpu["borrowed_bytes"]) - 256 * MIB
        assert owner.plain(max(size, 2 * MIB)) == 0, node.stderr_of("owner")
        waits.append((time.monotonic() - began) * 1000)
        time.sleep(chance.uniform(0, 0.1))
        owner.free_latest()
    owner.free_all()

    results = {name: process.communicate("stop\n")[0] for name, process in tenants.items()}
    for name, result in results.items():
        assert result, node.stderr_of(name)[-1500:]
        print(result.split()[0], file=references[name].stdin, flush=True)
    equal = {name: each.stdout.readline() == results[name] for name, each in references.items()}
    harms = {why: len(node.notices(why)) for why in ("Spilled", "Suspended", "Reclaimed")}
    print(f"{rounds} reclaims, {harms}; the owner waited {spread(waits)} ms")
    print("steps:", {name: result.split()[0] for name, result in results.items()})
    print("equal to an undisturbed run, bit for bit:", equal, flush=True)
    return all(equal.values()) and not harms["Reclaimed"]
