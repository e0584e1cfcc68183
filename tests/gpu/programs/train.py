"""A seeded training run. Given a number of steps on its input it runs that many; given "go" it runs
until the next line. Then it prints the steps done and a digest of the weights."""

import hashlib
import os
import select
import sys

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
from torch import nn

torch.manual_seed(7)
torch.use_deterministic_algorithms(True)
wide = [layer for _ in range(4) for layer in (nn.Linear(4096, 4096), nn.LayerNorm(4096), nn.GELU())]
model = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.Flatten(), *wide, nn.Linear(4096, 10)).cuda()
optimizer = torch.optim.Adam(model.parameters(), 1e-4)


def step():
    images, targets = (
        torch.randn(256, 3, 32, 32, device="cuda"),
        torch.randn(256, 10, device="cuda"),
    )
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(images), targets)
    loss.backward()
    optimizer.step()
    return loss


step().item()
print("ready", flush=True)
order, steps = sys.stdin.readline().strip(), 0
while not select.select([sys.stdin], [], [], 0)[0] if order == "go" else steps < int(order):
    loss, steps = step(), steps + 1
    if steps % 4 == 0:
        assert loss.isfinite()
weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
print(steps, hashlib.sha256(weights.cpu().numpy().tobytes()).hexdigest(), flush=True)
