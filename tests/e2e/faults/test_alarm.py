"""The launcher says that a stream is stuck while the program is alive, and `kerntap report` reads a live recording."""

import os
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest
from harness import BINARY, SECOND, need, python, wait_until
from records import progress_records

LAST_LINE = "To see this again while the program runs: "
HANG = f"gpu.launch('endless', {60 * SECOND}); gpu.sync()"


def wait_for_alarm(run, count=1):
    """Returns the words of the command that the alarm ends with."""
    wait_until(lambda: run.stderr.count(LAST_LINE) >= count or not run.is_running())
    assert run.is_running(), run.stderr
    return shlex.split(run.stderr.rpartition(LAST_LINE)[2].splitlines()[0])


def reasons(kerntap):
    """Those of each process's progress records so far."""
    parts = kerntap.folder.glob("*.parts/*.part")
    return [[record["reason"] for record in progress_records(part)] for part in parts]


@pytest.mark.parametrize("flags", [[], ["--quiet"]])
def test_the_alarm_comes_once_and_its_command_works(kerntap, start_hanging, mode, flags):
    run = start_hanging(python(HANG), *flags)
    command = wait_for_alarm(run)
    assert "endless" in run.stderr
    assert command[:2] == ["kerntap", "report"]
    assert "endless" in kerntap.run(*command[1:]).stdout
    time.sleep(1.5)
    assert (run.stderr.count(LAST_LINE), run.stdout, run.is_running()) == (1, "", True)
    os.kill(run.pid, signal.SIGTERM)
    run.finish(-signal.SIGTERM)
    assert kerntap.files() == ["out.ktap"]


def test_each_episode_has_its_own_alarm(start_hanging):
    run = start_hanging(python(f"for name in 'first', 'second': gpu.launch(name, {3 * SECOND}); gpu.sync()"), "-q")
    first, second, _ = run.finish().stderr.split(LAST_LINE)
    assert ("first" in first, "second" in first, "second" in second) == (True, False, True)


def test_processes_that_get_stuck_together_share_an_alarm(kerntap, start_hanging):
    worker = shlex.join(python(HANG))
    run = start_hanging(["sh", "-c", f"{worker} & sleep 1; {worker}"])
    wait_until(lambda: sum("stuck" in one for one in reasons(kerntap)) >= 2)
    wait_for_alarm(run)
    time.sleep(1.5)
    assert run.stderr.count(LAST_LINE) == 1


def test_a_process_that_is_not_stuck_is_asked_for_its_stacks(kerntap, start_hanging):
    idle = shlex.join(python("gpu.launch('kernel'); gpu.sync(); open('ready', 'w'); time.sleep(60)"))
    script = f"{idle} & until [ -e ready ]; do sleep 0.05; done; {shlex.join(python(HANG))}"
    wait_for_alarm(start_hanging(["sh", "-c", script]))
    assert sorted(one[-1] for one in reasons(kerntap)) == ["asked", "stuck"]


def test_a_process_that_cannot_answer_does_not_hold_back_the_alarm(start_hanging):
    stopped = shlex.join(python("gpu.launch('kernel'); gpu.sync(); time.sleep(0.3); os.kill(os.getpid(), 19)"))
    run = start_hanging(["sh", "-c", f"{stopped} & {shlex.join(python(HANG))}"])
    wait_for_alarm(run)
    assert "endless" in run.stderr


def test_report_takes_the_path_that_the_run_will_write(kerntap, start_hanging):
    start_hanging(python(HANG))
    report = kerntap.run("report", "out.ktap")
    assert "endless" in report.stdout
    assert "has not been written" in report.stderr


def test_report_says_when_the_trace_is_an_earlier_runs(kerntap, start_hanging):
    kerntap.record(python("gpu.launch('earlier'); gpu.sync()"))
    start_hanging(python(HANG), "--force")
    report = kerntap.run("report", "out.ktap")
    assert "earlier" in report.stdout
    assert "endless" in kerntap.run(*shlex.split(report.stderr.partition("try: kerntap")[2])).stdout


