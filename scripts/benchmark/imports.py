"""Time and memory to read a large torch.profiler file, beside HTA's load of it.

The file is a real one, repeated with later times and ids until it has the size that is asked for.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from benchmark.common import SCRIPTS, BenchError

TIMES_FASTER, TIMES_SMALLER = 10, 5
COUNTED = re.compile(r'("(?:ts|id|correlation|External id|Sequence number|Ev Idx)": |ProfilerStep#)(\d+)')
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
print(len(TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True).t.get_trace(0)))
"""


@dataclass
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    public = Path(os.environ.get("KERNTAP_PUBLIC_TRACES") or SCRIPTS.parent.parent / "shared/traces")
    seed = public / "hta/training.json.gz"
    parser.add_argument("--seed", type=Path, default=seed, help="a .json.gz as torch.profiler wrote it")
    parser.add_argument("--megabytes", type=int, default=500, help="the size of the file (default: 500)")
    parser.add_argument("--hta", metavar="PYTHON", required=True, help="a Python that has HolisticTraceAnalysis")


def repeat(seed: Path, size: int, path: Path) -> int:
    """Writes the file, in the seed's own layout, and returns how many kernels it has."""
    text = gzip.decompress(seed.read_bytes()).decode()
    start = text.index("[", text.index('"traceEvents"')) + 1
    events, end = json.JSONDecoder().raw_decode(text, start - 1)
    timed = [event for event in events if event["ph"] == "X"]
    period = int(max(event["ts"] + event["dur"] for event in timed) - min(event["ts"] for event in timed)) + 1
    strides = {'"ts": ': period, "ProfilerStep#": sum(event["name"].startswith("ProfilerStep#") for event in timed)}
    parts = COUNTED.split(text[start : end - 1])
    fields = list(zip(parts[1::3], map(int, parts[2::3]), parts[3::3], strict=True))
    ids = 1 + max(number for key, number, _ in fields if key not in strides)
    copies = -(-size // (end - start))
    with path.open("w") as file:
        file.write(text[:start])
        for copy in range(copies):
            file.write(("," if copy else "") + parts[0])
            file.writelines(f"{key}{number + copy * strides.get(key, ids)}{rest}" for key, number, rest in fields)
        file.write(text[end - 1 :])
    return copies * sum(event.get("cat") == "kernel" for event in events)


def measure(command: list[str], scratch: Path) -> Cost:
    """GNU time forks the command, so that the peak is not this process's own, which a child would inherit."""
    figures, started = scratch / "figures", time.monotonic()
    done = subprocess.run(
        ["time", "-o", str(figures), "-f", "%U %S %M", *command], capture_output=True, text=True, check=False
    )
    wall = time.monotonic() - started
    if done.returncode != 0:
        raise BenchError(f"{command[0]} failed: {done.stderr[-2000:]}")
    user, system, kilobytes = map(float, figures.read_text().split())
    return Cost(wall, user + system, kilobytes * 1024 / 1e6, done.stdout)


def run(options: argparse.Namespace, scratch: Path) -> None:
    if not options.seed.is_file():
        raise BenchError(
            f"the seed trace {options.seed} does not exist\n"
            "  try: --seed FILE, or KERNTAP_PUBLIC_TRACES with the public traces that docs/testing.md lists"
        )
    path = scratch / "traces/rank-0.json"
    path.parent.mkdir()
    kernels = repeat(options.seed, options.megabytes * 10**6, path)
    print(f"{path.stat().st_size / 1e6:.0f} MB, {kernels} kernels, load average {os.getloadavg()[0]:.1f}", flush=True)
    hta = measure([options.hta, "-c", HTA, str(path.parent)], scratch)
    print(f"HTA      {hta.wall_s:7.2f} s  {hta.cpu_s:7.2f} s of CPU  {hta.peak_mb:6.0f} MB", flush=True)
    ours = measure([str(options.kerntap), "report", str(path), "--format", "json"], scratch)
    print(f"kerntap  {ours.wall_s:7.2f} s  {ours.cpu_s:7.2f} s of CPU  {ours.peak_mb:6.0f} MB")
    found = json.loads(ours.output)["totals"]["kernels"]
    if found != kernels:
        raise BenchError(f"kerntap found {found} kernels of {kernels}")
    for what, ratio, target in [
        ("time", hta.wall_s / ours.wall_s, TIMES_FASTER),
        ("CPU time", hta.cpu_s / ours.cpu_s, TIMES_FASTER),
        ("memory", hta.peak_mb / ours.peak_mb, TIMES_SMALLER),
    ]:
        print(f"HTA takes {ratio:.1f} times the {what} (target: {target}{'' if ratio >= target else ', MISSED'})")
