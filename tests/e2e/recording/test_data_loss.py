"""Kills, bad disks and long runs: totals are exact, or the report says what is missing."""

import json
import os
import signal

import pytest
from harness import python, wait_until

IDLES_AFTER_100 = python("gpu.launch('kernel', count=100); gpu.sync(); print(os.getpid(), flush=True); time.sleep(60)")


def start_and_wait_for_records(kerntap):
    launcher = kerntap.start("-o", "out.ktap", *IDLES_AFTER_100)
    parts = kerntap.folder / f"out.ktap.{launcher.pid}.parts"

    def on_disk():
        report = kerntap.run("report", parts, "--format", "json", status=None)
        return report.status == 0 and json.loads(report.stdout)["totals"]["kernels"] == 100

    wait_until(lambda: launcher.stdout.endswith("\n") and on_disk())
    return launcher, parts


def assert_cut_short(trace):
    assert trace.calls == {"kernel": 100}
    assert trace.health["complete"] is False
    assert "cut-short" in trace.notes
    assert [row["complete"] for row in trace.view("summary")["processes"]] == [False]


def test_sigkill_of_the_program(kerntap, mode):
    launcher, _ = start_and_wait_for_records(kerntap)
    os.kill(int(launcher.stdout), signal.SIGKILL)
    launcher.finish(-signal.SIGKILL)
    assert_cut_short(kerntap.trace("out.ktap"))
    assert kerntap.files() == ["out.ktap"]


def test_sigkill_of_the_launcher_too(kerntap):
    launcher, parts = start_and_wait_for_records(kerntap)
    os.killpg(launcher.pid, signal.SIGKILL)
    launcher.finish(-signal.SIGKILL)
    assert_cut_short(kerntap.trace(parts))
    assert "out.ktap" not in kerntap.files()


def assert_accounted_for(trace, launches):
    """A launch makes up to two records: its call and its kernel."""
    kernels, dropped = trace.totals["kernels"], trace.health["dropped"]
    assert 0 < kernels <= launches
    assert launches - kernels <= dropped <= 2 * launches
    assert ("dropped" in trace.notes) == (dropped > 0)
    # A kernel whose own record was dropped is still counted from its launch, without a time.
    assert 100 * (kernels - dropped) <= (trace.totals["kernel_ns"] or 0) <= 100 * kernels


def test_ten_million_kernels_take_bounded_memory(kerntap, build):
    program = build.program("launch_kernels")
    bare_kb = int(kerntap.bare([program, "1000"]).stdout)
    trace = kerntap.record([program, "10000000"], "-q", timeout=300)
    assert int(trace.stdout) - bare_kb <= 64 * 1024
    assert_accounted_for(trace, 10_000_000)


def test_a_steady_run_loses_nothing_and_takes_16_bytes_a_kernel(kerntap, mode):
    trace = kerntap.record(python("gpu.launch('kernel', 10_000, count=100_000); gpu.sync()"))
    assert (trace.totals["kernels"], trace.health["dropped"]) == (100_000, 0)
    assert trace.path.stat().st_size <= 16 * 100_000


def test_a_slow_disk(kerntap, build, mode):
    program = build.program("launch_kernels")
    bare_kb = int(kerntap.bare([program, "1000"]).stdout)
    env = {"LD_PRELOAD": build.library("bad_disk"), "DISK_DELAY_MS": 100}
    trace = kerntap.record([program, "1000000"], "-q", env=env)
    assert int(trace.stdout) - bare_kb <= 64 * 1024
    assert_accounted_for(trace, 1_000_000)


def test_a_disk_that_never_answers_does_not_hold_up_exit(kerntap, build):
    # The delay is set in the child, so that the launcher's own writes are left alone.
    program = python("gpu.launch('kernel'); gpu.sync(); sys.exit(7)")
    command = ["env", "DISK_DELAY_MS=600000", *program]
    kerntap.run("-o", "out.ktap", *command, env={"LD_PRELOAD": build.library("bad_disk")}, status=7)


LONG_RUN = python("gpu.launch('kernel', 2000, count=200_000); gpu.sync(); print('done')")


def assert_write_failed(trace):
    assert trace.stdout == "done\n"
    assert trace.totals["kernels"] < 200_000
    assert trace.health["complete"] is False
    assert trace.shows_once("write-failed")


@pytest.mark.parametrize("room", [0, 5000])
def test_a_full_disk(kerntap, build, mode, room):
    command = ["env", f"DISK_BYTES={room}", *LONG_RUN]
    trace = kerntap.record(command, env={"LD_PRELOAD": build.library("bad_disk")})
    assert_write_failed(trace)
    assert "No space left" in trace.message("write-failed")


def test_a_file_size_limit_does_not_kill_the_program(kerntap):
    program = python(f"""
        import resource
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        exec({LONG_RUN[-1]!r})
    """)
    assert_write_failed(kerntap.record(program))
