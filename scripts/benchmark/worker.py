"""The measured process: `worker SOCKET [--torch-profiler|--paired]` runs bursts of steps on request.

Requests and replies are lines of JSON. The worker exits when the other end closes.
"""

import contextlib
import functools
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from benchmark import workloads
from benchmark.allocator_hook import AllocatorHook

built = functools.cache(workloads.build)
allocator_hook = functools.cache(AllocatorHook)


def timed(step: workloads.Step) -> int:
    start = time.perf_counter_ns()
    step()
    torch.cuda.synchronize()
    return time.perf_counter_ns() - start


def burst(workload: str, steps: int, release: bool, profiled: bool) -> list[int]:
    step = built(workload)
    # torch.profiler parses its events only when they are asked for, and they never are.
    with torch.profiler.profile() if profiled else contextlib.nullcontext():
        timed(step)  # Refills the caches and the allocator after the other workers' turns.
        times = [timed(step) for _ in range(steps)]
    if release:
        torch.cuda.empty_cache()
    return times


def window(is_open: bool) -> None:
    (torch.cuda.profiler.start if is_open else torch.cuda.profiler.stop)()
    # kerntap follows memory outside its window too.
    allocator_hook().switch(is_open)


def pairs(workload: str, steps: int, release: bool) -> list[int]:
    """Steps outside and inside a profiler window, by turns. The times come in that order."""
    step, times = built(workload), []
    for pair in range(steps):
        both = {}
        for inside in (False, True) if pair % 2 else (True, False):
            window(inside)
            both[inside] = timed(step)
        times += [both[False], both[True]]
    if release:
        torch.cuda.empty_cache()
    return times


def introduction() -> dict[str, Any]:
    device = torch.cuda.get_device_properties(0)
    return {
        "pid": os.getpid(),
        "gpu": device.name,
        "gpu_bytes": device.total_memory,
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
    }


def serve(address: str, run: Callable[..., list[int]]) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        with connection.makefile("rw") as stream:
            print(json.dumps(introduction()), file=stream, flush=True)
            while line := stream.readline():
                print(json.dumps(run(**json.loads(line))), file=stream, flush=True)


if __name__ == "__main__":
    serve(
        sys.argv[1],
        pairs if "--paired" in sys.argv else functools.partial(burst, profiled="--torch-profiler" in sys.argv),
    )