@pytest.fixture
def start_target(kerntap):
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    need(os.geteuid() == 0 or not scope.exists() or scope.read_text().strip() == "0", "permission to use ptrace")

    def start(source):
        target = kerntap.start_bare(python(f"gpu.launch('kernel'); gpu.sync(); print('ready', flush=True)\n{source}"))
        wait_until(lambda: target.stdout)
        return str(target.pid)

    return start


def test_attach_raises_the_alarm(kerntap, start_target):
    pid = start_target(f"while not os.path.exists('go'): gpu.launch('kernel'); gpu.sync(); time.sleep(0.01)\n{HANG}")
    run = kerntap.start("attach", pid, "-o", "out.ktap", "--stuck-after", "0.5", "--duration", "50")
    wait_until(lambda: sum(part.stat().st_size for part in kerntap.folder.glob("*.parts/*.part")) > 1000)
    (kerntap.folder / "go").touch()
    wait_for_alarm(run)
    assert "endless" in run.stderr
    os.kill(run.pid, signal.SIGINT)
    assert run.finish().stderr.count(LAST_LINE) == 1


def test_an_attach_that_sees_no_call_has_the_stacks(kerntap, start_target):
    pid = start_target("def load_batch(): time.sleep(60)\nload_batch()")
    kerntap.run("attach", pid, "-o", "out.ktap", "--duration", "0.5")
    (record,) = progress_records(kerntap.folder / "out.ktap")
    assert record["reason"] == "asked"
    assert [stack["frames"] for stack in record["stacks"]] == [[("load_batch", 3), ("<module>", 4)]]


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_the_alarm_and_its_question_cross_into_a_container(kerntap, image, start_container, verb):
    name = start_container()
    command = ["docker", "exec", name] if verb == "exec" else ["docker", "run", "--rm", "--network=none", image]
    script = "program idle & sleep 1; program hang; wait"
    run = kerntap.start("-o", "out.ktap", "--stuck-after", "0.5", *command, "sh", "-c", script)
    assert "endless" in kerntap.run(*wait_for_alarm(run)[1:]).stdout
    run.finish()
    assert "asked" in [record["reason"] for record in progress_records(kerntap.folder / "out.ktap")]


def test_the_alarm_comes_under_sudo(kerntap, start_container):
    need(shutil.which("sudo"), "sudo")
    name = start_container("--hostname=localhost", f"--volume={BINARY}:/mnt/kerntap:ro")
    kerntap.bare(["docker", "exec", name, "sh", "-c", "cp /mnt/kerntap /opt/kerntap; chmod 755 /opt/kerntap"])
    as_alice = ["docker", "exec", "-u", "alice", "-w", "/home/alice", name]
    run = kerntap.start_bare([*as_alice, "/opt/kerntap", "--sudo", "--stuck-after", "0.5", "program", "hang"])
    assert "endless" in kerntap.bare([*as_alice, *wait_for_alarm(run)]).stdout
    run.finish()


def test_the_alarm_waits_while_the_missing_rank_is_still_at_work(kerntap, start_hanging):
    collective = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
    waits = python(f"""
        gpu.launch({collective!r}); gpu.sync()
        while not os.path.exists("ready"): time.sleep(0.02)
        gpu.launch({collective!r}, {60 * SECOND}); gpu.sync()
    """)
    works = python(f"""
        gpu.launch({collective!r}); gpu.sync()
        open("ready", "w")
        while not os.path.exists("stop"): gpu.launch("evaluate", 5_000_000); gpu.sync()
        def read_dataset(): time.sleep(60)
        read_dataset()
    """)
    run = start_hanging(["sh", "-c", f"export WORLD_SIZE=2; RANK=0 {shlex.join(waits)} & RANK=1 {shlex.join(works)}"])
    wait_until(lambda: any(one.count("asked") >= 3 for one in reasons(kerntap)) or run.stderr)
    assert run.stderr == ""
    (kerntap.folder / "stop").touch()
    wait_for_alarm(run)
    assert "Rank 1 never reached" in run.stderr
    assert "read_dataset" in run.stderr
