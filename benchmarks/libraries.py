"""A short, ordinary use of each of several libraries, for libraries.txt. Each prints a digest."""

import hashlib
import os
import sys

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"


def seeded_torch():
    import torch

    torch.manual_seed(7)
    torch.use_deterministic_algorithms(True)
    return torch


def layers(torch):
    return torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(6)), torch.nn.Tanh())


def train(torch, model):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    batch = torch.randn(4096, 4096, device="cuda")
    for _ in range(600):
        optimizer.zero_grad()
        (model(batch) - batch.flip(0)).square().mean().backward()
        optimizer.step()
    return next(model.parameters()).detach().cpu().numpy()


def transformers():
    torch = seeded_torch()
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config()).cuda().eval()
    prompts = torch.randint(50_000, (32, 16), device="cuda")
    return model.generate(prompts, min_length=1000, max_length=1000).cpu().numpy()


def lightning():
    torch = seeded_torch()
    from lightning import LightningModule, Trainer

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = layers(torch)

        def training_step(self, batch):
            return (self.layers(batch) - batch.flip(0)).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    batches = torch.utils.data.DataLoader(torch.randn(8192, 4096), 1024, pin_memory=True)
    Trainer(max_steps=600, devices=1, **quiet).fit(model := Model(), batches)
    return model.layers[0].weight.detach().cpu().numpy()


def compiled():
    torch = seeded_torch()
    return train(torch, torch.compile(layers(torch).cuda(), mode="reduce-overhead"))


def nccl():
    torch = seeded_torch()
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    weights = train(torch, torch.nn.parallel.DistributedDataParallel(layers(torch).cuda()))
    torch.distributed.destroy_process_group()
    return weights


def numba():
    import numpy
    from numba import cuda

    @cuda.jit
    def stir(values):
        values[cuda.grid(1)] = values[cuda.grid(1)] * 3 + 1

    values = cuda.to_device(numpy.arange(1 << 28, dtype=numpy.uint32))
    for _ in range(8000):
        stir[1 << 20, 256](values)
    return values.copy_to_host()


if __name__ == "__main__":
    digest = hashlib.sha256(globals()[sys.argv[1]]().tobytes()).hexdigest()[:16]
    print(digest.translate(str.maketrans("0123456789", "ghijklmnop")))  # numbers may be passed over
