"""Step time bare and under the floor, kerntap, nsys and torch.profiler.

Every tool has several long-lived worker processes. In a round each worker in turn runs a short burst of steps, on the
same cores, while the others wait on the remaining ones. A burst counts as its median step; the `by mean` column uses
its mean instead, and so shows costs that fall on few steps. Intervals are 95%, over rounds and processes.
"""

import argparse
import dataclasses
import json
import os
import platform
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from benchmark import floor, targets, tools
from benchmark.common import BenchError, print_table
from benchmark.estimates import Bootstrap, Estimate, Times, ratios
from benchmark.pool import START_TIMEOUT_S, Worker, alive, concurrently
from benchmark.tools import BARE, FLOOR, KERNTAP, NSYS, NSYS_WHOLE, PAIRED, SAMPLE, SOME, TORCH, WHOLE, Tool


class Plan(NamedTuple):
    steps: int  # In a burst of about a tenth of a second, so that the host drifts little within a round.
    weight: int  # Its part of the measuring budget.
    release: bool = False  # The activations of all the workers would not fit on the GPU together.


PLANS = {
    "infer": Plan(6, 8),
    "small": Plan(3, 6),
    "decode": Plan(2, 6),
    "big": Plan(3, 4, release=True),
    "graph": Plan(30, 2),
    "server": Plan(5, 2),
}
MIN_ROUNDS = 3
# Room for the main thread, autograd's, and a profiler's own threads.
MEASURING_CORES = 4
# GPU memory of a worker at rest, and what `big` takes on top.
RESTING_BYTES, BIG_BYTES = 2 << 30, 8 << 30

# Each worker's step times in nanoseconds, by its name.
Round = dict[str, list[int]]


@dataclasses.dataclass
class Result:
    tool: str
    ratio: Estimate
    ratio_by_mean: float
    share_of_nsys: Estimate | None = None
    target: str | None = None


def subset_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [TORCH if name == "torch" else name for name in text.split(",")]
        if not set(names) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {','.join(choices)}")
        return [name for name in choices if name in names]

    return parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--nsys", metavar="PATH", default=os.environ.get("NSYS", "nsys"), help="default: $NSYS, or nsys on the PATH")
    add("--tools", type=subset_of(tools.NAMES), default=tools.NAMES, help=f"of {','.join(tools.NAMES[1:])}")
    add("--workloads", type=subset_of(list(PLANS)), default=list(PLANS), help=f"of {','.join(PLANS)}")
    add("--replicas", type=int, default=3, help="processes for each of the main tools (default: 3)")
    add(
        "--seconds",
        type=float,
        default=65,
        help="the budget of the rounds; start-up and pairs come on top (default: 65)",
    )
    add("--json", type=Path, metavar="FILE", help="keep the results, the raw samples and the hardware")
    add(
        "--variant",
        type=tools.variant,
        action="append",
        default=[],
        metavar="'LABEL=[VARIABLE=VALUE...] [BINARY] [FLAGS...]'",
        help="one more kerntap row, such as 'lean=--api none' (repeatable)",
    )


def make_workers(options: argparse.Namespace, scratch: Path) -> list[Worker]:
    nsys = Path(shutil.which(options.nsys) or options.nsys)
    # nsys is stopped before it tidies up, so its temporary files go where they will be removed.
    for_nsys = {"TMPDIR": str(scratch)}
    for_floor = {"CUDA_INJECTION64_PATH": str(floor.build(options.kerntap, scratch))} if FLOOR in options.tools else {}
    standard = [
        Tool(BARE, BARE),
        Tool(FLOOR, FLOOR, environment=for_floor),
        Tool(KERNTAP, KERNTAP, options.kerntap),
        Tool(SAMPLE, KERNTAP, options.kerntap, ("--mode", "sample")),
        Tool(PAIRED, KERNTAP, options.kerntap, ("--mode", "sample", "--profile-from-start", "off")),
        Tool(WHOLE, KERNTAP, options.kerntap, ("--graphs", "whole")),
        Tool(SOME, KERNTAP, options.kerntap, ("--graphs", "sample")),
        Tool(NSYS, NSYS, nsys, tools.NSYS_FLAGS, for_nsys),
        Tool(NSYS_WHOLE, NSYS, nsys, (), for_nsys),
        Tool(TORCH, TORCH),
    ]
    standard = [tool for tool in standard if "graph" in options.workloads or tool.label not in tools.FOR_GRAPHS]
    chosen = [tool for tool in standard if tool.label in (BARE, *options.tools)]
    chosen += [dataclasses.replace(tool, binary=tool.binary or options.kerntap) for tool in options.variant]
    if options.replicas < 1 or len({tool.label for tool in chosen}) < len(chosen):
        raise BenchError("--replicas must be at least 1, and each --variant needs a label of its own")
    return [
        Worker(tool, replica, scratch / f"{index}-{replica}")
        for replica in range(options.replicas)
        for index, tool in enumerate(chosen)
        if replica == 0 or tool.label not in (TORCH, PAIRED, *tools.FOR_GRAPHS)
    ]


