"""Ordinary programs for borrowers.py. None knows of sublet.

Each imports its framework, waits for a line, builds its state and prints "ready". From then on it
works, and answers each line with its steps and the time. After "stop" it prints a digest of its
state. Given numbers of steps in place of the first line, it prints the digest at each.
"""

import hashlib
import os
import select
import sys
import time

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

GIB = 1 << 30
IDLE = 10 * GIB


def digest_of(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def training(idle="tensor", graphs=False):
    import torch
    from torch import nn

    yield
    torch.manual_seed(7)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    kept = torch.full((IDLE // 4 if idle else 1,), 3, dtype=torch.int32, device="cuda")
    if idle == "peak":
        kept = kept[:1].clone()
    with torch.device("cuda"):
        layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
        model = nn.TransformerEncoder(layer, 6).to(torch.bfloat16)
        batch = torch.randn(64, 256, 1024, dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=True)

    def step():
        optimizer.zero_grad()
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            (model(batch) - batch.flip(1)).square().mean().backward()
        optimizer.step()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side if graphs else None):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    if graphs:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()

    def digest():
        assert kept.min() == kept.max() == 3
        return digest_of(*(p.detach().view(torch.int16).cpu().numpy() for p in model.parameters()))

    yield graph.replay if graphs else step, torch.cuda.synchronize, digest


def add_on_request(tensor, pipe):
    import torch

    while pipe.recv():
        tensor.mul_(3).add_(1)
        torch.cuda.synchronize()
        pipe.send(True)


def pair():
    import torch

    context = torch.multiprocessing.get_context("spawn")
    yield
    kept = torch.full((IDLE // 4,), 3, dtype=torch.int32, device="cuda")
    shared, (ours, theirs) = torch.arange(GIB // 32, device="cuda"), context.Pipe()
    context.Process(target=add_on_request, args=(shared, theirs), daemon=True).start()

    def step():
        for _ in range(20):
            shared.add_(shared.flip(0))
        torch.cuda.synchronize()
        ours.send(True)
        ours.recv()

    def digest():
        assert kept.min() == kept.max() == 3
        return digest_of(shared[::257].cpu().numpy())

    step()
    yield step, torch.cuda.synchronize, digest


def jax_training():
    import jax
    import jax.numpy as jnp

    yield
    *keys, key = jax.random.split(jax.random.key(7), 7)
    weights = [jax.random.normal(each, (4096, 4096)) / 64 for each in keys]
    batch = jax.random.normal(key, (4096, 4096))

    def loss(weights, batch):
        values = batch
        for layer in weights:
            values = jnp.tanh(values @ layer)
        return jnp.mean((values - batch[::-1]) ** 2)

    @jax.jit
    def descend(weights, batch):
        return [w - g for w, g in zip(weights, jax.grad(loss)(weights, batch), strict=True)]

    def step():
        weights[:] = descend(weights, batch)

    step()
    yield step, lambda: jax.block_until_ready(weights), lambda: digest_of(*jax.device_get(weights))


def cupy_stencil():
    import cupy

    yield
    kept = cupy.full(IDLE // 4, 3, "int32")
    field = cupy.sin(cupy.arange(8192 * 8192, dtype="float32")).reshape(8192, 8192)

    def step():
        for _ in range(4):
            around = field[:-2, 1:-1] + field[2:, 1:-1] + field[1:-1, :-2] + field[1:-1, 2:]
            field[1:-1, 1:-1] = cupy.sin(around + field[1:-1, 1:-1])

    def digest():
        assert kept.min() == kept.max() == 3
        return digest_of(field[::7].get())

    step()
    yield step, cupy.cuda.Device().synchronize, digest


PROGRAMS = {
    "training": training,
    "training-after-a-peak": lambda: training(idle="peak"),
    "training-with-nothing-idle": lambda: training(idle=None),
    "graphs": lambda: training(graphs=True),
    "pair": pair,
    "jax": jax_training,
    "cupy": cupy_stencil,
}


def main(name):
    program, steps = PROGRAMS[name](), 0
    next(program)
    ends = [int(word) for word in sys.stdin.readline().split()]
    step, wait, digest = next(program)
    for end in ends:
        for _ in range(end - steps):
            step()
        steps = end
        print(digest(), flush=True)
    print("ready", flush=True)
    while not ends:
        step()
        steps += 1
        if steps % 2 == 0:
            wait()
            if not select.select([sys.stdin], [], [], 0)[0]:
                continue
            print(steps, time.monotonic(), flush=True)
            if sys.stdin.readline().strip() in ("stop", ""):
                return print(digest(), flush=True)
    return None


if __name__ == "__main__":
    main(sys.argv[1])
