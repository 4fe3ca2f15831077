"""Copies, synchronizations, allocations and collectives in sample mode, held against a trace of the same program."""

import time

import pytest
from advice_cases import CONVOLUTION, FP16, TO_NHWC
from harness import MILLISECOND, python
from interpreters import place
from toolchain import ROOT

SAMPLE = ("--mode", "sample")


@pytest.fixture
def both(kerntap):
    """Records a command traced, and then sampled."""

    def record(command, **options):
        return [
            kerntap.record(command, "--mode", mode, output=f"{mode}.ktap", **options) for mode in ["trace", "sample"]
        ]

    return record


@pytest.fixture
def transfers(build):
    return build.program("every_transfer", build.driver())


def copies(trace):
    return {row["name"]: row for row in trace.view("summary")["copies"]}


def test_every_transfer_is_counted_and_timed(both, transfers):
    traced, sampled = both([transfers], env={"FAKE_CUDA_DEVICES": 2})
    assert sampled.column("api", "calls") == traced.column("api", "calls")
    assert all(sampled.column("api", "total_ns").values())
    truth, estimates = copies(traced), copies(sampled)
    assert len(truth) == 7
    assert estimates.keys() == truth.keys()
    for name, row in estimates.items():
        assert (row["calls"], row["bytes"]) == (truth[name]["calls"], truth[name]["bytes"]), name
        # The timing of a copy that blocks includes the time that the host takes to wake up.
        if name != "device to host (pageable)":
            assert row["total_ns"] == pytest.approx(truth[name]["total_ns"], rel=0.25), name


def test_a_captured_copy_does_not_run(kerntap, transfers):
    trace = kerntap.record([transfers, "capture"], *SAMPLE, env={"FAKE_CUDA_DEVICES": 2})
    assert list(copies(trace)) == ["memset"]
    assert trace.column("api", "calls")["cuMemcpyHtoDAsync"] == 1


def test_a_kernel_waits_for_an_event_of_another_stream(both, transfers):
    for trace in both([transfers, "streams"], env={"FAKE_CUDA_DEVICES": 2}):
        assert trace.view("summary")["step"]["wall_ns"] == pytest.approx(4 * MILLISECOND, rel=0.05)


def test_a_synchronization_corrects_the_simulated_timeline(both, write_program):
    # Hardly any timing falls on the launches that are slow, so the estimates are too short.
    source = """
        for step in range(40):
            gpu.launch("first", 1000)
            gpu.launch("varying", 20_000 if step < 30 else 100_000, 300)
            gpu.sync()
    """
    for trace in both(write_program(source)):
        walls = sorted(row["wall_ns"] for row in trace.rows("steps")[31:])
        assert walls[4] == pytest.approx(30 * MILLISECOND, rel=0.15)
        idle = {row["cause"]: row["idle_ns"] for row in reversed(trace.rows("gaps"))}
        assert idle["blocking call"] < 100 * MILLISECOND


FAULTS = {
    "sync-in-step": """
        for step in range(12):
            gpu.launch(FP16, 40 * MS)
            gpu.copy(gpu.DEVICE_TO_HOST, 4); gpu.sync(0)  # fault
            for _ in range(20):
                gpu.launch("small", 1000)
                until = time.perf_counter() + 0.0003
                while time.perf_counter() < until: pass
    """,
    "pageable-copy": """
        for step in range(20):
            gpu.copy(gpu.HOST_TO_DEVICE, 8 * MS)  # fault
            gpu.launch(FP16, 2 * MS)
    """,
    "allocation": """
        for step in range(20):
            gpu.malloc_and_free(1 << 20)  # fault
            gpu.launch(FP16, 100_000)
            gpu.launch("update", 10_000)
    """,
    "host-work": """
        for step in range(12):
            gpu.launch(FP16, 5 * MS)
            gpu.sync()
            time.sleep(0.03)  # fault
            gpu.launch("update", 10_000)
    """,
    "data-loader": """
        for _ in torch.utils.data.DataLoader(12, seconds=0.03):  # fault
            gpu.copy(gpu.HOST_TO_DEVICE, 1000)
            gpu.launch(FP16, 5 * MS)
            gpu.sync()
    """,
}


@pytest.mark.parametrize("rule", FAULTS)
def test_the_steps_and_the_first_advice_are_those_of_a_trace(kerntap, both, write_program, rule):
    command = write_program(FAULTS[rule].replace("FP16", repr(FP16)))
    traced, sampled = both(command, env={"FAKE_CUDA_ALLOCATION_NS": 10 * MILLISECOND})
    assert len(sampled.rows("steps")) == len(traced.rows("steps")) > 0
    for trace in traced, sampled:
        first = trace.rows("advice")[0]
        assert (first["id"], first["file"], first["line"]) == (rule, *place(kerntap.folder / "train.py", "fault"))
    assert sampled.rows("advice")[0]["saving_ns"] == pytest.approx(traced.rows("advice")[0]["saving_ns"], rel=0.5)