def baseline(workers: list[Worker]) -> Worker:
    for worker in alive(workers):
        if worker.tool.kind == BARE:
            return worker
    raise BenchError("no unprofiled worker is left to compare with")


def warm_up(workers: list[Worker], workloads: list[str]) -> None:
    spare_bytes = baseline(workers).about["gpu_bytes"] - len(workers) * RESTING_BYTES
    room_for_big = threading.Semaphore(max(1, spare_bytes // BIG_BYTES))

    def warm(worker: Worker) -> None:
        for name in filter(worker.tool.runs, workloads):
            plan = PLANS[name]
            if plan.release:
                with room_for_big:
                    worker.burst(name, plan.steps, plan.release, START_TIMEOUT_S)
            else:
                worker.burst(name, 6 * plan.steps, plan.release, START_TIMEOUT_S)

    concurrently(workers, warm)


def split_cores() -> tuple[set[int], set[int]]:
    """The cores for the running worker, and those for the waiting ones."""
    cores = sorted(os.sched_getaffinity(0))
    return set(cores[-MEASURING_CORES:]), set(cores[:-MEASURING_CORES] or cores)


def measure(workers: list[Worker], workload: str, seconds: float) -> list[Round]:
    plan = PLANS[workload]
    running, waiting = split_cores()
    concurrently(workers, lambda worker: worker.move_to(waiting))
    workers = [worker for worker in workers if worker.tool.runs(workload) and worker.tool.label != PAIRED]
    rounds: list[Round] = []
    start = time.monotonic()
    # Stops at the end of the round that is nearest to the budget.
    while len(rounds) < MIN_ROUNDS or (time.monotonic() - start) * (1 + 0.5 / len(rounds)) < seconds:
        baseline(workers)
        shift = len(rounds) % len(workers)
        order = workers[shift:] + workers[:shift]
        if len(rounds) % 2:
            order.reverse()  # So that no worker always follows the same one.
        bursts: Round = {}
        for worker in alive(order):
            with worker.contained():
                worker.move_to(running)
                bursts[worker.name] = worker.burst(workload, plan.steps, plan.release)
                worker.move_to(waiting)
        rounds.append(bursts)
    return rounds


def measure_pairs(workers: list[Worker], workload: str, seconds: float) -> list[Result]:
    """Processes differ by more than sampling costs, so this resolves what the rounds cannot."""
    results = []
    for worker in (worker for worker in alive(workers) if worker.tool.label == PAIRED):
        with worker.contained():
            running, waiting = split_cores()
            worker.move_to(running)
            times: list[int] = []
            deadline = time.monotonic() + seconds
            while len(times) < 2 * MIN_ROUNDS or time.monotonic() < deadline:
                times += worker.burst(workload, 4 * PLANS[workload].steps, PLANS[workload].release)
            worker.move_to(waiting)
            outside, inside = times[::2], times[1::2]
            bootstrap = Bootstrap({BARE: [list(map(float, outside))], PAIRED: [list(map(float, inside))]})
            target = "; ".join([*targets.verdicts(bootstrap, PAIRED, workload), f"{len(inside)} pairs"])
            results.append(Result(PAIRED, bootstrap.ratio(PAIRED), sum(inside) / sum(outside), target=target))
    return results


def burst_times(workers: list[Worker], rounds: list[Round], average: Callable[[list[int]], float]) -> Times:
    times: Times = {}
    for worker in workers:
        if all(worker.name in bursts for bursts in rounds):
            times.setdefault(worker.tool.label, []).append([average(bursts[worker.name]) for bursts in rounds])
    return times


def compare(workers: list[Worker], workload: str, rounds: list[Round]) -> list[Result]:
    times = burst_times(workers, rounds, median)
    bootstrap = Bootstrap(times)
    by_mean = ratios(burst_times(workers, rounds, fmean))
    ours = {worker.tool.label for worker in workers if worker.tool.kind == KERNTAP}
    results = [Result(tool, bootstrap.ratio(tool), by_mean[tool]) for tool in times if tool != BARE]
    for result in results:
        if result.tool in ours:
            result.target = "; ".join(targets.verdicts(bootstrap, result.tool, workload))
        if result.tool in {FLOOR, *ours} and bootstrap.observed.get(NSYS, 0) > 1:
            result.share_of_nsys = bootstrap.share(result.tool, NSYS)
        if any(worker.failure for worker in workers if worker.tool.label == result.tool):
            result.target = "not judged: a worker failed"
    return results


def print_results(workers: list[Worker], workload: str, rounds: list[Round], results: list[Result]) -> None:
    bare_ms = [median(row) / 1e6 for row in burst_times(workers, rounds, median)[BARE]]
    each = ", ".join(f"{time:.3f}" for time in bare_ms)
    print(f"\n{workload}: bare step {fmean(bare_ms):.3f} ms (by process: {each}), {len(rounds)} rounds")
    rows = [["tool", "step / bare", "by mean", "share of what nsys adds", "target"]]
    for result in results:
        share = result.share_of_nsys.show(".0%") if result.share_of_nsys else ""
        rows.append([result.tool, result.ratio.show(".3f"), f"{result.ratio_by_mean:.3f}", share, result.target or ""])
    print_table(rows)


def describe_hardware(worker: Worker) -> dict[str, Any]:
    def find(pattern: str, path: Path) -> str | None:
        match = re.search(pattern, path.read_text()) if path.exists() else None
        return match[1] if match else None

    return {
        **{key: worker.about[key] for key in ("gpu", "torch", "cuda")},
        "driver": find(r"\s(\d+\.\d+[.\d]*)\s", Path("/proc/driver/nvidia/version")),
        "cpu": find(r"model name\s*: (.*)", Path("/proc/cpuinfo")),
        "cores": os.cpu_count(),
        "linux": platform.release(),
        "python": platform.python_version(),
    }


def run(options: argparse.Namespace, scratch: Path) -> None:
    workers = make_workers(options, scratch)
    start = time.monotonic()

    def progress(message: str) -> None:
        print(f"[{time.monotonic() - start:5.1f} s] {message}", file=sys.stderr, flush=True)

    samples: dict[str, list[Round]] = {}
    paired: dict[str, list[Result]] = {}
    try:
        concurrently(workers, Worker.start)
        hardware = describe_hardware(baseline(workers))
        print(", ".join(f"{key} {value}" for key, value in hardware.items()), flush=True)
        progress(f"warming up {len(alive(workers))} workers")
        warm_up(workers, options.workloads)
        total_weight = sum(PLANS[name].weight for name in options.workloads)
        for name in options.workloads:
            progress(f"measuring {name}")
            seconds = options.seconds * PLANS[name].weight / total_weight
            samples[name] = measure(workers, name, seconds)
            paired[name] = measure_pairs(workers, name, seconds / 4)
            # Printed now, so that a run that is cut short still gives what it has measured.
            print_results(workers, name, samples[name], compare(workers, name, samples[name]) + paired[name])
            sys.stdout.flush()
        progress("checking the recordings")
        concurrently(workers, Worker.finish)
    finally:
        for worker in workers:
            worker.close()
    progress("done")

    baseline(workers)
    results = {name: compare(workers, name, rounds) + paired[name] for name, rounds in samples.items()}
    print()
    for worker in workers:
        if recorded := worker.about.get("recorded"):
            print(f"{worker.name} recorded {recorded['kernels']:,} kernels in mode {recorded['mode']}, none lost")
    if options.json:
        document = {
            "hardware": hardware,
            "workers": {worker.name: {**worker.about, "failure": worker.failure} for worker in workers},
            "results": {name: [dataclasses.asdict(result) for result in rows] for name, rows in results.items()},
            "step_ns": samples,
        }
        # A share has no bound where nsys added nothing, and JSON has no infinity.
        options.json.write_text(json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None)) + "\n")
    if failed := [worker.name for worker in workers if worker.failure]:
        raise BenchError(f"these workers failed, for the reasons above: {', '.join(failed)}")
