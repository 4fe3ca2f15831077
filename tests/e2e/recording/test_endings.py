"""The checkpoint and the shutdown, while the program's threads go on."""

import signal

import pytest
from harness import python, wait_until


@pytest.mark.parametrize("way", ["exit", "_exit", "exec", "kill", "handler", "several"])
def test_what_had_finished_is_kept_with_its_names(kerntap, build, mode, way):
    status = -signal.SIGTERM if way == "kill" else 7
    trace = kerntap.record([build.program("ends_while_launching"), way], "-q", status=status)
    # A handler may interrupt a thread that the writer then waits for. The exit is held up, but not for ever.
    if way == "handler" and "cut-short" in trace.notes:
        return
    assert trace.totals["kernels"] >= int(trace.stdout)
    assert trace.health["dropped"] == 0
    assert all(name.startswith("name ") for name in trace.calls)
    assert all(name.startswith("name ") for name in trace.column("ranges", "calls") if name != "mark")
    # These two may fail, so the recording goes on after their checkpoint, until the process is gone.
    assert trace.health["complete"] or way in ("exec", "kill")


def test_a_slow_exec_is_not_taken_for_a_kill(kerntap, build, mode):
    program = python("gpu.launch('kernel', count=10); gpu.sync(); os.execv('/bin/true', ['true'])")
    trace = kerntap.record(program, env={"LD_PRELOAD": build.library("slow_exec")})
    assert (trace.calls, trace.health["complete"]) == ({"kernel": 10}, True)


def test_what_follows_a_failed_exec_is_written_without_a_checkpoint(kerntap, mode):
    program = python("""
        gpu.launch("before")
        gpu.sync()
        try:
            os.execv("/no/such/program", ["program"])
        except OSError:
            gpu.launch("after")
        time.sleep(60)
    """)
    launcher = kerntap.start("-o", "out.ktap", *program)
    parts = kerntap.folder / f"out.ktap.{launcher.pid}.parts"
    wait_until(lambda: '"after"' in kerntap.run("report", parts, "--format", "json", status=None).stdout)
    assert "cut-short" in kerntap.trace(parts).notes


@pytest.mark.parametrize("allowed", [0, 1])
def test_no_thread_stays_behind_if_another_cannot_be_started(kerntap, build, allowed):
    program = python("""
        gpu.launch("kernel")
        gpu.sync()
        while len(os.listdir("/proc/self/task")) > 1:
            time.sleep(0.01)
    """)
    command = ["env", f"THREADS_ALLOWED={allowed}", *program]
    trace = kerntap.record(command, "--mode", "sample", env={"LD_PRELOAD": build.library("few_threads")})
    assert "could not start a thread" in trace.message("write-failed")
    assert trace.health["complete"] is False
