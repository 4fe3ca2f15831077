"""Two NCCL ranks on one GPU. Usage: torchrun ... torch_collectives.py ddp|fsdp|groups|graph

Rank 0 prints the collectives that each rank makes while the profiler is started, as [op, bytes, calls].
"""

import json
import os
import sys
import time
from collections.abc import Callable

# NCCL accepts two ranks on one GPU only if it takes them for two hosts.
os.environ |= {"NCCL_HOSTID": f"host{os.environ['RANK']}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}

import torch
from torch import distributed, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

STEPS, WIDTH, LAYERS = 10, 512, 3
LAYER_ELEMENTS = WIDTH * WIDTH + WIDTH
LATE_S = 0.03
# One step, and its collectives.
Case = tuple[Callable[[], None], list[tuple[str, int, int]]]


def layers() -> nn.Sequential:
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))).cuda()


def training(model: nn.Module) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(256, WIDTH, device="cuda")

    def step() -> None:
        model(batch).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def ddp() -> Case:
    # With a size of its own for the buckets, DDP has no small first one, so all gradients share one.
    model = nn.parallel.DistributedDataParallel(layers(), bucket_cap_mb=100)
    return training(model), [("all-reduce", 4 * LAYERS * LAYER_ELEMENTS, 1)]


def fsdp() -> Case:
    model, policy = layers(), MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for layer in model:
        fully_shard(layer, mp_policy=policy, reshard_after_forward=True)
    fully_shard(model, mp_policy=policy)
    expected = [("all-gather", 2 * LAYER_ELEMENTS, 2 * LAYERS), ("reduce-scatter", 4 * LAYER_ELEMENTS, LAYERS)]
    return training(model), expected


def groups() -> Case:
    """Two communicators run the same kernel at the same time, and then two calls share one kernel."""
    first, second = distributed.new_group([0, 1]), distributed.new_group([0, 1])
    small, large, received = (torch.zeros(count, device="cuda") for count in (1 << 16, 1 << 18, 1 << 16))

    def step() -> None:
        if distributed.get_rank() == 1:
            time.sleep(LATE_S)
        works = [
            distributed.all_reduce(small, group=first, async_op=True),  # first group
            distributed.all_reduce(large, group=second, async_op=True),  # second group
        ]
        for work in works:
            work.wait()
        peer = 1 - distributed.get_rank()
        exchange = [
            distributed.P2POp(distributed.isend, small, peer),
            distributed.P2POp(distributed.irecv, received, peer),
        ]
        for work in distributed.batch_isend_irecv(exchange):
            work.wait()

    return step, [("all-reduce", 4 << 16, 1), ("all-reduce", 4 << 18, 1), ("send-recv", 4 << 16, 1)]


def graph() -> Case:
    small, large = (torch.zeros(count, device="cuda") for count in (1 << 10, 1 << 16))

    def body() -> None:
        distributed.all_reduce(small)
        large.add_(1)
        distributed.all_reduce(large)

    body()
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, capture_error_mode="thread_local"):
        body()

    def step() -> None:
        captured.replay()
        # This also keeps the graph's tensors alive.
        small.zero_()
        large.zero_()

    return step, [("all-reduce", 4 << 10, 1), ("all-reduce", 4 << 16, 1)]


def main() -> None:
    step, expected = {"ddp": ddp, "fsdp": fsdp, "groups": groups, "graph": graph}[sys.argv[1]]()
    for number in range(3 + STEPS):
        if number == 3:
            torch.cuda.profiler.start()
        step()
        torch.cuda.synchronize()
    torch.cuda.profiler.stop()
    if distributed.get_rank() == 0:
        collectives = [[op, size, STEPS * calls] for op, size, calls in expected]
        print(json.dumps({"steps": STEPS, "late_ns": 1e9 * LATE_S, "collectives": collectives}), flush=True)


torch.cuda.set_device(0)
distributed.init_process_group("nccl")
# A communicator cannot be destroyed while a graph has its kernels, so the graph must be gone by then.
main()
distributed.destroy_process_group()
