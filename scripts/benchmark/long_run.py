"""Samples an hour's worth of launches. Checks the counts, the memory, the trace's size and the report's time.

The default is as many steps of 342 launches as `infer` runs in an hour. The kernels are much shorter than its own, so
that this takes minutes on the fake driver.
"""

import argparse
import json
import re
import shutil
import time
from pathlib import Path

from benchmark.common import MEGABYTE, BenchError, Child, checked_summary, compile_c, verdict
from benchmark.report_speed import summarize
from benchmark.soak import print_growth

MAX_TRACE_MB, MAX_REPORT_SECONDS = 50, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, default=850_000, help="default: 850000")
    parser.add_argument("--kernels", type=int, default=342, help="in each step (default: 342)")
    parser.add_argument("--graph", action="store_true", help="replay each step as a CUDA graph")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="save the trace")


def run(options: argparse.Namespace, scratch: Path) -> None:
    if options.steps < 1 or options.kernels < 1:
        raise BenchError("--steps and --kernels must be at least 1")
    trace, launched = scratch / "long.ktap", options.steps * options.kernels
    program: list[str | Path] = [compile_c("long_run", scratch), str(options.steps), str(options.kernels)]
    command: list[str | Path] = [options.kerntap, "-q", "--mode", "sample", "-o", trace, "--", *program]
    start = time.monotonic()
    child = Child([*command, "graph" if options.graph else "eager"], scratch / "long.log")
    child.finish(60 + launched * 15e-6)
    seconds = time.monotonic() - start
    if options.keep:
        shutil.copyfile(trace, options.keep)

    kernels = checked_summary(options.kerntap, trace, "sample")["totals"]["kernels"]
    if kernels != launched:
        raise BenchError(f"{kernels:,} kernels were recorded, but {launched:,} were launched")
    print(f"{kernels:,} kernels in {seconds:.0f} s; the count is exact")
    print_growth("host", [int(size) for size in re.findall(r"^\d+$", child.log.read_text(), re.MULTILINE)])
    size_mb = trace.stat().st_size / MEGABYTE
    print(f"trace {size_mb:.1f} MB; at most {MAX_TRACE_MB}: {verdict(size_mb <= MAX_TRACE_MB)}")
    summary = scratch / "summary.json"
    seconds, peak_mb = summarize(options.kerntap, trace, summary)
    steps = sum(kind["steps"] for kind in json.loads(summary.read_bytes())["step_kinds"])
    print(f"report of {steps:,} listed steps in {peak_mb:.0f} MB")
    print(f"  {seconds:.2f} s; at most {MAX_REPORT_SECONDS}: {verdict(seconds <= MAX_REPORT_SECONDS)}")
