"""Recording hardware counters, on the fake CUPTI. Its figures follow from a kernel's name and shape."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import MILLISECOND, Recording, python, script, wait_until
from interpreters import interpreter

THREADS = "sm__threads_launched.sum"
METRICS = ["--metrics", THREADS]
EVERY_KIND = [["--stalls"], ["--stalls=exact"], ["--utilization"], METRICS]
every_kind = pytest.mark.parametrize("flags", EVERY_KIND, ids=" ".join)
WORK = python("gpu.launch('memory_gemm', 1_000_000, count=10); gpu.sync(); print('done')")


def measured(trace):
    """How many launches were measured, by kernel and layer."""
    return {(row["name"], row["layer"]): row["invocations"] for row in trace.rows("metrics")}


def by_kernel(trace):
    counts = {}
    for (name, _), count in measured(trace).items():
        counts[name] = counts.get(name, 0) + count
    return counts


def samples(trace):
    rows = [row for row in trace.rows("stalls") if row["name"] and not row["layer"]]
    return {(row["name"], row["reason"]): row["samples"] for row in rows}


def has_data(trace, flags):
    view = "metrics" if flags == METRICS else flags[0].strip("-").split("=")[0]
    return any(row.get("tensor_percent", True) for row in trace.rows(view))


@pytest.fixture
def real_names(kerntap, build, tmp_path_factory):
    """The real libcupti says which metrics a GH100 has. As in pip's wheel, its helpers are on no search path."""
    real, wheel = build.headers.parent / "lib", tmp_path_factory.mktemp("wheel")
    for helper in real.glob("libnvperf_*"):
        (wheel / helper.name).symlink_to(helper)
    kerntap.env["KERNTAP_CUPTI"] = shutil.copy(build.cupti(), wheel)
    kerntap.env["FAKE_CUPTI_HOST"] = str(real / "libcupti.so.13")


def test_identical_launches_are_measured_once_and_all_are_counted(kerntap):
    program = python("""
        gpu.launch("set_up", count=300)
        for _ in range(20):
            gpu.launch("first", 5000)
            gpu.launch("second", 7000)
        gpu.sync()
    """)
    trace = kerntap.record(program, "--metrics", ",".join(f"sm__{letter}.sum" for letter in "abcde"))
    assert by_kernel(trace) == {"set_up": 1, "first": 1, "second": 1}
    assert {row["value"] for row in trace.rows("metrics")} == {4 * 2 * 128}
    assert trace.calls == {"set_up": 300, "first": 20, "second": 20}
    assert trace.column("kernels", "max_ns")["second"] == 7000
    assert trace.stderr.startswith("kerntap: these metrics take 2 passes; each distinct kernel, shape and layer is")


def test_a_repeat_measures_more(kerntap):
    assert by_kernel(kerntap.record(WORK, *METRICS, "--metrics-repeat", "4")) == {"memory_gemm": 4}


@pytest.mark.usefixtures("libraries")
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--kernels", "^dgr"], {("dgrad", "deconv1.0"), ("dgrad", "deconv2")}),
        (["--layer", "deconv1"], {("dgrad", "deconv1.0"), ("bias", "deconv1.1")}),
        (["--layer", "Generator.layers.*.linear"], {("gemm_small", f"layers.{index}.linear") for index in range(4)}),
        (["--layer", "layers.2", "--kernels", "large"], {("gemm_large", "layers.2.linear1")}),
    ],
)
def test_filters_narrow_what_is_measured(kerntap, flags, expected):
    assert measured(kerntap.record(script("generator.py"), *METRICS, *flags)) == dict.fromkeys(expected, 1)


@pytest.mark.parametrize("layer", ["1.0", "Sequential.1"])
def test_the_layer_filter_skips_the_wrappers_that_the_report_skips(kerntap, write_program, layer):
    program = write_program("""
        class FullyShardedDataParallel(nn.Module):
            def __init__(self, module):
                super().__init__()
                self._fsdp_wrapped_module = module
            def forward(self):
                self._fsdp_wrapped_module()
        class Layer(nn.Module):
            def forward(self):
                gpu.launch("kernel")
        blocks = [FullyShardedDataParallel(nn.Sequential(Layer())) for _ in range(2)]
        FullyShardedDataParallel(nn.Sequential(*blocks))()
    """)
    assert measured(kerntap.record(program, *METRICS, "--layer", layer)) == {("kernel", "1.0"): 1}


