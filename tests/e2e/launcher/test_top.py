"""kerntap top, as plain text and in a terminal. The fake GPU's kernel times are exact, whatever the machine's load."""

import contextlib
import fcntl
import os
import pty
import re
import select
import signal
import termios
from pathlib import Path

import pyte
import pytest
from harness import SECOND, need, python, wait_until

# Each step has 30 ms of GPU work. The file "pause" stops the launches, and "end" the program.
LOOP = """
    import os

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide = nn.Linear("gemm_rank" + os.environ.get("RANK", ""), 20 * MS)
            self.narrow = nn.Linear("odd\\x1b[2Jname", 10 * MS)

        def forward(self):
            self.wide()
            self.narrow()

    net, weights = Net(), gpu.malloc(64 << 20)
    print(os.getpid(), flush=True)
    while not os.path.exists("end"):
        if os.environ.get("LEAK"):
            gpu.malloc(1 << 20)
        if not os.path.exists("pause"):
            net()
            gpu.sync()
        time.sleep(0.01)
"""


@pytest.fixture
def start_loop(kerntap, write_program):
    """Returns the launcher, or with `bare` the program, once each rank has printed its pid."""

    def start(*flags, ranks=1, bare=False, output="out.ktap", **options):
        command = write_program(LOOP)
        if ranks > 1:
            command = ["sh", "-c", f'for rank in $(seq 0 {ranks - 1}); do RANK=$rank "$@" & done; wait', "-", *command]
        if bare:
            run = kerntap.start_bare(command, **options)
        else:
            run = kerntap.start("-q", "-o", output, *flags, "--", *command, **options)
        wait_until(lambda: len(run.stdout.split()) == ranks)
        return run

    return start


@pytest.fixture
def may_trace():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    need(os.geteuid() == 0 or not scope.exists() or scope.read_text().strip() == "0", "permission to use ptrace")


def screen_with(kerntap, target, *patterns):
    """The first screen that matches all the patterns."""
    screens = []

    def matches():
        screens.append(kerntap.run("top", str(target), "--once").stdout)
        return all(re.search(pattern, screens[-1], re.MULTILINE) for pattern in patterns)

    try:
        wait_until(matches)
    except AssertionError as error:
        raise AssertionError(screens[-1:]) from error
    return screens[-1]


def end(kerntap, run):
    (kerntap.folder / "end").touch()
    run.finish()


def step_ms(screen):
    return float(re.search(r"^Step ~?([\d.]+) ms", screen, re.MULTILINE)[1])


def our_threads(pid):
    names = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text())
    return [name for name in names if name.startswith("kerntap")]


def test_a_live_recording_shows_its_steps_layers_kernels_and_memory(kerntap, start_loop, mode):
    run = start_loop()
    screen = screen_with(kerntap, "out.ktap", r"the last \d\d+ steps", r"^Step ~?\d", "now, peak .* not growing")
    assert screen.startswith(f"Recording · {mode} mode")
    assert step_ms(screen) >= 30
    assert re.search(r"^Step \S+ ms  [▁-█]{8,} [+-][\d.]+%  GPU busy ~?[\d.]+%", screen, re.MULTILINE)
    assert re.search(r"^wide +Linear +20\.\d ms .*6\d%", screen, re.MULTILINE)
    assert re.search(r"^gemm_rank +1 +20\.\d ms", screen, re.MULTILINE)
    assert re.search(r"^Memory (\S+ \S+) now, peak \1 of ", screen, re.MULTILINE)
    assert "\x1b" not in screen
    assert ("Step ~" in screen) == (mode == "sample")
    assert re.search(r"GPU waits for the host in.*\n.*train\.py:\d+", screen)
    end(kerntap, run)
    assert kerntap.files() == ["end", "out.ktap", "train.py"]


def test_a_leak_shows_as_growth(kerntap, start_loop):
    start_loop(env={"LEAK": 1})
    screen_with(kerntap, "out.ktap", r"growing by 1\.\d+ Mi?B per step")


def test_a_quiet_program_shows_no_old_figures(kerntap, start_loop):
    start_loop()
    screen_with(kerntap, "out.ktap", "^Step .* ms")
    (kerntap.folder / "pause").touch()
    screen = screen_with(kerntap, "out.ktap", "nothing launched or finished on the GPU for")
    assert "Step" not in screen
    assert "gemm" not in screen
    assert " now, peak" in screen


