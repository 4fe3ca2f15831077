"""Two NCCL ranks on one GPU. In step 20, rank 1 skips the all-reduce and sleeps. It joins six seconds later."""

import os
import time

# NCCL accepts two ranks on one GPU only if it takes them for two hosts.
os.environ |= {"NCCL_HOSTID": f"host{os.environ['RANK']}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}

import torch
import torch.distributed as dist

torch.cuda.set_device(0)
dist.init_process_group("nccl")
values = torch.ones(1024, device="cuda")
for step in range(22):
    values = values.sin()
    if step == 20 and dist.get_rank() == 1:
        time.sleep(6)  # absent
    dist.all_reduce(values)  # collective
    values.sum().item()
dist.destroy_process_group()