def test_the_filter_sees_the_demangled_name(kerntap):
    program = python("gpu.launch('_ZN2at6kernelIfEEvPT_'); gpu.launch('_ZN2at6kernelIdEEvPT_')")
    (name,) = by_kernel(kerntap.record(program, *METRICS, "--kernels", r"at::kernel<float>\("))
    assert "float" in name


def test_ranges_are_layers_and_their_step_numbers_are_not(kerntap):
    program = python("""
        for step in range(5):
            gpu.range_push(f"step {step}")
            for layer in ("block1", "block2"):
                gpu.range_push(layer)
                gpu.launch("kernel")
                gpu.range_pop()
            gpu.range_pop()
    """)
    assert measured(kerntap.record(program, *METRICS)) == {("kernel", "block1"): 1, ("kernel", "block2"): 1}
    assert measured(kerntap.record(program, *METRICS, "--layer", "block2", "-f")) == {("kernel", "block2"): 1}


def test_a_backward_kernel_is_measured_for_each_layer(kerntap, site_packages):
    (kerntap.folder / "library").mkdir()
    for name in ("fakegpu.py", "fakeops.py"):
        shutil.copy(site_packages / name, kerntap.folder / "library")
    source = """if True:
        import torch
        from fakeops import Op
        class Layer(torch.nn.Module):
            def forward(self, x):
                return Op.apply(x, "kernel", 1000)
        model = torch.nn.Sequential(Layer(), Layer(), Layer())
        for _ in range(4):
            model(torch.ones(1, requires_grad=True)).backward()
    """
    env = {"PYTHONPATH": kerntap.folder / "library"}
    counts = measured(kerntap.record([interpreter("torch"), "-c", source], *METRICS, env=env))
    assert sorted(layer for _, layer in counts) == ["0", "0", "1", "1", "2", "2"]
    assert set(counts.values()) == {1}
    narrowed = measured(kerntap.record([interpreter("torch"), "-c", source], *METRICS, "--layer", "1", "-f", env=env))
    assert [layer for _, layer in narrowed] == ["1", "1"]


@every_kind
def test_the_window_narrows_every_kind(kerntap, flags):
    program = python("""
        for _ in range(2):
            gpu.launch("before_memory_gemm", 1_000_000)
            gpu.sync()
            gpu.profiler_start()
            gpu.launch("inside_memory_gemm", 1_000_000, count=5)
            gpu.sync()
            gpu.profiler_stop()
    """)
    trace = kerntap.record(program, *flags, "--profile-from-start", "off")
    assert trace.calls == {"inside_memory_gemm": 10}
    assert has_data(trace, flags)
    assert "before" not in "".join(trace.render(view, "csv") for view in ("stalls", "metrics", "utilization"))


def test_every_sample_arrives_also_the_last(kerntap):
    program = python("gpu.launch('memory', 10_000, count=30_000); gpu.launch('barrier', 1_000_000); gpu.sync()")
    counts = samples(kerntap.record(program, "--stalls"))
    assert counts["memory", "long_scoreboard"] == 30_000 * 700
    assert (counts["barrier", "barrier"], counts["barrier", "wait"]) == (70_000, 20_000)


@pytest.mark.parametrize("release", ["13.0", "11.8"])
def test_exact_stalls_take_three_launches_of_each_line(kerntap, release):
    kerntap.install(release)
    program = python("""
        gpu.launch("math", 1000, count=10)
        gpu.launch("math", 1000, count=10)
    """)
    counts = samples(kerntap.record(program, "--stalls=exact"))
    assert (counts["math", "math_pipe_throttle"], counts["math", "selected"]) == (6 * 70, 6 * 10)


