"""Runs the real kerntap binary over the fake driver, and reads its reports."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from toolchain import CACHE, EMULATED, FAKE, PROGRAMS, ROOT

BINARY = Path(os.environ.get("KERNTAP", ROOT / "target" / "debug" / "kerntap")).resolve()
# Under emulation a report takes seconds, so a native binary may read what the emulated one has recorded.
READER = os.environ.get("KERNTAP_READER")

# The interpreter outside the virtualenv, in whose site-packages kerntap would find the real CUPTI.
PYTHON = os.path.realpath(ROOT / "target/pythons/aarch64/bin/python" if EMULATED else sys.executable)

# Seconds. Only a hang should reach it.
TIMEOUT = 60

MILLISECOND = 1_000_000
SECOND = 1_000_000_000


def python(source):
    """The command that runs `source`, with fakegpu imported as `gpu`."""
    prelude = "import os, signal, sys, time, fakegpu as gpu\n"
    return [PYTHON, "-S", "-c", prelude + textwrap.dedent(source)]


def script(name, *arguments):
    return [PYTHON, "-S", PROGRAMS / name, *arguments]


TEN_KERNELS = python("gpu.launch('kernel', count=10); gpu.sync()")


def need(present, what):
    """Skips the test on a machine that lacks `what`, except in CI, which must run every test."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str


class Process:
    """A command in a session of its own. It writes to files, which a daemon cannot hold up."""

    def __init__(self, command, **options):
        with contextlib.ExitStack() as stack:
            self._stdout = stack.enter_context(tempfile.TemporaryFile("a+b"))
            self._stderr = stack.enter_context(tempfile.TemporaryFile("a+b"))
            streams = {"stdin": subprocess.DEVNULL, "stdout": self._stdout, "stderr": self._stderr}
            self._popen = subprocess.Popen(command, start_new_session=True, **streams | options)
            self._files = stack.pop_all()
        self.pid = self._popen.pid

    @staticmethod
    def _read(file):
        data = os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)
        return data.decode(errors="surrogateescape")

    @property
    def stdout(self):
        return self._read(self._stdout)

    @property
    def stderr(self):
        return self._read(self._stderr)

    def is_running(self):
        return self._popen.poll() is None

    def kill(self):
        self._popen.kill()

    def finish(self, status=0, timeout=TIMEOUT):
        """Waits, and checks the exit status unless `status` is None. -N means signal N."""
        finished = Finished(self._popen.wait(timeout), self.stdout, self.stderr)
        assert status is None or finished.status == status, finished.stderr
        return finished

    def close(self):
        if self._popen.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self._popen.wait()
        self._files.close()


class Trace:
    """What `kerntap report` says of a file or folder."""

    def __init__(self, kerntap, *paths):
        self._kerntap = kerntap
        self._paths = paths
        self._views = {}

    def render(self, view, output_format, *options):
        arguments = ["report", *self._paths, "--view", view, "--format", output_format, *options]
        reader = self._kerntap.start_native([READER, *arguments]) if READER else self._kerntap.start(*arguments)
        # A debug build takes over a minute for the largest traces on a slow machine.
        return reader.finish(timeout=5 * TIMEOUT).stdout

    def view(self, name):
        if name not in self._views:
            # Encoding fails on the surrogates that stand for invalid UTF-8.
            self._views[name] = json.loads(self.render(name, "json").encode())
        return self._views[name]

    def rows(self, view):
        return self.view(view)["rows"]

    @property
    def step_kinds(self):
        """The number of steps of each kind, with the main kind first."""
        return {row["kind"]: row["steps"] for row in self.view("summary")["step_kinds"]}

    def column(self, view, key):
        """One value from each row, by the row's name."""
        values = {row["name"]: row[key] for row in self.rows(view)}
        assert len(values) == len(self.rows(view)), "two rows have the same name"
        return values

    @property
    def calls(self):
        return self.column("kernels", "calls")

    @property
    def totals(self):
        return self.view("kernels")["totals"]

    @property
    def health(self):
        return self.view("kernels")["health"]

    @property
    def notes(self):
        return [note["id"] for note in self.health["notes"]]

    def message(self, note_id):
        (message,) = [note["message"] for note in self.health["notes"] if note["id"] == note_id]
        return message


class Recording(Trace):
    """A trace, with the output of the run that made it."""

    def __init__(self, kerntap, path, finished):
        super().__init__(kerntap, path)
        self.path = path
        self.stdout = finished.stdout
        self.stderr = finished.stderr

    def shows_once(self, note_id):
        """Whether the summary holds the note's message exactly once, however it is wrapped."""
        return " ".join(self.stderr.split()).count(" ".join(self.message(note_id).split())) == 1


class Kerntap:
    """Runs commands in an empty folder, with an environment that holds only what is set here."""

    def __init__(self, toolchain, folder, home):
        self.folder = folder
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(FAKE / "helper"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        if EMULATED:
            # Compiling the standard library at every start would take most of the time.
            self.env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode")}
        self._toolchain = toolchain
        self._processes = []
        self.install()

    def install(self, release="13.0", driver=True, cupti=True):
        """Chooses the fake libraries that are on LD_LIBRARY_PATH."""
        libraries = [self._toolchain.helper()]
        if driver:
            libraries.append(self._toolchain.driver(release))
        if cupti:
            libraries.append(self._toolchain.cupti(release))
        self.env["LD_LIBRARY_PATH"] = ":".join(str(library.parent) for library in libraries)

    def _runnable(self, command):
        return [self._toolchain.emulator(), *command] if EMULATED else command

    def start_native(self, command, env=None, **options):
        env = self.env | {name: str(value) for name, value in (env or {}).items()}
        self._processes.append(Process(command, env=env, cwd=self.folder, **options))
        return self._processes[-1]

    def start_bare(self, command, **options):
        return self.start_native(self._runnable(command), **options)

    def bare(self, command, status=0, **options):
        """Runs a command without kerntap."""
        return self.start_bare(command, **options).finish(status)

    def start(self, *arguments, **options):
        return self.start_bare([BINARY, *arguments], **options)

    def run(self, *arguments, status=0, timeout=TIMEOUT, **options):
        return self.start(*arguments, **options).finish(status, timeout)

    def record(self, command, *flags, output="out.ktap", **options):
        finished = self.run("-o", output, *flags, "--", *self._runnable(command), **options)
        return Recording(self, self.folder / output, finished)

    def trace(self, *paths):
        return Trace(self, *paths)

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())

    def close(self):
        for process in self._processes:
            process.close()
