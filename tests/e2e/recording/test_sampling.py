"""--mode sample. The fake's events read exactly what kerntap's offset takes off, so its estimates can be exact."""

import pytest
from harness import MILLISECOND, TEN_KERNELS, python

SAMPLE = ("--mode", "sample")

# Far more launches than the first burst of stack walks. All layers run one kernel, each for a time of its own.
BLOCKS = """
    class Block(nn.Module):
        def __init__(self, ns):
            super().__init__()
            self.ns = ns

        def forward(self):
            gpu.range_push("block")
            gpu.launch("gemm", self.ns)
            gpu.range_pop()
            gpu.launch("relu", 2000)

    blocks = nn.Sequential(*[Block(ns) for ns in [4000, 4000, 30_000, 4000, 90_000]])
    for step in range(4000):
        for block in blocks._modules.values():
            block()
        gpu.launch("loss", 5000)
        if step % 1000 == 999:
            gpu.launch("rare", 20 * MS)
"""


def test_counts_are_exact_and_times_match_a_trace(kerntap, write_program):
    command = write_program(BLOCKS)
    traced, sampled = kerntap.record(command, output="traced.ktap"), kerntap.record(command, *SAMPLE)
    assert (sampled.health["mode"], sampled.notes, sampled.totals["estimated"]) == ("sample", [], True)
    assert sampled.calls == traced.calls
    for view, key, time in [("kernels", "name", "total_ns"), ("lines", "line", "gpu_ns"), ("ranges", "name", "gpu_ns")]:
        truth = {row[key]: row[time] for row in traced.rows(view)}
        for row in sampled.rows(view):
            assert row[time] == pytest.approx(truth[row[key]], rel=min(0.25, row["error_percent"] / 100))
    layers = {row["model"]: row["kernels"] for row in traced.rows("layers")}
    assert {row["model"]: row["kernels"] for row in sampled.rows("layers")} == layers
    assert len(sampled.rows("steps")) == 4000
    assert sampled.path.stat().st_size < traced.path.stat().st_size


# So many shapes, each run a few times, use up the extra timings.
TUNING = """
        for blocks in range(1, 6001):
            for _ in range(8):
                gpu.launch_blocks("candidate", 2000, blocks)
            gpu.sync()
"""


@pytest.mark.parametrize("tuning", ["", TUNING], ids=["once-each", "repeatedly"])
def test_a_short_loop_after_an_autotuner_has_timings_of_its_own(kerntap, write_program, tuning):
    program = write_program(f"""
        import random

        for candidate in random.Random(0).choices(range(100), k=8000):
            gpu.launch(f"candidate_{{candidate}}", 2000)
        {tuning}
        for step in range(20):
            for layer, ns in enumerate([5000, 40_000, 10_000, 80_000] * 3):
                gpu.launch(f"norm_{{layer}}", 2000)
                gpu.launch("gemm", ns)
            gpu.sync()
    """)
    totals = kerntap.record(program, *SAMPLE).column("kernels", "total_ns")
    assert totals["gemm"] == pytest.approx(20 * 3 * 135_000, rel=0.02)


def test_a_capped_grid_is_estimated_for_each_of_its_places_where_shapes_vary(kerntap, write_program):
    program = write_program("""
        for step in range(40):
            for layer in range(12):
                gpu.launch_blocks(f"fill_{layer}", 2000, 1000 + step)
                if layer == 7:
                    gpu.launch_blocks("index_add", MS, 1056)
                else:
                    gpu.launch_blocks("index_add", 20_000, 1056)
            gpu.sync()
    """)
    totals = kerntap.record(program, *SAMPLE).column("kernels", "total_ns")
    assert totals["index_add"] == pytest.approx(40 * (MILLISECOND + 11 * 20_000), rel=0.02)


def test_the_handover_from_a_download_is_not_counted_as_the_next_kernels_time(kerntap):
    program = python("""
        from concurrent.futures import ThreadPoolExecutor

        other_thread = ThreadPoolExecutor(1)
        for _ in range(50):
            gpu.copy(gpu.DEVICE_TO_HOST, 4, stream=1)
            gpu.sync()
            gpu.launch("on another stream", 6000, stream=2)
            other_thread.submit(gpu.launch, "after a download", 6000, stream=1).result()
            gpu.launch("after a kernel", 6000, stream=1)
    """)
    trace = kerntap.record(program, *SAMPLE)
    assert list(trace.column("kernels", "median_ns").values()) == [6000] * 3
    errors = trace.column("kernels", "error_percent")
    assert errors["after a download"] > errors["after a kernel"] + 25


def test_the_error_bar_covers_a_wait_for_another_streams_kernel(kerntap):
    def error_percent(second_stream):
        program = python(f"""
            for _ in range(30):
                gpu.launch("blur", 2_000_000, stream=1)
                gpu.launch("blur", 4_000_000, stream={second_stream})
                gpu.launch("checksum")
                gpu.sync()
        """)
        trace = kerntap.record(program, *SAMPLE, output=f"{second_stream}.ktap")
        return trace.column("kernels", "error_percent")["blur"]

    # On its own stream, the second may have waited for the first and then run for 2 ms too.
    assert error_percent(2) > 25
    assert error_percent(1) < 15


def test_kernels_that_were_never_timed_have_a_note(kerntap):
    program = python("""
        gpu.launch("timed", 5000, count=10, stream=2)
        with gpu.capture():
            gpu.launch("beside a capture", 5000, count=10, stream=2)
    """)
    trace = kerntap.record(program, *SAMPLE)
    assert trace.column("kernels", "total_ns") == {"timed": 50_000, "beside a capture": None}
    assert trace.message("untimed-kernels").startswith("10 launches")
    assert "10 without times" in trace.stderr


