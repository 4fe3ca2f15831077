"""Steps. Most programs begin with a long kernel: the rest queue behind it, so the host's noise stays out."""

from statistics import median

import pytest
from harness import MILLISECOND, TEN_KERNELS
from interpreters import by_kernel

PARTS = ["compute_ns", "comm_ns", "copy_ns", "idle_ns"]


def column(trace, key):
    return [row[key] for row in trace.rows("steps")]


def kinds(trace):
    return [(row["kind"], row["steps"]) for row in trace.view("summary")["step_kinds"]]


def steps_of(trace, kernel):
    return [row["step"] for row in trace.rows("launches") if row["name"] == kernel]


def test_a_loop_without_python(kerntap, build, mode):
    trace = kerntap.record([build.program("step_loop")])
    assert column(trace, "step") == list(range(8))
    assert column(trace, "kernels") == [3] * 8
    assert column(trace, "phase") == ["warm-up"] + ["steady"] * 7
    assert column(trace, "steady") == [False] + [True] * 7
    assert column(trace, "compute_ns")[1:] == [6 * MILLISECOND] * 7
    # A sampled timeline is stretched to end when the last synchronization returns, however late the host wakes up.
    assert column(trace, "wall_ns")[1:] == [pytest.approx(6 * MILLISECOND, rel=0.3 if mode == "sample" else 0)] * 7
    assert steps_of(trace, "set_up") == [None]
    assert steps_of(trace, "a") == steps_of(trace, "c") == list(range(8))


def test_the_summary_gives_the_median_steady_step(kerntap, build):
    trace = kerntap.record([build.program("step_loop")])
    step = trace.view("summary")["step"]
    assert [step[key] for key in ["steps", "steady", "warm_up"]] == [8, 7, 1]
    assert [step[key] for key in ["wall_ns", *PARTS]] == [6 * MILLISECOND, 6 * MILLISECOND, 0, 0, 0]
    # Every launch is queued far ahead, so only the cost on the GPU counts.
    assert step["overhead_ns"] == 3 * 100
    assert "median of 7" in trace.stderr


