"""Trains on the CPU under torch.profiler with profile_memory=True, and prints the size of the parameters."""

import sys

import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 128))
optimizer = torch.optim.Adam(model.parameters())
batch = torch.randn(64, 256)
with torch.profiler.profile(profile_memory=True, with_stack=sys.argv[2] == "stacks") as profiler:
    for _ in range(3):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
profiler.export_chrome_trace(sys.argv[1])
print(sum(parameter.nbytes for parameter in model.parameters()))
