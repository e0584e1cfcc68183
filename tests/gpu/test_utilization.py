"""Tenants of one GPU show their own utilisation, and their memory adds up to the card's."""

import subprocess
import sys
import time
from importlib.util import find_spec

import pytest

from sublet.telemetry.utilization import POLL_SECONDS, WINDOW_POLLS
from support import GIB, MIB, eventually
from support.scraping import Scrape

BUSY = "sublet_tenant_sm_utilization_percent"
DUTIES = {"idle": 0, "light": 0.2, "heavy": 0.7}

# Each works for its part of every 0.1 s, which is shorter than the driver's sampling period.
PYTORCH = """
import sys, time, torch
duty = float(sys.argv[1])
matrix = torch.ones(4096, 4096, device="cuda")
product = matrix @ matrix
torch.cuda.synchronize()
print("ready", flush=True)
while True:
    began = time.monotonic()
    while time.monotonic() - began < duty * 0.1:
        torch.matmul(matrix, matrix, out=product)
        torch.cuda.synchronize()
    time.sleep((1 - duty) * 0.1)
"""
SIMULATED = """
import ctypes, sys, time
duty, cuda, context = float(sys.argv[1]), ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
assert not cuda.cuCtxSetCurrent(context)
print("ready", flush=True)
while True:
    if time.monotonic() / 0.5 % 1 < duty:
        cuda.cuLaunchKernel(ctypes.c_void_p(1), 1, 1, 1, 1, 1, 1, 0, None, None, None)
    time.sleep(0.01)
"""


def start_tenants(daemon, program):
    processes = [
        daemon.execute(
            name,
            3 * GIB,
            None,
            ["--gpu=0"],
            [sys.executable, "-c", program, str(duty)],
            stdout=subprocess.PIPE,
        )
        for name, duty in DUTIES.items()
    ]
    for name, process in zip(DUTIES, processes, strict=True):
        with process.stdout:
            assert process.stdout.readline() == b"ready\n", daemon.stderr_of(name)


def check_memory_adds_up(daemon):
    card_used = daemon.outsider().holding(256 * MIB).nvml_memory_info()[1]["used"]
    daemon.status()  # takes a fresh look
    scrape = Scrape(daemon)
    used = scrape.by_tenant("sublet_tenant_used_bytes")
    unattributed = scrape.value("sublet_gpu_unattributed_bytes", gpu="0")
    print("MiB used:", {name: size / MIB for name, size in used.items()})
    print("MiB unattributed:", unattributed / MIB, "and by NVML, in all:", card_used / MIB)
    assert used.keys() == DUTIES.keys() and all(used.values())
    assert unattributed > 256 * MIB
    assert sum(used.values()) + unattributed == pytest.approx(card_used, abs=2 * MIB)


def is_ordered(busy):
    print("percent busy:", busy)
    return len(busy) == 3 and busy["idle"] < 3 < busy["light"] < busy["heavy"] - 10


@pytest.mark.gpu
@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_pytorch_tenants_show_their_own_utilization_and_memory(real):
    start_tenants(real, PYTORCH)
    for _ in range(WINDOW_POLLS):
        time.sleep(POLL_SECONDS)
        ordered = is_ordered(Scrape(real).by_tenant(BUSY))
    check_memory_adds_up(real)
    assert ordered


def test_simulated_tenants_show_their_own_utilization_and_memory(simulated):
    start_tenants(simulated, SIMULATED)
    eventually(lambda: time.sleep(0.2) or is_ordered(Scrape(simulated).by_tenant(BUSY)))
    check_memory_adds_up(simulated)
