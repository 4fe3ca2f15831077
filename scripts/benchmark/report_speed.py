"""Wall time and peak memory of `kerntap report`, for each trace in turn. Needs no GPU.

Linux starts a child's peak from its parent's, so no figure is below this script's own 20 MB or so.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

from benchmark.common import MEGABYTE, BenchError, print_table, verdict

TARGET_KERNELS, MAX_SECONDS, MAX_MB = 10_000_000, 1.5, 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("traces", type=Path, nargs="+", metavar="TRACE")
    parser.add_argument("--cores", type=int, default=2, help="how many cores the report may use (default: 2)")


def summarize(kerntap: Path, trace: Path, output: Path) -> tuple[float, float]:
    """Writes the summary to `output`, and returns the seconds and the megabytes that it took."""
    start = time.perf_counter()
    with output.open("wb") as stdout:
        process = subprocess.Popen([kerntap, "report", trace, "--format", "json"], stdout=stdout)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise BenchError(f"kerntap report {trace} ended with status {process.returncode}")
    return seconds, usage.ru_maxrss * 1024 / MEGABYTE


def run(options: argparse.Namespace, scratch: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))[: options.cores]
    os.sched_setaffinity(0, cores)
    output = scratch / "summary.json"
    target = f"{MAX_SECONDS} s and {MAX_MB} MB on {len(cores)} cores"
    rows = [["trace", "kernels", "seconds", "ns a kernel", "peak MB", target]]
    for trace in options.traces:
        seconds, peak_mb = summarize(options.kerntap, trace, output)
        kernels = json.loads(output.read_bytes())["totals"]["kernels"]
        each = f"{seconds * 1e9 / kernels:.0f}" if kernels else ""
        holds = verdict(seconds <= MAX_SECONDS and peak_mb <= MAX_MB) if kernels == TARGET_KERNELS else ""
        rows.append([str(trace), f"{kernels:,}", f"{seconds:.2f}", each, f"{peak_mb:.0f}", holds])
    print_table(rows)
