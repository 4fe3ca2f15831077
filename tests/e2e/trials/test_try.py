"""`kerntap try` on the fake: its runs, verdicts, output and refusals.

The program here stands in for the changes: it reads their names, and reports to the launcher as the hook would.
"""

import csv
import json
import os
import re
import signal
import textwrap
from pathlib import Path

import pytest
from harness import BINARY, MILLISECOND, PYTHON, need, wait_until
from interpreters import interpreter
from test_sudo import boot, machine  # noqa: F401

PRELUDE = """\
import itertools, json, os, signal, subprocess, sys, time, fakegpu as gpu, kerntap_try
changes = os.environ["KERNTAP_TRY_CHANGES"].split()
with open("runs", "a") as runs:
    print("+".join(changes) or "unchanged", file=runs)
run = len(open("runs").readlines())
print("the program's own output")
kerntap_try.tell_launcher('{"event": "pytorch"}')

def apply(*names):
    for name in set(names) & set(changes):
        edit = dict(file=__file__, line=3, place="before", instruction="before this line, add", code=name + "()")
        kerntap_try.tell_launcher(json.dumps({"event": "applied", "change": name, "edit": edit}))

def loop(milliseconds, kernel=None, steps=None):
    # A step is four such kernels, so that a busy machine's delays are a small part of it.
    for step in itertools.islice(itertools.count(), steps):
        gpu.launch(kernel or "kernel of " + " ".join(changes), int(milliseconds * 10**6), count=4)
        gpu.sync()
"""


@pytest.fixture
def program(kerntap, tmp_path_factory):
    kerntap.env["TMPDIR"] = str(tmp_path_factory.mktemp("scratch"))

    def write(source):
        (kerntap.folder / "train.py").write_text(PRELUDE + textwrap.dedent(source))
        return ["--seconds", "0.3", PYTHON, "train.py"]

    return write


def measure(kerntap, changes, command, *options):
    result = json.loads(kerntap.run("try", "--format=json", "--changes", changes, *options, *command).stdout)
    return result, {row["change"]: row for row in result["rows"]}


def runs(kerntap):
    path = kerntap.folder / "runs"
    return path.read_text().split() if path.exists() else []


def scratch(kerntap):
    return list(Path(kerntap.env["TMPDIR"]).glob("kerntap-*"))


def test_each_change_gets_its_verdict_and_the_winners_run_together(kerntap, program):
    command = program("""
        apply("tf32", "compile", "compile_graphs", "channels_last", "nothing")
        factors = {"tf32": 0.5, "compile": 0.6, "compile_graphs": 0.4, "channels_last": 2}
        milliseconds = 40
        for name in changes:
            milliseconds *= factors.get(name, 1)
        gpu.malloc(2**21 * (1 + len(changes)))
        if "compile_graphs" in changes:
            with gpu.capture() as graph:
                gpu.launch("in graph", 1000, stream=1)
            launch = gpu.launch
            gpu.launch = lambda *arguments, count: (launch(*arguments, count), gpu.replay(graph))
        loop(milliseconds)
    """)
    result, rows = measure(kerntap, "tf32,compile,compile_graphs,channels_last,nothing,loader,tf32", command)
    assert {name: row["status"] for name, row in rows.items()} == {
        "compile_graphs+tf32": "faster",
        "compile_graphs": "faster",
        "tf32": "faster",
        "compile": "faster",
        "nothing": "same",
        "channels_last": "slower",
        "loader": "not-applicable",
    }
    assert (result["recommended"], result["complete"]) == ("compile_graphs+tf32", True)
    order = ["unchanged", "tf32", "compile", "compile_graphs", "channels_last", "nothing", "loader", "unchanged"]
    assert runs(kerntap)[:8] == order
    assert result["runs"] == len(runs(kerntap))
    tf32 = rows["tf32"]
    assert tf32["step_ns"] == pytest.approx(80 * MILLISECOND, rel=0.2)
    assert tf32["baseline_ns"] == pytest.approx(160 * MILLISECOND, rel=0.2)
    assert tf32["error_percent"] > 0
    assert (result["baseline"]["peak_bytes"], tf32["peak_bytes"]) == (2**21, 2**22)
    assert (tf32["changes_numerics"], rows["nothing"]["changes_numerics"]) == (True, False)
    assert tf32["edit"] == "train.py:3: before this line, add: tf32()"
    assert (rows["loader"]["reason"], rows["loader"]["step_ns"]) == ("the program creates no DataLoader", None)
    assert scratch(kerntap) == []
    assert kerntap.files() == ["runs", "train.py"]