def test_steps_can_be_chosen(kerntap, build):
    path = kerntap.record([build.program("step_loop")]).path
    some = kerntap.trace(path, "--steps", "2:5")
    assert some.calls == {"a": 3, "b": 3, "c": 3}
    assert column(some, "step") == steps_of(some, "b") == [2, 3, 4]
    assert kerntap.trace(path, "--steps", "steady").calls == {"a": 7, "b": 7, "c": 7}
    assert kerntap.trace(path, "--steps", "6:100").calls == {"a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize("steps", ["two", "5:2", "1:2:3"])
def test_a_malformed_choice_of_steps_is_refused(kerntap, steps):
    path = kerntap.record(TEN_KERNELS).path
    assert steps in kerntap.run("report", path, "--steps", steps, status=2).stderr


@pytest.fixture(params=[[], ["--no-python"]], ids=["with lines", "by kernels alone"])
def record(request, kerntap, write_program):
    return lambda source: kerntap.record(write_program(source), *request.param)


def test_repetitive_set_up_is_no_step(record):
    trace = record("""
        gpu.launch("hold", 200 * MS)
        for _ in range(100):
            gpu.launch("fill")
            gpu.launch("normal")
        for _ in range(10):
            for kernel in ["embed", "gemm", "softmax", "update"]:
                gpu.launch(kernel, MS)
    """)
    assert column(trace, "kernels") == [4] * 10
    assert set(steps_of(trace, "fill")) == {None}


def test_an_autotuning_first_step_is_warm_up(record):
    trace = record("""
        gpu.launch("hold", 200 * MS)
        for step in range(10):
            gpu.launch("embed", MS)
            if step == 0:
                for candidate in range(12):
                    gpu.launch(f"candidate_{candidate}", MS, count=3)
            for kernel in ["conv", "relu", "update"]:
                gpu.launch(kernel, MS)
    """)
    assert steps_of(trace, "update") == list(range(10))
    assert column(trace, "phase") == ["warm-up"] + ["steady"] * 9
    assert set(steps_of(trace, "candidate_5")) <= {0, None}
    assert trace.view("summary")["step"]["wall_ns"] == 4 * MILLISECOND


def test_repeated_blocks_are_not_steps(record):
    trace = record("""
        gpu.launch("hold", 200 * MS)
        for _ in range(5):
            gpu.launch("embed", 100_000)
            for _ in range(24):
                for kernel in ["norm", "gemm", "attention", "gemm"]:
                    gpu.launch(kernel, 100_000)
            gpu.launch("head", 100_000)
    """)
    assert column(trace, "kernels") == [98] * 5
    assert steps_of(trace, "embed") == steps_of(trace, "head") == list(range(5))


def test_evaluation_now_and_then_is_kept_out_of_the_steady_steps(record):
    trace = record("""
        gpu.launch("hold", 200 * MS)
        for step in range(20):
            for kernel in ["forward", "backward", "update"]:
                gpu.launch(kernel, MS)
            if step in [6, 13]:
                for _ in range(4):
                    gpu.launch("evaluate", MS)
                    gpu.launch("accuracy", MS)
    """)
    assert steps_of(trace, "update") == list(range(20))
    steady = [row for row in trace.rows("steps") if row["steady"]]
    assert len(steady) >= 15
    assert {row["compute_ns"] for row in steady} == {3 * MILLISECOND}
    assert not {row["step"] for row in steady} & set(steps_of(trace, "evaluate"))


def test_gradient_accumulation_makes_one_step(kerntap, write_program):
    command = write_program("""
        model, optimizer = nn.Sequential(nn.Linear("a", MS), nn.Linear("b", MS)), torch.optim.Adam(["adam"])
        for _ in range(5):
            for _ in range(4):
                model()
            optimizer.step()
    """)
    assert column(kerntap.record(command), "kernels") == [9] * 5


def test_each_replay_of_a_graph_is_a_step(record, mode):
    trace = record("""
        with gpu.capture() as graph:
            for kernel in ["gemm", "relu", "gemm", "relu"]:
                gpu.launch(kernel, MS, stream=1)
        gpu.launch("hold", 200 * MS)
        for _ in range(7):
            gpu.replay(graph)
    """)
    assert column(trace, "step") == list(range(7))
    assert column(trace, "compute_ns")[1:] == [4 * MILLISECOND] * 6


def test_a_named_range_marks_steps_that_do_not_repeat(kerntap, write_program, mode):
    command = write_program("""
        gpu.launch("hold", 200 * MS)
        for request in range(5):
            gpu.range_push("request")
            gpu.launch(f"kernel_{request}", MS, count=request + 1)
            gpu.range_pop()
    """)
    recording = kerntap.record(command)
    assert recording.rows("steps") == []
    trace = kerntap.trace(recording.path, "--step-range", "request")
    assert column(trace, "kernels") == [1, 2, 3, 4, 5]
    assert by_kernel(trace, "step") == {"hold": (None,)} | {f"kernel_{step}": (step,) for step in range(5)}


@pytest.mark.parametrize(
    "source",
    [
        "gpu.launch('only', count=100)",
        "for number in range(50): gpu.launch(f'kernel_{number}')",
        "for kernel in 'abcabc': gpu.launch(kernel)",
        "for kernel in 'abcdefghaiabcdefghai': gpu.launch(kernel)",
    ],
    ids=["one kernel", "no repetition", "two turns", "two turns that repeat a kernel"],
)
def test_a_program_without_steps_is_told_so(kerntap, write_program, source):
    trace = kerntap.record(write_program(source))
    assert trace.rows("steps") == []
    assert "no-steps" in [note["id"] for note in trace.view("steps")["health"]["notes"]]
    assert trace.view("summary")["step"] is None
    assert {row["step"] for row in trace.rows("launches")} == {None}


def test_a_step_splits_into_compute_exposed_communication_copies_and_idle(kerntap, write_program):
    # The work on stream 1 runs beside the 50 ms kernel, and so costs nothing.
    command = write_program("""
        for _ in range(6):
            gpu.copy(gpu.HOST_TO_DEVICE, 2 * MS)
            gpu.launch("gemm", 50 * MS)
            time.sleep(0.005)
            gpu.launch("ncclDevKernel_AllGather_RING_LL", MS, stream=1)
            gpu.copy(gpu.DEVICE_TO_HOST, MS, stream=1)
            gpu.launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 3 * MS)
            gpu.launch("update", MS)
            gpu.sync()
            time.sleep(0.01)
    """)
    rows = kerntap.record(command).rows("steps")
    assert len(rows) == 6
    assert [row["wall_ns"] for row in rows] == [sum(row[part] for part in PARTS) for row in rows]
    assert [row["start_ns"] for row in rows[1:]] == [row["start_ns"] + row["wall_ns"] for row in rows[:-1]]
    compute, communication, copies, idle = (median(row[part] for row in rows[1:]) / MILLISECOND for part in PARTS)
    assert (compute, communication, copies) == (51, 3, 2)
    assert idle >= 10


def test_eager_steps_before_a_graph_is_captured_are_not_the_loop(kerntap, write_program):
    command = write_program("""
        model, optimizer = nn.Sequential(*[nn.Linear(f"k{i}") for i in range(20)]), torch.optim.Adam(["adam"])
        for _ in range(3):
            model()
            optimizer.step()
        with gpu.capture() as graph:
            model(1)
        for _ in range(200):
            gpu.replay(graph)
    """)
    assert column(kerntap.record(command), "kernels") == [20] * 200


def test_tuning_before_the_loop_is_not_the_loop(record):
    trace = record("""
        for candidate in range(6):
            for _ in range(3):
                gpu.launch(f"candidate_{candidate}")
                gpu.sync()
        for _ in range(100):
            gpu.launch("forward")
            gpu.launch("update")
    """)
    assert column(trace, "kernels") == [2] * 100


@pytest.mark.parametrize("candidates", [26, 34, 60])
def test_a_tuning_loop_about_as_long_as_the_real_one_is_not_the_loop(record, candidates):
    trace = record(f"""
        for _ in range({candidates}):
            gpu.load_cubin(b"candidate")
            for kernel in ["clear", "delay", "gemm", "check", "compare"]:
                gpu.launch("tuning " + kernel)
        for _ in range(30):
            for kernel in ["gemm", "softmax", "reduce"]:
                gpu.launch(kernel)
    """)
    assert steps_of(trace, "softmax") == list(range(30))


def test_a_final_evaluation_is_no_part_of_the_last_step(record):
    trace = record("""
        def forward():
            for number in range(10):
                gpu.launch(f"forward_{number}")
        for _ in range(20):
            forward()
            for number in range(13):
                gpu.launch(f"backward_{number}")
        for _ in range(30):
            forward()
    """)
    assert column(trace, "kernels") == [23] * 20 + [10] * 30
    assert sorted(count for _, count in kinds(trace)) == [20, 30], "their order follows the host's times"


def test_a_filter_does_not_turn_other_work_into_idle_time(kerntap, build):
    path = kerntap.record([build.program("step_loop")]).path
    step = kerntap.trace(path, "--kernels", "^a$").view("summary")["step"]
    assert (step["wall_ns"], step["idle_ns"]) == (6 * MILLISECOND, 0)
    assert 0 < step["compute_ns"] < step["wall_ns"]


@pytest.mark.parametrize("option", [["--kernels", "none"], ["--steps", "100:200"], ["--rank", "3"], ["--device", "7"]])
def test_a_filter_that_leaves_nothing_says_so(kerntap, build, option):
    trace = kerntap.trace(kerntap.record([build.program("step_loop")]).path, *option)
    assert trace.notes == ["nothing-selected"]
    assert "Step" not in trace.render("summary", "text")


def test_the_summary_is_of_the_busiest_gpu_alone(kerntap, write_program):
    command = write_program("""
        for _ in range(8):
            for device, kernel, ns in [(0, "light", MS), (1, "heavy", 5 * MS)]:
                gpu.set_device(device)
                gpu.launch(kernel, ns)
                gpu.sync()
    """)
    trace = kerntap.record(command, env={"FAKE_CUDA_DEVICES": 2})
    step = trace.view("summary")["step"]
    assert (step["device"], step["compute_ns"]) == (1, 5 * MILLISECOND)
    assert [row["kernels"] for row in trace.view("summary")["layers"]] == [step["steady"]]
    assert "on GPU 1" in trace.stderr


def test_a_step_without_times_is_not_steady(kerntap, build):
    trace = kerntap.record(
        [build.program("step_loop")], env={"FAKE_CUPTI_BAD_TIMES": "zero", "FAKE_CUPTI_BAD_EVERY": 3}
    )
    assert column(trace, "phase") == ["untimed"] * 8
    assert column(trace, "wall_ns") == [None] * 8
    assert "No step is steady" in trace.stderr


def test_compiling_a_kernel_twice_does_not_make_a_solvers_checks_the_steps(kerntap, write_program):
    command = write_program("""
        def check():
            gpu.launch("residual")
            gpu.launch("norm")
            gpu.sync()
        for size in range(12):
            gpu.launch("fill")
            gpu.sync()
            time.sleep(0.5 if size < 2 else 0)
            check()
        for sweep in range(1, 1001):
            gpu.launch("add", 400_000)
            gpu.launch("scale", 400_000)
            if sweep % 50 == 0:
                check()
    """)
    assert kinds(kerntap.record(command))[0][1] == 1000


def test_a_view_of_totals_says_that_they_are_not_per_step(kerntap, build):
    looping, once = kerntap.record([build.program("step_loop")]), kerntap.record(TEN_KERNELS, output="once.ktap")
    assert ["not per step" in trace.render("kernels", "text") for trace in (looping, once)] == [True, False]