@pytest.mark.parametrize("only_cycles", [0, 1])
def test_utilization_is_on_the_kernels_clock(kerntap, only_cycles):
    program = python("for _ in range(30): gpu.launch('gemm', 5_000_000); gpu.launch('copy', 5_000_000); gpu.sync()")
    trace = kerntap.record(program, "--utilization", env={"FAKE_CUPTI_ONLY_CYCLES": only_cycles})
    rows = {row["name"]: (row["tensor_percent"], row["dram_percent"]) for row in trace.rows("utilization")}
    assert (rows["gemm"], rows["copy"]) == (pytest.approx((80, 10), abs=2), pytest.approx((0, 85), abs=2))


@pytest.mark.parametrize("flags", [["--stalls"], ["--utilization"]])
def test_lost_samples_are_reported(kerntap, flags):
    program = python("gpu.launch('kernel'); time.sleep(0.6)")
    trace = kerntap.record(program, *flags, env={"FAKE_CUPTI_OVERFLOW": 1})
    assert "counter samples were lost" in trace.message("counters-skipped")


@pytest.mark.parametrize("flags", [METRICS, ["--stalls=exact"]])
def test_collectives_graphs_and_captures_are_left_alone(kerntap, flags):
    program = python("""
        with gpu.capture() as graph:
            gpu.launch("node", stream=1)
        gpu.replay(graph)
        gpu.launch("ncclDevKernel_AllReduce")
        gpu.launch("_ZN4vllm26cross_device_reduce_1stageIfLi2EEEvPT_")
        gpu.launch("_ZN7deep_ep9intranode7barrierILi8EEEvPPii")
        gpu.launch("kernel")
        gpu.sync()
    """)
    trace = kerntap.record(program, *flags)
    assert list(trace.calls.values()) == [1] * 5
    assert {row["name"] for row in trace.rows("metrics" if flags == METRICS else "stalls")} - {None} == {"kernel"}
    assert "NCCL" in trace.stderr
    assert "CUDA graphs" in trace.stderr


@every_kind
def test_many_threads_and_ended_contexts(kerntap, build, flags):
    threads = kerntap.record([build.program("many_threads")], *flags, "--api", "all", env={"FAKE_CUPTI_PASS_US": 2000})
    assert threads.calls == {"kernel": 6400}
    assert not {"cuCtxSynchronize", "cuCtxGetDevice"} & set(threads.column("api", "calls"))
    contexts = kerntap.record([build.program("ends_contexts", build.driver())], *flags, "-f")
    assert contexts.calls == {"kernel": 600}
    assert not [note for note in threads.notes + contexts.notes if note.startswith("counters-")]


def test_a_launch_is_not_held_up_for_ever_by_a_running_kernel(kerntap):
    program = python(
        "gpu.launch('nccl', 4_000_000_000); gpu.launch('kernel', stream=1); gpu.sync()\n"
        # The library's own wait ends with the program's, and its thread needs a core to notice.
        "time.sleep(1); gpu.launch('kernel')"
    )
    trace = kerntap.record(program, *METRICS)
    assert "timed out waiting for other GPU work" in trace.stderr
    assert by_kernel(trace) == {"kernel": 1}


def test_a_context_is_not_destroyed_while_the_library_waits_for_it(kerntap):
    program = python("""
        import ctypes
        gpu.launch("nccl", 4_000_000_000)
        gpu.launch("kernel", stream=1)
        assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxReset_v2(0) == 0
    """)
    assert (
        "timed out waiting for other GPU work"
        in kerntap.record(program, *METRICS, env={"FAKE_CUDA_STRICT_DESTROY": 1}).stderr
    )


def test_ctrl_c_keeps_what_was_measured(kerntap):
    program = python("""
        for index in range(10_000):
            gpu.launch(f"kernel{index}")
            print(index, flush=True)
    """)
    launcher = kerntap.start("-o", "out.ktap", *METRICS, *program, env={"FAKE_CUPTI_PASS_US": 50_000})
    wait_until(lambda: "5" in launcher.stdout.split())
    os.kill(launcher.pid, signal.SIGINT)
    trace = Recording(kerntap, kerntap.folder / "out.ktap", launcher.finish(-signal.SIGINT))
    assert len(by_kernel(trace)) >= len(trace.stdout.split()) > 5


