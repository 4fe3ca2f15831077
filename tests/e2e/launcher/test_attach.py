"""kerntap attach, on real processes over the fake driver."""

import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import BINARY, Recording, need, python, wait_until
from records import COMMAND_EXIT, PROCESS_EXIT, device_usages, exits

NOBODY = 65534
LOOP = """
    gpu.launch("kernel")
    print("ready", flush=True)
    while not os.path.exists("end"):
        gpu.launch("kernel", 1_000_000)
        gpu.sync()
"""


@pytest.fixture(autouse=True)
def _may_trace():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    need(os.geteuid() == 0 or not scope.exists() or scope.read_text().strip() == "0", "permission to use ptrace")


@pytest.fixture
def start(kerntap):
    def start(command, lines=1, **options):
        target = kerntap.start_bare(command, **options)
        wait_until(lambda: target.stdout.count("ready") == lines or target.stderr)
        assert not target.stderr
        return target

    return start


@pytest.fixture
def attach(kerntap):
    def attach(pid, seconds=0.3, *flags):
        finished = kerntap.run("attach", str(pid), "-f", "-o", "out.ktap", "--duration", str(seconds), *flags)
        return Recording(kerntap, kerntap.folder / "out.ktap", finished)

    return attach


@pytest.fixture
def end(kerntap):
    def end(target):
        (kerntap.folder / "end").touch()
        finished = target.finish()
        assert not finished.stderr
        return finished.stdout.split()[-1]

    return end


def our_threads(pid):
    names = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        try:
            names.append((task / "comm").read_text())
        except OSError:
            continue
    return [name for name in names if name.startswith("kerntap")]