def test_the_screen_warns_first_and_ends_with_the_edit(kerntap, program):
    finished = kerntap.run("try", "--changes", "tf32", *program("apply('tf32'); loop(10 if changes else 40)"))
    assert "runs the command several times" in finished.stderr.splitlines()[0]
    assert "run 2: tf32" in finished.stderr
    assert "own output" not in finished.stdout + finished.stderr
    assert re.search(r"^tf32 +faster +[\d.]+ ms +±\d+% +-\d+% +yes +train.py:3$", finished.stdout, re.MULTILINE)
    assert finished.stdout.endswith("  train.py:3: before this line, add:\n      tf32()\n")


def test_a_change_that_leaves_the_kernels_as_they_were_is_not_applicable(kerntap, program):
    command = program("apply(*changes); loop(20 if 'compile_graphs' in changes else 40, 'kernel')")
    table = kerntap.run("try", "--format=csv", "--changes=tf32,compile_graphs", *command).stdout
    rows = {row["change"]: row for row in csv.DictReader(table.splitlines())}
    assert [row["status"] for row in rows.values()] == ["not-applicable"] * 2
    assert "the same kernels" in rows["tf32"]["reason"]
    assert "did not capture a CUDA graph" in rows["compile_graphs"]["reason"]


def test_one_lucky_run_is_repeated_and_not_believed(kerntap, program):
    command = program("apply('nothing'); loop(38.8 if run == 2 else 41 if run == 4 else 40)")
    _, rows = measure(kerntap, "nothing", command)
    assert rows["nothing"]["status"] == "same"


def test_a_first_run_with_cold_caches_makes_no_change_look_faster(kerntap, program):
    command = program("apply(*changes); loop(40 if run == 1 else 5 if changes == ['tf32'] else 15)")
    result, rows = measure(kerntap, "nothing,tf32", command)
    assert (rows["nothing"]["status"], rows["tf32"]["status"]) == ("same", "faster")
    assert result["baseline"]["step_ns"] == pytest.approx(60 * MILLISECOND, rel=0.3)


def test_runs_whose_steps_are_cut_differently_are_compared_by_the_same_work(kerntap, program):
    command = program("""
        apply("nothing")
        def iteration():
            gpu.launch("forward", 20 * 10**6)
            gpu.launch("backward", 40 * 10**6)
            gpu.sync()
        while True:
            iteration()
            if changes:
                iteration()
                gpu.launch("every other iteration", 1000)
    """)
    result, rows = measure(kerntap, "nothing", command)
    assert result["baseline"]["step_ns"] == pytest.approx(60 * MILLISECOND, rel=0.25)
    assert rows["nothing"]["step_ns"] == pytest.approx(60 * MILLISECOND, rel=0.25)


def test_the_same_kind_of_step_is_compared_when_another_becomes_the_main_one(kerntap, program):
    command = program("""
        apply("tf32")
        while True:
            for _ in range(4):
                gpu.launch("prefill", 30 * 10**6); gpu.sync()
            for _ in range(12):
                gpu.launch("decode " + " ".join(changes), (5 if changes else 40) * 10**6); gpu.sync()
    """)
    _, rows = measure(kerntap, "tf32", command)
    assert rows["tf32"]["status"] == "faster"
    assert rows["tf32"]["step_ns"] < 0.5 * rows["tf32"]["baseline_ns"]


