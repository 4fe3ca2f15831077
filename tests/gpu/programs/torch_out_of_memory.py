"""torch_out_of_memory.py leak|fragmented|batch|caught: runs out of the 2 GiB that it allows itself."""

import sys

import torch
from torch import nn

MIB = 1 << 20
how = sys.argv[1]
torch.cuda.set_per_process_memory_fraction(2048 * MIB / torch.cuda.mem_get_info()[1])
model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(1024, 1024), nn.Tanh()))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
kept = []


def step(batch):
    output = model(torch.randn(batch, 1024, device="cuda"))
    output.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    return output.detach()


for _ in range(200 if how == "leak" else 10):
    output = step(1024)
    if how == "leak":
        kept.append(output.repeat(8, 1))  # leaks

if how == "fragmented":
    # The tensors are cut from one large free block, whose holes can be neither joined nor given back.
    torch.empty(1600 * MIB, dtype=torch.uint8, device="cuda")
    kept = [torch.empty(100 * MIB, dtype=torch.uint8, device="cuda") for _ in range(16)][::2]
    torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")
elif how == "batch":
    step(100_000)
elif how == "caught":
    try:
        step(100_000)
    except torch.OutOfMemoryError:
        optimizer.zero_grad()
    for _ in range(10):
        step(1024)
