"""Sampling never hangs or harms, graphs can be seen whole, and a profiler in the program gets CUPTI."""

import re

import pytest
from gpu_harness import WITHOUT_CUPTI, python_program, require_same_counts
from test_gpu_losses import PENDING_STATUS


def eager_and_graphs(trace):
    return trace.calls["eager"], sum(calls for name, calls in trace.calls.items() if name.startswith("(graph"))


@pytest.mark.parametrize(
    "environment",
    [{}, {"CUDA_LAUNCH_BLOCKING": "1"}, {"CUDA_MODULE_LOADING": "EAGER"}],
    ids=["lazy", "blocking", "eager"],
)
def test_many_threads_share_streams_and_capture(lab, figure, environment):
    (trace,) = lab.profile_unharmed([lab.build("threads"), "16", "6", "100", "recapture"], WITHOUT_CUPTI | environment)
    figure(f"{lab.runs[-1].seconds:.1f} s, {lab.runs[-2].seconds:.1f} s bare; notes {sorted(trace.notes)}")
    trace.require_whole("sample")
    assert trace.calls["eager"] == 16 * 500
    # On a busy host the budget for reading graphs may run out, and a replay's three nodes are then one row.
    unread = re.search(
        r"in ([\d,]+) replays, because the program builds or updates graphs too often", str(trace.health)
    )
    assert trace.calls["node"] + 3 * int(unread[1].replace(",", "") if unread else 0) == 16 * 300
    assert ("ungated" in trace.notes) or "CUDA_LAUNCH_BLOCKING" not in environment


def test_a_global_capture_outlasts_the_collection_of_timings(lab):
    (trace,) = lab.profile_unharmed([lab.build("graph_replay"), "500"], WITHOUT_CUPTI)
    require_same_counts(trace.calls, {"uncaptured": 5, "first": 10, "second": 10, "third": 10})
    assert all(row["total_ns"] for row in trace.rows("kernels"))


def test_a_context_reset(lab):
    _, trace = lab.profile([lab.build("device_reset")], "--mode", "sample")
    require_same_counts(trace.calls, {"first_context": 40, "second_context": 60})
    assert all(row["total_ns"] for row in trace.rows("kernels"))
    assert not trace.notes


def test_a_full_queue(lab):
    _, trace = lab.profile([lab.build("pending_exit"), "1500", "1"], "--mode", "sample", status=PENDING_STATUS)
    assert trace.calls["spin"] == 1500


@pytest.mark.parametrize("graphs", ["whole", "sample"])
def test_graphs_are_made_and_replayed_by_many_threads(lab, graphs):
    _, trace = lab.profile([lab.build("threads"), "4", "4", "200", "recapture"], "--graphs", graphs)
    trace.require_whole()
    eager, whole = eager_and_graphs(trace)
    assert (eager, whole + trace.calls.get("node", 0) // 3) == (4000, 800)
    assert whole == 800 if graphs == "whole" else whole < 80


@pytest.mark.alone
def test_a_sampled_graph_does_not_spoil_the_times_of_other_kernels(lab, figure):
    _, trace = lab.profile([lab.build("threads"), "2", "2", "15000"], "--graphs", "sample")
    figure(f"{[(row['name'], row['min_ns'], row['median_ns'], row['max_ns']) for row in trace.rows('kernels')]}")
    trace.require_whole()
    require_same_counts(trace.calls, {"eager": 150_000, "node": 90_000})
    assert all(row["max_ns"] < 20_000_000 for row in trace.rows("kernels"))


@pytest.mark.parametrize("when", ["before", "after"])
def test_torch_profiler_gets_its_kernels(lab, when):
    (trace,) = lab.profile_unharmed([*python_program("torch_own_profiler.py", "torch"), when], {})
    assert lab.runs[-1].stdout.split() == ["50", "True"] * 2
    trace.require_whole("sample")
    assert "cupti-yielded" in trace.notes
    assert trace.totals["kernels"] == (250 if when == "after" else 200)
