"""The controlling end of the worker processes."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TextIO

from benchmark import floor, tools
from benchmark.common import BenchError, Child, checked_summary, python_module

# Importing PyTorch and loading cuDNN from a cold disk, in a dozen processes at once.
START_TIMEOUT_S = 120
BURST_TIMEOUT_S = 20
EXIT_TIMEOUT_S = 30
# Time for nsys to see its program leave and dismiss its agent. Its post-processing is not waited for.
NSYS_GRACE_S = 2


class Worker:
    def __init__(self, tool: tools.Tool, replica: int, folder: Path) -> None:
        self.tool = tool
        self.name = f"{tool.label}#{replica}"
        self.folder = folder
        self.trace = folder / "trace.ktap"
        self.about: dict[str, Any] = {}
        self.failure: str | None = None
        self.child: Child
        self.connection: socket.socket
        self.stream: TextIO
        self.resources = contextlib.ExitStack()

    @contextlib.contextmanager
    def contained(self) -> Iterator[None]:
        """Turns an error into this worker's failure, so that the others carry on."""
        try:
            yield
        except (BenchError, OSError, subprocess.TimeoutExpired) as error:
            self.failure = str(error)
            print(f"bench: {self.name} failed: {error}", file=sys.stderr, flush=True)
            self.close()

    def start(self) -> None:
        self.folder.mkdir()
        address = self.folder / "socket"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(address))
            listener.listen()
            command = self.tool.wrap(python_module("worker", address), self.trace)
            self.child = Child(command, self.folder / "log", self.tool.environment)
            self.resources.callback(self.child.kill)
            self.connection = self.resources.enter_context(self._accept(listener))
        self.stream = self.resources.enter_context(self.connection.makefile("r"))
        self.about = self._receive(START_TIMEOUT_S)

    def _accept(self, listener: socket.socket) -> socket.socket:
        listener.settimeout(0.2)
        deadline = time.monotonic() + START_TIMEOUT_S
        while self.child.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                return listener.accept()[0]
        raise self.child.error("did not start")

    def _receive(self, timeout_s: float) -> Any:
        self.connection.settimeout(timeout_s)
        try:
            line = self.stream.readline()
        except OSError as error:
            raise self.child.error(f"no answer ({error})") from None
        if not line:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.child.process.wait(2)  # Its traceback follows the closing of the socket.
            raise self.child.error(f"ended early, with status {self.child.process.returncode}")
        return json.loads(line)

    def burst(self, workload: str, steps: int, release: bool, timeout_s: float = BURST_TIMEOUT_S) -> list[int]:
        """Returns each step's time in nanoseconds. `release` gives the GPU memory back afterwards."""
        request = {"workload": workload, "steps": steps, "release": release}
        self.connection.sendall(json.dumps(request).encode() + b"\n")
        return list(self._receive(timeout_s))

    def move_to(self, cores: set[int]) -> None:
        for thread in Path(f"/proc/{self.about['pid']}/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)

    def finish(self) -> None:
        """Lets the worker exit and, if it ran under kerntap or the floor, checks that it was really recorded."""
        self.connection.shutdown(socket.SHUT_WR)
        if self.tool.kind == tools.KERNTAP and self.tool.binary:
            self.child.finish(EXIT_TIMEOUT_S)
            # A variant may ask for another mode.
            summary = checked_summary(
                self.tool.binary, self.trace, "trace" if self.tool.label == tools.KERNTAP else None
            )
            if self.tool.label == tools.KERNTAP and not summary["totals"]["kernels"]:
                raise self.child.error("recorded no kernel")
            for note in summary["health"]["notes"]:
                if note["id"].startswith("counters-"):
                    raise self.child.error(note["message"])
            self.about["recorded"] = {"mode": summary["health"]["mode"], "kernels": summary["totals"]["kernels"]}
        elif self.tool.kind == tools.FLOOR:
            self.child.finish(EXIT_TIMEOUT_S)
            floor.check(self.child)
        elif self.tool.kind == tools.NSYS:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.child.process.wait(NSYS_GRACE_S)

    def close(self) -> None:
        self.resources.close()


def alive(workers: list[Worker]) -> list[Worker]:
    return [worker for worker in workers if worker.failure is None]


def concurrently(workers: list[Worker], action: Callable[[Worker], object]) -> None:
    def attempt(worker: Worker) -> None:
        with worker.contained():
            action(worker)

    executor = ThreadPoolExecutor(len(workers))
    try:
        list(executor.map(attempt, alive(workers)))
    finally:
        executor.shutdown(wait=False)  # After Ctrl-C, the threads end when their workers are closed.
