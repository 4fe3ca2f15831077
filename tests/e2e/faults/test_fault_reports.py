"""What the summary, the unfinished view and the exports say of a run that ended badly."""

import json
import os
import signal

import ptx
import pytest
from consumers import duck, sqlite
from harness import SECOND, Recording, python, wait_until

# In the last step a slow kernel holds the stream back, so that the host has launched all of the step before the fault.
TRAINING = """
    class Lookup(nn.Module):
        def forward(self, is_bad):
            (gpu.launch_faulting if is_bad else gpu.launch)("gather_rows")  # lookup

    model = nn.Sequential(nn.Linear("first_gemm", 1000), nn.Linear("second_gemm", 1000))
    lookup = Lookup()
    for step in range(40):
        gpu.launch("prepare", 300 * MS if step == 30 else 1000)
        model()
        lookup(step == 30)
        model()
        gpu.sync()  # noticed
"""
RESET = "import ctypes; ctypes.CDLL('libcuda.so.1').cuDevicePrimaryCtxReset_v2(0)"
SPIN = f"""
    import threading
    for _ in range(3):
        threading.Thread(target=lambda: time.sleep(60), daemon=True).start()  # worker
    def train():
        for step in range(40):
            gpu.launch("forward", MS)
            if step == 30:
                print(__import__("os").getpid(), flush=True)
                gpu.launch("spin", 60 * {SECOND})  # spin
            gpu.launch("update", MS)
            gpu.sync()  # wait
    train()  # outer
"""


def line_of(command, tag):
    lines = command[-1].read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {tag}")]
    return number


def words(text):
    return " ".join(text.split())


def ending(trace):
    return {key: trace.view("summary")["ending"][key] for key in ["status", "signal", "cause", "error", "step"]}


def test_a_healthy_run_has_nothing_unfinished(kerntap, mode):
    trace = kerntap.record(python("gpu.launch('kernel', count=100); gpu.sync()"))
    assert ending(trace) == {"status": 0, "signal": None, "cause": "exit", "error": None, "step": None}
    assert "Nothing is unfinished" in trace.render("unfinished", "text")
    assert "none lost" in trace.stderr
    assert "The program" not in trace.stderr
    assert trace.calls == {"kernel": 100}


def test_a_failing_status_takes_one_line_and_leaves_the_screen(kerntap):
    source = "for step in range(20): gpu.launch('forward'); gpu.launch('update'); gpu.sync()\nsys.exit(3)"
    trace = kerntap.record(python(source), status=3)
    assert ending(trace) == {"status": 3, "signal": None, "cause": "exit", "error": None, "step": 19}
    assert trace.stderr.splitlines()[2] == "The program exited with status 3. Its last launch was in step 19."
    assert "forward" in trace.stderr


def test_a_fault_leads_the_screen(kerntap, write_program, mode):
    command = write_program(TRAINING)
    trace = kerntap.record(command, status=1)
    # The fake driver has no names for its errors.
    error = "CUDA error 700"
    assert ending(trace) == {"status": 1, "signal": None, "cause": "gpu-fault", "error": error, "step": 30}
    first = trace.rows("unfinished")[0]
    assert (first["name"], first["model"], first["state"]) == ("gather_rows", "Lookup", "suspect")
    assert (first["line"], first["step"]) == (line_of(command, "lookup"), 30)
    screen = words(trace.stderr)
    assert f"GPU fault in step 30: an illegal memory access ({error})." in screen
    assert f"train.py:{line_of(command, 'noticed')}, but that is only where CUDA noticed it" in screen
    assert "--pinpoint" in screen
    assert "Worth trying" not in screen
    assert "Do this first" not in screen
    assert trace.calls["gather_rows"] == 31
    if mode == "trace":
        assert "none lost" not in screen
        assert trace.notes == ["untimed-kernels"]


