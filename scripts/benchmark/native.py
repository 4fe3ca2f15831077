"""Measures what finding the line of a launch from CUDA C++ adds to it.

One process launches in turn on its own stack, which is unwound, and on a coroutine's, which is not. The difference that
the same pairs have without kerntap is taken off.
"""

import argparse
import statistics
from pathlib import Path

from benchmark.common import BenchError, Child, checked_summary, print_table, verdict

TARGET_NS = 500
# A batch stays below the length of the driver's queue, so that no launch waits for the GPU.
LAUNCHES = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pairs", type=int, default=500, help="pairs of batches (default: 500)")


def measure(command: list[str | Path], log: Path) -> tuple[float, list[float]]:
    """The median time of a launch that is not unwound, and the quartiles of the pairs' differences."""
    Child(command, log).finish(120)
    pairs = [[float(word) for word in line.split()[1:]] for line in log.read_text().splitlines() if line[:5] == "pair "]
    differences = [unwound - plain for unwound, plain in pairs]
    return statistics.median(plain for _, plain in pairs), statistics.quantiles(differences, n=4)


def run(options: argparse.Namespace, scratch: Path) -> None:
    source, program = Path(__file__).with_suffix(".cu"), scratch / "native"
    Child(["nvcc", "-std=c++17", "-O2", "-g", "-arch=native", "-o", program, source], scratch / "nvcc.log").finish(120)
    command: list[str | Path] = [program, str(options.pairs), str(LAUNCHES)]
    _, (_, bias_ns, _) = measure(command, scratch / "bare.log")
    rows = [["mode", "launch", "added", "quartiles", f"under {TARGET_NS} ns"]]
    for mode in ["trace", "sample"]:
        trace = scratch / f"{mode}.ktap"
        profiled: list[str | Path] = [options.kerntap, "-q", "--mode", mode, "-o", trace, "--", *command]
        launch_ns, quartiles = measure(profiled, scratch / f"{mode}.log")
        checked_summary(options.kerntap, trace, mode)
        report = Child([options.kerntap, "report", trace, "--view", "lines", "--format", "csv"], scratch / "lines.log")
        report.finish(120)
        if source.name not in report.log.read_text():
            raise BenchError(f"the launches have no line in {source.name}:\n{report.log.read_text()[-500:]}")
        low, added, high = (time - bias_ns for time in quartiles)
        holds = verdict(added < TARGET_NS)
        rows.append([mode, f"{launch_ns:.0f} ns", f"{added:.0f} ns", f"{low:.0f} to {high:.0f} ns", holds])
    print_table(rows)