@every_kind
def test_a_duration_ends_the_counters_and_the_program_runs_on(kerntap, flags):
    program = python("for _ in range(900): gpu.launch('memory_gemm', 1_000_000); gpu.sync()")
    assert has_data(kerntap.record(program, *flags, "--duration", "0.3"), flags)


@pytest.mark.parametrize(
    ("code", "note", "remedy"),
    [(35, "counters-denied", "kerntap doctor"), (26, "counters-busy", "dcgmi"), (27, "counters-unsupported", "Turing")],
)
@pytest.mark.parametrize(
    ("flags", "call"),
    [
        (["--stalls"], "cuptiPCSamplingEnable"),
        (["--utilization"], "cuptiPmSamplingEnable"),
        (METRICS, "cuptiRangeProfilerEnable"),
    ],
)
def test_without_counters_timing_still_works(kerntap, flags, call, code, note, remedy):
    trace = kerntap.record(WORK, *flags, env={"FAKE_CUPTI_FAIL": call, "FAKE_CUPTI_FAIL_CODE": code})
    assert trace.column("kernels", "median_ns") == {"memory_gemm": MILLISECOND}
    assert trace.calls == {"memory_gemm": 10}
    assert remedy in trace.message(note)
    assert trace.shows_once(note)


def counter_calls():
    sources = (Path(__file__).parents[2] / "fake" / "cupti").glob("*.c")
    lines = [line.removeprefix("CUptiResult ") for source in sources for line in source.read_text().splitlines()]
    kinds = {"cuptiPCSampling": ["--stalls=exact"], "cuptiPmSampling": ["--utilization"], "cuptiRangeProfiler": METRICS}
    kinds |= {start: ["--metrics", "ipc"] for start in ("cuptiProfiler", "cuptiDeviceGetChipName")}
    return sorted(
        (line.split("(")[0], flags) for line in lines for start, flags in kinds.items() if line.startswith(start)
    )


@pytest.mark.parametrize(("call", "flags"), counter_calls())
def test_whichever_call_fails_every_kernel_runs_once(kerntap, call, flags):
    trace = kerntap.record(WORK, *flags, env={"FAKE_CUPTI_FAIL": call})
    assert trace.stdout == "done\n"
    # A range profiler or serialized sampling that stays on hides the kernels from the trace.
    stays_on = "RangeProfilerDisable" in call or (call, flags) == ("cuptiPCSamplingDisable", ["--stalls=exact"])
    assert "counters-failed" in trace.notes if stays_on else trace.calls == {"memory_gemm": 10}
    assert "recorder-failed" not in trace.notes


@pytest.mark.parametrize(
    ("flags", "release", "remedy"),
    [
        (["--metrics", "ipc,stall_sync"], "11.8", "nvprof --metrics ipc,stall_sync COMMAND"),
        (["--metrics", "ipc"], "11.8", "CUDA 12.6 Update 2 or later"),
        (["--utilization"], "11.8", "nvprof --metrics tensor_precision_fu_utilization,dram_utilization COMMAND"),
        (["--stalls"], "10.2", "nvprof --metrics stall_memory_dependency,"),
    ],
)
def test_an_old_toolkit_gets_nvprofs_command(kerntap, flags, release, remedy):
    kerntap.install(release)
    trace = kerntap.record(WORK, *flags)
    assert remedy in trace.message("counters-unsupported")
    assert trace.calls == {"memory_gemm": 10}


def test_stalls_beside_the_trace_are_refused_where_the_two_do_not_go_together(kerntap):
    kerntap.install("11.8")
    trace = kerntap.record(WORK, "--stalls")
    assert "try: --stalls=exact, or the libcupti of CUDA 12.8 Update 1" in trace.message("counters-unsupported")
    assert trace.calls == {"memory_gemm": 10}


CUDA_12_6 = {"FAKE_CUPTI_CLAIMS": 24}


def test_utilization_with_cuda_12_6(kerntap):
    trace = kerntap.record(WORK, "--utilization", env=CUDA_12_6)
    assert (has_data(trace, ["--utilization"]), trace.notes) == (True, [])


