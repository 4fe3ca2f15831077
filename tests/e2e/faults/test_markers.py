"""Where progress markers go, and which launches they leave as suspects."""

import os
import signal

import pytest
from harness import SECOND, Recording, need, python, wait_until

MARKERS = "import ctypes; print(ctypes.CDLL('libcuda.so.1').fakeMarkers())"
# The fault comes half a second later, so that the launches after it are queued too.
FAULT = """
    for step in range(200):
        gpu.launch("slow", 500_000_000 if step == 199 else 1000)
        gpu.launch("before", count=70)
        gpu.launch("kernel" if step < 199 else "illegal_address")
        gpu.launch("after", count=100)
    gpu.sync()
"""


def suspects(trace):
    return [row["name"] for row in trace.rows("unfinished") if row["state"] != "queued"]


@pytest.mark.parametrize("flags", [[], ["--pinpoint"]], ids=["default", "pinpoint"])
def test_markers_keep_clear_of_captures_resets_and_programmatic_launches(kerntap, build, mode, flags):
    trace = kerntap.record([build.program("marker_hazards", build.driver())], *flags)
    markers, broken = map(int, trace.stdout.split())
    assert broken == 0
    assert markers >= (3 * 395 if flags else 3 * 7)
    assert trace.calls == {"kernel": 3 * 600}


def test_a_steady_loop_gets_about_one_marker_in_64_launches(kerntap, mode):
    trace = kerntap.record(python(f"gpu.launch('kernel', 100, 64_000); gpu.sync(); {MARKERS}"))
    assert 1000 <= int(trace.stdout) <= 1100


def test_a_fault_is_narrowed_to_64_launches_at_most(kerntap, mode):
    """The kernel that faults is no new one, so only the periodic markers are near it."""
    source = """
        for step in range(100):
            gpu.launch("slow", 500_000_000 if step == 99 else 1000)
            gpu.launch("before", count=70)
            (gpu.launch if step < 99 else gpu.launch_faulting)("kernel")
            gpu.launch("after", count=100)
        gpu.sync()
    """
    names = suspects(kerntap.record(python(source), status=1))
    assert "kernel" in names
    assert 1 < len(names) <= 64
    trace = kerntap.record(python(source), "--pinpoint", output="exact.ktap", status=1)
    assert [(row["name"], row["state"]) for row in trace.rows("unfinished")][:2] == [
        ("kernel", "culprit"),
        ("after", "queued"),
    ]


def test_a_kernel_that_faults_at_its_first_launch_is_the_culprit(kerntap, mode):
    assert suspects(kerntap.record(python(FAULT), status=1)) == ["illegal_address"]


@pytest.mark.parametrize("lack", ["refused", "old"])
def test_without_stream_writes_the_last_wait_bounds_the_list(kerntap, lack):
    kerntap.install("10.2" if lack == "old" else "13.0")
    source = """
        gpu.launch("finished", count=10)
        gpu.sync()
        gpu.launch("before", 1_000_000, count=100)
        gpu.launch("illegal_address")
        gpu.sync()
    """
    trace = kerntap.record(python(source), "--mode", "sample", env={"FAKE_CUDA_NO_STREAM_WRITES": 1}, status=1)
    assert sorted(suspects(trace)) == ["before"] * 100 + ["illegal_address"]


HANGS = {
    "wait for the device": "gpu.sync()",
    "wait for the stream": "gpu.sync(0)",
    "full queue": "gpu.launch('after', count=5000)",
    "polling": "\n        while driver.cuStreamQuery(None): time.sleep(0.001)",
    "event": "driver.cuEventRecord(event, None); driver.cuEventSynchronize(event)",
}


@pytest.mark.parametrize("blocked", HANGS.values(), ids=HANGS)
def test_a_known_kernel_that_hangs_is_found_after_sigkill(kerntap, start_hanging, mode, blocked):
    source = f"""
        import ctypes
        gpu.launch("spin", count=100)
        driver, event = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        driver.cuEventCreate(ctypes.byref(event), 0)
        gpu.sync()
        print(os.getpid(), flush=True)
        gpu.launch("spin", 60 * {SECOND})
        {blocked}
    """
    run = start_hanging(python(source))
    os.kill(int(run.stdout), signal.SIGKILL)
    trace = Recording(kerntap, kerntap.folder / "out.ktap", run.finish(-signal.SIGKILL))
    assert suspects(trace)[0] == "spin"
    assert trace.calls["spin"] == 101
    assert trace.view("summary")["ending"]["cause"] == "gpu-stuck"


def test_a_new_kernel_that_hangs_is_found_while_the_host_sleeps(kerntap, start_hanging, mode):
    start_hanging(python(f"gpu.launch('spin', 60 * {SECOND}); time.sleep(60)"))


HEALTHY = {
    "sleeping host": "gpu.launch('kernel', count=100); time.sleep(3)",
    "long evaluation": "gpu.launch('train', count=1000); gpu.launch('evaluate', 100_000_000, 30); gpu.sync()",
    "idle side stream": """
        gpu.launch('side', count=70, stream=1)
        gpu.launch('main', 100_000_000, 30)
        gpu.sync()
    """,
}


@pytest.mark.parametrize("source", HEALTHY.values(), ids=HEALTHY)
def test_no_alarm_from_a_healthy_run(kerntap, source):
    trace = kerntap.record(python(source), "--quiet", "--stuck-after", "1.5")
    assert trace.stderr == ""
    assert (trace.view("summary")["ending"]["cause"], trace.rows("unfinished")) == ("exit", [])


def test_no_alarm_from_a_stopped_process(kerntap):
    source = (
        "gpu.launch('kernel', count=70); print(os.getpid(), flush=True); gpu.launch('kernel', 800_000_000); gpu.sync()"
    )
    run = kerntap.start("-o", "out.ktap", "--quiet", "--stuck-after", "1.5", "--", *python(source))
    wait_until(lambda: run.stdout)
    os.kill(int(run.stdout), signal.SIGSTOP)
    kerntap.bare(["sleep", "3"])
    os.kill(int(run.stdout), signal.SIGCONT)
    assert run.finish().stderr == ""


def test_a_fault_under_attach(kerntap):
    need(os.geteuid() == 0, "permission to use ptrace")
    source = """
        gpu.launch("kernel")
        print("ready", flush=True)
        while "kerntap" not in open("/proc/self/maps").read():
            gpu.sync()
        time.sleep(2)
        gpu.launch("slow", 300_000_000)
        gpu.launch("kernel", count=100)
        gpu.launch_faulting("kernel")
        gpu.launch("after", count=100)
        gpu.sync()
    """
    target = kerntap.start_bare(python(source))
    wait_until(lambda: target.stdout)
    finished = kerntap.run("attach", str(target.pid), "-o", "out.ktap", "--pinpoint", "--duration", "30")
    trace = Recording(kerntap, kerntap.folder / "out.ktap", finished)
    assert suspects(trace) == ["kernel"]
    assert trace.view("summary")["ending"]["cause"] == "gpu-fault"
