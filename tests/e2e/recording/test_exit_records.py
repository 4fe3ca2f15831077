"""The trace says how the command and each recorded process ended."""

import signal

import pytest
from harness import python
from records import COMMAND_EXIT, END, PROCESS_EXIT, exits, records

LAUNCH = "gpu.launch('kernel'); gpu.sync()\n"


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("raise MemoryError", 1),
        ("import ctypes; ctypes.CDLL(None).exit(256 + 3)", 3),
        ("os._exit(255)", 255),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
    ],
)
def test_a_process_that_ends_itself_records_how(kerntap, mode, ending, status):
    path = kerntap.record(python(LAUNCH + ending), "-q", status=status).path
    assert exits(path, PROCESS_EXIT) == exits(path, COMMAND_EXIT) == [status]
    assert [kind for kind, _ in records(path)][-1] == END


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.execv('/bin/sh', ['sh', '-c', 'exit 4'])", 4),
        ("import ctypes; ctypes.string_at(0)", -signal.SIGSEGV),
        (
            "signal.pthread_sigmask(signal.SIG_BLOCK, [15]); signal.raise_signal(15); os.kill(os.getpid(), 9)",
            -signal.SIGKILL,
        ),
        ("signal.signal(15, signal.SIG_IGN); signal.raise_signal(15); os.execv('/bin/true', ['true'])", 0),
    ],
    ids=["exec", "crash", "blocked signal", "ignored signal"],
)
def test_no_exit_is_recorded_that_did_not_happen(kerntap, ending, status):
    path = kerntap.record(python(LAUNCH + ending), "-q", status=status).path
    assert (exits(path, PROCESS_EXIT), exits(path, COMMAND_EXIT)) == ([], [status])


def test_a_process_has_its_own_status_and_not_its_parents_or_its_childs(kerntap):
    program = python(f"""
        {LAUNCH}
        import subprocess
        if os.fork() == 0:
            os._exit(9)
        os.wait()
        try:
            subprocess.run(["/no/such/program"])
        except OSError:
            sys.exit(5)
    """)
    path = kerntap.record(["sh", "-c", '"$@"; exit 6', "sh", *program], "-q", status=6).path
    assert (exits(path, PROCESS_EXIT), exits(path, COMMAND_EXIT)) == ([5], [6])


def test_a_program_that_outlasts_the_recording_has_no_exit(kerntap):
    program = python(
        LAUNCH + "while not os.path.exists('out.ktap') or not os.path.getsize('out.ktap'): time.sleep(0.02)"
    )
    path = kerntap.record(program, "-q", "--duration", "0.2").path
    assert exits(path, PROCESS_EXIT) == exits(path, COMMAND_EXIT) == []
