"""Finding CUPTI, doing without it, and sharing the process with other tools."""

import ctypes.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import PYTHON, TEN_KERNELS, need, python, wait_until

NOT_COMPATIBLE, DISABLED, INSUFFICIENT_PRIVILEGES, MULTIPLE_SUBSCRIBERS = 14, 23, 35, 39

TALKATIVE = python("gpu.launch('kernel', count=10); gpu.sync(); print('done')")


def assert_sampled(trace, note):
    assert trace.health["mode"] == "sample"
    assert trace.notes == [note]
    assert trace.shows_once(note)
    (row,) = trace.rows("kernels")
    assert (row["name"], row["calls"], row["total_ns"]) == ("kernel", 10, 10_000)
    assert [row["grid"] for row in trace.rows("launches")] == [[4, 2, 1]] * 10


def copy_to(folder, library):
    folder.mkdir(parents=True)
    return shutil.copy(library, folder)


def virtualenv(folder):
    """Makes a virtualenv, and returns its interpreter and its site-packages."""
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", folder], check=True, timeout=60)
    (site_packages,) = folder.glob("lib/python*/site-packages")
    return folder / "bin" / "python", site_packages


@pytest.mark.parametrize(("release", "package"), [("13.0", "cu13"), ("11.8", "cuda_cupti")])
def test_cupti_is_found_in_a_pip_wheel(kerntap, build, release, package):
    kerntap.install(release, cupti=False)
    interpreter, site_packages = virtualenv(kerntap.folder / "venv")
    wheel_copy = copy_to(site_packages / "nvidia" / package / "lib", build.cupti(release))

    trace = kerntap.record([interpreter, "-c", TEN_KERNELS[-1]], env={"FAKE_CUPTI_LOG": "loaded"})
    assert trace.totals["kernel_ns"] == 10_000
    (loaded,) = (kerntap.folder / "loaded").read_text().splitlines()
    assert (kerntap.folder / loaded).samefile(wheel_copy)


def test_cupti_is_found_beside_the_wheel_of_the_runtime(kerntap, build):
    kerntap.install("11.8", cupti=False)
    wheels = kerntap.folder / "site-packages" / "nvidia"
    copy_to(wheels / "cuda_cupti" / "lib", build.cupti("11.8"))
    copy_to(wheels / "cuda_runtime" / "lib", build.helper().with_name("libcudart.so.13"))
    path = f"{wheels}/cuda_runtime/lib:{kerntap.env['LD_LIBRARY_PATH']}"
    assert kerntap.record(TEN_KERNELS, env={"LD_LIBRARY_PATH": path}).totals["kernel_ns"] == 10_000


def test_the_cupti_that_the_program_loaded_is_preferred(kerntap, build):
    own = copy_to(kerntap.folder / "own", build.cupti())
    program = python(f"import ctypes; ctypes.CDLL({own!r}); gpu.launch('kernel'); gpu.sync()")
    trace = kerntap.record(program, env={"FAKE_CUPTI_LOG": "loaded"})
    assert trace.totals["kernel_ns"] == 1000
    assert (kerntap.folder / "loaded").read_text().splitlines() == [own]


def test_a_cupti_can_be_forced(kerntap, build):
    forced = copy_to(kerntap.folder / "forced", build.cupti())
    trace = kerntap.record(TEN_KERNELS, env={"KERNTAP_CUPTI": forced, "FAKE_CUPTI_LOG": "loaded"})
    assert trace.totals["kernel_ns"] == 10_000
    assert (kerntap.folder / "loaded").read_text().splitlines() == [forced]


def test_without_cupti_launches_are_sampled(kerntap):
    kerntap.install(cupti=False)
    if ctypes.util.find_library("cupti") or any(Path("/usr/local").glob("cuda*")):
        pytest.skip("needs a machine without a CUDA toolkit")
    assert_sampled(kerntap.record(TEN_KERNELS), "no-cupti")


@pytest.mark.parametrize("forced", ["none", "/no/such/libcupti.so", "libm.so.6"])
def test_an_unusable_choice_of_cupti_falls_back_to_sampling(kerntap, forced):
    assert_sampled(kerntap.record(TEN_KERNELS, env={"KERNTAP_CUPTI": forced}), "no-cupti")


