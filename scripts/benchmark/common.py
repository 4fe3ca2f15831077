"""What the subcommands share: child processes, reading a trace's health, and tables."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent.parent
MEGABYTE = 1_000_000


class BenchError(Exception):
    """A measurement could not be made."""


class Child:
    """A command in a process group of its own, with its output in a log file."""

    def __init__(self, command: Sequence[str | Path], log: Path, environment: Mapping[str, str] | None = None) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        python_path = os.pathsep.join(filter(None, [str(SCRIPTS), os.environ.get("PYTHONPATH")]))
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONPATH": python_path, **(environment or {})},
                start_new_session=True,
            )

    def error(self, what: str) -> BenchError:
        output = self.log.read_text(errors="replace")[-1500:]
        return BenchError(f"{what}: {shlex.join(self.command)}\n{output}".rstrip())

    def finish(self, timeout_s: float) -> None:
        """Waits for a successful exit."""
        try:
            status = self.process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise self.error(f"still running after {timeout_s:g} s") from None
        finally:
            self.kill()
        if status != 0:
            raise self.error(f"exit status {status}")

    def kill(self) -> None:
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def compile_c(name: str, scratch: Path, *flags: str) -> Path:
    """Compiles NAME.c of this folder."""
    source, output = Path(__file__).with_name(f"{name}.c"), scratch / name
    Child(["cc", "-O2", "-pthread", "-o", output, source, *flags, "-ldl"], scratch / f"{name}.cc.log").finish(120)
    return output


def python_module(name: str, *arguments: str | Path) -> list[str | Path]:
    return [sys.executable, "-m", f"benchmark.{name}", *arguments]


def checked_summary(kerntap: Path, trace: Path, mode: str | None = "trace") -> dict[str, Any]:
    """Reads a trace's summary, and refuses a recording that was cheap because it lost something."""
    done = subprocess.run(
        [kerntap, "report", trace, "--format", "json"], capture_output=True, text=True, timeout=120, check=False
    )
    if done.returncode != 0:
        raise BenchError(f"kerntap cannot read {trace.name}: {done.stderr.strip()}")
    summary: dict[str, Any] = json.loads(done.stdout)
    health = summary["health"]
    # The leak is libcupti's own, and loses no record.
    notes = [note["id"] for note in health["notes"] if note["id"] != "cupti-leaks"]
    lacks_cupti = mode == "trace" and any("cupti" in note for note in notes)
    if mode not in (None, health["mode"]) or not health["complete"] or health["dropped"] or lacks_cupti:
        raise BenchError(f"{trace.name} is not a full recording: {json.dumps(health)}")
    return summary


def verdict(holds: bool) -> str:
    return "holds" if holds else "MISSED"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip(), flush=True)
