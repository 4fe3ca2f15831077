"""In sample mode, an instrumented clone replaces some replays of a graph without changing what the program computes."""

import json
import re
from collections import Counter
from collections.abc import Callable

import pytest
from gpu_harness import Lab, Trace, python_program, require, require_same_counts

SAMPLE = ("--mode", "sample")
CASES = ["branches", "child", "child-updates", "captured", "streams"]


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
    counted = {name: calls for name, calls in trace.calls.items() if not name.startswith("(graph")}
    notes = [note["message"] for note in trace.health["notes"] if note["id"] == "graphs-whole"]
    require(not any("cannot mirror" in note for note in notes), f"an update was not followed: {notes}")
    # The replays whose kernels are not seen, as the budget for updates ran out.
    unseen = sum(
        int(found[1].replace(",", ""))
        for note in notes
        if "too often" in note and "are not listed" in note and (found := re.search(r"in ([\d,]+) replay", note))
    )
    missing = {name: ran[name] - counted.get(name, 0) for name in ran}
    if unseen:
        # Each replay runs three to six kernels, and `finish` once or twice.
        adds_up = 3 * unseen <= sum(missing.values()) <= 6 * unseen and unseen <= missing["finish"] <= 2 * unseen
        require(adds_up and min(missing.values()) >= 0, f"{unseen} replays do not account for {missing}: {notes}")
    else:
        require_same_counts(counted, ran)
    # Only a clone can give a kernel its time.
    require(
        unseen <= whole <= unseen + 500 * len(cases) and all(times[name] for name in ran),
        f"too few clones ran: {trace.health}",
    )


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
