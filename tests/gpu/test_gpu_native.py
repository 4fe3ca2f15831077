"""Lines of CUDA C++, through the real runtime, driver and CUPTI, and the library that the host is in."""

import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pytest
from gpu_harness import HERE, KERNTAP, PROGRAMS, Lab, line_of, python_program, require, require_same_counts

Figure = Callable[[str], None]
STEPS = 20
LAUNCHES = {"predict": 1, "correct": 2, "unmangled": 1, "generic": 1, "internal": 1, "anonymous": 1}


def marked(comment: str) -> int:
    lines = (PROGRAMS / "two_callers.cu").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))


@pytest.mark.parametrize("mode", ["trace", "sample"])
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_two_callers_of_one_kernel_get_their_own_lines(lab: Lab, figure: Figure, level: str, mode: str) -> None:
    _, trace = lab.profile([lab.build("two_callers", level, "-g")], "--mode", mode)
    found = {(Path(row["file"] or "").name, row["line"]): row["kernels"] for row in trace.rows("lines")}
    figure(f"kernels by line: {found}")
    require_same_counts(found, {("two_callers.cu", marked(name)): STEPS * count for name, count in LAUNCHES.items()})
    largest = trace.rows("memory")[0]
    require(largest["line"] == marked("allocation"), f"the allocation has another line: {largest}")


def test_without_debug_information_they_get_their_functions(lab: Lab) -> None:
    _, trace = lab.profile([lab.build("two_callers", "-O2")])
    found = {row["function"]: row["kernels"] for row in trace.rows("lines")}
    require_same_counts(found, {"predict": STEPS, "correct": 2 * STEPS, "others": 4 * STEPS})


@pytest.mark.alone
def test_a_native_line_costs_under_500_ns(lab: Lab, figure: Figure) -> None:
    run = lab.run([sys.executable, HERE.parents[1] / "scripts/bench", "native", "--kerntap", KERNTAP])
    figure(" | ".join(" ".join(line.split()) for line in run.stdout.splitlines()))
    require(re.search(r"^trace .* holds$", run.stdout, re.MULTILINE), run.stdout)


@pytest.mark.alone
@pytest.mark.parametrize("mode", ["trace", "sample"])
def test_a_loop_that_compiles_is_said_to_be_in_libnvrtc(lab: Lab, figure: Figure, mode: str) -> None:
    _, trace = lab.profile(python_program("nvrtc_loop.py", "torch"), "--mode", mode)
    times: Counter[tuple[str | None, str | None]] = Counter()
    for row in trace.rows("host"):
        if row["line"] == line_of("nvrtc_loop.py", "compile"):
            times[row["library"], row["thread_state"]] += row["host_ns"]
    figure(f"ms on the line that compiles: { {key: round(time / 1e6) for key, time in times.most_common()} }")
    require(times, f"no time on that line: {trace.rows('host')[:5]}")
    status = Path("/proc/self/status").read_text()
    if not Path("/proc/sys/kernel/perf_event_paranoid").exists() or "Seccomp:\t0" not in status:
        require(all(library in (None, "libnvrtc") for library, _ in times), f"a wrong library: {times}")
        pytest.skip("this sandbox has no perf_event_open, so a running thread's library is null")
    require(times["libnvrtc", "running"] > 0.6 * times.total(), f"too little is in libnvrtc: {times}")
