"""What is recorded of CUDA C++ programs with a static runtime, with CUPTI and without."""

import socket
from collections import Counter
from collections.abc import Callable

import pytest
from gpu_harness import KERNTAP, WITHOUT_CUPTI, Lab, Trace, require_same_counts

SHAPES = {
    ("void kinds::chevrons<7>(unsigned int*)", (2, 2, 1), (32, 2, 1)): 10,
    ("by_call", (1, 2, 4), (8, 2, 2)): 7,
    ("extended", (8, 1, 1), (32, 1, 1)): 5,
    ("cooperative", (2, 1, 1), (128, 1, 1)): 3,
}
BUFFER_BYTES = 1024

default_streams = pytest.mark.parametrize("stream", ["legacy", "per-thread"])


def api_calls(trace: Trace) -> dict[str, int]:
    return {row["name"]: row["calls"] for row in trace.rows("api")}


@default_streams
def test_every_kind_of_launch_is_traced(lab: Lab, stream: str) -> None:
    (trace,) = lab.profile_unharmed([lab.build("launch_kinds", f"--default-stream={stream}")], {})
    require_same_counts(trace.shapes, SHAPES)
    trace.require_sound()

    copies = trace.view()["copies"]
    # Three copies and a memset.
    assert sum(row["calls"] for row in copies) == 4, copies
    assert sum(row["bytes"] for row in copies) == 4 * BUFFER_BYTES, copies
    assert 0 < trace.totals["kernel_ns"] < trace.totals["busy_ns"] <= trace.totals["span_ns"]
    assert len(trace.view()["devices"]) >= 1

    api = api_calls(trace)
    assert sum(calls for name, calls in api.items() if "Launch" in name) == sum(SHAPES.values()), api
    assert api.get("cuLaunchKernel", 0) >= 17, api
    assert (api.get("cudaMemcpy"), api.get("cudaMalloc"), api.get("cudaGetDevice")) == (3, 2, None), api


@default_streams
def test_every_kind_of_launch_is_counted_without_cupti(lab: Lab, stream: str) -> None:
    (trace,) = lab.profile_unharmed([lab.build("launch_kinds", f"--default-stream={stream}")], WITHOUT_CUPTI)
    trace.require_whole("sample")
    require_same_counts(trace.shapes, SHAPES)
    assert "no-cupti" in trace.notes
    assert {row["duration_ns"] for row in trace.rows("launches")} == {None}


def test_api_all_records_every_call(lab: Lab) -> None:
    _, trace = lab.profile([lab.build("launch_kinds", "--default-stream=legacy")], "--api", "all")
    require_same_counts(trace.shapes, SHAPES)
    trace.require_sound()
    api = api_calls(trace)
    assert (api.get("cudaGetDevice"), api.get("cudaLaunchKernel"), api.get("cuLaunchKernel")) == (11, 17, None), api


@pytest.mark.parametrize("pause_ms", [0, 500], ids=["quick-capture", "capture-outlasts-flushes"])
def test_graph_kernels_are_tied_to_their_launches(lab: Lab, pause_ms: int) -> None:
    (trace,) = lab.profile_unharmed([lab.build("graph_replay"), str(pause_ms)], {})
    require_same_counts(trace.calls, {"uncaptured": 5, "first": 10, "second": 10, "third": 10})
    trace.require_sound()
    replays = Counter(row["correlation"] for row in trace.rows("launches") if row["name"] != "uncaptured")
    assert list(replays.values()) == [3] * 10, replays
    assert api_calls(trace).get("cuGraphLaunch") == 10, api_calls(trace)


def test_captured_launches_are_not_counted_without_cupti(lab: Lab) -> None:
    (trace,) = lab.profile_unharmed([lab.build("graph_replay"), "0"], WITHOUT_CUPTI)
    trace.require_whole("sample")
    require_same_counts(trace.calls, {"uncaptured": 5, "first": 10, "second": 10, "third": 10})


def test_nvtx_ranges_get_their_kernels(lab: Lab) -> None:
    _, trace = lab.profile([lab.build("nvtx_ranges")])
    trace.require_sound()
    assert trace.totals["kernels"] == 27
    rows = trace.rows("ranges")
    for name, expected in {"outer": (1, 14), "inner": (3, 12), "started": (1, 5), "registered": (1, 6)}.items():
        found = [row for row in rows if row["name"].endswith(name)]
        assert [(row["calls"], row["kernels"]) for row in found] == [expected], (name, rows)
        assert 0 < found[0]["gpu_ns"] < trace.totals["kernel_ns"], rows


def test_demo_profiles_its_own_workload(lab: Lab, figure: Callable[[str], None]) -> None:
    run = lab.run([KERNTAP, "demo", "-o", lab.trace_path()])
    trace = Trace(lab.trace_path())
    figure(f"{trace.totals['kernels']} kernels, {trace.path.stat().st_size:,} bytes, {run.seconds:.1f} s")
    trace.require_sound()
    assert trace.totals["kernels"] > 0
    # The embedded recording, which the demo falls back on, was made on another host.
    assert [worker["host"] for worker in trace.workers] == [socket.gethostname()], trace.workers