@pytest.mark.parametrize(
    ("call", "code", "note"),
    [
        ("cuptiSubscribe", MULTIPLE_SUBSCRIBERS, "cupti-taken"),
        ("cuptiActivityEnable", DISABLED, "cupti-taken"),
        ("cuptiSubscribe", INSUFFICIENT_PRIVILEGES, "cupti-denied"),
        ("cuptiActivityEnable", INSUFFICIENT_PRIVILEGES, "cupti-denied"),
        ("cuptiSubscribe", 999, "cupti-failed"),
        ("cuptiSubscribe", 12345, "cupti-failed"),
        ("cuptiGetCallbackName", 999, "cupti-failed"),
        ("cuptiEnableCallback", 999, "cupti-failed"),
        ("cuptiActivityRegisterCallbacks", 999, "cupti-failed"),
        ("cuptiActivityEnable", NOT_COMPATIBLE, "cupti-failed"),
    ],
)
def test_a_failed_set_up_falls_back_to_sampling(kerntap, call, code, note):
    trace = kerntap.record(TALKATIVE, env={"FAKE_CUPTI_FAIL": call, "FAKE_CUPTI_FAIL_CODE": code})
    assert trace.stdout == "done\n"
    assert_sampled(trace, note)


@pytest.mark.parametrize("api", ["none", "key", "all"])
def test_a_cupti_that_knows_more_calls_than_the_driver_traces(kerntap, api):
    trace = kerntap.record(TEN_KERNELS, "--api", api, env={"FAKE_CUDA_CALLBACK_IDS": 600})
    assert (trace.health["mode"], trace.notes, trace.totals["kernel_ns"]) == ("trace", [], 10_000)


@pytest.mark.parametrize("code", [33, 41, 42], ids=["virtual", "confidential", "mining"])
def test_another_cupti_is_no_remedy_for_a_gpu_that_none_supports(kerntap, code):
    message = kerntap.record(TALKATIVE, env={"FAKE_CUPTI_FATAL": code}).message("cupti-failed")
    assert "CUPTI does not support this GPU" in message
    assert "KERNTAP_CUPTI" not in message


def test_a_cupti_that_gives_up_by_itself_leaves_the_hooks_to_sample(kerntap):
    assert_sampled(kerntap.record(TALKATIVE, env={"FAKE_CUPTI_FATAL": 35}), "cupti-denied")


@pytest.mark.parametrize("count", [1, 5000])
@pytest.mark.parametrize("call", ["cuptiActivityFlushAll", "cuptiActivityGetNextRecord"])
def test_a_failure_that_loses_records_is_reported_once(kerntap, call, count):
    program = python(f"gpu.launch('kernel', 100_000, count={count}); gpu.sync(); print('done')")
    trace = kerntap.record(program, env={"FAKE_CUPTI_FAIL": call})
    assert trace.stdout == "done\n"
    assert trace.notes.count("cupti-failed") == 1
    assert "no-gpu-work" not in trace.notes
    assert trace.shows_once("cupti-failed")


@pytest.mark.parametrize(
    "call",
    [
        "cuptiGetVersion",
        "cuptiGetResultString",
        "cuptiGetTimestamp",
        "cuptiActivityRegisterTimestampCallback",
        "cuptiActivityGetNumDroppedRecords",
        "cuptiActivityDisable",
        "cuptiUnsubscribe",
    ],
)
def test_any_other_failure_loses_no_launch(kerntap, call):
    trace = kerntap.record(TALKATIVE, env={"FAKE_CUPTI_FAIL": call})
    assert trace.stdout == "done\n"
    assert trace.calls == {"kernel": 10}
    if trace.totals["kernel_ns"] != 10_000:
        assert trace.notes in (["cupti-failed"], ["no-cupti"])
    assert len(trace.notes) <= 1


def test_an_earlier_subscriber_keeps_cupti(kerntap, build):
    trace = kerntap.record([build.program("own_subscriber", build.cupti())])
    assert trace.stdout == "10\n"
    assert_sampled(trace, "cupti-yielded")