def test_two_ranks_are_found_by_each_pid_and_by_the_folder(kerntap, start_loop):
    run = start_loop(ranks=2)
    (folder,) = kerntap.folder.glob("*.parts")
    for target in [run.pid, run.stdout.split()[0], folder]:
        screen = screen_with(kerntap, target, r"^rank 0 +[\d.]+ ms", r"^rank 1 +[\d.]+ ms")
        assert re.findall(r"^(rank \d):|^(gemm_rank\d)", screen, re.MULTILINE) == [
            ("rank 0", ""),
            ("", "gemm_rank0"),
            ("rank 1", ""),
            ("", "gemm_rank1"),
        ]


def test_without_an_argument_several_recordings_are_listed(kerntap, start_loop):
    runs = [start_loop(output=output) for output in ["one.ktap", "two.ktap"]]
    message = kerntap.run("top", status=2).stderr
    assert "recordings in progress, so choose the one to watch" in message
    for run, output in zip(runs, ["one.ktap", "two.ktap"], strict=True):
        assert f"try: kerntap top {run.pid}  # kerntap -q -o {output}" in message


@pytest.mark.usefixtures("may_trace")
def test_an_unrecorded_process_is_attached_to_and_left_as_it_was(kerntap, start_loop):
    target = start_loop(bare=True)
    (kerntap.folder / "temporary").mkdir()
    kerntap.env["TMPDIR"] = str(kerntap.folder / "temporary")
    screen = screen_with(kerntap, target.pid, r"^wide +Linear +20\.0 ms")
    assert screen.startswith("Recording · trace mode")
    wait_until(lambda: not our_threads(target.pid))
    assert kerntap.files() == ["temporary", "train.py"]
    assert not any((kerntap.folder / "temporary").iterdir())

    # It can be attached to again, and then top follows that recording.
    attach = kerntap.start("attach", str(target.pid), "-o", "out.ktap")
    wait_until(lambda: "recording process" in attach.stderr)
    screen_with(kerntap, target.pid, "^gemm_rank")
    end(kerntap, target)
    attach.finish()


def test_a_finished_trace_has_the_step_of_its_report(kerntap):
    trace = kerntap.record(python("for _ in range(20): gpu.launch('a', 2_000_000); gpu.launch('b'); gpu.sync()"))
    screen = kerntap.run("top", "out.ktap").stdout
    assert screen.startswith("The recording has ended")
    assert re.search(r"^Step \S+ \S+", screen, re.MULTILINE)[0] in trace.stderr


def test_a_program_without_steps_has_no_step_time(kerntap):
    kerntap.record(python("gpu.launch('only', 5_000_000); gpu.sync()"))
    screen = kerntap.run("top", "out.ktap").stdout
    assert "Step unknown" in screen
    assert "Memory unknown" in screen
    assert re.search(r"^only +1 +5\.00 ms", screen, re.MULTILINE)


def test_only_the_end_of_a_long_recording_is_kept(kerntap, mode):
    source = """
        gpu.launch("early")
        for step in range(3000):
            gpu.launch("first", 3000)
            gpu.launch("many", 10, count=99)
        gpu.sync()
    """
    kerntap.record(python(source), "-q")
    screen = kerntap.run("top", "out.ktap").stdout
    assert 1000 < int(re.search(r"the last ([\d,]+) steps", screen)[1].replace(",", "")) <= 2**18 / 100
    assert re.search(r"^many +99 ", screen, re.MULTILINE)
    assert re.search(r"^first +1 +\d", screen, re.MULTILINE)
    assert "early" not in screen


def test_a_stuck_stream_and_a_fault_are_shown(kerntap):
    hang = python(f"gpu.launch('endless', {60 * SECOND}); print(flush=True); gpu.sync()")
    run = kerntap.start("-o", "hang.ktap", "--stuck-after", "0.5", "--", *hang)
    wait_until(lambda: run.stdout)
    screen_with(kerntap, "hang.ktap", "^GPU stuck", "It is running endless")
    kerntap.record(python("gpu.launch('illegal_address'); gpu.sync()"), status=1)
    assert "GPU fault" in kerntap.run("top", "out.ktap").stdout


