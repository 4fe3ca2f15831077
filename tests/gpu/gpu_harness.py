"""Builds the test programs, runs them bare or under kerntap, and reads the reports.

Every command, its output and each trace's health are printed, which pytest shows when a test fails.
"""

import contextlib
import ctypes
import fcntl
import functools
import importlib.util
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE / "programs"
KERNTAP = Path(os.environ.get("KERNTAP") or HERE.parent.parent / "target/release/kerntap").absolute()
TIMEOUT_S = float(os.environ.get("KERNTAP_TIMEOUT", "60"))
WITHOUT_CUPTI = {"KERNTAP_CUPTI": "none"}

Command = Sequence[str | Path]
Json = dict[str, Any]


def require(condition: object, message: str) -> None:
    if not condition:
        pytest.fail(message)


def require_same_counts(actual: Mapping[Any, int], expected: Mapping[Any, int]) -> None:
    differing = [
        f"  {actual.get(key, 0)} instead of {expected.get(key, 0)}: {str(key)[:300]}"
        for key in {**expected, **actual}
        if actual.get(key, 0) != expected.get(key, 0)
    ]
    require(not differing, "\n".join([f"{len(differing)} counts differ:", *differing[:20]]))


@functools.cache
def torch_spelling(name: str) -> str:
    """Demangles as torch.profiler does. It leaves very long names mangled, so its own names pass through here too."""
    if not name.startswith("_Z"):
        return name
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    demangled = demangle(name.encode(), None, None, None)
    return str(demangled.decode()) if demangled else name


def python_program(name: str, *modules: str) -> list[str | Path]:
    """The command for a program that imports `modules`. Skips the test if one is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    return [sys.executable, PROGRAMS / name]


def line_of(program: str, comment: str) -> int:
    """The number of the program's line that ends with this comment."""
    lines = (PROGRAMS / program).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))


