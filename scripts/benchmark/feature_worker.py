"""The measured process: `feature_worker SWITCH WORKLOAD SECONDS FILE` writes its step times to FILE."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from benchmark import workloads
from benchmark.allocator_hook import AllocatorHook
from benchmark.marker_writes import MarkerWrites
from benchmark.worker import timed, window

WARM_UP_STEPS = 100

Switch = Callable[[bool], None]


def history(is_on: bool) -> None:
    torch.cuda.memory._record_memory_history("all" if is_on else None, max_entries=100_000)


SWITCHES: dict[str, Callable[[], Switch]] = {
    "memory": lambda: AllocatorHook().switch,
    "history": lambda: history,
    "markers": lambda: MarkerWrites().switch,
    "window": lambda: window,
}


def measure(switch: Switch, step: workloads.Step, seconds: float) -> dict[str, list[int]]:
    switch(True)
    for _ in range(WARM_UP_STEPS):
        timed(step)
    times: dict[str, list[int]] = {"off": [], "on": []}
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for is_on in (False, True) if len(times["on"]) % 2 else (True, False):
            switch(is_on)
            times["on" if is_on else "off"].append(timed(step))
    return times


if __name__ == "__main__":
    feature, workload, seconds, path = sys.argv[1:]
    built = workloads.build(workload)
    Path(path).write_text(json.dumps(measure(SWITCHES[feature](), built, float(seconds))))
