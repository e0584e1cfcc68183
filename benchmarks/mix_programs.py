"""Ordinary PyTorch programs for mix.py. None knows of sublet.

Each takes its settings as JSON, and prints one line of JSON at its end, also after running out of
memory. A service and the notebook first print "ready", and read when to start and to end.
"""

import json
import random
import sys
import time

import torch
from pytorch_workloads import graphed, transformer

BURST_SECONDS = 1.5
NOTEBOOK_CYCLE_SECONDS = 15


def span():
    print("ready", flush=True)
    return map(float, input().split())


def sleep_until(moment):
    time.sleep(max(0, moment - time.monotonic()))


def seconds_of(work):
    began = time.monotonic()
    work()
    torch.cuda.synchronize()
    return time.monotonic() - began


def service(result, seed, cache, per_second, duty):
    """Latency counts from a request's arrival, so it includes waiting for earlier ones."""
    model, chance = transformer().eval(), random.Random(seed)
    kept = torch.zeros(cache, dtype=torch.uint8, device="cuda")
    batch = torch.randn(8, 256, 1024, device="cuda", dtype=torch.bfloat16)
    with torch.no_grad():
        answer = graphed(lambda: model(batch))
    latencies = result["latencies"] = []
    arrival, end = span()
    while arrival < end:
        arrival += chance.expovariate(1) * BURST_SECONDS * (1 - duty) / duty
        burst_end = min(end, arrival + BURST_SECONDS)
        while (arrival := arrival + chance.expovariate(per_second)) < burst_end:
            sleep_until(arrival)
            seconds_of(answer)
            latencies.append(time.monotonic() - arrival)
    del kept


def notebook(result, seed, peak, duty):
    """A cell loads a table, works on it now and then, and lets it go."""
    chance = random.Random(seed)
    torch.zeros(1, device="cuda")
    start, end = span()
    for cycle in range(int((end - start) // NOTEBOOK_CYCLE_SECONDS)):
        sleep_until(start + (cycle + chance.uniform(0, 1 - duty)) * NOTEBOOK_CYCLE_SECONDS)
        cell_end = time.monotonic() + duty * NOTEBOOK_CYCLE_SECONDS
        try:
            table = torch.ones(peak // 4, device="cuda")
        except torch.OutOfMemoryError:
            result["out_of_memory"] += 1
            continue
        while time.monotonic() < cell_end:
            time.sleep(9 * seconds_of(table.sqrt_))
        del table
        torch.cuda.empty_cache()


def training(result, peak, steps, input_seconds, end):
    """Preparing its data makes a peak, which PyTorch then keeps in its cache."""
    torch.ones(peak // 4, device="cuda").max().item()
    model = transformer()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    batch = torch.randn(48, 512, 1024, device="cuda", dtype=torch.bfloat16)
    while result["steps"] < steps and time.monotonic() < end:
        time.sleep(input_seconds)
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        result["steps"] += 1
        print(flush=True)  # so that a job which is killed has said how far it got


if __name__ == "__main__":
    outcome = {"steps": 0, "out_of_memory": 0, "is_finished": False}
    try:
        globals()[sys.argv[1]](outcome, **json.loads(sys.argv[2]))
        outcome["is_finished"] = True
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        outcome["out_of_memory"] += 1
    print(json.dumps(outcome))
