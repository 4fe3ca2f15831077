"""Named runs of Python programs, kept as files so that they can be judged again without a GPU.

NAME.ktap is the trace, NAME.json what the program measured itself, and NAME.stdout and NAME.stderr its output.
"""

import json
import sys

import pytest
from gpu_harness import KERNTAP, PROGRAMS, TIMEOUT_S, Run, Trace, python_program, require

# These programs compile, or wait for one another.
PATIENCE_S = 3 * TIMEOUT_S
# No program ends before the last has had its turn, so each of them adds to the wait.
TURN_S = TIMEOUT_S / 8
BARE = ()


def kerntap(name, *flags):
    return [KERNTAP, "-f", "-o", f"{name}.ktap", *flags, "--"]


class Recordings:
    def __init__(self, folder, reuse):
        self.folder = folder
        self.reuse = reuse
        self.running = {}
        self.failures = {}

    def start(self, name, program, *arguments, tool=None, needs=("torch",), environment=None):
        """Starts programs/PROGRAM under `tool`, which is kerntap with its defaults unless given."""
        if self.reuse:
            return
        python_program(program, *needs)
        command = [*(kerntap(name) if tool is None else tool), sys.executable, PROGRAMS / program, *arguments]
        self.start_command(name, command, environment)

    def start_command(self, name, command, environment=None):
        for stale in self.folder.glob(f"{name}.*"):
            if stale.is_file():
                stale.unlink()
        self.running[name] = Run(command, self.folder / name, {"OMP_NUM_THREADS": "1", **(environment or {})})

    def wait(self):
        """Waits for every program. A failure is held back for the tests that read that recording."""
        timeout_s = PATIENCE_S + TURN_S * len(self.running)
        for name, run in list(self.running.items()):
            try:
                run.finish(timeout_s=timeout_s)
            except pytest.fail.Exception as failure:
                self.failures[name] = f"{failure}\n{run.stderr[-2500:]}"
            if printed := [line for line in run.stdout.splitlines() if line.startswith("{")]:
                (self.folder / f"{name}.json").write_text(printed[-1] + "\n")
            del self.running[name]

    def file(self, name, suffix):
        self.wait()
        require(name not in self.failures, self.failures.get(name))
        path = self.folder / f"{name}{suffix}"
        require(path.is_file(), f"{path} was not recorded")
        return path

    def measured(self, name):
        return json.loads(self.file(name, ".json").read_text())

    def trace(self, name, mode="trace"):
        trace = Trace(self.file(name, ".ktap"))
        trace.require_whole(mode)
        return trace

    def close(self):
        for run in self.running.values():
            run.kill()


def steady(trace):
    """The trace's steady steps, and their number."""
    count = sum(row["steady"] for row in trace.rows("steps"))
    require(count, f"no steady steps: {trace.rows('steps')[:5]}")
    return trace.only("--steps", "steady"), count


def layers_of(trace, model):
    """A model's rows by layer. Those of no model are the optimizer, the loss and the rest."""
    return {row["layer"]: row for row in trace.rows("layers") if row["model"] == model}


def total_ns(layer):
    return (layer["forward_ns"] or 0) + (layer["backward_ns"] or 0)


def gpu_ns(trace):
    """All GPU time, as the top-level rows of the layers view add up."""
    return sum(total_ns(row) for row in trace.rows("layers") if row["parent"] is None)


def ms(nanoseconds):
    return "unknown" if nanoseconds is None else f"{nanoseconds / 1e6:.2f} ms"