@pytest.mark.parametrize("how", ["--pinpoint", "CUDA_LAUNCH_BLOCKING"])
def test_the_culprit_is_named(kerntap, write_program, mode, how):
    command = write_program(TRAINING)
    flags, env = ([how], {}) if how == "--pinpoint" else ([], {how: 1})
    trace = kerntap.record(command, *flags, env=env, status=1)
    (culprit,) = [row for row in trace.rows("unfinished") if row["state"] != "queued"]
    assert (culprit["name"], culprit["state"], culprit["step"]) == ("gather_rows", "culprit", 30)
    place = f"train.py:{line_of(command, 'lookup')}"
    assert f"The culprit is gather_rows, launched by Lookup at {place}." in words(trace.stderr)


@pytest.mark.parametrize("status", [0, 1])
@pytest.mark.parametrize("last", ["pass", RESET], ids=["exit", "reset"])
def test_a_fault_that_no_followed_call_returned_is_found(kerntap, mode, last, status):
    source = f"""
        gpu.launch("prepare")
        gpu.sync()
        gpu.launch_faulting("gather_rows")
        time.sleep(0.1)
        {last}
        sys.exit({status})
    """
    trace = kerntap.record(python(source), status=status)
    assert (ending(trace)["cause"], ending(trace)["error"]) == ("gpu-fault", "CUDA error 700")
    assert [row["name"] for row in trace.rows("unfinished")] == ["gather_rows"]
    assert "kerntap found the error as the program exited" in words(trace.stderr)


def test_the_exit_does_not_wait_for_a_driver_whose_lock_is_held(kerntap, mode):
    source = """
        gpu.launch("kernel", 1000, count=3)
        gpu.sync()
        gpu.launch("kernel", 500_000_000)
        __import__("os").environ["FAKE_CUDA_LOCK_IS_HELD"] = "1"
    """
    trace = kerntap.record(python(source))
    assert (ending(trace)["cause"], trace.calls, trace.health["complete"]) == ("exit", {"kernel": 4}, True)


def test_a_reset_straight_after_the_error_keeps_the_suspects(kerntap, mode):
    source = f"""
        gpu.launch("prepare")
        gpu.sync()
        gpu.launch_faulting("gather_rows")
        try:
            gpu.sync()
        finally:
            {RESET}
    """
    trace = kerntap.record(python(source), status=1)
    assert [row["name"] for row in trace.rows("unfinished")] == ["gather_rows"]
    assert "The error was returned by cuCtxSynchronize" in words(trace.stderr)


def test_only_code_with_an_assert_is_suspected_of_one(kerntap, build):
    bodies = {"cast": ptx.ASSERT, "gather_device_assert": ptx.ASSERT, "plain": ptx.PLAIN}
    functions = [ptx.function(name, body) for name, body in bodies.items()]
    cubin = build.cubin(ptx.module("sm_90", ptx.ASSERT_DECLARATION, *functions, release=13), "sm_90", 13, False)
    source = f"""
        gpu.load_cubin(open({str(cubin)!r}, "rb").read())
        gpu.launch("slow", 300_000_000)
        for name in ["plain", "cast", "plain", "gather_device_assert", "plain"]:
            gpu.launch(name)
        gpu.sync()
    """
    trace = kerntap.record(python(source), "--mode", "sample", env={"FAKE_CUDA_NO_STREAM_WRITES": 1}, status=1)
    rows = [(row["name"], row["state"]) for row in trace.rows("unfinished")]
    suspects = [(name, "suspect") for name in ["gather_device_assert", "cast", "slow"]]
    assert rows == [*suspects, ("plain", "queued")]
    assert "longer than usual" in words(trace.stderr)


def test_a_fault_in_a_graph_names_the_replay_and_its_line(kerntap, write_program, mode):
    command = write_program("""
        with gpu.capture() as good:
            gpu.launch("node", stream=1)
        with gpu.capture() as bad:
            gpu.launch("node", 100 * MS, stream=1)
            gpu.launch("device_assert", stream=1)  # captured
        for step in range(20):
            gpu.replay(good)
            gpu.sync()
        gpu.replay(bad)  # replay
    """)
    trace = kerntap.record(command, status=1)
    (row,) = trace.rows("unfinished")
    assert (row["state"], row["replay"], row["line"]) == ("culprit", 1, line_of(command, "replay"))
    assert "The culprit is replay 1 of graph" in trace.stderr
    if mode == "trace":
        first = trace.view("unfinished")["graph_kernels"][0]
        assert (first["name"], first["line"]) == ("device_assert", line_of(command, "captured"))