def test_a_killed_run_is_shown_as_ended(kerntap, start_loop):
    run = start_loop()
    screen_with(kerntap, "out.ktap", "^gemm_rank")
    run.close()
    assert " now" not in screen_with(kerntap, "out.ktap", "^The recording has ended", "^gemm_rank")


def test_errors_say_what_to_run(kerntap):
    (kerntap.folder / "text").write_text("This is no trace.")
    idle = kerntap.start_bare(["sleep", "60"])
    for target, reason in [
        ("missing.ktap", "no running kerntap is going to write it"),
        ("text", "is not a kerntap trace"),
        (".", "a folder with no trace in it"),
        (str(2**22 + 1), "there is no such process"),
        (str(idle.pid), "have initialized CUDA"),
    ]:
        finished = kerntap.run("top", target, status=2)
        assert reason in finished.stderr
        assert "\n  try: " in finished.stderr
        assert not finished.stdout


class Terminal:
    """kerntap top on a pseudo-terminal, and an emulator that reads it."""

    def __init__(self, kerntap, *arguments):
        self.ours, self.theirs = pty.openpty()
        self.modes = termios.tcgetattr(self.theirs)
        self.screen, self.output = pyte.Screen(100, 30), b""
        self.stream = pyte.ByteStream(self.screen)
        termios.tcsetwinsize(self.theirs, (30, 100))
        self.process = kerntap.start(
            "top",
            *arguments,
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.theirs),
            env={"TERM": "xterm"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def text(self):
        while select.select([self.ours], [], [], 0)[0]:
            chunk = os.read(self.ours, 1 << 16)
            self.output += chunk
            self.stream.feed(chunk)
        return "\n".join(line.rstrip() for line in self.screen.display)

    def wait_for(self, pattern):
        try:
            wait_until(lambda: re.search(pattern, self.text(), re.DOTALL))
        except AssertionError as error:
            raise AssertionError(self.text()) from error

    def press(self, keys):
        os.write(self.ours, keys)

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self.theirs, (rows, columns))

    def check_restored(self):
        wait_until(lambda: self.text() is not None and not self.process.is_running())
        self.process.finish()
        self.text()
        assert termios.tcgetattr(self.theirs) == self.modes
        assert self.output.endswith(b"\x1b[?1049l\x1b[?25h")
        os.close(self.ours)
        os.close(self.theirs)


def test_the_screen_follows_keys_and_sizes_and_outlasts_the_recording(kerntap, start_loop):
    run = start_loop(ranks=2)
    terminal = Terminal(kerntap, "out.ktap")
    terminal.wait_for(r"^Recording.*rank 0: the last.*gemm_rank0.*odd\\\S+\[2Jname.*\(1 of 2\)")
    terminal.press(b"\x1b[B")
    terminal.wait_for(r"rank 1: the last.*gemm_rank1.*\(2 of 2\)")
    terminal.resize(1, 1)
    terminal.wait_for("^…$")
    terminal.resize(4, 30)
    terminal.wait_for(r"^Recording[^\n]*…\nrank 1: [^\n]*…\nStep [^\n]*\nMemory")
    terminal.resize(24, 80)
    end(kerntap, run)
    terminal.wait_for(r"^The recording has ended.*rank 1: the last.*gemm_rank1.*q quits")
    terminal.press(b"q")
    terminal.check_restored()


@pytest.mark.usefixtures("may_trace")
@pytest.mark.parametrize("how", ["ctrl-c", "sigterm", "hang-up"])
def test_every_way_out_detaches_and_restores_the_terminal(kerntap, start_loop, how):
    target = start_loop(bare=True)
    (kerntap.folder / "temporary").mkdir()
    kerntap.env["TMPDIR"] = str(kerntap.folder / "temporary")
    terminal = Terminal(kerntap, str(target.pid))
    terminal.wait_for("gemm_rank")
    assert any((kerntap.folder / "temporary").iterdir())
    if how == "hang-up":
        os.close(terminal.ours)
        os.close(terminal.theirs)
        terminal.process.finish()
    else:
        terminal.press(b"\x03") if how == "ctrl-c" else os.kill(terminal.process.pid, signal.SIGTERM)
        terminal.check_restored()
    wait_until(lambda: not our_threads(target.pid))
    assert not any((kerntap.folder / "temporary").iterdir())
    end(kerntap, target)