def test_failures_have_their_reasons_and_the_rest_go_on(kerntap, program):
    command = program("""
        apply(*changes)
        if changes == ["autocast"]:
            loop(10, steps=2)
            raise RuntimeError("expected scalar type Float")
        if changes == ["channels_last"]:
            os.kill(os.getpid(), signal.SIGSEGV)
        if changes == ["compile"]:
            loop(5, steps=8)
            time.sleep(1000)
        if changes == ["loader"]:
            sys.exit()
        if changes == ["nothing"]:
            loop(5, steps=6)
            sys.exit()
        loop(5 if changes else 15)
    """)
    result, rows = measure(kerntap, "autocast,channels_last,compile,loader,nothing,tf32", command, "--timeout=8")
    assert result["recommended"] == "tf32"
    for name, reason in {
        "autocast": "exited with status 1 (RuntimeError: expected scalar type Float)",
        "channels_last": "was killed by SIGSEGV",
        "compile": "timed out after 8.3 s",
        "loader": "ended without enough steady steps",
        "nothing": "ended after 5 steps, and did at least",
    }.items():
        assert (rows[name]["status"], rows[name]["step_ns"]) == ("failed", None)
        assert reason in rows[name]["reason"]
        assert Path(rows[name]["reason"].split("its output is in ")[1]).is_file()


def test_a_command_that_cannot_run_twice_is_not_blamed_on_a_change(kerntap, program):
    command = program("os.mkdir('checkpoints'); loop(20)")
    finished = kerntap.run("try", "--format=json", "--changes=tf32,loader", *command, status=2)
    assert "when the unchanged command was run again, it exited with status 1 (FileExistsError" in finished.stderr
    assert json.loads(finished.stdout)["rows"] == []


def is_alive(pid):
    return Path(f"/proc/{pid}").exists()


def test_a_run_gets_sigint_first_and_none_of_its_processes_survives(kerntap, program):
    command = program("""
        if not changes:
            signal.signal(signal.SIGINT, lambda *_: open("interrupted", "w").close())
            stubborn = "trap '' INT TERM; sleep 1000 & echo $! $$ > pids; wait"
            subprocess.run(["setsid", "--fork", "sh", "-c", stubborn])
        else:
            alive = [pid for pid in open("pids").read().split() if os.path.exists("/proc/" + pid)]
            print(alive, file=open("alive", "w"))
        loop(20)
    """)
    measure(kerntap, "loader", command)
    assert (kerntap.folder / "interrupted").exists()
    assert (kerntap.folder / "alive").read_text() == "[]\n"


def test_ctrl_c_prints_the_table_so_far(kerntap, program):
    command = program("""
        apply(*changes)
        if changes == ["compile"]:
            open("pid", "w").write(str(os.getpid()))
            open("compiling", "w").close()
            time.sleep(1000)
        loop(10 if changes else 40)
    """)
    process = kerntap.start("try", "--changes=tf32,compile,loader", *command)
    wait_until((kerntap.folder / "compiling").exists)
    os.kill(process.pid, signal.SIGINT)
    screen = process.finish(-signal.SIGINT).stdout
    assert "stopped early" in screen
    assert re.findall(r"^(\w+) +(faster|same|slower|failed)", screen, re.MULTILINE) == [("tf32", "faster")]
    assert not is_alive((kerntap.folder / "pid").read_text())
    assert scratch(kerntap) == []


def test_without_a_list_the_first_run_suggests_the_changes(kerntap, program):
    command = program("apply(*changes); loop(40, 'cudnn_generated_fort_native_sdpa_sm90_flash' if run == 1 else None)")
    kerntap.run("try", *command)
    assert "attention_flash" in runs(kerntap)
    assert "channels_last" not in runs(kerntap)


def test_a_healthy_program_is_run_once(kerntap, program):
    assert "--changes all" in kerntap.run("try", *program("loop(40)")).stdout
    assert runs(kerntap) == ["unchanged"]