@pytest.mark.parametrize("route", ["linked", "plugin", "dlsym"])
@pytest.mark.parametrize("flags", [[], ["--graphs", "sample"]], ids=["nodes", "graphs"])
def test_a_later_profiler_gets_cupti_and_sampling_goes_on(kerntap, build, route, flags):
    library = build.library("late_profiler", *(["-DBY_DLSYM"] if route == "dlsym" else [build.cupti()]))
    program = python(f"""
        import ctypes
        gpu.launch("before", 20_000_000, count=3)
        profiler = ctypes.CDLL({str(library)!r}, ctypes.{"RTLD_GLOBAL" if route == "linked" else "RTLD_LOCAL"})
        profiler.start()
        gpu.launch("after", 3000, count=10)
        gpu.sync()
        print(profiler.stop())
    """)
    trace = kerntap.record(program, *flags)
    assert trace.stdout == "10\n"
    assert (trace.health["mode"], trace.notes) == ("sample", ["cupti-yielded"])
    assert trace.column("kernels", "total_ns") == {"before": 60_000_000, "after": 30_000}
    assert [row["error_percent"] is None for row in trace.rows("kernels")] == [True, False]


def test_mode_trace_never_falls_back(kerntap):
    trace = kerntap.record(TALKATIVE, "--mode", "trace", env={"KERNTAP_CUPTI": "none"})
    assert (trace.stdout, trace.calls, trace.notes) == ("done\n", {}, ["no-cupti"])
    assert trace.message("no-cupti").startswith("not traced because")


@pytest.mark.parametrize(
    ("variable", "greeting", "note"),
    [
        ("CUDA_INJECTION64_PATH", "other tool: CUDA\n", "injection-clash"),
        ("NVTX_INJECTION64_PATH", "other tool: NVTX\n", "nvtx-clash"),
    ],
)
@pytest.mark.parametrize("set_by", ["user", "child"])
def test_another_tool_keeps_its_slot(kerntap, build, variable, greeting, note, set_by):
    tool = build.library("other_tool")
    program = python("gpu.init(); gpu.mark('mark'); gpu.launch('kernel', count=10); gpu.sync()")
    if set_by == "user":
        trace = kerntap.record(program, env={variable: tool})
    else:
        trace = kerntap.record(["env", f"{variable}={tool}", *program])
    assert trace.stdout == greeting
    assert trace.calls == {"kernel": 10}
    assert trace.notes == [note]
    assert tool.name in trace.message(note)


# It runs until its recording has become a file.
OUTLASTS = python("""
    with gpu.capture() as graph:
        gpu.launch("node", stream=1)
    print("ready", flush=True)
    while not os.path.exists("out.ktap"):
        gpu.launch("kernel", 100_000, count=10)
""")


@pytest.mark.parametrize("version", [12, 22], ids=["10.2", "12.4"])
def test_a_cupti_that_may_crash_is_not_finalized(kerntap, version):
    trace = kerntap.record(OUTLASTS, "--duration", "0.5", env={"FAKE_CUPTI_CLAIMS": version})
    assert "older than CUDA 12.5" in trace.message("cupti-remains")
    assert trace.calls["kernel"] > 0


def test_a_finalized_cupti_is_not_started_again(kerntap):
    trace = kerntap.record(OUTLASTS, "--duration", "0.5", env={"FAKE_CUPTI_TELLS_RESTART": 1})
    assert (trace.stdout, trace.notes) == ("ready\n", [])


def test_the_last_buffer_is_not_read_while_cupti_is_being_finalized(kerntap):
    trace = kerntap.record(OUTLASTS, "--duration", "0.5", env={"FAKE_CUPTI_FINALIZE_MS": 300})
    assert (trace.stdout, trace.notes) == ("ready\n", [])
    assert trace.calls["kernel"] > 0


def test_what_cupti_dropped_before_an_attach_is_no_loss(kerntap):
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    need(os.geteuid() == 0 or not scope.exists() or scope.read_text().strip() == "0", "permission to use ptrace")
    program = python("""
        while not os.path.exists("out.ktap"):
            gpu.launch("kernel", 10_000, count=1000)
            gpu.sync()
            print(flush=True)
    """)
    target = kerntap.start_bare(program, env={"FAKE_CUPTI_DROPS_AT_END": 3})
    wait_until(lambda: target.stdout)
    for name in ["first.ktap", "out.ktap"]:
        kerntap.run("attach", str(target.pid), "-o", name, "--duration", "0.4")
        assert kerntap.trace(name).notes == ["late-start"]
    target.finish()
