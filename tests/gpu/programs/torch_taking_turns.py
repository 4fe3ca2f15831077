"""torch_taking_turns.py WIDTH: trains an MLP until it is interrupted, with the GPU to itself after its first step."""

import fcntl
import os
import sys

import torch

width = int(sys.argv[1])
model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(8))).cuda()
batch = torch.randn(width, width, device="cuda")


def step():
    model.zero_grad()
    model(batch).sum().backward()


step()
torch.cuda.synchronize()
fcntl.flock(os.open(os.environ["GPU_TURN"], os.O_CREAT | os.O_RDONLY), fcntl.LOCK_EX)
try:
    while True:
        step()
except KeyboardInterrupt:
    os._exit(0)
