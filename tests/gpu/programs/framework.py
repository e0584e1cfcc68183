"""Prints the GPU's size as a framework sees it. Then, for each size it reads, allocates that much
and computes on it, and prints "ok" or "oom"."""

import sys


def pytorch():
    import torch

    def allocate(size):
        block = torch.ones(size // 4096, 1024, device="cuda")
        assert (block[:1024] @ block[-1024:]).mean().item() == 1024
        return block

    return torch.cuda.get_device_properties(0).total_memory, allocate, torch.OutOfMemoryError


def cupy():
    import cupy

    def allocate(size):
        block = cupy.ones(size // 4, "float32")
        assert block[-1024:].sum() == 1024
        return block

    return cupy.cuda.Device().mem_info[1], allocate, cupy.cuda.memory.OutOfMemoryError


def jax():
    import jax

    def allocate(size):
        block = jax.numpy.ones((size // 4096, 1024), "float32").block_until_ready()
        assert block[-1].sum() == 1024
        return block

    pool = jax.devices("gpu")[0].memory_stats()["bytes_limit"]  # three quarters of what it sees
    return pool * 4 // 3, allocate, (jax.errors.JaxRuntimeError, ValueError)


total, allocate, out_of_memory = globals()[sys.argv[1]]()
print(total, flush=True)
blocks = []
for line in sys.stdin:
    try:
        blocks.append(allocate(int(line)))
        print("ok", flush=True)
    except out_of_memory:
        print("oom", flush=True)
