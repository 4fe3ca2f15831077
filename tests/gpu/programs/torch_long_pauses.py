"""Prints its pid while the GPU has work, then evaluates for seconds with no synchronization, and then sleeps."""

import os
import time

import torch

matrix = torch.randn(4096, 4096, device="cuda")


def evaluate(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        matrix @ matrix


evaluate(0.2)
print(os.getpid(), flush=True)
evaluate(7)
time.sleep(3)
torch.cuda.synchronize()
