"""Takes turns at `training` or `inference`, as turns.py describes. The figure is steps a second."""

import sys
import time
from collections.abc import Callable

import torch
from torch import nn

SECONDS = 0.008


def graphed(step: Callable[[], object]) -> Callable[[], object]:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, 6).to("cuda", torch.bfloat16)


def workloads(kind: str) -> dict[str, Callable[[], object]]:
    model = transformer()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True, capturable=True)
    batch = torch.randn(48, 512, 1024, device="cuda", dtype=torch.bfloat16)

    def train() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    @torch.no_grad()
    def infer() -> None:
        model(batch[:1, :32])

    step = {"training": train, "inference": infer}[kind]
    return {"graphs": graphed(step), "eager": step}


if __name__ == "__main__":
    steps = workloads(sys.argv[1])
    print(";".join(steps), flush=True)
    for line in sys.stdin:
        step, count = steps[line.strip()], 0
        step()
        torch.cuda.synchronize()
        began = time.perf_counter()
        while time.perf_counter() < began + SECONDS or count < 2:
            step()
            count += 1
            if count % 4 == 0:
                torch.cuda.synchronize()
        torch.cuda.synchronize()
        print(count / (time.perf_counter() - began), flush=True)