def test_a_fault_outside_the_window_has_no_suspects(kerntap):
    source = """
        gpu.init()
        gpu.profiler_start()
        gpu.launch("recorded", count=10)
        gpu.profiler_stop()
        gpu.launch("illegal_address")
        gpu.sync()
    """
    trace = kerntap.record(python(source), "--profile-from-start", "off", status=1)
    assert (ending(trace)["cause"], trace.rows("unfinished")) == ("gpu-fault", [])
    assert "no launches were being recorded" in words(trace.stderr)


def test_a_hang_is_reported_while_it_lasts_and_after_the_kill(kerntap, write_program, start_hanging, mode):
    command = write_program(SPIN)
    run = start_hanging(command)
    spin, wait, outer, worker = (line_of(command, tag) for tag in ["spin", "wait", "outer", "worker"])
    (parts,) = kerntap.folder.glob("*.parts")
    wait_until(lambda: ending(kerntap.trace(parts))["cause"] == "gpu-stuck")
    live = words(kerntap.trace(parts).render("summary", "text"))
    assert "The program is still running." in live
    assert "killed" not in live

    os.kill(int(run.stdout), signal.SIGKILL)
    trace = Recording(kerntap, kerntap.folder / "out.ktap", run.finish(-signal.SIGKILL))
    assert ending(trace) == {"status": None, "signal": 9, "cause": "gpu-stuck", "error": None, "step": 30}
    for screen in [live, words(trace.render("summary", "text"))]:
        assert "GPU stuck in step 30" in screen
        assert f"It is running spin, launched at train.py:{spin}" in screen
        assert f"The host has been blocked in cuCtxSynchronize at train.py:{wait}" in screen
        assert f"train.py:{wait} train ← train.py:{outer} <module>" in screen
        assert f"3 threads: train.py:{worker} <lambda>" in screen
    threads = trace.view("unfinished")["threads"]
    assert [thread["main"] for thread in threads] == [True, False, False, False]
    assert [frame["line"] for frame in threads[0]["frames"]][-2:] == [wait, outer]
    assert "threading.py" in trace.render("unfinished", "text")
    assert trace.calls == {"forward": 31, "update": 31, "spin": 1}


def test_a_hang_that_resolves_gets_a_note(kerntap):
    trace = kerntap.record(python(f"gpu.launch('slow', 2 * {SECOND}); gpu.sync()"), "--stuck-after", "0.5")
    assert (ending(trace)["cause"], trace.rows("unfinished"), trace.notes) == ("exit", [], ["stuck-resolved"])


def test_a_signal_during_a_usual_long_kernel_is_no_hang(kerntap):
    source = f"""
        gpu.launch("solve", 2 * {SECOND})
        gpu.sync()
        gpu.launch("solve", 60 * {SECOND})
        import threading
        threading.Timer(5, os.kill, [os.getpid(), signal.SIGTERM]).start()
        gpu.sync()
    """
    trace = kerntap.record(python(source), status=-signal.SIGTERM)
    assert ending(trace)["cause"] == "signal"
    assert "The program was killed by SIGTERM. The GPU had been in solve" in words(trace.stderr)


def test_the_exports_have_the_view(kerntap, write_program):
    kerntap.record(write_program(TRAINING), "--pinpoint", status=1)
    query = "SELECT name, step, evidence FROM {} WHERE state = 'culprit'"
    kerntap.run("export", "out.ktap", "--to", "sqlite", "-o", "out.sqlite")
    kerntap.run("export", "out.ktap", "--to", "parquet", "-o", "tables")
    rows = sqlite(kerntap.folder / "out.sqlite", query.format("kerntap_unfinished"))
    assert rows == duck(kerntap.folder / "tables", query.format("unfinished"))
    ((name, step, evidence),) = rows
    assert (name, step, json.loads(evidence)) == ("gather_rows", 30, ["takes-indices", "custom-code"])