def test_estimates_are_marked(kerntap, write_program):
    trace = kerntap.record(write_program("for _ in range(20): gpu.launch('a', MS); gpu.launch('b', 3 * MS)"), *SAMPLE)
    assert all(0 < row["error_percent"] < 5 for view in ["kernels", "lines", "steps"] for row in trace.rows(view))
    assert {row["copy_ns"] for row in trace.rows("steps")} == {0}
    assert trace.view("summary")["step"]["compute_ns"] == 4 * MILLISECOND
    for mark in ["estimated from samples", "Step ~4.", "±3%"]:
        assert mark in trace.stderr


def test_a_view_that_needs_the_timeline_says_so(kerntap):
    document = kerntap.record(TEN_KERNELS, *SAMPLE).view("launches")
    (note,) = document["health"]["notes"]
    assert (note["id"], "kerntap --mode trace" in note["message"]) == ("needs-trace", True)
    assert [row["duration_ns"] for row in document["rows"]] == [None] * 10


def test_cupti_is_not_even_loaded(kerntap):
    assert kerntap.record(TEN_KERNELS, *SAMPLE, env={"FAKE_CUPTI_LOG": "loaded"}).totals["kernel_ns"] == 10_000
    assert kerntap.files() == ["out.ktap"]


def test_a_long_kernel_that_runs_once_is_timed(kerntap):
    (row,) = kerntap.record(python("gpu.launch('solver', 300_000_000)"), *SAMPLE).rows("kernels")
    assert row["total_ns"] == pytest.approx(300 * MILLISECOND, rel=0.1)


def test_each_graph_can_be_timed_whole(kerntap):
    program = python("""
        graphs = []
        for count in [3, 10]:
            with gpu.capture() as graph:
                gpu.launch("node", 20_000, count, stream=1)
            graphs.append(graph)
        for graph in graphs * 50:
            gpu.replay(graph)
    """)
    trace = kerntap.record(program, *SAMPLE, "--graphs", "whole")
    assert trace.notes == []
    assert trace.column("kernels", "total_ns") == {"(graph 1)": 50 * 60_000, "(graph 2)": 50 * 200_000}


def test_advice_works_from_samples(kerntap, write_program):
    source = """
        for _ in torch.utils.data.DataLoader(12, seconds=0.03):
            gpu.launch("ampere_sgemm_128x64_nn", 10 * MS)
            gpu.launch("relu")
            gpu.sync()
    """
    assert "data-loader" in [row["id"] for row in kerntap.record(write_program(source), *SAMPLE).rows("advice")]


def test_kernels_go_to_their_own_gpu(kerntap):
    program = python("""
        for device in [0, 1] * 10:
            gpu.set_device(device)
            gpu.launch("kernel", 1000 + 8000 * device, count=5)
    """)
    path = kerntap.record(program, *SAMPLE, env={"FAKE_CUDA_DEVICES": 2}).path
    assert [kerntap.trace(path, "--device", gpu).totals["kernel_ns"] for gpu in "01"] == [50_000, 450_000]


@pytest.mark.parametrize("variable", ["CUDA_LAUNCH_BLOCKING", "FAKE_CUDA_LAUNCHES_WAIT"])
def test_a_launch_that_waits_for_the_gpu_never_hangs(kerntap, variable):
    trace = kerntap.record(python("gpu.launch('kernel', 200_000, count=2000); gpu.sync()"), *SAMPLE, env={variable: 1})
    assert (trace.calls, trace.notes) == ({"kernel": 2000}, ["ungated"])
    assert trace.totals["kernel_ns"] >= 2000 * 198_000


def test_a_collective_is_never_held_back(kerntap):
    trace = kerntap.record(python("gpu.launch('ncclDevKernel_AllReduce', 1_000_000, count=50)"), *SAMPLE)
    assert trace.notes == ["ungated"]


def test_threads_may_capture_and_launch_side_by_side(kerntap):
    program = python("""
        import threading

        def work(stream):
            for round in range(150):
                gpu.launch("eager %d" % (round % 20), 3000, 20, stream % 3)
                if stream > 3:
                    with gpu.capture(stream) as graph:
                        gpu.launch("captured", count=3, stream=stream)
                    time.sleep(0.003)

        gpu.init()
        [gpu.sync(stream) for stream in range(6)]
        threads = [threading.Thread(target=work, args=[stream]) for stream in range(6)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        gpu.sync()
    """)
    trace = kerntap.record(program, *SAMPLE)
    assert (trace.totals["kernels"], "captured" in trace.calls) == (6 * 150 * 20, False)


@pytest.mark.parametrize("release", ["13.0", "11.8"])
def test_events_are_not_used_after_their_context(kerntap, build, release):
    kerntap.install(release)
    trace = kerntap.record([build.program("ends_contexts", build.driver())], *SAMPLE)
    assert (trace.calls, trace.totals["kernel_ns"]) == ({"kernel": 600}, 600 * 20_000)


@pytest.mark.parametrize(("how", "runs"), [("recapture", 1), ("other-context", 201), ("no-context", 201)])
def test_a_launch_goes_by_its_stream(kerntap, build, how, runs):
    trace = kerntap.record([build.program("odd_streams", build.driver()), how], *SAMPLE, env={"FAKE_CUDA_DEVICES": 2})
    assert trace.calls == {"kernel": runs}
