"""torch_memory_profile.py FILE: writes torch.profiler's file with memory events, and prints the peak."""

import sys

import torch
from torch import nn

model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda()
optimizer = torch.optim.Adam(model.parameters())
with torch.profiler.profile(profile_memory=True, with_stack=True, record_shapes=True) as profile:
    for _ in range(4):
        model(torch.randn(512, 1024, device="cuda")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()
profile.export_chrome_trace(sys.argv[1])
print(torch.cuda.max_memory_allocated())
