"""Two NCCL ranks that train on one GPU. Rank 1 is 40 ms late in each step."""

import os
import time

# NCCL accepts two ranks on one GPU only if it takes them for two hosts.
os.environ |= {"NCCL_HOSTID": f"host{os.environ['RANK']}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}

import torch
from torch import distributed, nn

torch.cuda.set_device(0)
distributed.init_process_group("nccl")
layers = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 16))
model = nn.parallel.DistributedDataParallel(layers.cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batch = torch.randn(4096, 512, device="cuda")
for _ in range(30):
    if distributed.get_rank() == 1:
        time.sleep(0.04)
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
distributed.destroy_process_group()
