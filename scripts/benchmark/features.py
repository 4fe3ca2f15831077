"""What single features cost, each switched off and on from step to step within one process.

Processes differ by more than these features cost, so `overhead` cannot resolve them. Each figure is the median over the
pairs of steps, with a 95% interval.
"""

import argparse
import json
from pathlib import Path
from statistics import median

from benchmark.common import Child, print_table, python_module
from benchmark.estimates import median_of

# The worker's switch, and kerntap's flags, or None to run without kerntap.
CASES: dict[str, tuple[str, list[str] | None]] = {
    "memory-trace": ("memory", ["--mode", "trace"]),
    "memory-sample": ("memory", ["--mode", "sample"]),
    "pytorch-memory-history": ("history", None),
    "markers-trace": ("markers", ["--mode", "trace"]),
    "markers-sample": ("markers", ["--mode", "sample"]),
    "pinpoint": ("markers", ["--mode", "sample", "--pinpoint"]),
    "all-of-sample-mode": ("window", ["--mode", "sample", "--profile-from-start", "off"]),
}
START_TIMEOUT_S = 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--case", action="append", choices=CASES, help="only this one (repeatable)")
    parser.add_argument("--workload", action="append", help="one of those of `overhead` (repeatable; default: infer)")
    parser.add_argument("--seconds", type=float, default=8, help="for each case and workload (default: 8)")


def run(options: argparse.Namespace, scratch: Path) -> None:
    rows = [["workload", "case", "step without", "with / without", "added", "pairs"]]
    for workload in options.workload or ["infer"]:
        for case in options.case or CASES:
            (switch, flags), result = CASES[case], scratch / f"{workload}-{case}.json"
            command = python_module("feature_worker", switch, workload, str(options.seconds), result)
            if flags is not None:
                command = [options.kerntap, "run", "-q", "-o", result.with_suffix(".ktap"), *flags, "--", *command]
            Child(command, result.with_suffix(".log")).finish(START_TIMEOUT_S + options.seconds)
            times = json.loads(result.read_text())
            pairs = list(zip(times["off"], times["on"], strict=True))
            ratio = median_of([on / off for off, on in pairs])
            step, added = median(times["off"]) / 1e6, median(on - off for off, on in pairs) / 1e3
            rows.append([workload, case, f"{step:.2f} ms", ratio.show(".4f"), f"{added:.0f} us", str(len(pairs))])
    print_table(rows)