def wheel_includes() -> list[str]:
    """Flags that find in NVIDIA's wheels the headers which a partial toolkit lacks, such as NVTX's."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else None
    return [f"-Xcompiler=-idirafter{folder}" for root in roots or [] for folder in sorted(Path(root).glob("*/include"))]


class Run:
    """A started command. Its output goes to files, so that a descendant left behind cannot hold a pipe open."""

    def __init__(self, command: Command, stem: Path, environment: Mapping[str, str] | None = None) -> None:
        self.command = shlex.join(map(str, command))
        self.stem = stem
        self.started = time.monotonic()
        self.seconds = 0.0
        with stem.with_suffix(".stdout").open("wb") as stdout, stem.with_suffix(".stderr").open("wb") as stderr:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=stem.parent,
                env={**os.environ, **(environment or {})},
                start_new_session=True,
            )

    @property
    def stdout(self) -> str:
        return self.stem.with_suffix(".stdout").read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stem.with_suffix(".stderr").read_text(errors="replace")

    def kill(self) -> None:
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def finish(self, status: int | None = 0, timeout_s: float = TIMEOUT_S) -> None:
        """With no `status`, any will do."""
        timed_out = False
        try:
            self.process.wait(self.started + timeout_s - time.monotonic())
        except subprocess.TimeoutExpired:
            timed_out = True
            self.kill()
        self.seconds = time.monotonic() - self.started
        print(f"$ {self.command}  # status {self.process.returncode}, {self.seconds:.1f} s")
        print(self.stdout[-1000:] + self.stderr[-2500:], end="")
        require(not timed_out, f"still running after {timeout_s:g} s: {self.command}")
        require(
            status in (None, self.process.returncode), f"status {self.process.returncode}, not {status}: {self.command}"
        )

    def first_line(self) -> str:
        """Waits until the running program has printed a line."""
        while "\n" not in self.stdout:
            if self.process.poll() is not None or time.monotonic() > self.started + TIMEOUT_S:
                self.finish()
                pytest.fail(f"printed nothing: {self.command}")
            time.sleep(0.01)
        return self.stdout.splitlines()[0]


class Trace:
    def __init__(self, path: Path, *filters: str) -> None:
        self.path = path
        self.filters = filters
        self.views: dict[str, Json] = {}

    def only(self, *filters: str) -> "Trace":
        return Trace(self.path, *self.filters, *filters)

    def view(self, name: str = "summary") -> Json:
        if name not in self.views:
            command: Command = [KERNTAP, "report", self.path, *self.filters, "--view", name, "--format", "json"]
            done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S, check=False)
            require(done.returncode == 0, f"the {name} view ended with status {done.returncode}: {done.stderr}")
            report = json.loads(done.stdout)
            if not self.views and not self.filters:
                print(f"{self.path.name}: health {report['health']}, totals {report['totals']}")
            self.views[name] = report
        return self.views[name]

    def rows(self, view: str) -> list[Json]:
        return list(self.view(view)["rows"])

    @property
    def health(self) -> Json:
        return dict(self.view()["health"])

    @property
    def totals(self) -> Json:
        return dict(self.view()["totals"])

    @property
    def notes(self) -> set[str]:
        return {note["id"] for note in self.health["notes"]}

    @property
    def calls(self) -> dict[str, int]:
        """Executions by mangled name."""
        calls: Counter[str] = Counter()
        for row in self.view()["rows"]:
            calls[row["mangled"]] += row["calls"]
        return dict(calls)

    @property
    def shapes(self) -> Counter[tuple[str, tuple[int, ...], tuple[int, ...]]]:
        """Executions by name, grid and block."""
        return Counter((row["name"], tuple(row["grid"]), tuple(row["block"])) for row in self.rows("launches"))

    @property
    def workers(self) -> list[Json]:
        """The processes that ran kernels."""
        return [process for process in self.view()["processes"] if process["kernels"]]

    def require_whole(self, mode: str = "trace") -> None:
        health = self.health
        whole = health["complete"] and health["dropped"] == 0 and "bad-timestamps" not in self.notes
        require(whole and health["mode"] == mode, f"not a whole recording in mode {mode}: {health}")

    def require_sound(self) -> None:
        """Nothing was lost, and every kernel has a time and was joined to the call that launched it."""
        self.require_whole()
        launches = self.rows("launches")
        require(len(launches) == self.totals["kernels"], f"{len(launches)} launches, but the totals are {self.totals}")
        for key in ("thread", "start_ns", "duration_ns"):
            lacking = [row for row in launches if row[key] is None]
            names = Counter(row["name"][:80] for row in lacking).most_common(5)
            require(not lacking, f"{len(lacking)} of {len(launches)} launches have no {key}: {names}\n{lacking[:2]}")


class Lab:
    """One test's folder and processes."""

    def __init__(self, folder: Path, build_folder: Path) -> None:
        self.folder = folder
        self.build_folder = build_folder
        self.runs: list[Run] = []

    def build(self, name: str, *flags: str) -> Path:
        """Compiles programs/NAME.cu, with the runtime linked statically, once for all the test processes."""
        output = self.build_folder / "".join([name, *flags])
        with Path(f"{output}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not output.exists():
                nvcc = ["nvcc", "-arch=native", "--cudart=static", *wheel_includes(), *flags]
                self.run([*nvcc, "-o", output, PROGRAMS / f"{name}.cu", "-ldl"])
        return output

    def start(self, command: Command, environment: Mapping[str, str] | None = None) -> Run:
        stem = self.folder / f"{len(self.runs)}-{Path(command[0]).stem}"
        self.runs.append(Run(command, stem, environment))
        return self.runs[-1]

    def run(self, command: Command, status: int = 0) -> Run:
        run = self.start(command)
        run.finish(status)
        return run

    def trace_path(self, name: str = "trace") -> Path:
        return self.folder / f"{name}.ktap"

    def start_profile(
        self, command: Command, *flags: str, name: str = "trace", environment: Mapping[str, str] | None = None
    ) -> tuple[Run, Trace]:
        path = self.trace_path(name)
        return self.start([KERNTAP, "-o", path, *flags, "--", *command], environment), Trace(path)

    def profile(self, command: Command, *flags: str, status: int = 0) -> tuple[Run, Trace]:
        run, trace = self.start_profile(command, *flags)
        run.finish(status)
        return run, trace

    def profile_unharmed(self, command: Command, *environments: Mapping[str, str]) -> list[Trace]:
        """Profiles the command once in each environment, and requires that it prints what it prints unprofiled."""
        bare = self.start(command, environments[0])
        profiles = [
            self.start_profile(command, name=f"trace{index}", environment=environment)
            for index, environment in enumerate(environments)
        ]
        bare.finish()
        require(bare.stdout, "the program printed no result")
        for run, _ in profiles:
            run.finish()
            require(run.stdout == bare.stdout, f"printed {run.stdout!r} under kerntap, but {bare.stdout!r} bare")
        return [trace for _, trace in profiles]

    def close(self) -> None:
        for run in self.runs:
            run.kill()
