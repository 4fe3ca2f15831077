"""The native library that the host is in during a silence, and whether its thread runs."""

import os
import platform
import shutil
from collections import Counter
from pathlib import Path

import pytest
from harness import MILLISECOND, PYTHON, python, wait_until
from toolchain import EMULATED


def can_sample():
    paranoid = Path("/proc/sys/kernel/perf_event_paranoid")
    is_allowed = paranoid.exists() and (os.geteuid() == 0 or int(paranoid.read_text()) <= 2)
    return is_allowed and "Seccomp:\t0" in Path("/proc/self/status").read_text()


pytestmark = pytest.mark.skipif(EMULATED or platform.machine() != "x86_64", reason="needs x86-64's sleeping stacks")


@pytest.fixture
def nvrtc(build, kerntap):
    return shutil.copy(build.library("native_work"), kerntap.folder / "libnvrtc.so.13")


def loop(library, body):
    setup = f"import ctypes; library = ctypes.CDLL({str(library)!r})\n"
    return python(f"{setup}for _ in range(4):\n    gpu.launch('a'); {body}\ngpu.launch('a'); gpu.sync()")


def times(trace):
    total = Counter()
    for row in trace.rows("host"):
        total[row["library"], row["thread_state"]] += row["host_ns"]
    return total


def test_a_running_thread_is_in_the_library_that_called_libc(kerntap, nvrtc, mode):
    trace = kerntap.record(loop(nvrtc, "library.compute(100)"))
    seen = times(trace)
    running = sum(time for (_, state), time in seen.items() if state == "running")
    descheduled = sum(time for (_, state), time in seen.items() if state == "descheduled")
    assert running + descheduled > 350 * MILLISECOND
    if can_sample() and running:
        # A thread that competes for a CPU may not run while it is watched, and its library is then unknown.
        assert seen["libnvrtc", "running"] > max(0, running - descheduled) / 2, seen
    # In sample mode a launch shows only by its end, so a sample can fall on the library's own work in it.
    assert {library for library, _ in seen} <= {"libnvrtc", None} | ({"libkerntap"} if mode == "sample" else set())


def test_a_waiting_thread_is_not_interrupted(kerntap, nvrtc, mode):
    trace = kerntap.record(loop(nvrtc, "library.wait_for(60); time.sleep(0.03)"))
    seen = times(trace)
    assert seen["libnvrtc", "waiting"] > 170 * MILLISECOND, seen
    assert seen[None, "waiting"] > 60 * MILLISECOND, seen
    if mode == "trace":
        assert "libnvrtc" in trace.stderr
        assert seen.total() == pytest.approx(trace.totals["span_ns"], rel=0.05)


def test_a_thread_that_keeps_falling_asleep_is_not_interrupted(kerntap, nvrtc):
    trace = kerntap.record(loop(nvrtc, "[(library.compute(1), library.wait_for(1)) for _ in range(60)]"))
    states = {state for _, state in times(trace)}
    assert "waiting" in states
    assert states & {"running", "descheduled"}


def test_a_thread_without_a_cpu_is_descheduled(kerntap, nvrtc):
    cpu = min(os.sched_getaffinity(0))
    spin = f"import os; os.sched_setaffinity(0, [{cpu}]); print(flush=True)\nwhile True: pass"
    rivals = [kerntap.start_bare([PYTHON, "-S", "-c", spin]) for _ in range(3)]
    wait_until(lambda: all(rival.stdout for rival in rivals))
    seen = times(kerntap.record(loop(nvrtc, f"os.sched_setaffinity(0, [{cpu}]); library.compute(100)")))
    assert seen[None, "descheduled"] > seen.total() / 3, seen


def test_under_a_seccomp_filter_a_running_threads_library_is_null(kerntap, build, nvrtc):
    seen = times(kerntap.record([build.standalone("kills_perf"), *loop(nvrtc, "library.compute(50)")]))
    assert {library for library, _ in seen} == {None}
    assert seen[None, "running"] + seen[None, "descheduled"] > 0
