"""In sample mode, an instrumented clone replaces some replays of a graph without changing what the program computes."""

import json
from collections import Counter
from collections.abc import Callable

import pytest
from gpu_harness import Lab, Trace, python_program, require, require_same_counts

SAMPLE = ("--mode", "sample")
CASES = ["branches", "child", "captured", "streams"]


@pytest.mark.parametrize("cases", [*([case] for case in CASES), CASES], ids=[*CASES, "threads"])
def test_results_are_equal_to_the_bit(lab: Lab, figure: Callable[[str], None], cases: list[str]) -> None:
    command = [lab.build("graph_updates"), *cases]
    bare = lab.run(command)
    run, trace = lab.profile(command, *SAMPLE)
    rows = trace.rows("kernels")
    whole = sum(row["calls"] for row in rows if row["name"].startswith("(graph"))
    times = {row["name"]: row["total_ns"] and row["total_ns"] // row["calls"] for row in rows}
    figure(f"{whole} replays without kernel times; ns per call {times}; {run.seconds:.1f} s, {bare.seconds:.1f} s bare")
    require(run.stdout == bare.stdout, f"printed {run.stdout!r} under kerntap, but {bare.stdout!r} bare")
    trace.require_whole("sample")
    ran = json.loads(bare.stdout.splitlines()[1])
    require_same_counts({name: calls for name, calls in trace.calls.items() if not name.startswith("(graph")}, ran)
    # Only a clone can give a kernel its time.
    require(whole <= 500 * len(cases) and all(times[name] for name in ran), f"too few clones ran: {trace.health}")


def test_a_pytorch_graph_has_the_layers_and_lines_of_a_trace(lab: Lab) -> None:
    command = python_program("torch_early_graph.py", "torch")
    runs = [
        lab.start_profile(command, "--mode", mode, "--profile-from-start", "off", name=mode)
        for mode in ("trace", "sample")
    ]
    for run, _ in runs:
        run.finish()
    (_, traced), (_, sampled) = runs

    def places(trace: Trace) -> Counter[tuple[str, str, int]]:
        return Counter((row["name"], row["layer"], row["line"]) for row in trace.rows("launches"))

    require("graphs-whole" not in sampled.notes, f"the graph was not cloned: {sampled.health}")
    require_same_counts(places(sampled), places(traced))
    assert {"first", "activation", "second"} <= {layer for _, layer, _ in places(sampled)}
    assert all(row["total_ns"] for row in sampled.rows("kernels") if "FillFunctor" not in row["name"])