def resident_kb(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_a_python_loop_gets_its_steps_lines_and_layers(write_program, start, attach, end):
    command = write_program("""
        import os

        class Block(nn.Module):
            def forward(self):
                gpu.launch("gemm", 2 * MS)

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.second = Block(), Block()

            def forward(self):
                self.first(), self.second()
                gpu.launch("softmax", MS)

        net = Net()
        net()
        print("ready", flush=True)
        while not os.path.exists("end"):
            net()
            gpu.sync()
    """)
    target = start(command)
    trace = attach(target.pid, 0.5)
    assert (trace.health["mode"], trace.health["complete"], trace.notes) == ("trace", True, ["late-start"])
    assert trace.view("summary")["command"] == [str(word) for word in command]
    assert trace.view("summary")["step"]["compute_ns"] == 5_000_000
    assert {row["layer"] for row in trace.rows("layers")} == {"", "first", "second"}
    assert all(row["file"].endswith("train.py") for row in trace.rows("lines"))
    assert "Step " in trace.stderr
    assert "NVTX" in trace.message("late-start")
    end(target)


@pytest.mark.parametrize("doing", ["sleep", "poll", "epoll", "malloc", "loader"])
def test_a_program_with_one_thread_is_not_disturbed(build, start, attach, end, doing):
    target = start([build.program("attached"), doing])
    for _ in range(3):
        assert attach(target.pid, 0.7 if doing in ["sleep", "poll", "epoll"] else 0.3).calls["kernel"] > 0
    assert end(target) == "3"


@pytest.mark.parametrize(
    ("doing", "why"), [("replayers", "several threads replay graphs"), ("threads", "call CUDA at the same time")]
)
def test_cupti_stays_where_finalizing_it_could_crash_another_thread(build, start, attach, end, doing, why):
    target = start([build.program("attached"), doing])
    for reason in [why, "already been disabled", "already been disabled"]:
        trace = attach(target.pid, 0.6)
        assert trace.notes == ["late-start", "cupti-remains"]
        assert reason in trace.message("cupti-remains")
        assert trace.calls.keys() == {"kernel", "node"}
    assert "10% slower" in trace.message("cupti-remains")
    assert end(target) == "0"


def test_fifty_times_while_four_threads_launch_in_turn_and_one_replays(build, start, attach, end):
    target = start([build.program("attached"), "turns"])
    time.sleep(0.6)
    descriptors = len(os.listdir(f"/proc/{target.pid}/fd"))
    for count in range(50):
        trace = attach(target.pid, 0.05)
        # Kernels that are still queued when kerntap leaves have no times.
        assert (set(trace.notes) - {"untimed-kernels"}, trace.health["dropped"]) == ({"late-start"}, 0)
        if count == 9:
            resident = resident_kb(target.pid)
    assert trace.calls.keys() == {"kernel", "node"}
    wait_until(lambda: not our_threads(target.pid))
    assert resident_kb(target.pid) - resident < 8000
    assert len(os.listdir(f"/proc/{target.pid}/fd")) == descriptors
    assert end(target) == "50"


def test_ctrl_c_ends_it_with_a_report(kerntap, start, end):
    target = start(python(LOOP))
    launcher = kerntap.start("attach", str(target.pid), "-o", "out.ktap")
    wait_until(lambda: "until Ctrl-C" in launcher.stderr)
    time.sleep(0.1)
    os.kill(launcher.pid, signal.SIGINT)
    assert "none lost" in launcher.finish().stderr
    assert kerntap.trace("out.ktap").calls["kernel"] > 0
    assert kerntap.files() == ["out.ktap"]
    end(target)


def test_a_program_that_ends_meanwhile_is_recorded_whole(kerntap, start, end):
    target = start(python(LOOP + "    gpu.launch('last', count=7); gpu.sync()"))
    launcher = kerntap.start("attach", str(target.pid), "-o", "out.ktap")
    wait_until(lambda: "recording" in launcher.stderr)
    end(target)
    launcher.finish()
    assert kerntap.trace("out.ktap").calls["last"] == 7
    assert kerntap.trace("out.ktap").health["complete"]


def test_the_children_that_use_the_gpu_are_found(start, attach, end):
    worker = python(LOOP)[-1]
    parent = python(f"""
        import subprocess
        children = [subprocess.Popen([sys.executable, "-S", "-c", {worker!r}]) for _ in range(2)]
        children.append(subprocess.Popen(["sleep", "2"]))
        sys.exit(max(child.wait() for child in children))
    """)
    target = start(parent, lines=2)
    trace = attach(target.pid)
    assert [row["kernels"] > 0 for row in trace.view("summary")["processes"]] == [True, True]
    end(target)


def test_a_worker_forked_after_cuda_started_is_left_out(start, attach, end):
    forks = """
    gpu.init()
    if os.fork() == 0:
        while not os.path.exists("end"):
            time.sleep(0.01)
        os._exit(0)"""
    target = start(python(forks + LOOP + "    sys.exit(os.wait()[1])"))
    trace = attach(target.pid)
    assert (trace.health["processes"], trace.notes) == (1, ["late-start"])
    end(target)


def test_it_reaches_into_other_namespaces_without_a_writable_folder(start, attach, end):
    hide = 'mount -t tmpfs -o ro none "$0" && exec "$@"'
    unshare = ["unshare", "--mount", "--pid", "--net", "--fork", "--mount-proc"]
    need(subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode == 0, "root, for unshare")
    target = start([*unshare, "sh", "-c", hide, tempfile.gettempdir(), *python(LOOP)])
    trace = attach(target.pid)
    assert [row["pid"] for row in trace.view("summary")["processes"]] == [1]
    assert trace.calls["kernel"] > 0
    end(target)


def test_a_killed_kerntap_leaves_the_program_to_stop_recording_by_itself(kerntap, build, start, attach, end):
    target = start([build.program("attached"), "turns"])
    launcher = kerntap.start("attach", str(target.pid), "-o", "killed.ktap")
    wait_until(lambda: "recording" in launcher.stderr)
    assert "another kerntap" in kerntap.run("attach", str(target.pid), status=2).stderr
    time.sleep(0.6)
    os.kill(launcher.pid, signal.SIGKILL)
    wait_until(lambda: not our_threads(target.pid))
    (parts,) = kerntap.folder.glob("killed.ktap.*.parts")
    assert kerntap.trace(parts).calls["kernel"] > 0
    assert attach(target.pid).calls["kernel"] > 0
    assert end(target) == "2"


@pytest.mark.parametrize("doing", ["epoll", "malloc"])
def test_a_kill_while_a_thread_is_borrowed_does_no_harm(kerntap, build, start, end, doing):
    target = start([build.program("attached"), doing])
    status, delays, caught = Path(f"/proc/{target.pid}/status"), random.Random(4), 0
    # A call is over in microseconds, so on a busy machine most rounds miss it.
    for _ in range(200):
        launcher = kerntap.start("attach", str(target.pid), "-f", "-o", "out.ktap", "--duration", "0.01")
        # All signals are blocked only while the thread runs a call of ours.
        while not (is_borrowed := "SigBlk:\tfffffffffffb" in status.read_text()) and launcher.is_running():
            pass
        time.sleep(delays.choice([0, 0, 0.0002, 0.001]))
        launcher.kill()
        launcher.finish(None)
        if (caught := caught + is_borrowed) == 15:
            break
    assert caught > 0
    end(target)


def test_a_launched_program_can_be_attached_to_after_its_duration(kerntap, build, attach, end):
    launcher = kerntap.start("-o", "first.ktap", "--duration", "0.8", build.program("attached"), "turns")
    wait_until(lambda: "none lost" in launcher.stderr)
    assert attach(launcher.pid).calls["kernel"] > 0
    (kerntap.folder / "end").touch()
    assert launcher.finish().stdout.split()[-1] == "2"


@pytest.mark.parametrize("ending", ["duration", "ctrl-c"])
def test_a_stopped_process_does_not_hold_up_the_end(kerntap, start, end, ending):
    target = start(python(LOOP))
    flags = ["--duration", "2"] if ending == "duration" else []
    launcher = kerntap.start("attach", str(target.pid), "-o", "out.ktap", *flags)
    wait_until(lambda: sum(part.stat().st_size for part in kerntap.folder.glob("*.parts/*.part")) > 1000)
    os.kill(target.pid, signal.SIGSTOP)
    if ending == "ctrl-c":
        wait_until(lambda: "is stopped" in launcher.stderr)
        os.kill(launcher.pid, signal.SIGINT)
    launcher.finish(timeout=10)
    assert f"kill -CONT {target.pid}" in kerntap.trace("out.ktap").message("attach-failed")
    os.kill(target.pid, signal.SIGCONT)
    wait_until(lambda: not our_threads(target.pid))
    end(target)


def test_attaches_that_race_name_each_other(kerntap, start, end):
    target = start(python(LOOP))
    for _ in range(8):
        command = ["attach", str(target.pid), "-q", "-f", "--duration", "0.1", "-o"]
        launchers = [kerntap.start(*command, f"{index}.ktap") for index in range(4)]
        refusals = [run.stderr for run in [launcher.finish(None) for launcher in launchers] if run.status]
        assert len(refusals) < 4
        assert all("another kerntap is recording it" in refusal for refusal in refusals), refusals
    end(target)


def test_it_survives_the_removal_of_the_outputs_folder(kerntap, start, end):
    target = start(python(LOOP))
    (kerntap.folder / "out").mkdir()
    launcher = kerntap.start("attach", str(target.pid), "-o", "out/t.ktap", "--duration", "1")
    wait_until(lambda: "recording" in launcher.stderr)
    shutil.rmtree(kerntap.folder / "out")
    launcher.finish()
    assert kerntap.trace("out/t.ktap").notes == ["late-start"]
    end(target)


class TestRefusals:
    def test_no_such_process(self, kerntap):
        assert "no such process" in kerntap.run("attach", "4194304", status=2).stderr

    def test_no_cuda(self, kerntap, start):
        for prelude in ["", "import ctypes; ctypes.CDLL('libcuda.so.1')"]:
            target = start(python(f"{prelude}\nprint('ready', flush=True); time.sleep(60)"))
            assert "initialized CUDA\n  try:" in kerntap.run("attach", str(target.pid), status=2).stderr
        assert kerntap.files() == []

    def test_no_cupti(self, kerntap, start, attach, end):
        target = start(python(LOOP))
        refusal = kerntap.run("attach", str(target.pid), env={"KERNTAP_CUPTI": "/no/such/file"}, status=2).stderr
        assert "KERNTAP_CUPTI cannot be loaded" in refusal
        assert kerntap.files() == []
        assert attach(target.pid).calls["kernel"] > 0
        end(target)

    def test_cupti_is_taken(self, kerntap, build, start, end):
        library = build.library("late_profiler", build.cupti())
        profiled = f"\n    import ctypes; profiler = ctypes.CDLL({str(library)!r}); profiler.start()"
        target = start(python(profiled + LOOP + "    print(profiler.stop())"))
        assert "another profiler is using CUPTI" in kerntap.run("attach", str(target.pid), status=2).stderr
        assert int(end(target)) > 0

    def test_a_stopped_process(self, kerntap, start):
        target = start(python(LOOP))
        os.kill(target.pid, signal.SIGSTOP)
        wait_until(lambda: "(stopped)" in Path(f"/proc/{target.pid}/status").read_text())
        assert f"kill -CONT {target.pid}" in kerntap.run("attach", str(target.pid), status=2).stderr

    def test_another_users_process(self, kerntap, start):
        need(os.geteuid() == 0, "root, to be another user")
        target = start(python(LOOP))
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o777)
            command = [shutil.copy(BINARY, folder), "attach", str(target.pid)]
            refusal = subprocess.run(command, user=NOBODY, cwd=folder, capture_output=True, text=True, check=False)
        assert refusal.returncode == 2
        assert f"belongs to the user root\n  try: sudo {' '.join(command)}" in refusal.stderr

    def test_ptrace_is_not_allowed(self, kerntap, start):
        need(os.geteuid() == 0 and shutil.which("setpriv"), "root and setpriv, to give up ptrace")
        target = start(python(LOOP))
        command = ["setpriv", "--bounding-set", "-sys_ptrace", BINARY, "attach", str(target.pid)]
        assert "--cap-add SYS_PTRACE" in kerntap.bare(command, status=2).stderr

    @pytest.mark.parametrize("flags", [["--graphs", "whole"], ["--graphs", "sample"], ["--mode", "sample"]])
    def test_what_must_be_there_from_the_start(self, kerntap, flags):
        assert "COMMAND" in kerntap.run("attach", "1", *flags, status=2).stderr


def test_the_gpus_memory_is_watched_and_there_is_no_exit(kerntap, build, start, attach, end):
    target = start(python(LOOP))
    kerntap.env["LD_LIBRARY_PATH"] += f":{build.nvml().parent}"
    path = attach(target.pid).path
    end(target)
    assert [(usage["before"], len(usage["readings"])) for usage in device_usages(path).values()] == [(None, 2)] * 2
    assert exits(path, COMMAND_EXIT) == exits(path, PROCESS_EXIT) == []
