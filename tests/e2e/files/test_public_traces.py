"""Real files from torch.profiler and nsys. docs/testing.md says where to get them; without them, these are skipped."""

import csv
import gzip
import json
from decimal import Decimal

import pytest
from foreign_files import public

TOTALS = {
    "tracelens/vit.json.gz": {"kernels": 154, "busy": 1225.3, "span": 7559.8},
    "tracelens/qwen.json.gz": {"kernels": 1465, "kernel": 45432.7, "busy": 45647.3, "span": 49652.8},
    "hta/training.json.gz": {"kernels": 4350, "kernel": 468153.6, "span": 480029.2},
    "hta/rank-0.json.gz": {"kernels": 1154, "kernel": 606519},
    "hta/rank-1.json.gz": {"kernels": 1104, "kernel": 651026},
}


@pytest.mark.parametrize("name", TOTALS)
def test_totals_of_torch_profiler(kerntap, name):
    trace = kerntap.trace(public(name))
    found = {key: round(trace.totals[f"{key}_ns"] / 1000, 1) for key in TOTALS[name] if key != "kernels"}
    assert found | {"kernels": trace.totals["kernels"]} == TOTALS[name]
    assert trace.notes == []


def test_busy_time_is_exact_where_floats_are_not(kerntap):
    """The published 472,462.5 µs comes of reading the times as floats, which at that size step by 250 ns."""
    path = public("hta/training.json.gz")

    def busy(number):
        events = json.loads(gzip.decompress(path.read_bytes()), parse_float=number)["traceEvents"]
        work = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
        total = until = 0
        for start, end in sorted((event["ts"], event["ts"] + event["dur"]) for event in work):
            total, until = total + max(0, end - max(start, until)), max(until, end)
        return total

    assert busy(float) == 472462.5
    assert kerntap.trace(path).totals["busy_ns"] == 1000 * busy(Decimal) == 472_454_441


@pytest.mark.parametrize(("name", "totals"), [("before", (4010, 535_200_650)), ("after", (3587, 488_835_406))])
def test_totals_of_nsys(kerntap, name, totals):
    trace = kerntap.trace(public(f"nsys-ai/mfu_2gpu_{name}.sqlite"))
    assert (trace.totals["kernels"], trace.totals["kernel_ns"]) == totals
    assert (trace.notes, trace.health["processes"]) == ([], 2)


@pytest.mark.parametrize("model", ["vit", "qwen"])
def test_products_agree_with_tracelens(kerntap, model):
    rows = kerntap.trace(public(f"tracelens/{model}.json.gz")).rows("ops")
    with public(f"tracelens/{model}.GEMM.csv").open(encoding="utf-8") as file:
        products = list(csv.DictReader(file))
    assert len(products) == sum(row["op"].endswith("mm") for row in rows) > 0
    for theirs in products:
        shapes = [sizes for sizes in json.loads(theirs["Input Dims_first"]) if sizes]
        (ours,) = [row for row in rows if (row["op"], row["shapes"]) == (theirs["name"], shapes)]
        bias = int(theirs["param: M"]) * int(theirs["param: N"]) * (theirs["param: bias"] == "True")
        assert ours["executed_flops"] == ours["flops"] + bias == round(float(theirs["GFLOPS_first"]) * 1e9)
        assert ours["bytes"] == round(float(theirs["Data Moved (MB)_first"]) * 2**20)
        assert ours["calls"] == int(theirs["name_count"])
        assert ours["gpu_ns"] == pytest.approx(float(theirs["Kernel Time (µs)_sum"]) * 1000, rel=1e-3)


def test_kernels_without_a_launch_are_kept(kerntap):
    launches = kerntap.trace(public("tracelens/qwen.json.gz")).rows("launches")
    assert sum(launch["thread"] is None for launch in launches) == 436


def test_two_ranks(kerntap):
    trace = kerntap.trace(public("hta/rank-1.json.gz"), public("hta/rank-0.json.gz"))
    assert [(row["rank"], row["kernels"]) for row in trace.view("summary")["processes"]] == [(0, 1154), (1, 1104)]
    assert [row["rank"] for row in trace.rows("steps")] == [0, 0, 1, 1]
