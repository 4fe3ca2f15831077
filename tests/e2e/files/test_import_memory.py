"""The memory view of torch.profiler's files that were recorded with profile_memory=True."""

import json
from collections import Counter

import pytest
from foreign_files import torch_trace, write
from harness import TIMEOUT
from interpreters import interpreter
from toolchain import PROGRAMS
from torch_memory_files import BEFORE, MB, RESERVED, training_with_memory


def holders(trace):
    return {(row["layer"], row["category"]): row["bytes"] for row in trace.rows("memory")}


def by_category(trace):
    sums = Counter()
    for row in trace.rows("memory"):
        sums[row["category"]] += row["bytes"]
    return sums


def summary(trace):
    return trace.view("summary")["memory"]


def test_the_peak_has_layers_and_categories_and_names_what_came_before(kerntap):
    trace = write(kerntap, training_with_memory())
    assert holders(trace) == {
        ("(before profiling)", "other"): BEFORE,
        ("Linear_0", "activations"): 45 * MB,
        ("Linear_0", "gradients"): 8 * MB,
        ("(optimizer)", "optimizer state"): 16 * MB,
    }
    assert {(row["file"], row["line"]) for row in trace.rows("memory") if row["layer"] == "Linear_0"} == {
        ("net.py", 20)
    }
    assert (summary(trace)["peak_bytes"], summary(trace)["reserved_bytes"]) == (169 * MB, RESERVED)


def test_a_file_without_stacks_still_has_categories(kerntap):
    data = training_with_memory()
    data["traceEvents"] = [event for event in data["traceEvents"] if event.get("cat") != "python_function"]
    expected = {"other": BEFORE, "activations": 45 * MB, "gradients": 8 * MB, "optimizer state": 16 * MB}
    assert by_category(write(kerntap, data)) == expected


def test_a_gradient_is_known_in_a_file_of_one_step(kerntap):
    assert by_category(write(kerntap, training_with_memory(range(2, 3))))["gradients"] == 8 * MB


def test_the_order_of_events_in_the_file_does_not_matter(kerntap):
    data = training_with_memory()
    expected = holders(write(kerntap, data))
    data["traceEvents"].reverse()
    assert holders(write(kerntap, data, "reversed.json")) == expected


def test_memory_events_change_no_time(kerntap):
    plain, with_memory = write(kerntap, torch_trace(), "plain.json"), write(kerntap, training_with_memory())
    assert plain.rows("memory") == []
    for view in ["layers", "steps", "lines"]:
        assert with_memory.rows(view) == plain.rows(view)


@pytest.mark.parametrize("fault", [{"Device Type": 0, "Device Id": -1}, {"Bytes": "N/A"}, {"Device Id": 2**40}])
def test_events_of_the_host_and_malformed_ones_are_left_out(kerntap, fault):
    data = training_with_memory()
    for event in data["traceEvents"]:
        if event["name"] == "[memory]":
            event["args"] |= fault
    trace = write(kerntap, data)
    assert trace.rows("memory") == []
    assert trace.totals["kernels"] == 16


def test_a_failure_has_its_size_step_and_line(kerntap):
    (failure,) = summary(write(kerntap, training_with_memory(fails=True)))["failures"]
    assert [failure[key] for key in ["requested_bytes", "step", "file", "line"]] == [900 * MB, 3, "net.py", 20]


def test_a_leak_is_found(kerntap):
    trace = write(kerntap, training_with_memory(range(2, 22), leak=3 * MB))
    assert summary(trace)["growth_bytes"] == 3 * MB


@pytest.mark.parametrize("largest", [0, 3, 7])
def test_cycles_share_one_peak_and_add_up_to_no_leak(kerntap, largest):
    for cycle in range(8):
        steps, activation = range(10 * cycle + 2, 10 * cycle + 5), (70 if cycle == largest else 40) * MB
        write(kerntap, training_with_memory(steps, activation, fails=cycle < 2), f"log/{7 - cycle}.json")
    trace = kerntap.trace("log")
    assert holders(trace)["Linear_0", "activations"] == 75 * MB
    assert sum(holders(trace).values()) == summary(trace)["peak_bytes"] == 199 * MB
    assert not summary(trace)["growth_bytes"]
    assert len(summary(trace)["failures"]) == 2


@pytest.mark.parametrize("stacks", ["stacks", "none"])
def test_a_file_of_the_real_pytorch_has_the_true_sizes(kerntap, stacks):
    """The CPU's allocator reports through the same events as CUDA's, so its events are relabelled as a GPU's."""
    command = [interpreter("torch"), PROGRAMS / "profile_memory.py", "real.json", stacks]
    parameters = int(kerntap.start_bare(command, env={"PYTHONPATH": ""}).finish(timeout=5 * TIMEOUT).stdout)
    data = json.loads((kerntap.folder / "real.json").read_text())
    allocations = [event["args"] for event in data["traceEvents"] if event["name"] == "[memory]"]
    for arguments in allocations:
        arguments |= {"Device Type": 1, "Device Id": 0}
    trace = write(kerntap, data)
    sums = by_category(trace)
    assert sums.total() == max(arguments["Total Allocated"] for arguments in allocations)
    assert sums["gradients"] == parameters
    assert sums["optimizer state"] == pytest.approx(2 * parameters, rel=0.001)
    if stacks == "stacks":
        assert holders(trace)["Linear_0", "gradients"] == (256 + 1) * 512 * 4