def test_ranks_behind_a_launcher_are_measured(kerntap, program):
    *options, python, script = program("apply('tf32'); loop(10 if changes else 40)")
    ranks = f"for rank in 0 1; do RANK=$rank setsid {python} {script} & done; wait"
    result, rows = measure(kerntap, "tf32", [*options, "sh", "-c", ranks])
    assert rows["tf32"]["status"] == "faster"
    assert len(result["edits"]["tf32"]) == 1


@pytest.mark.parametrize("prefix", ["", 'sudo env PATH="$PATH" PYTHONPATH=/opt'])
def test_it_works_inside_a_container_and_as_root(kerntap, program, machine, prefix):  # noqa: F811
    need(not PYTHON.startswith("/usr/bin"), "a Python outside /usr, to mount")
    command = " ".join(program("apply('tf32'); loop(10 if changes else 40)"))
    source = (kerntap.folder / "train.py").read_text()
    script = f"cat >train.py <<'END'\n{source}\nEND\nPYTHONPATH=/opt {prefix} /opt/kerntap try --changes=tf32 {command}"
    assert "Recommended: tf32" in machine.run(script).stdout


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("gpu.launch('once'); gpu.sync()", [], "did not repeat one for 3 steady iterations before it ended"),
        ("gpu.launch('once'); time.sleep(1000)", ["--timeout=4"], "a longer --timeout"),
        ("loop(5, steps=20)", ["--step-kind=decode"], 'no steps of the kind "decode"'),
        ("pass", [], "ran nothing on a GPU"),
        ("raise ValueError('no such data')", [], "the unchanged command exited with status 1 (ValueError: no such"),
    ],
)
def test_a_program_that_cannot_be_measured_is_refused_after_one_run(kerntap, program, source, options, message):
    finished = kerntap.run("try", "--changes=all", *options, *program(source), status=2)
    assert message in finished.stderr
    assert "try: " in finished.stderr
    assert runs(kerntap) == ["unchanged"]


@pytest.mark.usefixtures("program")
@pytest.mark.parametrize(
    ("flags", "kernel", "message"),
    [([], "fusion", "did not import PyTorch"), (["-S"], "at::native::add", "did not load kerntap's start-up hook")],
)
def test_a_program_that_the_hook_cannot_change_is_refused(kerntap, flags, kernel, message):
    source = f"import fakegpu as gpu\nwhile True: gpu.launch({kernel!r}, 10**7); gpu.sync()"
    assert message in kerntap.run("try", "--seconds=0.2", PYTHON, *flags, "-c", source, status=2).stderr


@pytest.mark.usefixtures("program")
@pytest.mark.parametrize("version", ["3.6", "3.15"])
def test_the_users_sitecustomize_and_path_are_kept(kerntap, version):
    own = kerntap.folder / "own"
    (own / "torch").mkdir(parents=True)
    (own / "torch/__init__.py").write_text("__version__ = '1.10.0'")
    (own / "sitecustomize.py").write_text("import torch; MARK = 'own'")
    kerntap.env["PYTHONPATH"] += f":{own}"
    source = "import sys, sitecustomize; print(sitecustomize.MARK, sys.path, file=open('seen', 'a'))"
    kerntap.bare([interpreter(version), "-c", source])
    assert "needs PyTorch 2.1" in kerntap.run("try", interpreter(version), "-c", source, status=2).stderr
    unprofiled, tried = (kerntap.folder / "seen").read_text().splitlines()
    assert tried == unprofiled


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        (["sudo", "python", "a.py"], ["through sudo", f'sudo env PATH="$PATH" {BINARY} try python a.py']),
        (["--sudo", "python", "a.py"], ["through sudo", "try: kerntap try python a.py"]),
        (["docker", "run", "image"], ["follow docker", "--entrypoint /kerntap IMAGE try COMMAND"]),
        (["podman", "run", "image"], ["follow podman", "try: podman run"]),
        (["--changes", "fp8", "python"], ["channels_last"]),
        (["no-such-program"], ["cannot run"]),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(kerntap, arguments, parts):
    stderr = kerntap.run("try", *arguments, status=2).stderr
    assert [part for part in parts if part not in stderr] == []
