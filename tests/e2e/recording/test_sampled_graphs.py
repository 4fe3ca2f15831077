"""Kernels inside CUDA graphs, in sample mode. The fake's timestamps are exact, so the estimates can be too."""

import json
import subprocess

import pytest
from harness import python
from toolchain import ROOT

SAMPLE = ("--mode", "sample")
CHAIN = {"first": 120, "second": 120, "third": 120}

MODEL = """
    class Block(nn.Module):
        def __init__(self, ns):
            super().__init__()
            self.ns = ns

        def forward(self):
            gpu.launch("gemm", self.ns, stream=1)
            gpu.launch("relu", 2000, stream=1)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.small, self.large = Block(4000), Block(90_000)

        def forward(self):
            self.small()
            self.large()

    net = Net()
    with gpu.capture() as graph:
        net()
        gpu.range_push("tail")
        gpu.launch("softmax", 7000, stream=1)
        gpu.range_pop()
    gpu.profiler_start()
    for _ in range(300):
        gpu.replay(graph)
        gpu.sync()
"""


def record_case(kerntap, build, case, **options):
    """Checks that the program does what it does unprofiled. Returns the trace, and how many replays were clones."""
    command = [build.program("graph_edits", build.driver()), case]
    trace = kerntap.record(command, *SAMPLE, **options)
    *outcome, clones = trace.stdout.split()
    assert outcome == kerntap.bare(command).stdout.split()[:3], "the digest, the overlaps or the graphs left differ"
    return trace, int(clones)


@pytest.mark.parametrize("flags", [[], ["--profile-from-start", "off"]], ids=["all", "captured-before-the-window"])
def test_kernels_have_the_counts_times_layers_and_lines_of_a_trace(kerntap, write_program, flags):
    command = write_program(MODEL)
    traced = kerntap.record(command, *flags, output="traced.ktap")
    sampled = kerntap.record(command, *SAMPLE, *flags)
    assert (sampled.notes, sampled.calls) == ([], {"gemm": 600, "relu": 600, "softmax": 300})
    for view, keys in [
        ("kernels", ["name", "calls", "total_ns"]),
        ("layers", ["model", "layer", "kernels", "self_ns"]),
        ("lines", ["line", "gpu_ns"]),
    ]:
        ours, theirs = ([[row[key] for key in keys] for row in trace.rows(view)] for trace in (sampled, traced))
        assert ours == theirs
    assert all(0 < row["error_percent"] < 20 for row in sampled.rows("kernels"))
    assert [row["kernels"] for row in sampled.rows("steps")] == [5] * 300


def test_copies_and_memsets_are_listed(kerntap):
    program = python("""
        with gpu.capture() as graph:
            gpu.copy(gpu.DEVICE_TO_DEVICE, 5000, stream=1)
            gpu.memset(3000, stream=1)
            gpu.launch("node", stream=1)
        for _ in range(50):
            gpu.replay(graph), gpu.sync()
    """)
    traces = [kerntap.record(program, "--mode", mode, output=f"{mode}.ktap") for mode in ["trace", "sample"]]
    traced, sampled = ({row["layer"]: row["self_ns"] for row in trace.rows("layers")} for trace in traces)
    assert sampled == traced
    assert sampled["(copies)"] == 50 * 8000


@pytest.mark.parametrize("flags", [[], ["--profile-from-start", "off"]], ids=["all", "captured-before-the-window"])
def test_captured_copies_and_memsets_have_their_own_layers_and_lines(kerntap, write_program, flags):
    command = write_program("""
        class Clear(nn.Module):
            def forward(self):
                gpu.memset(3000, stream=1)
                gpu.launch("node", stream=1)

        with gpu.capture() as graph:
            gpu.copy(gpu.DEVICE_TO_DEVICE, 5000, stream=1)
            Clear()()
        gpu.profiler_start()
        for _ in range(20):
            gpu.replay(graph), gpu.sync()
    """)
    traces = [kerntap.record(command, "--mode", mode, *flags, output=f"{mode}.ktap") for mode in ["trace", "sample"]]
    for view, keys in [("lines", ["line", "gpu_ns"]), ("layers", ["model", "self_ns"])]:
        traced, sampled = ([[row[key] for key in keys] for row in trace.rows(view)] for trace in traces)
        assert sampled == traced
    assert len(traces[1].rows("lines")) == 3


