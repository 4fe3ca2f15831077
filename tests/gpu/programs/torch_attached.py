"""torch_attached.py train|twin|serve|threads [STEPS]: programs to attach to.

Each prints a line when it is warm, waits for a file called "go", and runs until there is one called "end"; or it runs
for STEPS at once. It leaves each step's end, duration and result in NAME.json. `twin` is a second `train`, which takes
turns with the first on the same cores, and so shows how the host's speed drifts.
"""

import fcntl
import json
import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 64, 3, padding=1)
        self.blocks = nn.Sequential(*(nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.GELU()) for _ in range(10)))
        self.head = nn.Linear(64, 10)

    def forward(self, images):
        return self.head(self.blocks(self.stem(images)).mean((2, 3)))


def build():
    torch.manual_seed(0)
    return Net().cuda(), torch.randn(8, 3, 32, 32, device="cuda")


def loop(name, step, turn=None):
    steps, log = int(sys.argv[2]) if len(sys.argv) > 2 else None, []
    for _ in range(20):
        step()
    print("ready", flush=True)
    while not steps and not os.path.exists("go"):
        time.sleep(0.01)
    while len(log) < steps if steps else not os.path.exists("end"):
        if turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
        start, result, end = time.monotonic(), step(), time.monotonic()
        if turn:
            fcntl.flock(turn, fcntl.LOCK_UN)
            time.sleep(0.001)
        log.append((end, end - start, result))
    Path(f"{name}{'-launched' if steps else ''}.json").write_text(json.dumps(log))


def open_turn():
    """The lock by which processes take turns, so that each is timed alone."""
    return os.open("turn", os.O_CREAT | os.O_RDONLY)


def train(name):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-4:])
    torch.use_deterministic_algorithms(True)
    model, images = build()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step():
        optimizer.zero_grad()
        loss = (model(images) - 1).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    loop(name, step, open_turn())


def captured():
    model, images = build()
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(images)
        with torch.cuda.graph(graph):
            output = model(images)
    return model, images, graph, output


def serve(index):
    *_kept, graph, output = captured()

    def step():
        graph.replay()
        return output.sum().item()

    loop(f"serve{index}", step, open_turn())


def threads():
    def work(index, model, images, graph, output):
        def step():
            graph.replay()
            return model(images).sum().item(), output.sum().item()

        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
            loop(f"threads{index}", step)

    workers = [threading.Thread(target=work, args=(index, *captured())) for index in range(4)]
    torch.cuda.synchronize()
    return workers


if __name__ == "__main__":
    if sys.argv[1] in ("train", "twin"):
        train(sys.argv[1])
    else:
        fork = multiprocessing.get_context("fork")
        workers = threads() if sys.argv[1] == "threads" else [fork.Process(target=serve, args=[n]) for n in range(2)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
