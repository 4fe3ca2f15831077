"""Holds 300 MiB, and allocates more in each step until the file `end` exists. With `idle` it only sleeps."""

import os
import sys
import time

import cupy
import torch

MIB = 1 << 20
early = torch.zeros(300 * MIB, dtype=torch.uint8, device="cuda")
torch.zeros(1, device="cuda")
cupy.cuda.Memory(MIB)
print("ready", flush=True)
if "idle" in sys.argv:
    time.sleep(300)
while not os.path.exists("end"):
    torch.zeros(100 * MIB, dtype=torch.uint8, device="cuda")  # tensor
    cupy.cuda.Memory(40 * MIB)  # driver
    torch.cuda.synchronize()