def test_the_steps_of_a_thread_that_overtakes_another_have_times(kerntap):
    program = python("""
        import threading, time

        def replay(graph, stream, count):
            for _ in range(count):
                gpu.replay(graph, stream), gpu.sync(stream)

        threads = []
        for stream, ns, count in [(1, 20_000_000, 10), (2, 500_000, 200)]:
            with gpu.capture(stream) as graph:
                gpu.launch("kernel %d" % stream, ns, stream=stream)
            threads.append(threading.Thread(target=replay, args=(graph, stream, count)))
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """)
    walls = sorted(row["wall_ns"] for row in kerntap.record(program, *SAMPLE).rows("steps"))
    assert len(walls) >= 200
    assert walls[len(walls) // 4] > 100_000


FOLLOWED = [
    *["chain", "branches", "child", "programmatic", "priorities", "source", "reuse", "reset", "streams", "threads"],
    *["parameters", "arguments", "any-parameters", "memset", "copy", "enabled", "update", "update-branches"],
    *["child-node", "child-update"],
]


@pytest.mark.parametrize("case", FOLLOWED)
def test_a_clone_does_what_the_graph_would(kerntap, build, case):
    sampled, clones = record_case(kerntap, build, case)
    traced = kerntap.record([build.program("graph_edits", build.driver()), case], output="traced.ktap")
    assert (sampled.notes, sampled.calls) == ([], traced.calls)
    assert sampled.column("kernels", "total_ns") == pytest.approx(traced.column("kernels", "total_ns"), rel=0.001)
    assert 4 <= clones < sampled.calls["first"] / 2


@pytest.mark.parametrize(
    ("case", "reason", "has_nodes"),
    [
        ("host", "host node", True),
        ("allocation", "allocates", True),
        ("event", "event", True),
        ("launch-order", "edge", True),
        ("collective", "communication kernel", True),
        ("conditional", "conditional node", False),
        ("future-node", "unknown type", False),
        ("device-launch", "kernels may launch", False),
        ("device-updatable", "kernels may launch or update", False),
    ],
)
def test_a_graph_that_cannot_be_cloned_is_timed_whole(kerntap, build, case, reason, has_nodes):
    trace, clones = record_case(kerntap, build, case)
    assert clones == 0
    assert reason in trace.message("graphs-whole")
    calls = {name: count for name, count in trace.calls.items() if "nccl" not in name}
    assert calls == {"(graph 1)": 120, **(CHAIN if has_nodes else {})}
    times = {name: time for name, time in trace.column("kernels", "total_ns").items() if time is not None}
    assert times == {"(graph 1)": pytest.approx(120 * 62_000, rel=0.1)}


@pytest.mark.parametrize("environment", [{}, {"FAKE_CUDA_HIDES_CHILD_NODES": 1}], ids=["found", "hidden"])
def test_a_node_has_the_line_that_added_it_or_its_child_graph(kerntap, build, environment):
    trace, _ = record_case(kerntap, build, "child-update", env=environment)
    source = (ROOT / "tests/programs/graph_edits.c").read_text().splitlines()
    kernels = {source[row["line"] - 1].split("(")[1]: row["kernels"] for row in trace.rows("lines")}
    assert kernels == {"cuGraphAddKernelNode": 4 * 120, "cuGraphAddChildGraphNode": 4 * 120}


def test_a_child_graph_is_updated_although_its_nodes_are_not_found_in_the_clone(kerntap, build):
    trace, clones = record_case(kerntap, build, "child-update", env={"FAKE_CUDA_HIDES_CHILD_NODES": 1})
    assert (trace.notes, trace.calls["other"], clones >= 4) == ([], 80, True)


@pytest.mark.parametrize(
    ("case", "reason"), [("child-disabled", "cuGraphExecChildGraphNodeSetParams"), ("failed-update", "failed")]
)
def test_no_clone_runs_after_an_update_that_is_not_followed(kerntap, build, case, reason):
    trace, clones = record_case(kerntap, build, case)
    assert 0 < clones < 20
    assert trace.calls["(graph 1)"] == 100
    assert "100 replays" in trace.message("graphs-whole")
    assert reason in trace.message("graphs-whole")


@pytest.mark.parametrize(
    "variable",
    [
        "FAKE_CUDA_GRAPH_FAILS=cuGraphClone",
        "FAKE_CUDA_GRAPH_FAILS=cuGraphRemoveDependencies_v2",
        "FAKE_CUDA_MEMORY=1000",
    ],
)
def test_a_clone_that_cannot_be_built_leaves_exact_counts(kerntap, build, variable):
    trace, clones = record_case(kerntap, build, "chain", env=dict([variable.split("=")]))
    assert (clones, trace.notes, trace.calls) == (0, ["graphs-whole"], {"(graph 1)": 120, **CHAIN})


def test_nodes_that_are_not_found_in_the_clone_are_read_from_it(kerntap, build):
    trace, _ = record_case(kerntap, build, "chain", env={"FAKE_CUDA_GRAPH_FAILS": "cuGraphNodeFindInClone"})
    assert (trace.notes, trace.calls) == ([], CHAIN)


def test_the_order_of_launches_outlasts_the_recording(kerntap, build):
    command = [build.program("graph_edits", build.driver()), "streams"]
    bare = kerntap.bare(command).stdout.split()
    *outcome, clones = kerntap.record(command, *SAMPLE, "--duration", "0.1").stdout.split()
    assert (outcome, int(clones) > 0) == (bare[:3], True)


def test_no_clone_is_shown_to_the_programs_own_profiler(kerntap):
    program = python("""
        import ctypes
        gpu.init()
        cupti, subscriber = ctypes.CDLL("libcupti.so.13"), ctypes.c_void_p()
        callback = ctypes.CFUNCTYPE(None)(lambda: None)
        assert cupti.cuptiSubscribe(ctypes.byref(subscriber), callback, None) == 0
        with gpu.capture() as graph:
            gpu.launch("node", stream=1)
        for _ in range(20):
            gpu.replay(graph), gpu.sync()
        print(ctypes.CDLL("libcuda.so.1").fakeInstrumentedReplays())
    """)
    trace = kerntap.record(program, *SAMPLE)
    assert (trace.stdout, trace.calls) == ("0\n", {"(graph 1)": 20, "node": 20})
    assert "its own profiler" in trace.message("graphs-whole")


def test_an_old_driver_times_graphs_whole(kerntap, write_program):
    kerntap.install("11.8")
    trace = kerntap.record(write_program(MODEL), *SAMPLE)
    assert trace.calls == {"(graph 1)": 300}
    assert "older than CUDA 12.3" in trace.message("graphs-whole")


def test_a_server_with_more_clones_than_fit_has_times_for_all(kerntap):
    program = python("""
        graphs = []
        for size in range(200):
            with gpu.capture() as graph:
                gpu.launch("size %d" % size, 1000 + size, 80, stream=1)
            graphs.append(graph)
        for graph in graphs * 4:
            gpu.replay(graph), gpu.sync()
    """)
    trace = kerntap.record(program, *SAMPLE)
    by_name = trace.column("kernels", "total_ns")
    times = [by_name[f"size {size}"] for size in range(200)]
    assert all(time in (None, 320 * (1000 + size)) for size, time in enumerate(times))
    # The budgets are of wall time, so a busy machine can use them up.
    assert None not in times or "the time budget for measuring was used up" in trace.message("graphs-whole")


def test_a_long_run_keeps_every_step_and_exact_sums(kerntap):
    program = python("""
        with gpu.capture() as graph:
            gpu.launch("many", 200, 299, stream=1)
            gpu.launch("one", 5000, stream=1)
        for _ in range(7000):
            gpu.replay(graph)
        gpu.sync()
    """)
    trace = kerntap.record(program, *SAMPLE)
    assert (trace.notes, trace.calls) == (["graphs-folded"], {"many": 7000 * 299, "one": 7000})
    assert trace.column("kernels", "total_ns") == {"many": 7000 * 299 * 200, "one": 7000 * 5000}
    assert len(trace.rows("steps")) == 7000
    assert trace.path.stat().st_size < 100_000
    (row,) = json.loads(trace.render("kernels", "json", "--steps", "10:20", "--kernels", "one"))["rows"]
    assert (row["name"], row["calls"], row["total_ns"]) == ("one", 10, 50_000)


def test_the_timestamp_kernel_assembles(build):
    """The fake runs no code, so the PTX is taken from the library's source and given to the real assembler."""
    source = (ROOT / "inject/src/graphs/timestamp.ptx").read_text()
    for target in ["sm_75", "sm_90", "sm_120"]:
        symbols = subprocess.check_output(["nm", build.cubin(source, target)], text=True)
        assert "kerntap_timestamp" in symbols
        assert "kerntap_slots" in symbols