def test_a_full_queue_is_not_taken_for_a_slow_host(both, write_program):
    source = f"""
        for step in range(30):
            gpu.launch({TO_NHWC!r}, 100_000, 100)
            gpu.launch({CONVOLUTION.format("f16f16_f16f32_f32")!r}, 100_000, 100)
            gpu.launch("void at::native::update(int)", 10_000, 20)
    """
    traced, sampled = both(write_program(source))
    assert [row["id"] for row in sampled.rows("advice")] == [row["id"] for row in traced.rows("advice")] != []


def test_calls_outside_a_burst_get_their_lines(kerntap, write_program):
    source = """
        for step in range(3000):
            gpu.launch("first", 100, 3)
            gpu.memset(100)  # one
            gpu.launch("second", 100, 3)
            gpu.memset(100)  # two
            gpu.memset(100)  # three
    """
    trace = kerntap.record(write_program(source), *SAMPLE)
    times = {row["line"]: row["gpu_ns"] for row in trace.rows("lines")}
    lines = [place(kerntap.folder / "train.py", comment)[1] for comment in ["one", "two", "three"]]
    assert None not in times
    assert [times[line] for line in lines] == [pytest.approx(3000 * 100, rel=0.2)] * 3


def test_a_second_model_with_known_kernels_is_not_taken_for_the_first(both, write_program):
    source = """
        class UNet(nn.Module):
            def forward(self):
                for _ in range(10):
                    gpu.launch("convolution", 1000), gpu.launch("norm", 1000), gpu.launch("add", 1000)

        class Decoder(nn.Module):
            def forward(self):
                gpu.launch("norm", 500_000), gpu.launch("convolution", 500_000), gpu.launch("convolution", 500_000)

        unet, decoder = UNet(), Decoder()
        for image in range(4):
            for step in range(100):
                unet()
            decoder()
            gpu.sync()
    """
    traced, sampled = both(write_program(source))
    kernels = [{row["model"]: row["kernels"] for row in trace.rows("layers")} for trace in (traced, sampled)]
    assert kernels[1] == kernels[0] == {"UNet": 12_000, "Decoder": 12}


def test_host_time_in_a_synchronization_is_named(kerntap, write_program):
    source = "for _ in range(10):\n    gpu.launch('kernel', 10 * MS)\n    gpu.sync()  # wait"
    document = kerntap.record(write_program(source), *SAMPLE).view("host")
    first = document["rows"][0]
    assert document["health"]["notes"] == []
    assert (first["cause"], first["line"]) == ("blocking call", place(kerntap.folder / "train.py", "wait")[1])
    assert first["idle_ns"] < first["host_ns"] / 2


@pytest.mark.parametrize("view", ["gaps", "api", "host"])
def test_a_recording_of_only_launches_says_so(kerntap, view):
    trace = kerntap.trace(ROOT / "tests" / "traces" / "everyday" / "graph_server-sample.ktap")
    assert "needs-trace" in [note["id"] for note in trace.view(view)["health"]["notes"]]
    assert view == "host" or trace.rows(view) == []
    assert trace.view("summary")["step"]["copy_ns"] is None


def test_the_late_rank_is_found(kerntap):
    # Each collective ends at the same moment on both ranks, however late either has come to it.
    program = python(f"""
        gpu.launch("ncclDevKernel_AllReduce")
        for step in range(20):
            start = {time.monotonic() + 3} + 0.06 * step
            time.sleep(max(0, start + (0.03 if os.environ["RANK"] == "1" else 0) - time.monotonic()))
            gpu.launch("compute", 1000)
            gpu.launch("ncclDevKernel_AllReduce", max(1000, int(1e9 * (start + 0.045 - time.monotonic()))))
            gpu.sync()
    """)
    (kerntap.folder / "traces").mkdir()
    for run in [kerntap.start("-o", "traces/%p.ktap", *SAMPLE, *program, env={"RANK": rank}) for rank in range(2)]:
        run.finish()
    early, late = kerntap.trace("traces").rows("ranks")
    assert (early["straggler"], late["straggler"]) == (False, True)
    assert late["late_ns"] == pytest.approx(30 * MILLISECOND, rel=0.25)


def test_a_collective_never_takes_the_time_of_another(kerntap):
    program = python("""
        for step in range(60):
            gpu.launch("ncclDevKernel_AllReduce", 100_000_000 if step == 41 else 1_000_000)
        gpu.sync()
    """)
    (row,) = kerntap.record(program, *SAMPLE).rows("kernels")
    assert (row["total_ns"], row["max_ns"]) == pytest.approx((159 * MILLISECOND, 100 * MILLISECOND), rel=0.1)


def test_frequent_collectives_are_timed_in_blocks(kerntap):
    program = python("""
        for step in range(100):
            gpu.launch("compute", 1000)
            gpu.launch("ncclDevKernel_AllReduce", 300_000, 100)
            gpu.sync()
    """)
    trace = kerntap.record(program, *SAMPLE)
    assert trace.calls["ncclDevKernel_AllReduce"] == 10_000
    assert "untimed-collectives" in trace.notes
    step = trace.view("summary")["step"]
    assert 10 < step["steady"] < 70
    assert step["comm_ns"] == pytest.approx(30 * MILLISECOND, rel=0.1)
