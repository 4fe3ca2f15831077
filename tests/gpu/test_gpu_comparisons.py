"""diff and the ranks view, on real runs."""

import json
import socket
import subprocess
import sys
import tempfile

import pytest
from gpu_harness import KERNTAP, PROGRAMS, python_program
from gpu_recordings import kerntap, ms

pytestmark = pytest.mark.alone

RUNS = {
    "fp32": ("torch_precision.py", "fp32"),
    "bf16": ("torch_precision.py", "bf16"),
    "bf16-again": ("torch_precision.py", "bf16"),
    "infer-first": ("torch_workloads.py", "infer", "150"),
    "infer-again": ("torch_workloads.py", "infer", "150"),
}


@pytest.fixture(scope="module")
def diff(recordings):
    with tempfile.TemporaryDirectory() as turns:
        for name, command in RUNS.items():
            recordings.start(name, *command, needs=["torchvision"], environment={"GPU_TURNS": turns})
        recordings.wait()

    def diff(*names):
        traces = [recordings.trace(name).path for name in names]
        return json.loads(subprocess.check_output([KERNTAP, "diff", *traces, "--format", "json"]))

    return diff


def test_the_layers_that_gain_from_bf16_are_named(diff, figure):
    document = diff("fp32", "bf16")
    figure(f"step {ms(document['totals']['before_ns'])} to {ms(document['totals']['after_ns'])}")
    verdicts = {row["layer"]: row["verdict"] for row in document["layers"]}
    assert [verdicts[layer] for layer in ("hidden.0", "hidden.2", "exact")] == ["faster", "faster", "same"]


@pytest.mark.parametrize("names", [("bf16", "bf16-again"), ("infer-first", "infer-again")], ids=["gpu", "host"])
def test_identical_runs_show_no_change(diff, figure, names):
    document = diff(*names)
    rows = [document["totals"], *document["rows"], *document["layers"], *document["steps"]]
    nearest = max(abs(row["change_ns"]) / row["noise_ns"] for row in rows)
    figure(
        f"step {document['totals']['change_percent']:+}%; of {len(rows)} rows, the most is {nearest:.0%} of its noise"
    )
    assert {row["verdict"] for row in rows} == {"same"}


@pytest.mark.parametrize("late", ["1", "none"])
def test_the_rank_with_a_planted_delay_is_named(recordings, figure, late):
    name = f"ranks-{late}"
    if not recordings.reuse:
        python_program("torch_ranks.py", "torch")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
        recordings.start_command(name, [*kerntap(name), *torchrun, PROGRAMS / "torch_ranks.py", late])
    trace = recordings.trace(name)
    rows = trace.rows("ranks")
    figure("; ".join(f"rank {row['rank']} waits {ms(row['wait_ns'])} of {ms(row['step_ns'])}" for row in rows))
    assert [row["straggler"] for row in rows] == [False, late == "1"]
    findings = [row["finding"] for row in trace.view()["advice"] if row["id"] == "straggler"]
    assert ["rank 1" in finding for finding in findings] == [True] * (late == "1")
    if late == "1":
        assert rows[0]["wait_ns"] == pytest.approx(20e6, rel=0.15)