@pytest.mark.parametrize("others", [{"FAKE_CUDA_DEVICES": 2}, {"CUDA_VISIBLE_DEVICES": 3}], ids=["seen", "hidden"])
def test_utilization_is_refused_where_it_may_be_another_gpus(kerntap, others):
    trace = kerntap.record(WORK, "--utilization", env=CUDA_12_6 | others)
    assert "CUDA 12.8" in trace.message("counters-unsupported")
    assert has_data(kerntap.record(WORK, "--utilization", "-f", env=others), ["--utilization"])


@pytest.mark.parametrize("code", [7, 23], ids=["already enabled", "disabled by another profiler"])
def test_other_ways_to_say_that_the_counters_are_busy(kerntap, code):
    env = {"FAKE_CUPTI_FAIL": "cuptiPmSamplingEnable", "FAKE_CUPTI_FAIL_CODE": code}
    assert "counters-busy" in kerntap.record(WORK, "--utilization", env=env).notes


def test_without_cupti_it_samples_and_says_so(kerntap):
    trace = kerntap.record(WORK, "--stalls", env={"KERNTAP_CUPTI": "none"})
    assert trace.health["mode"] == "sample"
    assert "they need CUPTI" in trace.message("counters-unsupported")


@pytest.mark.usefixtures("real_names")
@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("dram__bytes_raed.sum", "dram__bytes_read.sum"),
        ("dram__bytes_read", "dram__bytes_read.sum"),
        ("sm__warps_active.avg.pct_of_peak_sustained_activ", "sm__warps_active.avg.pct_of_peak_sustained_active"),
        ("achieved_ocupancy", "achieved_occupancy"),
    ],
)
def test_a_misspelt_metric_is_refused_with_the_nearest_names(kerntap, name, meant):
    finished = kerntap.run("--metrics", f"ipc,{name}", *WORK, status=125)
    assert meant in finished.stderr.split(name, 1)[1]
    assert finished.stdout == ""
    assert kerntap.files() == []


@pytest.mark.usefixtures("real_names")
def test_the_real_library_counts_the_passes(kerntap):
    assert "take 1 pass;" in kerntap.record(WORK, "--metrics", "dram__bytes_read.sum").stderr
    many = kerntap.record(WORK, "--metrics", "all", "-f")
    assert int(many.stderr.split("take ")[1].split()[0]) > 5


@pytest.mark.usefixtures("real_names")
def test_a_metric_that_the_chip_lacks_is_named_and_the_rest_are_measured(kerntap):
    trace = kerntap.record(WORK, "--metrics", "ipc,dram_read_bytes", env={"FAKE_CUPTI_CHIP": "GA10B"})
    assert "GA10B has no metric dram_read_bytes" in trace.message("unknown-metric")
    assert [row["metric"] for row in trace.rows("metrics") if row["value"] is not None] == ["ipc"]


@pytest.mark.usefixtures("real_names")
def test_doctor_lists_the_metrics(kerntap):
    rows = [line.split(maxsplit=2) for line in kerntap.run("doctor", "--list-metrics").stdout.splitlines()]
    kinds = {name: kind for kind, name, *_ in rows}
    assert (kinds["all"], kinds["ipc"], kinds["dram__bytes_read.sum"]) == ("set", "nvprof", "perfworks")
    assert ["perfworks", "dram__bytes_read.sum", "# of bytes read from DRAM"] in rows


@pytest.mark.usefixtures("no_driver")
def test_without_a_gpu_doctor_lists_nvprofs_names(kerntap):
    finished = kerntap.run("doctor", "--list-metrics")
    assert "achieved_occupancy" in finished.stdout
    assert "there is no NVIDIA driver" in finished.stderr


@pytest.mark.parametrize(
    "flags",
    ["--stalls --utilization", "--mode sample --stalls", "--metrics-repeat 2 --stalls", "--shapes --metrics ipc"],
)
def test_what_cannot_work_together_is_refused(kerntap, flags):
    assert kerntap.run(*flags.split(), *WORK, status=125).stdout == ""


def test_attach_refuses_counters(kerntap):
    assert "before CUDA is initialized" in kerntap.run("attach", str(os.getpid()), "--stalls", status=2).stderr
